"""This module alone knows what earlier releases stored, and turns that into today's format.

It works on plain JSON, before any model validates it. Reading writes nothing back: a record stays
in its old format until something else changes it.

Format 1 had the request under `full_request`, snapshots of one node without parts, attempts without
members, heartbeats in the record, endings and warnings as text alone, a message's ticket among its
properties, and a failed run in round 1,000,000,000 for a tombstone.
"""

import re
from collections.abc import Mapping
from typing import Any

Document = dict[str, Any]

# Format 1 marked a deleted run as a failed one, in a round that no `retry` could get beyond.
_TOMBSTONE_ROUND = 10**9
_FAILED_BY_AN_OLD_WORKER = "The stack's worker cannot read this run"
# The first release's records do not name their sweep, but an id that it generated is unmistakable.
_IN_A_GENERATED_SWEEP = re.compile(r"(\d{8}-\d{6}-[0-9a-f]{6})-\d+")
_MEMBER_FIELDS = ("worker", "message", "node", "pod", "machine")

# Format 1 had no codes, so the first line of a reason is all that tells its cause.
_CODES_BY_PHRASE = {
    "the command failed": "command-failed",
    "the command could not be run": "command-not-run",
    "could not be fetched": "fetch-failed",
    "could not be installed": "install-failed",
    "could not be stored or restored": "storage-failed",
    "stalled:": "stalled",
    "its max_runtime": "max-runtime",
    "its max_cost": "max-cost",
    "the stack has no secret": "secret-missing",
    "vault's firewall": "secret-missing",
    "the pod was stopped for using too much": "pod-died",
    "the whole pod": "pod-died",
    "could restore the same checkpoint": "checkpoints-differ",
    "short of the limit": "resource-limit",
    "without saving anything new": "unsaved-evictions",
    "nodes could be had": "nodes-unavailable",
    "it was to start after": "dependency-failed",
    "dead-lettered": "message-lost",
    "has been removed": "message-lost",
    "the worker failed": "worker-failed",
    "task failed": "worker-failed",
    "lost its lock": "lock-lost",
    "another worker has taken over": "replaced",
}
_CODES_BY_OUTCOME = {
    "evicted": "evicted",
    "lost": "worker-lost",
    "cancelled": "cancelled",
    "failed": "unknown",
}
_WARNING_CODES_BY_START = {
    "A checkpoint takes": "save-too-slow",
    "There are more warnings": "more-warnings",
}


def record(document: Document) -> Document:
    """Return a run's record, or its accepted request, in format 3. A later format is left alone."""
    if document.get("format") == 3:
        return _without_a_false_failure(document)
    if document.get("format", 1) != 1:
        return document
    if document.get("round") == _TOMBSTONE_ROUND:
        return {"format": 3, "id": document["id"], "deleted": True}
    run: Document = document | {"format": 3}
    # A request that the first release could not read was stored beside a stand-in for it.
    if request := run.pop("full_request", None) or run.get("request"):
        run["request"] = {key: value for key, value in request.items() if value is not None}
    if not run.get("sweep") and (numbered := _IN_A_GENERATED_SWEEP.fullmatch(run["id"])):
        run["sweep"] = numbered[1]
    _give_snapshots_parts(run)
    _give_checkpoints_numbers(run)
    _give_attempts_members(run)
    _give_endings_codes(run)
    _give_warnings_codes(run)
    _give_lanes_tickets(run)
    if (loss := run.pop("loss", None)) is not None:
        run["metrics"] = {"loss": loss, **run.get("metrics", {})}
    return run


def message(document: Document, properties: Mapping[Any, Any]) -> Document:
    """Return a message's body with what format 1 sent beside it, as application properties."""
    if document.get("format", 1) != 1:
        return document
    ticket, submitted = properties.get(b"ticket"), properties.get(b"submitted")
    return document | {
        "format": 3,
        "ticket": ticket if isinstance(ticket, int) else 0,
        "submitted": submitted.decode(errors="replace") if isinstance(submitted, bytes) else None,
    }


def index_entry(metadata: Mapping[str, str]) -> Document:
    """Return what the first release's index says of an unfinished run: only its pod, if any."""
    return {"pod": metadata.get("pod"), "has_begun": "pod" in metadata}


def metrics_batch(losses: list[Document], attempt: int, first_step: int) -> Document:
    """Return an attempt's metrics from the few losses that the first release kept in the record."""
    own = [each for each in losses if each["attempt"] == attempt and each["step"] > first_step]
    values = {
        "steps": [each["step"] for each in own],
        "values": [each["loss"] for each in own],
        "times": [each["at"].timestamp() for each in own],
    }
    return {"resumed": first_step if own else None, "reported": {"loss": values}}


