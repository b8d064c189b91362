import pytest

import fuzzytx
from fuzzytx.io.formats import text


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes a string, a list of lines or bytes to a file, and reads it as a table."""

    def write_and_read(content, **options):
        content = "\n".join([*content, ""]) if isinstance(content, list) else content
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return fuzzytx.read_table(tmp_path / "table", **options)

    return write_and_read


@pytest.fixture
def small_buffers(monkeypatch):
    """Reduce the buffer size, so that a file of a few hundred kilobytes has several chunks."""
    monkeypatch.setattr(text, "BUFFER_BYTES", 1 << 17)
