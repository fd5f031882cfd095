"""This module moves downloaded files into a folder: all of them or none, and never outside it."""

import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

from spotwake.errors import SpotwakeError
from spotwake.model.formats.manifest import Manifest, StoredFile, StoredLink, decoded


class DamagedSnapshotError(SpotwakeError):
    """What is stored does not match its manifest, so no retry can help."""


def inside(folder: Path, name: str) -> Path:
    """Return where a stored file of this name goes, and refuse a name that leads outside."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise DamagedSnapshotError(f"{name!r} lies outside its folder")
    return folder / path


def files_that_count(manifest: Manifest) -> dict[int, StoredFile]:
    """Return the files by index, without those whose name a later entry has taken."""
    last = {file.name: index for index, file in enumerate(manifest.files)}
    taken = {entry.name for entry in [*(manifest.folders or []), *(manifest.links or [])]}
    return {
        index: manifest.files[index]
        for name, index in sorted(last.items(), key=lambda item: item[1])
        if name not in taken
        and not any(last.get(str(parent), -1) > index for parent in PurePosixPath(name).parents)
    }


def is_placed_as_a_link(file: StoredFile, on_a_node: bool) -> bool:
    """Return whether a stored link to a file is restored as a link, or else as the file's content.

    An absolute link leads nowhere on any machine but a node.
    """
    if file.target is None or sys.platform == "win32":
        return False
    return on_a_node or not decoded(file.target).startswith("/")


def place(manifest: Manifest, staged: Mapping[int, Path], folder: Path, aside: Path) -> None:
    """Move the staged files into the folder, and make its folders and links.

    A file that is not staged becomes a link. What is replaced goes to `aside`, and comes back if
    anything fails.
    """
    with ExitStack() as undo:
        placer = _Placer(folder, aside, undo)
        files = files_that_count(manifest)
        folders = [(entry, placer.folder(entry.name)) for entry in manifest.folders or []]
        for index, file in files.items():
            if index in staged:
                _set_metadata(staged[index], file.mode, file.modified_ns)
                placer.move(staged[index], file.name, file.same_as and decoded(file.same_as))
        links: list[StoredFile | StoredLink] = [
            file for index, file in files.items() if index not in staged
        ]
        if sys.platform != "win32":  # where making a link takes a privilege
            links += manifest.links or []
        for link in links:
            placer.link(link.name, decoded(link.target or ""), link.modified_ns)
        undo.pop_all()
    # Last and from the inside out, since adding to a folder changes its date and needs its mode.
    for entry, path in sorted(folders, key=lambda each: each[1], reverse=True):
        if path in placer.created:
            _set_metadata(path, entry.mode, entry.modified_ns)


class _Placer:
    """A placer makes files, folders and links, and registers in `undo` how to take each back."""

    def __init__(self, root: Path, aside: Path, undo: ExitStack) -> None:
        self._root = root
        self._aside = aside
        self._undo = undo
        self._placed: dict[str, Path] = {}
        self._checked = {root}
        self._moved_aside = 0
        self.created: set[Path] = set()

    def folder(self, name: str) -> Path:
        return self._make_folder(inside(self._root, name))

    def move(self, source: Path, name: str, same_as: str | None) -> None:
        path = self._make_room(name)
        source.replace(path)
        self._undo.callback(path.unlink, missing_ok=True)
        self._placed[name] = path
        # Only a file that this very call has placed can be linked to.
        if same_as in self._placed and same_as != name:
            with suppress(OSError):  # not every file system has hard links
                source.hardlink_to(self._placed[same_as or ""])
                source.replace(path)

    def link(self, name: str, target: str, modified_ns: int | None) -> None:
        path = self._make_room(name)
        path.symlink_to(target)
        self._undo.callback(path.unlink)
        if modified_ns is not None:
            os.utime(path, ns=(modified_ns, modified_ns), follow_symlinks=False)

    def _make_room(self, name: str) -> Path:
        path = inside(self._root, name)
        self._make_folder(path.parent)
        if path.is_dir() and not path.is_symlink():
            raise SpotwakeError(f"{path} is a folder, and a file of that name is stored.")
        self._move_aside(path)
        return path

    def _make_folder(self, path: Path) -> Path:
        if path not in self._checked:
            self._make_folder(path.parent)
            # Following a link here is how a write could leave the folder.
            if path.is_symlink() or (path.exists() and not path.is_dir()):
                if path not in self._placed.values():
                    raise SpotwakeError(f"{path} is not a folder, and one of that name is stored.")
                self._move_aside(path)
            if not path.exists():
                path.mkdir()
                self._undo.callback(path.rmdir)
                self.created.add(path)
            self._checked.add(path)
        return path

    def _move_aside(self, path: Path) -> None:
        if os.path.lexists(path):
            self._moved_aside += 1
            self._undo.callback(
                path.replace(self._aside / f"old-{self._moved_aside}").replace, path
            )


def _set_metadata(path: Path, mode: int | None, modified_ns: int | None) -> None:
    # Some mounted drives refuse both, and the content matters more.
    with suppress(PermissionError):
        if modified_ns is not None:
            os.utime(path, ns=(modified_ns, modified_ns))
        if mode is not None:
            path.chmod(mode & 0o777)
