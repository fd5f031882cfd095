"""`status` and `doctor` say what a run of one or several nodes is doing or waiting for."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from spotwake.client.watching import nodes
from spotwake.cluster.state import ClusterState
from spotwake.labels import QUEUE_LABEL
from spotwake.model import liveness, transitions
from spotwake.model.group import members, seats
from spotwake.model.lanes import tickets
from spotwake.model.run import Ending, now
from spotwake.scheduling.controller_report import ControllerReport
from spotwake.storage.controller_report import write_report
from spotwake.storage.records import unfinished
from spotwake_ops.checks.controller_doctor import examine_silence
from spotwake_ops.output import views
from support.offline import CONNECTION, client_on, publish
from support.seating import Seating


@pytest.fixture
def queue():
    return Seating()


def show_pods(queue, **nodes_by_pod):
    pods = [
        {
            "metadata": {
                "name": name.replace("_", "-"),
                "uid": name,
                "labels": {QUEUE_LABEL: "queue"},
                "creationTimestamp": now().isoformat(),
            },
            "spec": {"nodeName": node} if node else {},
            "status": {"phase": "Running" if node else "Pending"},
        }
        for name, node in nodes_by_pod.items()
    ]
    cluster = SimpleNamespace(read_state=lambda: ClusterState(pods, [], [], {}, {}, ""))
    queue.client = client_on(queue.wire, cluster)


def evict_node_1(run):
    for node, turn in enumerate(members.turns_of(run)):
        turn.is_done = True
        turn.verdict = Ending("evicted", "evicted", "evicted", follows=node != 1)
    members.close_if_done(run, now())
    seats.leave(run, "run-1", now())


def test_a_gathering_group_says_what_it_has_for_how_long_and_what_the_rest_waits_for(queue):
    run = queue.submit(nodes=3, seated=1)
    show_pods(queue, run_0="vmss00", second="vmss01", third=None)
    until = seats.held_until(run, "main", now())
    assert abs(until - run.seats[0].started - timedelta(minutes=15)) < timedelta(seconds=1)
    shown = views.as_json(run, queue.phase())["phase"]
    assert (shown["name"], shown["until"]) == ("gathering", until.isoformat())
    held = f"has 1 of its 3 nodes, held until {until:%H:%M} UTC"
    assert shown["text"] == f"{held}; waiting for a Spot node"


def test_an_eviction_names_the_node_that_went_and_counts_those_that_stay(queue):
    queue.submit(nodes=3, seated=3)
    run = queue.change(evict_node_1)
    first, attempt = views.in_full(run, queue.phase()).splitlines()
    assert first.startswith("run: node 1 (vmss01): evicted; has 2 of its 3 nodes, held until")
    assert attempt.startswith("  attempt 1: evicted on 3 nodes, vmss0{0,1,2} (cpu)")
    assert attempt.endswith(": node 1 (vmss01): evicted")


def test_a_resting_group_says_when_it_asks_again_and_takes_no_pod_for_its_own(queue):
    queue.submit(seated=1)
    queue.change(lambda run: seats.wait(run, "run-0", now() + timedelta(minutes=16)))
    show_pods(queue, another=None)
    phase = queue.phase()
    given_back = "it got only 1 of its 2 nodes within `hold_nodes`, and gave them back"
    assert phase.name == "resting"
    assert phase.text == f"{given_back}; asking again at {phase.until:%H:%M} UTC"


@pytest.mark.parametrize("asks_for_spot", [True, False])
def test_a_group_that_gave_on_demand_nodes_back_says_when_it_asks_again(queue, asks_for_spot):
    write_report(queue.runs.blobs, ControllerReport(at=now(), slots={"queue": 4, "queue-od": 2}))
    until = now() + timedelta(minutes=15)

    def give_back(run):
        run.deadline, run.capacity = now() + timedelta(hours=3), "on-demand"
        tickets.void(run, "on-demand", now(), not_before=until)

    queue.submit(seated=0 if asks_for_spot else None)
    queue.change(give_back)
    show_pods(queue, another=None)
    phase = queue.phase()
    assert phase.plan.text.endswith(f"gave them back, and asks again at {until:%H:%M} UTC")
    expected = ("waiting-for-node", None) if asks_for_spot else ("resting", until)
    assert (phase.name, phase.until) == expected


def test_an_old_connection_file_does_not_count_against_the_controllers_word(queue):
    connection = CONNECTION
    offer = connection.queues["queue"].model_copy(update={"workers": 2})
    publish(queue.client, connection.model_copy(update={"queues": {"queue": offer}}))
    queue.submit(nodes=3)
    assert queue.phase().text == "waiting for the controller to ask for its 3 nodes"


def test_a_group_that_fits_max_parallel_and_not_the_pools_is_blocked(queue):
    report = ControllerReport(at=now(), slots={"queue": 8}, group_slots={"queue": 4})
    write_report(queue.runs.blobs, report)
    queue.submit(nodes=5)
    queue.submit("single", nodes=1)
    assert "the queue now holds only 4" in queue.phase().text
    assert queue.phase("single").text == "queued"


def test_a_held_group_says_what_it_waits_for(queue):
    queue.submit("first", nodes=3)
    queue.submit(nodes=2)
    show_pods(queue, another=None)
    assert queue.phase("first").text == "waiting for the controller to ask for its 3 nodes"
    assert queue.phase().text == "queued behind 1 run of 3 nodes; it needs 2 nodes at once"


def test_a_group_that_the_queue_no_longer_holds_is_blocked_and_ahead_of_nobody(queue):
    queue.submit(nodes=5)
    queue.submit("single", nodes=1)
    assert queue.phase().name == "blocked"
    assert "needs 5 nodes, and the queue now holds only 4" in queue.phase().text
    assert queue.phase("single").text == "queued"


def test_a_run_behind_a_group_counts_neither_its_seated_pods_nor_those_it_still_needs(queue):
    queue.submit(nodes=3, seated=2)
    queue.submit("single", nodes=1)
    show_pods(queue, run_0="vmss00", run_1="vmss01", third="vmss02")
    assert queue.phase("single").text == "queued behind 1 run of 3 nodes"
    show_pods(queue, run_0="vmss00", run_1="vmss01", third="vmss02", fourth=None)
    assert queue.phase("single").name == "waiting-for-node"


def test_a_silent_member_is_named_while_the_others_report(queue):
    queue.submit(seated=2)
    assert queue.phase().text == "starting the attempt on 2 nodes"
    queue.change(lambda run: setattr(run.seats[1], "heartbeat", now() - timedelta(seconds=40)))
    assert queue.phase().text == "no sign of life from node 1 (vmss01)"
    blobs = queue.runs.blobs
    (finding,) = examine_silence(blobs, unfinished.of_queue(blobs, "queue"))
    assert "no sign of life from run-1 " in str(finding)


def test_every_seated_pod_counts_as_having_a_run(queue):
    queue.submit("training", seated=2)
    queue.submit("gathering", seated=1)
    entries = unfinished.of_queue(queue.runs.blobs, "queue")
    busy = nodes.busy_pods(entries, nodes.groups_under_way(queue.runs, entries))
    assert busy == {"training-0", "training-1", "gathering-0"}


def test_a_run_of_one_node_is_shown_by_that_nodes_name_and_never_gathers(queue):
    queue.submit(nodes=1, seated=1)
    assert queue.phase().text == "starting the attempt on vmss00"
    ending = Ending("failed", "the command failed", "command-failed")
    run = queue.change(lambda run: transitions.end_attempt(run, ending, now()))
    assert run.seats
    first, attempt = views.in_full(run, phase := queue.phase()).splitlines()
    assert (phase.name, first.partition(" (")[0]) == ("retrying", "run: the command failed")
    assert attempt.startswith("  attempt 1: failed on vmss00 (cpu)")


def test_a_silent_run_of_one_node_names_that_node(queue):
    def fall_silent(run):
        run.seats[0].heartbeat = run.attempts[0].heartbeat = now() - liveness.SILENT

    queue.submit(nodes=1, seated=1)
    queue.change(fall_silent)
    assert (queue.phase().name, queue.phase().text) == ("evicted", "no sign of life from vmss00")
    blobs = queue.runs.blobs
    (finding,) = examine_silence(blobs, unfinished.of_queue(blobs, "queue"))
    assert "no sign of life from run-0 " in str(finding)
