import html
import io
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len
from rich.console import Console

import fuzzytx
from fuzzytx.reporting import terminal

MARKUP_NAME = '<img src=x onerror="alert(1)">$a$'
RESULT_NAMES = [
    "inspect",
    "dependency",
    "ranking",
    "fad",
    "classify",
    "rules",
    "forecast",
    "seasonal",
    "predict",
    "show",
]


@pytest.fixture(scope="module")
def results(mixed_table, sample_directory):
    """A result of each type, on data with HTML, TeX, Rich markup and a terminal escape sequence in its text."""
    table = mixed_table.rename(columns={"a": MARKUP_NAME}).replace(
        {"x": "</svg><script>1</script>", "hi": "[bold]|\x1b[2J"}
    )
    series = fuzzytx.read_table(sample_directory / "tourism.csv").rename(columns={"visits": MARKUP_NAME})
    regression = fuzzytx.dependency(table, "y", ignore="k")
    return {
        "inspect": fuzzytx.inspect(table),
        "dependency": regression,
        "ranking": fuzzytx.dependency(table),
        "fad": fuzzytx.dependency(table, "y", inputs=[MARKUP_NAME, "shop"], method="fad"),
        "classify": fuzzytx.classify(table, "k", ignore="y"),
        "rules": fuzzytx.rules(table, "y", ignore="k"),
        "forecast": fuzzytx.forecast(series, MARKUP_NAME, 4, by="series", backtest=1),
        "seasonal": fuzzytx.seasonal(series, MARKUP_NAME, by="series"),
        "predict": fuzzytx.predict(regression.model, table),
        "show": fuzzytx.show(regression.model),
    }


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_every_format_contains_result_and_escapes_markup(results, name, tmp_path):
    result = results[name]
    reports = {}
    for suffix in ("json", "md", "html"):
        fuzzytx.write_report(result, tmp_path / f"report.{suffix}")
        reports[suffix] = (tmp_path / f"report.{suffix}").read_text(encoding="utf-8")
    document = json.loads(reports["json"], parse_constant=pytest.fail)
    assert {key: len(rows) for key, rows in document["tables"].items()} == {
        key: len(table) for key, table in result.tables.items()
    }
    assert document["summary"]["rows"] == result.summary["rows"]
    assert html.escape(result.headline) in re.sub("</?code>", "`", reports["html"])
    assert not re.search(r"<img|<script|\x1b", reports["html"] + reports["md"])
    console = Console(file=io.StringIO(), width=80)
    terminal.print_result(result, console)
    terminal_output = console.file.getvalue()
    assert terminal_output.startswith(result.headline[:30])
    assert "\x1b" not in terminal_output
    assert max(map(cell_len, terminal_output.splitlines())) <= 80


@pytest.mark.parametrize("extreme_date", ["9999-12-31", "0001-01-01"])
@pytest.mark.parametrize("method", ["auto", "grid"])
def test_extreme_date_is_plotted(extreme_date, method):
    indices = np.arange(200)
    regular_dates = np.datetime64("2024-01-01", "us") + indices.astype("timedelta64[D]")
    dates = np.where(indices % 4, regular_dates, np.datetime64(extreme_date, "us"))
    table = pd.DataFrame({"until": dates, "y": np.sign(indices % 4) * 9 + indices / 20})
    result = fuzzytx.dependency(table, "y", method=method)
    assert "Effect of until" in fuzzytx.to_html(result)
    terminal.print_result(result, Console(file=io.StringIO()))


