import os
from unittest import mock

import pytest

from tests.deployment.project import temporary_project
from tests.deployment.suites import Deployment
from tests.standins.opik import OpikStandIn


@pytest.fixture(scope="module")
def deployment():
    url = os.environ.get("OPIK_VERIFY_TEST_URL")
    if not url:
        pytest.skip("set OPIK_VERIFY_TEST_URL to the API of an Opik to test against")

    import opik
    from opik.api_objects import opik_client

    settings = {
        "OPIK_URL_OVERRIDE": url,
        "OPIK_API_KEY": os.environ.get("OPIK_API_KEY", ""),
        "OPIK_WORKSPACE": os.environ.get("OPIK_WORKSPACE", "default"),
    }
    # The stand-in only answers the judge's calls. Opik's settings point at the real server.
    with OpikStandIn() as judge, mock.patch.dict(os.environ, settings):
        os.environ["OPENAI_API_BASE"] = os.environ["OPENAI_BASE_URL"]
        owner = opik.Opik()
        with temporary_project(owner, "opik-verify-test") as project:
            os.environ["OPIK_PROJECT_NAME"] = project
            client = opik.Opik(project_name=project)
            opik_client.set_global_client(client)
            yield Deployment(client, project, judge)
            opik_client.reset_global_client()
        owner.end()
