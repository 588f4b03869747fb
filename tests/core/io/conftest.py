import pytest

from plantmap.core.io.reader import read_history


@pytest.fixture
def read_text(tmp_path):
    """Return a function that saves text in `file_encoding` and reads it with the given read options."""

    def save_and_read(text, file_encoding="utf-8", **options):
        path = tmp_path / "export.csv"
        path.write_bytes(text.encode(file_encoding))
        return read_history(path, **options)

    return save_and_read
