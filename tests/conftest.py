import os

import pytest

from support.rig import running_rig

# Tests run side by side, and PyTorch's threads would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# These mostly wait for timers, so they start first and overlap with the rest.
LONGEST = ("test_evictions", "test_outages", "test_one_writer", "test_many_evictions")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in LONGEST)


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    """One sandbox for the module, with nothing deployed."""
    with running_rig(tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture
def rig(deployed):
    """The module's own `deployed` stack, under ordinary conditions."""
    yield deployed
    deployed.reset_conditions()
