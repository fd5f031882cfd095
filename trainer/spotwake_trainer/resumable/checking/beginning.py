"""This module describes how a training began, so that it never gets another training's save.

The first weights are no part of that. The save replaces them, and a script that draws them without
a seed, or loads them from its own outputs, has other ones each time that it starts.
"""

import hashlib
import numbers
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.modules.dropout import _DropoutNd

from spotwake import pod_environment

Beginning = dict[str, str]
"""A Beginning maps the name of each part, as a user knows it, to a short description."""


def of(objects: Mapping[str, object], **settings: object) -> Beginning:
    """Describe modules and optimizers that nothing has been loaded into, and any other settings."""
    found = {name: _short(value) for name, value in settings.items()}
    for name, value in objects.items():
        if isinstance(value, torch.nn.Module):
            found[f"{name}'s layers"] = _short(_layers(value))
        elif isinstance(value, torch.optim.Optimizer):
            found[f"{name}'s class"] = type(vars(value).get("optimizer", value)).__name__
            # A later PyTorch adds settings, mostly flags that choose an implementation.
            for key in sorted({key for group in value.param_groups for key in group} - {"params"}):
                values = [_plain(group.get(key)) for group in value.param_groups]
                if any(type(each) in (float, tuple) for each in values):
                    found[f"{name}'s {key}"] = _short(values[0] if len(values) == 1 else values)
    return found


def digest(beginning: Beginning) -> str:
    return _hashed(sorted(beginning.items()))


def differences(saved: Beginning, now: Beginning) -> list[str]:
    """Name each part that differs, with both values unless they are digests."""
    return [
        name if "#" in (was[:1], value[:1]) else f"{name} ({was} then, {value} now)"
        for name in sorted(saved.keys() | now.keys())
        if (was := saved.get(name, "none")) != (value := now.get(name, "none"))
    ]


def run_id() -> str:
    """Return the id of the run that this process belongs to, which is empty off the platform."""
    return os.environ.get(pod_environment.RUN_ID, "")


def is_on_purpose(saved_run_id: str | None) -> bool:
    """Return whether another run made the save, as under `--from`. Old saves name no run."""
    return saved_run_id not in (None, run_id())


def _layers(model: torch.nn.Module) -> list[object]:
    """Return the weights' shapes, and the rates of the dropout layers."""
    weights = [each for each in model.parameters() if not torch.nn.parameter.is_lazy(each)]
    dropouts = [layer.p for layer in model.modules() if isinstance(layer, _DropoutNd)]
    return [[tuple(weight.shape) for weight in weights], dropouts]


def _plain(value: Any) -> object:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value)) if all(type(each) is not str for each in value) else None
    is_a_number = type(value) is not bool and isinstance(value, numbers.Real)
    return float(value) if is_a_number or (torch.is_tensor(value) and value.numel() == 1) else None


def _short(value: object) -> str:
    """Return up to four numbers as text, and anything else as a digest, to keep secrets out."""
    parts = value if isinstance(value, list | tuple) else [value]
    is_readable = len(parts) <= 4 and all(type(each) in (int, float, bool) for each in parts)
    return repr(value) if is_readable else f"#{_hashed(value)}"


def _hashed(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:12]
