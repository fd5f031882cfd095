"""A run is a request with its state and its attempts. `transitions` changes the state."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field, computed_field

from spotwake.errors import SpotwakeError
from spotwake.model.codes import EndingCode, WarningCode
from spotwake.model.formats.versions import FORMAT
from spotwake.model.lanes.binding import Binding, Lane, Shape
from spotwake.model.request import Request
from spotwake.validation import some_of

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Outcome = Literal["running", "succeeded", "failed", "cancelled", "evicted", "lost"]
Activity = Literal["restoring", "fetching", "installing", "training", "saving"]
Capacity = Literal["spot", "both", "on-demand"]
"""With `both`, a run trains on demand until a Spot worker is ready."""
KeptBecause = Literal["passed-over", "ignored", "emptied"]
"""Attempts failed soon after restoring the checkpoint, or a restart did not load it, or the command
went on to empty one of its files."""
Metrics = dict[str, float | Literal["NaN", "Infinity", "-Infinity"]]
"""This maps each metric's name to its newest value. JSON has no number for the last three."""


def now() -> datetime:
    return datetime.now(UTC)


class SaveHabits(BaseModel, frozen=True):
    """These are the sizes and timings of a script's saves, by which later workers detect a save."""

    save_bytes: int = 0
    """This is the size of the largest file that the script writes, or 0 if it only appends."""
    interval_seconds: float = 0
    pause_seconds: float = 0
    """This is the longest pause within one save."""
    save_began: float = 0
    """The newest save has the files that were written from this time on."""
    largest_file: str | None = None
    logs: list[str] = []
    """The script appends to these files. Like `largest_file`, their names are percent-encoded."""
    deleted_folders: list[str] = []
    """The node has lately deleted these folders, so the other nodes stop storing theirs."""


class Snapshot(BaseModel):
    """A snapshot is a stored copy of a folder: a checkpoint, outputs, or a node's part of them."""

    prefix: str
    manifest_sha256: str
    size: int
    number: int | None = None
    """Users name a checkpoint by this. A run's own count from 1, and one copied for it has 0."""
    kept_because: KeptBecause | None = None
    """This is set in the run's `kept` checkpoints."""
    step: int | None = None
    taken: datetime | None = None
    """The snapshot has the folders as they were at this moment."""
    trained_seconds: float = 0
    """The command has run for this long, over all attempts, to get to this checkpoint."""
    habits: SaveHabits | None = None
    logs_only: bool = False
    """The command had only appended to files, and has not been seen to read them back."""
    doubts: list[str] = []
    """The user is given these warnings when an attempt starts from this snapshot."""
    parts: dict[int, "Snapshot"] = {}
    """A run's snapshot has a part for each node, and the prefix and manifest of the newest part."""
    helper_save: int | None = None
    """This Unix time, in nanoseconds, is the same in all nodes' parts of one save by the helper."""

    @property
    def attempt(self) -> int:
        """Return the number of the attempt that stored the snapshot, or 0 for a copy."""
        return int(self.prefix.split("/")[2])


class Machine(BaseModel):
    """A machine describes the node that a worker ran on, as far as its price depends on that."""

    pool: str
    vm_size: str
    spot: bool
    share: float
    """The run has this part of the node's GPUs, and so pays this part of its price."""


def is_on_demand(lane: Lane, machine: Machine | None) -> bool:
    return lane == "on-demand" or bool(machine and not machine.spot)


class Holder(BaseModel):
    """A holder is a worker that has the lock on one of the run's messages."""

    round: int = 0
    worker: str
    """This id is unique to the worker's hold on its message."""
    message: int
    """This is the number of the worker's message, as `stored_number` gives it."""
    lane: Lane = "main"
    binding: Binding | None = None
    """This is None in the queue's own lanes."""
    node: str
    pod: str
    device: str
    machine: Machine | None = None
    started: datetime = Field(default_factory=now)
    heartbeat: datetime = Field(default_factory=now)
    """The worker was last known to be alive then. `liveness` keeps this up to date."""


