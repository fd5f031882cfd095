"""This module defines the request, in which a user says what to run."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    model_validator,
)

from spotwake.model.fields import files, images, run_ids, texts, times
from spotwake.model.fields.gpus import alternatives
from spotwake.model.fields.texts import Text, VariableName

MAX_REQUEST_BYTES = 1024 * 1024
MAX_NAME_CHARACTERS = 200
# All nodes of a run report to one record, and more would mostly get in one another's way.
MAX_NODES = 32
# The record lists every kept checkpoint, and is read whole.
MAX_KEPT_CHECKPOINTS = 100


def _listed(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _count_or_off(value: Any) -> Any:
    return 0 if str(value).strip().lower() in ("off", "never", "false") else value


def _dollars(value: Any) -> Any:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _resume(value: object) -> object:
    word = str(value).strip().lower()
    if word not in ("auto", "off", "false", "no", "none", ""):
        raise ValueError("write `auto`, to have Transformers or Lightning resumed, or leave it out")
    return "auto" if word == "auto" else None


def _priority(value: object) -> object:
    if (word := str(value).strip().lower()) not in get_args(Priority):
        raise ValueError("write low, normal or high")
    return word


Priority = Literal["high", "normal", "low"]


class Request(BaseModel, frozen=True, extra="forbid"):
    """A `Request` asks for a command, or the built-in workload, to be run on GPU nodes."""

    format: int = Field(default=1, ge=1)
    name: Annotated[Text, AfterValidator(texts.without_controls)] | None = Field(
        default=None, max_length=MAX_NAME_CHARACTERS
    )
    """The name is shown in lists. It can have 200 characters, and loses any control characters."""
    queue: Text | None = None
    """The run goes to this queue, or else to the stack's only or `default` one."""
    command: Annotated[str | list[str] | None, BeforeValidator(texts.command)] = None
    """The command is either lines for bash, or a list of a program and its arguments.

    The lines run under `set -eo pipefail`, so a failing line fails the run, and the log names that
    line. Add `|| true` to a line that may fail, or begin with `set +e`. One argument can have
    120,000 bytes.

    - A failure inside a pipeline, a function or a subshell, or ahead of `&&`, fails the run. So
      does a failed background job that `wait` waits for, unless `kill` has ended it. A command that
      ends in `&` is waited for.
    - A false test ahead of `&&`, such as `[ -e last.pt ]`, fails the run only on the last line.
      `ls`, `find` and `grep` may find nothing.
    - A program that `head` cuts off is no failure, unless it is Python and writes on for over 20 s
      or 1 MB.
    - As in CI systems, nothing sees a failure in `$(...)` among another program's arguments, or in
      the middle of a function that is itself ahead of `&&`.
    - A command that ends its own shell too early, or sends SIGTERM to the worker as `pkill python`
      does, fails the run. End your own processes by their ids.
    - A script of your own, as in `bash train.sh`, runs by its own rules, so begin it with `set -eo
      pipefail`. The run gets a warning if such a command exits with 0 after a Python traceback.
    - An image without bash runs the lines in `/bin/sh`. A dash without `pipefail` cannot see a
      failure inside a pipeline.
    """
    train_seconds: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """In place of `command`, the built-in language model trains for this many seconds."""
    code: Text | None = None
    """The command starts in a copy of this folder, which can have 1 GiB and 50,000 files.

    The copy leaves out what `.spotwakeignore` names, what `.gitignore` names unless git tracks it,
    and virtual environments. It also leaves out files of credentials: `.git`, `.env` files,
    `.netrc`, `.pypirc`, `.git-credentials`, `.ssh`, `.aws` and `.azure`. `submit` says what was
    left out. It also names files that lie in `outputs`, since the script could resume from a
    `last.pt` that a trial has left there.
    """
    requirements: Annotated[str | list[str] | None, BeforeValidator(files.requirements)] = None
    """These packages are installed on top of the image, and stored for later attempts and runs.

    - A requirements file, or a list such as `[peft, datasets>=3]`, is installed as pip would.
    - A `pyproject.toml` or `uv.lock` gives the project's dependencies, in the locked versions and
      from its `[tool.uv]` sources and indexes. Extras and dependency groups are left out.
    - `[.]` or `[".[train]"]` installs the project itself too, which needs no build system.
    - For a conda `environment.yml`, `submit` prints the list to write in its place.

    The image's torch, torchvision, torchaudio, triton and NVIDIA libraries are kept, with a warning
    if you ask for others. That cannot be done for a pin inside a `setup.py` or another package's
    metadata, and pip then reports the conflict.

    Runs share their stored packages only if the image has pip 22.2 or later. Nodes with another
    kind of GPU get the same versions, but install them once for themselves, since a build may suit
    only one.
    """
    fresh_requirements: bool = False
    """If true, the requirements are installed and built anew, and nothing stored earlier is used.
    """
    inputs: dict[
        Annotated[str, AfterValidator(files.input_name)],
        Annotated[Text, AfterValidator(files.source)],
    ] = {}
    """Each input is downloaded into its own folder under `SPOTWAKE_INPUT_DIR`, in every attempt.

    The key is the input's name. A name with a slash, such as `data/train`, is also a path in the
    working folder, where the input replaces any file of `code`. That path must not overlap with
    `outputs` or another input. A single file is put at the path itself if both have the same
    extension. The value is one of these:

    - A local path is uploaded once for each content, without files of credentials. It can have 1
      TiB and 500,000 files.
    - An Azure Blob URL is read as the worker's identity, or with the URL's own signature. Make the
      signature a secret, and write `?${SAS}`.
    - Any other `https://` URL names one file.
    - `s3://BUCKET/PREFIX` uses the secrets `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY` if the
      request asks for them, and otherwise no credentials. `AWS_REGION` and `AWS_ENDPOINT_URL` go
      into `env`.
    - `run://RUN` is another run's outputs, and `run://RUN/checkpoint` its newest checkpoint. This
      run waits until that one has succeeded. Of a failed or cancelled run, only the checkpoint can
      be read.
    - `hf://[datasets/]OWNER/NAME[@REVISION][/PATH]` reads the Hugging Face hub, or the mirror in
      `HF_ENDPOINT`, with the secret `HF_TOKEN` if the request asks for it. Without a path, the
      whole repository comes, with every format of its weights. Write a slash in a revision as
      `%2F`. Later attempts, the rest of the sweep and runs that start `--from` this one read the
      same commit as the first attempt. `models/` and `spaces/` work too, and buckets and
      patterns do not.
    """
    outputs: Annotated[
        list[Annotated[Text, AfterValidator(files.in_the_working_folder)]],
        BeforeValidator(files.listed),
    ] = Field(default=[], max_length=100)
    """These paths in the working folder are stored with each checkpoint, restored, and fetched.

    Name up to 100 files or folders, or `.` for the whole working folder.
    """
    resume: Annotated[Literal["auto"] | None, BeforeValidator(_resume)] = None
    """With `auto`, Transformers' `Trainer` and Lightning are saved and resumed."""
    resume_args: Annotated[str | list[str] | None, BeforeValidator(texts.arguments)] = None
    """These arguments are added to the command in an attempt that has restored a checkpoint.

    They may name `$SPOTWAKE_RESUME_FROM`. They go to the end of the program that trains, ahead of
    any `|` or `&`. Among several programs, that is the one with `train` or `tune` in its script's
    name. If that leaves a doubt, `submit` refuses the request, and you write
    `$SPOTWAKE_RESUME_ARGS` in the command where they belong.

    An eviction can come when the script has written only its settings or logs. If it then fails at
    once, and the checkpoint is only logs or under 1 MiB, the next attempt goes without the
    arguments and spends no retry.
    """
    allow_inexact_resume: bool = False
    """If true, a resume that goes on differently from its save gets a warning, and is not stopped.
    """
    keep_checkpoints: int = Field(default=2, ge=2, le=MAX_KEPT_CHECKPOINTS)
    """This many of the newest checkpoints stay stored, from 2 to 100."""
    nodes: int = Field(default=1, ge=1, le=MAX_NODES)
    """The command runs on this many nodes, each with `gpus`. A run can have up to 32.

    `submit` refuses more nodes than the queue can hold, and flags of `torchrun` that would keep the
    nodes apart: another `--nnodes`, a fixed `--node-rank`, a loopback address, `--standalone`
    without `--nnodes 1`, and any `--rdzv-backend` but `static`. c10d ignores the nodes' numbers,
    and hands out host names that other pods cannot resolve. `submit` does not look into shell
    scripts.
    """
    gpus: Annotated[list[str] | None, BeforeValidator(alternatives)] = None
    """The run gets these GPUs on each node. By default, it gets the queue's.

    - `2` means two GPUs of any of the queue's pools. After an eviction they can be of another
      model.
    - `T4:2` means two of that model, and `T4` one.
    - `[A100:1, H100:1]` means the first that has room. If no node comes in time, the run tries the
      next. Once it has trained, it keeps that choice until it is retried.
    - `0` means a whole node of a pool without GPUs.

    The run gets the same share of the node's cores, memory and disk as of its GPUs, and pays that
    share of its price.
    """
    image: Annotated[Text, AfterValidator(images.checked)] | None = None
    """The command runs in this image. By default, it runs in the queue's.

    The image needs `python3` 3.11 or later, with pip or the worker's libraries. It runs as user
    1000 with a read-only root, and its entry point is not used. It must be public or in the stack's
    `registry`, and `allowedImages` must admit it.

    `submit` asks the registry for the tag's digest, which every attempt then gets. For an Azure
    Container Registry it asks as you, so you need a role that can pull. `NAME@sha256:...` needs no
    question.

    If the image cannot be pulled for ten minutes, or four pods cannot start a worker in it, the run
    fails with the code `image-unusable`. So do the queue's other waiting runs with that image and
    `gpus`. If the image has already worked for an unfinished run, they wait instead.
    """
    hold_nodes: Annotated[float, BeforeValidator(times.duration)] = Field(
        default=3600, gt=0, le=86400
    )
    """A run of several nodes pays for this long for those that it has, while it waits for the rest.

    The time adds up over nodes that come and go. Keep it well above the time that a node takes to
    start, or the nodes will seldom be there together.
    """
    env: dict[VariableName, Text] = {}
    """The command gets these variables. They are stored as plain text, so put secrets in `secrets`.

    Here, and in a command that is a list, `$NAME`, `${NAME}`, `$(NAME)`, `${NAME:-default}` and
    `~/` are filled in from `env`, `secrets`, the worker and the image. A value stays one word, and
    nothing in it is run. `$$` is a dollar sign. A name that does not exist stays as typed, but one
    that begins with `SPOTWAKE_` fails the run. The script of `[bash, -c, ...]` is left to that
    shell. In `requirements` and in an input's URL, write `${NAME}`.
    """
    secrets: Annotated[list[VariableName], BeforeValidator(_listed)] = []
    """The command gets these of the stack's secrets as variables, and the log masks them.

    Masking covers a secret's escaped forms in Python, JSON, URLs, HTML, a shell and base64, a
    password or a path within it, and any twelve characters in a row of a part that looks generated.
    The files that the command writes are stored as they are, with any secret in them.
    """
    retries: int = Field(default=2, ge=0, le=100)
    """The run is tried again this many times after failures of its own. Evictions spend none.

    The first retry waits 10 s, and each later one twice as long, up to two minutes. A missing
    program, package or input is not retried.
    """
    max_unsaved_evictions: Annotated[int, BeforeValidator(_count_or_off)] = Field(default=20, ge=0)
    """The run fails after this many evictions in a row without a new checkpoint, or never with
    `off`.

    Evictions before the command starts count too.
    """
    max_runtime: Annotated[float | None, BeforeValidator(times.duration)] = Field(
        default=None, gt=0, allow_inf_nan=False
    )
    """The run may spend this long on a node over all attempts, such as `90m` or `1.5h`."""
    stall_timeout: Annotated[float, BeforeValidator(times.duration_or_off)] = Field(
        default=3600, ge=0, allow_inf_nan=False
    )
    """An attempt is stopped after this long without progress, or never with `off`.

    That applies if it prints and saves nothing, if the helper counts steps at under 1% of their
    best pace, or if its inputs come at under 100 kB/s. An attempt that prints but stores nothing
    new gets 24 times as long, and at least a day.
    """
    gpu_idle_timeout: Annotated[float, BeforeValidator(times.duration_or_off)] = Field(
        default=7200, ge=0, allow_inf_nan=False
    )
    """The run fails after this long in which none of its GPUs works, or never with `off`.

    The command gets two minutes to save. The time begins anew with each attempt's command, and
    whenever NVML reports a use of 1% or more. Holding memory is no work. A run whose GPUs NVML does
    not report is never stopped for this.
    """
    max_cost: Annotated[float | None, BeforeValidator(_dollars)] = Field(
        default=None, gt=0, allow_inf_nan=False
    )
    """The run may cost this many US dollars over all attempts, at the prices when it was submitted.
    """
    deadline: Annotated[float | AwareDatetime | None, BeforeValidator(times.deadline)] = None
    """The run moves to on-demand nodes if it needs them to finish by this time.

    Give a time from submission, such as `36h`, or a date and a time in any form that is not
    ambiguous, such as `31 Jan 2027 6pm UTC`. A time without a zone is in your own. `submit` refuses
    a deadline that is nearer than the run is long, and a queue without `onDemandPools`.
    """
    expected_runtime: Annotated[float | None, BeforeValidator(times.duration)] = Field(
        default=None, gt=0, le=times.LONGEST_PLAN_SECONDS
    )
    """A deadline is planned with this much training, until the run reports its own progress."""
    priority: Annotated[Priority, BeforeValidator(_priority)] = "normal"
    """Waiting runs start in the order `high`, `normal`, `low`. No run is stopped for another."""
    after: Annotated[
        list[Annotated[Text, AfterValidator(run_ids.run_id)]], BeforeValidator(_listed)
    ] = Field(default=[], max_length=2000)
    """These runs, up to 2,000, must succeed before this one starts.

    If one of them fails or is cancelled, this run fails too, and `retry` makes it wait again.
    """
    start_from: Annotated[Text, AfterValidator(run_ids.origin)] | None = None
    """The run goes on from the newest checkpoint of `RUN`, or from an older one with `RUN@NUMBER`.

    `submit --from` sets this key. The checkpoint is copied before `submit` returns, so the other
    run can then go on or be deleted. The new run's attempts, cost and limits start from nothing,
    and it does not get the files in the other's `SPOTWAKE_OUTPUT_DIR`.

    - If the other run saves so often that five checkpoints go before one is copied, cancel it
      first.
    - If it failed with no checkpoint but left files in its `outputs`, those are used, with a
      warning.
    - Files outside the new `outputs` are not restored, and nor are those that came with its `code`.
    - With other `nodes`, every node gets the files of all nodes. For several nodes, `submit`
      refuses a script's own files whose names hold a rank.

    `RUN` can be in any state. A copy that turns out to be damaged fails the new run before its
    command starts.
    """

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if (self.command is None) == (self.train_seconds is None):
            raise ValueError(
                "give either `command`, or `train_seconds` for the built-in workload, but not both"
            )
        if self.resume_args and not self.command:
            raise ValueError("`resume_args` are added to `command`, so give that too")
        if len(self.model_dump_json().encode()) > MAX_REQUEST_BYTES:
            raise ValueError("larger than 1 MiB; move the long values to a file in `code`")
        return self

    @model_validator(mode="after")
    def _keeps_inputs_apart(self) -> Self:
        for name in self.placed_inputs:
            path = PurePosixPath(name)
            for key, others in (("inputs", self.inputs.keys() - {name}), ("outputs", self.outputs)):
                for other in map(PurePosixPath, sorted(others)):
                    if path.is_relative_to(other) or other.is_relative_to(path):
                        raise ValueError(
                            f"the input {name} and `{other}` in `{key}` would hold each other's "
                            "files; give them paths apart"
                        )
        return self

    @property
    def placed_inputs(self) -> list[str]:
        """Return the names of the inputs that are also paths in the working folder."""
        return [name for name in self.inputs if "/" in name]
