import pulumi
import pytest

from spotwake_components.settings.load import parse_settings
from support.mocked import SANDBOX, SUBSCRIPTION, stack_config

T4 = "Standard_NC4as_T4_v3"
DATA = {"account": "team", "resourceGroup": "data", "container": "words"}


def parse(stack="dev", secret=True, **settings):
    return parse_settings(stack_config(stack, **settings), stack, lambda _: secret)


def mistakes(*arguments, **settings):
    with pytest.raises(pulumi.RunError) as refusal:
        parse(*arguments, **settings)
    return str(refusal.value)


def pool(**settings):
    return {"pools": {"gpupool": {"vmSize": "Standard_NV18ads_A10_v5", **settings}}}


def queue(**settings):
    return {"queues": {"jobs": {"pools": ["gpupool"], **settings}}}


def test_settings_are_taken_as_people_type_them():
    typed = pool(vmSize="standard_nc4as_t4_v3", priority="spot", maxNodes="2", zones=[1, 2])
    settings = parse(**typed, **queue(pools="gpupool", memory="8 GiB", cpu="500m"))
    gpupool, jobs = settings.pools["gpupool"], settings.queues["jobs"]
    assert (gpupool.vm_size, gpupool.priority, gpupool.max_nodes) == (T4, "Spot", 2)
    assert gpupool.zones == ["1", "2"]
    assert (jobs.pools, jobs.memory, jobs.cpu) == (["gpupool"], "8192Mi", 0.5)


