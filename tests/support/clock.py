"""This clock moves only when it is told to."""

from datetime import timedelta
from types import SimpleNamespace

from spotwake.model import run as run_module


class Clock:
    def __init__(self):
        self.at = run_module.now()

    def install(self, monkeypatch):
        monkeypatch.setattr(run_module, "datetime", SimpleNamespace(now=lambda _: self.at))
        return self

    def advance(self, seconds):
        self.at += timedelta(seconds=seconds)
