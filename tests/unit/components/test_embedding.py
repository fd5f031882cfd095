"""`Platform` as a part of someone else's program, under Pulumi's mocks."""

import json
from collections import Counter

import pulumi
import pytest
from pulumi.provider.experimental.component import ComponentProvider
from pulumi.runtime import rpc
from pulumi_azure_native import Provider, managedidentity, resources

from spotwake.model.lanes.binding import spare_name
from spotwake.validation import models_in
from spotwake_components import Platform, PlatformArgs, Settings
from support.mocked import DEPLOYER, SUBSCRIPTION, declare

T4 = "Standard_NC4as_T4_v3"
SUBNET = f"{SUBSCRIPTION}/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/v/subnets/s"
GROUP = {"id": "11111111-1111-1111-1111-111111111111", "principal_type": "Group"}
EVERYTHING = {
    "cluster": {"azure_rbac": True},
    "network": {"subnet_id": SUBNET},
    "private_endpoints": True,
    "isolate_pods": True,
    "registry": {"name": "images", "resource_group": "group"},
    "key_vault": {"name": "team", "resource_group": "group", "secrets": {"TOKEN": "token"}},
    "budget": {"monthly": 1, "emails": ["team@example.com"]},
    "dead_letter_emails": ["team@example.com"],
    "log_analytics": {},
    "results": {"lock": True, "soft_delete_days": 1},
    "pools": {"t4": {"vm_size": T4}, "steady": {"vm_size": T4, "priority": "Regular"}},
    "queues": {"train": {"pools": ["t4"], "on_demand_pools": ["steady"]}},
}


def arguments(image="example/trainer:1", **changes):
    least = {
        "pools": {"t4": {"vm_size": T4}},
        "queues": {"train": {"pools": ["t4"], "image": image}},
    }
    return PlatformArgs(location="italynorth", **least | changes)


def unknown():
    return pulumi.Output.from_input(pulumi.UNKNOWN)


def refusal(args, **options):
    with pytest.raises(pulumi.RunError) as refused:
        declare(program=lambda: Platform("eu", args()), **options)
    return str(refused.value)


def invoked(stack):
    return [each for each in stack.invokes if each.tok.startswith("azure-native:")]


@pytest.fixture(scope="module")
def two_platforms():
    def program():
        for name in ("eu", "Second platform"):
            first = resources.ResourceGroup(f"before-{name}")
            provider = Provider(f"subscription-{name}")
            options = pulumi.ResourceOptions(
                **({"provider": provider} if name == "eu" else {"providers": [provider]}),
                protect=True,
                depends_on=[first],
                transformations=[with_a_timeout],
            )
            Platform(name, arguments(**EVERYTHING), options)

    def with_a_timeout(args):
        slow = pulumi.ResourceOptions(custom_timeouts=pulumi.CustomTimeouts(create="1h"))
        return pulumi.ResourceTransformationResult(args.props, args.opts.merge(slow))

    return declare(program=program)


def test_two_platforms_share_no_pulumi_name_and_no_namespace(two_platforms):
    names = Counter(each.urn for each in two_platforms)
    assert [urn for urn, count in names.items() if count > 1] == []
    spaces = [each for each in two_platforms.all("Namespace") if "metadata" in each.inputs]
    assert len({each.inputs["metadata"]["name"] for each in spaces}) == 4
    queues = sorted(each.inputs["queueName"] for each in two_platforms.all("Queue"))
    alarms = ["alarm.controller-down", "alarm.queue-held"]
    assert queues == sorted(2 * ["train", "train-od", *alarms, *map(spare_name, range(1, 9))])
    assert not any(each.spec.noParent for part in two_platforms for each in part.request.aliases)


def test_the_sdks_aliases_for_other_api_versions_are_dropped(two_platforms):
    inside = [each for each in two_platforms if "Platform$" in each.request.parent]
    types = {alias.spec.type for each in inside for alias in each.request.aliases}
    assert "azure-native:insights:MetricAlert" in types
    assert [each for each in types if "/v" in each] == []


