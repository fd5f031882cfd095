"""This module restores what an optimizer's and a scheduler's own states leave out."""

from collections.abc import Iterable
from typing import Any

import torch

from spotwake_trainer.resumable.plain_values import packed, unpacked
from spotwake_trainer.resumable.sharded.detection import weights_of

Groups = list[list[str | None]]


def groups_of(optimizer: Any, model: torch.nn.Module) -> Groups:
    """Return the model's name for each weight in each of the optimizer's groups."""
    names = {id(weight): name for name, weight in model.named_parameters()}
    return [[names.get(id(each)) for each in group["params"]] for group in optimizer.param_groups]


def set_groups(optimizer: Any, model: torch.nn.Module, saved: Groups) -> None:
    """Restore the optimizer's parameter groups, to which a script may add unfrozen weights."""
    weights: dict[str | None, Any] = dict(model.named_parameters())
    if groups_of(optimizer, model) == saved:
        return
    del optimizer.param_groups[len(saved) :]
    for number, names in enumerate(saved):
        if all(name in weights for name in names):
            if number == len(optimizer.param_groups):
                optimizer.param_groups.append(dict(optimizer.defaults))
            optimizer.param_groups[number]["params"] = [weights[name] for name in names]


def gradients_of(optimizer: Any) -> dict[int, Any]:
    """Return the gradients that outlast a step, by their weights' places in the optimizer."""
    gradients = (weight.grad for weight in weights_of(optimizer))
    return {at: packed(each) for at, each in enumerate(gradients) if type(each) is torch.Tensor}


def set_gradients(optimizer: Any, saved: dict[int, Any]) -> None:
    weights = weights_of(optimizer)
    for at, gradient in saved.items():
        weights[at].grad = unpacked(gradient).to(weights[at].device)


def follow_the_new_schedule(schedulers: Iterable[object]) -> None:
    """Set the next step's rate by this run's schedule, which a LambdaLR's state does not hold."""
    for each in schedulers:
        if isinstance(each, torch.optim.lr_scheduler.LambdaLR):
            parts = zip(each.optimizer.param_groups, each.base_lrs, each.lr_lambdas, strict=False)
            for group, rate, factor in parts:
                group["lr"] = rate * factor(each.last_epoch)
