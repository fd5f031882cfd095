"""This module describes how a training starts, which tells it from the command's others."""

import hashlib
import math
import numbers
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import PurePath
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from spotwake_trainer import seeds
from spotwake_trainer.resumable.checking import beginning
from spotwake_trainer.resumable.checking.beginning import Beginning, run_id
from spotwake_trainer.resumable.sharded.detection import is_dtensor

_SAMPLED_WEIGHTS, _SAMPLED_NUMBERS, _DEEPEST, _MOST_ATTRIBUTES = 64, 4, 6, 64


@dataclass
class Start:
    """A Start identifies a training before its first step. Text settings are kept as digests."""

    beginning: Beginning
    length: list[float]
    """These are the limits on the steps and on the epochs."""
    weights: list[list[float]]
    inputs: str
    """This is a digest of samples of the data, and of the model's layers and attributes."""
    folders: dict[str, list[str]]
    """These folders of the training's were new when its process began. See `listings`."""
    ranks: int = 1
    number: int = 0
    """The command had begun this many trainings before."""
    run: str = field(default_factory=run_id)
    command: list[str] = field(default_factory=list)
    is_from_a_release: bool = False
    """This is true if the training began under a release that did not seed the generators."""

    def differences_from(self, saved: "Start") -> list[str]:
        found = beginning.differences(saved.beginning, self.beginning)
        if not self.has_the_weights_of(saved):
            found.append("the first weights")
        return found + ["the data or the model's attributes"] * (saved.inputs != self.inputs)

    def differs_only_in_seeds_from(self, saved: "Start") -> bool:
        names = {name for name, _ in self.beginning.items() ^ saved.beginning.items()}
        return all(name.endswith("seed") for name in names)

    def has_the_layers_of(self, saved: "Start") -> bool:
        shapes = "model's shapes"
        return self.beginning.get(shapes) == saved.beginning.get(shapes)

    def has_the_weights_of(self, saved: "Start") -> bool:
        # Another processor may round otherwise, and other ranks may have shorter shards.
        return all(
            math.isclose(now, was, rel_tol=1e-2, abs_tol=1e-6) or math.isnan(now + was)
            for ours, theirs in zip(self.weights, saved.weights, strict=False)
            for now, was in zip(ours, theirs, strict=False)
        )


def describe(
    model: torch.nn.Module,
    optimizers: Iterable[object],
    settings: Mapping[str, object],
    *,
    inputs: Iterable[object],
    length: list[float],
    folders: dict[str, list[str]],
    has_first_weights: bool = True,
) -> Start:
    """Describe a training. Pass `has_first_weights=False` if its weights are yet to be replaced."""
    objects: dict[str, object] = {"model": model}
    objects |= {f"optimizer {n}" if n else "optimizer": each for n, each in enumerate(optimizers)}
    weights = [each for each in model.parameters() if not torch.nn.parameter.is_lazy(each)]
    lasting = {
        name: value
        for name, value in settings.items()
        if not (type(value) is int and seeds.is_from_the_clock(value) and name.endswith("seed"))
    }
    lasting |= {"program": program(), "model's shapes": [[*each.shape] for each in weights]}
    is_repeatable = (
        has_first_weights and seeds.are_repeatable() and settings.keys() <= lasting.keys()
    )
    kinds = [type(each).__name__ for each in model.modules()]
    return Start(
        beginning.of(objects, **lasting),
        length,
        _first_numbers(weights) if is_repeatable else [],
        _digest([kinds, _settings_in(model), *map(_sample_if_possible, inputs)]),
        folders,
        command=command(),
    )


def program() -> str:
    main: Any = getattr(sys.modules["__main__"], "__spec__", None)
    return str(main.name) if main else PurePath(sys.argv[0]).name


@cache
def command() -> list[str]:
    """Return the program and a digest of its arguments, as they were at the framework's import."""
    return [program(), _digest(sys.argv[1:])]


