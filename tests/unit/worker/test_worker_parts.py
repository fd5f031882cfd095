"""The worker's judgements: notices, stalls, deaths and the GPU."""

import os
import subprocess
import time
from email.utils import formatdate

import pytest

from spotwake_trainer.protocol import Progress, write_note
from spotwake_trainer.worker.attempt.limits import Watchdog
from spotwake_trainer.worker.attempt.reporting.notes import NoteFile
from spotwake_trainer.worker.node.eviction_notices import seconds_until
from spotwake_trainer.worker.node.gpu_probe import NoGpuError, find_gpu
from spotwake_trainer.worker.node.kubernetes import GAVE_UP, cause_of_death

DRIVER = """
#include <stdlib.h>
#include <string.h>
static int fault(const char *name) { return strcmp(getenv("FAULT"), name) ? 0 : 100; }
int cuInit(int flags) { if (fault("crash")) abort(); return fault("cuInit"); }
int cuDeviceGet(int *device, int index) { return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return fault("context"); }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Made-up A10"); return 0; }
"""


@pytest.mark.parametrize(
    ("kind", "vm", "ahead", "acts"),
    [
        ("Preempt", "pool_10", 30, True),
        ("Preempt", "POOL_10", None, True),
        ("Preempt", "pool_1", 30, False),
        ("Freeze", "pool_10", 30, False),
        ("Reboot", "pool_10", 900, False),
        ("Reboot", "pool_10", 60, True),
    ],
)
def test_only_an_event_that_soon_ends_this_vm_is_a_notice(kind, vm, ahead, acts):
    start = formatdate(time.time() + ahead, usegmt=True) if ahead else ""
    event = {"EventType": kind, "Resources": [vm], "NotBefore": start}
    assert (seconds_until(event, "pool_10") is not None) == acts


def first_stall(step_seconds_after_ten_minutes):
    watchdog = Watchdog(3600, started=0)
    for at in range(6 * 3600):
        step = min(at, 600) * 10 + int(max(0, at - 600) / step_seconds_after_ten_minutes)
        if stall := watchdog.stalled(at, Progress(0, step), signs=at):
            return at, stall.reason
    return None


def test_steps_that_slow_from_a_tenth_of_a_second_to_minutes_are_a_stall():
    at, reason = first_stall(200)
    assert at <= 600 + 3600
    assert "far below its earlier pace" in reason
    assert first_stall(1) is None


def test_finding_the_place_in_a_long_epoch_is_no_stall():
    watchdog = Watchdog(10, started=0)
    assert not any(watchdog.stalled(at, Progress(5, 5, replayed=at), None) for at in range(100))
    assert watchdog.stalled(110, Progress(5, 5, replayed=99), None)


@pytest.mark.parametrize(
    ("metadata", "status", "ended", "own_fault"),
    [
        ({}, {}, {"reason": "OOMKilled", "exitCode": 137}, True),
        ({}, {"reason": "Evicted", "message": "ephemeral storage"}, None, True),
        ({}, {}, {"reason": "Error", "exitCode": 137}, True),
        ({}, {}, {"reason": "Error", "exitCode": GAVE_UP}, False),
        ({"deletionTimestamp": "now"}, {}, {"reason": "Error", "exitCode": 137}, False),
        ({}, {"phase": "Running"}, None, False),
    ],
)
def test_only_a_pod_that_died_of_its_own_doing_spends_a_retry(metadata, status, ended, own_fault):
    containers = [{"state": {"terminated": ended}}] if ended else []
    pod = {"metadata": metadata, "status": {**status, "containerStatuses": containers}}
    assert bool(cause_of_death(pod)) == own_fault


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    compiler = ["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", "-x", "c", "-"]
    subprocess.run(compiler, input=DRIVER, text=True, check=True)
    return str(folder)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("none", None),
        ("cuInit", "cuInit failed with CUDA error 100"),
        ("context", "cuDevicePrimaryCtxRetain failed"),
        ("crash", "the CUDA driver crashed"),
    ],
)
def test_a_gpu_counts_only_if_its_driver_makes_a_context(driver, monkeypatch, fault, said):
    monkeypatch.setenv("LD_LIBRARY_PATH", driver)
    monkeypatch.setenv("FAULT", fault)
    if said is None:
        assert find_gpu() == "Made-up A10"
    else:
        with pytest.raises(NoGpuError, match=said):
            find_gpu()


def test_a_note_is_parsed_again_only_when_its_bytes_change_whatever_its_date(tmp_path):
    note = NoteFile(Progress, path := tmp_path / "progress")
    assert note.read() is None
    for step in (1, 2):
        write_note(path, Progress(first_step=0, step=step))
        os.utime(path, (0, 0))
        assert (read := note.read()).step == step
        assert note.read() is read
    path.write_text("{")
    assert note.read() is None
