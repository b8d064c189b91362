"""Process startup, and behavior on a terminal."""

import contextlib
import os
import pty
import shutil
import subprocess
import sys

import fuzzytx
import fuzzytx.cli.main


def run_in_terminal(command, **environment):
    """Run `command` in a pseudoterminal, and return its exit status and its output."""
    master_fd, slave_fd = pty.openpty()
    process = subprocess.Popen(
        command, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, env=os.environ | {"TERM": "xterm"} | environment
    )
    os.close(slave_fd)
    output = b""
    # Linux raises EIO once the process has closed the terminal.
    with os.fdopen(master_fd, "rb", 0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(1 << 16):
            output += chunk
    return process.wait(), output.decode()


def test_quiet_suppresses_notices(cli):
    stdin = b"Title\n\nx,y\n" + b"1,2\n3,5\n" * 5
    assert "title above it is skipped" in cli("inspect", "-", input=stdin)[1]
    assert cli("inspect", "-", "--quiet", input=stdin)[1] == ""


def test_invalid_matplotlib_backend_is_ignored(cli, iris_path, tmp_path):
    environment = os.environ | {"MPLBACKEND": "no-such-backend"}
    cli("dependency", iris_path, "--target=petal_width", "--report=report.html", env=environment)
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_windows_glob_expansion_is_disabled(monkeypatch):
    app_keywords = {}
    monkeypatch.setattr("fuzzytx.cli.main.app", lambda **keywords: app_keywords.update(keywords))
    monkeypatch.setattr("fuzzytx.cli.main.signal.signal", lambda *_: None)
    monkeypatch.setattr("fuzzytx.cli.main.gc.disable", lambda: None)
    monkeypatch.setattr("fuzzytx.cli.main.atexit.register", lambda *_: None)
    fuzzytx.cli.main.main()
    assert app_keywords["windows_expand_args"] is False


def test_terminal_gets_report_without_color_under_no_color(cli_command, iris_path):
    status, output = run_in_terminal([*cli_command, "inspect", iris_path], NO_COLOR="1")
    assert status == 0
    assert output.startswith("150 rows and 5 columns")
    assert "\x1b" not in output


def test_terminal_as_stdin_is_usage_error(cli_command):
    status, _ = run_in_terminal([*cli_command, "inspect", "-"])
    assert status == 2


def test_cold_start_without_writable_cache_shows_progress_and_notice(iris_path, tmp_path):
    package_directory = shutil.copytree(
        fuzzytx.__path__[0], tmp_path / "site/fuzzytx", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A regular file at the path of each cache directory prevents even root from creating it.
    for init_path in package_directory.rglob("__init__.py"):
        (init_path.parent / "__pycache__").touch()
    command = [sys.executable, "-P", "-m", "fuzzytx", "dependency", iris_path, "--target=petal_width", "--method=grid"]
    status, output = run_in_terminal(
        command, PYTHONPATH=str(package_directory.parent), HOME=iris_path, XDG_CACHE_HOME=iris_path, NUMBA_CACHE_DIR=""
    )
    assert status == 0
    assert "Compiling for this machine" in output
    assert "later runs skip this" not in output
    assert output.count("note: the compile cache cannot be written") == 1
    assert "The model explains" in output


def test_version(cli):
    assert cli("--version")[0] == f"fuzzytx {fuzzytx.__version__}\n"


def test_help_imports_no_numerical_library(cli):
    stdout, import_log = cli("forecast", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert stdout.splitlines()[-1].startswith("  fuzzytx forecast sample_data/")
    assert "typer" in import_log
    assert not any(f" {name}\n" in import_log for name in ("numpy", "pandas", "numba"))
