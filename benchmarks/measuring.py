"""Timing things in turn, so that a slow moment of the machine falls on all of them alike."""

import time
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

from support.waiting import until

ROUNDS = 5
MB = 10**6
WORKLOADS = Path(__file__).with_name("workloads")

Figures = dict[str, float]
Rig = Any
"""The tests' own driver of the sandbox."""


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def in_turn(measures: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> Figures:
    """The median of each. A first round warms them up, and is not counted."""
    results = [{name: measure() for name, measure in measures.items()} for _ in range(rounds + 1)]
    return medians(results[1:])


def medians(results: list[Figures]) -> Figures:
    return {name: median(result[name] for result in results) for name in results[0]}


def peak_bytes(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def with_spread(key: str, values: list[float]) -> Figures:
    return {key: median(values), f"{key}_least": min(values), f"{key}_most": max(values)}


def logged_at(rig: Rig, pod: str, text: str) -> float:
    """Wait for the worker to say this, and return when it last did."""

    def lines() -> list[str]:
        return [line for line in rig.pod_logs(pod).splitlines() if text in line]

    return datetime.strptime(f"{until(lines)[-1][:23]}Z", "%Y-%m-%d %H:%M:%S,%f%z").timestamp()
