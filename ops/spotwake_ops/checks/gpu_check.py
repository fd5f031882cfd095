"""This module submits the built-in test of a GPU, with the figures that its VM size must reach."""

import json
import tempfile
from pathlib import Path
from typing import Any

from spotwake.azure.vm_sizes import VM_SIZES
from spotwake.client import Client
from spotwake.client.submitting.submission import choose_queue
from spotwake.errors import SpotwakeError
from spotwake.model.request import Request
from spotwake_ops.output import live
from spotwake_ops.output.console import say

# Compute capability, number format, and TFLOP/s for a whole card: about a sixth of its rated
# tensor-core speed, and far above the CPUs beside it. A T4 has no TF32, and an A10's is modest.
_CARDS = {
    "T4": ([7, 5], "fp16", 10),
    "A10": ([8, 6], "fp16", 18),
    "A100": ([8, 0], "tf32", 20),
    "H100": ([9, 0], "tf32", 60),
    "H200": ([9, 0], "tf32", 60),
}
_A10_GB = 24


def expectation(vm_size: str) -> dict[str, Any]:
    if not (size := VM_SIZES.get(vm_size)) or not size.gpu_memory_gb:
        raise SpotwakeError(
            f"gpu-check has no figures for {vm_size}. Check a queue whose sizes are all listed."
        )
    capability, precision, floor = _CARDS[size.gpu]
    share = size.gpu_memory_gb / _A10_GB if size.gpu == "A10" else 1
    return {
        "capability": capability,
        "memory_gb": size.gpu_memory_gb,
        "precision": precision,
        "tflops": floor * share,
    }


def check_gpu(client: Client, queue: str | None, timeout: float) -> dict[str, Any]:
    connection = client.refresh()
    queue = choose_queue(connection, queue)
    sizes = {connection.pools[pool].vm_size for pool in connection.queues[queue].pools}
    expected = json.dumps({size: expectation(size) for size in sorted(sizes)})
    command = ["python3", "-m", "spotwake_trainer.workloads.gpu_gates", expected]
    run = client.submit(Request(name="gpu-check", queue=queue, command=command, retries=0))
    say(f"Submitted {run.id}")
    run = live.follow(client, run.id, timeout)
    if not (run.finished and run.outputs):
        raise SpotwakeError(f"The check gave no evidence. See `spotwake status {run.id}`.")
    with tempfile.TemporaryDirectory() as folder:
        client.fetch(run.id, folder)
        evidence = json.loads(Path(folder, "evidence.json").read_text())
    return {"id": run.id, "node": run.attempts[-1].node, **evidence}
