"""This module proves that a run survives an eviction.

It compares the run's final weights with those of a control run.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spotwake.client import Client
from spotwake.errors import SpotwakeError
from spotwake.model.formats import versions
from spotwake.model.request import Request
from spotwake.model.run import Attempt, Member, Run
from spotwake_ops.output import views

_WORKLOAD = ["-m", "spotwake_trainer.workloads.language_model"]
_LAUNCHER = ["-m", "torch.distributed.run"]


@dataclass(frozen=True)
class DrillResult:
    """A DrillResult holds what a drill found, as `--json` prints it."""

    identical: bool
    steps_redone: int
    nodes: list[str]
    """These are the evicted node and the nodes that had its rank in the other attempts."""
    kept_nodes: list[str]
    steps: int
    resumed_at_step: int
    evicted_run: str
    control_run: str


@dataclass(frozen=True)
class Drill:
    """A Drill trains the built-in workload twice, once with an eviction, and compares the runs."""

    client: Client
    evict: Callable[[Member], None]
    say: Callable[[str], None]
    queue: str | None
    timeout: float

    def run(self, seconds: float, nodes: int = 1) -> DrillResult:
        # The evicted run goes first and trains for a fixed time, so that it outlasts the eviction
        # on any hardware. The control run then trains the same number of steps.
        request = self._request("evicted", nodes, train_seconds=seconds)
        evicted, interrupted = self._train_with_an_eviction(request)
        resumed_at = check_recovery(evicted, interrupted)
        kept = check_survivors(evicted, interrupted)
        result = self._result_of(evicted)

        launcher = _LAUNCHER if nodes > 1 else []
        command = ["python3", *launcher, *_WORKLOAD, "--steps", str(result["steps"])]
        request = self._request("control", nodes, command=command)
        *_, control = self._follow(request, "control run")
        if len(control.attempts) > 1:
            raise SpotwakeError(
                f"The control run {control.id} was itself interrupted, so it proves nothing. "
                "Run the drill again."
            )
        return DrillResult(
            identical=result["weights_sha256"] == self._result_of(control)["weights_sha256"],
            steps_redone=evicted.steps_redone,
            nodes=[_last_node(attempt).node for attempt in evicted.attempts],
            kept_nodes=kept,
            steps=result["steps"],
            resumed_at_step=resumed_at,
            evicted_run=evicted.id,
            control_run=control.id,
        )

    def _request(self, label: str, nodes: int, **work: object) -> Request:
        fields = {"name": f"drill: {label}", "queue": self.queue, "nodes": nodes, "retries": 0}
        return versions.validate(Request, fields | work, "The drill's request")

    def _train_with_an_eviction(self, request: Request) -> tuple[Run, Attempt]:
        interrupted = None
        for run in self._follow(request, "evicted run"):
            if not interrupted and run.state == "running" and _has_trained(run.attempts[-1]):
                interrupted = run.attempts[-1]
                target = _last_node(interrupted)
                self.say(f"Evicting {target.node}, at step {interrupted.last_step}")
                self.evict(target)
        if not interrupted:
            raise SpotwakeError(
                f"The run {run.id} finished before it could be evicted. Give more --seconds."
            )
        return run, interrupted

    def _follow(self, request: Request, label: str) -> Iterator[Run]:
        """Submit the request, and yield the run as it goes on. Raise unless it succeeds."""
        run_id = self.client.submit(request).id
        self.say(f"Submitted the {label}, {run_id}")
        shown = None
        for run in self.client.watch(run_id, self.timeout):
            phase = self.client.phase(run)
            if (news := (phase.text, run.step)) != shown:
                self.say(f"  {label}: {views.one_line(run, phase)}")
                shown = news
            yield run
        if run.state != "succeeded":
            ending = run.state if run.finished else f"is still {run.state} after --timeout"
            raise SpotwakeError(f"The {label} {ending}. See `spotwake status {run.id}`.")

    def _result_of(self, run: Run) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            self.client.fetch(run.id, folder)
            return json.loads(Path(folder, "result.json").read_text())


def check_recovery(run: Run, interrupted: Attempt) -> int:
    """Return the step that the run resumed at. Raise unless it changed nodes in mid-training."""
    evicted, last = run.attempts[interrupted.number - 1], run.attempts[-1]
    if evicted.outcome not in ("evicted", "lost") or not _has_trained(last):
        raise SpotwakeError(
            f"The run {run.id} had finished training before the eviction took effect, so this "
            "proves nothing. Give more --seconds."
        )
    target = _last_node(evicted).node
    if any(member.node == target for member in last.members):
        raise SpotwakeError(
            f"The run {run.id} finished on {target}, the node that was to be evicted. "
            "The drill needs a pool with evictionPolicy Delete."
        )
    if not last.first_step:
        raise SpotwakeError(
            f"The run {run.id} started again from step 0: no notice came in time, and there was "
            f"no periodic checkpoint yet. See `spotwake logs {run.id}`."
        )
    return last.first_step


def check_survivors(run: Run, interrupted: Attempt) -> list[str]:
    """Return the nodes that were not evicted. Raise unless their workers stayed to the end."""
    # Workers on the evicted VM are evicted too.
    others = [each for each in interrupted.members if each.node != _last_node(interrupted).node]
    at_the_end = {member.worker for member in run.attempts[-1].members}
    if replaced := [member.node for member in others if member.worker not in at_the_end]:
        raise SpotwakeError(
            f"The run {run.id} also lost its worker on {', '.join(replaced)}, which the drill did "
            f"not evict. `spotwake status {run.id}` says why: Azure may have evicted it too, or "
            "no replacement may have come before the others were given back."
        )
    return [member.node for member in others]


def _last_node(attempt: Attempt) -> Member:
    return attempt.members[-1]


def _has_trained(attempt: Attempt) -> bool:
    return (attempt.last_step or 0) > (attempt.first_step or 0)
