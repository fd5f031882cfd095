"""This is what the controller's last whole pass saw, for those who watch the controller."""

from dataclasses import dataclass
from datetime import datetime

from spotwake.scheduling.controller_report import ControllerReport
from spotwake.scheduling.order import Entry


@dataclass(frozen=True)
class LastPass:
    """A last pass has its timestamp, each queue's unfinished runs, and the report that it made."""

    at: datetime
    runs: dict[str, dict[str, Entry]]
    report: ControllerReport
