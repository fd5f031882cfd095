"""The sandbox on a machine that forbids user namespaces."""

import pytest

from spotwake_sandbox.host import bubblewrap
from support.rig import SHORT_TIMERS, outcomes, running_rig


@pytest.mark.slow
def test_where_user_namespaces_are_forbidden_pods_run_as_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(bubblewrap, "why_unusable", lambda: "No permissions to create a namespace")
    with running_rig(tmp_path, SHORT_TIMERS) as rig:
        assert "plain processes" in rig.site.pods_are
        counter = rig.deploy(nodes=2).counter()
        worker, _ = rig.processes_of(counter.training())
        assert worker.parent().name() != "bwrap"
        rig.client.evict(counter.id)
        counter.training(attempt=2)
        assert outcomes(counter.finish()) == ["evicted", "succeeded"]
        counter.assert_no_step_was_redone()
