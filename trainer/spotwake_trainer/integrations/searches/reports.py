"""This module keeps the values that Optuna's trials report for pruning.

A finished training is only loaded, and does not report again. Without its values, a pruner would
have fewer to compare later trials with, and a trial that had been pruned would train to its end.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna

from spotwake import pod_environment
from spotwake_trainer import protocol

_study_numbers: dict[str, int] = {}
"""Studies are known by their order in this process, since most have a random name."""


def integrate() -> None:
    trial: Any = optuna.Trial
    report = trial.report
    trial.report = _keeping(report)
    for name in ("suggest_float", "suggest_int", "suggest_categorical"):
        setattr(trial, name, _reporting_as_before(getattr(trial, name), report))


def _keeping(report: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(report)
    def keeping_report(trial: Any, value: float, step: int) -> None:
        report(trial, value, step)
        # Only the helper and `resume: auto` write this file, and only their trainings are loaded.
        saves = Path(os.environ[pod_environment.PROGRESS_FILE]).exists()
        if saves and os.environ.get(pod_environment.NODE_RANK, "0") == "0":
            _file().parent.mkdir(parents=True, exist_ok=True)
            with _file().open("a") as file:
                file.write(json.dumps([_key_of(trial), int(step), float(value)]) + "\n")

    return keeping_report


def _reporting_as_before(
    suggest: Callable[..., Any], report: Callable[..., None]
) -> Callable[..., Any]:
    @functools.wraps(suggest)
    def suggest_and_report(trial: Any, *arguments: Any, **named: Any) -> Any:
        suggested = suggest(trial, *arguments, **named)
        for step, value in _earlier_reports().pop(_key_of(trial), {}).items():
            # The script may report this step once more, which Optuna then ignores.
            warnings.filterwarnings("ignore", "The reported value is ignored")
            report(trial, value, step)
            trial.should_prune()  # in which some pruners take note of the value
        return suggested

    return suggest_and_report


def _key_of(trial: Any) -> str:
    study = _study_numbers.setdefault(trial.study.study_name, len(_study_numbers))
    facts = [os.environ.get(pod_environment.RUN_ID), sys.argv, study, trial.number, trial.params]
    return hashlib.sha256(repr(facts).encode(errors="replace")).hexdigest()[:16]


@functools.lru_cache(maxsize=None)  # noqa: UP033 (for Python 3.8)
def _earlier_reports() -> dict[str, dict[int, float]]:
    reports: dict[str, dict[int, float]] = defaultdict(dict)
    for line in _file().read_text().splitlines() if _file().exists() else []:
        with suppress(ValueError):
            key, step, value = json.loads(line)
            reports[key].setdefault(step, value)
    return reports


def _file() -> Path:
    return Path(os.environ[pod_environment.CHECKPOINT_DIR], protocol.TRAININGS, "reports.jsonl")
