"""Exit statuses and error messages."""

import json
import subprocess

import pytest

import fuzzytx


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("classify missing.csv --target x", 1, "missing.csv: no such file"),
        ("classify iris.csv --target specie", 1, "did you mean 'species'"),
        ("classify iris.csv --target unknown -o missing/output.csv", 1, "directory does not exist"),
        ("classify iris.csv --target species --nodes 3", 2, "--method auto does not support --nodes"),
        ("classify iris.csv --target species --target petal_width", 2, "more than once"),
        ("classify iris.csv --target species --nodes x", 2, "expected integers"),
        ("classify iris.csv --target species -o ./iris.csv", 2, "is also an input"),
        ("mfad . --target petal_width --model iris.csv", 2, "is also an input"),
        ("predict iris.csv iris.csv", 1, "not a fuzzytx model"),
        ("forecast iris.csv --target petal_width --horizon 999999999", 1, "the limit is"),
        ("dependency iris.csv --target petal_width --method grid --nodes 5000", 1, "the limit is"),
        ("classify iris.csv --target species --min-score 0.999", 3, "under --min-score"),
    ],
)
def test_failure_has_status_and_message_without_traceback(cli, iris_path, arguments, status, message):
    _, stderr = cli(*arguments.split(), status=status)
    assert message in stderr
    assert "Traceback" not in stderr


def test_debug_prints_traceback(cli):
    _, stderr = cli("inspect", "missing.csv", "--debug", status=1)
    assert "Traceback" in stderr


def test_failed_gate_writes_report_and_preserves_model(cli, iris_path, tmp_path):
    (tmp_path / "model").write_text("old")
    arguments = ["--target=species", "--method=mfc", "--model=model", "--report=report.json"]
    _, stderr = cli("classify", iris_path, *arguments, status=3)
    assert "no classification found: at 3 nodes, 19 of the 81 cells hold no row" in stderr
    assert (tmp_path / "model").read_text() == "old"
    assert json.loads((tmp_path / "report.json").read_text())["summary"]["found"] is False


def test_drift_gate_fails_after_broken_pipe(cli_command, slow_predict_arguments, tmp_path):
    table = fuzzytx.read_table(tmp_path / "large.csv")
    fuzzytx.write_table(table.assign(petal_width=table["petal_width"] / 10), tmp_path / "large.csv")
    command = [*cli_command, *slow_predict_arguments, "--fail-on-drift", "-q"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait() == 3
