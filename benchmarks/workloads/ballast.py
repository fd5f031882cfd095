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


def step(weights: list[nn.Parameter], journal: Path, last_ended: float | None) -> float:
    """Make one step, and return when it ended. The journal gets its start and the gap before it.

    A script's first step changes every value, and a later one changes one value in every 256 kB.
    """
    started = time.time()
    for weight in weights:
        weight.data[:: 65536 if last_ended else 1].add_(1)
    # This is part of the step, since a slow write between two steps would count as a stall.
    note(journal, f"step {started} {started - (last_ended or started)}")
    time.sleep(max(0, started + STEP_SECONDS - time.time()))
    return time.time()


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
    ended = None
    for _ in run.steps(10**9):
        ended = step(changing, arguments.journal, ended)


if __name__ == "__main__":
    main()
