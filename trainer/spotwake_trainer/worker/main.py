"""This module starts the worker.

It uses only the standard library until the worker's own libraries are installed.
"""

import gc
import json
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from spotwake import pod_environment, self_install
from spotwake.labels import MIG_FAULT
from spotwake_trainer.worker import LOGGERS
from spotwake_trainer.worker.libraries import providing
from spotwake_trainer.worker.node.eviction_notices import Notices
from spotwake_trainer.worker.node.gpu_probe import MigIsOnError, NoDriverError, NoGpuError, find_gpu
from spotwake_trainer.worker.node.kubernetes import EventHandler, Kubernetes
from spotwake_trainer.worker.node.node_watch import NodeWatch

log = logging.getLogger(__name__)


def main() -> NoReturn:
    # At the usual threshold, collecting takes a quarter of the time that importing the SDKs does.
    gc.set_threshold(50_000)
    logging.basicConfig(format="%(asctime)s spotwake: %(message)s", stream=sys.stdout)
    # The SDKs log each failure that they also raise, and the worker reports those itself.
    logging.getLogger("azure").setLevel(logging.CRITICAL)
    try:
        code = _start()
    except Exception:
        log.exception("The worker has crashed")
        code = 1
    sys.stdout.flush()
    # A plain exit would wait for any thread that hangs on the network.
    os._exit(code)


def _start() -> int:
    kubernetes = Kubernetes()
    events = EventHandler(kubernetes)
    for logger in map(logging.getLogger, LOGGERS):
        logger.setLevel(logging.INFO)
        logger.addHandler(events)
    # Listen first, since Scheduled Events can take two minutes to answer its first request.
    notices = Notices(grace_seconds := float(os.environ[pod_environment.GRACE_SECONDS]))
    notices.listen(os.environ.get(pod_environment.METADATA_URL))
    watch = NodeWatch(kubernetes, notices, grace_seconds)
    watch.start()
    code = _work(kubernetes, notices)
    # The next Job may come as soon as this one has ended, and must find the taint.
    watch.taint_for_an_eviction()
    return code


def _work(kubernetes: Kubernetes, notices: Notices) -> int:
    gpu = ThreadPoolExecutor(1).submit(find_gpu)

    notices.wait_for_the_first_answer()
    self_install.use_bundled_libraries()
    installed = providing.provide("spotwake_trainer/requirements.txt", lambda: notices.notice)
    if notices.notice:
        log.info("Taking no request, because of a notice (%s)", notices.notice.cause)
        return 0
    if not installed:
        return 1
    # The SDKs and tenacity import these where an image has them, which is slow and of no use.
    sys.modules["aiohttp"] = sys.modules["tornado"] = None  # type: ignore[assignment]
    from spotwake_trainer.worker.queue.receive import work

    try:
        device = gpu.result()
    except NoGpuError as fault:
        if os.environ[pod_environment.ALLOW_CPU] != "true":
            # A run's own image may be the cause, so the node is not tainted for other runs.
            if isinstance(fault, NoDriverError) and _has_a_runs_own_image():
                log.error("No usable GPU: %s.", fault, extra={"event": "CudaNotLoaded"})
                return 1
            log.error("No usable GPU: %s. Taking no request.", fault, extra={"event": "NoGpu"})
            cause = MIG_FAULT if isinstance(fault, MigIsOnError) else str(fault)
            return 0 if kubernetes.keep_workers_off_this_node(cause) else 1
        log.info("Using the CPU, as the stack allows: %s", fault)
        device = "cpu"
    return work(notices, kubernetes, device)


def _has_a_runs_own_image() -> bool:
    binding = os.environ.get(pod_environment.BINDING)
    return bool(binding and json.loads(binding)["shape"]["image"])
