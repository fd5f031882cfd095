"""What the program asks of Azure and Kubernetes, under Pulumi's mocks."""

import json
import re

import pulumi
import pytest
import yaml
from pulumi.runtime import rpc

from spotwake import Connection
from spotwake_components.access.roles import Role
from support.mocked import DEPLOYER, as_committed, declare

SPOT_TAINT = "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"
T4 = "Standard_NC4as_T4_v3"
EXISTING = {"name": "theirs", "resourceGroup": "theirs"}
STACKS = ["dev", "localstack", "sandbox"]


def roles_of(stack, principal):
    return {
        (Role(each["roleDefinitionId"].split("/")[-1]).name, each["scope"].split("/")[-2])
        for each in (assignment.inputs for assignment in stack.all("RoleAssignment"))
        if each["principalId"] == principal
    }


def environment(stack):
    return {each["name"]: each.get("value") for each in stack.worker_pod()["containers"][0]["env"]}


def can_run_on(pod, pool):
    required = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    (match,) = required["nodeSelectorTerms"][0]["matchExpressions"]
    tolerated = {f"{t['key']}={t.get('value')}:{t['effect']}" for t in pod["tolerations"]}
    selected = pool.inputs["nodeLabels"].get(match["key"]) in match["values"]
    return selected and set(pool.inputs["nodeTaints"]) <= tolerated


@pytest.mark.parametrize("name", STACKS)
def test_the_pool_is_spot_scales_from_zero_and_deallocates(name):
    pool = as_committed(name).one("AgentPool")
    expected = {
        "agentPoolName": "gpupool",
        "vmSize": "Standard_NV18ads_A10_v5",
        "osSKU": "AzureLinux",
        "scaleSetPriority": "Spot",
        "scaleSetEvictionPolicy": "Delete",
        "spotMaxPrice": -1,
        "enableAutoScaling": True,
        "minCount": 0,
        "count": 0,
        "scaleDownMode": "Deallocate",
        "osDiskType": "Managed",
        "nodeTaints": ["sku=gpu:NoSchedule", SPOT_TAINT],
    }
    assert {key: pool.inputs[key] for key in expected} == expected
    assert pool.inputs["nodeLabels"]["workload"] == "gpu"
    assert pool.inputs["nodeLabels"]["kubernetes.azure.com/scalesetpriority"] == "spot"
    assert "upgradeSettings" not in pool.inputs
    assert "count" in pool.request.ignoreChanges


@pytest.mark.parametrize("name", STACKS)
def test_the_cluster_has_keda_and_workload_identity_and_a_secret_kubeconfig(name):
    stack = as_committed(name)
    cluster, provider = stack.one("ManagedCluster").inputs, stack.one("kubernetes").inputs
    assert cluster["workloadAutoScalerProfile"]["keda"]["enabled"]
    assert cluster["oidcIssuerProfile"]["enabled"]
    assert cluster["securityProfile"]["workloadIdentity"]["enabled"]
    assert rpc.is_rpc_secret(provider["kubeconfig"])
    assert provider["clusterIdentifier"].endswith(f"/managedcluster/{name}-aks")


