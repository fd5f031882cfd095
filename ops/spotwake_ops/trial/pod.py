"""Imitate a pod's disk and variables for the worker, from a folder and this machine's settings."""

import os
import re
import site
import sys
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from spotwake import pod_environment
from spotwake.model.connection import Connection

# Only variables that describe the machine are inherited, as an image's would be. Inheriting any
# other variable would hide that the request's `env` lacks it.
_MACHINE_VARIABLES = re.compile(
    r"(LD|CUDA|NVIDIA|NCCL|ROCR|HIP|CONDA|PYENV|PIP|LC|SSL_CERT)_\w+|(?i:\w+_proxy)|\w+_CA_BUNDLE|"
    r"(OMP|MKL)_NUM_THREADS|PYTHON(HOME|PATH|NOUSERSITE)|LANG|TZ|CC|CXX|CPATH|LIBRARY_PATH"
)
_NO_LIMIT_MIB = 2**40
_NO_PLATFORM = Connection.model_validate(
    {
        "service_bus": {"host": ""},
        "service_bus_id": "",
        "queues": {"local": {"pools": [], "gpus": 1}},
        "pools": {},
        "container_url": "",
        "cluster": dict.fromkeys(
            ("resource_manager", "id", "namespace", "plugin_namespace", "location"), ""
        ),
    }
)


def new_pod(folder: Path, secrets: Collection[str]) -> dict[str, str]:
    """Empty the pod's disk, whose path is the same in each attempt, and return its variables."""
    scratch = folder / "node"
    if scratch.exists():
        # Unlike rmtree, its clean-up copes with folders that the command has made read-only.
        with TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as bin_:
            scratch.rename(Path(bin_, "node"))
    scratch.mkdir()
    inherited = {
        name: value
        for name, value in os.environ.items()
        if _MACHINE_VARIABLES.fullmatch(name) or name in secrets
    }
    return {
        **_user_python_variables(),
        **inherited,
        "PATH": _prepended_to("PATH", Path(sys.executable).parent),
        "PYTHONPATH": _prepended_to("PYTHONPATH", _bundle(folder / "bundle")),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "USER": "spotwake",
        pod_environment.PLATFORM: _NO_PLATFORM.model_dump_json(),
        pod_environment.QUEUE: "local",
        pod_environment.LOCK_SECONDS: "0",
        pod_environment.ALLOW_CPU: "true",
        pod_environment.NODE: "local",
        pod_environment.POD: "local",
        pod_environment.SCRATCH: str(scratch),
        pod_environment.SECRETS_DIR: str(folder / "secrets"),
        pod_environment.SHARED_MEMORY_DIR: str(folder / "shm"),
        pod_environment.MEMORY_MIB: str(_NO_LIMIT_MIB),
        pod_environment.DISK_MIB: str(_NO_LIMIT_MIB),
    }


def _prepended_to(name: str, first: Path) -> str:
    return os.pathsep.join(filter(None, [str(first), os.environ.get(name)]))


def _bundle(folder: Path) -> Path:
    """Link the worker's packages into a folder of their own.

    The worker puts their folder first on the command's path, where site-packages would hide the
    request's `requirements`.
    """
    if not folder.exists():
        folder.mkdir()
        for package in ("spotwake", "spotwake_trainer"):
            spec = find_spec(package)
            assert spec and spec.origin
            (folder / package).symlink_to(Path(spec.origin).parent)
    return folder


def _user_python_variables() -> dict[str, str]:
    """Return the variables that point at the user's own packages and pip settings.

    The command has another $HOME, and must still find what `pip install --user` installed, and
    pip's index.
    """
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = (settings / "pip/pip.conf", Path.home() / ".pip/pip.conf")
    kept = {"PYTHONUSERBASE": site.getuserbase()}
    if file := next(filter(Path.is_file, files), None):
        kept["PIP_CONFIG_FILE"] = str(file)
    return kept
