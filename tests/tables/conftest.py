import pytest

from opik_verify_nb.sources.load import load


@pytest.fixture
def read(tmp_path):
    """Load text or bytes from a file whose name says nothing about its format."""

    def read(content, **options):
        path = tmp_path / "results.dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path, **options)

    return read
