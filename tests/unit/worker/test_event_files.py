"""Finding, reading and naming the scalars in event files from TensorBoard's own writer."""

import io
import os
import socket
import struct
import time
from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from spotwake_trainer.worker.metrics import event_files
from spotwake_trainer.worker.metrics.event_names import EventNames

NAME = "events.out.tfevents.1.host.1.0.v2"


def encoded(**fields):
    data = io.BytesIO()
    RecordWriter(data).write(Event(wall_time=time.time(), **fields).SerializeToString())
    return data.getvalue()


def scalar(step, **value):
    return encoded(step=step, summary={"value": [{"tag": "loss", **value}]})


class Followed:
    def __init__(self, root):
        self.warnings = []
        self.files = event_files.EventFiles([root], time.time() - 1, self.warnings.append)
        self.path = root / "logs" / NAME
        self.path.parent.mkdir()

    def after(self, data=b""):
        with self.path.open("ab") as file:
            file.write(data)
        self.files.search(at_once=True)
        return [each[1:3] for _, scalars in self.files.read() for each in scalars]


@pytest.fixture
def followed(tmp_path):
    return Followed(tmp_path)


def test_a_file_is_followed_byte_by_byte_and_through_a_move(followed, tmp_path):
    data = encoded(file_version="brain.Event:2") + scalar(300, simple_value=0)
    assert [each for byte in data for each in followed.after(bytes([byte]))] == [(300, 0)]
    followed.path = followed.path.parent.rename(tmp_path / "moved") / NAME
    assert (followed.after(scalar(301, simple_value=2)), followed.warnings) == ([(301, 2)], [])


def test_tensors_count_if_their_tag_was_once_called_a_scalar(followed):
    tensor = {"dtype": "DT_FLOAT", "tensor_content": struct.pack("<f", 0.5)}

    def of(plugin):
        return {"plugin_data": {"plugin_name": plugin}}

    assert followed.after(scalar(0, tensor=tensor, metadata=of("histograms"))) == []
    assert followed.after(scalar(1, tensor=tensor, metadata=of("scalars"))) == [(1, 0.5)]
    assert followed.after(scalar(2, tensor={"dtype": "DT_FLOAT", "float_val": [4]})) == [(2, 4)]


def test_a_damaged_file_is_read_up_to_the_damage_with_one_warning(followed):
    assert followed.after(scalar(1, simple_value=1) + b"not a record at all") == [(1, 1)]
    assert followed.after(scalar(2, simple_value=1)) == []
    assert [NAME in each and "damaged" in each for each in followed.warnings] == [True]


def test_a_folder_that_has_not_changed_is_not_listed_again(followed, tmp_path, monkeypatch):
    monkeypatch.setattr(event_files, "_SETTLED_SECONDS", -1)
    followed.after(scalar(1, simple_value=1))
    monkeypatch.setattr(os, "scandir", lambda folder: pytest.fail(f"{folder} was listed"))
    found = followed.after(scalar(2, simple_value=1))
    monkeypatch.undo()
    assert found == [(2, 1)]


@pytest.mark.parametrize(
    ("attempts", "names"),
    [
        ([["runs/Jan01_10-00-00_{host}"], ["runs/Jan02_11-00-00_{host}"]], ["loss", "loss"]),
        ([["lightning_logs/version_0"], ["lightning_logs/version_1"]], ["loss", "loss"]),
        ([["runs/ppo__1__1800000000"], ["runs/ppo__1__1800000900"]], ["loss", "loss"]),
        ([["runs/loss_ablation"]], ["loss"]),
        (
            [["logs/20270101-100000/train", "logs/20270101-100000/validation"]] * 2,
            ["train/loss", "validation/loss"] * 2,
        ),
        ([["logs/version_0", "logs/version_1"]] * 2, ["loss", "logs-2/loss"] * 2),
    ],
    ids=["torch", "Lightning", "seconds", "like add_scalars", "Keras", "two fits"],
)
def test_a_scalar_has_the_same_name_in_each_attempt(attempts, names):
    owners, found = {}, []
    for given in attempts:
        folders = [Path("/run/work", each.format(host=socket.gethostname())) for each in given]
        (naming := EventNames(Path("/run"))).note(folders)
        found += [naming.name(folder, "loss", owners) for folder in folders]
    assert found == names
