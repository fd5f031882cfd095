"""This module installs the controller's libraries, and only then imports and starts it."""

import faulthandler
import logging
import os
import signal
import sys
import threading
import time
from functools import partial
from typing import NoReturn

from spotwake import pod_environment, self_install

_HUNG_SECONDS = 300
_CANCELLATIONS_SECONDS = 10
_SPEND_PERIODS = 5


def main() -> NoReturn:
    logging.basicConfig(format="%(asctime)s spotwake: %(message)s", stream=sys.stdout)
    for package in ("spotwake", "spotwake_controller"):
        logging.getLogger(package).setLevel(logging.INFO)
    logging.getLogger("azure").setLevel(logging.CRITICAL)
    # Its warnings quote addresses, and the webhook's is a secret.
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)
    # Process 1 would ignore the signal. The controller has nothing to clean up.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    self_install.use_bundled_libraries()
    if not self_install.provide("spotwake_controller/requirements.txt"):
        sys.exit(1)
    _run()


def _run() -> NoReturn:
    from spotwake.azure import service_bus
    from spotwake.azure.credentials import sign_in
    from spotwake.azure.resource_manager import ResourceManager
    from spotwake.model.connection import Connection
    from spotwake.model.formats import versions
    from spotwake.storage.blobs import open_container
    from spotwake.storage.records.runs import Runs
    from spotwake_controller import options
    from spotwake_controller.background import repairs
    from spotwake_controller.background.node_sessions import NodeSessions
    from spotwake_controller.background.periodic import PeriodicTask
    from spotwake_controller.background.spend import MonthlySpend
    from spotwake_controller.kubernetes import Kubernetes
    from spotwake_controller.monitoring import alarms
    from spotwake_controller.monitoring.metrics import Metrics, serve
    from spotwake_controller.reconciler import Controller
    from spotwake_controller.views.stack import Supply

    platform = os.environ[pod_environment.PLATFORM]
    connection = versions.parse(Connection, platform, pod_environment.PLATFORM)
    credential = sign_in()
    arm = ResourceManager(connection.cluster.resource_manager, credential)
    blobs = open_container(connection.container_url, credential)
    runs = Runs(blobs)
    tasks, notifier = options.tasks_for(connection, runs)
    cancelling = partial(repairs.record_cancellations, runs)
    tasks.append(PeriodicTask("record cancellations", cancelling, _CANCELLATIONS_SECONDS))
    period, namespace = connection.timers.controller.thorough_seconds, connection.cluster.namespace
    nodes = NodeSessions(Kubernetes(namespace), blobs, connection.pools)
    spend = MonthlySpend(runs, connection)
    tasks.append(PeriodicTask("record the nodes' time", nodes.record, period))
    tasks.append(PeriodicTask("add up the month's spend", spend.add_up, _SPEND_PERIODS * period))
    open_bus = partial(service_bus.open_bus, connection.service_bus, credential)
    # The repair runs outside the passes, since it takes longer as more runs are stored.
    threading.Thread(
        target=repairs.repair_forever, args=[blobs, bool(notifier)], daemon=True
    ).start()
    controller = Controller(
        Kubernetes(namespace),
        runs,
        open_bus,
        partial(service_bus.count_messages, arm, connection.service_bus_id),
        connection.lanes,
        tasks,
        notifier,
        connection.timers,
        Supply.of(connection),
    )
    if os.environ.get(pod_environment.ALARMS):
        tending = partial(alarms.tend, open_bus, lambda: controller.last_pass, period)
        tasks.append(PeriodicTask("tend the alarms", tending, period))
    for task in tasks:
        task.start()
    serve(Metrics(connection, controller, nodes, spend), os.environ[pod_environment.POD_IP])
    while True:
        # A pass that hangs ends the process, and Kubernetes starts another.
        faulthandler.dump_traceback_later(_HUNG_SECONDS, exit=True)
        next_pass = time.monotonic() + connection.timers.controller.round_seconds
        controller.reconcile()
        time.sleep(max(0, next_pass - time.monotonic()))
