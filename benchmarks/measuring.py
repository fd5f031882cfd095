"""This module times things in alternation, so that a busy moment slows all of them alike."""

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
"""A rig is the tests' driver of the sandbox, from tests/support/rig.py."""


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def in_turn(measures: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> Figures:
    """Take the measures in alternation, and return their medians. A warm-up round is ignored."""
    results = [{name: measure() for name, measure in measures.items()} for _ in range(rounds + 1)]
    return medians(results[1:])


def medians(results: list[Figures]) -> Figures:
    return {name: median(result[name] for result in results) for name in results[0]}


def peak_bytes(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def with_spread(key: str, values: list[float]) -> Figures:
    return {key: median(values), f"{key}_least": min(values), f"{key}_most": max(values)}


def logged_at(rig: Rig, pod: str, text: str) -> float:
    """Wait for the worker to log this text, and return the time of the last such line."""

    def lines() -> list[str]:
        return [line for line in rig.pod_logs(pod).splitlines() if text in line]

    return datetime.strptime(f"{until(lines)[-1][:23]}Z", "%Y-%m-%d %H:%M:%S,%f%z").timestamp()
