"""This module copies training's state into buffers that are used again for each save."""

import copy
import sys
import weakref
from typing import Any

import torch

from spotwake_trainer.resumable.plain_values import detached_copy
from spotwake_trainer.resumable.saving.shared_memory import SharedMemory
from spotwake_trainer.resumable.sharded.detection import has_only_numbers

# Smaller buffers take little time to write, and PyTorch's pinned allocator wastes little on them.
_LEAST_SHARED_BYTES = 256 * 1024


class Stager:
    """A Stager copies a state to the CPU.

    The copy is whole before training goes on. It cannot overlap the next step, since no hook sees
    all that changes a weight: a replayed CUDA graph, say, or an average that is swapped in.
    """

    def __init__(self) -> None:
        self._buffers: dict[tuple[object, ...], torch.Tensor] = {}
        self._spare: dict[tuple[object, ...], torch.Tensor] = {}
        self._copies: dict[Any, torch.Tensor] = {}
        self._gpus: set[torch.device] = set()
        self.used_a_gpu = False
        self.memory: SharedMemory | None = None
        """The large buffers are in this memory."""

    def stage(self, state: Any) -> Any:
        self._copies, self._gpus = {}, set()
        self._spare, self._buffers = self._buffers, {}
        staged = self._stage(state, ())
        while self._spare:
            self._free(self._spare.popitem()[1])
        for device in self._gpus:
            torch.cuda.current_stream(device).synchronize()
        self.used_a_gpu = bool(self._gpus)
        return staged

    def give_the_buffers_away(self) -> None:
        """Never use the present buffers again, since another process now reads them."""
        self._buffers, self.memory = {}, None

    def _stage(self, value: Any, path: tuple[object, ...]) -> Any:
        if type(value) in (torch.Tensor, torch.nn.Parameter) and _is_dense(value):
            # Tied weights are copied and stored once.
            key = (value.device, value.data_ptr(), value.dtype, value.shape, value.stride())
            if key not in self._copies:
                self._copies[key] = self._copy(value.detach(), self._buffer(path, value))
            return self._copies[key]
        if isinstance(value, dict):
            staged = copy.copy(value)  # with the version numbers that a module attaches
            for name, inner in value.items():
                staged[name] = self._stage(inner, (*path, name))
            return staged
        if type(value) in (list, tuple):
            if has_only_numbers(value):
                return copy.copy(value)
            return type(value)(self._stage(v, (*path, i)) for i, v in enumerate(value))
        return detached_copy(value)

    def _copy(self, tensor: torch.Tensor, buffer: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda and tensor.device not in self._gpus:
            torch.cuda.synchronize(tensor.device)  # the script may have streams of its own
            self._gpus.add(tensor.device)
        return buffer.copy_(tensor, non_blocking=tensor.is_cuda)

    def _buffer(self, path: tuple[object, ...], like: torch.Tensor) -> torch.Tensor:
        buffer = self._spare.pop(path, None)
        if buffer is None or (buffer.shape, buffer.dtype) != (like.shape, like.dtype):
            self._free(buffer)
            if like.nbytes >= _LEAST_SHARED_BYTES and sys.platform == "linux":
                buffer = self._shared_like(like)
            else:
                buffer = torch.empty_like(like, device="cpu", pin_memory=like.is_cuda)
        self._buffers[path] = buffer
        return buffer

    def _shared_like(self, like: torch.Tensor) -> torch.Tensor:
        """Return a buffer of the tensor's exact size, which is pinned if the tensor is on a GPU.

        PyTorch's own allocator would round a pinned tensor up to a power of two. A fork, as for a
        loader's worker, would also copy its private pages at once, and copies no shared ones.
        """
        self.memory = self.memory or SharedMemory()
        data, pages = self.memory.allocate(like.nbytes)
        strides = torch.empty_like(like, device="meta").stride()
        buffer = data.view(like.dtype).as_strided(like.shape, strides)
        if like.is_cuda:
            runtime, address = torch.cuda.cudart(), buffer.data_ptr()  # type: ignore[no-untyped-call]
            torch.cuda.check_error(runtime.cudaHostRegister(address, like.nbytes, 0))
            # The finalizer holds the pages, since they must be unpinned before they are unmapped.
            unpin = weakref.finalize(buffer, lambda _: runtime.cudaHostUnregister(address), pages)
            unpin.atexit = False
        return buffer

    def _free(self, buffer: torch.Tensor | None) -> None:
        if self.memory and buffer is not None:
            self.memory.free(buffer)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_quantized and not tensor.is_nested
