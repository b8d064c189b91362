"""Fixtures that run the input rules on every command and method, in-process because there are many pairs."""

import functools
import json
import pickle
from contextlib import redirect_stderr, redirect_stdout
from io import BytesIO, StringIO, TextIOWrapper
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import typer

from fuzzytx.anomaly import tssf_decomposition
from fuzzytx.cli.main import app
from fuzzytx.forecasting import methods
from fuzzytx.grid import search
from fuzzytx.tabular import boosted_method

REGRESSION_COMMANDS = [
    "dependency",
    "dependency --method grid",
    "dependency --method fad --alpha 0.3",
    "mfad",
    "mfad --method subsets --subsets 2 --alpha 0.3",
    "mfad --method boosted",
]
CLASSIFICATION_COMMANDS = ["classify", "classify --method grid", "classify --method mfc --alpha 30 --beta 30"]
RULE_COMMANDS = ["rules", "rules --method grid"]
TABLE_COMMANDS = [*REGRESSION_COMMANDS, *CLASSIFICATION_COMMANDS, *RULE_COMMANDS]
SERIES_COMMANDS = [
    "forecast",
    "forecast --method trend",
    "forecast --method lags --lags 2",
    "seasonal",
    "seasonal --method tssf",
]
COMMANDS_BY_FIXTURE_NAME = {
    "regression_command": REGRESSION_COMMANDS,
    "classification_command": CLASSIFICATION_COMMANDS,
    "rule_command": RULE_COMMANDS,
    "scored_command": [*REGRESSION_COMMANDS, *CLASSIFICATION_COMMANDS],
    "table_command": TABLE_COMMANDS,
    "series_command": SERIES_COMMANDS,
    "fit_command": [*TABLE_COMMANDS, *SERIES_COMMANDS],
}
MEMOIZED_FUNCTIONS = [
    (boosted_method, "SmoothFit"),
    (search, "fit_grid"),
    (methods, "fit_lag_forecaster"),
    (methods, "fit_trend_forecaster"),
    (tssf_decomposition, "fit_tssf"),
]


class CommandOutput(NamedTuple):
    """A command's JSON report, and in `messages` its notices, errors and hints."""

    summary: dict
    tables: dict
    messages: str

    def get_table(self, name=None):
        return pd.DataFrame(self.tables[name or next(iter(self.tables))])


def pytest_generate_tests(metafunc):
    for fixture_name in sorted(COMMANDS_BY_FIXTURE_NAME.keys() & set(metafunc.fixturenames)):
        commands = COMMANDS_BY_FIXTURE_NAME[fixture_name]
        ids = ["-".join(command.split()[:3:2]) for command in commands]
        metafunc.parametrize(fixture_name, commands, ids=ids)


def cache_function(function):
    cache = {}

    def call_function(*arguments, **keywords):
        key = pickle.dumps((arguments, keywords))
        if key not in cache:
            cache[key] = function(*arguments, **keywords)
        return cache[key]

    return call_function


@pytest.fixture(autouse=True, scope="module")
def memoize_fits():
    """Fit identical arrays only once, because most files here must parse to the same bytes."""
    with pytest.MonkeyPatch.context() as patch:
        for module, name in MEMOIZED_FUNCTIONS:
            patch.setattr(module, name, cache_function(getattr(module, name)))
        patch.setattr(boosted_method, "complete_fit", functools.cache(boosted_method.complete_fit))
        yield


@pytest.fixture(scope="session")
def run_command(tmp_path_factory):
    """Run a command on a DataFrame, or on the bytes or text of a file."""
    path = tmp_path_factory.mktemp("inputs") / "data.csv"
    # Typer's test runner would rebuild the command for each call, which takes longer than most fits.
    program = typer.main.get_command(app)

    def invoke_program(command, data, *flags, status=0):
        content = data.to_csv(index=False) if isinstance(data, pd.DataFrame) else data
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        arguments = [*command.split(), str(path), *map(str, flags), "--format", "json", "--debug"]
        with redirect_stdout(TextIOWrapper(BytesIO())) as stdout, redirect_stderr(StringIO()) as stderr:
            with pytest.raises(SystemExit) as exit_info:
                program.main(arguments, "fuzzytx")
            stdout.flush()
        assert (exit_info.value.code or 0) in np.atleast_1d(status), stderr.getvalue()
        assert "this is a bug" not in stderr.getvalue(), stderr.getvalue()
        report = json.loads(stdout.buffer.getvalue() or "{}")
        # The traceback that --debug prints is excluded, because it quotes the source code of the message.
        lines = [line for line in stderr.getvalue().splitlines() if line.startswith(("note:", "error:", "hint:"))]
        return CommandOutput(report.get("summary"), report.get("tables"), "\n".join(lines))

    return invoke_program


@pytest.fixture(scope="session")
def sales():
    """A table for every method: y depends on `price`, `size` and `shop`, and has weekly seasonality in `day`."""
    rng = np.random.default_rng(0)
    row_count = 210
    table = pd.DataFrame(
        {
            "day": pd.date_range("2023-01-02", periods=row_count),
            "price": rng.uniform(1000, 3000, row_count).round(2),
            "size": rng.integers(1, 40, row_count),
            "shop": rng.choice(["Zürich Süd", "Genève"], row_count),
        }
    )
    y = table["price"] + 20 * table["size"] + 400 * (table["shop"] == "Genève") + 90 * (np.arange(row_count) % 7)
    table["y"] = (y + rng.normal(0, 30, row_count)).round(2)
    table["k"] = np.where(table["price"] > 2000, "high", "low")
    return table


@pytest.fixture(scope="session")
def run_fit(run_command):
    """Run a command with the target and the inputs of `sales` that apply to it."""

    def invoke_fit(command, data, *flags, status=0, inputs="price,size,shop"):
        if command.startswith(("forecast", "seasonal")):
            column_flags = ["--target", "y", "--horizon", 4]
        else:
            column_flags = ["--target", "k" if command.startswith("classify") else "y"]
            column_flags += ["--inputs", inputs] if inputs else []
        return run_command(command, data, *column_flags, *flags, status=status)

    return invoke_fit
