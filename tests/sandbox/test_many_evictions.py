"""Evictions are not failures, however many there are."""

from support.rig import outcomes, until


def test_fifteen_evictions_spend_no_retry_and_meet_no_back_off(empty):
    def stored():
        return {name.rpartition("/")[0] for name in rig.store.names(f"data/{counter.id}/")}

    rig = empty.deploy(nodes=6)
    rig.conditions(drain=False, boot_seconds=0)
    counter = rig.counter(retries=0)
    for number in range(1, 16):
        rig.cordon(counter.training(number).node)
        rig.client.evict(counter.id)
    counter.training(16)
    until(lambda: len(stored()) == 2)
    run = counter.finish()
    assert outcomes(run) == ["evicted"] * 15 + ["succeeded"]
    assert run.steps_redone == 0
    # Kubernetes delays only a Job's later pods, and each attempt had a Job of its own.
    assert len({attempt.pod.rpartition("-")[0] for attempt in run.attempts}) == 16
    assert len(stored()) == 3  # two checkpoints and the outputs
