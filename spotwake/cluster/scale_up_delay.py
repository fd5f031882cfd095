"""This module says how long the autoscaler waits before it brings a node for a worker's pod."""

from spotwake.cluster.objects import Json
from spotwake.labels import SCALE_UP_DELAY

# The autoscaler waits this long for any pod that asks for a GPU, and meanwhile adds no node for
# other pods either. With the annotation, it does serve a placeholder.
_FOR_A_GPU_SECONDS = 30
FOR_THE_CONTROLLER_SECONDS = 90
"""A pod waits this long for the controller's word, and then asks for a node by itself."""


def usual(needs_a_gpu: bool) -> int:
    return _FOR_A_GPU_SECONDS * needs_a_gpu


def at_first(needs_a_gpu: bool, has_a_limited_pool: bool) -> int:
    """Return a new pod's delay. The controller shortens it once it has seen that there is room."""
    return FOR_THE_CONTROLLER_SECONDS if has_a_limited_pool else usual(needs_a_gpu)


def annotation(seconds: int) -> dict[str, str]:
    return {SCALE_UP_DELAY: f"{seconds}s"}


def of(pod: Json) -> int:
    return int(pod["metadata"].get("annotations", {}).get(SCALE_UP_DELAY, "0s").removesuffix("s"))
