"""These tests check when the controller deletes old runs."""

from types import SimpleNamespace

import pytest
from azure.core.exceptions import ServiceRequestError

from spotwake.storage import deletion
from spotwake_controller.background import retention

DAY = 86400


@pytest.mark.parametrize(("days", "seconds"), [(30, 3600), (0.01, 864), (1e-9, 10)])
def test_it_looks_hourly_or_as_often_as_runs_expire(hooked, days, seconds):
    assert retention.task(hooked.runs, days, False).run_once() == seconds


def test_a_run_is_deleted_after_its_days_and_that_is_logged(hooked, caplog):
    caplog.set_level("INFO")
    task = retention.task(hooked.runs, 2, has_a_webhook=False)
    hooked.cancel(hooked.submit("run"))
    for is_gone in (False, True):
        hooked.clock.advance(1.1 * DAY)
        task.run_once()
        assert (hooked.runs.is_gone("run"), task.faults) == (is_gone, [])
    assert "Deleted run for retentionDays" in caplog.text


@pytest.mark.parametrize("until", ["it is told", "a week is over"])
def test_a_run_is_kept_for_the_webhook(hooked, until):
    task = retention.task(hooked.runs, 1, has_a_webhook=True)
    hooked.run_for(5)
    hooked.cancel(hooked.submit("run"))
    hooked.clock.advance(7.5 * DAY)
    task.run_once()
    assert not hooked.runs.is_gone("run")
    hooked.run_for(5) if until == "it is told" else hooked.clock.advance(DAY)
    task.run_once()
    assert hooked.runs.is_gone("run")


def test_a_failure_and_a_warning_stay_in_the_report_until_a_better_execution(hooked, monkeypatch):
    def fail(*_):
        raise ServiceRequestError("no route")

    def outcome(*warnings):
        return lambda *_: SimpleNamespace(runs=[], freed=0, warnings=warnings)

    task = retention.task(hooked.runs, 30, has_a_webhook=False)
    hooked.tasks[:] = [task]
    for expire, pause, faults in [
        (fail, 30, ["it cannot delete old runs: no route"]),
        (outcome("x is damaged"), 3600, ["in deleting old runs: x is damaged"]),
        (outcome(), 3600, []),
    ]:
        monkeypatch.setattr(deletion, "expire", expire)
        assert task.run_once() == pause
        for _ in range(2):
            hooked.controller.reconcile()
            hooked.clock.advance(60)
            assert hooked.faults() == faults
