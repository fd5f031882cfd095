"""This module chooses which files of a user's folder are uploaded."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from spotwake.errors import SpotwakeError

MAX_CODE_BYTES, MAX_CODE_FILES = 1024**3, 50_000
MAX_INPUT_BYTES, MAX_INPUT_FILES = 1024**4, 500_000

_GIT_IGNORE, _OUR_IGNORE = ".gitignore", ".spotwakeignore"
# These hold credentials. In .git, that is the remote's address.
_PRIVATE = GitIgnoreSpec.from_lines(
    [
        *(".git", ".env", ".env.*", "*.env", ".envrc"),
        *(".netrc", ".pypirc", ".git-credentials", ".ssh", ".aws", ".azure"),
    ]
)
_NEVER_CODE = _PRIVATE + GitIgnoreSpec.from_lines(["__pycache__", ".sandbox"])

Rules = list[tuple[Path, GitIgnoreSpec]]
"""Rules pair ignore patterns with the file that they come from. Later rules win."""


def code_files(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """Return the files to upload by name, and the names of what is left out."""
    if not folder.is_dir():
        raise SpotwakeError(f"code: there is no folder {folder}. Correct the path.")
    folder = folder.resolve()
    remedy = "List what the run does not need in .spotwakeignore, and pass data as `inputs`."
    selection = _Selection(folder)
    found = selection.walk(folder, _inherited_rules(folder))
    return _collect_within_limits(
        "code", folder, found, MAX_CODE_BYTES, MAX_CODE_FILES, remedy
    ), selection.left_out


def input_files(key: str, path: Path) -> tuple[dict[str, Path], list[str]]:
    """Return the files to upload by name, and the names of what is left out."""
    if not (path.is_dir() or path.is_file()):
        raise SpotwakeError(f"{key}: there is no file or folder {path}. Correct the path.")
    left_out: list[str] = []
    found = _all_files(path, path, left_out) if path.is_dir() else iter([path])
    root = path if path.is_dir() else path.parent
    remedy = "Put it in Blob Storage or S3, and give its URL."
    return _collect_within_limits(
        key, root, found, MAX_INPUT_BYTES, MAX_INPUT_FILES, remedy
    ), left_out


def _collect_within_limits(
    key: str, root: Path, found: Iterator[Path], max_bytes: int, max_files: int, remedy: str
) -> dict[str, Path]:
    files, size = {}, 0
    try:
        for path in found:
            name = path.relative_to(root).as_posix()
            name.encode()
            path.open("rb").close()
            files[name] = path
            size += path.stat().st_size
            if size > max_bytes or len(files) > max_files:
                raise SpotwakeError(
                    f"{key}: {root} holds more than {max_bytes // 1024**3:,} GiB or "
                    f"{max_files:,} files, reached at {name}. {remedy}"
                )
    except UnicodeEncodeError:
        raise SpotwakeError(f"{key}: the name {name!a} is not UTF-8. Rename it.") from None
    except OSError as error:
        raise SpotwakeError(f"{key}: cannot read {error.filename}: {error.strerror}.") from None
    if not files:
        raise SpotwakeError(f"{key}: {root} holds no file to upload. Check the path.")
    return files


def _all_files(folder: Path, root: Path, left_out: list[str]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        is_private = _PRIVATE.match_file(path.name)
        if why := "may hold credentials" if is_private else _why_not_uploadable(path):
            left_out.append(f"{path.relative_to(root).as_posix()} ({why})")
        elif path.is_dir():
            yield from _all_files(path, root, left_out)
        else:
            yield path


def _why_not_uploadable(path: Path) -> str | None:
    if path.is_symlink():
        target = Path(os.path.realpath(path))
        if not path.exists():
            return "a link to nothing"
        if any(parent.resolve() == target for parent in path.parents):
            return "a link to a folder above it"
    return None if path.is_dir() or path.is_file() else "not a plain file"


class _Selection:
    """A _Selection chooses the files of a `code` folder.

    As in git itself, .gitignore does not apply to files that git tracks.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._tracked = _tracked_by_git(root)
        self.left_out: list[str] = []

    def walk(self, folder: Path, rules: Rules, ignored: bool = False) -> Iterator[Path]:
        rules = [*rules, *_rules_in(folder)]
        for path in sorted(folder.iterdir()):
            source = _ignore_file_naming(path, rules)
            by_git = ignored or source == _GIT_IGNORE
            if (
                _is_never_code(path)
                or source == _OUR_IGNORE
                or (by_git and path not in self._tracked)
            ):
                if path.name not in (".git", "__pycache__"):
                    name = path.relative_to(self._root).as_posix()
                    self.left_out.append(f"{name}/" if path.is_dir() else name)
            elif why := _why_not_uploadable(path):
                self.left_out.append(f"{path.relative_to(self._root).as_posix()} ({why})")
            elif path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(self._root):
                raise SpotwakeError(
                    f"code: {path} is a link to outside the folder. Copy what it points at, pass "
                    "that as an input, or list the link in .spotwakeignore."
                )
            elif path.is_dir():
                yield from self.walk(path, rules, by_git)
            else:
                yield path


def _tracked_by_git(root: Path) -> set[Path]:
    """Return the tracked files with their folders, or nothing where there is no git."""
    try:
        names = subprocess.run(["git", "ls-files", "-z"], cwd=root, capture_output=True).stdout
    except OSError:
        return set()
    files = [root / os.fsdecode(name) for name in names.split(b"\0") if name]
    return {
        *files,
        *(parent for folder in {f.parent for f in files} for parent in [folder, *folder.parents]),
    }


def _is_never_code(path: Path) -> bool:
    is_an_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
    return _NEVER_CODE.match_file(path.name) or is_an_environment


def _ignore_file_naming(path: Path, rules: Rules) -> str | None:
    is_folder = path.is_dir()
    for file, spec in reversed(rules):
        name = path.relative_to(file.parent).as_posix()
        verdict = spec.check_file(f"{name}/" if is_folder else name).include
        if verdict is not None:
            return file.name if verdict else None
    return None


def _rules_in(folder: Path) -> Rules:
    rules = []
    for name in (_GIT_IGNORE, _OUR_IGNORE):
        if not (file := folder / name).is_file():
            continue
        data = file.read_bytes()
        lines = data.decode(json.detect_encoding(data), "replace").splitlines()
        try:
            rules.append((file, GitIgnoreSpec.from_lines(lines)))
        except ValueError as error:
            raise SpotwakeError(f"code: cannot read {file}: {error}. Correct it.") from None
    return rules


def _inherited_rules(folder: Path) -> Rules:
    """Return the enclosing repository's rules, unless they ignore the named folder itself."""
    above: Rules = []
    for parent in [folder, *folder.parents]:
        if parent != folder:
            above = _rules_in(parent) + above
        if (parent / ".git").exists():
            return [
                (file, spec)
                for file, spec in above
                if not spec.match_file(f"{folder.relative_to(file.parent).as_posix()}/")
            ]
    return []
