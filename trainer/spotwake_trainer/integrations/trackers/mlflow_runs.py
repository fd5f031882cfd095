"""This module has MLflow continue the run that an earlier attempt started.

`mlflow.start_run` and the frameworks' loggers all go through `MlflowClient`, so only that class is
changed, and the one that opens the store for it.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

from mlflow.exceptions import MlflowException
from mlflow.tracking.client import MlflowClient, TrackingServiceClient
from mlflow.utils.async_logging.run_operations import RunOperations

from spotwake_trainer.integrations.trackers import closing, known_runs

_TRACKER = "mlflow"
_LOCAL_SCHEMES = ("", "file", "sqlite")
# `listings` needs PyTorch, so it is not imported here. It hides nothing unless it is loaded.
_LISTINGS = "spotwake_trainer.integrations.files.listings"
_earlier_params: dict[str, dict[str, str]] = {}
_histories: dict[str, dict[str, set[tuple[int, float]]]] = {}
"""This caches the logged steps and values of runs that had ended, by run id and metric name."""
_seen: set[str] = set()


def integrate() -> None:
    for wrapper in (_create_run, _log_param, _log_batch, _log_metric, _set_terminated):
        name = wrapper.__name__.removeprefix("_")
        setattr(MlflowClient, name, _around(getattr(MlflowClient, name), wrapper))
    opener: Any = TrackingServiceClient
    opener.__init__ = _around(opener.__init__, _open_the_store)


def _around(method: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapped(client: Any, *arguments: Any, **named: Any) -> Any:
        return wrapper(functools.partial(method, client), client, *arguments, **named)

    return wrapped


def _open_the_store(
    open_: Callable[..., None], _: Any, tracking_uri: Any, *rest: Any, **named: Any
) -> None:
    """Open the store, and have `listings` stop hiding any training's folder inside it."""
    parts = urlsplit(str(tracking_uri))
    if parts.scheme in ("", "file") and (listings := sys.modules.get(_LISTINGS)):
        listings.reveal_all_in(unquote(parts.path))
    open_(tracking_uri, *rest, **named)


def _create_run(
    create: Callable[..., Any],
    client: Any,
    experiment_id: str,
    start_time: int | None = None,
    tags: dict[str, Any] | None = None,
    run_name: str | None = None,
    **named: Any,
) -> Any:
    facts = [("experiment", experiment_id), ("name", run_name), *(tags or {}).items()]
    wanted = known_runs.describe(_TRACKER, facts)
    earlier = known_runs.take_over(wanted)
    if earlier and _is_kept(client, earlier.id):
        client.update_run(earlier.id, status="RUNNING")
        run = client.get_run(earlier.id)
        if earlier.has_ended:
            _histories[earlier.id] = {}
    else:
        if earlier:  # no later attempt should look for it again
            known_runs.note(replace(earlier, process="", has_ended=True))
        run = create(experiment_id, start_time, tags, run_name, **named)
    _close_on_a_stop(client, replace(wanted, id=run.info.run_id))
    return run


def _is_kept(client: Any, run_id: str) -> bool:
    """Return whether the store has the run. A local store is lost unless it is in `outputs`."""
    try:
        return bool(client.get_run(run_id).info.lifecycle_stage == "active")
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False


def _log_param(
    log: Callable[..., Any],
    client: Any,
    run_id: str,
    key: str,
    value: Any,
    *rest: Any,
    **named: Any,
) -> Any:
    first = _params_of_earlier_attempts(client, run_id).get(key, value)
    result = log(run_id, key, first, *rest, **named)
    return value if result is first else result


def _log_batch(
    log: Callable[..., Any],
    client: Any,
    run_id: str,
    metrics: Any = (),
    params: Any = (),
    tags: Any = (),
    synchronous: bool | None = None,
) -> Any:
    _note_the_scripts_own_run(client, run_id)
    new = [each for each in params if each.key not in _params_of_earlier_attempts(client, run_id)]
    metrics = [m for m in metrics if not _is_a_repeat(client, run_id, m.key, m.step, m.value)]
    return _log(functools.partial(log, run_id, metrics, new, tags), client, synchronous)


def _log_metric(
    log: Callable[..., Any],
    client: Any,
    run_id: str,
    key: str,
    value: float,
    timestamp: int | None = None,
    step: int | None = None,
    synchronous: bool | None = None,
    *rest: Any,
    **named: Any,
) -> Any:
    _note_the_scripts_own_run(client, run_id)
    if _is_a_repeat(client, run_id, key, step or 0, value):
        return RunOperations([]) if synchronous is False else None
    return _log(
        lambda now: log(run_id, key, value, timestamp, step, now, *rest, **named),
        client,
        synchronous,
    )


def _is_a_repeat(client: Any, run_id: str, key: str, step: int, value: Any) -> bool:
    """Return whether an ended run already has this value, which a loaded training logs again."""
    if run_id not in _histories or not isinstance(value, int | float):
        return False
    if key not in (known := _histories[run_id]):
        known[key] = {(each.step, each.value) for each in client.get_metric_history(run_id, key)}
    return (step, value) in known[key]


def _log(log: Callable[[bool | None], Any], client: Any, synchronous: bool | None) -> Any:
    """Call `log`, synchronously for a local store, since a checkpoint would lack queued values."""
    if urlsplit(client.tracking_uri).scheme not in _LOCAL_SCHEMES:
        return log(synchronous)
    log(True)
    return RunOperations([]) if synchronous is False else None


def _params_of_earlier_attempts(client: Any, run_id: str) -> dict[str, str]:
    """Return the parameters that earlier attempts logged, which MLflow refuses to change.

    Some differ in each attempt, such as a folder with the time in its name.
    """
    if known_runs.attempt() > 1 and run_id not in _earlier_params:
        _earlier_params[run_id] = client.get_run(run_id).data.params
    return _earlier_params.get(run_id, {})


def _set_terminated(
    end: Callable[..., Any],
    _: Any,
    run_id: str,
    status: str | None = None,
    *rest: Any,
    **named: Any,
) -> None:
    # MLflow calls a run finished whenever Python exits in order.
    end(run_id, "KILLED" if closing.is_stopping() else status, *rest, **named)
    closing.note_the_end(_TRACKER, run_id)


def _note_the_scripts_own_run(client: Any, run_id: str) -> None:
    """Have queued values sent on a stop, also for a run whose id the script has chosen."""
    if run_id not in _seen:
        _seen.add(run_id)
        run = replace(known_runs.describe(_TRACKER, []), id=run_id, process="")
        closing.add(run, functools.partial(_flush, client))


def _close_on_a_stop(client: Any, run: known_runs.TrackerRun) -> None:
    def close() -> None:
        _flush(client)
        client.set_terminated(run.id, "KILLED")

    _seen.add(run.id)
    closing.add(run, close)


def _flush(client: Any) -> None:
    client._tracking_client.store.flush_async_logging()
