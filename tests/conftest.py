import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from lowlight_ext.engine import kernels

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# No test may depend on which engine happens to be faster.
kernels.FASTER_ON, kernels.UNMEASURED = kernels.FASTER_ON | kernels.UNMEASURED, set()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets that docs/development.md describes."""
    if not os.environ.get("LOWLIGHT_DATA"):
        pytest.skip("LOWLIGHT_DATA does not name the folder of reference data")
    return Path(os.environ["LOWLIGHT_DATA"]).resolve(strict=True)


@pytest.fixture
def two_threads():
    """`make test` gives torch one thread in each worker."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keep the GUI's tests on one worker, as two windows would compete for the focus."""
    if config.pluginmanager.has_plugin("xdist"):
        for item in items:
            if item.path.parent.name == "plugin":
                item.add_marker(pytest.mark.xdist_group("gui"))
