"""The settings of a hardened stack: what each declares, and which contradict one another."""

from types import SimpleNamespace

import pulumi
import pytest

from spotwake_components.settings.load import parse_settings
from spotwake_sandbox.simulated.network import policies
from support.mocked import SUBSCRIPTION, as_committed, declare, stack_config

EXISTING = {"name": "theirs", "resourceGroup": "theirs"}
SUBNET = f"{SUBSCRIPTION}/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/v/subnets/s"
SPACE = {"addressSpace": "10.60.0.0/22"}
USER = {"id": "11111111-1111-1111-1111-111111111111", "principalType": "User"}
GROUP = {**USER, "principalType": "Group"}
VAULT = {"name": "team", "resourceGroup": "group", "secrets": {"HF_TOKEN": "hf-token"}}


def parse(**settings):
    return parse_settings(stack_config(**settings), "dev", lambda _: True)


def mistakes(**settings):
    with pytest.raises(pulumi.RunError) as refusal:
        parse(**settings)
    return str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"privateEndpoints": True}, "they need a network"),
        ({"cluster": {"privateCluster": True}}, "nothing could reach it"),
        (
            {
                "network": SPACE,
                "cluster": {"privateCluster": True, "authorizedIpRanges": "1.2.3.4"},
            },
            "no public address to restrict",
        ),
        ({"cluster": {"authorizedIpRanges": ["10.1.0.0/16"]}}, "sees only public addresses"),
        ({"cluster": {"authorizedIpRanges": ["1.2.3.4/24"]}}, "did you mean 1.2.3.0/24?"),
        ({"cluster": {"kubernetesVersion": 1.4}}, "in quotes"),
        ({"cluster": {"kubernetesVersion": "1.36", "upgradeChannel": "stable"}}, "use patch"),
        ({"cluster": {"maintenanceWindow": {"startTime": 1320}}}, 'such as "22:00"'),
        ({"cluster": {"maintenanceWindow": {"day": "Monday"}}}, "day: unknown key"),
        ({"cluster": {"admins": [GROUP]}}, "set cluster.azureRbac"),
        ({"cluster": {"azureRbac": True}, "operators": [USER]}, "add userPrincipalName"),
        ({"cluster": {"azureRbac": True, "admins": GROUP}}, "operators: required"),
        ({"cluster": {"tier": "Standard"}, "existingCluster": EXISTING}, "owner decides this"),
        ({"network": SPACE, "privateEndpoints": None}, "required with `network`"),
        ({"network": {}}, "either addressSpace"),
        ({"network": {**SPACE, "subnetId": SUBNET}}, "either addressSpace"),
        ({"network": {"subnetId": "gpu"}}, "az network vnet subnet show"),
        ({"network": {"addressSpace": "10.244.0.0/20"}}, "overlaps addressSpace"),
        ({"network": {"addressSpace": "172.30.0.0/20"}}, "AKS reserves"),
        ({"network": {"addressSpace": "10.60.0.0/27"}}, "too small for 4 nodes; use a /26"),
        (
            {"network": SPACE, "existingCluster": EXISTING, "privateEndpoints": True},
            "an existing cluster has its network",
        ),
        ({"resourceGroup": "g" * 60, "operators": GROUP}, "characters too long"),
        ({"namePrefix": "Contoso Ltd"}, "lowercase"),
        ({"keyVault": VAULT, "secrets": {"HF_TOKEN": "x"}}, "in `secrets` too"),
        ({"packageIndex": "mirror.example.com"}, "give the index's URL"),
    ],
)
def test_a_contradiction_is_refused_alone_with_its_remedy(settings, said):
    refusal = mistakes(**({"privateEndpoints": False} if "network" in settings else {}) | settings)
    assert said in refusal
    assert "1 mistake:" in refusal


def test_contradictions_come_with_the_other_mistakes_and_show_no_password():
    said = mistakes(privateEndpoints=True, idleMinute=3, packageIndex="https://me:hidden@host/")
    assert "3 mistakes" in said
    assert "hidden" not in said


