"""One node's share of a group's attempt."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict, replace

from azure.core.exceptions import AzureError

from spotwake.azure.retry import Retry
from spotwake.model.group import members
from spotwake.model.request import Request
from spotwake.model.run import Run, Verdict, now
from spotwake.model.transitions import Ending
from spotwake_trainer.worker.attempt import background
from spotwake_trainer.worker.attempt.ending import Exit, decide
from spotwake_trainer.worker.attempt.group import launch
from spotwake_trainer.worker.attempt.group.first_error import first_error, lost_a_peer
from spotwake_trainer.worker.attempt.preparing.kept_disk import KeptDisk
from spotwake_trainer.worker.attempt.reporting.run_log import tail_of
from spotwake_trainer.worker.attempt.runner import Runner
from spotwake_trainer.worker.attempt.stages import Stage
from spotwake_trainer.worker.attempt.stop import Stop, StoppedError
from spotwake_trainer.worker.claim import Change
from spotwake_trainer.worker.config import WorkerConfig
from spotwake_trainer.worker.group.member_claim import MemberClaim
from spotwake_trainer.worker.group.member_storing import MemberStoring
from spotwake_trainer.worker.node.eviction_notices import Notices

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_QUICK_SECONDS = 0.1
_SEARCHED_BYTES = 1024**2


class MemberRunner(Runner):
    """Starts its command with the others, and stops it when any of them stops."""

    def __init__(
        self,
        claim: MemberClaim,
        lock_lost: Callable[[], bool],
        notices: Notices,
        config: WorkerConfig,
        disk: KeptDisk,
    ) -> None:
        self._member, self._disk, self._aside = claim, disk, disk.set_aside()
        super().__init__(claim, lock_lost, notices, config)
        self._verdict: Verdict | None = None
        self._announced: Verdict | None = None
        self._is_decided = False
        self._judging = threading.Lock()
        claim.reports.append(self._report_signs_of_life)

    def run(self) -> None:
        looking = background.Task("group", self._look, self._stop)
        announcing = background.Task("announcing", self._announce, self._stop)
        try:
            with (
                background.repeating(looking, _LOOK_SECONDS, join=False),
                background.repeating(announcing, _QUICK_SECONDS, join=False),
            ):
                super().run()
        finally:
            self._member_storing.close()

    def _new_storing(self) -> MemberStoring:
        storing = MemberStoring(self._member, self._folders, self._stop, self._heartbeat)
        self._member_storing = storing
        return storing

    def _get_ready(self) -> None:
        self._disk.take_back(self._aside, self._folders)
        super()._get_ready()

    def _still_to_fetch(self) -> Request:
        kept = {"inputs": dict[str, str]()} if self._disk.has_the_inputs else {}
        return self._request.model_copy(update=kept)

    def _before_the_code(self, restoring: Future[None]) -> Future[None] | None:
        """What lies at the `outputs` when restoring ends is taken to be from the checkpoint."""
        return restoring if self._request.outputs else None

    def _run_the_command(self, stage: Stage) -> Ending:
        self._disk.note_the_inputs(self._folders)
        port, claim, config = self._wait_for_the_others(), self._member, self._config
        gpus = config.connection.queues[config.offer.queue].gpus
        variables = launch.variables(claim.run.attempts[-1], claim.node, port, gpus)
        return super()._run_the_command(replace(stage, environment=variables | stage.environment))

    def _wait_for_the_others(self) -> int:
        """Return node 0's port once all are ready. A launcher would not wait out a long fetch."""
        claim, restored = self._member, self._heartbeat.restored
        port = None if claim.node else launch.free_port(self._config.address)

        def be_ready(run: Run) -> None:
            self._heartbeat.update_basics(run)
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
            self._stop.give(Stop("peer stop", "not all nodes could restore the same checkpoint"))
            raise StoppedError
        assert turns[0].port
        return turns[0].port

    def _look(self) -> None:
        turns = members.turns_of(self._member.look())
        others = turns[: self._member.node] + turns[self._member.node + 1 :]
        self._supervisor.signs_from_other_nodes = sum(turn.signs_of_life for turn in others)

    def _report_signs_of_life(self, run: Run) -> None:
        """Often only one rank prints, and the other nodes must not take that for a stall."""
        self._member.own_turn(run).signs_of_life = self._supervisor.signs_of_life

    def _causes_to_stop(self) -> Iterator[Stop]:
        yield from super()._causes_to_stop()
        run = self._member.run
        for node, turn in enumerate([] if self._member.replaced else members.turns_of(run)):
            verdict = turn.verdict if node != self._member.node else None
            if verdict and verdict.outcome != "succeeded" and not verdict.follows:
                why = (verdict.reason or verdict.outcome).splitlines()[0]
                reason = f"{members.named(run.attempts[-1], node)}: {why}"
                yield Stop("peer loss" if verdict.is_abrupt else "peer stop", reason)

    def _announce(self) -> None:
        with self._judging:
            if not (self._verdict or self._is_decided) and (stops := self._stop.stops):
                self._verdict = self._judged(decide(None, stops), killed=False)
        if (verdict := self._verdict) and verdict is not self._announced and not verdict.follows:
            self._member.announce(verdict)
            self._announced = verdict

    def _decide(self, result: Exit) -> Ending:
        # The ranks hear of another node's notice sooner than this worker does.
        with suppress(AzureError):
            self._member.look()
        with self._judging:
            self._is_decided = True
        if (ending := super()._decide(result)).outcome != "succeeded":
            self._verdict = self._judged(ending, result.killed)
        return ending

    def _judged(self, ending: Ending, killed: bool) -> Verdict:
        stops = [] if ending.outcome == "succeeded" else self._stop.stops[:1]
        verdict = Verdict(
            **asdict(ending),
            at=self._verdict.at if self._verdict else self._stop.first_given or now(),
            exit_code=self._heartbeat.exit_code,
            follows=any(stop.cause in ("peer stop", "peer loss") for stop in stops),
            is_abrupt=killed or not any(stop.allows_a_save for stop in stops),
        )
        has_crashed = ending.outcome == "failed" and (verdict.follows or not stops)
        if has_crashed and self._is_decided:
            text = tail_of(self._folders.log, _SEARCHED_BYTES)
            verdict.lost_a_peer = lost_a_peer(text)
            # Where the command was stopped, a traceback with no rank may be one that it survived.
            if (error := first_error(text)) and (error.rank is not None or not stops):
                verdict.reason, verdict.has_the_error = error.reason, True
        return verdict

    def _end(self, ending: Ending, last_update: Change) -> None:
        claim, known, self._is_decided = self._member, self._verdict, True
        is_known = known and known.outcome == ending.outcome
        verdict = known if known and is_known else self._judged(ending, killed=False)

        def leaves() -> bool:
            return self._stop.has("notice") or self._stop.has("lost lock")

        Retry()("end the attempt", lambda: claim.finish(verdict, last_update, leaves))
