"""The stack's `webhook` and `retentionDays` settings each add a periodic task to the controller."""

import os
from pathlib import Path

from spotwake import pod_environment
from spotwake.model.connection import Connection
from spotwake.storage.records.runs import Runs
from spotwake_controller.background import retention
from spotwake_controller.background.periodic import PeriodicTask
from spotwake_controller.notifying.notifier import PAUSE_SECONDS, Notifier
from spotwake_controller.notifying.receiver import Receiver


def tasks_for(connection: Connection, runs: Runs) -> tuple[list[PeriodicTask], Notifier | None]:
    tasks, notifier = [], None
    if file := os.environ.get(pod_environment.WEBHOOK_FILE):
        receiver = Receiver(Path(file).read_text("utf-8"), connection.cluster.namespace)
        notifier = Notifier(runs, receiver)
        tasks.append(PeriodicTask("tell the webhook", notifier.poll, PAUSE_SECONDS))
    if days := connection.retention_days:
        tasks.append(retention.task(runs, days, has_a_webhook=notifier is not None))
    return tasks, notifier
