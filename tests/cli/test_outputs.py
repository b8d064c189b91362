import os
import resource
import shlex
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.io import locking


def limit_file_size(byte_count):
    """Return a `preexec_fn` under which a write beyond `byte_count` fails, as on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, byte_count))


def test_pipe_receives_only_main_table(cli, iris_path):
    stdout, stderr = cli("classify", iris_path, "--target", "SPECIES")
    header, *rows = stdout.splitlines()
    assert header == "fold,cv1,cv2"
    assert len(rows) == 5
    assert stderr == ""


def test_truncated_unbuffered_stdout_is_error(cli_command, iris_path, tmp_path):
    with (tmp_path / "output.csv").open("w") as output_file:
        process = subprocess.run(
            [*cli_command, "forecast", iris_path, "--target=petal_width", "--horizon=300"],
            stdout=output_file,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            preexec_fn=limit_file_size(8192),
        )
    assert process.returncode == 1
    assert b"file too large" in process.stderr


def test_full_disk_on_stdout_prints_one_error(cli_command, iris_path):
    with Path("/dev/full").open("wb") as full_device:
        command = [*cli_command, "inspect", iris_path]
        process = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1
    assert process.stderr == "error: the output: no space left on device.\n"


def test_broken_pipe_exits_silently(cli_command, slow_predict_arguments):
    command = shlex.join(map(str, [*cli_command, *slow_predict_arguments]))
    process = subprocess.run(["bash", "-c", f"set -o pipefail; {command} | head -n 2"], capture_output=True)
    assert process.returncode == 0
    assert process.stderr == b""
    assert process.stdout.count(b"\n") == 2


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda item: item.name)
def test_signal_preserves_existing_output(cli_command, slow_predict_arguments, tmp_path, signal_number):
    output_path = tmp_path / "output.csv"
    output_path.write_text("old")
    process = subprocess.Popen(
        [*cli_command, *slow_predict_arguments, "--explain", "--jobs=1", "-o", output_path],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def list_temporary_files():
        return list(tmp_path.glob(".output.csv.*"))

    while process.poll() is None and not any(path.exists() and path.stat().st_size for path in list_temporary_files()):
        time.sleep(0.01)
    process.send_signal(signal_number)
    _, stderr = process.communicate()
    is_killed = signal_number == signal.SIGKILL
    assert stderr == b""
    assert process.returncode == (-signal_number if is_killed else 128 + signal_number)
    assert output_path.read_text() == "old"
    assert len(list_temporary_files()) == is_killed


def test_full_disk_preserves_existing_output(cli, slow_predict_arguments, tmp_path):
    (tmp_path / "output.csv").write_text("old")
    _, stderr = cli(*slow_predict_arguments, "-o", "output.csv", status=1, preexec_fn=limit_file_size(1 << 22))
    assert "output.csv: cannot be written" in stderr
    assert (tmp_path / "output.csv").read_text() == "old"


def test_output_to_device_or_named_pipe(cli, iris_path, tmp_path):
    expected, _ = cli("inspect", iris_path)
    assert cli("inspect", iris_path, "-o", "/dev/stdout")[0] == expected
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen(["cat", tmp_path / "pipe"], stdout=subprocess.PIPE, text=True) as reader:
        cli("inspect", iris_path, "-o", "pipe")
        assert reader.stdout.read() == expected


@pytest.mark.parametrize("flag", ["--future", "--events"])
def test_output_cannot_overwrite_auxiliary_input(cli, sample_directory, tmp_path, flag):
    content = "month,name\n1961-01-01,strike\n"
    (tmp_path / "plan.csv").write_text(content)
    arguments = ["--target=passengers", "--horizon=1", flag, "plan.csv", "-o", "plan.csv"]
    cli("forecast", sample_directory / "air_passengers.csv", *arguments, status=2)
    assert (tmp_path / "plan.csv").read_text() == content


def test_concurrent_updates_are_serialized(cli, cli_command, tmp_path):
    for name, row_count in [("base", 500), ("first", 600), ("second", 700)]:
        x = np.random.default_rng(row_count).random(row_count)
        pd.DataFrame({"x": x, "y": 2 * x}).to_csv(tmp_path / f"{name}.csv", index=False)
    cli("mfad", "base.csv", "--target=y", "--inputs=x", "--model=model")
    with locking.lock_file(tmp_path / "model"):
        processes = [
            subprocess.Popen(
                [*cli_command, "mfad", f"{name}.csv", "--update=model"],
                cwd=tmp_path,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )
            for name in ("first", "second")
        ]
        assert all(b"waiting for another update" in process.stderr.readline() for process in processes)
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0, 0]
    assert fuzzytx.load(tmp_path / "model").summary["rows"] == 1800
