"""Every value in the documents that earlier releases stored survives being read and written."""

import json

import pytest

from spotwake.model import record
from support.release import RELEASES

RECORDS = [file for release in RELEASES for file in sorted(release.folder.glob("blobs/re*/*.json"))]


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


@pytest.mark.parametrize(
    "file", RECORDS, ids=lambda file: f"{file.parts[-4]}/{file.parent.name}/{file.stem}"
)
def test_a_record_keeps_every_value(file):
    run = record.decode(record.encode(record.decode(file.read_bytes(), file.stem)), file.stem)
    stored = json.loads(file.read_text())
    stored["request"] = stored.pop("full_request", stored["request"])
    assert holds_all_of(run.model_dump(mode="json"), stored)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_the_connection_file_keeps_every_value(release):
    assert holds_all_of(release.connection.model_dump(), release.document("connection.json"))
