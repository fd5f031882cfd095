"""What becomes of a group when its nodes go. The workers and their commands are real processes."""

import signal

import pytest

from spotwake.model import transitions
from spotwake.model.lanes import tickets
from spotwake.model.run import now
from support.groups import SILENT_SECONDS
from support.waiting import until

KEPT = {"outputs": ["out"], "retries": 0}


def nodes_of(attempt):
    return [member.node for member in attempt.members]


def outcomes(run):
    return [attempt.outcome for attempt in run.attempts]


@pytest.mark.parametrize("going", [[0], [1, 2]], ids=["the first", "two together"])
def test_a_notice_redoes_no_step_and_only_the_evicted_nodes_are_replaced(group, going):
    workers = group.start(group.lockstep, nodes=3, **KEPT)
    group.printed("Starting at step 0", times=3)
    evicted = [workers[node].evict() for node in going]
    assert {worker.settled() for worker in evicted} == {"released"}
    new = [group.replace(worker).name for worker in evicted]
    group.printed("Starting at", times=6)
    run = group.finish()
    assert group.steps("Starting") == [0, *group.steps("Stopped")]
    assert (outcomes(run), run.warnings) == (["evicted", "succeeded"], [])
    before, after = map(nodes_of, run.attempts)
    assert sorted(after[node] for node in going) == new
    assert all(after[node] == before[node] for node in range(3) if node not in going)
    assert {each.settled() for each in group.workers if each not in evicted} == {"completed"}


def test_a_save_counts_that_a_node_made_before_its_own_worker_asked_for_it(group):
    workers = group.start(group.lockstep, env={"SLOW_TO_EXIT": 1}, **KEPT)
    group.printed("Starting at", times=2)
    with group.wire.lock:
        workers[1].process.send_signal(signal.SIGSTOP)
    workers[0].evict()
    until(lambda: list(workers[1].root.rglob("state-rank1.pkl")))
    workers[1].process.send_signal(signal.SIGCONT)
    run = group.until(lambda run: run.state == "queued" and run)
    assert ([list(each.parts) for each in run.checkpoints], run.warnings) == ([[0, 1]], [])


def test_survivors_end_ranks_that_hang_on_a_dead_node_and_go_back_to_the_last_whole_save(group):
    workers = group.start(group.lockstep, env={"HANGS_WITHOUT_A_PEER": 1}, **KEPT)
    group.save()
    group.order("hold-0")
    group.order("save")
    group.until(lambda run: run.attempts[0].members[1].turn.offer)
    workers[0].send(signal.SIGKILL)
    group.until(lambda run: run.state == "queued", SILENT_SECONDS + 20)
    assert "node 0" in group.run.reason and "without notice" in group.run.reason
    (group.control / "hold-0").unlink()
    group.replace(workers[0])
    group.printed("Starting at", times=4)
    run = group.finish()
    assert group.steps("Starting") == [0, *group.steps("Saved")]
    assert outcomes(run) == ["lost", "succeeded"]
    assert nodes_of(run.attempts[1])[1] == workers[1].name
    assert run.warnings == ["Attempt 1 lost a save: not every node's part of it was stored"]


def test_nothing_that_a_member_writes_after_it_was_replaced_takes_effect(group):
    workers = group.start(group.lockstep, **KEPT)
    group.save()
    workers[1].send(signal.SIGSTOP)
    group.replace(workers[1])
    group.printed("Starting at", times=4)
    group.save()
    before = group.run
    workers[1].send(signal.SIGCONT)
    workers[1].settled()
    after = group.run
    assert (after.checkpoints, after.attempts[0]) == (before.checkpoints, before.attempts[0])
    assert [each.worker for each in after.seats] == [each.worker for each in before.seats]
    assert outcomes(group.finish()) == ["lost", "succeeded"]


@pytest.mark.slow
def test_a_hang_spends_one_retry_and_a_node_that_prints_nothing_is_no_hang(group):
    request = KEPT | {"stall_timeout": 20, "retries": 1, "env": {"CHATTY": 1}}
    group.start(group.lockstep, **request)
    group.save()
    saved = now()
    group.until(lambda _: (now() - saved).total_seconds() > 23)
    assert outcomes(group.run) == ["running"]
    group.order("hold-1")
    group.order("save")
    group.printed("Not saving yet")
    (group.control / "hold-1").unlink()
    group.printed("Starting at", times=4)
    run = group.finish()
    assert outcomes(run) == ["failed", "succeeded"] and "stalled" in run.attempts[0].reason
    assert nodes_of(run.attempts[0]) == nodes_of(run.attempts[1])
    assert group.steps("Starting") == [0, group.steps("Saved")[0]], "half of a save was restored"


def test_a_partial_group_is_given_back_and_its_waiting_is_counted(group):
    group.submit(group.lockstep, nodes=3, hold_nodes=12, **KEPT)
    leaving, staying = group.add(1), group.add(2)
    group.until(lambda run: len(run.seats) == 2)
    assert (leaving.evict().settled(), staying.settled()) == ("released", "completed")
    run = group.run
    assert run.reason == "it got only 1 of its 3 nodes within `hold_nodes`, and gave them back"
    assert tickets.is_held(run) and not run.attempts and run.waits[0].seconds > 8
    assert group.add(1).settled() == "completed"
    group.admit()
    for message in (4, 5, 6):
        group.add(message)
    assert outcomes(group.finish()) == ["succeeded"]


def test_max_cost_ends_a_group_that_is_still_gathering(group):
    group.submit(group.lockstep, max_cost=0.01)
    group.runs.update("run", lambda run: run.prices.update(gpu=36))
    assert group.add(1).settled() == "completed"
    assert (group.run.state, group.run.attempts) == ("failed", [])
    assert "max_cost" in group.run.reason


def test_a_cancelled_group_saves_and_frees_all_its_nodes(group):
    workers = group.start(group.lockstep, **KEPT)
    group.printed("Starting at", times=2)
    group.runs.update("run", lambda run: transitions.cancel(run, now()))
    assert [worker.settled() for worker in workers] == ["completed", "completed"]
    assert (group.run.state, list(group.run.checkpoints[-1].parts)) == ("cancelled", [0, 1])
    assert group.fetch().keys() == {"out/state-rank0.pkl", "out/state-rank1.pkl"}
