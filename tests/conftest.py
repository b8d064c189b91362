import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def repository_root():
    return ROOT


@pytest.fixture(scope="session")
def sample_directory():
    return ROOT / "sample_data"


@pytest.fixture(scope="session")
def cli_command():
    return [sys.executable, "-m", "fuzzytx"]


@pytest.fixture
def cli(cli_command, tmp_path):
    """Run the command line in a real process, in the test's temporary directory."""

    def run_cli(*arguments, status=0, **keywords):
        keywords.setdefault("input", b"")
        process = subprocess.run(
            [*cli_command, *map(str, arguments)], capture_output=True, cwd=tmp_path, timeout=120, **keywords
        )
        assert process.returncode == status, process.stderr.decode()
        return process.stdout.decode(), process.stderr.decode()

    return run_cli


@pytest.fixture(scope="session")
def mixed_table():
    """Every type of input column, with a numeric target y and classes k."""
    rng = np.random.default_rng(0)
    row_count = 900
    table = pd.DataFrame(
        {
            "a": rng.normal(size=row_count),
            'b"q': rng.random(row_count),
            "shop": rng.choice(["O'Neil", "x", "y z"], row_count),
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900 * 24, row_count), "h"),
            "flag": rng.random(row_count) > 0.5,
        }
    )
    calendar = (table["when"].dt.day_of_week > 4) + table["when"].dt.hour / 20
    y = 3 * np.sin(table["a"]) * table['b"q'] + (table["shop"] == "x") + calendar + table["flag"]
    table["y"] = y + rng.normal(0, 0.1, row_count)
    table["k"] = pd.qcut(table["y"], 3, labels=["lo'w", "mid", "hi"]).astype(str)
    table.loc[::9, "a"] = np.nan
    return table


@pytest.fixture(scope="session")
def novel_rows(mixed_table):
    """Rows with unseen categories, new missing values and an out-of-range number."""
    rows = mixed_table.head(120).copy()
    rows.loc[::5, "shop"] = "new"
    rows.loc[::11, "shop"] = None
    rows.loc[::7, 'b"q'] = np.nan
    rows.loc[3, "a"] = 99
    rows.loc[4, "when"] = pd.NaT
    return rows


@pytest.fixture(scope="session")
def crisp_table():
    """A table for oblivious trees: y and its classes k follow a crisp rule, and the pairs of two columns of codes."""
    rng = np.random.default_rng(0)
    row_count = 2000
    shop = rng.integers(40, size=row_count)
    item = (shop + rng.integers(4, size=row_count)) % 40
    a, b, c = rng.random((3, row_count))
    y = (
        3 * ((a > 0.3) & (b < 0.6) & (c > 0.5))
        + 2 * rng.normal(size=(40, 40))[shop, item]
        + rng.normal(0, 0.1, row_count)
    )
    table = pd.DataFrame({"a": np.where(a < 0.1, np.nan, a), "b": b, "c": c, "shop": shop, "item": item, "y": y})
    table[["shop", "item"]] = table[["shop", "item"]].map("no {}".format)
    return table.assign(k=pd.qcut(y, 3, labels=["low", "mid", "high"]).astype(str))
