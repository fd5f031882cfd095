import pytest

from spotwake.azure import retry


@pytest.fixture(autouse=True)
def _short_pauses_between_retries(monkeypatch):
    monkeypatch.setattr(retry, "_LONGEST_PAUSE_SECONDS", 0.001)
