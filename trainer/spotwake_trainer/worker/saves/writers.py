"""This module learns from a script's earlier saves which nodes take part in one."""

import re
from collections.abc import Collection, Iterable
from datetime import timedelta

from spotwake.model.run import Offer, PastSave, Run
from spotwake_trainer.worker.saves.detection import file_kinds

BEST = ["best"]
"""A save that has only the best model so far has these kinds."""

_MOST_KINDS = 4
_REMEMBERED_SAVES = 6


def kinds_of(new: Collection[str]) -> list[str]:
    """Return what tells this sort of save from others: its files' names, without their numbers."""
    if not (regular := [name for name in new if not file_kinds.is_best(name)]):
        return BEST
    telling = list(filter(file_kinds.is_weights, regular)) or regular
    return sorted({re.sub(r"\d+", "0", name.rpartition("/")[2]) for name in telling})[:_MOST_KINDS]


def expected(run: Run, offer: Offer, node: int, patience: timedelta) -> list[int]:
    """Return the nodes that wrote the last save of this sort, or none if it is the first."""
    if _late_for(run, {node: offer}, patience):
        return []
    alike = [past for past in run.past_saves if set(past.kinds) & set(offer.kinds)]
    return alike[-1].writers if alike else []


def remember(run: Run, offers: dict[int, Offer], patience: timedelta) -> None:
    new = {node: offer for node, offer in offers.items() if offer.written}
    # What else a node has written beside another's weights, such as a tokenizer, is no part of it.
    new = {node: offer for node, offer in new.items() if _has_weights(offer.kinds)} or new
    if not new:
        return
    kinds, nodes = {kind for offer in new.values() for kind in offer.kinds}, set(new)
    if earlier := _late_for(run, new, patience):
        kinds, nodes = kinds | set(earlier.kinds), nodes | set(earlier.writers)
    at = max(offer.written for offer in new.values() if offer.written)
    others = [past for past in run.past_saves if not kinds & set(past.kinds)]
    latest = PastSave(kinds=sorted(kinds), writers=sorted(nodes), at=at)
    run.past_saves = [*others, latest][-_REMEMBERED_SAVES:]


def _late_for(run: Run, offers: dict[int, Offer], patience: timedelta) -> PastSave | None:
    """Return the newest save, if it was committed without these parts, which follow it closely."""
    for past in run.past_saves[-1:]:
        is_close = all(each.began and each.began - past.at <= patience for each in offers.values())
        is_alike = all((each.kinds == BEST) == (past.kinds == BEST) for each in offers.values())
        if is_close and is_alike and offers.keys().isdisjoint(past.writers):
            return past
    return None


def _has_weights(kinds: Iterable[str]) -> bool:
    return any(map(file_kinds.is_weights, kinds))
