import os

import pytest

from spotwake_sandbox.site import object_id
from support.rig import AWS_SECRETS, HOURLY, Rig, running_rig

# Tests run side by side, and PyTorch's threads would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """The shared sandbox comes last, so that it does not idle beside the tests that need none."""
    items.sort(key=lambda item: ("shared" in item.fixturenames, "empty" in item.fixturenames))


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
    with running_rig(tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One deployed stack for all the tests that leave its settings alone."""
    with running_rig(tmp_path_factory.mktemp("shared")) as rig:
        for name, value in AWS_SECRETS.items():
            rig.pulumi("config", "set", "--secret", "--path", f"spotwake:secrets.{name}", value)
        with rig.settings() as settings:
            settings["submitters"] = [{"id": object_id("guest"), "principalType": "User"}]
            settings["pools"]["gpupool"] |= {"pricePerHour": HOURLY, "onDemandPerHour": 5 * HOURLY}
        yield rig.deploy(nodes=6, memory="1536Mi", disk="1Gi")


@pytest.fixture(scope="module")
def deployed(shared):
    """A module that needs other settings defines its own, on `empty`."""
    return shared


@pytest.fixture
def rig(deployed):
    """The deployed stack, under ordinary conditions."""
    yield deployed
    deployed.reset_conditions()


@pytest.fixture(autouse=True)
def _leave_the_shared_stack_idle(request):
    stack = request.getfixturevalue("shared") if "shared" in request.fixturenames else None
    yield
    if stack:
        stack.become_idle()