def _first_numbers(weights: list[Any]) -> list[list[float]]:
    """Return the first numbers of some weights. A sharded one has those on rank 0."""
    found = []
    for weight in weights[:: len(weights) // _SAMPLED_WEIGHTS + 1]:
        with torch.no_grad():
            local = (weight.to_local() if is_dtensor(weight) else weight).detach()
        is_plain = type(local) is torch.Tensor and local.layout == torch.strided
        if is_plain and local.is_floating_point() and local.numel() and not local.is_meta:
            row = local[(0,) * (local.ndim - 1)].reshape(-1)
            found.append(row[:_SAMPLED_NUMBERS].float().tolist())
        else:
            found.append([])
    return found


def _settings_in(model: torch.nn.Module) -> list[object]:
    """Return the layers' public scalar attributes that should be the same in every attempt."""
    return [
        (name, value)
        for layer in model.modules()
        for name, value in vars(layer).items()
        if type(value) in (int, float, bool, str) and _lasts(name, value)
    ]


def _lasts(name: object, value: object) -> bool:
    """Return False for a value that may differ between attempts, such as a timestamp or a path."""
    if isinstance(value, str | PurePath):
        is_steady = bool(re.fullmatch(r"[A-Za-z_]+\d?", str(value)))
    elif isinstance(value, numbers.Real):
        is_steady = not seeds.is_from_the_clock(value)
    else:
        return True
    return is_steady and not str(name).startswith("_") and name != "training"


def _lasting(named: Mapping[Any, Any]) -> dict[Any, Any]:
    return {k: v for k, v in islice(named.items(), _MOST_ATTRIBUTES) if _lasts(k, v)}


def _sample_if_possible(value: object) -> object:
    try:
        return _sample(_lasting(value) if isinstance(value, dict) else value, 0)
    except Exception:  # data can be of any kind, and a training must not fail for its sample
        return None


def _sample(value: Any, depth: int) -> object:
    """Return a few of a data set's values. None of its code runs, since that may change it."""
    if depth > _DEEPEST:
        return None
    if isinstance(value, str | PurePath):  # an attempt may unpack its files into another folder
        return str(value).rpartition("/")[2][-64:]
    if isinstance(value, numbers.Real):
        return value if isinstance(value, int) else f"{float(value):.2g}"
    kind, numpy = type(value), sys.modules.get("numpy")
    if kind is torch.Tensor or (numpy and issubclass(kind, numpy.ndarray)):
        if kind is torch.Tensor and (value.layout != torch.strided or value.is_meta):
            return None
        has_numbers = 0 not in value.shape
        corners = zip(*map(_places, value.shape), strict=True) if has_numbers else ()
        found = [value[at] for at in corners]
        plain = [each.item() if hasattr(each, "item") else each for each in found]
        return [*value.shape], _sample(plain, depth)
    if kind in (list, tuple, range):
        places = dict.fromkeys(_places(len(value)) if value else [])
        return len(value), [_sample(value[at], depth + 1) for at in places]
    if isinstance(value, dict):
        return [_sample(each, depth + 1) for each in islice(dict.values(value), _MOST_ATTRIBUTES)]
    package = kind.__module__.partition(".")[0]
    if package == "datasets" and hasattr(value, "num_rows") and len(value):
        rows = value.with_format("arrow")  # which neither transforms nor decodes
        return len(rows), [_sample(rows[at].to_pylist(), depth) for at in _places(len(rows))]
    if package == "pandas" and hasattr(value, "iloc") and len(value):
        return value.shape, _sample(value.iloc[_places(len(value))].to_numpy(), depth)
    if isinstance(value, DataLoader):
        indices = getattr(value.sampler, "indices", None)
        return value.batch_size, _sample(value.dataset, depth + 1), _sample(indices, depth + 1)
    if depth and not isinstance(value, Dataset):
        return None
    attributes = list(_lasting(getattr(value, "__dict__", {})).values())
    if isinstance(value, torch.nn.Module):  # a LightningModule that makes its own loaders
        attributes = [each for each in attributes if isinstance(each, Dataset)]
    return [_sample(_lasting(v) if isinstance(v, dict) else v, depth + 1) for v in attributes]


def _places(length: int) -> list[int]:
    return [(length - 1) * quarter // 4 for quarter in range(5)]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:12]
