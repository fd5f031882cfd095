"""This policy keeps the scheduler from giving workers more of a pool's nodes than `maxNodes`."""

from collections.abc import Iterator

from spotwake.cluster import objects
from spotwake.labels import SURPLUS_TAINT
from spotwake_controller.policies.actions import LiftTaint, MarkSurplus
from spotwake_controller.views.nodes import NodesView


def decide(view: NodesView) -> Iterator[MarkSurplus | LiftTaint]:
    marked = {name for name, node in view.nodes.items() if objects.taint(node, SURPLUS_TAINT)}
    surplus = set(_surplus_nodes(view, marked))
    yield from map(MarkSurplus, sorted(surplus - marked))
    yield from (LiftTaint(node, SURPLUS_TAINT) for node in sorted(marked - surplus))


def _surplus_nodes(view: NodesView, marked: set[str]) -> Iterator[str]:
    """Yield the idle nodes beyond those that their pool has room for, which are its readiest."""

    def readiness(node: str) -> tuple[bool, ...]:
        offers_gpus = objects.gpus_offered(view.nodes[node]) > 0
        # Two equal nodes must not swap places, or a worker could reach each in its turn.
        return view.usable_gpus(node) > 0, view.is_up(node), offers_gpus, node not in marked

    room = dict(view.room)
    for node in sorted(
        sorted(view.nodes.keys() - view.workers.keys()), key=readiness, reverse=True
    ):
        # A parked node is marked only while it may be starting. If the controller stopped, the
        # mark would stay, and the autoscaler would start that node for a worker in vain.
        may_come = view.is_up(node) or view.has_a_waiting_placeholder
        if may_come and (group := view.group_of(view.pool_of(node))) in room:
            # An eviction can be called off, after another node has taken this one's place.
            if view.is_evicted(node) or not room[group]:
                yield node
            else:
                room[group] -= 1
