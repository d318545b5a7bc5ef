import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Set before any SDK is imported, and inherited by kernels and commands that tests start.
os.environ.update(
    OPIK_SENTRY_ENABLE="false",
    OPIK_ANALYTICS_ENABLE="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    OPIK_URL_OVERRIDE="http://127.0.0.1:9/api",
    OPIK_CONFIG_PATH=os.devnull,
    LANGFUSE_BASE_URL="http://127.0.0.1:9",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of public evaluation runs, which is not part of the repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("the public evaluation runs are not beside this checkout")
    return folder
