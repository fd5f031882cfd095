"""This module defines what the helper's checkpoint holds.

Format 1 has `objects`, `step`, `seconds`, `epoch`, `position` and `random`. The other keys are
optional, since the first release did not write them. Format 2 is only for sharded models: each
rank's objects are in a file of its own, in the folder that `parts` names.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from spotwake_trainer.resumable import devices, random_state
from spotwake_trainer.resumable.data import loaders
from spotwake_trainer.resumable.data.data_position import Place
from spotwake_trainer.resumable.random_state import RandomState
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.saving.saver import PARTS_PREFIX, State
from spotwake_trainer.resumable.sharded import detection, splitting

_FORMAT, SHARDED_FORMAT = 1, 2


class Stateful(Protocol):
    """A Stateful object can be saved and restored in the way that PyTorch's modules are."""

    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass
class RankState:
    """RankState holds the part of a checkpoint that differs from one rank to the next."""

    random: RandomState = field(default_factory=dict)
    place: Place | None = None
    state: dict[str, Any] = field(default_factory=dict)
    changes: dict[int, dict[str, Any]] = field(default_factory=dict)
    """This has what each of the script's loops has changed, by the loop's number."""
    epoch_start: dict[str, Any] = field(default_factory=dict)
    """This has the generators and the small changes as they were when the epoch began."""
    gradients: dict[int, list[Any]] = field(default_factory=dict)
    """This has the gradients of each optimizer whose gradients outlast its steps."""
    batch_variables: dict[str, Any] = field(default_factory=dict)
    loop_variables: dict[int, dict[str, Any]] = field(default_factory=dict)
    """Earlier releases kept a loop's new variables in these two, in place of `changes`."""


@dataclass
class Checkpoint:
    """A Checkpoint holds all that is saved except the user's objects, as one rank sees it."""

    step: int = 0
    seconds: float = 0.0
    epoch: int = 0
    position: int = 0
    epoch_trained: bool = False
    """This is true if the epoch's batches have ended, but the code below their loop has not."""
    loop: int = 0
    """This is the number of the script's loop that made the checkpoint, counted from 0."""
    loops_left: list[int] = field(default_factory=list)
    """These are the numbers of the loops that the script ended with `break`."""
    loop_has_ended: bool = False
    run: str | None = None
    """This is the id of the run that made the checkpoint. It is empty off the platform."""
    beginning: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """This has the numbers that the objects held before anything was loaded into them."""
    seed: int | None = None
    """PyTorch had this seed on rank 0. Another run with another seed keeps its own generators."""
    command: str | None = None
    data: dict[str, str] = field(default_factory=dict)
    """`command` is a digest of the arguments, and `data` has one for each variable with data."""
    rebuilt: list[str] = field(default_factory=list)
    """Training had given these objects other layers or groups, which they need before loading."""
    replaced: dict[str, list[detection.Key]] = field(default_factory=dict)
    """This has the places at which training had replaced a tensor, for each optimizer."""
    own: RankState = field(default_factory=RankState)


def saveable(objects: Mapping[str, Any], ranks: Ranks) -> dict[str, Stateful]:
    """Return those objects that have a state of their own, or raise if one cannot be saved."""
    for name, value in objects.items():
        if not (hasattr(value, "state_dict") and hasattr(value, "load_state_dict")):
            raise TypeError(
                f"{name} needs the methods state_dict and load_state_dict. Plain values go into "
                "run.state, and a loader into run.batches."
            )
        if ranks.count > 1 and (library := detection.flattened_by(value)):
            raise TypeError(
                f"{name} is sharded by {library}, which Resumable cannot save. Use "
                "torch.distributed.fsdp.fully_shard, or that library's own checkpoints."
            )
        for weight in filter(detection.is_dtensor, detection.weights_of(value)):
            splitting.require_saveable(name, weight, ranks.count)
    if ranks.count > 1 and not any(map(detection.is_sharded, objects.values())):
        for name, value in objects.items():
            if detection.wraps_a_sharded_one(value):
                raise _without_its_model(name)
    return {name: value for name, value in objects.items() if loaders.has_state(value)}


def document(now: Checkpoint, objects: Mapping[str, Stateful], ranks: Ranks) -> State:
    """Return the checkpoint file's content. All ranks must call this, and only rank 0 gets any."""
    if not (head := _head(now, ranks)):
        return {}
    states = {name: value.state_dict() for name, value in objects.items()}
    if ranks.count > 1 and (sharded := detection.leaves(states, detection.is_dtensor)):
        raise _without_its_model(next(iter(sharded))[0])
    return {"format": _FORMAT, "objects": states, "gpus": _gpus(objects, states), **head}


def sharded_document(now: Checkpoint, objects: Mapping[str, Stateful], ranks: Ranks) -> State:
    """Return what this rank's PartsSaver writes. Every rank must call this."""
    # The name is new for each save, so that no part of an abandoned save can complete a later one.
    folder = ranks.gather(f"{PARTS_PREFIX}{uuid.uuid4().hex}")[0]
    head = _head(now, ranks)
    states = {name: value.state_dict() for name, value in objects.items()}
    if head:
        head |= {"format": SHARDED_FORMAT, "objects": dict.fromkeys(objects), "parts": folder}
        head["gpus"] = _gpus(objects, states)
    return {"folder": folder, "head": head, "part": splitting.own_part(states, ranks.count)}


def _gpus(objects: Mapping[str, Stateful], states: State) -> State:
    return {name: devices.gpus_in(value, states[name]) for name, value in objects.items()}


def _without_its_model(name: object) -> TypeError:
    return TypeError(
        f"{name} holds sharded tensors. Give Resumable the model itself too, after fully_shard."
    )


def _head(now: Checkpoint, ranks: Ranks) -> State:
    """Return the checkpoint's content without the user's objects. Only rank 0 gets any."""
    if ranks.count > 1 and detection.leaves(now.own.state, detection.is_dtensor):
        raise TypeError(
            "run.state holds a sharded tensor. Keep its full_tensor() there, or give Resumable an "
            "object whose state_dict has it."
        )
    every = ranks.collect({**vars(now.own), "random_at_start": random_state.at_the_start()})
    if ranks.own != 0:
        return {}
    return {
        **{name: value for name, value in vars(now).items() if name != "own"},
        "random": [
            (each.pop("random"), each["place"] and each["place"]["start"]["random"])
            for each in every
        ],
        "random_at_start": [each.pop("random_at_start") for each in every],
        "ranks": every,
    }
