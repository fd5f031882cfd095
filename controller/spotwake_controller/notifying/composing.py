"""Putting news into few messages, so that a sweep of thousands does not flood a channel."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import islice

from spotwake.azure.errors import without_queries
from spotwake.errors import SpotwakeError
from spotwake.model.run import Run
from spotwake.parallel import in_parallel
from spotwake.storage.records.runs import Runs
from spotwake_controller.notifying.ledger import Ledger, Letter
from spotwake_controller.notifying.message import Message, RunFacts
from spotwake_controller.notifying.news import News, Survey, key_of
from spotwake_controller.notifying.wording import abridged

_GATHERING = timedelta(minutes=10)
# An ending is stamped before it is written, and an outage can come between the two.
_REMEMBERED = timedelta(days=1)
_MOST_MESSAGES = 5
# These keep a body below the 1 MB that web servers commonly take.
_MOST_IDS, _MOST_RUNS, _MOST_METRICS, _REASON_CHARACTERS = 4000, 50, 20, 1000


def take_up(
    ledger: Ledger, runs: Runs, survey: Survey, late: Sequence[News], at: datetime
) -> list[News]:
    """Add messages to the outbox, and note their news as told. Return the news that must wait."""
    untold = [news for news in survey.endings if news.key not in ledger.ended]
    untold += [news for news in late if ledger.late.get(news.run.id) != news.key]
    unfinished = Counter(map(_stem, survey.unfinished))
    ledger.gathering = {topic: end for topic, end in ledger.gathering.items() if end > at}
    ledger.late = {run: key for run, key in ledger.late.items() if run in survey.unfinished}
    ready = [
        news
        for news in untold
        if f"{news.event} {_stem(news.run.id)}" not in ledger.gathering
        or not unfinished[_stem(news.run.id)]
    ][:_MOST_IDS]
    for event in ("late", "ended"):
        for batch in _batches([news for news in ready if news.event == event]):
            message = _message(batch, runs, unfinished, at)
            ledger.outbox.append(Letter(message=message))
            for sweep in {run.sweep for run in message.runs if run.sweep}:
                ledger.gathering[f"{event} {sweep}"] = at + _GATHERING
    taken = {news.key for news in ready}
    waiting = [news for news in untold if news.key not in taken]
    ledger.late |= {news.run.id: news.key for news in ready if news.event == "late"}
    _note_endings(ledger, survey.endings, {news.key for news in waiting}, at)
    return waiting


def _note_endings(
    ledger: Ledger, endings: Sequence[News], waiting: Collection[str], at: datetime
) -> None:
    untold_since = [news.run.changed for news in endings if news.key in waiting]
    ledger.since = max(ledger.since, min([at - _REMEMBERED, *untold_since]))
    recent = (news.key for news in endings if news.run.changed >= ledger.since)
    ledger.ended = {key for key in recent if key not in waiting}


def _stem(run_id: str) -> str:
    """Return the id of the run's sweep, if it has one. A listing does not tell that."""
    return re.sub(r"-\d+$", "", run_id)


def _batches(ready: list[News]) -> list[list[News]]:
    by_stem = defaultdict[str, list[News]](list)
    for news in ready:
        by_stem[_stem(news.run.id)].append(news)
    return [ready] if len(by_stem) > _MOST_MESSAGES else list(by_stem.values())


def _message(batch: list[News], runs: Runs, unfinished: Counter[str], at: datetime) -> Message:
    batch = sorted(batch, key=lambda news: (news.run.state != "failed", news.run.id))
    facts = in_parallel(partial(_facts, runs), batch[:_MOST_RUNS])
    ids = defaultdict[str, list[str]](list)
    for news in batch:
        ids[news.run.state].append(news.run.id)
    stem, *others = {_stem(news.run.id) for news in batch}
    is_a_sweep = not others and any(run.sweep == stem for run in facts)
    return Message(
        id=key_of(*(news.key for news in batch)),
        event=batch[0].event,
        at=at,
        sweep=stem if is_a_sweep else None,
        unfinished=unfinished[stem] if is_a_sweep else None,
        ids=ids,
        runs=facts,
    )


def _facts(runs: Runs, news: News) -> RunFacts:
    """A run that has been deleted or retried since the listing is told as the listing had it."""
    known = news.run.model_dump() | {"late_seconds": news.late_seconds, "reason": news.run.problem}
    with suppress(SpotwakeError):
        run = runs.read(news.run.id)
        if news.event == "late" or run.changed == news.run.changed:
            known |= _details(run)
    if reason := known["reason"]:
        known["reason"] = abridged(without_queries(str(reason)), _REASON_CHARACTERS)
    return RunFacts.model_validate(known)


def _details(run: Run) -> dict[str, object]:
    details = run.model_dump(
        include={"sweep", "round", "reason", "step", "total_steps", "deadline"}
    )
    has_a_loss = run.loss is not None and math.isfinite(run.loss)
    metrics = {"loss": run.loss, **run.metrics} if has_a_loss else run.metrics
    details["metrics"] = dict(islice(metrics.items(), _MOST_METRICS))
    if run.state == "succeeded" and run.deadline and run.changed > run.deadline:
        details["late_seconds"] = (run.changed - run.deadline).total_seconds()
    return details
