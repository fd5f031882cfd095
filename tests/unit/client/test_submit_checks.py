"""`submit` mends, refuses or warns of a request's mistakes before a node is paid for."""

import io
import subprocess

import pytest

from spotwake import SpotwakeError
from spotwake.client.reading.request_file import read_request
from spotwake.client.submitting import submission
from support.offline import CONNECTION


@pytest.fixture
def plan(tmp_path):
    def make(text, **files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        request = read_request(io.BytesIO(text.encode()), "run.yaml", tmp_path)
        return submission.plan(CONNECTION, [request])

    return make


@pytest.mark.parametrize(
    "typed",
    [
        "command: python3 args.py \\\n  --lr 0.1",
        "command: python3 args.py \\\r\n  --lr 0.1\r\n",
        "command: python3 args.py\n  --lr 0.1",
        "command: >\n  python3 args.py \\\n  --lr 0.1\n",
        "command: >-\n  python3 args.py\n    --lr 0.1\n",
    ],
)
def test_a_command_that_yaml_folds_gets_its_arguments(plan, typed):
    assert plan(typed).requests[0].command == "python3 args.py --lr 0.1"


@pytest.mark.parametrize(
    "typed",
    [
        "command: |\n  python3 a.py \\\n    --lr 1\n  python3 b.py",
        "command: |\n  python3 -c '\n  -x'",
        "command: pip install a &&\n  python3 a.py",
        "command: uv run --frozen\n  python3 a.py",
        "command: >\n  A=1 B=2\n  timeout 3h\n  torchrun --nproc_per_node 2\n  ./a.py",
        "command: |\n  case $A in\n  --x) echo x;;\n  esac",
        "command: [bash, -c, python3 a.py]",
    ],
)
def test_a_command_that_means_what_it_says_is_let_through(plan, typed):
    assert plan(typed).requests


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("command:\n  pip install a\n  python3 a.py", "line 3 begins another command"),
        ("command: |\n  python3 a.py\n  --lr 1", "its line 2 begins with an option"),
        ("command: |\n  python3 a.py \\ \n  --lr 1", "a space after the backslash"),
        ("name: a\ncommand: echo loss: 1", "line 2: a value that has `: ` in it needs quotes"),
        ("command: 'python3 a.py\nname: a\nretries: 1", "line 1: a quote is opened here"),
        ("command: a\nenv:\n\tA: 1", "line 3: indent with spaces"),
        ("command: a\nsecrets: [A, B\nname: a", "line 2: a bracket is opened here"),
        ("```yaml\ncommand: a\n```", "line 1: remove the Markdown fence"),
        ('{"command": "a",\n "name": "b"\n "retries": 1}', "line 3: Expecting ','"),
        ("command: a\ngpus: 2", "Have `spareLanes` raised"),
        ("command: a\nmemory: 8Gi", "ask for a larger share with `gpus`"),
        ("command: a\noutputs: [../out]", "a path inside the working folder"),
        ("command: a\noutputs: ['*.pt']", "patterns are not supported"),
        ("command: a\nrequirements: [numpy=1.26]", "write it as name==version"),
        ("command: a\nrequirements: [pyproject.toml]", "name a file without brackets"),
        ("command: a\nenv:\n  A: ${{ secrets.KEY }}", "env.A: ${{ secrets.KEY }} is another tool"),
        ("command: a; b\nresume_args: -r", "Write $SPOTWAKE_RESUME_ARGS in the command"),
    ],
)
def test_a_mistake_is_refused_in_the_users_terms(plan, typed, said):
    with pytest.raises(SpotwakeError) as refusal:
        plan(typed)
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("certifi @ file:///croot/certifi_1700501669400/work/certifi", "on your machine"),
        ("pywin32==306", "cannot install that on Linux"),
        ("-r ../base.txt", "not uploaded"),
        ("-r r.txt", "include one another"),
        ("-e git+git@example.com:a/b.git#egg=b", "no SSH key"),
    ],
)
def test_a_requirement_that_no_node_can_install_is_refused_at_its_line(plan, line, said):
    with pytest.raises(SpotwakeError, match=f"line 2 of .*{said}"):
        plan("command: a\ncode: .\nrequirements: r.txt", **{"r.txt": f"six\n{line}\n"})


