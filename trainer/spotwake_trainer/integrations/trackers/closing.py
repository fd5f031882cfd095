"""This module has the trackers send what they still hold, before a stopped process ends."""

import atexit
import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spotwake import pod_environment
from spotwake_trainer import protocol
from spotwake_trainer.integrations.trackers import known_runs
from spotwake_trainer.integrations.trackers.known_runs import TrackerRun

# A tracker that cannot reach its server tries for minutes, and a notice lasts for 30 seconds.
_CLOSE_SECONDS = 10
_HANDLER_SECONDS = 0.5

_open: dict[tuple[str, str], tuple[TrackerRun, Callable[[], None]]] = {}
_closing: list[threading.Thread] = []


def add(run: TrackerRun, close: Callable[[], None]) -> None:
    """Register a tracker run that has started. If the process is stopped, `close` is called."""
    known_runs.note(run)
    _open[run.tracker, run.id] = (run, close)
    # Exit functions run last to first, and this one must precede the tracker's own.
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        _close_before_dying_of_sigterm()


def is_open(tracker: str, run_id: str) -> bool:
    return (tracker, run_id) in _open


def note_the_end(tracker: str, run_id: str) -> None:
    """Forget an open tracker run, and record it as ended unless a stop or an error ended it."""
    run, _ = _open.pop((tracker, run_id), (None, None))
    has_failed = sys.exc_info()[0] is not None or hasattr(sys, "last_value")
    if run and not (has_failed or is_stopping()):
        known_runs.note(replace(run, has_ended=True))


def is_stopping() -> bool:
    progress = os.environ.get(pod_environment.PROGRESS_FILE)
    return bool(_closing or (progress and protocol.stop_request_beside(Path(progress)).exists()))


def close_all() -> None:
    """Close each open run, and wait a bounded time for that. Nothing may be logged afterwards."""
    with suppress(KeyError):
        while True:
            _, (_, close) = _open.popitem()
            # The calling thread may have been interrupted while it held one of the tracker's locks.
            _closing.append(thread := threading.Thread(target=close, daemon=True))
            try:
                thread.start()
            except RuntimeError:  # since Python 3.12, no thread can be started at exit
                with suppress(Exception):
                    close()
    end = time.monotonic() + _CLOSE_SECONDS
    for thread in filter(threading.Thread.is_alive, _closing):
        thread.join(max(0, end - time.monotonic()))


def _at_exit() -> None:
    if is_stopping():
        close_all()
    for tracker, run_id in list(_open):
        note_the_end(tracker, run_id)


def _would_die_of_sigterm() -> bool:
    return signal.getsignal(signal.SIGTERM) is _on_sigterm


def _on_sigterm(*_: object) -> None:
    # Lightning's handler calls the one that it has replaced, and then ends the process in order.
    if _would_die_of_sigterm():
        close_all()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _close_before_dying_of_sigterm() -> None:
    signal.signal(signal.SIGTERM, _on_sigterm)
    # Python runs no handler while the main thread waits in a collective, whose other ranks have
    # died. faulthandler writes at once, and only until the script sets a handler of its own.
    signalled, write_end = os.pipe()
    faulthandler.register(signal.SIGTERM, write_end, all_threads=False, chain=True)
    threading.Thread(target=_end_a_blocked_process, args=(signalled,), daemon=True).start()


def _end_a_blocked_process(signalled: int) -> None:
    if os.read(signalled, 1):
        time.sleep(_HANDLER_SECONDS)
        close_all()
        os._exit(128 + signal.SIGTERM)


def _forget_the_parents_runs() -> None:
    _open.clear()
    _closing.clear()
    if _would_die_of_sigterm():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


os.register_at_fork(after_in_child=_forget_the_parents_runs)
