"""What the stack's `webhook` and `retentionDays` add to the controller's work."""

import os
from pathlib import Path

from spotwake import pod_environment
from spotwake.model.connection import Connection
from spotwake.storage.records.runs import Runs
from spotwake_controller.background import retention
from spotwake_controller.background.periodic import PeriodicTask
from spotwake_controller.notifying.announcer import PAUSE_SECONDS, Announcer
from spotwake_controller.notifying.receiver import Receiver


def tasks_for(connection: Connection, runs: Runs) -> tuple[list[PeriodicTask], Announcer | None]:
    tasks, announcer = [], None
    if file := os.environ.get(pod_environment.WEBHOOK_FILE):
        receiver = Receiver(Path(file).read_text("utf-8"), connection.cluster.namespace)
        announcer = Announcer(runs, receiver)
        tasks.append(PeriodicTask("tell the webhook", announcer.poll, PAUSE_SECONDS))
    if days := connection.retention_days:
        tasks.append(retention.task(runs, days, has_a_webhook=announcer is not None))
    return tasks, announcer
