"""This benchmark times an eviction from its notice to the next attempt, with a spare and without.

The boot and the pull take the times that LocalStack's tutorial reports for its emulator, and the
dead node's object goes as quickly as was seen on Azure. Those delays and the autoscaler's pass
faster here. KEDA, the controller and the worker keep their pace, which counts against the figures.
"""

import time
from typing import Any

from benchmarks.measuring import Figures, Rig
from support.rig import QUEUE
from support.waiting import until

_SPEED = 3
_COLD = {"boot_seconds": 45, "pull_seconds": 350, "node_removal_seconds": 154}
_DELAYS = {**_COLD, "scan_seconds": 10, "minute_seconds": 60, "notice_seconds": 30}
# Between two measured evictions, nothing waits for a boot, a pull or an idle node.
_BETWEEN = {"boot_seconds": 0.5, "pull_seconds": 0, "scan_seconds": 0, "minute_seconds": 1}


def after_a_notice(rig: Rig) -> Figures:
    with rig.settings() as settings:
        pool, queue = settings["pools"]["gpupool"], settings["queues"][QUEUE]
        settings["pools"] = {"gpupool": {**pool, "spareNodes": 1}, "plain": pool}
        settings["queues"] = {QUEUE: queue, "plain": {**queue, "pools": ["plain"]}}
    rig.up()
    rig.conditions(**_BETWEEN)
    counter, with_a_spare = rig.counter(queue=QUEUE), []
    for number in (1, 2):
        counter.training(number)
        until(lambda: "deallocated" in rig.gpu_vms().values())
        with_a_spare.append(_recovery_vs_cold(rig, counter, number))
    counter.finish()
    without = _recovery_vs_cold(rig, rig.counter(queue="plain"), 1)
    return {
        "recovery_vs_cold": max(with_a_spare),
        "first_recovery_vs_cold": with_a_spare[0],
        "second_recovery_vs_cold": with_a_spare[1],
        "recovery_without_a_spare_vs_cold": without,
    }


def _recovery_vs_cold(rig: Rig, counter: Any, attempt: int) -> float:
    counter.training(attempt)
    rig.conditions(**{name: seconds / _SPEED for name, seconds in _DELAYS.items()})
    noticed = time.time()
    rig.client.evict(counter.id)
    run = counter.until(lambda run: len(run.attempts) > attempt, 600)
    rig.conditions(**_BETWEEN)
    seconds: float = run.attempts[attempt].started.timestamp() - noticed
    return seconds * _SPEED / sum(_COLD.values())
