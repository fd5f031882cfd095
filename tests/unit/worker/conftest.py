import ctypes

import psutil
import pytest

from spotwake_trainer.worker.process import tree


@pytest.fixture(autouse=True)
def _as_if_alone_in_a_container(monkeypatch):
    """The worker ends all its descendants, and this process may have a sandbox among its own."""
    earlier, processes = {child.pid for child in psutil.Process().children()}, tree._processes
    monkeypatch.setattr(tree, "_processes", lambda: (p for p in processes() if p[0] not in earlier))
    yield
    ctypes.CDLL(None).prctl(tree._PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