def _without_a_false_failure(run: Document) -> Document:
    """Undo the failure that a leftover worker of format 1 writes into a record it cannot read."""
    has_its_words = str(run.get("reason")).startswith(_FAILED_BY_AN_OLD_WORKER)
    if run.get("state") != "failed" or not has_its_words or run.get("code") == "unreadable":
        return run
    last = run["attempts"][-1] if run["attempts"] else {}
    if last.get("outcome") == "running":
        return run | {"state": "running", "reason": None}
    # That worker overwrote the reason, which a run that waits again takes from its last attempt.
    reason = last.get("reason") if run.get("code") == last.get("code") else None
    return run | {"state": "queued", "reason": reason}


def _give_snapshots_parts(run: Document) -> None:
    """Make each snapshot of a run of one node the only part of a whole."""

    def whole(snapshot: Document) -> Document:
        return snapshot if snapshot.get("parts") else snapshot | {"parts": {"0": snapshot}}

    attempts = run.get("attempts", [])
    # The first release named only the newest outputs. Later ones put a merged manifest here.
    if (outputs := run.pop("outputs", None)) and outputs["prefix"].startswith("data/"):
        attempts[int(outputs["prefix"].split("/")[2]) - 1]["outputs"] = outputs
    for attempt in attempts:
        if attempt.get("outputs"):
            attempt["outputs"] = whole(attempt["outputs"])
    for key in ("checkpoints", "passed_over"):
        run[key] = list(map(whole, run.get(key, [])))
    run["copies"] = {address: whole(copy) for address, copy in run.get("copies", {}).items()}
    if any(not attempt.get("members") for attempt in attempts):
        run["former_prefixes"] = [f"data/{run['id']}/", f"outputs/{run['id']}/"]


def _give_checkpoints_numbers(run: Document) -> None:
    """Number the checkpoints that are left, in the order in which they were stored."""
    run["kept"] = [each | {"kept_because": "passed-over"} for each in run.pop("passed_over")]
    both = sorted(run["checkpoints"] + run["kept"], key=lambda each: each["prefix"].split("/")[2])
    first = 0 if both and both[0]["prefix"].startswith("copies/") else 1
    for number, checkpoint in enumerate(both, first):
        checkpoint["number"] = number


def _give_attempts_members(run: Document) -> None:
    """Make the worker of each attempt of one node its only member.

    If it still trains, it also gets its place among the run's `seats`.
    """
    seats = run.get("seats", []) if run.get("state") in ("queued", "running") else []
    run["seats"] = [seat for seat in seats if seat.get("round", 0) == run.get("round", 0)]
    for attempt in run.get("attempts", []):
        if attempt.get("members"):
            continue
        member = {key: attempt.get(key) for key in _MEMBER_FIELDS} | {"address": ""}
        if run["state"] == "running" and attempt is run["attempts"][-1]:
            member["turn"] = {}
            ticket = run.get("tickets", {}).get(attempt.get("lane", "main"), {})
            place = {"number": 0, "ticket": ticket.get("number", 0), "counted": attempt["started"]}
            run["seats"] = [attempt | place | {"address": ""}]
        attempt["members"] = [member]


def _give_endings_codes(run: Document) -> None:
    attempts = run.get("attempts", [])
    turns = [member.get("turn") or {} for each in attempts for member in each["members"]]
    for ending in [*attempts, *filter(None, (turn.get("verdict") for turn in turns))]:
        is_a_move = ending.pop("moved", False)
        ending["code"] = "moved" if is_a_move else _code_of(ending["outcome"], ending.get("reason"))
    if attempts and run.get("reason") and run["reason"] == attempts[-1].get("reason"):
        run["code"] = attempts[-1]["code"]
    elif run.get("reason"):
        run["code"] = _code_of(run["state"], run["reason"]) if run["request"] else "unreadable"


def _code_of(outcome: str, reason: str | None) -> str | None:
    first_line = (reason or "").partition("\n")[0]
    named = (code for phrase, code in _CODES_BY_PHRASE.items() if phrase in first_line)
    return next(named, _CODES_BY_OUTCOME.get(outcome))


def _give_warnings_codes(run: Document) -> None:
    def code_of(text: str) -> str:
        known = _WARNING_CODES_BY_START.items()
        return next((code for start, code in known if text.startswith(start)), "unknown")

    texts = run.pop("warnings", [])
    run["coded_warnings"] = [{"code": code_of(text), "text": text} for text in texts]


def _give_lanes_tickets(run: Document) -> None:
    """Record which of the run's messages are valid in each lane, as `lanes.tickets` does today.

    Format 1 had two further rules for that.
    """
    request, round_ = run.get("request") or {}, run.get("round", 0)
    tickets, is_alone = run.setdefault("tickets", {}), request.get("nodes", 1) == 1
    # The first release's workers could not tell a void message, and may have begun a run with one.
    has_begun = any(each.get("round", 0) == round_ for each in run.get("attempts", []))
    if is_alone and has_begun and not run.get("deadline"):
        tickets.pop("main", None)
    # An earlier round's messages were void, except in the main lane of a run of one node.
    for lane in ["on-demand"] if is_alone else ["main", "on-demand"]:
        if tickets.get(lane, {}).get("round", 0) < round_:
            tickets[lane] = {"round": round_, "number": 0, "is_open": False, "at": run["changed"]}