def test_a_requirements_file_as_projects_have_them_is_let_through(plan):
    text = (
        "# training\n--extra-index-url https://example.com/whl\n-r more/r.txt\n-e .\n./vendor/a\n"
        "torch==2.1.0+cu121\npeft[dev] >= 0.5, <1  # why\npywin32; sys_platform == 'win32'\n"
        "git+https://example.com/a/b@main#egg=b\nc @ https://example.com/c.zip\n"
        "d-1.0+cpu-py3-none-any.whl\ne @ ${MIRROR}/e.zip\n"
        "six==1.16.0 \\\n    --hash=sha256:00\n"
    )
    typed = "command: a\ncode: .\nrequirements: r.txt"
    assert plan(typed, **{"r.txt": text, "more/r.txt": "six"}).files.requirements == "r.txt"


def test_tracked_files_are_sent_whatever_is_ignored_and_the_rest_is_named(plan, tmp_path, caplog):
    files = ["logbook.py", "logs/parse.py", "logs/1.log", "login.txt", "data/x", ".env"]
    plan(
        "command: a",
        **dict.fromkeys(files, ""),
        **{".gitignore": "log*", ".spotwakeignore": "data"},
    )
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    subprocess.run(["git", "add", "--force", *files[:2], *files[4:]], cwd=tmp_path, check=True)
    sent = plan("command: a\ncode: .").files.code
    assert sorted(sent) == [".gitignore", ".spotwakeignore", "logbook.py", "logs/parse.py"]
    assert "Left out of `code`: .env, data/, login.txt, logs/1.log." in caplog.text


def test_links_that_cannot_be_uploaded_are_named(plan, tmp_path, caplog):
    (data := tmp_path / "data").mkdir()
    (data / "rows.csv").touch()
    (data / "weights.pt").symlink_to("/no/such/file")
    (data / "up").symlink_to("..")
    (data / "loop").symlink_to("loop")
    files = plan("command: a\ncode: data\ninputs: {rows: data}").files
    assert list(files.code) == list(files.inputs["rows"]) == ["rows.csv"]
    names = "loop (a link to nothing), up (a link to a folder above it), weights.pt (a link to"
    assert f"`code`: {names}" in caplog.text
    assert f"`inputs.rows`: {names}" in caplog.text


def test_a_path_in_outputs_is_normalised(plan):
    assert plan("command: a\noutputs: ./out/").requests[0].outputs == ["out"]


def test_credentials_are_left_out_of_an_input_as_they_are_of_code(plan, caplog):
    files = dict.fromkeys(["data/rows.csv", "data/.env", "data/.git/config", "data/a/.netrc"], "x")
    assert list(plan("command: a\ninputs: {d: data}", **files).files.inputs["d"]) == ["rows.csv"]
    assert "`inputs.d`: .env (may hold credentials), .git (may hold" in caplog.text


@pytest.mark.parametrize("outputs", ["out", "."])
def test_an_earlier_result_in_the_code_is_named(plan, caplog, outputs):
    files = {"train.py": "pass", "out/.gitkeep": "", "out/last.pt": "PK\0"}
    plan(f"command: a\ncode: .\noutputs: [{outputs}]", **files)
    assert "from which a script may resume: out/last.pt. For a fresh" in caplog.text


def test_a_token_in_a_request_is_pointed_to_secrets_and_not_shown(plan, caplog):
    plan("command: a\nenv: {HF_TOKEN: made-up-token-123, EOS_TOKEN: <|endoftext|>}")
    plan("command: a\ninputs: {rows: 'https://localhost/rows?sv=1&sig=made-up'}")
    plan("command: a\nenv: {PIP_INDEX_URL: 'https://me:made-up@localhost/simple'}")
    assert "Use `secrets` for PIP_INDEX_URL." in caplog.text
    assert "inputs.rows: its signature is stored as plain text" in caplog.text
    assert ("Use `secrets` for HF_TOKEN." in caplog.text, "made-up" in caplog.text) == (True, False)
