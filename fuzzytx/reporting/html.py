"""A `Result` as a self-contained HTML page, with inline CSS and SVG and no scripts."""

import datetime
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

from fuzzytx._version import __version__
from fuzzytx.messages import format_list
from fuzzytx.reporting.formatting import FormattedTable, escape_control_characters, format_summary, format_table
from fuzzytx.reporting.svg import render_svg
from fuzzytx.result.charts import Chart
from fuzzytx.result.glossary import SECTION_HEADINGS, SummarySection, get_glossary_entry
from fuzzytx.result.result import Result

# Rows per table. More would enlarge the page, and the JSON report has them all.
_MAX_ROW_COUNT = 200
# A longer secondary table starts collapsed if there are charts, which keeps the page short.
_MAX_EXPANDED_ROW_COUNT = 25
# A primary table whose `row_limit` is "few" collapses its rows after these, so that the charts stay in view.
_PREVIEW_ROW_COUNT = 12
# Text cells up to the first length do not wrap. Those from the second get a minimum width, to avoid tall rows.
_MAX_SHORT_CELL_LENGTH = 25
_MIN_LONG_CELL_LENGTH = 71

# Every selector is scoped to `.fuzzytx`, because a notebook embeds the report in its own page.
_CSS_RULES = {
    "": "font: 15px/1.5 system-ui, sans-serif; color: #1f2933; background: #fff; max-width: 1060px; "
    "margin: 0 auto; padding: 1.5rem 1rem",
    ".about, footer, .note": "color: #52606d; font-size: .87rem; margin: .2rem 0 .5rem",
    "h1": "font-size: 1.7rem; line-height: 1.25; margin: 0; font-weight: 650; overflow-wrap: anywhere",
    ".answer": "font-size: 1.15rem; margin: 1rem 0 1.4rem",
    ".answer.no": "color: #a44b00",
    "code": "font-size: .92em; background: #f1f3f5; padding: 0 .2em; border-radius: 3px",
    "h2, summary": "font-size: 1.1rem; font-weight: 600; margin: 1.5rem 0 .4rem",
    "summary": "cursor: pointer",
    "summary.more": "font-size: .87rem; font-weight: 400; margin: .4rem 0",
    ".notices": "background: #fff8e6; border-left: 4px solid #e9b949; padding: .6rem 1.8rem; font-size: .9rem",
    ".pairs": "display: grid; grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)); gap: 0 2rem",
    ".charts": "display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); "
    "gap: 1.4rem 2rem; margin-top: 1.8rem",
    "figure": "margin: 0; break-inside: avoid",
    "figure.wide": "grid-column: 1 / -1",
    "figcaption": "font-weight: 600; overflow-wrap: anywhere",
    "svg": "width: 100%; height: auto",
    ".scroll": "overflow-x: auto",
    "table": "border-collapse: collapse; font-size: .9rem; color: inherit",
    "th, td": "padding: .25rem .7rem; text-align: left; border-bottom: 1px solid #e4e7eb; vertical-align: top",
    "th": "border-bottom-color: #9aa5b1",
    ".n": "text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap",
    ".short": "white-space: nowrap",
    ".long": "min-width: 26rem",
    ".pairs .long": "min-width: 0",
    "footer": "margin-top: 2rem",
}
_STYLESHEET = "\n".join(
    f"{', '.join(f'.fuzzytx {selector}' for selector in selectors.split(', '))} {{ {declarations} }}"
    for selectors, declarations in _CSS_RULES.items()
)


def to_html(result: Result, whole_page: bool = True) -> str:
    """Return the HTML report of a result. It has no scripts and loads no external resources.

    Args:
        result: The return value of a function such as `dependency` or `forecast`.
        whole_page: If False, return a fragment to embed in another page, such as a notebook.
    """
    if whole_page:
        return render_html(result.finish_stream(), [])
    return f"<style>{_STYLESHEET}</style>{_render_body(result.finish_stream(), [])}"