class Seat(Holder):
    """A seat is a worker's place in a run. An attempt begins once every node has a live seat."""

    number: int = 0
    ticket: int = 0
    address: str = ""
    is_given_up: bool = False
    """The worker has been marked as lost, and has not reported since."""
    gathering_since: datetime | None = None
    """This is when the first of the workers that wait together came, even if it has since gone."""
    counted: datetime = Field(default_factory=now)
    """The run's `waits` include this worker's waiting up to this moment."""


class Wait(BaseModel):
    """A wait adds up the time for which nodes of one kind were paid for outside any attempt."""

    round: int
    lane: Lane
    machine: Machine | None
    seconds: float = 0


@dataclass(frozen=True)
class Ending:
    """An ending says how an attempt ended for one of its nodes, or for all of them."""

    outcome: Outcome
    reason: str | None = None
    code: EndingCode | None = None
    final: bool = False
    """Another attempt would end the same way, so the run fails without one."""
    at: datetime = field(default_factory=lambda: now(), compare=False)
    exit_code: int | None = None
    follows: bool = False
    """The node stopped only because another node did."""
    is_abrupt: bool = False
    """The node's ranks will join in no save, so the other nodes need no time for one."""
    has_the_error: bool = False
    """One of the node's ranks raised an error of its own."""
    lost_a_peer: bool = False
    """The node's ranks failed because their connection to another node's broke."""


class Offer(BaseModel):
    """An offer is a part that a node has uploaded, and that is in no checkpoint yet."""

    part: Snapshot
    began: datetime | None = None
    written: datetime | None = None
    """The command wrote the part from `began` until then. It is None if only logs are new."""
    size: int = 0
    """This is the size of the largest file that the command wrote for the part."""
    has_trained_on: bool = False
    """The command printed or wrote well after this part, so it does not wait for another node."""
    is_spent: bool = False
    """The part did not fit the other nodes' parts, so a later one may take its place."""


class PastSave(BaseModel):
    """A past save records which nodes wrote in one save, and each one's largest file size."""

    sizes: dict[int, int] = {}
    writers: list[int]
    at: datetime


class Turn(BaseModel):
    """A turn is the state of one node in the open attempt. It is dropped when the attempt ends."""

    is_ready: bool = False
    restored: str | None = None
    """This is the prefix of the checkpoint that the node is ready with."""
    port: int | None = None
    signs_of_life: int = 0
    offer: Offer | None = None
    earlier_offer: Offer | None = None
    """This is the uncommitted part of the helper's previous save, maybe an evicted node's last."""
    quiet_until: datetime | None = None
    """Until this moment, the command wrote nothing newer than the node's last uploaded part."""
    has_moved_on: bool = False
    """The command has written files that are newer than the node's last uploaded part."""
    command_ended: Literal["in order", "otherwise"] | None = None
    verdict: Ending | None = None
    """This says why the node stops. It is set as soon as that is known, so the others stop too."""
    is_done: bool = False


class Member(BaseModel):
    """A member is the worker on one node of an attempt."""

    worker: str
    message: int
    node: str
    pod: str
    address: str = ""
    machine: Machine | None = None
    turn: Turn | None = None


class ResumeCheck(BaseModel):
    """A resume check says whether an attempt's first step was the one that followed the save."""

    verified: bool
    reason: str | None = None
    """This says why the resume is not verified."""


