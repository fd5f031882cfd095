"""This module has `wandb.init` continue the run that an earlier attempt started."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import wandb

from spotwake_trainer.integrations.trackers import closing, known_runs
from spotwake_trainer.integrations.trackers.held_rows import HeldRows

_TRACKER = "wandb"
_NAMING_ARGUMENTS = ("entity", "project", "name", "group", "job_type")
_held_rows: dict[str, HeldRows] = {}


def integrate() -> None:
    # An offline run exists only in its file, of which a checkpoint has what was written by then.
    if "x_transaction_log_flush_interval" in getattr(wandb.Settings, "model_fields", ()):
        os.environ.setdefault("WANDB__TRANSACTION_LOG_FLUSH_INTERVAL", "0.01")
    wandb.init = _continuing(wandb.init)
    run_class = wandb.sdk.wandb_run.Run
    run_class.log = _keeping_held_rows(run_class.log)
    run_class.finish = _noting_the_end(run_class.finish)
    run_class.__exit__ = _noting_the_end(run_class.__exit__)


def _continuing(init: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(init)
    def continuing_init(*arguments: Any, **named: Any) -> Any:
        given = inspect.signature(init).bind(*arguments, **named).arguments
        own_id = given.get("id") or _setting(given, "run_id") or ""
        wanted = replace(known_runs.describe(_TRACKER, _facts(given)), id=own_id)
        earlier = known_runs.take_over(wanted)
        # W&B refuses `resume` beside these two, and they can be dropped only if they are arguments.
        if earlier and not (_setting(given, "fork_from") or _setting(given, "resume_from")):
            given |= {"id": earlier.id, "resume": "allow"}
            given = {k: v for k, v in given.items() if k not in ("fork_from", "resume_from")}
        run = init(**given)
        if earlier and run.id != earlier.id:  # W&B has returned the run that was active already
            known_runs.note(earlier)
        elif earlier:
            _allow_other_values(run.config)
        if not (run.disabled or closing.is_open(_TRACKER, run.id)):
            closing.add(replace(wanted, id=run.id), functools.partial(_close, run))
            if run.offline:
                _held_rows[run.id] = HeldRows(Path(run.dir).parent, run.id)
        return run

    return continuing_init


def _setting(given: Mapping[str, Any], name: str) -> Any:
    """Return what the script has set through `settings` or a WANDB_ variable."""
    settings = given.get("settings")
    value = settings.get(name) if isinstance(settings, dict) else getattr(settings, name, None)
    return value or os.environ.get(f"WANDB_{name.upper()}")


def _facts(given: Mapping[str, Any]) -> Iterator[tuple[object, object]]:
    yield from ((name, given.get(name) or _setting(given, name)) for name in _NAMING_ARGUMENTS)
    config = given.get("config")
    values = config if isinstance(config, Mapping) else getattr(config, "__dict__", {})
    yield from ((k, v) for k, v in values.items() if isinstance(v, str | int | float))


def _allow_other_values(config: Any) -> None:
    """Let the script change a config value that an earlier attempt set, such as its first epoch.

    A resumed run gets its configuration from the server, and W&B raises an error at a change. The
    argument `allow_val_change` of `wandb.init` has no effect on that.
    """
    check = config._sanitize
    vars(config)["_sanitize"] = lambda key, value, allow_val_change=None: check(key, value, True)


def _keeping_held_rows(log: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(log)
    def keeping_log(
        run: Any, data: Any, step: int | None = None, commit: bool | None = None, **named: Any
    ) -> None:
        if (held := _held_rows.get(run.id)) and isinstance(data, Mapping):
            held.before_logging(functools.partial(log, run), data, step, bool(commit))
        log(run, data, step, commit, **named)

    return keeping_log


def _noting_the_end(end: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(end)
    def noting_end(run: Any, *arguments: Any, **named: Any) -> Any:
        result = end(run, *arguments, **named)
        if held := _held_rows.pop(run.id, None):
            held.close()
        closing.note_the_end(_TRACKER, run.id)
        return result

    return noting_end


def _close(run: Any) -> None:
    run.mark_preempting()
    run.finish(exit_code=os.EX_TEMPFAIL)
