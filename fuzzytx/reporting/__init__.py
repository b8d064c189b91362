"""Rendering of a `Result` as terminal text, JSON, Markdown or HTML.

Modules:
    files: Selects the format from a file's suffix, and writes the report.
    formatting: Values and tables as text, shared by the terminal, Markdown and HTML.
    terminal: Tables and charts for a terminal, with Rich and uniplot.
    json_report, markdown, html: One file format each.
    svg: The charts of the HTML report, with Matplotlib.
"""
