"""These tasks bring the index, the webhook's ledger and the records into agreement."""

import logging
import time
from typing import NoReturn

from spotwake.azure.errors import first_line, without_queries
from spotwake.storage.blobs import Blobs
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs
from spotwake_controller.notifying import ledger

log = logging.getLogger(__name__)

_EVERY_SECONDS = 600


def repair_forever(blobs: Blobs, has_a_webhook: bool) -> NoReturn:
    while True:
        try:
            if not has_a_webhook:
                ledger.discard(blobs)
            if count := unfinished.repair(blobs):
                log.info("Brought %s entries of the index up to date", count)
        except Exception as error:  # the SDK also lets its transport's own errors through
            log.warning("Cannot check the index: %s", without_queries(first_line(error)))
        time.sleep(_EVERY_SECONDS)


def record_cancellations(runs: Runs) -> list[str]:
    runs.record_cancellations()
    return []
