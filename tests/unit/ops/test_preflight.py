"""These tests run `preflight` against made-up answers from Azure."""

from types import SimpleNamespace

import pytest

from spotwake_components.settings import preflight_input
from spotwake_ops.checks import access, capacity
from spotwake_ops.checks.places import spot_availability
from support.memory_blobs import http_error
from support.mocked import stack_config

SIZE = "Standard_NV18ads_A10_v5"
NEEDS = {"providers": ["Microsoft.Compute"], "location": "here", "existing_cluster": None}
NEEDS |= {"has_subscription": True, "redundancy": None, "encryption_at_host": False}
OWNER = {"actions": ["*"], "notActions": []}
CONTRIBUTOR = {"actions": ["*"], "notActions": ["Microsoft.Authorization/*/Write"]}
ACCESS_ADMINISTRATOR = {"actions": ["*/read", "Microsoft.Authorization/*"]}
ROLE_ADMINISTRATOR = {"actions": ["*/read", "Microsoft.Authorization/roleAssignments/write"]}


def needs_of(stack, **settings):
    config = stack_config(stack, **settings)
    return preflight_input.needs({key: {"value": config[key], "secret": False} for key in config})


def problems(spot=True, zones=(), registered="Registered", needs=(), **sku):
    capabilities = {"vCPUs": "18", "LowPriorityCapable": sku.pop("as_spot", "True")}
    usages = {"lowPriorityCores": (10, 50), "Standard NVADSA10v5 Family": (0, 0), "cores": (8, 100)}
    answers = {
        "providers": [{"namespace": "Microsoft.Compute", "registrationState": registered}],
        "skus": [
            {
                "resourceType": "virtualMachines",
                "name": SIZE,
                "family": "StandardNVADSA10v5Family",
                "locationInfo": [{"zones": ["1", "2"]}],
                "capabilities": [{"name": n, "value": v} for n, v in capabilities.items()],
                **sku,
            }
        ],
        "usages": [
            {"name": {"value": name}, "currentValue": used, "limit": limit}
            for name, (used, limit) in usages.items()
        ],
    }
    arm = SimpleNamespace(items=lambda path, *_, **__: answers[path.rpartition("/")[2]])
    pool = {"name": "gpu", "vm_size": SIZE, "nodes": 2, "spot": spot, "zones": zones}
    pool["nodes_at_once"], arm.post = 2, lambda *_: {"data": []}
    arm.call = lambda *_: {"properties": {"state": "NotRegistered"}}
    found = capacity.check(arm, "", {**NEEDS, "pools": [pool], **dict(needs)})
    return [f"{f.subject}: {f.evidence}. {f.remedy}" for f in found if f.level == "problem"]


def test_spot_needs_only_spot_quota():
    assert problems() == []


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ({"spot": False}, "StandardNVADSA10v5Family: the stack needs up to 36 vCPUs; 0 of 0"),
        ({"registered": "NotRegistered"}, "az provider register --namespace Microsoft.Compute"),
        ({"name": "Standard_Other"}, "not offered in here"),
        ({"zones": ["3"]}, "not offered in zone 3"),
        ({"as_spot": "False"}, "not allowed as Spot"),
        ({"restrictions": [{"type": "Location", "reasonCode": "NotForYou"}]}, "NotForYou"),
    ],
)
def test_preflight_names_what_the_subscription_lacks(case, said):
    (problem,) = problems(**case)
    assert said in problem


def test_host_encryption_needs_its_feature_and_a_size_that_has_it():
    feature, size = problems(needs={"encryption_at_host": True})
    assert "az feature register" in feature
    assert "has no encryption at host" in size


def test_localstack_is_asked_only_for_its_providers():
    asked = []
    arm = SimpleNamespace(items=lambda path, *_: asked.append(path) or [])
    assert list(capacity.check(arm, "", needs_of("localstack")))[-1].name == "not-checked"
    assert asked == ["/providers"]


