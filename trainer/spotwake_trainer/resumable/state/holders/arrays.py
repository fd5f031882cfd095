"""These holders watch tensors, NumPy's arrays and pandas' tables, which are changed in place."""

import ctypes
import functools
from typing import Any

import torch

from spotwake_trainer.resumable.state.holders.base import WHOLE, Fingerprinted

_LEAST_SAMPLES, _MOST_SAMPLES, _MOST_SAMPLED_ROWS = 32, 512, 32


class Numbers(Fingerprinted):
    """Numbers watches a tensor or a NumPy array, which are changed in place.

    PyTorch's version counter misses writes through `.data` and through NumPy, so the numbers
    themselves are compared too.
    """

    def __init__(self, value: Any, budget: int) -> None:
        self._shape = None if getattr(value, "is_nested", False) else tuple(value.shape)
        self._most_bytes = 16 * budget
        self._samples = min(max(budget // 8, _LEAST_SAMPLES), _MOST_SAMPLES)
        super().__init__(value)
        is_readable = not isinstance(value, torch.Tensor) or is_dense(value)
        self.is_sampled = is_readable and value.nbytes > self._most_bytes

    def changes(self) -> dict[Any, Any]:
        return {WHOLE: self.value}

    def beginning(self, key: Any) -> object:
        return self._shape

    def put_back(self, key: Any, value: Any) -> None:
        mine = self.value
        if not isinstance(mine, torch.Tensor):
            mine[...] = value
            return
        with torch.inference_mode(mine.is_inference()), torch.no_grad():
            if (mine.shape, mine.dtype, mine.layout) != (value.shape, value.dtype, torch.strided):
                mine.data = value.to(mine.device, copy=True)
            else:
                mine.copy_(value)

    def fingerprint(self) -> object:
        value = self.value
        if not isinstance(value, torch.Tensor):
            if value.nbytes > self._most_bytes:
                value = value.flat[spread_places(value.size, self._samples, "cpu").numpy()]
            return value.tobytes()
        # FSDP frees a tensor's memory, and leaves its shape as it is.
        is_readable = is_dense(value) and value.numel() and value.untyped_storage().nbytes()
        if is_readable and value.is_cpu and value.nbytes <= self._most_bytes:
            return value.shape, bytes_of(value)
        version = None if value.is_inference() else value._version
        if not is_readable:
            return version
        if value.nbytes <= self._most_bytes:
            return bytes_of(value.detach().cpu())
        try:
            sample = value.detach().take(spread_places(value.numel(), self._samples, value.device))
        except RuntimeError:  # `take` does not know every type of number
            return version
        return version, bytes_of(sample.cpu())


class Table(Fingerprinted):
    """A Table watches one of pandas' frames or series, by its shape and a sample of its rows."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.is_sampled = True

    def changes(self) -> dict[Any, Any]:
        return {WHOLE: self.value.copy(deep=False)}

    def put_back(self, key: Any, value: Any) -> None:
        self.value._update_inplace(value)  # as pandas' own methods do for `inplace=True`

    def fingerprint(self) -> object:
        rows = self.value.iloc[:: len(self.value) // _MOST_SAMPLED_ROWS + 1].to_numpy()
        return self.value.shape, repr(rows.reshape(-1)[:_MOST_SAMPLES].tolist())


def is_dense(tensor: torch.Tensor) -> bool:
    """Return whether this is an ordinary tensor, whose numbers lie in one block of memory."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)


def bytes_of(tensor: torch.Tensor) -> bytes:
    tensor = tensor if tensor.is_contiguous() else tensor.detach().contiguous()
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes) if tensor.nbytes else b""


@functools.lru_cache(maxsize=256)
def spread_places(size: int, count: int, device: str | torch.device) -> torch.Tensor:
    """Return indices that are spread over all rows and columns, with the first and the last."""
    places = {int(turn * 0.6180339887498949 % 1 * size) for turn in range(count - 1)}
    return torch.tensor(sorted({*places, size - 1}), device=device)
