"""This module preserves the files that pip has installed, until they are uploaded."""

import os
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from spotwake.errors import SpotwakeError
from spotwake_trainer.run_secrets import Secrets

_SEARCHED_AT_ONCE = 1024**2


def names_in(folder: Path) -> set[str]:
    """Return the files and links below a folder, as paths from it."""
    found = set()
    for parent, folders, files in os.walk(folder):
        above = f"{parent}/".removeprefix(f"{folder}/")
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found |= {above + name for name in [*files, *links]}
    return found


class HeldFiles:
    """`HeldFiles` keeps a hard link to each file, which outlasts what the command installs later.

    The links take next to no time or room.
    """

    def __init__(self, folder: Path, names: Iterable[str], aside: Path) -> None:
        self._folder, self._aside = folder, aside
        self._held: dict[str, tuple[Path, os.stat_result]] = {}
        self._has_bytecode = False
        aside.mkdir()
        for name in sorted(names):
            self._hold(name)

    def files(self) -> dict[str, Path]:
        """Return each name's file, or raise if the command has edited one in place.

        The first call adds the bytecode that the command's imports have left so far.
        """
        if not self._has_bytecode:
            self._has_bytecode = True
            for name, (_, status) in list(self._held.items()):
                if name.endswith(".py") and (bytecode := self._bytecode_of(name, status)):
                    self._hold(bytecode)
        for name, (link, status) in self._held.items():
            if _identity(link.lstat()) != _identity(status):
                raise SpotwakeError(f"the command has changed {name}")
        return {name: link for name, (link, _) in self._held.items()}

    def _hold(self, name: str) -> None:
        link = self._aside / str(len(self._held))
        os.link(self._folder / name, link, follow_symlinks=False)
        self._held[name] = link, link.lstat()

    def _bytecode_of(self, name: str, status: os.stat_result) -> str | None:
        source = Path(name)
        found = str(source.parent / f"__pycache__/{source.stem}.{sys.implementation.cache_tag}.pyc")
        try:
            is_current = (self._folder / found).stat().st_mtime_ns >= status.st_mtime_ns
            is_of_this_file = _identity((self._folder / name).lstat()) == _identity(status)
        except OSError:
            return None
        return found if is_current and is_of_this_file and found not in self._held else None


def require_no_secret(
    files: Iterable[tuple[str, Path]], secrets: Collection[str], check: Callable[[], None]
) -> None:
    """Raise if a file contains a secret, as a package's URL or a build's variables can."""
    known = Secrets(secrets)
    for name, path in files if secrets else ():
        check()
        if name.endswith("direct_url.json"):  # an address can have a secret of any length
            text = path.read_text("utf-8", "replace")
            has_one = known.masked(text) != text
        else:
            words = known.telling_words
            has_one = bool(words) and not path.is_symlink() and _has_any(path, words)
        if has_one:
            raise SpotwakeError(f"{name} has the value of a secret in it")


def _has_any(path: Path, words: list[bytes]) -> bool:
    overlap, text = max(map(len, words)), b""
    with path.open("rb") as file:
        while more := file.read(_SEARCHED_AT_ONCE):
            text = text[-overlap:] + more
            if any(word in text for word in words):
                return True
    return False


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
