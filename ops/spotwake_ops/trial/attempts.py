"""This module runs an attempt's workers, one per node, shows their output, and passes Ctrl-C on."""

import io
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from spotwake import pod_environment
from spotwake.errors import SpotwakeError
from spotwake.storage.folder_blobs import FolderBlobs
from spotwake.storage.records.runs import Runs
from spotwake_ops.output.console import say
from spotwake_ops.trial.evictions import Eviction
from spotwake_ops.trial.printed_counts import StepWatch

# The worker gets a process of its own, since it adopts and ends every process below it.
_WORKER = [sys.executable, "-P", "-m", "spotwake_trainer.worker.local"]
# The worker's module explains these bytes, which go to its standard input.
_CANCEL, _EVICT, _STEP_PRINTED = b"c", b"e", b"p"

Worker = subprocess.Popen[bytes]


def run_an_attempt(
    container: Path,
    run_id: str,
    pods: Sequence[Mapping[str, str]],
    eviction: Eviction,
    watch: StepWatch,
) -> bool:
    """Run one attempt until none of its processes is left. Return whether a signal stopped it.

    `pods` has each node's variables. Only node 0 gets the eviction notice, and its peers stop too.
    """
    workers, relays = list[Worker](), list[threading.Thread]()
    with _noting_signals() as signals, ExitStack() as stack:
        for node, variables in enumerate(pods):
            own = Eviction() if node else eviction
            workers.append(stack.enter_context(_start(container, run_id, node, variables, own)))
            prefix = b"[node %d] " % node if len(pods) > 1 else b""
            relays.append(
                threading.Thread(target=_relay, args=(workers[-1], prefix, None if node else watch))
            )
            relays[-1].start()
            stack.callback(relays[-1].join)
        # A worker kills its command once its input is closed.
        for worker in workers:
            assert worker.stdin
            stack.callback(worker.stdin.close)
        runs = Runs(FolderBlobs(container))
        _wait(workers, signals, lambda: _has_saved(runs, run_id, eviction.after_saving_bytes))
    if code := next((worker.returncode for worker in workers if worker.returncode), 0):
        raise SpotwakeError(
            f"The worker ended with code {code}. Check that this machine has memory left, and "
            f"disk space in {container.parent.parent}."
        )
    return bool(signals)


def _start(
    container: Path, run_id: str, node: int, variables: Mapping[str, str], eviction: Eviction
) -> Worker:
    step = {pod_environment.EVICT_AT_STEP: str(eviction.at_step)} if eviction.at_step else {}
    return subprocess.Popen(
        [*_WORKER, str(container), run_id, str(node), str(eviction.after_seconds)],
        env={**variables, **step},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,  # so that the terminal's Ctrl-C does not reach it
    )


def _has_saved(runs: Runs, run_id: str, size: int) -> bool:
    return size > 0 and any(each.size >= size for each in runs.read(run_id).checkpoints)


def _wait(workers: Sequence[Worker], signals: list[int], is_to_evict: Callable[[], bool]) -> None:
    """Return once all workers have ended, one has crashed, or a signal says to kill them.

    The first SIGINT only cancels the run. Node 0 is evicted once `is_to_evict` returns true.
    """
    has_asked = has_evicted = False
    while signals in ([], [signal.SIGINT]):
        codes = [worker.poll() for worker in workers]
        if any(codes) or None not in codes:
            return
        if signals and not has_asked:
            has_asked = True
            say("\nAsking the command to save and stop. Ctrl-C again kills it.")
            for worker in workers:
                _tell(worker, _CANCEL)
        if not has_evicted and (has_evicted := is_to_evict()):
            _tell(workers[0], _EVICT)
        time.sleep(0.1)


def _tell(worker: Worker, message: bytes) -> None:
    assert worker.stdin
    with suppress(BrokenPipeError, ValueError):  # it has ended, or its input is closed
        worker.stdin.write(message)


def _relay(worker: Worker, prefix: bytes, watch: StepWatch | None) -> None:
    """Show a worker's output, and tell the worker when the step to evict at has been printed."""
    assert isinstance(worker.stdout, io.FileIO)
    output = io.BufferedReader(worker.stdout)
    # Several nodes' lines must stay whole, while a node alone can show its progress bars.
    for chunk in iter(output.readline if prefix else output.read1, b""):
        if watch and watch.is_reached_in(chunk.decode(errors="replace")):
            watch = None
            _tell(worker, _STEP_PRINTED)
        try:
            sys.stdout.buffer.write(prefix + chunk)
            sys.stdout.buffer.flush()
        except OSError:  # as behind `head`
            _tell(worker, _CANCEL)


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    noted: list[int] = []
    usual = {
        number: signal.signal(number, lambda number, _: noted.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield noted
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
