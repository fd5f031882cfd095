"""Which files of a user's folder are uploaded."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from spotwake.errors import SpotwakeError

MAX_CODE_BYTES, MAX_CODE_FILES = 1024**3, 50_000
MAX_INPUT_BYTES, MAX_INPUT_FILES = 1024**4, 500_000

_IGNORE_FILES = (".gitignore", ".spotwakeignore")
_NEVER_CODE = GitIgnoreSpec.from_lines(
    [".git", ".env", ".env.*", "*.env", ".envrc", "__pycache__", ".sandbox"]
)

Rules = list[tuple[Path, GitIgnoreSpec]]
"""Ignore patterns with the folder that they are relative to. Later ones win."""


def code_files(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise SpotwakeError(f"code: there is no folder {folder}. Correct the path.")
    folder = folder.resolve()
    remedy = "List what the run does not need in .spotwakeignore, and pass data as `inputs`."
    found = _walk(folder, _inherited_rules(folder), folder)
    return _within("code", folder, found, MAX_CODE_BYTES, MAX_CODE_FILES, remedy)


def input_files(key: str, path: Path) -> dict[str, Path]:
    if not (path.is_dir() or path.is_file()):
        raise SpotwakeError(f"{key}: there is no file or folder {path}. Correct the path.")
    found = _walk(path, None, path) if path.is_dir() else iter([path])
    root = path if path.is_dir() else path.parent
    remedy = "Put it in Blob Storage or S3, and give its URL."
    return _within(key, root, found, MAX_INPUT_BYTES, MAX_INPUT_FILES, remedy)


def _within(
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


def _walk(folder: Path, rules: Rules | None, root: Path) -> Iterator[Path]:
    """Yield the files that the rules leave in, or without rules all of them.

    Links are followed, but for code only within the root.
    """
    if rules is not None:
        rules = [*rules, *_rules_in(folder)]
    for path in sorted(folder.iterdir()):
        if rules is not None and _is_left_out(path, rules):
            continue
        if path.is_symlink():
            target = Path(os.path.realpath(path))
            if any(parent.resolve() == target for parent in path.parents):
                continue
            if rules is not None and not target.is_relative_to(root):
                raise SpotwakeError(
                    f"code: {path} is a link to outside the folder. Copy what it points at, pass "
                    "that as an input, or list the link in .spotwakeignore."
                )
        if path.is_dir():
            yield from _walk(path, rules, root)
        elif path.is_file():
            yield path


def _is_left_out(path: Path, rules: Rules) -> bool:
    is_folder = path.is_dir()
    if _NEVER_CODE.match_file(path.name):
        return True
    if is_folder and ((path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()):
        return True
    for base, spec in reversed(rules):
        name = path.relative_to(base).as_posix()
        verdict = spec.check_file(f"{name}/" if is_folder else name).include
        if verdict is not None:
            return verdict
    return False


def _rules_in(folder: Path) -> Rules:
    rules = []
    for name in _IGNORE_FILES:
        if not (file := folder / name).is_file():
            continue
        data = file.read_bytes()
        lines = data.decode(json.detect_encoding(data), "replace").splitlines()
        try:
            rules.append((folder, GitIgnoreSpec.from_lines(lines)))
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
                (base, spec)
                for base, spec in above
                if not spec.match_file(f"{folder.relative_to(base).as_posix()}/")
            ]
    return []
