"""`python -m` this, with a JSON file of folders and their sources: fetches code and inputs."""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from azure.core.exceptions import AzureError
from azure.storage.blob import ContainerClient

from spotwake.azure.credentials import sign_in
from spotwake.azure.retry import persist
from spotwake.errors import SpotwakeError
from spotwake.model.request import STORED
from spotwake.model.run import Snapshot
from spotwake.storage import snapshots
from spotwake.storage.runs import Store, open_container
from spotwake_trainer.worker.config import read_config
from spotwake_trainer.worker.node.self_install import pins_in, provide

Download = Callable[[], object]

_CHUNK_BYTES = 4 * 1024 * 1024
_HTTPS_TRIES = 3


def main(sources: dict[str, str], identity: dict[str, str]) -> None:
    os.environ.update(identity)
    logging.getLogger("azure").setLevel(logging.CRITICAL)
    downloads = []
    for folder, source in sources.items():
        found = _explained(source, partial(_downloads, source, Path(folder)))
        downloads += [partial(_explained, source, download) for download in found]
    snapshots.in_parallel(lambda download: download(), downloads)


def _explained(source: str, action: Callable[[], Any]) -> Any:
    try:
        return action()
    except Exception as error:  # four libraries, with no base in common
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        # A URL's query can be a signature.
        raise SpotwakeError(re.sub(r"\?\S+", "", f"Cannot fetch {source} - {cause}")) from None


def _downloads(source: str, folder: Path) -> list[Download]:
    connection = read_config().connection
    if source.startswith(STORED):
        sha256 = source.removeprefix(STORED)
        stored = Snapshot(prefix=f"uploads/{sha256}/", manifest_sha256=sha256, size=0)
        store = Store(open_container(connection, sign_in()))
        return [partial(persist, "fetch", partial(snapshots.download, store, stored, folder))]
    url, own_account = urlsplit(source), connection.container_url.rpartition("/")[0]
    if url.scheme == "s3":
        found = list(_from_s3(url.netloc, source.split("/", 3)[3] if url.path else "", folder))
    elif source.startswith(f"{own_account}/"):
        found = list(_from_blob(own_account, source, folder))
    elif (url.hostname or "").endswith(".blob.core.windows.net"):
        found = list(_from_blob(f"https://{url.netloc}", source, folder))
    else:
        name = unquote(url.path).rstrip("/").rpartition("/")[2] or "data"
        found = [partial(_from_https, source, _target(folder, name))]
    if not found:
        raise SpotwakeError("there is nothing at that address")
    return found


def _place(key: str, prefix: str, folder: Path) -> Path | None:
    """A source names either one object, or a folder of them. `data` is no part of `data2/`."""
    if key.endswith("/"):
        return None
    if key == prefix:
        return _target(folder, key.rpartition("/")[2])
    under = f"{prefix.rstrip('/')}/" if prefix else ""
    return _target(folder, key.removeprefix(under)) if key.startswith(under) else None


def _target(folder: Path, name: str) -> Path:
    target = snapshots.inside(folder, name)
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _from_blob(account: str, source: str, folder: Path) -> Iterator[Download]:
    address, _, signature = source.partition("?")
    name, _, prefix = unquote(address.removeprefix(f"{account}/")).partition("/")
    sizes: Any = dict.fromkeys(("max_single_get_size", "max_chunk_get_size"), _CHUNK_BYTES)
    container = ContainerClient.from_container_url(
        f"{account}/{name}", signature or sign_in(), connection_timeout=10, retry_total=2, **sizes
    )

    def download(key: str, target: Path) -> None:
        with target.open("wb") as file:
            container.download_blob(key, max_concurrency=3).readinto(file)

    try:
        blobs = list(container.list_blobs(prefix or None, include=["metadata"]))
    except AzureError:
        # A signature for one blob, or a public blob, allows no listing.
        if not prefix or prefix.endswith("/"):
            raise
        if not signature:
            container = ContainerClient.from_container_url(f"{account}/{name}", **sizes)
        yield partial(download, prefix, _target(folder, prefix.rpartition("/")[2]))
        return
    for blob in blobs:
        is_folder = (blob.metadata or {}).get("hdi_isfolder") == "true"
        if not is_folder and (target := _place(blob.name, prefix, folder)):
            yield partial(download, blob.name, target)


def _from_s3(bucket: str, prefix: str, folder: Path) -> Iterator[Download]:
    if not provide(pins_in("requirements-s3.txt")):
        raise SpotwakeError("boto3 cannot be installed; add it to the image")
    import boto3
    from boto3.s3.transfer import TransferConfig
    from botocore import UNSIGNED
    from botocore.config import Config

    # Keys are passed, or signing is off, so boto3 never looks for credentials by itself.
    key_id = os.environ.get("AWS_ACCESS_KEY_ID")
    s3 = boto3.client(
        "s3",
        aws_access_key_id=key_id,
        aws_secret_access_key=os.environ.get("AWS_SECRET_ACCESS_KEY"),
        aws_session_token=os.environ.get("AWS_SESSION_TOKEN"),
        region_name=os.environ.get("AWS_REGION"),
        config=Config(signature_version=None if key_id else UNSIGNED, max_pool_connections=24),
    )
    transfer = TransferConfig(max_concurrency=3, max_io_queue=16)
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
        for key in (item["Key"] for item in page.get("Contents", [])):
            if target := _place(key, prefix, folder):
                yield partial(s3.download_file, bucket, key, str(target), Config=transfer)


def _from_https(source: str, target: Path) -> None:
    for tries_left in reversed(range(_HTTPS_TRIES)):
        try:
            with requests.get(source, stream=True, timeout=(10, 60)) as reply:
                reply.raise_for_status()
                with target.open("wb") as file:
                    file.writelines(reply.iter_content(_CHUNK_BYTES))
            return
        except requests.RequestException as error:
            status = 500 if error.response is None else error.response.status_code
            if not tries_left or (status < 500 and status != 429):
                raise
            time.sleep(2)


if __name__ == "__main__":
    try:
        main(**json.loads(Path(sys.argv[1]).read_text()))
    except SpotwakeError as failure:
        sys.exit(str(failure))
