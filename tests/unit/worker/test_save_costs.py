"""The worker works out what saves and heartbeats cost, and spaces them accordingly."""

from datetime import timedelta

import pytest

from spotwake import Run
from spotwake.model.run import now
from spotwake_trainer.resumable.saving.saver import best_interval
from spotwake_trainer.worker.attempt import background
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.reporting import save_costs
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.saves.publish import Upload
from support.memory_blobs import an_attempt, next_claim, runs_with_one
from support.offline import worker_config


def lived(*outcomes):
    end = now()
    span = {"started": end - timedelta(hours=1), "heartbeat": end}
    attempts = [an_attempt(outcome=outcome, **span) for outcome in (*outcomes, "running")]
    return Run(id="run", request=None, attempts=attempts)


def interval(run, requests=100, dollars=1, fits=True):
    return best_interval(0.1, save_costs.hints(run, Upload(1, 0, requests), dollars, fits))


def test_saves_are_rarer_the_more_they_cost_beside_the_node():
    assert interval(lived(), requests=10) < interval(lived()) < interval(lived(), dollars=0.2)


def test_saves_are_rarer_where_each_gb_written_is_charged():
    def price(per_gb):
        return save_costs.hints(lived(), Upload(1, 10**10, 0), 0.5, True, per_gb).price_seconds

    assert (price(None), price(0.04)) == (0, pytest.approx(0.4 / 0.5 * 3600))


def test_saves_are_more_frequent_where_evictions_leave_none():
    noticed, silent = lived(*["evicted"] * 4), lived(*["lost"] * 4)
    assert interval(noticed, fits=False) < interval(silent) < interval(noticed)
    for attempt in noticed.attempts:
        attempt.first_step, attempt.last_step = 0, 9
    assert interval(noticed) == interval(silent)


def test_status_says_what_an_eviction_costs_while_a_checkpoint_cannot_fit_a_notice(tmp_path):
    claim = next_claim(runs_with_one())
    status = StatusReporter(claim, Folders(tmp_path), worker_config(tmp_path))
    status.note_a_checkpoint(Upload(50, 40 * 10**9, 2500), 500)
    status.send()
    status = StatusReporter(claim, Folders(tmp_path), worker_config(tmp_path))  # the next attempt's
    for taken in (1000, 1600):
        status.note_a_checkpoint(Upload(40, 40 * 10**9, 2500), taken)
    status.send()
    (warning,) = claim.run.warnings
    assert "takes 40 s to store (40 GB, uploaded at 1,000 MB/s)" in warning
    assert "about 5 min 40 s of training, and at most 10 min 40 s" in warning
    status.note_a_checkpoint(Upload(2, 2 * 10**9, 120), 2000)
    status.send()
    assert claim.run.warnings == []


def test_steady_training_writes_fewer_heartbeats_and_a_save_all_of_them(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "WATCHED_SECONDS", 0)
    monkeypatch.setattr(background, "_STEADY_PAUSE_SECONDS", 3600)
    claim = next_claim(runs_with_one())
    status = StatusReporter(claim, Folders(tmp_path), worker_config(tmp_path))
    for activity, written in (("training", []), ("saving", ["training", "saving"])):
        status.begin(activity)
        status.send()
        assert list(claim.run.attempts[0].activities) == written
