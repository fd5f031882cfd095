import gc
import os
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

from spotwake_sandbox.site import object_id
from support.rig import AWS_SECRETS, HOURLY, SHORT_TIMERS, Rig, running_rig

# Tests run side by side, and PyTorch's threads would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Hypothesis also draws the literals of whichever of our modules are imported, and has no setting
# against that. A seeded search would then change with every edit, and with the tests beside it.
providers._get_local_constants = Constants


# The shared stack is deployed for each of these groups of files, and once for all other files.
_SHARED = {
    **dict.fromkeys(("test_evictions", "test_failures"), "shared-1"),
    "test_outages": "shared-3",
}
# These groups start first, so that no core is left waiting for one of them at the end. The other
# groups with a sandbox follow, and then the tests without one, which fill the gaps.
_LONGEST_FIRST = [
    "shared-1",
    "shared-2",
    "compatibility/test_upgrade",
    "faults/test_groups",
    "runs/test_shapes",
    "stack/test_environments",
    "stack/test_day_two",
    "faults/test_controller",
    "shared-3",
    "install/test_install",
    "stack/test_hardened",
    "stack/test_people_and_pools",
    "stack/test_first_steps",
    "stack/test_doctor",
]
# This holds the process's shared stack, from the first test that uses it to the last.
_shared_stack = ExitStack()


def _group_of(item):
    """Name the tests that one process runs in a row: those of a file, or of a shared stack."""
    if "shared" in item.fixturenames:
        return _SHARED.get(item.path.stem, "shared-2")
    return f"{item.path.parent.name}/{item.path.stem}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group and order the tests for `--dist loadgroup --no-loadscope-reorder`."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    with_a_sandbox = [_group_of(item) for item in items if "empty" in item.fixturenames]
    groups = dict.fromkeys([*_LONGEST_FIRST, *with_a_sandbox])
    places = {group: place for place, group in enumerate(groups)}

    def place_of(item):
        # A shared stack's slow tests come last, so that the others find it as in `make test`.
        is_last = "shared" in item.fixturenames and bool(item.get_closest_marker("slow"))
        return places.get(_group_of(item), len(places)), is_last

    items.sort(key=place_of)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    """Stop the shared stack after its last test, since even an idle sandbox takes CPU time."""
    try:
        return (yield)
    finally:
        if not (nextitem and "shared" in nextitem.fixturenames):
            _shared_stack.close()


def pytest_sessionfinish():
    """Stop the shared stack of a session that was broken off."""
    _shared_stack.close()


def pytest_collection_finish():
    """Keep the garbage collector from walking PyTorch, Pulumi and the Azure SDKs repeatedly."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A CI machine's logs go with it, so a failure on the sandbox shows how they end."""
    report = yield
    rig = item.funcargs.get("rig") or item.funcargs.get("empty")
    if report.failed and isinstance(rig, Rig):
        logs = rig.sandbox.folder / "logs"
        pods = sorted(logs.glob("pods/*.log"), key=lambda log: log.stat().st_mtime)
        for log in [*pods[-4:], *logs.glob("events.log")]:
            lines = log.read_text(errors="replace").splitlines()
            report.sections.append((log.name, "\n".join(lines[-15:])))
    return report


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    """A sandbox of the module's own, with nothing deployed. Tests that use it are marked slow."""
    with running_rig(tmp_path_factory.mktemp("rig"), SHORT_TIMERS) as rig:
        yield rig


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One deployed stack for all the tests that leave its settings alone."""
    return _deploy_the_shared_stack(tmp_path_factory.getbasetemp())


@cache
def _deploy_the_shared_stack(base):
    folder = Path(tempfile.mkdtemp(prefix="shared", dir=base))
    rig = _shared_stack.enter_context(running_rig(folder, SHORT_TIMERS))
    _shared_stack.callback(_deploy_the_shared_stack.cache_clear)
    secrets = [f"--secret=spotwake:secrets.{key}={value}" for key, value in AWS_SECRETS.items()]
    rig.pulumi("config", "set-all", "--path", *secrets)
    with rig.settings() as settings:
        settings["submitters"] = [{"id": object_id("guest"), "principalType": "User"}]
        settings["pools"]["gpupool"] |= {"pricePerHour": HOURLY, "onDemandPerHour": 5 * HOURLY}
    return rig.deploy(nodes=6, memory="1536Mi", disk="1Gi")


@pytest.fixture(scope="module")
def deployed(shared):
    """A module that needs other settings defines its own, on `empty`."""
    return shared


@pytest.fixture
def rig(deployed):
    """The deployed stack, under ordinary conditions."""
    with mock.patch.dict(os.environ, deployed.trusting_only_the_sandbox):
        yield deployed
    deployed.reset_conditions()


@pytest.fixture(autouse=True)
def _leave_the_shared_stack_idle(request):
    stack = request.getfixturevalue("shared") if "shared" in request.fixturenames else None
    yield
    if stack:
        stack.become_idle()
