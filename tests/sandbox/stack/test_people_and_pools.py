"""Who may do what, secrets, a webhook, falling back to another pool, and what is kept."""

import json

import pytest
import requests
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError

from spotwake.azure.service_bus import open_bus
from spotwake.labels import CONTROLLER, CONTROLLER_DOWN, METRICS_PORT, QUEUE_HELD
from spotwake_sandbox.demo import leftovers
from spotwake_sandbox.site import object_id
from support.rig import NAMESPACE, QUEUE
from support.waiting import until
from support.webhook import listening

pytestmark = pytest.mark.slow

SECRET = "hf_s3cr3t-value"
T4 = "Standard_NC4as_T4_v3"


@pytest.fixture(scope="module")
def hook():
    with listening() as server:
        yield server


@pytest.fixture(scope="module")
def deployed(empty, hook):
    with empty.settings() as settings:
        settings["submitters"] = [{"id": object_id("submitter"), "principalType": "User"}]
        settings["pools"]["ondemand"] = {"vmSize": T4, "priority": "Regular"}
        settings["pools"]["second"] = {"vmSize": T4}
        settings["queues"]["urgent"] = {
            **settings["queues"][QUEUE],
            "pools": ["gpupool", "second", "ondemand"],
            "submitters": [],
        }
        settings["queues"][QUEUE]["default"] = True
        settings["pools"]["gpupool"]["pricePerHour"] = 3600
        settings["limits"] = {"gpusPerOwner": 1, "maxRuntime": "1h"}
        del settings["retainResults"]
        settings["budget"] = {"monthly": 100, "emails": ["team@example.com"]}
        settings["deadLetterEmails"] = ["team@example.com"]
    empty.pulumi("config", "set", "--secret", "--path", "spotwake:secrets.HF_TOKEN", SECRET)
    empty.pulumi("config", "set", "--secret", "spotwake:webhook", hook.url(f"first-{SECRET}"))
    empty.said = empty.up("--diff").stdout
    return empty


def holders(rig):
    return sorted((each["id"], each["principalId"]) for each in rig.resources("roleassignments"))


def test_a_spot_shortage_is_named_and_only_a_queue_that_lists_on_demand_gets_it(rig):
    rig.conditions(spot_shortage=True, minute_seconds=0.5)
    urgent = rig.finished(rig.submit("true", queue="urgent"), seconds=400)
    patient = rig.submit("true", queue=QUEUE)
    assert [attempt.node.split("-")[1] for attempt in urgent.attempts] == ["ondemand"]
    events = (rig.sandbox.folder / "logs/events.log").read_text()
    steps = ["No node came for gpupool", "No node came for second", "grows ondemand"]
    assert sorted(steps, key=events.index) == steps
    until(lambda: "no Spot capacity in gpupool" in rig.spotwake("status", patient).stdout)
    rig.conditions(spot_shortage=False)
    assert [each.node.split("-")[1] for each in rig.finished(patient).attempts] == ["gpupool"]


def test_a_submitter_submits_and_follows_but_neither_receives_nor_evicts(rig):
    request = f"{{queue: {QUEUE}, command: echo hello}}"
    run_id = rig.spotwake("submit", "-", "--follow", stdin=request, user="submitter").stdout.strip()
    assert "hello" in rig.spotwake("logs", run_id, user="submitter").stdout

    bus = open_bus(rig.connection.service_bus, rig.credential("submitter"))
    with bus, pytest.raises(ServiceBusError, match="Listen"):
        bus.get_queue_receiver(QUEUE).receive_messages(1, 5)
    counter = rig.counter(queue=QUEUE)
    counter.training()
    assert "operators" in rig.spotwake("evict", counter.id, user="submitter", code=1).stderr
    assert len(counter.finish().attempts) == 1


def test_a_queue_that_lists_its_submitters_refuses_the_stacks_also_for_a_held_run(rig):
    request = "{queue: urgent, command: 'true', gpus: 1}"
    refused = rig.spotwake("submit", "-", stdin=request, user="submitter", code=1)
    assert "you are not among the `submitters` of urgent" in refused.stderr
    bus = open_bus(rig.connection.service_bus, rig.credential("submitter"))
    with bus, pytest.raises(ServiceBusError):
        bus.get_queue_sender("urgent").send_messages(ServiceBusMessage("{}"))
    assert rig.messages("urgent")["active"] == 0


def test_a_submitter_and_a_scraper_see_the_whole_platform(rig):
    counter = rig.counter()
    counter.training()

    def overview():
        seen = rig.json("overview", user="submitter")
        is_settled = seen["month"] and not seen["controller"]["faults"]
        return seen if is_settled and seen["month"]["by_purpose"].get("runs") else None

    seen = until(overview, longest_pause=5)
    tenants = [run["id"] for p in seen["pools"] for node in p["nodes"] for run in node["runs"]]
    assert (tenants, seen["controller"]["is_running"]) == ([counter.id], True)
    (pod,) = rig.controller_pods()
    address = f"http://{pod['status']['podIP']}:{METRICS_PORT}/metrics"
    running = f'spotwake_runs_running{{queue="{QUEUE}"}} 1.0'
    until(lambda: running in requests.get(address, timeout=20).text)
    counter.finish()
    report = rig.json("report", "--by", "pool", user="submitter")
    assert report["by"]["gpupool"]["cost"] > report["cost"] > 0
    assert {"idle", "base"} <= report["beside_the_runs"].keys()


