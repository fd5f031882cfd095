"""This baseline is an expert's script: it saves on a notice, and regularly in the background."""

import io
import itertools
import json
import os
import sys
import threading
import time
from pathlib import Path

import requests
import torch
from azure.storage.blob import ContainerClient

from benchmarks.workloads.ballast import ballast, note, step

CONNECTIONS, BLOCK_BYTES = 64, 8 * 1024**2
LATEST = "bench/expert/latest"


def open_container(url: str) -> ContainerClient:
    session = requests.Session()
    session.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=2 * CONNECTIONS))
    return ContainerClient.from_container_url(
        url, session=session, max_single_put_size=BLOCK_BYTES, max_block_size=BLOCK_BYTES
    )


def main(url: str, events_url: str, journal: Path, megabytes: int, interval: float) -> None:
    torch.set_num_threads(1)  # as in the pod
    container, model = open_container(url), ballast(megabytes)
    # Saves alternate between two blobs, so that one is always whole. A notice's save uses a third.
    names = itertools.cycle(f"bench/expert/{time.time()}-{turn}" for turn in "ab")
    latest = container.get_blob_client(LATEST)
    noticed, pointing = threading.Event(), threading.Lock()

    def poll() -> None:
        while not json.loads(requests.get(events_url, timeout=5).text)["Events"]:
            time.sleep(1)
        noticed.set()

    def upload(state: dict[str, torch.Tensor], number: int, name: str) -> None:
        def abort_if_superseded(*_: object) -> None:
            if noticed.is_set() and not name.endswith("last"):
                sys.exit()  # ends only this thread

        torch.save({"model": state, "step": number}, data := io.BytesIO())
        data.seek(0)
        abort_if_superseded()
        container.upload_blob(
            name,
            data,
            overwrite=True,
            max_concurrency=CONNECTIONS,
            progress_hook=abort_if_superseded,
        )
        with pointing:
            latest.upload_blob(f"{name} {number}".encode(), overwrite=True)
            note(journal, f"stored {time.time()}")
            if name.endswith("last"):
                os._exit(0)

    threading.Thread(target=poll, daemon=True).start()
    copy = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    background, saved_at = threading.Thread(), time.monotonic()
    weights, ended = list(model), None
    for number in itertools.count():
        if noticed.is_set():
            upload(model.state_dict(), number, f"bench/expert/{time.time()}-last")
        if time.monotonic() - saved_at >= interval and not background.is_alive():
            note(journal, f"taken {time.time()}")
            for name, tensor in model.state_dict().items():
                copy[name].copy_(tensor)
            background = threading.Thread(target=upload, args=(copy, number, next(names)))
            background.start()
            saved_at = time.monotonic()
        ended = step(weights, journal, ended)
