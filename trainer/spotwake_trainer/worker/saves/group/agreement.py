"""This module decides when the parts that the nodes have uploaded are one save.

Parts that were written at the same time, or on a request to stop, belong together at once. If a
node finished up to a minute earlier, it must then write nothing for as long as that gap, since a
node that was a save behind would write again. A node that took no part in the last save is waited
for briefly. One that did may be hanging in this save, so it is left out only after a minute, and
once the others have begun their next.
"""

import math
from datetime import datetime, timedelta

from spotwake.model import transitions
from spotwake.model.group import members
from spotwake.model.run import Offer, Run, Snapshot, Turn
from spotwake_trainer.worker.saves.group import writers

# A node that is expected to write is waited for this many times as long as one that is not.
_PATIENCE = 12


def base_of(run: Run) -> Snapshot | None:
    """Return the checkpoint that the open attempt's newly uploaded parts build on."""
    attempt, newest = run.attempts[-1], run.checkpoints[-1] if run.checkpoints else None
    return newest if newest and newest.attempt == attempt.number else attempt.restored


def quiet_needed_until(run: Run, quiet_seconds: float) -> datetime | None:
    """Return the moment up to which nodes must report `quiet_until`, or None with no open save."""
    offers = (turn.offer for turn in members.turns_of(run))
    written = [offer.written for offer in offers if offer and offer.written]
    return max(written) + _patience(quiet_seconds) if written else None


def settle(run: Run, quiet_seconds: float) -> None:
    """Commit the nodes' uploaded parts as a checkpoint, if they form one save.

    If they never will, mark them as replaceable.
    """
    _commit_the_helpers_earlier_save(run, turns := members.turns_of(run))
    base = base_of(run)
    offers = {node: turn.offer for node, turn in enumerate(turns) if turn.offer}
    if not offers:
        return
    parts = (base.parts if base else {}) | {node: offer.part for node, offer in offers.items()}
    outcomes = {turn.verdict.outcome if turn.verdict else None for turn in turns}
    if outcomes == {"succeeded"} and not any(turn.has_moved_on for turn in turns):
        lagging = []
    elif _must_wait_for_a_save(offers, base):
        return
    else:
        lagging = _lagging(run, turns, parts, base, quiet_seconds)
    if not lagging:
        whole = _whole(parts, offers)
        if outcomes == {"succeeded"} or not _is_behind(run, whole):
            transitions.commit_checkpoint(run, whole)
        writers.remember(run, offers, _patience(quiet_seconds))
        for turn in turns:
            turn.offer = turn.earlier_offer = None
    elif any(_is_overtaken(turns[node]) for node in lagging):
        # All parts are replaced together, or nodes that upload slower than they save never match.
        for offer in offers.values():
            offer.is_spent = True


def _is_behind(run: Run, checkpoint: Snapshot) -> bool:
    """Return whether the command ignored its save, and this checkpoint has less training."""
    furthest = run.checkpoints[-1].trained_seconds if run.checkpoints else 0
    return run.attempts[-1].ignored_the_checkpoint and checkpoint.trained_seconds < furthest


def _commit_the_helpers_earlier_save(run: Run, turns: list[Turn]) -> None:
    """Commit the helper's previous save, if some nodes have already uploaded the one after it."""
    offers = dict(enumerate(filter(None, (turn.earlier_offer or turn.offer for turn in turns))))
    is_one_save = len({offer.part.helper_save for offer in offers.values()}) == 1
    if any(turn.earlier_offer for turn in turns) and len(offers) == len(turns) and is_one_save:
        parts = {node: offer.part for node, offer in offers.items()}
        transitions.commit_checkpoint(run, _whole(parts, offers))
        for turn in turns:
            turn.offer, turn.earlier_offer = turn.earlier_offer and turn.offer, None


def _patience(quiet_seconds: float) -> timedelta:
    return timedelta(seconds=quiet_seconds * _PATIENCE)


def _must_wait_for_a_save(offers: dict[int, Offer], base: Snapshot | None) -> bool:
    """Return whether the new parts are only logs, and would be newer than another node's save."""
    if not (base and all(offer.part.logs_only for offer in offers.values())):
        return False
    staying = (part for node, part in base.parts.items() if node not in offers)
    return any(not part.logs_only for part in staying)


