import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from fuzzytx import limits

ROOT = Path(__file__).parent.parent
EXAMPLES_MODULE = runpy.run_path(ROOT / "docs/examples.py")
PAGE_PATHS = EXAMPLES_MODULE["PAGE_PATHS"]


def extract_output_words(page_text):
    """Return the words of each output's first paragraph. Numbers are omitted: their last digits depend on the CPU."""
    outputs = [output for *_, output in EXAMPLES_MODULE["EXAMPLE_PATTERN"].findall(page_text)]
    return [re.findall(r"[A-Za-z_]{2,}", output.split("\n\n")[0]) for output in outputs]


def extract_sections_and_flags(reference_text):
    """Return the headings, flags and examples. The layout of the rest depends on the version of Typer."""
    return re.findall(r"(?m)^## .*|^  (?:-\w, )?--[\w-]+|^  fuzzytx .*", reference_text)


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_example_output_matches_manual(page_path):
    actual = extract_output_words(EXAMPLES_MODULE["refresh_page"](page_path))
    assert actual == extract_output_words(page_path.read_text(encoding="utf-8")), "run `make docs`"


def test_command_reference_is_current():
    process = subprocess.run([sys.executable, ROOT / "docs/commands.py"], capture_output=True, check=True)
    documented = extract_sections_and_flags((ROOT / "docs/commands.md").read_text(encoding="utf-8"))
    assert extract_sections_and_flags(process.stdout.decode()) == documented, "run `make docs`"


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(page_path):
    for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page_path.read_text(encoding="utf-8")):
        target_path = page_path.parent / file_name if file_name else page_path
        assert target_path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target_path.read_text(encoding="utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_every_limit_is_documented():
    page_text = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    table_cells = [f"| {limit.maximum:,} |" for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert [cell for cell in table_cells if cell not in page_text] == []
