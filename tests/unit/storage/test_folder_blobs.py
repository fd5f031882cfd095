"""The folder that stands for a container in `spotwake run` behaves as a container does."""

import pytest

from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.folder_blobs import FolderBlobs
from support.memory_blobs import Wire


@pytest.fixture(params=["folder", "container"])
def blobs(request, tmp_path):
    return FolderBlobs(tmp_path) if request.param == "folder" else Blobs(Wire())


def test_a_touch_replaces_the_metadata_and_keeps_the_content(blobs):
    blobs.write("beats/a", b"content", {"step": "1", "gpu": "0"})
    (written,) = blobs.listing("beats/")
    blobs.touch("beats/a", {"step": "2"})
    blobs.touch("beats/a", {"step": "too late"}, written.etag)
    (touched,) = blobs.listing("beats/")
    assert (written.metadata, touched.metadata) == ({"step": "1", "gpu": "0"}, {"step": "2"})
    assert blobs.read_with_etag("beats/a") == (b"content", touched.etag)
    assert not blobs.replace("beats/a", b"other", written.etag)


def test_a_deleted_blob_cannot_be_touched(blobs):
    blobs.write("beats/a", b"")
    blobs.delete("beats/a")
    with pytest.raises(MissingBlobError):
        blobs.touch("beats/a", {"step": "2"})
    assert blobs.listing("") == []
