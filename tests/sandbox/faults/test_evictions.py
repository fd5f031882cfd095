"""A run's node is taken away, with and without notice."""

import pytest

from spotwake.labels import BAD_GPU_TAINT
from spotwake_sandbox.kube import timestamp
from support.rig import outcomes
from support.waiting import until

KNOWS_NOTHING_OF_SPOTWAKE = """
[ -e out/latest ] && exec cp "$(cat out/latest)" out/model
mkdir -p out/epoch-1
echo half-trained > out/epoch-1/weights
echo "$PWD/out/epoch-1/weights" > out/epoch-1/path
ln -s epoch-1/path out/latest
sleep 600
"""
WITH_LOADER_WORKERS = """
import os, pathlib, signal, sys, time
saved, stopping = pathlib.Path(os.environ["SPOTWAKE_CHECKPOINT_DIR"], "model"), []
if os.environ["SPOTWAKE_ATTEMPT"] == "2":
    sys.exit(saved.read_text() != "whole")
from torch.utils.data import DataLoader
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
for batch in DataLoader(range(10**6), num_workers=1):
    print("loading")
    time.sleep(0.5)
    if stopping:
        time.sleep(1)
        saved.write_text("whole")
        break
"""


def test_a_notice_saves_commits_and_releases_while_the_node_lives(rig):
    rig.conditions(notice_seconds=30)
    counter = rig.counter(retries=0)
    first = counter.training()
    assert rig.json("evict", counter.id) == {"node": first.node}
    until(lambda: "Released the message" in rig.pod_logs(first.pod))

    second = counter.training(attempt=2)
    run = counter.finish()
    assert outcomes(run) == ["evicted", "succeeded"]
    assert run.attempts[0].reason in ("evicted (Preempt event)", "evicted (SIGTERM)")
    assert second.node != first.node
    counter.assert_no_step_was_redone()
    log = rig.log(counter.id)
    assert log.index("counting from 0") < log.index(f"counting from {counter.steps('saved')[0]}")


@pytest.mark.slow
def test_more_evictions_than_a_job_may_lose_pods_need_no_controller_and_spend_no_retry(rig):
    def stored():
        names = rig.blobs.names(f"parts-0/{counter.id}/")
        return {name.rpartition("/")[0] for name in names if "/checkpoint-" in name}

    rig.conditions(drain=False)
    turned_away = rig.pod_logs().count("because of a notice")
    with rig.without_the_controller():
        counter = rig.counter(retries=0)
        for number in range(1, 5):
            counter.training(number)
            rig.client.evict(counter.id)
        counter.training(5)
        until(lambda: len(stored()) == 2)
        run = counter.finish()
    assert outcomes(run) == ["evicted"] * 4 + ["succeeded"]
    assert {attempt.reason for attempt in run.attempts[:-1]} == {"evicted (Preempt event)"}
    counter.assert_no_step_was_redone()
    # Kubernetes delays only a Job's later pods, and each attempt had a Job of its own.
    assert len({attempt.pod.rpartition("-")[0] for attempt in run.attempts}) == 5
    assert len(stored()) == 2
    assert rig.pod_logs().count("because of a notice") == turned_away
    # Each eviction spends one delivery, and Service Bus allows only ten by default.
    assert rig.resources("queues")[0]["maxDeliveryCount"] >= 1000


@pytest.mark.slow
def test_the_replacement_comes_while_the_evicted_worker_still_saves(rig):
    rig.empty_pools()
    rig.conditions(drain=False, notice_seconds=30)
    counter = rig.counter(retries=0)
    first = counter.training()
    _, command = rig.processes_of(first)
    command.suspend()
    rig.client.evict(counter.id)
    (replacement,) = until(lambda: rig.gpu_vms().keys() - {first.node})
    assert [pod["metadata"]["name"] for pod in rig.pods("Pending", "Running")] == [first.pod]
    command.resume()
    assert counter.training(attempt=2).node == replacement
    assert rig.gpu_vms().keys() <= {first.node, replacement}
    counter.finish()


@pytest.mark.slow
def test_a_run_leaves_a_sick_gpu_and_its_node_serves_again_after_a_restart(rig):
    def taints():
        return [taint["key"] for taint in rig.kube.get(node)["spec"]["taints"]]

    def report(**condition):
        rig.kube.patch(f"{node}/status", {"status": {"conditions": [condition]}})

    rig.empty_pools()
    sick = rig.finished(rig.submit("true")).attempts[0].node
    until(lambda: not rig.pods("Running"))
    node = f"/api/v1/nodes/{sick}"
    report(type="XIDErrors", status="True")
    counter = rig.counter(retries=0)
    assert counter.training().node != sick
    assert BAD_GPU_TAINT in taints()
    report(type="XIDErrors", status="False")
    report(type="Ready", status="True", lastTransitionTime=timestamp())
    until(lambda: BAD_GPU_TAINT not in taints())
    assert outcomes(counter.finish())[-1] == "succeeded"


