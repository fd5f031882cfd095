"""This module makes cuDNN's dropout follow from CUDA's generator, which a save holds.

cuDNN has a generator of its own for the dropout between a recurrent module's layers. PyTorch cannot
read it, and seeds it anew from CUDA's generator whenever that one is set. Setting it at every step
gives a resumed step the masks that it would have had.
"""

from collections.abc import Iterable

import torch


def is_used_by(objects: Iterable[object]) -> bool:
    models = (each for each in objects if isinstance(each, torch.nn.Module))
    layers = (layer for model in models for layer in model.modules())
    recurrent = (each for each in layers if isinstance(each, torch.nn.RNNBase))
    return any(each.dropout and each.num_layers > 1 for each in recurrent)


def seed_anew() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.set_rng_state_all(torch.cuda.get_rng_state_all())
