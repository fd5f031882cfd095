"""Each member of an attempt records how it ended, and the last to be done closes the attempt."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from spotwake.model import liveness, transitions
from spotwake.model.run import Attempt, Ending, Run, Turn


def turns_of(run: Run) -> list[Turn]:
    """Return the state of each node of the open attempt, if there is one."""
    group = run.attempts[-1].members if run.state == "running" else []
    return [member.turn for member in group if member.turn]


def node_of(run: Run, worker: str) -> int | None:
    """Return the worker's node number in the open attempt, unless it has none or is done."""
    own = liveness.turn_of(run, worker)
    return next((node for node, turn in enumerate(turns_of(run)) if turn is own), None)


def named(attempt: Attempt, node: int) -> str:
    return f"node {node} ({attempt.members[node].node})"


def attributed(attempt: Attempt, node: int, reason: str | None) -> str | None:
    """Put the node's name ahead of its reason, if the attempt has other nodes to tell it from."""
    return f"{named(attempt, node)}: {reason}" if attempt.members[1:] else reason


def lose(run: Run, worker: str, at: datetime) -> None:
    """Mark an unfinished member as lost, and end the attempt if all other members are done.

    A member that has reported its own eviction keeps that verdict.
    """
    if (node := node_of(run, worker)) is None:
        return
    for seat in run.seats:
        seat.is_given_up |= seat.worker == worker
    turn = turns_of(run)[node]
    verdict = turn.verdict
    if not (verdict and verdict.outcome == "evicted" and not verdict.follows):
        verdict = Ending("lost", "the worker stopped without notice", "worker-lost", at=at)
    turn.verdict, turn.is_done = replace(verdict, is_abrupt=True), True
    close_if_done(run, at)


def blame(run: Run, deaths: Mapping[str, str], at: datetime) -> None:
    """Count a pod that died by itself as the run's own failure, though it seemed evicted.

    `deaths` maps the names of such pods to the cause.
    """
    last = run.this_round[-1] if run.this_round and not run.finished else None
    for node, member in enumerate(last.members if last else []):
        if not (last and (cause := deaths.get(member.pod))):
            continue
        if member.turn:
            # Dated early, so that it goes before the errors that it has caused on other nodes.
            died = Ending("failed", cause, "pod-died", at=last.started)
            member.turn.verdict = replace(died, is_abrupt=True, has_the_error=True)
            member.turn.is_done = True
            close_if_done(run, at)
        elif last.outcome != "failed":
            died = Ending("failed", attributed(last, node, cause), "pod-died")
            transitions.end_attempt(run, died, at)


def close_if_done(run: Run, at: datetime) -> None:
    """End the open attempt with the verdict of the root cause, once all of its nodes are done."""
    if not (turns := turns_of(run)) or not all(turn.is_done for turn in turns):
        return
    attempt = run.attempts[-1]
    verdicts = {node: turn.verdict for node, turn in enumerate(turns) if turn.verdict}
    node, verdict = min(verdicts.items(), key=lambda each: (_rank(each[1]), each[1].at))
    is_shared = verdict.code == "moved" or verdict.outcome in ("succeeded", "cancelled")
    reason = verdict.reason if is_shared else attributed(attempt, node, verdict.reason)
    is_final = verdict.outcome == "failed" and any(each.final for each in verdicts.values())
    attempt.exit_code = verdict.exit_code
    if any(turn.offer and turn.offer.written for turn in turns):
        lost = f"Attempt {attempt.number} lost a save: not every node's part of it was stored"
        transitions.warn(run, "save-lost", lost)
    transitions.end_attempt(run, replace(verdict, reason=reason, final=is_final), at)


def _rank(verdict: Ending) -> int:
    """Rank a node's verdict, with the likeliest root cause lowest.

    A node that goes makes the other nodes' ranks crash, so an eviction comes before any failure.
    """
    if verdict.outcome == "succeeded":
        return 6
    if verdict.outcome == "failed" and verdict.has_the_error:
        return 2
    if verdict.follows:
        return 5
    if verdict.outcome == "failed":
        return 4 if verdict.lost_a_peer else 3
    return 0 if verdict.code == "moved" else 1