def test_a_programs_own_alias_for_another_api_version_is_kept():
    former = "azure-native:servicebus/v20240101:Queue"

    def with_an_alias(args):
        aliased = pulumi.ResourceOptions(aliases=[pulumi.Alias(type_=former)])
        return pulumi.ResourceTransformationResult(args.props, args.opts.merge(aliased))

    options = pulumi.ResourceOptions(transformations=[with_an_alias])
    stack = declare(program=lambda: Platform("eu", arguments(), options))
    assert former in [each.spec.type for each in stack.one("Queue", "train").request.aliases]


def test_the_platforms_options_reach_every_resource_and_invoke(two_platforms):
    by_urn = {each.urn: each for each in two_platforms}

    def platform_of(resource):
        while resource and resource.kind != "Platform":
            resource = by_urn.get(resource.request.parent)
        return resource

    inside = [each for each in two_platforms if each.request.custom and platform_of(each)]
    assert len(inside) > 150
    for each in inside:
        name, request = platform_of(each).name, each.request
        assert request.protect and request.customTimeouts.create == "1h", each.urn
        assert two_platforms.one("ResourceGroup", f"before-{name}").urn in request.dependencies
        if request.type.startswith("azure-native:"):
            assert f"::subscription-{name}::" in request.provider, each.urn
    providers = Counter(each.provider.split("::")[3] for each in invoked(two_platforms))
    assert providers["subscription-eu"] == providers["subscription-Second platform"] >= 8
    assert len(providers) == 2


def test_outputs_are_taken_as_arguments_and_the_identities_come_back():
    found = {}

    def program():
        group = resources.ResourceGroup("theirs")
        team = managedidentity.UserAssignedIdentity("team", resource_group_name=group.name)
        image = team.name.apply(lambda name: f"example/{name}:7")
        secrets = {"TOKEN": pulumi.Output.secret("hidden-value")}
        platform = Platform("eu", arguments(image, resource_group=group.name, secrets=secrets))
        ids = {"worker": platform.worker_principal_id, "client": platform.controller_client_id}
        return pulumi.Output.all(**ids).apply(found.update)

    stack = declare(program=program)
    cluster = stack.one("ManagedCluster")
    assert cluster.inputs["resourceGroupName"] == "theirs"
    assert stack.one("ResourceGroup", "theirs").urn in cluster.request.dependencies
    # `destroy` deletes the program's group with all that is in it, so the runs are kept elsewhere.
    assert stack.one("StorageAccount").inputs["resourceGroupName"] == "dev-eu-runs"
    assert stack.worker_pod()["containers"][0]["image"] == "example/team:7"
    assert rpc.is_rpc_secret(stack.one("Secret").inputs["data"])
    assert "hidden-value" not in str([(each.inputs, each.outputs) for each in stack])
    assert found == {
        "worker": "dev-eu-training-worker-object",
        "client": "dev-eu-controller-client",
    }
    assert stack.one("RoleAssignment", "write-first").inputs["principalId"] == DEPLOYER


@pytest.mark.parametrize(
    ("declared", "holds_the_runs"), [("Theirs", "dev-eu-runs"), ("b", "theirs")]
)
def test_a_group_that_is_named_in_plain_text_is_the_programs_if_the_platform_depends_on_it(
    declared, holds_the_runs
):
    def program():
        options = pulumi.ResourceOptions(depends_on=resources.ResourceGroup(declared))
        Platform("eu", arguments(resource_group="theirs"), options)

    account = declare(program=program).one("StorageAccount")
    assert account.inputs["resourceGroupName"] == holds_the_runs


def test_in_an_existing_group_the_first_deployer_stays_the_operator():
    first = declare(resourceGroup="theirs")
    (home,) = [each for each in first if each.kind == "Home"]
    home.outputs["firstDeployer"] = f"User:{GROUP['id']}"
    later = declare(resourceGroup="theirs", after=first)
    assert later.one("RoleAssignment", "write-first").inputs["principalId"] == GROUP["id"]


