"""Commands that fail, hang or take too much, and messages that make no sense."""

import json

import pytest

from spotwake.labels import BAD_GPU_TAINT, EVICTION_TAINT
from spotwake_sandbox.kube import Kube, KubeError
from support.rig import NAMESPACE, QUEUE, outcomes
from support.waiting import until


def test_a_failing_command_is_retried_and_then_failed_with_its_last_words(rig):
    run_id = rig.submit('echo "attempt $SPOTWAKE_ATTEMPT is broken" >&2; exit 7', retries=1)
    status = rig.json("wait", run_id, code=1)
    assert status["state"] == "failed"
    assert [(each["outcome"], each["exit_code"]) for each in status["attempts"]] == [
        ("failed", 7)
    ] * 2
    assert "exit code 7" in status["reason"]
    assert status["reason"].endswith("attempt 2 is broken")
    until(lambda: rig.messages()["active"] == 0)


def test_each_way_to_use_too_much_has_its_reason(rig):
    hog = "import time; held = [b'x' * 2**20 for _ in range(1420)]; time.sleep(99)"
    cases = {
        "killed, most often for memory": "kill -9 $$",
        "of memory, short of the limit of 1,536 MiB": f'python3 -c "{hog}"',
        "of disk, short of the limit of 1,024 MiB": "fallocate -l 920M $TMPDIR/big; sleep 99",
    }
    ids = {reason: rig.submit(command, retries=0) for reason, command in cases.items()}
    for reason, run_id in ids.items():
        run = rig.finished(run_id)
        assert (run.state, outcomes(run)) == ("failed", ["failed"])
        assert reason in run.reason


@pytest.mark.slow
def test_a_pod_that_dies_whole_spends_a_retry(rig):
    counter = rig.counter(retries=1)
    for number in (1, 2):
        pod = rig.pod(counter.training(number).pod)
        counter.save()
        rig.site.call("POST", f"/oom-kill/{pod['metadata']['uid']}")
    run = rig.finished(counter.id)
    assert (run.state, outcomes(run)) == ("failed", ["failed", "failed"])
    assert "memory limit" in run.reason
    assert counter.steps("started") == [0, counter.steps("saved")[0]]
    until(lambda: rig.messages()["active"] == 0)


def test_unreadable_messages_are_listed_dead_lettered_and_block_nothing(rig):
    causes = {
        "is not JSON": b"train, please \xff",
        "did you mean train_seconds?": json.dumps({"train_second": 60}),
        "has format 99": json.dumps({"format": 99, "run": "later"}),
        "larger than 192 KiB": json.dumps({"command": "x" * 200_000}),
        "There is no run nothing": json.dumps({"run": "nothing"}),
    }
    for body in causes.values():
        rig.send(body)
    rig.send(json.dumps({"command": "echo bare"}))
    until(lambda: rig.messages() == {"active": 0, "dead": len(causes)})
    listed = [each for each in rig.json("list", "--all") if each["id"].startswith(QUEUE)]
    assert sorted(each["state"] for each in listed) == ["failed"] * len(causes) + ["succeeded"]
    reasons = " ".join(rig.client.status(each["id"]).reason or "" for each in listed)
    assert [cause for cause in causes if cause not in reasons] == []
    (finding,) = [f for f in rig.json("doctor", code=1)["findings"] if f["level"] == "problem"]
    assert (finding["name"], finding["evidence"]) == ("dead-letters", "5 dead-lettered")


@pytest.mark.slow
def test_a_worker_without_a_message_trains_nothing(rig):
    rig.clear_jobs()
    scaled = rig.kube.get(f"/apis/keda.sh/v1alpha1/namespaces/{NAMESPACE}/scaledjobs/{QUEUE}")
    before = rig.client.list(limit=None)
    job = {"metadata": {"name": "idle"}, "spec": scaled["spec"]["jobTargetRef"]}
    rig.kube.create(f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs", job)
    until(lambda: any(each["status"].get("succeeded") for each in rig.jobs()))
    assert "nothing to train" in rig.pod_logs("idle-*")
    assert rig.client.list(limit=None) == before


def test_a_workers_token_can_taint_its_own_node_and_do_nothing_else(rig):
    mine, other = rig.counter(), rig.counter()
    attempt, elsewhere = mine.training(), other.training()
    folder = rig.sandbox.folder / "pods" / rig.pod(attempt.pod)["metadata"]["uid"]
    worker = Kube(rig.site, (folder / "kubernetes/token").read_text())
    taints = worker.get(f"/api/v1/nodes/{attempt.node}")["spec"]["taints"]
    ours = {"key": BAD_GPU_TAINT, "value": "broken", "effect": "NoSchedule"}
    allowed = {"spec": {"taints": [*taints, ours]}}
    for node, patch in [
        (elsewhere.node, allowed),
        (attempt.node, {"spec": {"taints": [ours]}}),
        (attempt.node, {"spec": {"taints": [*taints, {**ours, "effect": "NoExecute"}]}}),
        (
            attempt.node,
            {"spec": {"taints": [*taints, {"key": EVICTION_TAINT, "effect": "NoExecute"}]}},
        ),
        (attempt.node, {**allowed, "metadata": {"labels": {"added": "yes"}}}),
    ]:
        with pytest.raises(KubeError, match="A worker may"):
            worker.merge(f"/api/v1/nodes/{node}", patch)
    with pytest.raises(KubeError, match="403"):
        worker.get(f"/api/v1/namespaces/{NAMESPACE}/secrets")
    assert ours in worker.merge(f"/api/v1/nodes/{attempt.node}", allowed)["spec"]["taints"]
    mine.finish()
    other.finish()
