"""Workers that die at a bad moment or come back, and messages that come twice."""

import json

import pytest

from spotwake_sandbox.simulated.cluster.fleet import pod_path
from support.rig import outcomes, until


@pytest.fixture(scope="module")
def deployed(empty):
    return empty.deploy(nodes=4)


def drained(rig):
    return until(lambda: rig.messages() == {"active": 0, "dead": 0})


@pytest.mark.parametrize("took_effect", [False, True], ids=["just before", "just after"])
def test_a_worker_killed_at_each_write_leaves_the_newest_whole_checkpoint(rig, took_effect):
    writes = {
        "piece": r"PUT /data/{}/000001/checkpoint-000003/[0-9a-f]{{64}}",
        "manifest": r"PUT /data/{}/000001/checkpoint-000003/manifest",
        "commit": r"PUT /records/{}\.json.*000001/checkpoint-000003",
        "result": r'PUT /records/{}\.json.*"state":"succeeded"',
    }
    rig.client.pause()
    counters = {name: rig.counter("--save-every", 25, retries=0) for name in writes}
    held = "|".join(writes[name].format(counter.id) for name, counter in counters.items())
    rig.conditions(hold_blob=held, hold_after=took_effect)
    rig.client.resume()
    counters["result"].until(lambda run: run.checkpoints)
    counters["result"].gate.touch()
    until(lambda: all(each.id in str(rig.inventory()["held"]) for each in counters.values()))
    nodes = [counter.run.attempts[0].node for counter in counters.values()]
    for node in nodes:
        rig.on_vm(node, "DELETE", forceDeletion="true")
    until(lambda: not any(node in rig.gpu_vms() for node in nodes))
    rig.conditions(hold_blob="")

    finishing = counters.pop("result")
    for name, counter in counters.items():
        newest = 3 if name == "commit" and took_effect else 2
        assert counter.training(2).restored.prefix.endswith(f"000001/checkpoint-{newest:06}/")
        run = counter.finish()
        assert (outcomes(run), run.warnings) == (["lost", "succeeded"], [])
    drained(rig)
    assert outcomes(finishing.finish()) == ["lost"] * (not took_effect) + ["succeeded"]


def test_a_damaged_checkpoint_gives_way_to_the_one_before_with_a_warning(rig):
    counter = rig.counter("--save-every", 100, "--hold-at", 210)
    run = counter.until(lambda run: [each.step for each in run.checkpoints] == [100, 200])
    rig.damage(run.checkpoints[-1])
    rig.client.evict(counter.id, notice=False)
    assert counter.training(attempt=2).first_step == 100
    status = rig.spotwake("status", counter.id).stdout
    assert "warning: Skipped the checkpoint of step 200: it is damaged" in status
    counter.finish()


def test_a_worker_believed_dead_changes_nothing_and_stops(rig):
    counter = rig.counter("--save-every", 25)
    first = counter.until(lambda run: run.checkpoints).attempts[0]
    worker, command = rig.processes_of(first)
    worker.suspend()
    rig.kube.delete(pod_path(rig.pod(first.pod)))
    counter.training(attempt=2)
    buried = counter.until(lambda run: all("/000002/" in c.prefix for c in run.checkpoints))

    worker.resume()
    until(lambda: not worker.is_running() and not command.is_running())
    assert "Another worker has taken over" in rig.pod_logs(first.pod)
    run = counter.finish()
    assert run.attempts[0] == buried.attempts[0]
    assert outcomes(run) == ["lost", "succeeded"]
    assert all("/000002/" in each.prefix for each in [*run.checkpoints, run.outputs])
    drained(rig)


def test_a_worker_whose_lock_is_lost_hands_the_run_on(rig):
    counter = rig.counter("--save-every", 25, retries=0)
    counter.training()
    rig.lose_locks()
    counter.training(attempt=2)
    first, second = counter.finish().attempts
    assert first.outcome == "lost"
    assert first.ended <= second.activities["training"]
    drained(rig)


def test_a_second_message_for_a_run_trains_nothing_during_it_or_after(rig):
    counter = rig.counter()
    counter.training()
    rig.send(json.dumps({"run": counter.id}))
    until(lambda: rig.messages()["active"] == 1)
    run = counter.finish()
    rig.send(json.dumps({"run": counter.id}))
    drained(rig)
    assert counter.run == run
    assert outcomes(run) == ["succeeded"]


def test_the_same_id_gives_one_run_and_is_refused_for_another_request(rig):
    submit = ("submit", "-", "--id", "twice")
    both = [rig.spotwake(*submit, stdin="command: echo once").stdout for _ in range(2)]
    assert both == ["twice\n"] * 2
    refused = rig.spotwake(*submit, stdin="command: echo other", code=1)
    assert "belongs to a different request" in refused.stderr
    assert outcomes(rig.finished("twice")) == ["succeeded"]


def test_a_submit_that_cannot_send_leaves_no_queued_run_and_can_be_repeated(rig):
    submit = ("submit", "-", "--id", "unsent")
    rig.conditions(service_bus="down")
    assert "--id unsent" in rig.spotwake(*submit, stdin="command: 'true'", code=1).stderr
    assert "no run unsent" in rig.spotwake("status", "unsent", code=1).stderr
    rig.conditions(service_bus="up")
    rig.spotwake(*submit, stdin="command: 'true'")
    assert rig.finished("unsent").state == "succeeded"


def test_a_submit_killed_after_sending_still_gives_one_run(rig):
    submit = ("submit", "-", "--id", "orphan", "--connection", rig.connection_file)
    rig.conditions(hold_blob="PUT /newest/.*orphan")
    process = rig.start("spotwake", *submit)
    process.stdin.write("command: 'true'")
    process.stdin.close()
    until(lambda: "orphan" in str(rig.inventory()["held"]))
    process.kill()
    process.wait()
    rig.conditions(hold_blob="")
    drained(rig)
    rig.spotwake(*submit, stdin="command: 'true'")
    assert outcomes(rig.client.status("orphan")) == ["succeeded"]
    assert rig.messages()["active"] == 0
