"""A run's node is taken away, with and without notice."""

import pytest

from support.rig import outcomes, until

WITH_LOADER_WORKERS = """
import os, pathlib, signal, sys, time
from torch.utils.data import DataLoader
saved, stopping = pathlib.Path(os.environ["SPOTWAKE_CHECKPOINT_DIR"], "model"), []
if os.environ["SPOTWAKE_ATTEMPT"] == "2":
    sys.exit(saved.read_text() != "whole")
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
for batch in DataLoader(range(10**6), num_workers=1):
    print("loading")
    time.sleep(0.5)
    if stopping:
        time.sleep(1)
        saved.write_text("whole")
        break
"""


@pytest.fixture(scope="module")
def deployed(empty):
    return empty.deploy(nodes=6)


@pytest.mark.parametrize(
    ("preempt_event", "drain", "causes"),
    [
        (True, False, ["Preempt event"]),
        (False, True, ["SIGTERM"]),
        (True, True, ["Preempt event", "SIGTERM"]),
    ],
    ids=["Preempt only", "SIGTERM only", "both"],
)
def test_a_notice_saves_commits_and_releases_while_the_node_lives(
    rig, preempt_event, drain, causes
):
    rig.conditions(preempt_event=preempt_event, drain=drain, notice_seconds=30)
    counter = rig.counter(retries=0)
    first = counter.training()
    rig.cordon(first.node)
    assert rig.json("evict", counter.id) == {"node": first.node}
    until(lambda: "Released the message" in rig.pod_logs(first.pod))

    second = counter.training(attempt=2)
    run = counter.finish()
    assert outcomes(run) == ["evicted", "succeeded"]
    assert run.attempts[0].reason in [f"evicted ({cause})" for cause in causes]
    assert second.node != first.node
    assert second.first_step == run.attempts[0].last_step
    log = rig.log(counter.id)
    assert log.index("counting from 0") < log.index(f"counting from {second.first_step}")


def test_a_command_that_exits_0_when_asked_to_stop_has_not_finished(rig):
    counter = rig.counter("--on-sigterm", 0)
    rig.cordon(counter.training().node)
    rig.client.evict(counter.id)
    counter.training(attempt=2)
    run = counter.finish()
    assert (outcomes(run), run.attempts[0].exit_code) == (["evicted", "succeeded"], 0)


def test_a_script_saves_behind_a_wrapper_and_beside_its_loaders_workers(rig, tmp_path):
    (tmp_path / "run.sh").write_text("python3 train.py\necho never\n")
    (tmp_path / "train.py").write_text(WITH_LOADER_WORKERS)
    run_id = rig.submit("sh run.sh", code=str(tmp_path), retries=0)
    until(lambda: "loading" in rig.log(run_id))
    rig.client.evict(run_id)
    assert outcomes(rig.finished(run_id)) == ["evicted", "succeeded"]


def test_a_command_that_a_dying_node_signals_directly_has_not_finished(rig):
    counter = rig.counter("--on-sigterm", 0)
    worker, command = rig.processes_of(counter.training())
    worker.suspend()
    command.terminate()
    until(lambda: command.status() == "zombie")
    worker.terminate()
    worker.resume()
    counter.training(attempt=2)
    assert outcomes(counter.finish()) == ["evicted", "succeeded"]


def test_a_save_that_misses_the_notice_leaves_the_previous_checkpoint(rig):
    rig.conditions(notice_seconds=16)
    counter = rig.counter("--save-every", 50, "--hold-at", 70)
    run = counter.until(lambda run: run.step == 70 and run.checkpoints)
    rig.conditions(hold_blob=rf"PUT /data/{counter.id}/000001/")
    rig.client.evict(counter.id)
    assert counter.training(attempt=2).first_step == 50
    assert "Committed a checkpoint of step 70" not in rig.pod_logs(run.attempts[0].pod)
    counter.finish()


def test_a_neighbours_eviction_is_ignored(rig):
    doomed, neighbour = rig.counter(), rig.counter()
    neighbour.training()
    rig.cordon(doomed.training().node)
    rig.client.evict(doomed.id)
    doomed.training(attempt=2)
    assert outcomes(neighbour.finish()) == ["succeeded"]
    doomed.finish()


def test_a_worker_that_starts_on_a_doomed_node_takes_no_message(rig):
    rig.empty_pools()
    rig.conditions(drain=False, notice_seconds=100)
    doomed = rig.finished(rig.submit("true")).attempts[0].node
    rig.on_vm(doomed, "POST", "/simulateEviction")
    before = rig.pod_logs().count("Taking no request, because of a notice")
    run_id = rig.submit("true")
    until(lambda: rig.pod_logs().count("Taking no request, because of a notice") > before)
    rig.cordon(doomed)
    (attempt,) = rig.finished(run_id).attempts
    assert attempt.node != doomed


def test_a_dead_node_is_left_before_kubernetes_forgets_it_and_the_time_adds_up(rig):
    rig.empty_pools()
    rig.conditions(node_removal_seconds=600)
    counter = rig.counter("--save-every", 50, "--hold-at", 130, retries=0)
    run = counter.until(lambda run: run.step == 130 and 100 in [c.step for c in run.checkpoints])
    dead = run.attempts[0].node
    rig.spotwake("evict", counter.id, "--without-notice")
    assert "no sign of life" in rig.phase(counter.id, "evicted").text
    assert counter.training(attempt=2).first_step == 100
    assert rig.kube.get(f"/api/v1/nodes/{dead}")

    rig.conditions(node_removal_seconds=1)
    rig.client.evict(counter.id, notice=False)
    counter.training(attempt=3)
    assert outcomes(counter.finish()) == ["lost", "lost", "succeeded"]
    assert "counting from 0" in rig.log(counter.id)
    report = rig.json("report", counter.id)
    assert (report["attempts"], report["evictions"]) == (3, 2)
    assert sum(report["seconds"].values()) == pytest.approx(report["wall_seconds"])
    assert min(report["seconds"][kind] for kind in ("waiting", "useful", "redone")) > 0