@pytest.mark.parametrize(
    ("stack", "roles", "lacking"),
    [
        ("prod", [OWNER], None),
        ("prod", [CONTRIBUTOR, ACCESS_ADMINISTRATOR], None),
        ("dev", [CONTRIBUTOR, ROLE_ADMINISTRATOR], None),
        ("prod", [CONTRIBUTOR, ROLE_ADMINISTRATOR], "roleDefinitions/write"),
        ("dev", [CONTRIBUTOR], "roleAssignments/write"),
        ("dev", [ACCESS_ADMINISTRATOR], "resourceGroups/write"),
    ],
)
def test_the_deployers_roles_are_taken_together(stack, roles, lacking):
    arm = SimpleNamespace(items=lambda *_: roles)
    (finding,) = access.permissions(arm, "/subscriptions/s", needs_of(stack)["permissions"])
    assert finding.evidence.endswith(lacking) if lacking else finding.level == "ok"


def test_what_would_keep_the_deployer_out_of_the_cluster_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    other = {"id": "11111111-1111-1111-1111-111111111111", "principalType": "ServicePrincipal"}
    cluster = {"azureRbac": True, "admins": [other], "authorizedIpRanges": "198.51.100.7"}
    needs = needs_of("dev", cluster=cluster, operators=[other], deadLetterEmails="a@example.com")
    assert [(each.level, each.name) for each in access.late_obstacles(needs, "me")] == [
        *(("problem", name) for name in ("kubelogin", "not-an-admin", "api-server")),
        ("note", "alert-address"),
    ]


@pytest.mark.parametrize(("mode", "nodes"), [("Delete", 3), ("Deallocate", 9)])
def test_a_spread_pool_needs_quota_for_a_spare_and_for_what_each_zone_can_park(mode, nodes):
    pool = {"vmSize": SIZE, "maxNodes": 2, "spreadZones": [1, 2, 3], "scaleDownMode": mode}
    found = needs_of("dev", pools={"gpupool": pool})["pools"][0]
    assert (found["nodes"], found["zones"]) == (nodes, ["1", "2", "3"])


@pytest.mark.parametrize(("limit", "level"), [(53, "problem"), (54, "note"), (90, "ok")])
def test_spares_need_their_quota_and_replacements_only_gain_by_theirs(limit, level):
    needs = needs_of("dev", pools={"gpupool": {"vmSize": SIZE, "maxNodes": 2, "spareNodes": 1}})
    usages = [{"name": {"value": "lowPriorityCores"}, "currentValue": 0, "limit": limit}]
    skus = {SIZE.lower(): {"capabilities": [{"name": "vCPUs", "value": "18"}]}}
    (finding,) = capacity.quotas(SimpleNamespace(items=lambda *_: usages), "", needs, skus, "here")
    assert finding.level == level


def test_azures_hints_are_shown_for_the_pools_zones_and_a_refusal_is_only_a_note():
    def outlook(scores):
        def post(path, *_):
            if "ResourceGraph" in path:
                return {"data": [{"location": "here", "size": SIZE.lower(), "rate": "5-10"}]}
            if not scores:
                raise http_error(403)
            rows = [{"availabilityZone": str(n + 1), "score": s} for n, s in enumerate(scores)]
            return {"placementScores": [row | {"region": "here"} for row in rows]}

        pool = {"name": "gpu", "vm_size": SIZE, "spot": True, "zones": ["1", "2"]}
        arm = SimpleNamespace(post=post)
        return list(spot_availability.check(arm, "", "here", [pool | {"nodes_at_once": 1}]))

    score, rate = outlook(["Low", "Low", "High"])
    assert (score.level, score.evidence) == ("note", "Low in zone 1, Low in zone 2")
    assert rate.evidence == "5-10% an hour in here"
    refused, rate = outlook(None)
    assert (refused.level, rate.level) == ("note", "ok") and "Recommendations" in refused.remedy
