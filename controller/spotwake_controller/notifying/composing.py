"""This module puts events into few messages, so that a large sweep does not flood a channel."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from spotwake.azure.errors import without_queries
from spotwake.errors import SpotwakeError
from spotwake.model.liveness import own_metrics
from spotwake.model.run import Run
from spotwake.parallel import in_parallel
from spotwake.storage.records.runs import Runs
from spotwake_controller.notifying.events import Listing, RunEvent, key_of
from spotwake_controller.notifying.ledger import Ledger, OutboxItem
from spotwake_controller.notifying.message import Message, RunFacts
from spotwake_controller.notifying.wording import abridged, plain

_BATCH_WINDOW = timedelta(minutes=10)
# An ending is stamped before it is written, and an outage can come between the two.
_REMEMBERED = timedelta(days=1)
_MOST_MESSAGES = 5
# These keep a body below the 1 MB that web servers commonly take.
_MOST_IDS, _MOST_RUNS, _MOST_METRICS, _REASON_CHARACTERS = 4000, 50, 20, 1000


def compose(
    ledger: Ledger, runs: Runs, listing: Listing, late: Sequence[RunEvent], at: datetime
) -> list[RunEvent]:
    """Put unreported events into the ledger's outbox. Return those left for a later batch."""
    untold = [event for event in listing.endings if event.key not in ledger.ended]
    untold += [event for event in late if ledger.late.get(event.run.id) != event.key]
    unfinished = Counter(filter(None, listing.unfinished.values()))
    ledger.batched_until = {topic: end for topic, end in ledger.batched_until.items() if end > at}
    ledger.late = {run: key for run, key in ledger.late.items() if run in listing.unfinished}
    ready = [
        event
        for event in untold
        if not event.sweep
        or f"{event.kind} {event.sweep}" not in ledger.batched_until
        or not unfinished[event.sweep]
    ][:_MOST_IDS]
    for kind in ("late", "ended"):
        for batch in _batches([event for event in ready if event.kind == kind]):
            message = _message(batch, runs, unfinished, at)
            ledger.outbox.append(OutboxItem(message=message))
            for sweep in {event.sweep for event in batch if event.sweep}:
                ledger.batched_until[f"{kind} {sweep}"] = at + _BATCH_WINDOW
    taken = {event.key for event in ready}
    waiting = [event for event in untold if event.key not in taken]
    ledger.late |= {event.run.id: event.key for event in ready if event.kind == "late"}
    _note_endings(ledger, listing.endings, {event.key for event in waiting}, at)
    return waiting


def _note_endings(
    ledger: Ledger, endings: Sequence[RunEvent], waiting: Collection[str], at: datetime
) -> None:
    untold_since = [event.run.changed for event in endings if event.key in waiting]
    ledger.since = max(ledger.since, min([at - _REMEMBERED, *untold_since]))
    recent = (event.key for event in endings if event.run.changed >= ledger.since)
    ledger.ended = {key for key in recent if key not in waiting}


def _batches(ready: list[RunEvent]) -> list[list[RunEvent]]:
    by_sweep = defaultdict[str, list[RunEvent]](list)
    for event in ready:
        by_sweep[event.sweep or event.run.id].append(event)
    return [ready] if len(by_sweep) > _MOST_MESSAGES else list(by_sweep.values())


def _message(batch: list[RunEvent], runs: Runs, unfinished: Counter[str], at: datetime) -> Message:
    batch = sorted(batch, key=lambda event: (event.run.state != "failed", event.run.id))
    facts = in_parallel(partial(_facts, runs), batch[:_MOST_RUNS])
    ids = defaultdict[str, list[str]](list)
    for event in batch:
        ids[event.run.state].append(event.run.id)
    sweep, *others = {event.sweep for event in batch}
    sweep = None if others else sweep
    return Message(
        id=key_of(*(event.key for event in batch)),
        event=batch[0].kind,
        at=at,
        sweep=sweep,
        unfinished=unfinished[sweep] if sweep else None,
        ids=ids,
        runs=facts,
    )


def _facts(runs: Runs, event: RunEvent) -> RunFacts:
    """Return a run's facts, from the listing alone if it has since been deleted or retried."""
    known = event.run.model_dump() | {"late_seconds": event.late_seconds, "sweep": event.sweep}
    known |= {"reason": event.run.problem, "code": "unreadable" if event.run.problem else None}
    with suppress(SpotwakeError):
        run = runs.read(event.run.id)
        if event.kind == "late" or run.changed == event.run.changed:
            known |= _details(run)
    known |= {key: plain(str(known[key])) for key in ("name", "owner", "reason") if known[key]}
    if reason := known["reason"]:
        known["reason"] = abridged(without_queries(str(reason)), _REASON_CHARACTERS)
    return RunFacts.model_validate(known)


def _details(run: Run) -> dict[str, object]:
    details = run.model_dump(
        include={"sweep", "round", "reason", "code", "step", "total_steps", "deadline"}
    )
    loss_first = sorted(own_metrics(run.metrics).items(), key=lambda metric: metric[0] != "loss")
    details["metrics"] = {plain(name): value for name, value in loss_first[:_MOST_METRICS]}
    if run.state == "succeeded" and run.deadline and run.changed > run.deadline:
        details["late_seconds"] = (run.changed - run.deadline).total_seconds()
    return details