def test_a_preview_shows_the_whole_platform_though_its_arguments_are_not_known_yet():
    def program():
        late = {
            "resource_group": unknown(),
            "operators": [GROUP | {"id": unknown()}],
            "log_analytics": {"workspace_id": unknown()},
            "registry": {"name": unknown(), "resource_group": "group"},
            "webhook": pulumi.Output.secret(unknown()),
            "tags": {"team": unknown()},
        }
        Platform("eu", arguments(unknown(), **late) | {"location": unknown()})

    stack = declare(program=program, preview=True)
    pod = stack.one("ScaledJob").request.object["spec"]["jobTargetRef"]["template"]["spec"]
    assert pod["containers"][0]["image"] == rpc.UNKNOWN
    assert stack.one("ManagedCluster").request.object["resourceGroupName"] == rpc.UNKNOWN
    assert not {"getRegistry", "getResourceGroup"} & {i.tok.split(":")[-1] for i in invoked(stack)}
    (warning,) = stack.warnings
    assert warning.startswith("registry cannot be looked up")


def test_a_preview_does_not_look_for_a_cluster_that_is_still_to_be_created():
    def program():
        cluster = {"name": unknown(), "resource_group": "group"}
        return Platform("eu", arguments(existing_cluster=cluster)).connection

    stack = declare(program=program, preview=True)
    assert invoked(stack) == []
    assert "existing_cluster cannot be looked up" in stack.warnings[0]


def test_look_ups_wait_for_what_the_platform_depends_on(monkeypatch):
    def program():
        cluster = resources.ResourceGroup("holds-the-cluster")
        monkeypatch.setitem(vars(cluster), "id", unknown())  # as in its first preview
        existing = {"name": "theirs", "resource_group": "theirs"}
        options = pulumi.ResourceOptions(depends_on=[cluster])
        Platform("eu", arguments(existing_cluster=existing), options)

    stack = declare(program=program, preview=True)
    assert invoked(stack) == []
    assert "existing_cluster cannot be looked up" in stack.warnings[0]


def test_arguments_get_a_stack_files_checks_in_their_own_spelling():
    pools = {"t4": {"vm_size": T4, "max_node": 2, "os_disk_type": "Ephemeral"}}
    said = refusal(lambda: arguments(pulumi.Output.from_input("Not An Image"), pools=pools))
    assert said.startswith("The arguments of the platform eu have 3 mistakes")
    assert "pools.t4.max_node: unknown key; did you mean max_nodes?" in said
    assert 'queues.train.image = "Not An Image": give an image reference' in said
    assert "for both scale_down_mode and eviction_policy" in said


def test_an_output_is_refused_where_it_would_leak_or_must_be_known():
    pools = {"t4": {"vm_size": T4}}
    said = refusal(
        lambda: arguments(pulumi.Output.secret("hidden"), pools=pools, idle_minutes=unknown()),
        preview=True,
    )
    assert "queues.train.image: this Output is a secret" in said and "hidden" not in said
    assert "idle_minutes: this decides what is declared" in said


def test_pulumis_analyser_finds_every_setting_among_the_arguments():
    schema = json.loads(ComponentProvider([Platform], "spotwake").schema)
    platform = schema["resources"]["spotwake:index:Platform"]

    def compare(properties, model):
        assert set(properties) == {field.alias for field in model.model_fields.values()}
        for field in model.model_fields.values():
            for inner in models_in(field.annotation):
                one = properties[field.alias]
                reference = (one.get("items") or one.get("additionalProperties") or one)["$ref"]
                compare(schema["types"][reference.removeprefix("#/types/")]["properties"], inner)

    compare(platform["inputProperties"], Settings)
    assert platform["requiredInputs"] == ["location", "pools", "queues"]
    assert {"connection", "workerPrincipalId", "scalerClientId"} <= set(platform["properties"])
