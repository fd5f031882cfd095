"""This module queues failed or cancelled runs again."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from azure.core.credentials import TokenCredential

from spotwake.azure.errors import explained
from spotwake.client.submitting import limits, placement, shapes, submission
from spotwake.client.submitting.queue_access import require_the_right_to_send
from spotwake.errors import SpotwakeError
from spotwake.model import transitions
from spotwake.model.connection import Connection, Offer
from spotwake.model.lanes import tickets
from spotwake.model.lanes.message import RunMessage
from spotwake.model.run import Run
from spotwake.parallel import in_parallel
from spotwake.storage import controller_call
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs
from spotwake.validation import some_of, suggestion


def queue_again(
    connection: Connection,
    credential: TokenCredential,
    runs: Runs,
    ended: Sequence[Run],
    queue: str | None = None,
) -> list[Run]:
    """Queue the runs under the stack's current limits and prices, in `queue` if one is given."""
    at = runs.blobs.clock.now()
    changes = {run.id: _changes(connection, run, queue, at) for run in ended}
    queues = {each["request"].queue for each in changes.values()}
    for name in queues:
        require_the_right_to_send(connection, credential, name)

    def fit(seen: Run) -> Run:
        def change(run: Run) -> None:
            if run.finished and run.round == seen.round:
                for field, value in changes[run.id].items():
                    setattr(run, field, value)

        is_changed = any(getattr(seen, key) != value for key, value in changes[seen.id].items())
        if not is_changed:
            return seen
        fitted = runs.update(seen.id, change)
        if fitted.request and seen.request and fitted.request.queue != seen.request.queue:
            unfinished.update(runs.blobs, seen)  # a run that was cancelled with others has an entry
        return fitted

    found: dict[str, Run] = {}
    with explained(f"queue {some_of([run.id for run in ended], 3)} again"):
        counted = {
            name: limit
            for name in queues
            if (limit := placement.what_the_controller_counts(runs.blobs, connection, name, queues))
        }
        if not placement.upgraded_controllers_report(runs.blobs):
            _warn_if_the_controller_is_needed(ended, counted)
        for batch in submission.in_batches(ended):
            # The record gets its new queue first, since a worker can get the message before the
            # reopening.
            fitted = in_parallel(fit, batch)
            found |= {run.id: run for run in fitted}
            # Another retry may have been quicker, and a second message would be for a later round.
            own = [run for run, seen in zip(fitted, batch, strict=True) if run.round == seen.round]
            found |= {run.id: run for run in _reopen(connection, credential, runs, own, counted)}
    return list(found.values())


def _changes(connection: Connection, run: Run, queue: str | None, at: datetime) -> dict[str, Any]:
    """Return the record's new field values for its queue, and for the current limits and prices."""
    assert run.request
    if not queue and run.request.queue not in (None, *connection.queues):
        raise SpotwakeError(
            f"The run {run.id} was in the queue {run.request.queue}, which has gone. Move it with "
            f"`retry --queue NAME`; {suggestion(str(run.request.queue), connection.queues)}"
        )
    name = submission.choose_queue(connection, queue or run.request.queue)
    # A limit above the stack's may be an earlier default of the stack's, so it is lowered, not
    # refused.
    lowered = {
        key: min(asked, most)
        for key in ("max_runtime", "max_cost")
        if (asked := getattr(run.request, key)) and (most := getattr(connection.limits, key))
    }
    request = run.request.model_copy(update={"queue": name, **lowered})
    request = limits.bounded(request, connection.limits)
    is_due = bool(run.deadline and run.deadline > at)
    asked = request if is_due else request.model_copy(update={"deadline": None})
    is_moved = name != run.request.queue
    sizes = shapes.sizes_for(connection, asked, name) if is_moved else run.sizes
    own = connection.queues[name]
    offers: list[Offer] = list(filter(None, map(own.size, sizes))) if sizes else [own]
    for offer in offers:
        limits.check_the_gpus(request, offer, connection.limits)
        if is_moved:
            placement.check_the_nodes(offer, asked, name)
        if is_moved and is_due:
            placement.check_the_fallback(offer, request, name)
    pools = [p for each in offers for p in each.pools + each.pools_in("on-demand") * is_due]
    prices = submission.prices_of(connection, pools, run.prices) if request.max_cost else {}
    # Each queue numbers its own messages.
    spare = [] if is_moved else run.spare_messages
    return {
        "request": request,
        "sizes": sizes,
        "prices": run.prices | prices,
        "spare_messages": spare,
    }


def _warn_if_the_controller_is_needed(ended: Sequence[Run], counted: Mapping[str, str]) -> None:
    if any(run.is_gang for run in ended):
        placement.warn_of_the_controller("nodes")
    elif any(run.sizes for run in ended):
        placement.warn_of_the_controller("image" if ended[0].image else "gpus")
    elif counted:
        placement.warn_of_the_controller(min(counted.values()))


def _reopen(
    connection: Connection,
    credential: TokenCredential,
    runs: Runs,
    ended: Sequence[Run],
    counted: Collection[str],
) -> list[Run]:
    """Send the runs' messages, unless their queue is `counted`, and then reopen their records."""

    def is_counted(run: Run) -> bool:
        return bool(run.request and run.request.queue in counted)

    at = runs.blobs.clock.now()
    by_queue = defaultdict[str | None, list[RunMessage]](list)
    for run in ended:
        if run.request and not (run.awaits or run.is_gang or run.sizes or is_counted(run)):
            by_queue[run.request.queue].append(RunMessage.of(run, run.round + 1))

    def reopen(to_round: int, run: Run) -> None:
        was_behind = run.round < to_round
        transitions.reopen(run, to_round, at)
        if was_behind and is_counted(run):
            tickets.close(run, "main", at)

    for queue, messages in by_queue.items():
        submission.send(connection, credential, queue, messages)
    reopened = in_parallel(
        lambda seen: runs.update(seen.id, partial(reopen, seen.round + 1)), ended
    )
    if any(map(tickets.is_held, reopened)):
        controller_call.call(runs.blobs)
    return reopened
