import pytest


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """An empty repository, entered at a subfolder as a notebook would be."""
    (tmp_path / ".git").mkdir()
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    return tmp_path
