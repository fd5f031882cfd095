"""Runs of several nodes, from `submit` through the controller and KEDA to real ranks."""

import uuid
from pathlib import Path

import pytest

from chaos import sharded_model
from support.rig import HOURLY, outcomes
from support.waiting import until

pytestmark = pytest.mark.slow
EPOCHS = 12


@pytest.fixture(scope="module")
def deployed(empty):
    with empty.settings() as settings:
        settings["pools"]["gpupool"] |= {"pricePerHour": HOURLY, "onDemandPerHour": 5 * HOURLY}
    return empty.deploy(nodes=4, maxParallel=3)


def vms(attempt):
    return [member.node for member in attempt.members]


@pytest.mark.timeout(1500)
def test_fsdp_on_two_nodes_ends_bit_identical_after_evictions_with_and_without_notice(
    rig, tmp_path
):
    def status():
        return rig.client.status(run_id)

    def training(after=0):
        """Wait for a later attempt than that one to have committed a checkpoint."""

        def has_saved():
            run = status()
            assert not run.finished, run.reason
            is_new = len(run.attempts) > after and run.checkpoints and run.state == "running"
            return is_new and run.checkpoints[-1].attempt == len(run.attempts) and run.attempts[-1]

        return until(has_saved, 300)

    rig.conditions(notice_seconds=30, gpu="hidden")
    script, hurry = rig.share(Path(sharded_model.__file__)), rig.site.shared / uuid.uuid4().hex
    command = f"torchrun {script} 1 {EPOCHS} {hurry}"
    run_id = rig.submit(command, nodes=2, retries=0, env=sharded_model.ON_LOOPBACK)

    first = training()
    rig.spotwake("evict", run_id, "--node", "0")
    second = training(first.number)
    # Node 1 has heard of its neighbour's event too, and stays.
    assert vms(second)[1] == vms(first)[1] and vms(second)[0] not in vms(first)
    assert (status().steps_redone, status().warnings) == (0, [])

    # One dies without notice, and the other is evicted while it waits for a replacement.
    rig.conditions(spot_shortage=True)
    rig.spotwake("evict", run_id, "--without-notice")
    until(lambda: status().state == "queued")
    assert "has 1 of its 2 nodes" in rig.spotwake("status", run_id).stdout
    rig.spotwake("evict", run_id, "--node", "0")
    until(lambda: vms(second)[0] not in [seat.node for seat in status().seats])
    rig.conditions(spot_shortage=False)
    training(second.number)

    hurry.touch()
    run = rig.finished(run_id, 300)
    assert run.state == "succeeded", rig.log(run_id)
    assert rig.output(run_id)["weights"] == sharded_model.uninterrupted(1, EPOCHS, tmp_path / "a")
    assert "[node 1] " in rig.spotwake("logs", run_id).stdout
    seconds = 2 * sum(each.seconds for each in run.attempts) + run.waits[0].seconds
    assert rig.client.report(run_id).cost == pytest.approx(HOURLY * seconds / 3600, rel=0.02)
    until(lambda: rig.messages()["active"] == 0 and not rig.pods("Running"))


def test_a_group_whose_nodes_are_all_evicted_goes_on_with_new_ones(rig):
    run_id = rig.submit('echo began; [ "$SPOTWAKE_ATTEMPT" = 2 ] || sleep 600', nodes=2, retries=0)
    until(lambda: rig.log(run_id).count("began\n") == 2)
    rig.spotwake("evict", run_id, "--all")
    run = rig.finished(run_id)
    assert outcomes(run) == ["evicted", "succeeded"]
    assert not set(vms(run.attempts[0])) & set(vms(run.attempts[1]))


def test_more_nodes_than_the_queue_may_run_are_refused(rig):
    refused = rig.spotwake("submit", "-", stdin="command: torchrun a.py\nnodes: 4", code=1)
    assert "nodes" in refused.stderr and "3" in refused.stderr


def test_nodes_that_wait_in_vain_are_given_back_and_asked_for_again(rig):
    rig.empty_pools()
    rig.conditions(spot_quota=18, minute_seconds=1)  # the cores of one node
    run_id = rig.submit("true", nodes=2, hold_nodes=10)
    until(lambda: rig.client.status(run_id).given_back)
    assert "gave them back" in rig.spotwake("status", run_id).stdout
    until(lambda: rig.messages()["active"] == 0)
    rig.conditions(spot_quota=10_000)
    run = rig.finished(run_id, 300)
    assert outcomes(run) == ["succeeded"] and run.waits[0].seconds >= 10
