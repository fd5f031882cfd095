"""This module runs a script, in a pod or directly, on an image like the default one."""

import os
import time
from pathlib import Path

from benchmarks.measuring import Rig
from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.host.processes import marked
from spotwake_sandbox.simulated.pods.containers import POD
from spotwake_sandbox.simulated.pods.image import image_under
from support import ROOT
from support.waiting import until


def use_for_new_pods(rig: Rig) -> dict[str, str]:
    """Make new pods use the image, and return the environment that runs a local script on it."""
    image = image_under(rig.site, Conditions(image="pytorch"))
    rig.conditions(image="pytorch")
    helper = os.pathsep.join(map(str, [ROOT, ROOT / "trainer"]))
    return image.environment | {"PYTHONPATH": helper, "OMP_NUM_THREADS": "1"}


def next_pod(rig: Rig) -> tuple[str, float]:
    """Wait for a worker's pod to run. Return its name, and when its first process began."""
    (pod,) = until(lambda: rig.pods("Running"))
    processes = marked(POD, pod["metadata"]["uid"])
    return pod["metadata"]["name"], min(_start_time(process.pid) for process in processes)


def _start_time(pid: int) -> float:
    ticks = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
