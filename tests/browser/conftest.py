import os

import pytest

from tests.browser.lab import chromium, running_lab


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    if chromium() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    with running_lab(tmp_path_factory.mktemp("lab")) as running:
        yield running


@pytest.fixture(scope="package")
def window(server):
    """One tab for all tests, since JupyterLab takes longer to load than any of them to run."""
    with server.page() as page:
        server.start(page)
        yield page


@pytest.fixture
def lab(server):
    """The server, and after each test a check that nothing asked for another host."""
    server.outside.clear()
    server.errors.clear()
    yield server
    assert server.outside == []
