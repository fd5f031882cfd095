"""Changes of state that the ordinary path does not make."""

from datetime import timedelta

import pytest

from spotwake.model import transitions
from spotwake.model.run import Ending, Snapshot, now
from spotwake_trainer.worker.claim import ReplacedError
from support.memory_blobs import next_claim, runs_with_one
from support.offline import deliver


def test_a_sigterm_from_the_kubelet_for_using_too_much_spends_a_retry():
    runs = runs_with_one(retries=0)
    next_claim(runs).end(Ending("evicted", "evicted (SIGTERM)"))
    assert deliver(runs, cause_of_own_death=lambda _: "too much disk") == ["completed"]
    assert (runs.read("run").state, runs.read("run").reason) == ("failed", "too much disk")


def test_cancel_ends_a_run_whose_worker_has_long_been_silent():
    def cancel(minutes_later):
        at = now() + timedelta(minutes=minutes_later)
        return runs.update("run", lambda run: transitions.cancel(run, at))

    claim = next_claim(runs := runs_with_one())
    assert cancel(0).state == "running"
    assert cancel(5).state == "cancelled"
    with pytest.raises(ReplacedError):
        claim.write()


@pytest.mark.parametrize(("bound", "state"), [(3, "failed"), ("off", "queued")])
def test_a_run_that_is_evicted_again_and_again_without_saving_is_stopped(bound, state):
    def evict(saves=False):
        def train(run):
            run.attempts[-1].activities = {"training": now()}
            if saves:
                saved = Snapshot(prefix=f"data/run/{claim.number}/", manifest_sha256="", size=0)
                transitions.commit_checkpoint(run, saved)

        claim = next_claim(runs)
        claim.end(Ending("evicted"), train)
        return claim.run.state

    runs = runs_with_one(max_unsaved_evictions=bound)
    assert {evict(saves) for saves in (False, False, True, False, False)} == {"queued"}
    assert evict() == state