@pytest.mark.slow
def test_on_sigterm_alone_a_script_saves_behind_a_wrapper_and_beside_its_loaders(rig, tmp_path):
    rig.conditions(preempt_event=False, notice_seconds=30)
    (tmp_path / "run.sh").write_text("python3 train.py\necho never\n")
    (tmp_path / "train.py").write_text(WITH_LOADER_WORKERS)
    run_id = rig.submit("sh run.sh", code=str(tmp_path), retries=0)
    until(lambda: "loading" in rig.log(run_id))
    rig.client.evict(run_id)
    run = rig.finished(run_id)
    assert outcomes(run) == ["evicted", "succeeded"]
    assert run.attempts[0].reason == "evicted (SIGTERM)"


def test_a_script_that_only_writes_to_its_working_folder_resumes_and_is_fetched(rig, tmp_path):
    (tmp_path / "run.yaml").write_text("code: .\ncommand: sh train.sh | tee log\noutputs: [out]")
    (tmp_path / "train.sh").write_text(KNOWS_NOTHING_OF_SPOTWAKE)
    run_id = rig.json("submit", tmp_path)["id"]
    until(lambda: rig.client.status(run_id).checkpoints)
    assert "checkpoint: stored, " in rig.spotwake("status", run_id).stdout
    rig.client.evict(run_id)
    assert outcomes(rig.finished(run_id)) == ["evicted", "succeeded"]
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model").write_text("an older one")
    assert "Replaced" in rig.spotwake("fetch", run_id, tmp_path).stderr
    assert (tmp_path / "out/model").read_text() == "half-trained\n"


def test_a_run_whose_node_dies_without_notice_goes_on_from_its_last_checkpoint(rig):
    counter = rig.counter(retries=0)
    counter.training()
    saved = counter.save()
    rig.spotwake("evict", counter.id, "--without-notice")
    counter.training(attempt=2)
    assert counter.steps("started") == [0, saved]
    assert outcomes(counter.finish()) == ["lost", "succeeded"]


@pytest.mark.slow
def test_a_save_that_misses_the_notice_leaves_the_previous_checkpoint(rig):
    counter = rig.counter(retries=0)
    counter.training()
    saved = counter.save()
    rig.conditions(hold_blob=rf"PUT /parts-0/{counter.id}/000001/")
    rig.client.evict(counter.id)
    counter.training(attempt=2)
    assert counter.steps("saved")[-1] > saved == counter.steps("started")[-1]
    counter.finish()


@pytest.mark.slow
def test_a_worker_on_a_doomed_node_installs_nothing_and_takes_no_message(rig):
    def turned_away():
        pods = (pod["metadata"]["name"] for pod in rig.pods("Succeeded"))
        return [log for log in map(rig.pod_logs, pods) if "because of a notice" in log]

    rig.empty_pools()
    rig.conditions(image="bare", egress=False)
    run_id = rig.submit("true")
    doomed = until(lambda: rig.pods("Failed"))[0]["spec"]["nodeName"]
    rig.conditions(drain=False, notice_seconds=30)
    rig.on_vm(doomed, "POST", "/simulateEviction")
    rig.clear_jobs()
    until(lambda: any("installing" not in log for log in turned_away()))
    rig.conditions(image="complete")
    (attempt,) = rig.finished(run_id).attempts
    assert attempt.node != doomed


@pytest.mark.slow
def test_a_dead_node_is_left_before_kubernetes_forgets_it_and_the_time_adds_up(rig):
    rig.empty_pools()
    rig.conditions(node_removal_seconds=600)
    counter = rig.counter(retries=0)
    dead = counter.training().node
    saved = counter.save()
    with rig.without_the_controller():
        rig.client.evict(counter.id, notice=False)
        assert "no sign of life" in rig.phase(counter.id, "evicted").text
        counter.training(attempt=2)
    assert counter.steps("started") == [0, saved]
    assert rig.kube.get(f"/api/v1/nodes/{dead}")

    assert outcomes(counter.finish()) == ["lost", "succeeded"]
    report = rig.json("report", counter.id)
    assert (report["attempts"], report["evictions"]) == (2, 1)
    assert sum(report["seconds"].values()) == pytest.approx(report["wall_seconds"])
    assert min(report["seconds"][kind] for kind in ("waiting", "useful", "redone")) > 0
