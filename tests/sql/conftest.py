import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import pandas as pd
import psycopg
import pytest

import fuzzytx

POSTGRES_TYPES = {"f": "double precision", "i": "bigint", "b": "boolean", "M": "timestamp"}
# The engine and the `dialect` of each configuration.
DATABASES = {
    "sqlite": ("sqlite", None),
    "duckdb_portable": ("duckdb", None),
    "duckdb": ("duckdb", "duckdb"),
    "postgres": ("postgres", "postgres"),
}


@pytest.fixture(scope="session")
def postgres_server():
    """Start a private server that listens only on a Unix socket, and yield the directory of that socket."""
    initdb_path = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb_path is None:
        pytest.skip("PostgreSQL is not installed")
    # The server refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [Path(initdb_path).with_name(program), "--pgdata", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--username=tests", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        run_program(
            "pg_ctl", "start", "--wait", f"--log={directory}/log", f"--options=-k {directory} -c listen_addresses= -F"
        )
        yield directory
        run_program("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture
def postgres(postgres_server):
    """A connection whose transaction is rolled back after the test."""
    with psycopg.connect(host=postgres_server, user="tests", dbname="postgres") as connection:
        yield connection
        connection.rollback()


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


def run_in_postgres(connection, query, rows, table_name):
    columns = [
        f"{quote_identifier(name)} {POSTGRES_TYPES.get(dtype.kind, 'text')}" for name, dtype in rows.dtypes.items()
    ]
    connection.execute(f"CREATE TABLE {quote_identifier(table_name)} ({', '.join(columns)})")
    with connection.cursor().copy(f"COPY {quote_identifier(table_name)} FROM STDIN CSV") as copy:
        copy.write(rows.to_csv(index=False, header=False))
    cursor = connection.execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])


@pytest.fixture(params=DATABASES)
def predict_in_database(request):
    """A function that loads a DataFrame or a CSV file into each database, and runs a model's query on it."""
    engine, dialect = DATABASES[request.param]

    def run_query(model, source, table_name="data", **keywords):
        query = fuzzytx.to_sql(model, table_name, dialect=dialect, **keywords)
        is_file = isinstance(source, Path)
        if engine == "duckdb":
            with duckdb.connect() as connection:
                connection.register(table_name, connection.read_csv(str(source)) if is_file else source)
                return connection.execute(query).df()
        rows = pd.read_csv(source) if is_file else source
        if engine == "postgres":
            return run_in_postgres(request.getfixturevalue("postgres"), query, rows, table_name)
        with closing(sqlite3.connect(":memory:")) as connection:
            rows.to_sql(table_name, connection)
            return pd.read_sql(query, connection)

    return run_query
