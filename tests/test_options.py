import ast
import inspect
import re

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.methods import FORECAST_METHODS
from fuzzytx.options.analysis_commands import COMPARE, OUTLIERS
from fuzzytx.options.model_commands import INSPECT, PREDICT, SHOW, TO_SQL
from fuzzytx.options.series_commands import FORECAST, SEASONAL
from fuzzytx.options.shared import READ_OPTIONS
from fuzzytx.options.table_commands import CLASSIFY, DEPENDENCY, MFAD, RULES
from fuzzytx.tabular.pipeline import TABLE_METHODS

COMMANDS = [DEPENDENCY, CLASSIFY, MFAD, RULES, COMPARE, OUTLIERS, FORECAST, SEASONAL, PREDICT, INSPECT, SHOW, TO_SQL]
TABLE = pd.DataFrame({"x": np.arange(30.0) % 7, "y": np.arange(30.0)})


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_signature_matches_declaration(command):
    function = getattr(fuzzytx, command.name)
    parameters = dict(inspect.signature(function).parameters)
    for option in command.options:
        default = parameters.pop(option.name).default
        assert option.is_required or default == option.default_value or not option.is_set(default), option.name
        assert re.search(rf"(?m)^ +{option.name}: ", function.__doc__)
    assert set(parameters) <= {"table", "paths", "model", "reading"}


def test_read_table_takes_every_read_option():
    assert {option.name for option in READ_OPTIONS} <= set(inspect.signature(fuzzytx.read_table).parameters)


def test_every_declared_method_is_registered():
    assert {*DEPENDENCY.methods, *CLASSIFY.methods, "boosted"} == set(TABLE_METHODS)
    assert set(FORECAST.methods) == set(FORECAST_METHODS)


@pytest.mark.parametrize(
    ("keywords", "python_message", "flags", "cli_message"),
    [
        ({"max_order": 9}, "max_order must be in [1, 4]; got 9.", "--max-order 9", "--max-order must be in [1, 4]"),
        ({"seed": -1}, "seed must be at least 0; got -1.", "--seed=-1", "--seed must be at least 0"),
        ({"min_score": np.nan}, "min_score must be in [0, 1]; got nan.", "--min-score nan", "--min-score must be in"),
        ({"loss": "poison"}, "did you mean 'poisson'?", "--loss poison", "--loss must be one of squared"),
        ({"nodes": 3}, "method='auto' does not support nodes.", "--nodes 3", "pass --method grid or --method fad"),
    ],
)
def test_error_names_keyword_in_python_and_flag_on_command_line(
    cli, sample_directory, keywords, python_message, flags, cli_message
):
    with pytest.raises(fuzzytx.UsageError, match=re.escape(python_message)):
        fuzzytx.dependency(TABLE, "y", **keywords)
    _, stderr = cli("dependency", sample_directory / "insurance.csv", "--target", "charges", *flags.split(), status=2)
    assert cli_message in stderr


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target": "y", "max_order": 2.5}, "max_order must be an integer; got 2.5."),
        ({"target": "y", "folds": "3"}, "folds must be a number; got '3'."),
        ({"target": "y", "method": "grid", "nodes": [3, 1]}, "nodes must be at least 2; got 1."),
        ({"target": "y", "method": "grid", "nodes": []}, "nodes must be a number; got []."),
        ({"folds": 3}, "folds requires target."),
    ],
)
def test_invalid_value_is_usage_error(keywords, message):
    with pytest.raises(fuzzytx.UsageError, match=re.escape(message)):
        fuzzytx.dependency(TABLE, **keywords)


def test_conflicting_options_are_usage_error():
    with pytest.raises(fuzzytx.UsageError, match="target cannot be used with basket"):
        fuzzytx.rules(TABLE, "y", basket="x", item="y")


def test_mfad_refuses_in_memory_option_with_reason(cli, sample_directory):
    path = sample_directory / "insurance.csv"
    with pytest.raises(fuzzytx.UsageError, match="does not support increasing: averaging"):
        fuzzytx.mfad(path, "charges", method="boosted", increasing=["age"])
    with pytest.raises(fuzzytx.UsageError, match="no option 'seperator'"):
        fuzzytx.mfad(path, "charges", seperator=";")
    _, stderr = cli("mfad", path, "--target", "charges", "--method", "boosted", "--time", "age", status=2)
    assert "does not support --time" in stderr


def test_mfad_boosted_applies_max_order_and_min_auc(sample_directory):
    result = fuzzytx.mfad(sample_directory / "diabetes.csv", "diabetes", method="boosted", max_order=1, min_auc=0.99)
    assert not result.ok
    assert "min_auc 0.99" in result.headline
    assert {len(view.columns) for view in result.model.predictor.describe_terms()} == {1}


def test_only_cli_package_spells_flags(repository_root):
    flag_strings = [
        (path.name, node.lineno)
        for path in (repository_root / "fuzzytx").rglob("*.py")
        if path.parent.name != "cli"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        # CSS variables look like flags.
        if isinstance(node, ast.Constant) and re.search(r"(?<![\w(-])--[a-z][a-z-]+(?![\w:-])", str(node.value))
    ]
    assert flag_strings == []
