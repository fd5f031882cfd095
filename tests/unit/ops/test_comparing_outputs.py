"""What `spotwake run --compare` makes of the files that two or three runs have written."""

import collections
import gzip
import json
import os
import pickle
import sqlite3
import struct
import time
from contextlib import closing
from datetime import datetime, timedelta

import numpy as np
import pytest
import torch

from spotwake_ops.trial.advice import Advice
from spotwake_ops.trial.comparing import folders
from spotwake_ops.trial.comparing.outcome import needs_a_control, sort_out
from spotwake_ops.trial.comparison import verdict_on
from spotwake_ops.trial.verdict import Verdict

WENT_ON = Verdict("Went on", "From step 3.", is_good=True)
MODEL = {"model.json": json.dumps({"w": [0.25, 0.5]})}


def write(folder, files):
    folder.mkdir()
    for age, (name, content) in enumerate(files.items()):
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        content(file) if callable(content) else file.write_text(content)
        os.utime(file, (age, age))
    return folder


@pytest.fixture
def compared(tmp_path):
    """Return all that is said of the runs. By default the third run is just like the first."""

    def compared(undisturbed, evicted, again=None, ignored=(), resuming=WENT_ON):
        first = write(tmp_path / "first", undisturbed)
        findings = folders.compare(first, write(tmp_path / "evicted", evicted), ignored)
        control = None
        if needs_a_control(findings):
            third = write(tmp_path / "third", again or undisturbed)
            control = folders.compare(first, third, ignored)
        verdict = verdict_on(sort_out(findings, control, 60), resuming, Advice("", "", ""))
        assert verdict.is_good == (verdict.finding == "Same")
        return "\n".join([str(verdict), *verdict.evidence])

    return compared


def saved(value):
    return lambda file: torch.save(value, file)


def pickled(value, protocol):
    return lambda file: file.write_bytes(pickle.dumps(value, protocol))


def as_safetensors(weight, file):
    data = weight.bfloat16().contiguous().view(torch.int16).numpy().tobytes()
    entry = {"dtype": "BF16", "shape": list(weight.shape), "data_offsets": [0, len(data)]}
    header = json.dumps({"weight": entry}).encode()
    file.write_bytes(struct.pack("<Q", len(header)) + header + data)


def as_a_module(weight, file):
    layer = torch.nn.Linear(3, 2, bias=False)
    layer.weight.data = weight
    torch.save(layer, file)


def as_npz(weight, file):
    with file.open("wb") as opened:
        np.savez_compressed(opened, weight=weight.numpy())


