"""This workload saves a model of a given size, the ballast, whose weights are only filler.

Its steps mostly sleep, as a CPU waits while a GPU computes.
"""

import argparse
import itertools
import time
from pathlib import Path

import torch
from torch import nn

from spotwake_trainer.resumable import Resumable

STEP_SECONDS = 0.1
# The weights of one layer of a Transformer that is 1,024 wide, and its biases and norms.
_LAYER = (3 * 1024**2, 1024**2, 4 * 1024**2, 4 * 1024**2, *[1024] * 8)


def ballast(megabytes: int) -> nn.ParameterList:
    """Return parameters of this total size, shaped like a Transformer's layers.

    They are filled from one random block, since drawing gigabytes would take longer than saving
    them.
    """
    tensors, left, block = [], megabytes * 250_000, torch.rand(max(_LAYER))
    for number, size in enumerate(itertools.cycle(_LAYER)):
        if left <= 0:
            break
        tensors.append(block[: min(size, left)] + number)
        left -= size
    return nn.ParameterList(tensors)


def step(weights: list[nn.Parameter], number: int, journal: Path, whole: bool = False) -> None:
    """Make one step, which changes one value in every 256 kB, or every value with `whole`."""
    started = time.time()
    for weight in weights:
        weight.data[:: 1 if whole else 65536].add_(1)
    time.sleep(max(0, started + STEP_SECONDS - time.time()))
    note(journal, f"step {number} {started} {time.time()}")


def note(journal: Path, line: str) -> None:
    with journal.open("a") as file:
        print(line, file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path)
    parser.add_argument("megabytes", type=int)
    parser.add_argument("--save-every-seconds", type=float)
    parser.add_argument("--changing", type=float, default=1, help="the share that is not frozen")
    arguments = parser.parse_args()
    model = ballast(arguments.megabytes)
    changing = list(model)[: round(len(model) * arguments.changing)]
    run = Resumable(model=model, save_every_seconds=arguments.save_every_seconds)
    first = run.step
    for number in run.steps(10**9):
        step(changing, number, arguments.journal, whole=number == first)


if __name__ == "__main__":
    main()
