import pytest


@pytest.fixture(autouse=True)
def review_file(tmp_path, monkeypatch):
    """Each test works in an empty folder, where the review file goes by default."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "opik-release-review.yaml"
