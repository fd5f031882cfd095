"""This module matches a request's `gpus` and `image` with what its queue can give."""

import logging

from azure.core.credentials import TokenCredential

from spotwake.client.submitting import limits, registries
from spotwake.errors import SpotwakeError
from spotwake.model.connection import Connection, Offer, QueueOffer
from spotwake.model.fields import images
from spotwake.model.fields.gpus import count_in
from spotwake.model.lanes.binding import OWN_SIZE
from spotwake.model.request import Request
from spotwake.validation import some_of

log = logging.getLogger(__name__)


def sizes_for(connection: Connection, request: Request, name: str) -> list[str]:
    """Return the sizes that the run may have, best first, or [] without `gpus` and `image`."""
    if not (request.gpus or request.image):
        return []
    queue, key = connection.queues[name], "gpus" if request.gpus else "image"
    if not (queue.sizes and connection.spare_lanes.count):
        raise SpotwakeError(
            f"{key}: the stack has no spare lanes, which a run needs to name its own. Have "
            "`spareLanes` raised in the stack."
        )
    _check_the_image(connection, request)
    matched = {choice: queue.key_of(choice) for choice in request.gpus or [OWN_SIZE]}
    sizes = list(dict.fromkeys(filter(None, matched.values())))
    if lacking := " or ".join(choice for choice, size in matched.items() if not size):
        problem = f"gpus: the queue {name} has no node for `{lacking}`. It has {_listed(queue)}"
        if not sizes:
            raise SpotwakeError(f"{problem}.{_elsewhere(connection, request)}")
        log.warning("%s.", problem)
    # If no size has enough nodes, the first is kept, so that later checks refuse it with a reason.
    sizes = [s for s in sizes if limits.fits(request, queue.sizes[s], connection.limits)] or sizes
    return [size for size in sizes if _serves(queue.sizes[size], request)] or sizes[:1]


def pinned(image: str, credential: TokenCredential) -> str:
    """Return the image by its digest, so that every attempt gets the same even if its tag moves."""
    named = images.reference(image)
    return f"{named.name}@{named.digest or registries.digest_of(named, credential)}"


def _serves(offer: Offer, request: Request) -> bool:
    has_a_fallback = not request.deadline or (offer.on_demand_workers or 0) >= request.nodes
    return has_a_fallback and (offer.workers or 0) >= request.nodes


def _listed(queue: QueueOffer) -> str:
    most = {size.partition(":")[0]: count_in(size) for size in queue.sizes if ":" in size}
    said = [f"{model}:1" + (f" to {model}:{n}" if n > 1 else "") for model, n in most.items()]
    return ", ".join(said + ["0 for a node without GPUs"] * ("0" in queue.sizes))


def _elsewhere(connection: Connection, request: Request) -> str:
    others = [
        name
        for name, queue in connection.queues.items()
        if any(queue.key_of(choice) for choice in request.gpus or [])
    ]
    if others:
        return f" Name a queue that gives it: {some_of(others)}."
    return " Ask for one of those, or have a pool added to the queue."


def _check_the_image(connection: Connection, request: Request) -> None:
    allowed = connection.allowed_images
    if not request.image or allowed is None:
        return
    if not images.is_admitted(image := images.reference(request.image), allowed):
        places = f"only images in {some_of(allowed)}" if allowed else "no image but a queue's own"
        raise SpotwakeError(
            f"image: the stack admits {places}, and this is {image.name}. Push it there, or have "
            "its place added to `allowedImages`."
        )