@pytest.mark.parametrize("name", STACKS)
def test_the_job_is_one_per_request_survives_edits_and_leaves_a_dead_node_quickly(name):
    stack = as_committed(name)
    spec, pod = stack.one("ScaledJob").inputs["spec"], stack.worker_pod()
    assert spec["triggers"][0]["metadata"]["messageCount"] == "1"
    assert spec["rollout"] == {"strategy": "gradual"}
    assert "scalingStrategy" not in spec
    assert "podFailurePolicy" not in spec["jobTargetRef"]
    assert [t["tolerationSeconds"] for t in pod["tolerations"] if "tolerationSeconds" in t] == [
        5,
        5,
    ]
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    labels = stack.one("Namespace", "training").inputs["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"


def test_shared_memory_is_backed_by_memory_and_fits_in_the_limit():
    pod = as_committed("dev").worker_pod()
    shm = next(volume["emptyDir"] for volume in pod["volumes"] if volume["name"] == "shm")
    limit = pod["containers"][0]["resources"]["limits"]["memory"]
    assert shm["medium"] == "Memory"
    assert 1 < int(shm["sizeLimit"].removesuffix("Gi")) < int(limit.removesuffix("Gi"))


def test_only_azure_forbids_the_cpu_and_asks_the_real_metadata_service():
    azure, localstack, sandbox = (environment(as_committed(name)) for name in STACKS)
    assert [e["SPOTWAKE_ALLOW_CPU"] for e in (azure, localstack, sandbox)] == [
        "false",
        "true",
        "true",
    ]
    assert azure["SPOTWAKE_METADATA_URL"].startswith("http://169.254.")
    assert "SPOTWAKE_METADATA_URL" not in localstack
    assert sandbox["SPOTWAKE_METADATA_URL"].startswith("http://127.0.0.1:")


def test_only_a_sandbox_stack_takes_other_timers(monkeypatch):
    monkeypatch.setenv("SPOTWAKE_SANDBOX_TIMERS", '{"controller": {"round_seconds": 1}}')
    platforms = (environment(declare(name))["SPOTWAKE_PLATFORM"] for name in ("dev", "sandbox"))
    timers = (Connection.model_validate_json(each).timers for each in platforms)
    assert [each.controller.round_seconds for each in timers] == [3, 1]


def test_localstack_endpoints_come_from_the_namespaces_output():
    stack = as_committed("localstack")
    suffix = "servicebus.azure.localhost.localstack.cloud"
    assert json.loads(environment(stack)["SPOTWAKE_PLATFORM"])["service_bus"] == {
        "host": f"localstack-spotwake-bus.{suffix}",
        "custom_endpoint": f"sb://localstack-spotwake-bus.{suffix}:4511",
        "websockets": True,
    }
    trigger = stack.one("ScaledJob").inputs["spec"]["triggers"][0]["metadata"]
    assert (trigger["cloud"], trigger["endpointSuffix"]) == ("Private", f"{suffix}:4566")
    assert "cloud" not in str(as_committed("dev").one("ScaledJob").inputs["spec"]["triggers"])


def test_each_identity_has_just_its_own_roles_and_no_keys_exist():
    submitter = "11111111-1111-1111-1111-111111111111"
    stack = as_committed("a100")
    blobs = ("STORAGE_BLOB_DATA_CONTRIBUTOR", "BlobContainer")
    assert roles_of(stack, "a100-training-worker-object") == {
        ("SERVICE_BUS_DATA_RECEIVER", "Queue"),
        blobs,
    }
    assert roles_of(stack, "a100-training-scaler-object") == {
        ("SERVICE_BUS_DATA_OWNER", "Namespace")
    }
    settings = ("STORAGE_BLOB_DATA_READER", "BlobContainer")
    assert roles_of(stack, submitter) == {("SERVICE_BUS_DATA_SENDER", "Queue"), blobs, settings}
    assert ("VIRTUAL_MACHINE_CONTRIBUTOR", "resourceGroups") in roles_of(stack, DEPLOYER)
    assert stack.one("Namespace", "bus").inputs["disableLocalAuth"]
    assert stack.one("StorageAccount").inputs["allowSharedKeyAccess"] is False


def test_kedas_operator_can_sign_in_before_the_scaled_job_exists():
    stack = as_committed("dev")
    federation = stack.one("FederatedIdentityCredential", "scaler")
    assert federation.inputs["subject"] == "system:serviceaccount:kube-system:keda-operator"
    identity = stack.one("TriggerAuthentication").inputs["spec"]["podIdentity"]
    assert identity == {"provider": "azure-workload", "identityId": "dev-training-scaler-client"}
    for needed in (
        federation,
        stack.one("RoleAssignment", "count"),
        stack.one("TriggerAuthentication"),
    ):
        assert stack.waits_for(stack.one("ScaledJob"), needed)


def test_kedas_operator_is_annotated_and_then_restarted_but_only_on_our_own_cluster():
    stack = as_committed("dev")
    account, restart = stack.one("ServiceAccountPatch"), stack.one("DeploymentPatch")
    annotations = account.inputs["metadata"]["annotations"]
    assert annotations["azure.workload.identity/client-id"] == "dev-training-scaler-client"
    assert stack.waits_for(restart, account)
    assert stack.waits_for(stack.one("ScaledJob"), restart)
    assert "kube-system" not in str(
        [each.inputs.get("metadata") for each in as_committed("existing-cluster")]
    )


def test_no_identity_has_two_federated_credentials():
    owners = [
        c.inputs["resourceName"] for c in as_committed("dev").all("FederatedIdentityCredential")
    ]
    assert len(owners) == len(set(owners)) == 3


def test_every_pool_gets_a_plugin_and_workers_whatever_its_taints():
    pools = {
        "spot": {"vmSize": T4, "taints": ["team=a:NoExecute"]},
        "regular": {"vmSize": T4, "priority": "Regular", "taints": ["team=b:NoSchedule"]},
        "mig": {"vmSize": "Standard_NC24ads_A100_v4"},
    }
    stack = declare(pools=pools, queues={"all": {"pools": list(pools)}})
    plugins = [each.inputs["spec"]["template"]["spec"] for each in stack.all("DaemonSet")]
    for pool in stack.all("AgentPool"):
        (plugin,) = [pod for pod in plugins if can_run_on(pod, pool)]
        assert ("initContainers" in plugin) == pool.name.endswith("mig")
        assert can_run_on(stack.worker_pod(), pool)
    first, second, third = sorted(stack.all("AgentPool"), key=lambda pool: pool.name)
    assert stack.waits_for(third, second)
    assert stack.waits_for(second, first)


def test_spot_outranks_on_demand_and_a_spot_only_queue_cannot_land_there():
    stack = as_committed("fallback")
    priorities = yaml.safe_load(stack.one("ConfigMap", "priorities").inputs["data"]["priorities"])

    def rank(pool):
        scale_set = f"aks-{pool}-12345678-vmss"
        return max(
            n for n, patterns in priorities.items() if re.search("|".join(patterns), scale_set)
        )

    assert rank("a10") > rank("t4") > rank("ondemand") > rank("system")
    profile = stack.one("ManagedCluster").inputs["autoScalerProfile"]
    assert (profile["expander"], profile["maxNodeProvisionTime"]) == ("priority", "30m")
    assert not can_run_on(stack.worker_pod("batch"), stack.one("AgentPool", "ondemand"))
    assert can_run_on(stack.worker_pod("urgent"), stack.one("AgentPool", "ondemand"))


def test_zones_and_an_on_demand_lane_add_pools_but_no_parallelism():
    pools = {
        "gpupool": {"vmSize": T4, "maxNodes": 2, "spreadZones": [1, 3]},
        "steady": {"vmSize": "Standard_NC16as_T4_v3", "priority": "Regular"},
    }
    stack = declare(pools=pools, queues={"q": {"pools": "gpupool", "onDemandPools": "steady"}})
    by_name = {pool.inputs["agentPoolName"]: pool for pool in stack.all("AgentPool")}
    zone = by_name["gpupoolz3"].inputs
    assert (zone["availabilityZones"], zone["maxCount"]) == (["3"], 4)
    specs = {job.name: job.inputs["spec"] for job in stack.all("ScaledJob")}
    assert {name: spec["maxReplicaCount"] for name, spec in specs.items()} == {"q": 2, "q-od": 1}
    main, second = (specs[name]["jobTargetRef"]["template"]["spec"] for name in ("q", "q-od"))
    assert {name for name in by_name if can_run_on(main, by_name[name])} == {
        "gpupoolz1",
        "gpupoolz3",
    }
    assert {name for name in by_name if can_run_on(second, by_name[name])} == {"steady"}
    assert main["containers"][0]["resources"] == second["containers"][0]["resources"]


@pytest.mark.parametrize(("max_parallel", "workers"), [(None, 2), (1, 1), (3, 3), (9, 6)])
def test_the_connection_says_how_many_workers_each_lane_can_ever_hold(max_parallel, workers):
    pools = {
        "gpupool": {"vmSize": T4, "maxNodes": 2, "spreadZones": [1, 3]},
        "steady": {"vmSize": T4, "maxNodes": 1, "priority": "Regular"},
    }
    queue = {"pools": "gpupool", "onDemandPools": "steady", "maxParallel": max_parallel}
    pod = declare(pools=pools, queues={"q": queue}).worker_pod("q-od")
    variables = {each["name"]: each for each in pod["containers"][0]["env"]}
    lanes = Connection.model_validate_json(variables["SPOTWAKE_PLATFORM"]["value"]).lanes
    assert {name: lane.workers for name, lane in lanes.items()} == {"q": workers, "q-od": 1}
    assert variables["SPOTWAKE_POD_IP"]["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIP"


def test_an_existing_cluster_need_not_rank_the_zones_of_one_pool():
    pools = {"gpupool": {"vmSize": T4, "spreadZones": [1, 2], "scaleDownMode": "Delete"}}
    assert len(declare(pools=pools, existingCluster=EXISTING).all("AgentPool")) == 2


def test_parallelism_cpu_and_memory_follow_the_vm_size():
    pools = {"big": {"vmSize": "Standard_NC64as_T4_v3", "maxNodes": 3}}
    stack = declare(pools=pools, queues={"pairs": {"pools": ["big"], "gpus": 2}})
    assert stack.one("ScaledJob").inputs["spec"]["maxReplicaCount"] == 6
    requests = stack.worker_pod()["containers"][0]["resources"]["requests"]
    assert requests == {"nvidia.com/gpu": "2", "cpu": "31", "memory": "197Gi"}
    variables = {
        each["name"]: each.get("value") for each in stack.worker_pod()["containers"][0]["env"]
    }
    assert variables["OMP_NUM_THREADS"] == "15"  # for each of two ranks


def test_parked_nodes_cannot_stop_the_autoscaler():
    pools = {"gpupool": {"vmSize": T4, "maxNodes": 150}}
    profile = declare(pools=pools).one("ManagedCluster").inputs["autoScalerProfile"]
    assert int(profile["okTotalUnreadyCount"]) > 150
    with pytest.raises(pulumi.RunError, match="ok-total-unready-count=153"):
        declare(pools=pools, existingCluster=EXISTING)


def test_a_pool_on_an_existing_cluster_takes_the_system_pools_subnets():
    system = {"name": "system", "mode": "System", "vnetSubnetID": "nodes", "podSubnetID": "pods"}
    pool = declare("existing-cluster", {"agentPoolProfiles": [system]}).one("AgentPool").inputs
    assert (pool["vnetSubnetID"], pool["podSubnetID"]) == ("nodes", "pods")
    assert "vnetSubnetID" not in as_committed("dev").one("AgentPool").inputs


def test_kedas_objects_wait_for_the_pools_and_are_spelled_as_keda_writes_them_back():
    stack = as_committed("dev")
    assert stack.waits_for(stack.one("TriggerAuthentication"), stack.one("AgentPool"))
    written = json.dumps(stack.worker_pod())
    assert not re.search(r'"readOnly": false|: ""|000m"|\dMi"', written)


def test_an_existing_clusters_owner_is_told_how_to_rank_pools():
    settings = {"existingCluster": EXISTING, "provisionMinutes": None}
    pools = {name: {"vmSize": T4} for name in ("a10", "t4", "ondemand")}
    with pytest.raises(pulumi.RunError, match=r"(?s)expander=priority.*aks-a10\w{4}-"):
        declare("fallback", pools=pools, **settings)
    ranking = {"autoScalerProfile": {"expander": "priority"}}
    assert len(declare("fallback", ranking, pools=pools, **settings).all("AgentPool")) == 3


def test_options_add_a_pull_role_a_privileged_plugin_and_a_secret():
    stack = declare(
        registry={"name": "images", "resourceGroup": "group"},
        privilegedPlugin=True,
        secrets={"HF_TOKEN": "hidden-value"},
    )
    assert roles_of(stack, "kubelet-object") == {
        ("ACR_PULL", "Registry"),
        ("ACR_REPOSITORY_READER", "Registry"),
    }
    plugin = stack.one("DaemonSet").inputs["spec"]["template"]["spec"]["containers"][0]
    assert plugin["securityContext"] == {"privileged": True}
    assert {"name": "PASS_DEVICE_SPECS", "value": "true"} in plugin["env"]
    assert rpc.is_rpc_secret(stack.one("Secret").inputs["data"])
    assert "hidden-value" not in str([each.inputs for each in stack])


def test_all_that_takes_tags_has_them_and_the_budget_counts_by_them():
    stack = as_committed("a100")
    untaggable = {
        "RoleAssignment",
        "FederatedIdentityCredential",
        "Queue",
        "BlobContainer",
        "Budget",
        "MaintenanceConfiguration",
    }
    azure = [each for each in stack if each.request.type.startswith("azure-native:")]
    tagged = [each.inputs["tags"] for each in azure if each.kind not in untaggable]
    assert len(tagged) == 13
    for tags in tagged:
        assert (tags["team"], tags["spotwake-stack"]) == ("research", "spotwake-a100")
    assert stack.one("Budget").inputs["filter"]["tags"]["values"] == ["spotwake-a100"]
