"""This module finds and restores the saves of format 1, which the second release wrote."""

import hashlib
import pickle
import re
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from spotwake_trainer.integrations.trainings.start import program
from spotwake_trainer.resumable import random_state
from spotwake_trainer.resumable.plain_values import unpacked
from spotwake_trainer.resumable.saving.saver import State

FORMAT = 1
# That release left timestamps and random ids out of the name of a training's folder.
_VOLATILE = re.compile(
    r"""
    20\d\d[-_./]?[01]\d[-_./]?[0-3]\d[\dThms_:./\ -]*
    | [A-Z][a-z]{2}\d\d_\d\d-\d\d[\d.-]*
    | \d\d[-:]\d\d[-:]\d\d[\d.]*
    | (?<![^\W_])(?=[a-f]*\d)[0-9a-f]{6,}(-[0-9a-f]{4,})*(?![^\W_])
    | \btmp\w{8}\b
    """,
    re.VERBOSE,
)


class _Unpickler(pickle.Unpickler):
    """This reads a save in the middle of an import, when other classes cannot be imported."""

    def find_class(self, module: str, name: str) -> Any:
        is_needed = module.partition(".")[0] in ("torch", "collections", "_codecs")
        return super().find_class(module, name) if is_needed else _Skipped


class _Skipped:
    """A _Skipped stands for any object of a save that is not needed yet."""

    def __init__(self, *_: object, **__: object) -> None:
        """Ignore the object's contents."""

    __setstate__ = __setitem__ = __call__ = append = extend = __init__


def folder_name(settings: Iterable[object], model: torch.nn.Module) -> str:
    """Return the prefix of the folder name that the second release gave this training."""
    weights = [each for each in model.parameters() if not torch.nn.parameter.is_lazy(each)]
    parts = [*settings, type(model).__name__, [tuple(weight.shape) for weight in weights]]
    stable = [_VOLATILE.sub("", each) if isinstance(each, str) else each for each in parts]
    text = re.sub(r"\d{9,}", "", repr([program(), *stable]))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def restore_the_first_generators(files: Iterable[Path], process: str) -> None:
    """Restore the generators' state at startup from the format 1 save that `process` wrote."""
    reader = SimpleNamespace(__name__="", Unpickler=_Unpickler)
    for file in files:
        state = torch.load(file, "cpu", reader, weights_only=False, mmap=True)
        if state["process"] == process:
            random_state.start_with(state["random_at_start"])
            return


def put_back(shared: State, own: State, model: torch.nn.Module, owners: list[object]) -> None:
    """Restore the modes, `requires_grad` flags and `owners`' attributes in a format 1 save."""
    modes = shared["modes"]
    for name, module in model.named_modules():
        module.training = modes["training"].get(name, module.training)
    for name, weight in model.named_parameters():
        weight.requires_grad_(modes["thawed"].get(name, weight.requires_grad))
    for place, owner in enumerate(owners):
        turn = sum(type(each) is type(owner) for each in owners[:place])
        key = f"{type(owner).__qualname__} {turn}"
        for name, value in unpacked(own["numbers"].get(key, {})).items():
            # In place, since the script may hold the same list.
            if isinstance(current := vars(owner).get(name), list) and isinstance(value, list):
                current[:] = value
            else:
                vars(owner)[name] = value
        # Where an object that was held is missing, a flag may say that it has been opened.
        saved = own["flags"].get(key, {"flags": {}, "holds": []})
        if all(getattr(owner, name, None) is not None for name in saved["holds"]):
            vars(owner).update(saved["flags"])
        for name, value in vars(owner).items():
            if isinstance(value, torch.nn.Module) and f"{key} {name}" in shared["copies"]:
                value.load_state_dict(shared["copies"][f"{key} {name}"])
