"""These tests cover reading request files, `--set`, `--grid`, and the choice of files to upload."""

import io
import json
from pathlib import Path

import pytest

from spotwake import SpotwakeError
from spotwake.client.reading.request_file import read_request, sweep
from spotwake.client.submitting import local_files
from spotwake.client.submitting.uploads import files_for

CLEAN = """\
name: café
command: python train.py
env: {EPOCHS: "3", DEBUG: "true", VERSION: "1.10", MODE: "010"}
max_runtime: 5400s
"""


def read(text, *changes, folder=Path()):
    data = text if isinstance(text, bytes) else text.encode()
    return read_request(io.BytesIO(data), "run.yaml", folder, changes)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-16-be"),
        CLEAN.replace('"', ""),
        CLEAN.replace("5400s", "90m"),
        CLEAN.replace("5400s", "1.5h"),
        CLEAN.replace("5400s", "1 hour 30 min"),
        f"---\n# a comment\n{CLEAN}queue:\n",
        '{\t"name": "caf\\u00e9", "command": "python train.py", "max_runtime": "90m",'
        ' "env": {"EPOCHS": 3, "DEBUG": true, "VERSION": 1.10, "MODE": "010"}}',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_request(saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("comand: x", "comand: unknown key; did you mean command?"),
        ("command: x\ncommand: y", "'command' appears twice"),
        ('{"command": "x", "env": {"A": 1, "A": 2}}', "'A' appears twice"),
        ("command: x\nmax_runtime: 12", "give a number and a unit"),
        ("command: x\ntrain_seconds: 5", "but not both"),
        ("command: x\nenv: {SPOTWAKE_RUN_ID: y}", "the worker sets"),
        ("command: x\ninputs: {../up: a}", "this becomes a folder"),
        ("command: x\ninputs: {a: 'https://me:pw@localhost/x'}", "leave credentials out"),
        ("command: x\nformat: 2", "Upgrade spotwake"),
        ("a: &a [x, x]\nb: [*a, *a]", "an alias may stand only"),
        (f"command: [&a {'x' * 80_000}{', *a' * 20_000}]", "aliases make it larger than 1 MiB"),
        (f"command: x\nformat: {'9' * 5000}", "has format 999"),
        (f'{{"command": "x", "format": {"9" * 5000}}}', "has format 999"),
        (f"command: x\nretries: {'9' * 5000}", 'retries = "999'),
        ("[" * 5000, "cannot be read"),
        ("command: " + "x" * 2**20, "larger than 1 MiB"),
        (b"command: caf\xe9", "Save it as UTF-8"),
        ("", "must be a mapping"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_file_is_refused_with_the_cause(text, said):
    with pytest.raises(SpotwakeError) as refusal:
        read(text)
    assert said in str(refusal.value)
    assert len(str(refusal.value)) < 1000


def test_set_takes_a_list_as_the_file_would():
    def changed(*changes):
        return read_request(io.BytesIO(b"command: a"), "run.yaml", changes=changes)

    request = changed("outputs=[out, log.csv]", "requirements=[peft]", "command=[ -e a ]")
    assert (request.outputs, request.requirements) == (["out", "log.csv"], ["peft"])
    assert request.command == "[ -e a ]"
    with pytest.raises(SpotwakeError, match="the list cannot be read"):
        changed("outputs=[out")


def test_set_overrides_a_field_or_one_entry_and_its_value_stays_text():
    request = read(CLEAN, "retries=5", "env.EPOCHS=[1, 2]: $(x)", "name=a=b")
    assert (request.retries, request.name) == (5, "a=b")
    assert request.env == {**read(CLEAN).env, "EPOCHS": "[1, 2]: $(x)"}


def test_a_grid_gives_every_combination_and_a_huge_one_is_refused():
    requests = sweep(read(CLEAN), ["LR=0.1,0.01", "env.EPOCHS=1, 2"])
    assert [(each.env["LR"], each.env["EPOCHS"]) for each in requests] == [
        (rate, epochs) for rate in ("0.1", "0.01") for epochs in "12"
    ]
    assert requests[0].name == "café LR=0.1 EPOCHS=1"
    with pytest.raises(SpotwakeError, match="Submit 2,000 at a time"):
        sweep(read(CLEAN), [f"V{number}=1,2,3,4" for number in range(30)])


def test_code_leaves_out_what_is_ignored_private_or_installed(tmp_path):
    kept = ["train.py", "src/model.py", "src/keep.log", ".spotwakeignore", "src/.gitignore"]
    left_out = [".env", "src/.env.local", ".git/config", "a.log", "data/x", "env/pyvenv.cfg"]
    write(tmp_path / "job", dict.fromkeys(kept + left_out, "x"))
    write(
        tmp_path / "job",
        {".spotwakeignore": "data/\r\n*.log\r\n".encode("utf-16"), "src/.gitignore": "!keep.log"},
    )
    assert sorted(local_files.code_files(tmp_path / "job")[0]) == sorted(kept)


def test_the_enclosing_repositorys_ignore_file_counts(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*.ckpt", "job/a.py": "", "job/b.ckpt": ""})
    assert list(local_files.code_files(tmp_path / "job")[0]) == ["a.py"]


def test_a_link_out_of_the_code_folder_is_refused(tmp_path):
    write(tmp_path, {"secret": "x", "job/a.py": ""})
    (tmp_path / "job/link").symlink_to(tmp_path / "secret")
    with pytest.raises(SpotwakeError, match="a link to outside the folder"):
        local_files.code_files(tmp_path / "job")


def test_too_much_code_is_refused_before_any_is_read(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(local_files.MAX_CODE_BYTES + 1)
    with pytest.raises(SpotwakeError, match=r"more than 1 GiB.*weights\.bin.*\.spotwakeignore"):
        local_files.code_files(tmp_path)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"code": "missing"}, "code: there is no folder"),
        ({"requirements": "missing.txt"}, "requirements: there is no file"),
        ({"inputs": {"data": "missing"}}, "inputs.data: there is no file or folder"),
    ],
)
def test_a_missing_path_is_named_by_its_key(tmp_path, fields, said):
    with pytest.raises(SpotwakeError, match=said):
        files_for(read(json.dumps({"command": "x", **fields}), folder=tmp_path))
