"""This module puts an input at the path in the working folder where a script expects it."""

import shutil
from pathlib import Path


def place(name: str, inputs: Path, work: Path) -> None:
    """Hard-link the input's files into `work`, which takes no disk and needs no symlinks.

    They join the code's files there, and take the place of any with the same names.
    """
    source, target = inputs / name, work / name
    files = list(source.iterdir())
    is_one_file = len(files) == 1 and files[0].is_file() and not name.endswith("/")
    if is_one_file and target.suffix and target.suffix == files[0].suffix:
        target.parent.mkdir(parents=True, exist_ok=True)
        _link(str(files[0]), str(target))
    else:
        shutil.copytree(source, target, symlinks=True, copy_function=_link, dirs_exist_ok=True)


def _link(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)
    Path(target).hardlink_to(source)