def _is_overtaken(turn: Turn) -> bool:
    return bool(turn.offer and turn.offer.written and not turn.offer.is_spent and turn.has_moved_on)


def _lagging(
    run: Run,
    turns: list[Turn],
    parts: dict[int, Snapshot],
    base: Snapshot | None,
    quiet_seconds: float,
) -> list[int]:
    """Return the nodes that may still have something to add to the newest save."""
    dates = [(parts[node].helper_save or 0) if node in parts else 0 for node in range(len(turns))]
    if min(dates) < max(dates):
        return [node for node, date in enumerate(dates) if date < max(dates)]
    if dates[0] and dates[0] != (base and 0 in base.parts and base.parts[0].helper_save):
        return []
    new = {
        each.offer.written: n for n, each in enumerate(turns) if each.offer and each.offer.written
    }
    if not new:
        # A node that has begun a save holds up the other nodes' logs, but not its own.
        offering = {node for node, turn in enumerate(turns) if turn.offer}
        return [node for node, turn in enumerate(turns) if turn.has_moved_on and offering != {node}]
    last = turns[new[max(new)]]
    assert last.offer
    expected = writers.expected(run, last.offer, new[max(new)], _patience(quiet_seconds))
    asked = min((turn.verdict.at for turn in turns if turn.verdict), default=None)
    return [
        node
        for node, turn in enumerate(turns)
        if turn is not last
        and not _has_ended_with(turn, last, node in expected, asked)
        and not _rests_with(turn, last, node in expected, quiet_seconds, is_the_first=not expected)
    ]


def _rests_with(
    turn: Turn, last: Turn, has_written: bool, quiet_seconds: float, *, is_the_first: bool
) -> bool:
    """Return whether a node has written nothing for long enough to commit `last`'s save.

    It is waited for as long as the gap between the two saves, in case it writes again.
    `has_written` says that it took part in the last such save, and `is_the_first` that none is
    known.
    """
    assert last.offer and last.offer.written
    if not turn.quiet_until:
        return False
    rested = (turn.quiet_until - last.offer.written).total_seconds()
    ahead, patience = _seconds_ahead(turn, last), _patience(quiet_seconds).total_seconds()
    if turn.offer and ahead <= patience:
        # What it wrote before the first save may be the start of a log, with its share to come.
        may_be_no_share = is_the_first and writers.is_small(turn.offer.size, last.offer.size)
        return rested >= max(ahead, quiet_seconds if may_be_no_share else 0)
    if has_written or ahead < math.inf:
        # It may be hanging in this very save, unless the others have gone on to their next.
        return rested >= patience and last.has_moved_on
    is_proven = not is_the_first or last.offer.has_trained_on
    return rested >= (quiet_seconds if is_proven else patience)


def _has_ended_with(turn: Turn, last: Turn, has_written: bool, asked: datetime | None) -> bool:
    """Return whether a node's command has ended, and its share of `last`'s save is not missing.

    `has_written` says that it took part in the last such save. `asked` is when the first node began
    to stop.
    """
    if not turn.command_ended or turn.has_moved_on:
        return False
    if turn.offer and (written := turn.offer.written):
        assert last.offer
        if _seconds_ahead(turn, last) == 0 or (asked is not None and written >= asked):
            return True
        if not writers.is_small(turn.offer.size, last.offer.size):
            return False
    return turn.command_ended == "in order" and not has_written


def _seconds_ahead(turn: Turn, last: Turn) -> float:
    """Return the seconds from the end of this node's save to the start of the last writer's."""
    assert last.offer and last.offer.began
    written = turn.offer.written if turn.offer else None
    return max(0, (last.offer.began - written).total_seconds()) if written else math.inf


def _whole(parts: dict[int, Snapshot], offers: dict[int, Offer]) -> Snapshot:
    saves = {node: part for node, part in parts.items() if not part.logs_only}
    new = [node for node, offer in offers.items() if offer.written]
    newest = offers[min(new or offers)].part
    return Snapshot(
        prefix=newest.prefix,
        manifest_sha256=newest.manifest_sha256,
        size=sum(part.size for part in parts.values()),
        step=max((part.step for part in parts.values() if part.step is not None), default=None),
        taken=newest.taken,
        trained_seconds=newest.trained_seconds,
        logs_only=not saves,
        parts=dict(sorted(parts.items())),
    )