def test_the_settings_are_taken_as_people_type_them():
    typed = {
        "tier": "standard",
        "kubernetesVersion": 1.36,
        "authorizedIpRanges": "1.2.3.4, 5.6.7.0/24",
    }
    typed["maintenanceWindow"] = {"dayOfWeek": "saturday", "startTime": "1:30"}
    cluster = parse(cluster=typed).cluster
    assert (cluster.tier, cluster.kubernetes_version) == ("Standard", "1.36")
    assert cluster.authorized_ip_ranges == ["1.2.3.4/32", "5.6.7.0/24"]
    assert cluster.maintenance_window.start_time == "01:30"


def stateful(stack):
    kinds = ("ManagedCluster", "Namespace", "StorageAccount")
    azure = [each for each in stack if each.request.type.startswith("azure-native")]
    return {each.kind: each.urn for each in azure if each.kind in kinds}


@pytest.mark.parametrize(
    ("settings", "replaced"),
    [
        ({"cluster": {"azureRbac": True, "authorizedIpRanges": "1.2.3.4"}, "keyVault": VAULT}, []),
        ({"results": {"redundancy": "GRS"}, "logAnalytics": {}, "privateEndpoints": False}, []),
        ({"cluster": {"encryptionAtHost": True}}, ["ManagedCluster"]),
        ({"isolatePods": True}, ["ManagedCluster"]),
        ({"network": SPACE, "privateEndpoints": True}, ["ManagedCluster", "Namespace"]),
        ({"namePrefix": "contoso"}, ["ManagedCluster", "Namespace"]),
    ],
)
def test_a_setting_replaces_what_the_reference_says_and_no_more(settings, replaced):
    deployed = as_committed("dev")
    before, after = stateful(deployed), stateful(declare(after=deployed, **settings))
    assert sorted(kind for kind in before if before[kind] != after[kind]) == replaced


def test_a_cluster_that_is_replaced_keeps_its_own_roles():
    def roles(stack):
        return {stack.one("RoleAssignment", name).urn for name in ("-admin-", "-join-")}

    assert not roles(as_committed("prod")) & roles(declare("prod", isolatePods=False))


def test_all_that_a_refresh_may_forget_can_be_taken_over_by_its_name():
    objects = [each for each in as_committed("prod") if each.request.type.startswith("kubernetes:")]
    unnamed = [each.name for each in objects if "name" not in each.inputs.get("metadata", {})]
    assert sorted(unnamed) == ["controller", "training-bundle"]


def test_what_the_stack_sets_is_put_back_and_the_rest_is_left_alone():
    dev, prod = (
        set(as_committed(n).one("ManagedCluster").request.ignoreChanges) for n in ("dev", "prod")
    )
    assert {"addonProfiles", "securityProfile.defender", "windowsProfile"} <= prod
    assert dev - prod == {
        *("aadProfile", "disableLocalAccounts", "apiServerAccessProfile"),
        *("sku", "kubernetesVersion", "autoUpgradeProfile"),
    }
    assert not dev & {"securityProfile", "securityProfile.workloadIdentity", "tags", "resourceName"}


@pytest.mark.parametrize(
    ("changes", "admitted"),
    [({}, True), ({"namespace": "other"}, False), ({"labels": {}}, False)],
    ids=["a worker", "another stack's worker", "another pod"],
)
def test_prod_lets_only_its_own_workers_reach_a_worker(changes, admitted):
    stack = as_committed("prod")
    policy, cluster = stack.one("NetworkPolicy", "training"), stack.one("ManagedCluster").inputs
    namespace = policy.inputs["metadata"]["namespace"]
    kube = SimpleNamespace(
        items=lambda path: [policy.inputs] if f"/{namespace}/" in path else [],
        get=lambda _: {"metadata": {}},
    )
    pod = stack.one("ScaledJob").inputs["spec"]["jobTargetRef"]["template"]
    worker = {**pod["metadata"], "namespace": namespace}
    assert policies.may_connect(kube, cluster, worker | changes, worker, 29500) == admitted