class Attempt(Holder):
    """An attempt is one execution of the command on all nodes.

    The fields that it has from `Holder` describe node 0's worker.
    """

    number: int
    members: list[Member] = []
    ended: datetime | None = None
    outcome: Outcome = "running"
    reason: str | None = None
    code: EndingCode | None = None
    exit_code: int | None = None
    activities: dict[Activity, datetime] = {}
    """This has the time at which each activity began, in order."""
    restored: Snapshot | None = None
    read_the_checkpoint: bool = False
    """The command was seen to read a save that was restored for it."""
    ignored_the_checkpoint: bool = False
    """The command did not read the weights that were restored, and so began again."""
    resume_check: ResumeCheck | None = None
    """Only the helper and `resume: auto` check a resume."""
    outputs: Snapshot | None = None
    """These are the outputs that this attempt wrote."""
    first_step: int | None = None
    last_step: int | None = None
    first_step_at: datetime | None = None
    stalled_seconds: float = 0
    """Saves have held up the training loop for this long."""
    seconds_left: float | None = None
    """The command last reported that this many seconds were left."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def moved(self) -> bool:
        """Return whether the attempt ended so that the run could go on in its other lane."""
        return self.code == "moved"

    @property
    def is_on_demand(self) -> bool:
        return is_on_demand(self.lane, self.machine)

    @property
    def was_evicted(self) -> bool:
        """Return whether the attempt lost a node, with or without notice."""
        return self.outcome in ("evicted", "lost") and not self.moved

    @property
    def machines(self) -> list[Machine | None]:
        return [member.machine for member in self.members]

    @property
    def made_no_step(self) -> bool:
        """Return whether the helper counted steps in this attempt, and counted none."""
        return self.first_step is not None and self.last_step == self.first_step

    @property
    def seconds(self) -> float:
        return ((self.ended or self.heartbeat) - self.started).total_seconds()


class Reading(BaseModel):
    """A reading is the loss at one step, as records of format 1 kept it."""

    at: datetime
    attempt: int
    step: int
    loss: float


class Ticket(BaseModel):
    """A ticket says which of a run's messages in one lane count. `lanes.tickets` has the rules."""

    round: int
    number: int
    is_open: bool
    at: datetime
    not_before: datetime | None = None
    """A run that has given its nodes back asks this lane for none until then."""
    binding: Binding | None = None
    """The run's valid messages are in this spare lane, or with None in the queue's own."""


class RunWarning(BaseModel, frozen=True):
    """A run's warning has a code for programs, and a text for people."""

    code: WarningCode
    text: str


