"""`overview`, `report --by` and the metrics show all that a platform does and pays for."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from spotwake import Request, Run, SpotwakeError
from spotwake.accounting import month, sessions
from spotwake.accounting.sessions import Session
from spotwake.labels import POOL_LABEL, SPARE_LABEL
from spotwake.model.connection import StackLimits
from spotwake.model.run import Machine, now
from spotwake.storage.blobs import ServiceClock
from spotwake_controller.background.node_sessions import NodeSessions
from spotwake_controller.background.spend import MonthlySpend
from spotwake_controller.monitoring.metrics import Metrics
from spotwake_controller.views.lane import Job
from spotwake_ops.commands import overview
from support.clock import Clock
from support.command import command_for
from support.controlled import World
from support.memory_blobs import Wire, an_attempt
from support.offline import client_on
from support.shapes import FOUR_T4, ONE_A100, connection_of

POOLS = {
    "t4": {"vmSize": FOUR_T4, "pricePerHour": 60, "onDemandPerHour": 240},
    "a100": {"vmSize": ONE_A100},
}
QUEUES = {"queue": {"pools": ["t4"]}, "big": {"pools": ["a100"]}}
STACK = connection_of(POOLS, QUEUES, base_per_hour=6)
START = datetime(2026, 3, 1, tzinfo=UTC)


def at(minutes):
    return START + timedelta(minutes=minutes)


def trained(client, run_id, owner, start, end, share=1, pool="t4", queue="queue", node="node"):
    machine = Machine(pool=pool, vm_size=POOLS[pool]["vmSize"], spot=True, share=share)
    attempt = an_attempt(
        number=1, machine=machine, node=node, outcome="succeeded", started=at(start)
    )
    attempt.activities, attempt.ended, attempt.heartbeat = {"training": at(start)}, at(end), at(end)
    request = Request(command="train", queue=queue)
    times = {"submitted": at(start), "changed": at(end)}
    run = Run(
        id=run_id, request=request, owner=owner, state="succeeded", attempts=[attempt], **times
    )
    client.runs.open(run)


@pytest.fixture
def billed(monkeypatch):
    """At $1 a minute, a node booted for 5 minutes and was up from -20 to 60. It is now 100."""
    client = client_on(Wire(), connection=STACK)
    monkeypatch.setattr(ServiceClock, "now", lambda _: at(100))
    node = {"node": "node", "pool": "t4", "vm_size": FOUR_T4, "spot": True}
    up = Session(**node, ready=at(-20), until=at(60), boot_seconds=300, pull_seconds=600)
    sessions.end(client.runs.blobs, up)
    trained(client, "whole", "ada", -10, 10)
    trained(client, "half", "bo\x1b[2J", 10, 50, share=0.5)
    return client


def costs(spotwake, *arguments):
    found = json.loads(spotwake("report", "--json", *arguments).out)
    return {name: round(each["cost"], 2) for name, each in found["by"].items()}, found


def test_the_total_is_all_of_the_nodes_time_and_the_base_however_it_is_split(
    billed, monkeypatch, capfd
):
    spotwake, since = command_for(billed, monkeypatch, capfd), "--since=2026-01-01"
    rest = {"(idle)": 30, "(base)": 12, "(pulling)": 10, "(booting)": 5}
    by_owner, found = costs(spotwake, since, "--by", "owner")
    assert by_owner == {"ada": 20, "bo\x1b[2J": 20, **rest}
    assert (found["cost"], found["total"]) == pytest.approx((40, 85 + 12))
    assert costs(spotwake, since, "--by", "queue")[0] == {"queue": 40, **rest}
    assert costs(spotwake, since, "--by", "pool")[0] == {"t4": 85, "(base)": 12}
    assert costs(spotwake, "half", "--by", "pool")[0] == {"t4": 20}
    table = spotwake("report", since, "--by", "owner").out
    assert ("$97.00" in table, "\x1b" in table) == (True, False)


def test_a_month_has_only_its_own_part_of_a_run_and_of_a_node(billed, monkeypatch, capfd):
    spend = month.Month(billed.runs, STACK).add_up()
    assert spend.by_purpose == pytest.approx({"runs": 30, "idle": 30, "base": 10})
    assert spend.saved == pytest.approx(4 * 30 - 60)
    found = costs(command_for(billed, monkeypatch, capfd), f"--since={START}", "--by=owner")[1]
    assert found["beside_the_runs"]["earlier runs"]["cost"] == pytest.approx(10)
    assert found["total"] == pytest.approx(spend.cost)


def test_one_unknown_price_is_named_and_leaves_the_rest_of_the_total(billed, monkeypatch, capfd):
    trained(billed, "unpriced", "ada", 0, 30, pool="a100", queue="big", node="other")
    said = command_for(billed, monkeypatch, capfd)("report", "--since=2026-01-01").out
    assert ("$97.00" in said, "The costs leave out a100" in said) == (True, True)


def test_the_month_reads_a_finished_run_once(billed):
    adding, read = month.Month(billed.runs, STACK), []
    first = adding.add_up()
    billed.wire.before = lambda call, name: read.append(name) if "records/" in name else None
    assert (adding.add_up(), read) == (first, ["records/"])


class Cluster:
    def __init__(self):
        self.nodes, self.pods, self.renewed = [], [], {}

    def add(self, name, ready, pool="t4"):
        status = {"type": "Ready", "status": "True", "lastTransitionTime": ready.isoformat()}
        metadata = {"name": name, "labels": {POOL_LABEL: pool}}
        self.nodes.append({"metadata": metadata, "status": {"conditions": [status]}})

    def place(self, node, created, scheduled, started=None, labels=()):
        condition = {"type": "PodScheduled", "lastTransitionTime": scheduled.isoformat()}
        state = {"running": {"startedAt": started.isoformat()}} if started else {}
        status = {"conditions": [condition], "containerStatuses": [{"state": state}]}
        metadata = {"creationTimestamp": created.isoformat(), "labels": dict(labels)}
        pod = {"metadata": metadata, "spec": {"nodeName": node}}
        self.pods.append(
            {**pod, "status": {**status, "phase": "Running" if started else "Pending"}}
        )

    def gpu_nodes(self):
        return self.nodes

    def jobs(self):
        return {"queue": [Job({}, self.pods)]}

    def leases(self):
        return self.renewed


def test_a_nodes_boot_and_pull_are_recorded_once_across_restarts_of_the_controller():
    blobs, cluster = client_on(Wire()).runs.blobs, Cluster()

    def record(minute):
        cluster.renewed = {"node": at(minute)}
        NodeSessions(cluster, blobs, STACK.pools).record()

    cluster.add("node", at(4))
    cluster.add("theirs", at(0), pool="of-another-stack")
    cluster.place("node", at(0), at(4))
    record(5)
    assert [each.is_pulling for each in sessions.open_ones(blobs).values()] == [True]
    cluster.pods = []
    for _ in range(2):  # two pods wait for the same pull
        cluster.place("node", at(0), at(4), started=at(7))
    for minute in (8, 9, 9):
        record(minute)
    cluster.nodes = []
    record(10)
    (session,) = sessions.all_of(blobs)
    assert (session.boot_seconds, session.pull_seconds, session.until) == (240, 180, at(9))
    assert not sessions.open_ones(blobs)
    cluster.add("node", at(20))  # it was only out of reach
    record(21)
    assert [each.boot_seconds for each in sessions.open_ones(blobs).values()] == [0]


def test_a_spare_is_billed_for_its_warming_and_its_disk_unless_a_worker_came_meanwhile(billed):
    cluster = Cluster()
    for name in ("spare", "taken"):
        cluster.add(name, at(4))
        cluster.place(name, at(0), at(4), started=at(7), labels={SPARE_LABEL: "t4"})
    cluster.place("taken", at(5), at(5))
    for minute in (8, 12):
        cluster.renewed = dict.fromkeys(("spare", "taken"), at(minute))
        NodeSessions(cluster, billed.runs.blobs, STACK.pools).record()
        cluster.pods = cluster.pods[:2]  # KEDA deletes old Jobs
    stack = STACK.model_copy(update={"spare_disks_per_hour": 60})
    spent = month.Month(billed.runs, stack).add_up()
    assert spent.by_purpose["warming"] == pytest.approx(12)
    assert spent.by_purpose["spares"] == pytest.approx((spent.at - at(4)).total_seconds() / 60)


@pytest.fixture
def busy(monkeypatch):
    world = World(Clock().install(monkeypatch), POOLS, QUEUES, limits=StackLimits(gpus_per_owner=4))
    world.submit("training", "T4:4", owner="ada", name="<b>mine</b>")
    world.passes()
    world.begin("training")
    for number in range(12):
        world.submit(f"held-{number:02}", owner="ada")
    world.passes()
    cluster = Cluster()
    cluster.add("node", now() - timedelta(minutes=5))
    cluster.add("spare", now() - timedelta(minutes=5), pool="a100")
    world.nodes = NodeSessions(cluster, world.runs.blobs, world.stack.pools)
    world.spend = MonthlySpend(world.runs, world.stack)
    world.nodes.record()
    world.spend.add_up()
    monkeypatch.setattr(ServiceClock, "set_by", lambda *_: None)
    world.client = client_on(world.wire, connection=world.stack)
    return world


def test_a_submitter_sees_each_node_with_its_run_and_why_the_others_wait(busy, monkeypatch, capfd):
    spotwake = command_for(busy.client, monkeypatch, capfd)
    seen = json.loads(spotwake("overview", "--json").out)
    nodes = {
        (pool["name"], node["state"]): [
            (run["id"], run["owner"], run["gpus"]) for run in node["runs"]
        ]
        for pool in seen["pools"]
        for node in pool["nodes"]
    }
    assert nodes == {("t4", "busy"): [("training", "ada", 4)], ("a100", "idle"): []}
    assert [run["phase"] for run in seen["waiting"]] == ["waiting-for-limit"] * 10
    assert (seen["waiting_count"], seen["month"]["unpriced"]) == (12, ["a100"])
    said = spotwake("overview").out
    assert f"t4 ({FOUR_T4}, Spot): 1 of 1 nodes" in said
    assert ("Waiting: 12 runs" in said, "Controller: healthy" in said) == (True, True)


def test_a_dead_controller_is_named_and_its_last_nodes_are_not_shown(busy, monkeypatch, capfd):
    busy.clock.advance(600)
    said = command_for(busy.client, monkeypatch, capfd)("overview").out
    assert ("Controller: DOWN for 10" in said, "spare" in said) == (True, False)


def test_an_empty_platform_has_an_overview(monkeypatch, capfd):
    said = command_for(client_on(Wire(), connection=STACK), monkeypatch, capfd)("overview").out
    assert ("0 of 1 nodes" in said, "No run is waiting" in said) == (True, True)


def test_watching_outlasts_an_outage(busy, monkeypatch, capfd):
    seen = busy.client.overview()
    replies = [seen, SpotwakeError("Storage is down."), seen, KeyboardInterrupt()]

    def reply():
        if isinstance(found := replies.pop(0), BaseException):
            raise found
        return found

    monkeypatch.setattr(overview, "time", SimpleNamespace(sleep=lambda _: None))
    spotwake = command_for(SimpleNamespace(overview=reply), monkeypatch, capfd)
    said = spotwake("overview", "--watch", "--json", code=130)
    assert [json.loads(line)["waiting_count"] for line in said.out.splitlines()] == [12, 12]
    assert "Storage is down. Trying again." in said.err


def test_the_metrics_follow_the_controllers_last_pass(busy):
    registry = CollectorRegistry()
    registry.register(Metrics(busy.stack, busy.controller, busy.nodes, busy.spend))
    passed = now().timestamp()
    busy.clock.advance(100)

    def value(name, **labels):
        return registry.get_sample_value(f"spotwake_{name}", labels)

    assert [value(f"runs_{each}", queue="queue") for each in ("running", "waiting")] == [1, 12]
    assert 100 < value("longest_wait_seconds", queue="queue") < 110
    assert (value("nodes", pool="t4"), value("runs_over_limit")) == (1, 12)
    assert value("controller_last_pass_timestamp_seconds") == pytest.approx(passed, abs=1)
    assert value("month_spend_dollars", purpose="idle") == busy.spend.latest.by_purpose["idle"] > 0
