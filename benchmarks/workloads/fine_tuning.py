"""This script starts as a fine-tuning script does, and prints when each step ends.

Its argument is the size of its state in megabytes. It trains until it is stopped. Once it has
resumed, it fails after its first step, and so saves nothing.
"""

import os
import sys
import time
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel

from spotwake_trainer.resumable import Resumable


def main(megabytes: int) -> None:
    small = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=64, n_head=2))
    model = get_peft_model(small, LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True))
    # The rest of a real state, which is loaded but would be too slow to train on a CPU.
    rest = torch.nn.ParameterList(torch.empty(2_500_000) for _ in range(megabytes // 10))
    optimizer = torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)
    with Path(os.environ["SPOTWAKE_INPUT_DIR"], "data", "tokens").open("rb") as file:
        tokens = torch.tensor([list(file.read(64))])
    run = Resumable(model=model, rest=rest, optimizer=optimizer, save_every_seconds=3600)
    has_resumed = run.step > 0
    if not has_resumed:
        for weight in rest:
            weight.data.uniform_()
    for _ in run.steps(10**9):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print("stepped at", time.time(), flush=True)
        if has_resumed:
            os._exit(1)
        time.sleep(0.5)


if __name__ == "__main__":
    main(int(sys.argv[1]))