class Run(BaseModel):
    """A run is one request, and all that has happened to it."""

    format: int = FORMAT
    id: str
    request: Request | None
    """This is None if the run stands for a message that could not be read."""
    owner: str | None = None
    sweep: str | None = None
    """This is the id of the sweep that the run was submitted in."""
    sweep_size: int | None = None
    """The sweep was submitted with this many runs. Records of format 1 do not say."""
    state: State = "queued"
    reason: str | None = None
    code: EndingCode | None = None
    """This says for programs what `reason` says for people."""
    submitted: AwareDatetime = Field(default_factory=now)
    changed: AwareDatetime = Field(default_factory=now)
    """This is when the state last changed."""
    round: int = 0
    """`spotwake retry` has reopened the run this often. Retries and limits count within a round."""
    cancelling: bool = False
    step: int | None = None
    total_steps: int | None = None
    metrics: Metrics = {}
    seconds_left: float | None = None
    losses: list[Reading] = []
    """Only a migrated record has these. They are the whole curve of the first release's runs."""
    attempts: list[Attempt] = []
    checkpoints: list[Snapshot] = []
    """These are the newest checkpoints, oldest first. An attempt restores one of them."""
    kept: list[Snapshot] = []
    """These checkpoints stay stored when newer ones have pushed them out of `checkpoints`."""
    probe: str | None = None
    """This is the helper's measurement of the step after its last save, for checking the resume."""
    former_prefixes: list[str] = []
    """A migrated run has snapshots under these prefixes too, which node 0 prunes."""
    coded_warnings: list[RunWarning] = []
    spare_messages: list[int] = []
    """These messages are being discarded, and so must never start an attempt."""
    prices: dict[str, float] = {}
    """`max_cost` is counted with these hourly prices, which the pools had at submission."""
    sizes: list[str] = []
    """A run that names its GPUs or its image may have these of its queue's sizes, best first."""
    image: str | None = None
    """This is the request's image, by the digest that it had at submission."""
    tickets: dict[Lane, Ticket] = {}
    awaits: list[str] = []
    """These runs, named in `after` or in run:// inputs, are not yet known to have succeeded."""
    copies: dict[str, Snapshot] = {}
    """This maps an input's address to the copied checkpoint of a run that did not succeed."""
    revisions: str | None = None
    """The blobs under this prefix pin hf:// inputs and packages' versions for a whole sweep."""
    deadline: AwareDatetime | None = None
    capacity: Capacity = "spot"
    """The controller has last chosen this capacity, for the sake of the deadline."""
    seats: list[Seat] = []
    waits: list[Wait] = []
    past_saves: list[PastSave] = []
    given_back: int = 0
    """The run has given its nodes back this many times in a row, since not all of them came."""
    held_seconds: dict[Lane, float] = {}
    """A partial group had used this much of `hold_nodes` in each lane when a worker last left."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def loss(self) -> float | None:
        """Return the newest value of the metric `loss`, if that is a finite number."""
        return loss if isinstance(loss := self.metrics.get("loss"), float | int) else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        """Return the texts of the run's warnings."""
        return [warning.text for warning in self.coded_warnings]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outputs(self) -> Snapshot | None:
        """Return the outputs of the last attempt that stored any."""
        return next((each.outputs for each in reversed(self.attempts) if each.outputs), None)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed_over(self) -> list[Snapshot]:
        """Return the checkpoints that were suspected of making attempts fail."""
        return [each for each in self.kept if each.kept_because == "passed-over"]

    @property
    def stored_checkpoints(self) -> list[Snapshot]:
        """Return every checkpoint that can be fetched and must not be pruned, oldest first."""
        numbers = {each.number for each in self.kept}
        others = [each for each in self.checkpoints if each.number not in numbers]
        return sorted([*self.kept, *others], key=lambda each: each.number or 0)

    @property
    def nodes(self) -> int:
        return self.request.nodes if self.request else 1

    @property
    def shapes(self) -> list[Shape]:
        """Return the shapes that the run may have. A run in its queue's own lanes has none."""
        return [Shape(size=size, image=self.image) for size in self.sizes]

    @property
    def is_gang(self) -> bool:
        """Return whether the run needs several nodes at once, and so the controller's admission."""
        return self.nodes > 1

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def this_round(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.round == self.round]

    def require_a_checkpoint(self, number: int | None = None) -> Snapshot:
        """Return the checkpoint of this number or else the newest, or say why there is none."""
        if number is not None and (stored := self.stored_checkpoints):
            if found := next((each for each in stored if each.number == number), None):
                return found
            raise SpotwakeError(
                f"The run {self.id} has no checkpoint {number}. `spotwake files {self.id}` lists "
                f"those that are stored: {some_of([str(each.number) for each in stored[::-1]])}."
            )
        if self.checkpoints and not self.checkpoints[-1].logs_only:
            return self.checkpoints[-1]
        raise SpotwakeError(
            f"The run {self.id} ({self.state}) has no checkpoint{'' if self.finished else ' yet'}. "
            "That is what its command saves to $SPOTWAKE_CHECKPOINT_DIR, or to the paths that its "
            "request lists as `outputs`."
        )

    @property
    def evicted_attempts(self) -> list[Attempt]:
        return [each for each in self.attempts if each.was_evicted]

    @property
    def steps_redone(self) -> int:
        """Return how many steps one attempt reported and the next had to train again."""
        spans = [
            (attempt.first_step, attempt.last_step)
            for attempt in self.attempts
            if attempt.first_step is not None and attempt.last_step is not None
        ]
        return sum(max(0, last - first) for (_, last), (first, _) in pairwise(spans))
