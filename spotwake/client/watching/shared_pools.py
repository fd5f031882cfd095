"""This module says what a held run waits for when several shapes share pools and spare lanes."""

from spotwake.model.connection import Connection
from spotwake.model.run import Run
from spotwake.scheduling.controller_report import ControllerReport
from spotwake.scheduling.order import entry_of


def sizes_of(run: Run) -> list[str]:
    """Return the sizes that the run may get now. A run in its queue's own lanes has none."""
    return [size] if (size := entry_of(run).size) else run.sizes


def lost_size(run: Run, queue: str, connection: Connection) -> str | None:
    """Return a message if the queue's pools no longer give any size that the run may have."""
    offer, sizes = connection.queues.get(queue), sizes_of(run)
    if not (offer and offer.sizes and sizes) or any(map(offer.key_of, sizes)):
        return None
    return (
        f"the queue no longer has nodes for {' or '.join(sizes)}; have a pool added, or cancel it"
    )


def lack_of_a_lane(run: Run, queue: str, report: ControllerReport) -> str | None:
    has_one = any(each.queue == queue and each.shape in run.shapes for each in report.bindings)
    if not (run.sizes and report.without_a_lane) or (has_one and report.without_a_lane != run.id):
        return None
    return (
        f"waiting for a spare lane, since all {len(report.bindings)} serve other GPUs or images; "
        "the stack's `spareLanes` sets their number"
    )


def lack_of_gpus(
    run: Run, queue: str, connection: Connection, report: ControllerReport
) -> str | None:
    pools = connection.groups_in(queue, sizes_of(run)) & report.kept_for.keys()
    if own := sorted(pool for pool in pools if report.kept_for[pool] == run.id):
        return f"waiting for room in {' or '.join(own)}, and first in line for it"
    if pools:
        return (
            f"waiting for room in {min(pools)}, which goes to {report.kept_for[min(pools)]} first"
        )
    return None