def test_prod_keeps_a_worker_from_the_metadata_address():
    stack = as_committed("prod")
    policy = stack.one("NetworkPolicy", "training")
    spec = policy.inputs["spec"]
    assert spec["policyTypes"] == ["Ingress", "Egress"]
    assert "169.254.169.254/32" in spec["egress"][0]["to"][0]["ipBlock"]["except"]
    assert "169.254" not in str(stack.worker_pod())
    assert stack.one("ManagedCluster").inputs["networkProfile"]["networkPolicy"] == "cilium"
    for first in (policy, *stack.all("PrivateDnsZoneGroup"), *stack.all("VirtualNetworkLink")):
        assert stack.waits_for(stack.one("ScaledJob"), first)


def test_prod_encrypts_every_pool_logs_all_three_and_gives_operators_no_way_onto_a_node():
    stack = as_committed("prod")
    pools = [
        *stack.one("ManagedCluster").inputs["agentPoolProfiles"],
        *(pool.inputs for pool in stack.all("AgentPool")),
    ]
    assert all(pool["enableEncryptionAtHost"] and pool["vnetSubnetID"] for pool in pools)
    logged = {each.inputs["resourceUri"].split("/")[5] for each in stack.all("DiagnosticSetting")}
    assert logged == {"ManagedCluster", "Namespace", "StorageAccount"}
    (permission,) = stack.one("RoleDefinition").inputs["permissions"]
    actions = {action.partition("virtualMachines/")[2] for action in permission["actions"]}
    assert actions == {"read", "instanceView/read", "simulateEviction/action", "delete"}


def test_every_image_can_come_from_a_mirror():
    images = {key: f"mirror.example/{key}:1" for key in ("devicePlugin", "shell", "python")}
    stack = declare(
        pools={"a100": {"vmSize": "Standard_NC24ads_A100_v4"}},
        queues={"jobs": {"pools": "a100", "image": "mirror.example/trainer:1"}},
        isolatePods=True,
        images=images,
    )
    pods = [
        stack.worker_pod(),
        *(d.inputs["spec"]["template"]["spec"] for d in stack.all("DaemonSet")),
    ]
    used = [
        c["image"] for pod in pods for c in [*pod["containers"], *pod.get("initContainers", [])]
    ]
    assert sorted(used) == sorted([*images.values(), "mirror.example/trainer:1"])


@pytest.mark.parametrize(
    ("existing", "settings", "said"),
    [
        ({}, {"existingCluster": EXISTING, "isolatePods": True}, "--network-dataplane cilium"),
        (
            dict.fromkeys(("oidcIssuerProfile", "securityProfile", "workloadAutoScalerProfile")),
            {"existingCluster": EXISTING},
            "(?s)--enable-oidc-issuer.*--enable-workload-identity.*--enable-keda",
        ),
        ({"powerState": {"code": "Stopped"}}, {"existingCluster": EXISTING}, "az aks start"),
        ({}, {"network": {"subnetId": SUBNET, "serviceCidr": "10.0.8.0/24"}}, "has 10.0.0.0/16"),
        ({}, {"network": {"subnetId": SUBNET}, "azure-native:location": "eastus"}, "in italynorth"),
    ],
)
def test_what_exists_and_does_not_fit_is_refused(existing, settings, said):
    with pytest.raises(pulumi.RunError, match=said):
        declare(existing=existing, privateEndpoints=False, **settings)


@pytest.mark.parametrize("stack", ["dev", "existing-cluster"])
def test_objects_on_an_unreachable_cluster_are_forgotten_and_taken_over_later(stack):
    settings = {"deleteUnreachable", "upsertExistingObjects", "enablePatchForce"}
    assert settings <= as_committed(stack).one("kubernetes").inputs.keys()


def test_localstack_is_not_asked_for_a_budget():
    budget = {"monthly": 1, "emails": "team@example.com"}
    assert declare("localstack", budget=budget).all("Budget") == []
