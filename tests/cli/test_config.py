import json

import pytest

from fuzzytx.cli.commands import _FIT_OPTIONS
from fuzzytx.cli.config import read_config
from fuzzytx.exceptions import UsageError
from fuzzytx.options.option import parse_column_levels
from fuzzytx.options.table_commands import DEPENDENCY

OPTIONS = (*DEPENDENCY.options, *_FIT_OPTIONS)


def read_text(tmp_path, text):
    (tmp_path / "job.toml").write_text(text)
    return read_config(str(tmp_path / "job.toml"), OPTIONS)


def test_file_supplies_required_option_and_flag_overrides_it(cli, iris_path, tmp_path):
    (tmp_path / "job.toml").write_text('target = "species"\nfolds = 3\ninputs = ["petal_width"]\nformat = "json"\n')
    stdout, _ = cli("classify", iris_path, "--config", "job.toml", "--inputs", "petal_length")
    summary = json.loads(stdout)["summary"]
    assert (summary["validation"], summary["inputs"]) == ("3 folds", ["petal_length"])


def test_unknown_key_is_usage_error_with_suggestion(cli, iris_path, tmp_path):
    (tmp_path / "job.toml").write_text("max-order = 2\n")
    _, stderr = cli("classify", iris_path, "--config", "job.toml", status=2)
    assert "'max-order' is not an option" in stderr and "did you mean 'max_order'?" in stderr


def test_toml_values_become_flag_values(tmp_path):
    text = 'nodes = [3, 4]\nas_of = 2024-03-01\nna = -200\nrelated.orders = "a.csv"\nordinal.size = ["S", "M, L"]\n'
    values = read_text(tmp_path, text)
    assert parse_column_levels(values.pop("ordinal")) == {"size": ["S", "M, L"]}
    assert values == {"nodes": "3,4", "as_of": "2024-03-01", "na": ["-200"], "related": ["orders=a.csv"]}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("target = ", "is not valid TOML"),
        ('no_header = "false"', "no_header must be true or false"),
        ('target = ["a", "b"]', "target must be a single value"),
        ("model = true", "model must be a string or a number"),
    ],
)
def test_invalid_file_is_usage_error(tmp_path, text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        read_text(tmp_path, text)
