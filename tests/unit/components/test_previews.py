"""What a preview says of a stack, and of what a change to it will cost people."""

from dataclasses import replace
from types import SimpleNamespace

import pulumi
import pytest
from pulumi_azure_native import containerservice, servicebus

from spotwake_components.preview import consequences
from spotwake_components.preview.doubts import doubts
from spotwake_components.preview.summary import summary
from spotwake_components.settings.load import parse_settings
from support.mocked import as_committed, declare, stack_config

T4 = "Standard_NC4as_T4_v3"
EXISTING = {"name": "theirs", "resourceGroup": "theirs"}


def parse(stack="dev", **settings):
    return parse_settings(stack_config(stack, **settings), stack, lambda _: True)


def with_pools_of(*stacks):
    """Return a cluster that has a pool of each of these stacks."""
    pools = [
        {"name": f"pool{number}", "mode": "User", "tags": {"spotwake-stack": stack}}
        for number, stack in enumerate(stacks)
    ]
    return {"agentPoolProfiles": pools}


def test_every_preview_says_what_the_stack_holds_and_costs():
    stack = as_committed("dev")
    assert stack.warnings == []
    assert stack.notes[0].splitlines()[:5] == [
        "spotwake-dev trains on at most 1 GPU.",
        "  Pool gpupool: 0 to 1 x Standard_NV18ads_A10_v5 (1 A10), Spot; "
        "up to 2 with surge and spare nodes",
        "  Queues: training-requests",
        "  Idle: about $332 a month, and up to $38 more for parked nodes' disks",
        "  Peak: about $2.11 an hour in all, if Spot rose to its cap; "
        "$3.71 for the minutes in which surge and spare nodes run too",
    ]
    assert "Idle: about $1,088 a month" in summary(parse("prod"))


def test_the_peak_counts_every_zone_and_takes_the_stacks_own_prices():
    free = {"scaleDownMode": "Delete", "osDiskType": "Ephemeral"}
    hardware = {"vcpus": 32, "memoryGib": 256, "gpus": 2, "gpu": "L40S"}
    pools = {
        "gpupool": {"vmSize": T4, "spreadZones": [1, 2], "pricePerHour": 1, **free},
        "capped": {"vmSize": T4, "maxPrice": 0.25, **free},
        "new": {"vmSize": "Standard_NC32_L40S_v9", "hardware": hardware, **free},
    }
    said = summary(parse(pools=pools, existingCluster=EXISTING))
    assert "at most 7 GPUs on a shared cluster" in said
    assert "Idle: about $10 a month\n" in said
    assert "Peak: about $4.26 an hour" in said and "new comes on top" in said


@pytest.mark.parametrize(
    ("stack", "settings", "said"),
    [
        ("prod", {}, "203.0.113.0/24 is only an example"),
        ("dev", {"azure-native:location": "westus9"}, "knows no region westus9"),
        (
            "dev",
            {"pools": {n: {"vmSize": T4} for n in ("gpupool", "idle")}},
            "pools.idle: no queue",
        ),
        ("dev", {"images": {"python": "contoso.azurecr.io/python"}}, "registry: {name: contoso,"),
    ],
)
def test_what_was_probably_not_meant_is_named(stack, settings, said):
    (doubt,) = doubts(parse(stack, **settings))
    assert said in doubt


def test_an_image_from_the_stacks_registry_raises_no_doubt():
    queues = {"jobs": {"pools": "gpupool", "image": "contoso-a1b2c3.azurecr.io/trainer:1"}}
    assert list(doubts(parse(queues=queues, registry={**EXISTING, "name": "Contoso"}))) == []


def test_a_removed_queue_a_new_retention_and_a_key_without_effect_are_warned_of():
    changes = {"queues": {"renamed": {"pools": "gpupool"}}, "retentionDays": 30}
    stack = declare(after=as_committed("dev"), **changes, **{"OTHER:retainResults": True})
    ignored, stranded, deleted = stack.warnings
    assert "OTHER:retainResults has no effect" in ignored
    assert "The queue training-requests is removed, and holds 3 messages" in stranded
    assert "over 30 days ago will now be DELETED" in deleted
    assert declare(after=stack, **changes).warnings == []


def test_a_queue_that_is_made_anew_is_warned_of():
    (warning,) = declare(after=as_committed("dev"), namePrefix="contoso").warnings
    assert "The queue training-requests is made anew, and holds 3 messages" in warning


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, []),
        ({"queues": {"renamed": {"pools": "gpupool"}}}, ["is removed, and holds 3 messages"]),
        ({"azure-native:location": "swedencentral"}, ["is made anew, and holds 3 messages"]),
    ],
)
def test_the_up_that_upgrades_a_released_stack_warns_of_its_queues(changes, said, monkeypatch):
    (platform,) = [each for each in as_committed("dev") if each.kind == "Platform"]
    (bus,) = [each for each in as_committed("dev") if each.kind == "ServiceBus"]
    exported = {"connection": platform.outputs.get("value", platform.outputs)["offered"]}
    released = [replace(bus, outputs={"endpoint": bus.outputs["endpoint"]})]
    # Pulumi's mocks do not know the stack's own resource, which holds its outputs.
    monkeypatch.setattr(consequences, "previous_outputs", lambda _: exported)
    in_azure = SimpleNamespace(location="Italy North", sku=SimpleNamespace(name="Standard"))
    monkeypatch.setattr(servicebus, "get_namespace", lambda **_: in_azure)
    warnings = declare(after=released, **changes).warnings
    assert [each.partition(".")[0] for each in warnings] == [
        f"The queue training-requests {each}" for each in said
    ]


@pytest.mark.parametrize(
    ("name", "said"), [("theirs", "has been deleted"), ("misspelled", "Check the names")]
)
def test_a_stack_whose_cluster_has_been_deleted_is_told_so(name, said, monkeypatch):
    def look_up(*_):
        raise Exception("invoke failed: Code=ResourceGroupNotFound")

    deployed = as_committed("existing-cluster")
    monkeypatch.setattr(containerservice, "get_managed_cluster", look_up)
    with pytest.raises(pulumi.RunError, match=said):
        declare("existing-cluster", after=deployed, existingCluster=EXISTING | {"name": name})


def test_the_clusters_owner_is_warned_of_other_stacks_pools():
    (warning,) = declare(existing=with_pools_of("spotwake-dev", "spotwake-pr-7")).warnings
    assert warning.startswith("spotwake-pr-7 has pools on this stack's cluster: pool1.")


@pytest.mark.parametrize("namespace", ["team", "team-gpu"])
def test_another_stacks_namespace_on_the_cluster_is_refused(namespace):
    with pytest.raises(pulumi.RunError, match="another stack uses team on this cluster"):
        declare("existing-cluster", with_pools_of("team"), namespace=namespace)


def test_a_namespace_that_may_be_someone_elses_is_taken_over_only_once_it_is_the_stacks():
    def takes_over(stack):
        return stack.one("kubernetes").inputs["upsertExistingObjects"]

    first = declare("existing-cluster", namespace="team")
    assert takes_over(first) == "false"
    assert takes_over(declare("existing-cluster", after=first, namespace="team")) == "true"
    assert takes_over(as_committed("existing-cluster")) == "true"


def test_a_stack_does_not_take_its_own_pools_for_anothers():
    cluster = with_pools_of("spotwake-existing-cluster", "spotwake-dev")
    again = declare("existing-cluster", cluster, after=as_committed("existing-cluster"))
    assert len(again.all("AgentPool")) == 1