def render_html(result: Result, notices: Sequence[str]) -> str:
    """Return the complete HTML document, including the run's `notices`."""
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,"><title>{_render_title(result)}</title><style>{_STYLESHEET}</style></head>
<body>{_render_body(result, notices)}</body></html>
"""


def _render_body(result: Result, notices: Sequence[str]) -> str:
    """Return the report as one `<div>`."""
    figures = "".join(_render_figure(chart, chart_index) for chart_index, chart in enumerate(result.charts()))
    tables = [
        format_table(result, name, _MAX_ROW_COUNT, omit_private=True)
        for name, frame in result.tables.items()
        if len(frame)
    ]
    primary_tables = ""
    secondary_tables = ""
    paper_tables = ""
    for table in tables:
        is_expanded = table.layout.is_primary or not figures or len(table.rows) <= _MAX_EXPANDED_ROW_COUNT
        section = _render_table_section(table, is_expanded)
        if table.layout.is_primary:
            primary_tables += section
        elif table.layout.is_in_papers_section:
            paper_tables += section
        else:
            secondary_tables += section

    # Local directories mean nothing to the report's recipient, so paths are reduced to file names.
    file_names = {path: "standard input" if path == "-" else Path(path).name for path in result.source_paths}
    for path, file_name in file_names.items():
        notices = [notice.replace(f"{path}: ", f"{file_name}: ", 1) for notice in notices]
    notice_items = "".join(f"<li>{_escape_text(notice)}</li>" for notice in notices)
    sources = _escape_text(format_list(file_names.values()))
    subtitle = " · ".join(filter(None, [sources, datetime.date.today().isoformat()]))
    return f"""<div class="fuzzytx"><header><h1>{_render_title(result)}</h1><p class="about">{subtitle}</p>
<p class="{"answer" if result.ok else "answer no"}">{_render_sentence(result.headline)}</p></header>
{f'<ul class="notices">{notice_items}</ul>' if notice_items else ""}
<div class="pairs">{primary_tables}{_render_summary(result, "results")}</div>
<div class="charts">{figures}</div>
{secondary_tables}{_render_summary(result, "run")}{_render_summary(result, "papers")}{paper_tables}
<footer>Made by fuzzytx {__version__}: <code>{result.command}</code>.</footer></div>"""


def _escape_text(text: str) -> str:
    return escape(escape_control_characters(text))


def _render_sentence(text: str) -> str:
    """Escape `text`, and set the names that it quotes in backticks as code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", _escape_text(text))


def _render_title(result: Result) -> str:
    return _escape_text(result.title or f"fuzzytx {result.command}")


def _render_note(text: str) -> str:
    return f'<p class="note">{_render_sentence(text)}</p>' if text else ""


def _render_figure(chart: Chart, chart_index: int) -> str:
    css_class = "wide" if getattr(chart, "wide", False) else ""
    return (
        f'<figure class="{css_class}"><figcaption>{_escape_text(chart.title)}</figcaption>'
        f"{render_svg(chart, chart_index)}{_render_note(getattr(chart, 'note', ''))}</figure>"
    )


def _render_summary(result: Result, section: SummarySection) -> str:
    """Return the summary entries of `section` under their glossary labels, or "" if it has none."""
    rows = ""
    for key, text in format_summary(result).items():
        entry = result.glossary.get(key) or get_glossary_entry(key)
        if entry.section == section:
            value = f"{result.summary[key]:.1%}" if entry.is_proportion else text
            rows += f'<tr><td title="{escape(key)}">{_escape_text(entry.label)}</td><td>{escape(value)}</td></tr>\n'
    heading = (result.results_heading if section == "results" else "") or SECTION_HEADINGS[section]
    return f"<section><h2>{heading}</h2><table>{rows}</table></section>" if rows else ""


def _render_table_section(table: FormattedTable, is_expanded: bool) -> str:
    """Return a table and its notes as a `<details>` element, without its empty and hidden columns."""
    layout = table.layout
    visible_columns = [
        j
        for j, name in enumerate(table.header)
        if any(row[j] for row in table.rows) and name not in layout.hidden_columns
    ]

    headings = list(map(table.get_heading, range(len(table.header))))

    def render_row(tag: str, texts: Sequence[str]) -> str:
        cells = (
            f'<{tag} class="{_get_cell_class(texts[j], table.is_numeric[j])}">{escape(texts[j])}</{tag}>'
            for j in visible_columns
        )
        return f"<tr>{''.join(cells)}</tr>\n"

    def render_table(rows: Sequence[Sequence[str]]) -> str:
        content = render_row("th", headings) + "".join(render_row("td", row) for row in rows)
        return f'<div class="scroll"><table>{content}</table></div>'

    preview_count = _PREVIEW_ROW_COUNT if layout.row_limit == "few" and layout.is_primary else len(table.rows)
    body = render_table(table.rows[:preview_count])
    if extra_rows := table.rows[preview_count:]:
        body += f'<details><summary class="more">{len(extra_rows)} more</summary>{render_table(extra_rows)}</details>'
    title = _escape_text(layout.title or table.name.capitalize())
    body = _render_note(layout.note) + body + _render_note(table.truncation_note)
    return f"<details{' open' if is_expanded else ''}><summary>{title}</summary>{body}</details>\n"


def _get_cell_class(text: str, is_numeric: bool) -> str:
    if is_numeric:
        return "n"
    if len(text) <= _MAX_SHORT_CELL_LENGTH:
        return "short"
    return "long" if len(text) >= _MIN_LONG_CELL_LENGTH else ""
