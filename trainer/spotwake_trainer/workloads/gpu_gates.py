"""This script runs three checks that pass only on the right GPU, and stores the evidence."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from spotwake import pod_environment

Json = dict[str, Any]

MATRIX_SIZE = 8192
SUSTAINED_SECONDS = 10
STEPS = 300
# Some of a card's memory is reserved, and its maker's GB are not quite GiB.
MEMORY_RANGE = (0.85, 1.1)


def identity(expected: Json) -> Json:
    count = torch.cuda.device_count()
    if not torch.cuda.is_available():
        if count:
            cause = "MIG is likely on with no instances; run `spotwake doctor`"
            return _gate(False, f"{count} device counted, but CUDA is unavailable: {cause}")
        build = "has no CUDA" if torch.version.cuda is None else "finds no GPU"
        return _gate(False, f"this is a CPU: PyTorch {torch.__version__} {build}")
    cards = [torch.cuda.get_device_properties(index) for index in range(count)]
    found: list[Json] = [
        {
            "name": card.name,
            "capability": [card.major, card.minor],
            "gib": card.total_memory / 2**30,
        }
        for card in cards
    ]
    low, high = (share * expected["memory_gb"] for share in MEMORY_RANGE)
    wrong = [
        card
        for card in found
        if card["capability"] != expected["capability"] or not low <= card["gib"] <= high
    ]
    finding = "{name}, capability {capability[0]}.{capability[1]}, {gib:.1f} GiB".format(
        **(wrong or found)[0]
    )
    wanted = "{capability[0]}.{capability[1]} and {memory_gb} GB".format(**expected)
    return _gate(not wrong, f"{finding}; the VM size has {wanted}", devices=found)


def throughput(expected: Json, device: str = "cuda", size: int = MATRIX_SIZE) -> Json:
    torch.set_float32_matmul_precision("high")  # TF32
    dtype = torch.float16 if expected["precision"] == "fp16" else torch.float32
    left, right, product = (torch.randn(size, size, device=device, dtype=dtype) for _ in range(3))

    def multiply(times: int) -> int:
        for _ in range(times):
            torch.mm(left, right, out=product)
        product[0, 0].item()  # waits for the device
        return times

    multiply(2)
    count, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < SUSTAINED_SECONDS:
        count += multiply(5)
    tflops = 2 * size**3 * count / seconds / 1e12
    finding = (
        f"{tflops:.1f} TFLOP/s in {expected['precision']} for {seconds:.0f} s at {size}^3; "
        f"the floor is {expected['tflops']:g}"
    )
    return _gate(tflops >= expected["tflops"], finding, tflops=tflops)


def convergence(expected: Json, device: str = "cuda") -> Json:
    torch.manual_seed(0)
    teacher = torch.randn(64, 10, device=device)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    losses, places = [], {weight.device.type for weight in model.parameters()}
    for _ in range(STEPS):
        batch = torch.randn(512, 64, device=device)
        loss = nn.functional.cross_entropy(model(batch), (batch @ teacher).argmax(1))
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        losses.append(loss.item())
        places |= {batch.device.type, loss.device.type}
    finding = (
        f"loss {losses[0]:.2f} -> {losses[-1]:.2f} in {STEPS} steps, with parameters and batches "
        f"on {', '.join(sorted(places))}"
    )
    learned = losses[-1] < losses[0] / 4
    return _gate(learned and places == {"cuda"}, finding, learned=learned)


def _gate(passed: bool, finding: str, **figures: object) -> Json:
    return {"passed": passed, "finding": finding, **figures}


def main(by_size: dict[str, Json]) -> None:
    vm_size = os.environ.get(pod_environment.VM_SIZE, "")
    if vm_size not in by_size:
        sys.exit(f"This node's size ({vm_size or 'unknown'}) is none of {', '.join(by_size)}.")
    gates: list[Json] = []
    checks: list[Callable[[Json], Json]] = [identity, throughput, convergence]
    for check in checks:
        try:
            result = check(by_size[vm_size])
        except RuntimeError as error:
            result = _gate(False, f"CUDA failed: {error}")
        gates.append({"name": check.__name__, **result})
        print(
            f"{check.__name__}: {'passed' if result['passed'] else 'FAILED'}: {result['finding']}"
        )
        if not result["passed"]:
            break
    passed = all(gate["passed"] for gate in gates)
    evidence = {
        "format": 1,
        "passed": passed,
        "vm_size": vm_size,
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "gates": gates,
    }
    output = Path(os.environ[pod_environment.OUTPUT_DIR], "evidence.json")
    output.write_text(json.dumps(evidence, indent=2))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