FORMATS = {
    "state_dict": lambda w, file: torch.save(collections.OrderedDict(weight=w), file),
    "half": lambda w, file: torch.save({"model": {"weight": w.half()}}, file),
    "module": as_a_module,
    "safetensors": as_safetensors,
    "npz": as_npz,
    "numpy in torch": lambda w, file: torch.save({"weight": w.numpy()}, file),
    "numpy in pickle 4": lambda w, file: pickled({"weight": w.numpy()}, 4)(file),
    "numpy in pickle 5": lambda w, file: pickled({"weight": w.numpy()}, 5)(file),
    "torch in pickle": lambda w, file: pickled({"weight": w}, 4)(file),
    "gzip": lambda w, file: file.write_bytes(gzip.compress(pickle.dumps({"weight": w.numpy()}))),
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("last", [5.0, 7.0])
def test_tensors_are_compared_by_value_however_they_lie_in_memory(compared, form, last):
    plain = torch.arange(6.0).reshape(2, 3)
    transposed = torch.tensor([9, 0, 3, 1, 4, 2, last])[1:].reshape(3, 2).T
    runs = ({"m": lambda file, w=w: FORMATS[form](w, file)} for w in (plain, transposed))
    said = compared(*runs)
    if last == 5:
        assert said.startswith("Same. The evicted run has the undisturbed run's 1 tensor"), said
    else:
        assert said.startswith("Different. The eviction changed m."), said
        assert "weight has other values, such as 7 instead of 5" in said


def test_a_pickles_code_is_not_run(compared, tmp_path):
    class Touches:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    runs = ({"m.pt": saved([Touches(), n]), "m.pkl": pickled([Touches(), n], 4)} for n in (1, 2))
    assert "changed m.pkl, m.pt" in compared(*runs)
    assert not (tmp_path / "made").exists()


def test_a_damaged_file_is_compared_by_its_bytes(compared):
    def halved(file):
        torch.save(torch.ones(9), file)
        os.truncate(file, 300)

    assert compared({"m.pt": saved(torch.ones(9))}, {"m.pt": halved}).startswith("Different")


@pytest.mark.parametrize("folder", ["{day}/10-00-0{run}", "logs/version_{run}"])
@pytest.mark.parametrize(("score", "finding"), [(1.0, "Same"), (2.0, "Different")])
def test_a_key_may_be_a_path_that_is_new_at_each_start(compared, folder, score, finding):
    def checkpoint(run, score):
        path = folder.format(day=datetime.now().astimezone().date(), run=run)
        return {"last.ckpt": saved({"best_k_models": {f"/{path}/a.ckpt": torch.tensor(score)}})}

    assert compared(checkpoint(0, 1.0), checkpoint(1, score), checkpoint(2, 1.0)).startswith(
        finding
    )


def as_keras_saves(weights):
    settings = {"loss": "mse", "loss_weights": None, "learning_rate": 0.001}
    return {"config.json": json.dumps(settings), "model.weights.h5": f"\0{weights}"}


def test_settings_that_are_named_like_scores_do_not_vouch_for_unread_weights(compared):
    assert compared(*map(as_keras_saves, "abc")).startswith("Cannot tell")


def test_unread_weights_that_differ_are_not_waved_through(compared):
    said = compared(*map(as_keras_saves, "ab"))
    assert (said.startswith("Different"), "--ignore" in said) == (True, False)


def rows(form, *steps):
    return "".join(form.format(step=step, loss=step / 8) + "\n" for step in steps)


def database(*steps):
    def write(file):
        with closing(sqlite3.connect(file)) as db, db:
            db.execute("CREATE TABLE log (loss)")
            db.executemany("INSERT INTO log VALUES (?)", [(step / 8,) for step in steps])

    return write


TABLES = {
    "log.csv": lambda *steps: "step,loss\n" + rows("{step},{loss}", *steps),
    "semicolons.csv": lambda *steps: rows("{step};{loss}", *steps),
    "log.jsonl": lambda *steps: rows('{{"step": {step}, "loss": {loss}}}', *steps),
    "log.json": lambda *steps: json.dumps({"history": [{"loss": n / 8} for n in steps]}),
    "log.txt": lambda *steps: rows("step {step} loss {loss}", *steps),
    "log.db": database,
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(
    ("steps", "said"),
    [((1, 2, 2, 3), "has 4 "), ((2, 3), "has 2 "), ((1, 5, 3), " is 0.625 instead of 0.25")],
)
def test_a_row_that_is_doubled_lost_or_changed_is_named(compared, name, steps, said):
    whole = compared({name: TABLES[name](1, 2, 3)}, {name: TABLES[name](*steps)})
    assert whole.startswith(f"Different. The eviction changed {name}") and said in whole, whole


def timed(run, loss=0.5):
    at, took = datetime.now().astimezone() + timedelta(seconds=run), 0.123456 * run
    return MODEL | {
        "log.txt": f"{at:%F %T,%f} pid {run}\n"
        + "".join(f"{at} step {n} loss {loss} ({took:.3f}s, gpu {took})\n" for n in range(3)),
        "log.csv": "step,loss,wall,x\n" + f"1,{loss},{time.time() - run},{took}\n" * 2,
        "results.json": json.dumps({"loss": loss, "train_runtime": took, "id": f"a{run}"}),
        f"runs/{at:%F/%H-%M-%S}/config.yaml": "lr: 0.1\n",
        f"runs/events.out.tfevents.{run}.host": str(run),
        f"wandb/offline-run-{run}/run-{run}.wandb": str(run),
        f"mlruns/0/{run:032x}/meta.yaml": f"artifact_uri: file:///{run}\n",
        f"mlruns/0/{run:032x}/metrics/eval_runtime": "1 0.5 0\n" * run,
        f"mlruns/0/{run:032x}/metrics/eval_loss": "1 0.5 0\n",
    }


def test_what_differs_between_any_two_runs_is_no_alarm_and_is_named(compared):
    said = compared(timed(1), timed(2), timed(3))
    assert said.startswith("Same") and "results.json: train_runtime" in said, said


def test_times_do_not_hide_a_difference_in_the_same_row(compared):
    said = compared(timed(1), timed(2, loss=0.75), timed(3))
    assert said.startswith("Different. The eviction changed log.csv, log.txt, results.json."), said


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.pt", lambda run: saved({"time_embed": torch.full([2], run / 2)})),
        ("results.json", lambda run: json.dumps({"accuracy": run / 7, "rate": 0.1})),
        ("results.json", lambda run: json.dumps({"w": run / 7, "rate": 0.1})),
        ("sha.txt", lambda run: f"abcdef012{run}"),
    ],
)
def test_a_result_that_differs_between_any_two_runs_is_not_called_the_same(compared, name, content):
    runs = ({name: content(run), "done.txt": "done"} for run in (1, 2, 3))
    assert compared(*runs).startswith(f"Cannot tell. Two undisturbed runs differ in {name}.")


