"""This module imitates a pod's disk and variables, from a folder and this machine's settings."""

import os
import re
import site
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from spotwake import pod_environment
from spotwake.model.connection import Connection
from spotwake.model.request import Request

# Only variables that describe the machine are inherited, as an image's would be. Inheriting any
# other variable would hide that the request's `env` lacks it.
_MACHINE_VARIABLES = re.compile(
    r"(LD|CUDA|NVIDIA|NCCL|ROCR|HIP|CONDA|PYENV|PIP|LC|SSL_CERT)_\w+|(?i:\w+_proxy)|\w+_CA_BUNDLE|"
    r"(OMP|MKL)_NUM_THREADS|PYTHON(HOME|PATH|NOUSERSITE)|LANG|TZ|CC|CXX|CPATH|LIBRARY_PATH|"
    r"HF_ENDPOINT|HF_HUB_(DISABLE_\w+|\w+_TIMEOUT)"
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


def new_pods(folder: Path, container: Path, request: Request) -> list[dict[str, str]]:
    """Empty each node's disk, whose path is the same in each attempt, and return its variables."""
    return [_new_pod(folder, container, request, node) for node in range(request.nodes)]


def _new_pod(folder: Path, container: Path, request: Request, node: int) -> dict[str, str]:
    pod = folder / f"node-{node}"
    if pod.exists():
        # Unlike rmtree, its clean-up copes with folders that the command has made read-only.
        with TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as bin_:
            pod.rename(Path(bin_, "node"))
    (scratch := pod / "disk").mkdir(parents=True)
    platform = _NO_PLATFORM.model_copy(update={"container_url": f"file://{container}"})
    inherited = {
        name: value
        for name, value in os.environ.items()
        if _MACHINE_VARIABLES.fullmatch(name) or name in request.secrets
    }
    return {
        **_user_python_variables(),
        **inherited,
        **_network_and_gpu(node, request.nodes),
        "PATH": _prepended_to("PATH", Path(sys.executable).parent),
        "PYTHONPATH": _prepended_to("PYTHONPATH", _bundle(folder / "bundle")),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "USER": "spotwake",
        pod_environment.PLATFORM: platform.model_dump_json(),
        pod_environment.QUEUE: "local",
        pod_environment.LOCK_SECONDS: "0",
        pod_environment.ALLOW_CPU: "true",
        pod_environment.NODE: "local",
        pod_environment.POD: "local",
        pod_environment.SCRATCH: str(scratch),
        pod_environment.SECRETS_DIR: str(pod / "secrets"),
        pod_environment.SHARED_MEMORY_DIR: str(pod / "shm"),
        pod_environment.MEMORY_MIB: str(_NO_LIMIT_MIB),
        pod_environment.DISK_MIB: str(_NO_LIMIT_MIB),
    }


def _network_and_gpu(node: int, nodes: int) -> dict[str, str]:
    """Return the variables that let several nodes share this machine."""
    if nodes == 1:
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]
    gpus = gpus if visible is None else visible.split(",")
    return {
        pod_environment.POD_IP: "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        # NCCL refuses two ranks on one GPU, so with too few GPUs all nodes use the CPU.
        "CUDA_VISIBLE_DEVICES": gpus[node] if len(gpus) >= nodes else "",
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
