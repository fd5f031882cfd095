"""This policy has the images of a pool's queues pulled on that pool's spare nodes.

It only has a node started and the image pulled. The autoscaler then parks that node, like any other
that is idle.
"""

from collections.abc import Iterator
from contextlib import suppress

from spotwake.cluster import objects
from spotwake.cluster.objects import Json
from spotwake.labels import SPARE_LABEL
from spotwake.model.fields.images import reference
from spotwake_controller.policies.actions import StartPlaceholder
from spotwake_controller.policies.nodes.names import job_name
from spotwake_controller.views.lane import Job
from spotwake_controller.views.nodes import NodesView


def wanted(view: NodesView) -> Iterator[StartPlaceholder]:
    """Yield each pool's next placeholder, unless it has one or a run there waits for a node."""
    for pool in (name for name, offer in view.pools.items() if offer.spare_nodes):
        own = [job for job in view.placeholders if pool_of(job) == pool]
        if _is_needed_by_a_run(pool, view) or any(job.is_open for job in own):
            continue
        # A failed Job stays for some hours, and holds off further tries for that long.
        images = _images(pool, view) - {_image_of(job) for job in own if job.has_failed}
        done = {job.name for job in own}
        steps = filter(None, (_next_step(pool, image, view) for image in sorted(images)))
        if step := next((each for each in steps if each.job not in done), None):
            yield step


def is_still_wanted(job: Job, view: NodesView) -> bool:
    pool = pool_of(job)
    has_spares = pool in view.pools and view.pools[pool].spare_nodes > 0
    return has_spares and _image_of(job) in _images(pool, view)


def pool_of(job: Job) -> str:
    """Return the pool whose spare a placeholder warms, which is empty for a replacement."""
    return str(job.raw["metadata"]["labels"].get(SPARE_LABEL, ""))


def _is_needed_by_a_run(pool: str, view: NodesView) -> bool:
    """Return whether a waiting worker could get the pool's next node.

    In a full pool, that node is marked as surplus before it offers its GPUs. One without GPUs can
    be taken sooner than that.
    """
    is_full = view.room.get(view.group_of(pool)) == 0 and view.pools[pool].gpus
    return not is_full and any(pool in e.pools and e.waiting_pods for e in view.lanes.values())


def _images(pool: str, view: NodesView) -> set[str]:
    """Return the present images of the queues with runs in the pool, or in its other parts."""
    parts = view.parts_of(pool)
    queues = {
        lane.binding.queue if lane.binding else name
        for name, lane in view.lanes.items()
        if not objects.is_paused(lane.scaled_job)
        for seat in lane.seats.values()
        if seat.node in view.nodes and view.pool_of(seat.node) in parts
    }
    return {view.lanes[name].image for name in queues & view.lanes.keys()}


def _next_step(pool: str, image: str, view: NodesView) -> StartPlaceholder | None:
    """Return a placeholder that pulls the image on one more spare node, if the pool needs that.

    Nobody can choose which parked node the autoscaler starts. So it may start one that has the
    image, which the next step then avoids.
    """
    offer = view.pools[pool]
    spares = view.unused(pool)[: offer.spare_nodes]
    cold = [node for node in spares if not _has_pulled(view.nodes[node], image)]
    up = sorted(node for node in view.nodes if view.pool_of(node) == pool and view.is_up(node))
    avoid = [node for node in up if node not in cold]
    if (len(spares) == offer.spare_nodes and not cold) or len(avoid) >= offer.max_count:
        return None
    # A refusal would put the pool into a backoff, which a run would then have to wait out.
    if not cold and (pool in view.at_their_quota or view.is_losing_a_node(pool)):
        return None
    job, why = job_name("spare", pool, image, avoid, cold), f"{pool} lacks a spare node"
    return StartPlaceholder(job, image, (pool,), tuple(avoid), why, warms_a_spare=True)


def _has_pulled(node: Json, image: str) -> bool:
    """Return whether the kubelet lists the image. A parked node keeps its last list."""
    for name in (n for each in node["status"].get("images", []) for n in each.get("names", [])):
        with suppress(ValueError):  # a runtime also lists images that have lost their names
            listed, asked = reference(name), reference(image)
            is_the_version = listed.digest == asked.digest and (
                asked.digest or listed.tag == asked.tag
            )
            if listed.name == asked.name and is_the_version:
                return True
    return False


def _image_of(job: Job) -> str:
    return str(job.raw["spec"]["template"]["spec"]["containers"][0]["image"])
