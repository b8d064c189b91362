"""Run the manual's examples, and write their output into the `output` blocks that follow them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE_PATHS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_PATTERN = re.compile(r"```(sh|python)\n(.*?)```\n(?:\n```output\n(.*?)```\n)?", re.DOTALL)
_TRUNCATION_MARKER = "..."


def refresh_page(page_path: Path) -> str:
    """Return the page with new outputs, each truncated to its previous line count. Raise if an example fails."""
    with tempfile.TemporaryDirectory() as working_directory:
        shutil.copytree(ROOT / "sample_data", Path(working_directory) / "sample_data")

        def refresh_example(example: re.Match[str]) -> str:
            language, code, documented_output = example.groups()
            lines = _run_example(language, code, working_directory, documented_output is not None)
            if documented_output is None:
                return example[0]
            max_line_count = len(documented_output.removesuffix(f"{_TRUNCATION_MARKER}\n").splitlines())
            output = "\n".join([*lines[:max_line_count], _TRUNCATION_MARKER] if len(lines) > max_line_count else lines)
            return f"```{language}\n{code}```\n\n```output\n{output}\n```\n"

        return EXAMPLE_PATTERN.sub(refresh_example, page_path.read_text(encoding="utf-8"))


def _run_example(language: str, code: str, working_directory: str, has_output_block: bool) -> list[str]:
    """Run `code` in `working_directory`, and return the lines of its stdout and stderr."""
    if language == "sh" and has_output_block and "|" not in code.splitlines()[-1]:
        # The default format on a terminal. A pipe would get CSV.
        code = f"{code.rstrip()} --format table"
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code],
        cwd=working_directory,
        env=os.environ | {"PATH": search_path, "COLUMNS": "100", "PYTHONIOENCODING": "utf-8"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    if process.returncode:
        raise RuntimeError(f"{code}\n{process.stdout}")
    return [line.rstrip() for line in process.stdout.splitlines()]


if __name__ == "__main__":
    for page_path in map(Path, sys.argv[1:]) if sys.argv[1:] else PAGE_PATHS:
        page_path.write_text(refresh_page(page_path), encoding="utf-8")