def test_the_alarm_rises_without_the_controller_and_ends_when_it_is_back(rig):
    with rig.without_the_controller():
        until(lambda: rig.messages(CONTROLLER_DOWN)["active"] >= 3, 180)
    until(lambda: rig.messages(CONTROLLER_DOWN)["active"] == 0)
    assert rig.messages(QUEUE_HELD)["active"] == 0


def test_a_run_waits_for_its_owners_limit_and_is_then_moved_to_another_queue(rig):
    first, second = rig.submit("sleep 600"), rig.submit("true", queue="urgent")
    assert "allows each owner 1 GPU" in rig.phase(second, "waiting-for-limit").text
    assert rig.client.cancel(second).request.max_runtime == 3600
    rig.client.retry(second, queue=QUEUE)
    rig.client.cancel(first)
    assert rig.finished(second).state == "succeeded"


def test_a_stranger_is_told_who_has_access(rig):
    request = f"{{queue: {QUEUE}, command: 'true'}}"
    refused = rig.spotwake("submit", "-", stdin=request, user="stranger", code=1)
    assert "access was refused" in refused.stderr


def test_a_secret_reaches_only_a_command_that_asks_and_is_stored_nowhere(rig):
    command = 'echo "token=$HF_TOKEN length=${#HF_TOKEN}"; exit 1'
    asking = rig.finished(rig.submit(command, queue=QUEUE, secrets=["HF_TOKEN"], retries=0))
    other = rig.finished(rig.submit(command, queue=QUEUE, retries=0))
    assert f"token=*** length={len(SECRET)}" in asking.reason
    assert "token= length=0" in other.reason

    blobs = b"".join(map(rig.blobs.read, rig.blobs.names("")))
    outputs = rig.pulumi("stack", "output", "--json", "--show-secrets").stdout
    state = rig.pulumi("stack", "export").stdout
    for text in (blobs.decode(errors="replace"), outputs, state, rig.said, rig.pod_logs()):
        assert SECRET not in text
    assert "certificate-authority-data" not in state


def test_the_webhook_is_told_why_a_run_failed(rig, hook):
    reasons = until(lambda: [run["reason"] for run in hook.runs() if run["state"] == "failed"])
    assert "exit code 1" in reasons[0]
    assert SECRET not in json.dumps([hook.runs(), rig.controller_pods()])


def test_a_new_webhook_gets_what_is_owed_and_retention_deletes_what_is_told(rig, hook):
    hook.revoked.add(hook.url(f"first-{SECRET}"))
    rig.client.cancel(run_id := rig.submit("true", queue=QUEUE))
    finished = {run.id for run in rig.client.list(limit=None)}
    rig.pulumi("config", "set", "--secret", "spotwake:webhook", hook.url("second"))
    with rig.settings() as settings:
        settings["retentionDays"] = 0.0001
        del settings["limits"]
        settings["tags"] = {"team": "research"}
        people = ("you", "colleague")
        settings["operators"] = [{"id": object_id(p), "principalType": "User"} for p in people]
    rig.holders_before_the_colleague = holders(rig)
    rig.up(user="colleague")
    with rig.settings() as settings:
        del settings["retentionDays"]
    until(lambda: not rig.client.list(limit=None))
    until(lambda: finished == {run["id"] for run in hook.runs()})
    assert run_id in [run["id"] for run in hook.runs("/second")]
    assert rig.client.connection.retention_days == 0.0001
    assert SECRET not in rig.pod_logs()


def test_the_first_deployer_keeps_their_roles_when_a_colleague_names_both_as_operators(rig):
    before = rig.holders_before_the_colleague
    assert object_id("you") in dict(before).values()
    assert rig.resources("resourcegroups")[0]["tags"]["team"] == "research"
    assert set(before) < set(holders(rig))
    assert object_id("colleague") in dict(holders(rig)).values()


def test_destroy_keeps_the_results_and_peoples_way_to_them(rig):
    # The controller would delete the run, since the deployed `retentionDays` is nine seconds.
    controller = f"/apis/apps/v1/namespaces/{NAMESPACE}-gpu/deployments/{CONTROLLER}"
    rig.kube.merge(controller, {"spec": {"replicas": 0}})
    until(lambda: not rig.controller_pods())
    run_id = rig.finished(rig.submit("echo hello", queue=QUEUE)).id
    rig.destroy()
    left = sorted(name.split("/")[-2] for name in leftovers(rig.site))
    assert left == ["containers", "resourceGroups", *["roleAssignments"] * 3, "storageAccounts"]
    assert "hello" in rig.spotwake("logs", run_id, user="submitter").stdout


def test_a_new_stack_attaches_the_kept_account_with_its_runs(rig):
    (kept,), (account,) = rig.client.list(), rig.resources("storageaccounts")
    with rig.settings() as settings:
        settings["results"] = {"account": account["id"]}
    rig.up()
    assert rig.resources("storageaccounts") == [account]
    assert rig.finished(rig.submit("true", queue=QUEUE, after=[kept.id])).state == "succeeded"
