"""A node starts its command together with its peers, and stops it when any of them stops."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from azure.core.exceptions import AzureError

from spotwake.azure.retry import Retry
from spotwake.model.group import members
from spotwake.model.run import Ending, Run, now
from spotwake_trainer.worker.attempt import background
from spotwake_trainer.worker.attempt.ending import Exit, decide
from spotwake_trainer.worker.attempt.group import launch
from spotwake_trainer.worker.attempt.group.first_error import first_error, lost_a_peer
from spotwake_trainer.worker.attempt.reporting.run_log import tail_of
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.attempt.stop import Cause, Stop, StoppedError, StopSignal
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.config import WorkerConfig

_LOOK_SECONDS = 0.5
_QUICK_SECONDS = 0.1
_SEARCHED_BYTES = 1024**2


class Peers:
    """The peers are the attempt's other nodes. If there are none, this class makes no request."""

    def __init__(self, claim: Claim, stop: StopSignal, status: StatusReporter, log: Path) -> None:
        self._claim, self._stop, self._status, self._log = claim, stop, status, log
        self._verdict: Ending | None = None
        self._announced: Ending | None = None
        self._is_decided = False
        self._judging = threading.Lock()

    @contextmanager
    def keeping_in_touch(self) -> Iterator[None]:
        """Poll the record, and announce any stop to the peers, while the block lasts."""
        with ExitStack() as tasks:
            if self._claim.has_peers:
                looking = background.Task("group", self._look, self._stop)
                announcing = background.Task("announcing", self._announce, self._stop)
                tasks.enter_context(background.repeating(looking, _LOOK_SECONDS, join=False))
                tasks.enter_context(background.repeating(announcing, _QUICK_SECONDS, join=False))
            yield

    def wait_until_ready(self, config: WorkerConfig) -> dict[str, str]:
        """Wait until all peers are ready, and return the rendezvous variables for launchers.

        A launcher would time out during another node's long fetch.
        """
        claim, restored = self._claim, self._status.restored
        if not claim.has_peers:
            return {}
        port = None if claim.node else launch.free_port(config.address)

        def be_ready(run: Run) -> None:
            self._status.add_events(run)
            turn = claim.own_turn(run)
            turn.is_ready, turn.port = True, port
            turn.restored = restored.prefix if restored else None

        retry = Retry(check=self._stop.raise_if_given)
        turns = members.turns_of(retry("get ready", lambda: claim.write(be_ready)))
        while not all(turn.is_ready for turn in turns):
            self._stop.raise_if_given()
            time.sleep(_QUICK_SECONDS)
            turns = members.turns_of(retry("wait for the other nodes", claim.look))
        if len({turn.restored for turn in turns}) > 1:
            reason = "not all nodes could restore the same checkpoint"
            self._stop.give(Stop("peer stop", reason, "checkpoints-differ"))
            raise StoppedError
        assert turns[0].port
        gpus = max(1, config.offer.gpus)
        return launch.variables(claim.run.attempts[-1], claim.node, turns[0].port, gpus)

    def causes_to_stop(self) -> Iterator[Stop]:
        """Yield a stop for each peer that is stopping for a cause of its own."""
        run = self._claim.run
        for node, turn in enumerate(members.turns_of(run)):
            verdict = turn.verdict if node != self._claim.node else None
            if verdict and verdict.outcome != "succeeded" and not verdict.follows:
                why = (verdict.reason or verdict.outcome).splitlines()[0]
                reason = f"{members.named(run.attempts[-1], node)}: {why}"
                cause: Cause = "peer loss" if verdict.is_abrupt else "peer stop"
                yield Stop(cause, reason, verdict.code or "unknown")

    def decide(self, result: Exit) -> Ending:
        """Return the command's ending, and have it announced to the peers unless it succeeded."""
        # The ranks hear of another node's notice sooner than this worker does.
        if self._claim.has_peers:
            with suppress(AzureError):
                self._claim.look()
        with self._judging:
            self._is_decided = True
        if (ending := decide(result, self._stop.stops)).outcome != "succeeded":
            self._verdict = self._judged(ending, result.killed)
        return ending

    def verdict(self, ending: Ending) -> Ending:
        """Return the ending with the details by which it is ranked against the peers' endings."""
        known, self._is_decided = self._verdict, True
        is_known = known and known.outcome == ending.outcome
        return known if known and is_known else self._judged(ending, killed=False)

    def _look(self) -> None:
        self._claim.look()

    def _announce(self) -> None:
        with self._judging:
            if not (self._verdict or self._is_decided) and (stops := self._stop.stops):
                self._verdict = self._judged(decide(None, stops), killed=False)
        if (verdict := self._verdict) and verdict is not self._announced and not verdict.follows:
            self._claim.announce(verdict)
            self._announced = verdict

    def _judged(self, ending: Ending, killed: bool) -> Ending:
        stops = [] if ending.outcome == "succeeded" else self._stop.stops[:1]
        verdict = replace(
            ending,
            at=self._verdict.at if self._verdict else self._stop.first_given or now(),
            exit_code=self._status.exit_code,
            follows=any(stop.cause in ("peer stop", "peer loss") for stop in stops),
            is_abrupt=killed or not any(stop.allows_a_save for stop in stops),
        )
        has_crashed = ending.outcome == "failed" and (verdict.follows or not stops)
        if not (has_crashed and self._is_decided and self._claim.has_peers):
            return verdict
        text = tail_of(self._log, _SEARCHED_BYTES)
        verdict = replace(verdict, lost_a_peer=lost_a_peer(text))
        # Where the command was stopped, a traceback with no rank may be one that it survived.
        if (error := first_error(text)) and (error.rank is not None or not stops):
            return replace(verdict, reason=error.reason, code="command-failed", has_the_error=True)
        return verdict
