"""This module installs the hook in each Python that the command starts, and detects Trainers."""

import ast
import itertools
import os
import shlex
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path

from spotwake.model import trainer_use
from spotwake.model.request import Request
from spotwake.model.run import Run
from spotwake_trainer.worker.process.command import bundle_path

# After the hook, this module runs the image's own `sitecustomize`, which it would otherwise hide.
_SITECUSTOMIZE = """\
import os, sys
import spotwake_hook
ours = sys.modules.pop("sitecustomize")
sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = ours
"""
_LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed", "trl")
_WRAPPER = """\
#!/bin/sh
PYTHONPATH={hook}${{PYTHONPATH:+:$PYTHONPATH}}:{bundle}
export PYTHONPATH
exec {program} "$@"
"""
_SEARCHED_FILES, _SEARCHED_BYTES = 2000, 200_000


def with_the_hook(
    folder: Path, packages: Path | None, environment: Mapping[str, str], *, resumes: bool
) -> dict[str, str]:
    """Write the hook into the folder, and return the environment in which Python finds it.

    In the overlay's `packages` it is also found by a command that sets PYTHONPATH itself. With
    `resumes`, the hook also does what `resume: auto` asks for.
    """
    source = resources.files("spotwake_trainer").joinpath("integrations/hook.py").read_text()
    source += f"\ninstall({bundle_path()!r}, {resumes})\n"
    folder.mkdir()
    for place in filter(None, [folder, packages]):
        (place / "spotwake_hook.py").write_text(source)
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    if packages:
        (packages / "spotwake_hook.pth").write_text("import spotwake_hook\n")
    rest = environment.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    return {
        # Sets of strings then iterate in one order, also in a run that reads this one's model.
        "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"),
        **environment,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), rest])),
    }


def keeping_the_hook(
    folder: Path, request: Request, work: Path, environment: Mapping[str, str]
) -> dict[str, str]:
    """Return an environment in which `PYTHONPATH=src python3 train.py` still finds the hook.

    If the command or a shell script sets that variable, the usual launchers get wrappers that add
    the hook's `folder` again.
    """
    texts = itertools.chain([str(request.command).encode()], _sources(work, "*.sh"))
    if not any(b"PYTHONPATH=" in text for text in texts):
        return dict(environment)
    path = environment.get("PATH", os.environ.get("PATH", os.defpath))
    (wrappers := folder / "bin").mkdir()
    for name in _LAUNCHERS:
        if program := shutil.which(name, path=path):
            paths = {"hook": str(folder), "bundle": bundle_path(), "program": program}
            quoted = {key: shlex.quote(value) for key, value in paths.items()}
            (wrappers / name).write_text(_WRAPPER.format(**quoted))
            (wrappers / name).chmod(0o755)
    return {**environment, "PATH": f"{wrappers}{os.pathsep}{path}"}


def seed_of(run: Run) -> str:
    """Return the number from which the hook derives the seeds of the run's unseeded generators."""
    return str(zlib.crc32(f"{run.id} {run.submitted.timestamp()}".encode()))


def seems_to_use_a_trainer(request: Request, work: Path) -> bool:
    """Return whether the command, or any file of the code, names a framework's trainer."""
    if trainer_use.runs_a_trainers_tool(request):
        return True
    for source in _sources(work, "*.py"):
        with suppress(SyntaxError, ValueError, RecursionError):
            is_worth_parsing = any(each.encode() in source for each in trainer_use.TRAINERS)
            if is_worth_parsing and trainer_use.names_a_trainer(ast.parse(source)):
                return True
    return False


def _sources(work: Path, pattern: str) -> Iterator[bytes]:
    for file in itertools.islice(work.rglob(pattern), _SEARCHED_FILES):
        with suppress(OSError):
            if file.is_file() and file.stat().st_size <= _SEARCHED_BYTES:
                yield file.read_bytes()