@pytest.mark.parametrize(
    ("ours", "theirs", "finding"),
    [("2", "1", "Same"), ("812", "655", "Different"), ("1.23456", "1.3", "Different")],
)
def test_a_duration_on_which_two_runs_agree_is_data_unless_it_may_be_rounded(
    compared, ours, theirs, finding
):
    runs = ({"trips.csv": f"id,duration\n1,{each}\n"} for each in (ours, theirs))
    assert compared(*runs).startswith(finding)


def test_a_whole_number_or_a_digest_is_a_result_beside_a_log_with_noise(compared):
    runs = ({"r.txt": "48271123", "log": f"pid {n}\n" + f"{n / 7} step\n" * 3} for n in (1, 2, 3))
    assert compared(*runs).startswith("Same")


def test_an_old_date_is_data(compared):
    assert compared({"a.txt": "2020-01-01"}, {"a.txt": "2020-01-02"}).startswith("Different")


def test_the_setting_that_resumes_is_no_difference(compared):
    runs = ({"args.yaml": f"lr: 0.1\nresume: {path}\n"} for path in ("''", "last.pth"))
    assert compared(*runs).startswith("Same")


def test_a_log_may_tell_of_its_restart(compared):
    first, rest = "Using 4 workers\n" + rows("step {step}", 1, 2), rows("step {step}", 3)
    said = compared({"a.log": first + rest}, {"a.log": f"{first}Using 4 workers\nLoaded\n{rest}"})
    assert said.startswith("Same") and "a.log also has 'Using 4 workers'" in said, said


def test_a_doubled_line_of_plain_text_is_a_difference(compared):
    assert compared({"a": "cat\ndog\n"}, {"a": "cat\ncat\ndog\n"}).startswith("Different")


@pytest.mark.parametrize(("later", "finding"), [((3,), "Same"), ((2, 3), "Different")])
def test_the_tables_of_a_folder_for_each_attempt_are_joined(compared, later, finding):
    table = TABLES["log.csv"]
    evicted = {"version_0/log.csv": table(1, 2), "version_1/log.csv": table(*later)}
    assert compared({"version_0/log.csv": table(1, 2, 3)}, evicted).startswith(finding)


def test_a_checkpoint_may_name_the_folder_of_its_own_attempt(compared):
    runs = ({"m": saved({"w": torch.ones(2), "dir": f"/logs/version_{n}/a"})} for n in (0, 1))
    assert compared(*runs).startswith("Same")


def test_a_model_is_found_in_a_folder_with_a_random_name(compared):
    runs = (
        {f"{name}/m.pt": saved(torch.full([2], n))}
        for name, n in zip("abc", (1, 2, 1), strict=True)
    )
    assert "a/m.pt has other values" in compared(*runs)


def test_a_missing_file_is_a_difference_and_a_further_one_is_not(compared):
    said = compared(MODEL | {"best.txt": "3"}, MODEL | {"interrupted.txt": "2"})
    assert said.startswith("Different. The eviction changed best.txt."), said
    assert "best.txt is missing" in said and "interrupted.txt is only in this run" in said


@pytest.mark.parametrize("pattern", ["out", "out/", "*.json", "args.json", "args.json:mode"])
def test_an_ignored_file_or_place_is_not_compared(compared, pattern):
    runs = ({"m": saved(torch.ones(2)), "out/args.json": f'{{"mode": {n}}}'} for n in (1, 2))
    assert compared(*runs, ignored=[pattern]).startswith("Same")


def test_equal_outputs_of_a_script_that_began_again_are_no_proof(compared):
    assert compared(MODEL, MODEL, resuming=Verdict("Started again", "")).startswith("Started again")
