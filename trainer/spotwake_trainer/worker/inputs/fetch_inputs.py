"""This program fetches what was not uploaded with a run. Its argument is a JSON file for `main`."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from spotwake import pod_environment
from spotwake.azure.credentials import sign_in
from spotwake.azure.errors import first_line, without_queries
from spotwake.azure.retry import Retry
from spotwake.errors import SpotwakeError
from spotwake.model.inputs.sources import HUB, RUN, hub_source, run_source
from spotwake.model.run import Run
from spotwake.parallel import in_parallel
from spotwake.storage import revisions
from spotwake.storage.blobs import Blobs, MissingBlobError, open_container
from spotwake.storage.folder_blobs import FolderBlobs
from spotwake.storage.limits import Limits, pod_limits
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots import outputs, snapshots
from spotwake_trainer.worker.config import read_config
from spotwake_trainer.worker.inputs import azure_blobs, https_download, pace, s3
from spotwake_trainer.worker.inputs.places import Download, place_of, places_of
from spotwake_trainer.worker.libraries.providing import provide

_REFUSALS = (400, 401, 403, 404, 410)


def main(sources: dict[str, str], identity: dict[str, str], watch_seconds: float = 0) -> int:
    """Fill each folder from its source. Return EX_DATAERR if another try would fail alike."""
    pace.exit_if_too_slow(list(map(Path, sources)), watch_seconds)
    os.environ.update(identity)
    logging.getLogger("azure").setLevel(logging.CRITICAL)
    try:
        _fetch(sources)
    except SpotwakeError as failure:
        print(failure, file=sys.stderr)
        return os.EX_DATAERR if _must_recur(failure.__cause__) else 1
    return 0


def _fetch(sources: dict[str, str]) -> None:
    ranges, others = list[Download](), list[Download]()
    for folder, source in sources.items():
        found = _explained(source, partial(_downloads, source, Path(folder)))
        downloads = ranges if _blob_account_of(source) else others
        downloads += [partial(_explained, source, download) for download in found]
    # A range of a blob takes one connection. Each of the other downloads opens several of its own.
    in_parallel(lambda download: download(), ranges, _limits().downloads_at_once())
    in_parallel(lambda download: download(), others)


def _with_variables(source: str) -> str:
    """Fill in each ${NAME}, so that an address's signature can be a secret, and not be stored."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise SpotwakeError(f"list {found[1]} under `secrets` or `env`")
        return os.environ[found[1]].strip().removeprefix("?")

    return re.sub(r"\$\{(\w+)\}", value, source)


def _explained(source: str, action: Callable[[], Any]) -> Any:
    try:
        return action()
    except Exception as error:  # five libraries, with no base in common
        said = f"Cannot fetch {source} - {first_line(error)}"
        raise SpotwakeError(without_queries(said)) from error


def _downloads(source: str, folder: Path) -> list[Download]:
    if source.startswith(RUN):
        return [_from_a_run(_own_container(), source, folder)]
    url = urlsplit(source := _with_variables(source))
    if source.startswith(HUB):
        found = list(_from_the_hub(source, folder))
    elif url.scheme == "s3":
        found = list(s3.downloads(source, folder))
    elif account := _blob_account_of(source):
        found = list(azure_blobs.downloads(account, source, folder, _limits()))
    else:
        name = unquote(url.path).rstrip("/").rpartition("/")[2] or "data"
        found = [partial(https_download.download, source, place_of(folder, name))]
    if not found:
        raise SpotwakeError("there is nothing at that address")
    return found


def _blob_account_of(source: str) -> str | None:
    """Return the URL of the storage account that the source is in, if it is in one."""
    url, connection = urlsplit(source), read_config().connection
    for container in (connection.container_url, *connection.datasets.values()):
        if source.startswith(f"{(account := container.rpartition('/')[0])}/"):
            return account
    is_a_blob = url.scheme == "https" and (url.hostname or "").endswith(".blob.core.windows.net")
    return f"https://{url.netloc}" if is_a_blob else None


@cache
def _limits() -> Limits:
    """Return limits that count all of the pod's memory as spare, since no command runs yet.

    A restore can run beside this stage, and each of the two takes only a quarter of that.
    """
    config = read_config()
    return pod_limits(config.cores, spare_memory=lambda: config.memory_mib * 1024**2)


def _own_container() -> Blobs:
    url = read_config().connection.container_url
    if url.startswith("file://"):  # as under `spotwake run`
        return FolderBlobs(Path(url.removeprefix("file://")))
    return open_container(url, sign_in(), _limits()).with_retry(Retry())


def _own_run(blobs: Blobs) -> Run:
    return Runs(blobs).read(os.environ[pod_environment.RUN_ID])


def _from_a_run(blobs: Blobs, address: str, folder: Path) -> Download:
    wanted = run_source(address)
    if copy := _own_run(blobs).copies.get(address):
        manifest = outputs.of_a_checkpoint(blobs, copy).manifest
    elif (source := Runs(blobs).read(wanted.run)).state == "succeeded":
        # Only such a run never changes again, and so is the same to every attempt and node.
        manifest = outputs.as_an_input(blobs, source, checkpoint=wanted.checkpoint)
    else:
        raise SpotwakeError("that run has not succeeded. `spotwake submit` waits for one that will")
    return partial(snapshots.assemble, blobs, manifest, folder)


def _from_the_hub(address: str, folder: Path) -> Iterator[Download]:
    if not provide("spotwake_trainer/requirements-hf.txt"):
        raise SpotwakeError("huggingface_hub cannot be installed; add it to the image")
    from spotwake_trainer.worker.inputs.hub import Repository

    repository = Repository(source := hub_source(address))
    blobs = _own_container()
    commit = revisions.commit_of(blobs, _own_run(blobs), source, repository.newest_commit)
    print(f"Fetching {address} at commit {commit}")
    for path, target in places_of(repository.sizes(commit), source.path, folder).items():
        yield partial(repository.download, commit, path, target)


def _must_recur(error: BaseException | None) -> bool:
    """Return whether the source is missing or refuses the worker, and is not just out of reach."""
    reply = getattr(error, "response", None)
    if isinstance(reply, dict):  # boto3's
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error if reply is None else reply, "status_code", None)
    return isinstance(error, SpotwakeError | MissingBlobError) or status in _REFUSALS


if __name__ == "__main__":
    sys.exit(main(**json.loads(Path(sys.argv[1]).read_text())))
