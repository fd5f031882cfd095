"""This module applies the stack's limits to a request."""

from spotwake.durations import duration
from spotwake.errors import SpotwakeError
from spotwake.model.connection import Offer, StackLimits
from spotwake.model.request import Request


def bounded(request: Request, limits: StackLimits) -> Request:
    """Default `max_runtime` and `max_cost` to the stack's limits, and refuse higher values."""
    bounds = {}
    for key, setting, spell in (
        ("max_runtime", "maxRuntime", duration),
        ("max_cost", "maxCost", "${:,.2f}".format),
    ):
        asked, most = getattr(request, key), getattr(limits, key)
        if asked and most and asked > most:
            raise SpotwakeError(
                f"{key}: the stack allows a run {spell(most)}, and this asks for {spell(asked)}. "
                f"Ask for less, or have `limits.{setting}` raised."
            )
        bounds[key] = asked or most
    return request.model_copy(update=bounds)


def fits(request: Request, offer: Offer, limits: StackLimits) -> bool:
    return not limits.gpus_per_owner or request.nodes * offer.gpus <= limits.gpus_per_owner


def check_the_gpus(request: Request, offer: Offer, limits: StackLimits) -> None:
    if not fits(request, offer, limits):
        raise SpotwakeError(
            f"{'nodes' if request.nodes > 1 else 'gpus'}: the run needs "
            f"{request.nodes * offer.gpus} GPUs, and the stack allows each owner "
            f"{limits.gpus_per_owner} at once. Ask for fewer, or have `limits.gpusPerOwner` raised."
        )
