"""The files that pip has installed, held as they are until there is time to store them."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from spotwake.errors import SpotwakeError

# A shorter value would turn up in some package by chance.
_SHORTEST_TELLING_SECRET = 8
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
    """Hard links take next to no time or room, and outlast whatever the command installs later."""

    def __init__(self, folder: Path, names: Iterable[str], aside: Path) -> None:
        self._folder, self._aside = folder, aside
        self._statuses = {name: (folder / name).lstat() for name in sorted(names)}
        aside.mkdir()
        for number, name in enumerate(self._statuses):
            os.link(folder / name, aside / str(number), follow_symlinks=False)

    def each(self) -> Iterator[tuple[str, Path]]:
        """Yield each name and its file, and the bytecode that the command's imports have left."""
        for number, (name, status) in enumerate(self._statuses.items()):
            held = self._aside / str(number)
            _require_unchanged(name, held, status)
            yield name, held
            _require_unchanged(name, held, status)  # now that it has been read
            if name.endswith(".py") and (bytecode := self._bytecode_of(name, status)):
                yield bytecode, self._folder / bytecode

    def _bytecode_of(self, name: str, status: os.stat_result) -> str | None:
        source = Path(name)
        found = str(source.parent / f"__pycache__/{source.stem}.{sys.implementation.cache_tag}.pyc")
        try:
            is_current = (self._folder / found).stat().st_mtime_ns >= status.st_mtime_ns
            is_of_this_file = _identity((self._folder / name).lstat()) == _identity(status)
        except OSError:
            return None
        return found if is_current and is_of_this_file and found not in self._statuses else None


def require_no_secret(
    files: Iterable[tuple[str, Path]], secrets: Collection[str], check: Callable[[], None]
) -> None:
    """pip notes a package's URL, and a build can write down any variable."""
    values = {secret.strip() for secret in secrets}
    # pip and git write an address down in parts.
    for address in [value for value in values if "://" in value]:
        values |= {*re.findall(r"://(?:[^/@]*:)?([^/:@]+)@", address)}
        values.add(address.partition("?")[2].partition("#")[0])
    values.discard("")
    for name, path in files if values else ():
        check()
        shortest = 1 if name.endswith("direct_url.json") else _SHORTEST_TELLING_SECRET
        words = {form for v in values if len(v) >= shortest for form in (v, quote(v, safe=""))}
        if words and not path.is_symlink() and _has_any(path, [word.encode() for word in words]):
            raise SpotwakeError(f"{name} has the value of a secret in it")


def _has_any(path: Path, words: list[bytes]) -> bool:
    overlap, text = max(map(len, words)), b""
    with path.open("rb") as file:
        while more := file.read(_SEARCHED_AT_ONCE):
            text = text[-overlap:] + more
            if any(word in text for word in words):
                return True
    return False


def _require_unchanged(name: str, file: Path, status: os.stat_result) -> None:
    if _identity(file.lstat()) != _identity(status):
        raise SpotwakeError(f"the command has changed {name}")


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
