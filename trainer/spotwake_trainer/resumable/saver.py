"""Saving with the shortest stall: a copy into reused buffers, written out in the background."""

import copy
import math
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from spotwake_trainer import protocol

_SHORTEST_SECONDS, _LONGEST_SECONDS = 10, 900


def best_interval(cost_seconds: float, save_hints: protocol.SaveHints) -> float:
    """Young and Daly's optimum, but never so short that uploads would queue up."""
    optimum = math.sqrt(2 * cost_seconds * save_hints.mean_life_seconds)
    return max(min(optimum, _LONGEST_SECONDS), _SHORTEST_SECONDS, 1.5 * save_hints.upload_seconds)


class Saver:
    """Writes the helper's checkpoints into a folder, and keeps only the newest."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._buffers: dict[tuple[object, ...], torch.Tensor] = {}
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self.cost_seconds = 0.0
        """What the last save took from training."""

    @property
    def is_busy(self) -> bool:
        return self._writing is not None and not self._writing.done()

    def stored(self) -> list[Path]:
        """Return the checkpoints in the folder, oldest first."""
        steps = (protocol.checkpoint_step(path.name) for path in self._folder.glob("*.pt"))
        found = sorted(step for step in steps if step is not None)
        return [self._folder / protocol.checkpoint_name(step) for step in found]

    def save(self, state: dict[str, Any], step: int) -> None:
        """Start a save, and return as soon as training may change the state again."""
        self.wait()
        started = time.monotonic()
        copies: dict[Any, torch.Tensor] = {}
        staged = self._stage(state, (), copies)
        devices = {device for device, *_ in copies if device.type == "cuda"}
        for device in devices:
            torch.cuda.synchronize(device)
        self.cost_seconds = time.monotonic() - started
        self._writing = self._writer.submit(self._write, staged, step, time.time(), not devices)

    def wait(self) -> None:
        """Wait for the save in the background, and raise whatever went wrong in it."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _stage(self, value: Any, path: tuple[object, ...], copies: dict[Any, torch.Tensor]) -> Any:
        if type(value) in (torch.Tensor, torch.nn.Parameter) and _is_dense(value):
            # Tied weights are copied and stored once.
            key = (value.device, value.data_ptr(), value.dtype, value.shape, value.stride())
            if key not in copies:
                copies[key] = self._buffer(path, value).copy_(value.detach(), value.is_cuda)
            return copies[key]
        if isinstance(value, dict):
            staged = copy.copy(value)  # with the version numbers that a module attaches
            for name, inner in value.items():
                staged[name] = self._stage(inner, (*path, name), copies)
            return staged
        if type(value) in (list, tuple):
            if all(type(inner) in (int, float) for inner in value):
                return copy.copy(value)
            return type(value)(self._stage(v, (*path, i), copies) for i, v in enumerate(value))
        return copy.deepcopy(value)

    def _buffer(self, path: tuple[object, ...], like: torch.Tensor) -> torch.Tensor:
        buffer = self._buffers.get(path)
        if buffer is None or (buffer.shape, buffer.dtype) != (like.shape, like.dtype):
            buffer = torch.empty_like(like, device="cpu", pin_memory=like.is_cuda)
            self._buffers[path] = buffer
        return buffer

    def _write(self, state: dict[str, Any], step: int, taken: float, competes: bool) -> None:
        started = time.thread_time()
        self._folder.mkdir(parents=True, exist_ok=True)
        unfinished = self._folder / f"checkpoint{protocol.PARTIAL_SUFFIX}"
        torch.save(state, unfinished)
        os.utime(unfinished, (taken, taken))
        unfinished.replace(self._folder / protocol.checkpoint_name(step))
        for older in self.stored()[:-1]:
            older.unlink()
        if competes:  # for the CPU that training runs on
            self.cost_seconds += time.thread_time() - started


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_quantized and not tensor.is_nested
