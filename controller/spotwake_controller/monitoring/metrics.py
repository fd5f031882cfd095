"""This module turns what the controller knows into Prometheus metrics, at each scrape."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from prometheus_client import REGISTRY, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from spotwake.accounting.bill import Purpose
from spotwake.accounting.month import Spend
from spotwake.labels import METRICS_PORT
from spotwake.model.connection import Connection
from spotwake.model.run import now
from spotwake_controller.background.node_sessions import NodeSessions
from spotwake_controller.background.spend import MonthlySpend
from spotwake_controller.reconciler import Controller
from spotwake_controller.views.last_pass import LastPass


@dataclass(eq=False)
class Metrics(Collector):
    """`Metrics` reads only the controller's memory, so a scrape makes no request to Azure."""

    connection: Connection
    controller: Controller
    nodes: NodeSessions
    spend: MonthlySpend

    def collect(self) -> Iterator[GaugeMetricFamily]:
        last, faults = self.controller.last_pass, len(self.controller.reported_faults)
        ended = last.at.timestamp() if last else 0
        yield _gauge("controller_last_pass_timestamp_seconds", "End of the last whole pass.", ended)
        yield _gauge("controller_faults", "Failures in the controller's last report.", faults)
        group_of, pools = self.connection.group_of, self.connection.pools
        most = {group_of(name): pool.max_nodes for name, pool in pools.items()}
        up = Counter(group_of(session.pool) for session in self.nodes.current)
        yield _by("pool", "nodes", "Nodes that are ready.", {pool: up[pool] for pool in most})
        yield _by("pool", "nodes_limit", "The most nodes that runs may have.", most)
        if last:
            yield from _of_the_queues(last)
        if self.spend.latest:
            yield from _of_the_month(self.spend.latest)


def serve(metrics: Metrics, address: str) -> None:
    """Serve these metrics, and the Prometheus client's process metrics, from a thread."""
    REGISTRY.register(metrics)
    start_http_server(METRICS_PORT, address)


def _of_the_queues(last: LastPass) -> Iterator[GaugeMetricFamily]:
    at, report = now(), last.report
    waits = {
        queue: [(at - e.since).total_seconds() for e in runs.values() if not (e.pod or e.awaits)]
        for queue, runs in last.runs.items()
    }
    running = {q: sum(bool(entry.pod) for entry in runs.values()) for q, runs in last.runs.items()}
    counts = {queue: len(own) for queue, own in waits.items()}
    longest = {queue: max(own, default=0) for queue, own in waits.items()}
    held = {lane: int(lane in report.auto_pauses) for lane in report.slots}
    yield _by("queue", "runs_running", "Runs that have an attempt under way.", running)
    yield _by("queue", "runs_waiting", "Runs that wait for a node.", counts)
    yield _by("queue", "longest_wait_seconds", "The longest wait among those runs.", longest)
    yield _by("lane", "lane_held", "1 while paused because no worker can start.", held)
    yield _gauge("runs_over_limit", "Runs held by gpusPerOwner.", len(report.over_the_limit))


def _of_the_month(spend: Spend) -> Iterator[GaugeMetricFamily]:
    # These are gauges, since they fall when a run is deleted, and begin anew each month.
    spent = {purpose: spend.by_purpose.get(purpose, 0) for purpose in get_args(Purpose)}
    yield _by("purpose", "month_spend_dollars", "The month's estimated cost.", spent)
    yield _gauge("month_saved_dollars", "The month's saving against on demand.", spend.saved)
    yield _gauge("month_evictions", "The month's attempts that lost a node.", spend.evictions)
    yield _gauge(
        "month_redone_seconds", "The month's training that was lost.", spend.redone_seconds
    )


def _gauge(name: str, text: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"spotwake_{name}", text, value)


def _by(label: str, name: str, text: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"spotwake_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
