"""The storm's training script: a small model with dropout and shuffling, on the real helper."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

from spotwake_trainer.resumable import Resumable

EPOCHS, BATCHES = 10, 20


class Uninterrupted:
    """In place of the helper, for the twin that each run is compared with."""

    def __init__(self, **_):
        self.epochs, self.batches = range, iter


def train(seed, step_seconds=0, helper=Uninterrupted):
    torch.manual_seed(seed)
    loader = DataLoader(torch.randn(8 * BATCHES, 16), 8, shuffle=True)
    model = nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.2), nn.Linear(32, 16))
    optimizer = torch.optim.AdamW(model.parameters())
    run = helper(model=model, optimizer=optimizer, save_every_seconds=2)
    for _ in run.epochs(EPOCHS):
        for batch in run.batches(loader):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(batch), batch).backward()
            optimizer.step()
            time.sleep(step_seconds)
    weights = nn.utils.parameters_to_vector(model.parameters())
    return hashlib.sha256(weights.detach().numpy().tobytes()).hexdigest()


if __name__ == "__main__":
    result = {
        "weights": train(int(sys.argv[1]), 0.1, Resumable),
        "attempt": int(os.environ["SPOTWAKE_ATTEMPT"]),
    }
    Path(os.environ["SPOTWAKE_OUTPUT_DIR"], "result.json").write_text(json.dumps(result))
