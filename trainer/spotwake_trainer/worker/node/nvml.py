"""This program reads the pod's GPUs through NVML, and prints a line of JSON for each reading.

Its arguments are the number of GPUs that the pod has, and the seconds between two readings. It
ends without a word if it cannot find those GPUs.

The calls follow NVIDIA's nvml.h. NVIDIA's own binding wraps the same calls in ctypes, but would be
one more library for which an image needs a package index.
"""

import ctypes
import json
import os
import sys
import time
from ctypes import byref, c_uint, c_ulonglong, c_void_p
from statistics import fmean
from typing import NamedTuple

_SUCCESS = 0
_GPU_UTILIZATION_SAMPLES = 1
_UUID_BYTES = 96
# NVML's current rate covers only its last sample period, which can be as short as 1/6 s.
_POLL_SECONDS = 0.15
# A process that was frozen for longer than this knows nothing of the time in between.
_LONGEST_GAP_SECONDS = 5


class GpuReading(NamedTuple):
    """A reading describes one GPU. A figure that NVML does not give is None."""

    percent: float | None
    """A kernel was running for this share of the time since the previous reading."""
    used_bytes: int | None
    total_bytes: int | None


class _Utilization(ctypes.Structure):
    _fields_ = (("gpu", c_uint), ("memory", c_uint))


class _Memory(ctypes.Structure):
    _fields_ = (("total", c_ulonglong), ("free", c_ulonglong), ("used", c_ulonglong))


class _Value(ctypes.Union):
    _fields_ = (("unsigned_int", c_uint), ("widest", c_ulonglong))


class _Sample(ctypes.Structure):
    _fields_ = (("timestamp", c_ulonglong), ("value", _Value))


class _Gpu:
    """A `_Gpu` is one device, with the rates that were seen since its last reading."""

    def __init__(self, nvml: ctypes.CDLL, handle: c_void_p) -> None:
        self._nvml, self._handle = nvml, handle
        self._rates: list[int] = []
        self._last_seen = 0

    @property
    def uuid(self) -> str:
        text = ctypes.create_string_buffer(_UUID_BYTES)
        self._nvml.nvmlDeviceGetUUID(self._handle, text, _UUID_BYTES)
        return text.value.decode()

    def take_the_drivers_samples(self) -> bool:
        """Add the driver's utilization samples since the last call. Return whether it had any.

        The driver's buffer has every sample period, so no short burst of work is missed.
        """
        kind, count, get = c_uint(), c_uint(), self._nvml.nvmlDeviceGetSamples
        query = self._handle, _GPU_UTILIZATION_SAMPLES, c_ulonglong(self._last_seen), byref(kind)
        if get(*query, byref(count), None) != _SUCCESS or not count.value:
            return False
        samples = (_Sample * count.value)()
        if get(*query, byref(count), samples) != _SUCCESS:
            return False
        new = [each for each in samples[: count.value] if each.timestamp > self._last_seen]
        self._rates += [each.value.unsigned_int for each in new]
        self._last_seen = max((each.timestamp for each in new), default=self._last_seen)
        return bool(new)

    def poll(self) -> None:
        rates = _Utilization()
        if self._nvml.nvmlDeviceGetUtilizationRates(self._handle, byref(rates)) == _SUCCESS:
            self._rates.append(rates.gpu)

    def read(self) -> GpuReading:
        percent, self._rates = fmean(self._rates) if self._rates else None, []
        memory = _Memory()
        if self._nvml.nvmlDeviceGetMemoryInfo(self._handle, byref(memory)) != _SUCCESS:
            return GpuReading(percent, None, None)
        return GpuReading(percent, memory.used, memory.total)


def _own_gpus(expected: int) -> list[_Gpu]:
    """Return the pod's GPUs, or none if they cannot be told from the node's other GPUs."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    count, gpus = c_uint(), []
    if nvml.nvmlInit_v2() != _SUCCESS or nvml.nvmlDeviceGetCount_v2(byref(count)) != _SUCCESS:
        return []
    # The count includes the devices that this container may not open.
    for index in range(count.value):
        handle = c_void_p()
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(handle)) == _SUCCESS:
            gpus.append(_Gpu(nvml, handle))
    if len(gpus) > expected:
        given_by_the_device_plugin = os.environ.get("NVIDIA_VISIBLE_DEVICES", "").split(",")
        gpus = [gpu for gpu in gpus if gpu.uuid in given_by_the_device_plugin]
    return gpus if len(gpus) == expected else []


def _print_readings(gpus: list[_Gpu], period: float) -> None:
    polled, began = gpus, time.monotonic()
    while gpus:
        while polled and time.monotonic() - began < period:
            for gpu in polled:
                gpu.poll()
            time.sleep(min(period, _POLL_SECONDS))
        time.sleep(max(0, began + period - time.monotonic()))
        # A GPU for which the driver keeps no samples is polled throughout the next period.
        polled = [gpu for gpu in gpus if not gpu.take_the_drivers_samples()]
        for gpu in polled:
            gpu.poll()
        readings, ended = [gpu.read() for gpu in gpus], time.monotonic()
        seconds, began = min(ended - began, _LONGEST_GAP_SECONDS), ended
        print(json.dumps({"seconds": seconds, "gpus": readings}), flush=True)


if __name__ == "__main__":
    _print_readings(_own_gpus(int(sys.argv[1])), float(sys.argv[2]))
