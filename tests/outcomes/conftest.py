import pytest


@pytest.fixture
def write(tmp_path):
    """Write a text file exactly as given, and return its path."""

    def write(text, name="outcomes.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write