def test_html_size_is_bounded_for_thousands_of_series(tmp_path):
    table = pd.DataFrame({"id": np.arange(3000).repeat(30), "y": np.random.default_rng(0).random(90_000)})
    fuzzytx.write_report(fuzzytx.forecast(table, "y", 12, by="id", backtest=1), tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 400_000


@pytest.fixture
def server_url():
    """The URL of a local HTTP server that answers every request with an error."""
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def load_in_browser(page_path):
    """Return the DOM of the page in Chromium, the page's network requests, and its console messages."""
    log_path = page_path.with_name("network.json")
    command = [
        "chromium",
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--enable-logging=stderr",
        f"--log-net-log={log_path}",
        f"--user-data-dir={page_path.with_name('profile')}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        "--dump-dom",
        page_path.as_uri(),
    ]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    event_parameters = [event.get("params", {}) for event in json.loads(log_path.read_text())["events"]]
    # The browser's requests have no initiator. Those of a page from a file have the opaque origin.
    requests = [parameters for parameters in event_parameters if parameters.get("initiator") in ("null", "file://")]
    return process.stdout, requests, re.findall(r".*:CONSOLE.*", process.stderr)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_html_loads_without_requests_or_console_errors(results, server_url, tmp_path):
    control_path = tmp_path / "control.html"
    control_path.write_text(f'<img src="{server_url}"><script>console.error(1)</script>')
    assert all(load_in_browser(control_path))
    fuzzytx.write_report(results["dependency"], tmp_path / "report.html")
    dom, requests, console_messages = load_in_browser(tmp_path / "report.html")
    assert requests == []
    assert console_messages == []
    assert "<img" not in dom
    assert "<svg" in dom
    assert f"Effect of {html.escape(MARKUP_NAME, quote=False)}" in dom


def test_html_has_title_and_source_without_local_paths(cli, sample_directory, tmp_path):
    table = pd.read_csv(sample_directory / "insurance.csv")
    table.assign(smoker=(table["smoker"] == "yes") * 1).to_csv(tmp_path / "book.csv", index=False)
    cli("dependency", tmp_path / "book.csv", "--target", "charges", "--report", "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h1>What drives charges</h1>" in page
    assert re.search(r">book.csv · \d{4}-\d\d-\d\d<", page)
    assert str(tmp_path) not in page
    main_section, papers_section = page.split("The papers' measures")
    assert "MADMEAN" not in main_section
    assert "MADMEAN" in papers_section
    assert ">r2_holdout<" not in page
    assert ">20,000<" in main_section


def test_effect_charts_have_fold_ranges_and_binary_input_is_bar_chart(sample_directory):
    table = pd.read_csv(sample_directory / "insurance.csv")
    result = fuzzytx.dependency(table.assign(smoker=(table["smoker"] == "yes") * 1), "charges")
    charts = {chart.title: chart for chart in result.charts()}
    smoker_chart = charts["Effect of smoker"]
    assert smoker_chart.labels == ["0", "1"]
    assert (smoker_chart.intervals[0] < smoker_chart.values[""]).all()
    assert (smoker_chart.values[""] < smoker_chart.intervals[1]).all()
    age_chart = charts["Effect of age"]
    assert (age_chart.bands[0].low < age_chart.lines[0].y).all()
    assert (age_chart.lines[0].y < age_chart.bands[0].high).all()
    scatter_chart = charts["Actual against predicted"]
    r2 = 1 - np.mean((scatter_chart.y - scatter_chart.x) ** 2) / scatter_chart.y.var()
    assert r2 == pytest.approx(result.summary["r2_holdout"])


def test_notebook_html_is_fragment_with_scoped_styles(sample_directory):
    fragment = fuzzytx.dependency(pd.read_csv(sample_directory / "insurance.csv"), "charges")._repr_html_()
    assert "<svg" in fragment
    assert "What drives charges" in fragment
    assert "<html" not in fragment
    style_rules = fragment.removeprefix("<style>").split("</style>")[0].splitlines()
    assert all(rule.startswith(".fuzzytx") for rule in style_rules)


def test_narrow_terminal_shows_prediction_probability_and_first_reason(cli, sample_directory):
    cli("classify", sample_directory / "diabetes.csv", "--target", "diabetes", "--model", "model")
    arguments = ["model", sample_directory / "diabetes.csv", "--explain", "--reasons=2", "--format=table"]
    stdout, _ = cli("predict", *arguments, env=os.environ | {"COLUMNS": "80"})
    header = stdout.split("Predictions")[1].split("─")[0].split()
    assert {"prediction", "p_positive", "reason_1"} <= set(header)


def test_effect_chart_shows_missing_value_effect():
    rng = np.random.default_rng(0)
    z = np.where(rng.random(600) < 0.25, np.nan, rng.random(600))
    charts = fuzzytx.dependency(pd.DataFrame({"z": z, "y": 200 * np.isnan(z) + rng.normal(size=600)}), "y").charts()
    observed_line, missing_line = next(chart for chart in charts if chart.title == "Effect of z").lines
    assert missing_line.label == "missing"
    assert missing_line.y[0] - observed_line.y.mean() == pytest.approx(200, abs=2)
