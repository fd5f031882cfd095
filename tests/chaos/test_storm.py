"""The judge of `make chaos` sees what it is there to see."""

from datetime import timedelta

from chaos.storm import had_two_writers, was_charged_unfairly
from spotwake.model.run import Snapshot
from spotwake.model.transitions import Ending
from support.memory_blobs import next_claim, runs_with_one


def test_the_judge_sees_a_checkpoint_from_a_replaced_worker():
    runs = runs_with_one()
    next_claim(runs)
    run = next_claim(runs).run
    assert not had_two_writers(run)
    late = run.attempts[0].heartbeat + timedelta(seconds=1)
    run.checkpoints = [Snapshot(prefix="data/run/000001/", manifest_sha256="", size=0, taken=late)]
    assert had_two_writers(run)


def test_the_judge_sees_an_eviction_that_was_charged_as_a_failure():
    runs = runs_with_one()
    for outcome in ("evicted", "failed"):
        next_claim(runs).end(Ending(outcome))
    assert not was_charged_unfairly(runs.read("run"), {("run", 2)})
    assert was_charged_unfairly(runs.read("run"), {("run", 1)})
