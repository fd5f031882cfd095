"""The sandbox acts only on what a stack declared, so a wrong declaration fails in it."""

import shutil

import pytest

from spotwake import Request
from spotwake_ops.checks.doctor import examine
from support import ROOT
from support.rig import NAMESPACE, QUEUE, Rig
from support.waiting import until

pytestmark = pytest.mark.slow

STACK_FILES = [*sorted(ROOT.glob("Pulumi.*.yaml")), *sorted(ROOT.glob("examples/stacks/*.yaml"))]
# The existing-cluster example is previewed where there is such a cluster.
STANDALONE = [path for path in STACK_FILES if "existing" not in path.name]


@pytest.mark.parametrize("file", STANDALONE, ids=lambda path: path.name)
def test_each_stack_previews_through_the_real_engine(empty, file):
    stack = file.name.split(".")[1]
    if stack != "sandbox":
        shutil.copy(file, empty.project)
        empty.sandbox.create_stack(empty.project, stack)
    steps = Rig(empty.sandbox, empty.project, stack).preview()
    assert {op for op, _, _ in steps} == {"create"}
    assert {"ManagedCluster", "AgentPool", "DaemonSet", "ScaledJob"} <= {k for _, k, _ in steps}


def test_mistakes_are_reported_together_and_without_a_traceback(empty):
    other = empty.other_stack("typos")
    with other.settings() as settings:
        settings["pools"]["gpupool"]["maxNode"] = 2
        settings["queues"][QUEUE]["gpus"] = 4
    said = other.pulumi("preview", code=None).stdout
    assert "did you mean maxNodes?" in said
    assert "queues.training-requests.gpus = 4" in said
    assert "Traceback" not in said


# Each test mends one more of these, and meets the next.
FAULTS = [
    ("FederatedIdentityCredential", "props['subject'] += 'x' * ('scaler' in name)"),
    (
        "DaemonSet",
        "pod = props['spec'].template.spec; "
        "pod.tolerations = [each for each in pod.tolerations if each.value != 'spot']",
    ),
    ("FederatedIdentityCredential", "props['subject'] += 'x' * ('worker' in name)"),
    ("RoleAssignment", "props |= {'principal_id': 'nobody'} if 'receive' in name else {}"),
]


@pytest.fixture
def with_faults(empty):
    """Deploys these faults, and gives the id of the one run."""

    def deploy(faults):
        empty.sabotage(faults)
        empty.up()
        return empty.client.submit(Request(command="true"), "run").id

    return deploy


def test_keda_starts_nothing_if_its_operator_is_not_federated(empty, with_faults):
    with_faults(FAULTS)
    path = f"/apis/keda.sh/v1alpha1/namespaces/{NAMESPACE}/scaledjobs/{QUEUE}"
    until(lambda: "AADSTS700213" in str(empty.kube.get(path).get("status")))
    assert empty.jobs() == []


def test_without_the_plugins_spot_toleration_the_pod_waits_for_a_gpu(empty, with_faults):
    run_id = with_faults(FAULTS[1:])
    until(lambda: "Insufficient nvidia.com/gpu" in str(empty.pods("Pending")))
    assert empty.client.status(run_id).state == "queued"


@pytest.mark.parametrize(
    ("mended", "refusal", "finding"),
    [(2, "AADSTS700213", "wrong-federation"), (3, "lacks 'Listen'", "missing-role")],
    ids=["wrong subject", "no queue role"],
)
def test_a_worker_without_access_is_refused(empty, with_faults, mended, refusal, finding):
    run_id = with_faults(FAULTS[mended:])
    until(lambda: refusal in empty.pod_logs())
    assert empty.client.status(run_id).attempts == []
    until(lambda: finding in [each.name for each in examine(empty.client)])


def test_the_run_goes_through_once_all_is_mended(empty, with_faults):
    assert empty.finished(with_faults([])).state == "succeeded"
