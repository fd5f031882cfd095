"""These functions store and read the controller's report."""

from contextlib import suppress

from spotwake.errors import SpotwakeError
from spotwake.model.formats import versions
from spotwake.scheduling.controller_report import STALE_AFTER, ControllerReport
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError


def write_report(blobs: Blobs, report: ControllerReport) -> None:
    blobs.write(paths.CONTROLLER, report.model_dump_json().encode())


def read_report(blobs: Blobs) -> ControllerReport | None:
    try:
        data, _ = blobs.read_with_etag(paths.CONTROLLER)
    except MissingBlobError:
        return None
    return versions.parse(ControllerReport, data, "The controller's report")


def last_report(blobs: Blobs) -> ControllerReport | None:
    """Return the report however old it is, or None if it is missing or cannot be parsed."""
    with suppress(SpotwakeError):
        return read_report(blobs)
    return None


def current_report(blobs: Blobs) -> ControllerReport | None:
    """Return the report, or None if it is too old to come from a running controller."""
    report = last_report(blobs)
    return report if report and blobs.clock.now() - report.at < STALE_AFTER else None
