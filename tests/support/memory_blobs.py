"""The part of a Blob container that the store uses, in memory."""

import itertools
from types import SimpleNamespace

from azure.core.exceptions import ResourceExistsError, ResourceModifiedError, ResourceNotFoundError

from spotwake import Request, Run
from spotwake.model.run import Attempt
from spotwake.storage.runs import Store
from spotwake_trainer.worker.attempt.claim import claim


class MemoryContainer:
    def __init__(self):
        self.blobs = {}
        self.bytes_uploaded = 0
        self._etags = itertools.count(1)

    def upload_blob(self, name, data, overwrite=False, metadata=None, etag=None, **_):
        if name in self.blobs and not overwrite:
            raise ResourceExistsError(name)
        if etag and self._find(name).etag != etag:
            raise ResourceModifiedError(name)
        self.bytes_uploaded += len(data)
        self.blobs[name] = SimpleNamespace(
            name=name, data=bytes(data), metadata=metadata, etag=next(self._etags)
        )

    def download_blob(self, name):
        blob = self._find(name)
        return SimpleNamespace(readall=lambda: blob.data, properties=blob)

    def delete_blob(self, name):
        del self.blobs[self._find(name).name]

    def list_blob_names(self, name_starts_with, **_):
        return sorted(name for name in list(self.blobs) if name.startswith(name_starts_with))

    def _find(self, name):
        if name not in self.blobs:
            error = ResourceNotFoundError(name)
            error.error_code = "BlobNotFound"
            raise error
        return self.blobs[name]


def store_with_a_run(**request):
    store = Store(MemoryContainer())
    store.open(Run(id="run", request=Request(command="train", queue="queue", **request)))
    return store


def an_attempt(worker="worker", message=1, **fields):
    place = {"number": 0, "node": "node", "pod": "pod", "device": "cpu"}
    return Attempt(worker=worker, message=message, **(place | fields))


def next_claim(store):
    return claim(store, "run", an_attempt(f"worker-{len(store.read('run').attempts)}"), 60, {})
