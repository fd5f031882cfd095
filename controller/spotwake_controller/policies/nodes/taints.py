"""This policy removes a worker's taint once its node has restarted, or was never evicted."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from spotwake.cluster import objects
from spotwake.labels import BAD_GPU_TAINT, EVICTION_TAINT, WARNING_SECONDS
from spotwake_controller.policies.actions import LiftTaint
from spotwake_controller.views.nodes import NodesView

# A kubelet that is heard this long after its node's taint has outlived the eviction.
_OUTLIVED = {
    "NoSchedule": timedelta(minutes=3),
    "PreferNoSchedule": timedelta(seconds=WARNING_SECONDS),
}


def decide(view: NodesView) -> Iterator[LiftTaint]:
    for name in filter(view.is_up, view.nodes):
        node = view.nodes[name]
        for key in (BAD_GPU_TAINT, EVICTION_TAINT):
            if "timeAdded" not in (taint := objects.taint(node, key)):
                continue
            added = datetime.fromisoformat(taint["timeAdded"])
            # Azure places a parked VM anew when it starts, and the next worker tests the GPU.
            has_restarted = objects.ready_since(node) > added
            longest = _OUTLIVED.get(taint["effect"]) if key == EVICTION_TAINT else None
            if has_restarted or (longest and view.leases.get(name, added) - added > longest):
                yield LiftTaint(name, key)
