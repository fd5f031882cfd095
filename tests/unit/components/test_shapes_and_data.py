"""What a stack declares for runs that choose their GPUs, and for its data sets."""

import pulumi
import pytest

from spotwake_components.access.roles import Role
from support.mocked import as_committed, declare

DATA = {"account": "team", "resourceGroup": "data", "container": "words"}
EXISTING = {"name": "theirs", "resourceGroup": "theirs"}


def pools_of(pod):
    required = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"]


def test_a_pool_without_gpus_scales_from_zero_and_gets_no_driver_plugin_or_default_run():
    stack = as_committed("mixed")
    pool = stack.one("AgentPool", "cpu").inputs
    assert (pool["minCount"], pool["count"], pool.get("gpuProfile")) == (0, 0, None)
    pods = {
        e.inputs["metadata"]["name"]: e.inputs["spec"]["template"]["spec"]
        for e in stack.all("DaemonSet")
    }
    assert pools_of(pods.pop("notice-relay")) == ["a100", "cpu", "t4"]
    assert sorted(map(pools_of, pods.values())) == [["a100"], ["t4"]]
    assert pools_of(stack.worker_pod()) == ["t4", "a100"]


def test_a_pool_without_gpus_needs_no_order_on_an_existing_cluster():
    pools = {"t4": {"vmSize": "Standard_NC4as_T4_v3"}, "cpu": {"vmSize": "Standard_F8s_v2"}}
    queues = {"jobs": {"pools": ["t4", "cpu"]}}
    assert len(declare(pools=pools, queues=queues, existingCluster=EXISTING).all("AgentPool")) == 2


def test_the_controller_can_create_nothing_until_its_policy_is_in_force():
    stack = as_committed("dev")
    policy = stack.one("ValidatingAdmissionPolicyBinding", "lanes")
    assert stack.waits_for(stack.one("RoleBinding", "controller-workers"), policy)


def test_a_data_set_gets_one_reading_role_the_driver_and_a_volume_with_no_key():
    stack = declare(datasets={"words": DATA, "again": DATA})
    role = stack.one("RoleAssignment", "data-team-words")
    assert role.inputs["roleDefinitionId"].endswith(Role.STORAGE_BLOB_DATA_READER.value)
    assert "/BlobContainer/" in role.inputs["scope"]
    assert stack.waits_for(stack.one("ScaledJob"), role)
    assert stack.one("ManagedCluster").inputs["storageProfile"]["blobCSIDriver"]["enabled"]
    pod = stack.worker_pod()
    (mount,) = [m for m in pod["containers"][0]["volumeMounts"] if m["mountPath"] == "/data/words"]
    (volume,) = [each["csi"] for each in pod["volumes"] if each["name"] == mount["name"]]
    assert mount["readOnly"] and volume["readOnly"]
    attributes = volume["volumeAttributes"]
    assert attributes["mountWithWorkloadIdentityToken"] == "true"
    assert attributes["clientID"].endswith("worker-client")


@pytest.mark.parametrize(
    ("cluster", "said"),
    [
        ({"kubernetesVersion": "1.35.1"}, "--enable-blob-driver"),
        (
            {"kubernetesVersion": "1.33.5", "storageProfile": {"blobCSIDriver": {"enabled": True}}},
            "1.34 or later",
        ),
    ],
)
def test_an_existing_cluster_that_cannot_mount_a_data_set_is_refused(cluster, said):
    with pytest.raises(pulumi.RunError, match=said):
        declare(existing=cluster, existingCluster=EXISTING, datasets={"words": DATA})
