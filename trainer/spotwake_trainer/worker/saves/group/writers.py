"""This module learns from a script's earlier saves which nodes take part in one."""

from datetime import timedelta

from spotwake.model.run import Offer, PastSave, Run
from spotwake_trainer.worker.saves.changes import TIMES_SMALLER

_REMEMBERED_SAVES = 6


def expected(run: Run, offer: Offer, node: int, patience: timedelta) -> list[int]:
    """Return the nodes that wrote the last save in which this node had a part of similar size.

    The list is empty if there was none, or if this part is a late one of the newest save.
    """
    if _late_for(run, {node: offer}, patience):
        return []
    alike = [past for past in run.past_saves if _is_like(past, node, offer.size)]
    return alike[-1].writers if alike else []


def remember(run: Run, offers: dict[int, Offer], patience: timedelta) -> None:
    new = {node: offer for node, offer in offers.items() if offer.written}
    if not new:
        return
    sizes = {node: offer.size for node, offer in new.items()}
    if earlier := _late_for(run, new, patience):
        sizes |= earlier.sizes
    # What a node writes beside another's weights, such as a tokenizer, is no part of the save.
    largest = max(sizes.values())
    sizes = {node: size for node, size in sizes.items() if not is_small(size, largest)}
    at = max(offer.written for offer in new.values() if offer.written)
    others = [
        past
        for past in run.past_saves
        if not any(_is_like(past, node, size) for node, size in sizes.items())
    ]
    latest = PastSave(sizes=sizes, writers=sorted(sizes), at=at)
    run.past_saves = [*others, latest][-_REMEMBERED_SAVES:]


def is_small(size: int, largest: int) -> bool:
    return size * TIMES_SMALLER < largest


def _is_like(past: PastSave, node: int, size: int) -> bool:
    return node in past.sizes and max(size, past.sizes[node]) <= 2 * min(size, past.sizes[node])


def _late_for(run: Run, offers: dict[int, Offer], patience: timedelta) -> PastSave | None:
    """Return the newest save, if it was committed without these parts, which follow it closely."""
    for past in run.past_saves[-1:]:
        is_close = all(each.began and each.began - past.at <= patience for each in offers.values())
        if is_close and offers.keys().isdisjoint(past.writers):
            return past
    return None