@pytest.mark.parametrize("typed", ["ItalyNorth", "Italy North", " italynorth "])
def test_a_region_is_taken_in_any_spelling(typed):
    assert parse(**{"azure-native:location": typed}).location == "italynorth"


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"retainResult": True}, "spotwake:retainResult: unknown key; did you mean retainResults?"),
        (pool(maxNode=2), "pools.gpupool.maxNode: unknown key; did you mean maxNodes?"),
        ({"operators": [{"principaltype": "User"}]}, "did you mean principalType?"),
        ({"spotwak:tags": {}}, "did you mean spotwake:tags?"),
        ({"azure-native:locaton": "x"}, "did you mean location?"),
        (pool(osDiskType="Ephemeral"), 'osDiskType = "Ephemeral": a deallocated node needs'),
        (pool(vmSize="Standard_NC6s_v3"), "Azure has retired this size"),
        (pool(vmSize="Standard_NV8as_v4"), "has an AMD GPU"),
        (pool(vmSize="Standard_D4s_v5"), "none has a GPU, which a run gets by default"),
        (pool(vmSize="Standard_D4ps_v5"), "Arm processors"),
        (pool(vmSize="Standard_M8ms"), "or describe it under `hardware`"),
        ({"allowedImages": ["python:3.12"]}, "a repository with no tag"),
        ({"datasets": {"a": DATA | {"container": "words/plays"}}}, "the container's name alone"),
        ({"datasets": {"../a": DATA}}, "a folder in /data"),
        ({"datasets": {"a": DATA}, "cluster": {"kubernetesVersion": "1.33"}}, "1.34 or later"),
        ({"queues": {"spare-lane-1": {"pools": ["gpupool"]}}}, "are taken; rename it"),
        (pool(vmSize="A100:4"), "Standard_NC24ads_A100_v4"),
        (pool(vmSize="Standard_NC4as_T4_v9"), f"did you mean {T4}?"),
        (pool(priority="Regular", maxPrice=1), "only a Spot pool has one"),
        (pool(taints=["gpu"]), "key=value:Effect"),
        (queue(gpus=2), "queues.jobs.gpus = 2: a node of gpupool (Standard_NV18ads_A10_v5) has 1"),
        (queue(memory="220Gi"), "can give 196Gi"),
        (queue(image="pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"), "use a CUDA 12 image"),
        (queue(pools=["gpupol"]), "no such pool; did you mean gpupool?"),
        (queue(onDemandPools=["gpupool"]), "this is a Spot pool; give it `priority: Regular`"),
        (pool(zones=[1], spreadZones=[1, 2]), "spreadZones names the zones"),
        (
            {"pools": {"a": {"vmSize": T4, "spreadZones": 1}, "az1": {"vmSize": T4}}},
            "this makes a pool az1, and there is another",
        ),
        (queue(pools=[]), "queues.jobs.pools = []"),
        ({"pools": {"GPU-pool": {"vmSize": T4}}}, "1 to 12 lowercase letters"),
        ({"queues": {"My Queue": {"pools": ["gpupool"]}}}, "lowercase letters, digits and hyphens"),
        ({"target": None}, "spotwake:target: required"),
        ({"namespace": "default"}, "Kubernetes or AKS owns this namespace"),
        ({"namespace": "kube-system"}, "Kubernetes or AKS owns this namespace"),
        (
            pool(vmSize=T4, osDiskType="Ephemeral", scaleDownMode="Delete", osDiskSizeGb=256),
            f"osDiskSizeGb = 256: an ephemeral disk of {T4} holds 176 GB",
        ),
        ({"azure-native:location": "swedencentrl"}, "no such region; did you mean swedencentral?"),
        ({"azure-native:location": "eastsu"}, "did you mean eastus?"),
        (pool(zones=[7]), "zones are 1, 2 and 3"),
        ({"budget": 2000}, "such as {monthly: 2000, emails: ...}"),
        ({"registry": "contoso.azurecr.io"}, "such as {name: contoso, resourceGroup: ...}"),
        ({"pools": {"gpupool": T4}}, f"such as {{vmSize: {T4}}}"),
        ({"results": "GRS"}, "write a mapping with any of redundancy, softDeleteDays"),
        (pool(vmSize="A100"), "write a VM size that has it: Standard_NC24ads_A100_v4, "),
        (pool(vmSize="nvidia t4"), f"write a VM size that has it: {T4}, "),
        (pool(minNodes=1), "minNodes: a pool always shrinks to zero"),
        (pool(count=2), "count: a pool grows from zero as needed; write maxNodes"),
        ({"defaults": {"secrets": {"A": "b"}}}, "defaults.secrets: each stack encrypts its own"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(settings, said):
    assert said in mistakes(**settings)


SHARED = {
    "pools": {"gpupool": {"vmSize": T4, "zones": [1, 2]}, "big": {"vmSize": T4}},
    "queues": {"jobs": {"pools": ["gpupool"], "memory": "8Gi"}},
    "budget": {"monthly": 100, "emails": ["team@example.com"]},
    "idleMinutes": 20,
    "retainResults": True,
}


def test_a_stack_overrides_one_shared_value_and_keeps_the_rest():
    pools = {"gpupool": {"maxNodes": 4, "zones": [3], "vmSize": None}, "big": False}
    settings = parse(defaults=SHARED, pools=pools, queues=None, budget=False)
    (gpupool,) = settings.pools.values()
    assert (gpupool.vm_size, gpupool.max_nodes, gpupool.zones) == (T4, 4, ["3"])
    assert (settings.queues["jobs"].memory, settings.idle_minutes) == ("8192Mi", 20)
    assert (settings.budget, settings.retain_results) == (None, False)


def test_a_stack_on_another_stacks_cluster_needs_only_that_clusters_id():
    cluster = (
        f"{SUBSCRIPTION}/resourcegroups/g/providers/Microsoft.ContainerService/managedClusters/c"
    )
    settings = parse(defaults=SHARED, pools=None, queues=None, existingCluster=cluster)
    assert settings.existing_cluster.model_dump() == {"name": "c", "resource_group": "g"}
    assert list(settings.pools) == ["gpupool", "big"]


def test_all_mistakes_come_together():
    said = mistakes(**pool(maxNode=2, osDiskType="ephemeral"), **queue(gpus=2), idleMinutes=0)
    assert said.startswith("The stack's settings have 4 mistakes")


def test_orders_of_pools_that_conflict_are_refused():
    pools = {"a": {"vmSize": T4}, "b": {"vmSize": T4}}
    said = mistakes(pools=pools, queues={"x": {"pools": ["a", "b"]}, "y": {"pools": ["b", "a"]}})
    assert "queues.x.pools = [a, b] and queues.y.pools = [b, a]: these orders conflict" in said


def test_an_unlisted_size_can_be_described():
    hardware = {"vcpus": 32, "memoryGib": 256, "gpus": 2, "gpu": "L40S"}
    settings = parse(**pool(vmSize="Standard_NC32_L40S_v9", hardware=hardware), **queue(gpus=2))
    assert settings.pools["gpupool"].size.gpus == 2


@pytest.mark.parametrize("secrets", [{"TOKEN": "hunter2"}, ["hunter2"], {"1 bad": "hunter2"}])
def test_a_secret_in_plain_text_is_refused_without_being_shown(secrets):
    said = mistakes(secret=False, secrets=secrets)
    assert "--secret" in said
    assert "hunter2" not in said


@pytest.mark.parametrize("stack", ["localstack", "sandbox"])
@pytest.mark.parametrize(
    "key",
    ["metadataHost", "disableInstanceDiscovery", "subscriptionId", "tenantId", "clientSecret"],
)
def test_an_emulated_stack_cannot_reach_azure_through_a_missing_setting(stack, key, monkeypatch):
    for name, value in SANDBOX.items():
        monkeypatch.setenv(name, value)
    assert parse(stack).target == stack
    assert f"azure-native:{key}: without it" in mistakes(stack, **{f"azure-native:{key}": None})


def test_the_sandbox_stack_is_refused_outside_a_sandbox(monkeypatch):
    monkeypatch.delenv("SPOTWAKE_SANDBOX_URL", raising=False)
    assert "spotwake-sandbox up" in mistakes("sandbox")
