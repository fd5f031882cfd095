"""This module pairs the files of two runs' outputs, and compares each pair."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from spotwake_ops.trial.comparing import clocks, contents, findings
from spotwake_ops.trial.comparing.contents import Columns, Content
from spotwake_ops.trial.comparing.findings import Finding

# Scripts name a new folder at each start: by a random id, a Unix time or Lightning's count.
_NEW_AT_EACH_START = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4,})+|[0-9a-f]{10,}(\.\d+)?|version_\d+")
# Of a run's folder in MLflow's file store, only the artifacts and the metrics are results.
_MLFLOWS_RECORDS = ("params", "tags", "inputs", "outputs", "datasets")


def compare(expected: Path, found: Path, ignored: Sequence[str] = ()) -> list[Finding]:
    """Return the findings for all files, without those whose file or place a pattern matches."""
    ours, theirs = (_files_in(folder, ignored) for folder in (expected, found))
    result, pairs = list[Finding](), _pairs(ours, theirs)
    for name, others in pairs:
        if others:
            found_here = _compare_file(expected / name, [found / each for each in others])
        else:
            whole = _compare_file(expected / name, [expected / name])
            has_tensors = any(each.kind == "tensor" for each in whole)
            found_here = [Finding("", "tensor" if has_tensors else "text", "is missing")]
        result += [replace(each, file=name) for each in found_here]
    paired = {other for _, others in pairs for other in others}
    for name in (each for each in theirs if each not in paired):
        result.append(Finding("", "addition", "is only in this run", file=name))
    return [each for each in result if not _matches(f"{each.file}:{each.place}", ignored)]


def _matches(name: str, patterns: Sequence[str]) -> bool:
    forms = ("{}", "*/{}", "{}/*", "*/{}/*")
    return any(fnmatchcase(name, form.format(p.rstrip("/"))) for p in patterns for form in forms)


def _files_in(folder: Path, ignored: Sequence[str]) -> list[str]:
    """Return the files' names, oldest first, without TensorBoard's, W&B's and MLflow's own files.

    Those files have timestamps and random ids in them, and each attempt adds to them.
    """
    files = []
    for parent, folders, names in os.walk(folder):
        if any(Path(parent).glob("*run-*/run-*.wandb")):
            folders.clear()
            continue
        if "meta.yaml" in names and _is_mlflows(Path(parent, "meta.yaml")):
            names.remove("meta.yaml")
            folders[:] = [name for name in folders if name not in _MLFLOWS_RECORDS]
        if Path(parent).name == "metrics" and _is_mlflows(Path(parent).with_name("meta.yaml")):
            names = [name for name in names if not clocks.names_a_time(name)]
            folders[:] = [name for name in folders if name != "system"]
        kept = (name for name in names if ".tfevents." not in name and name != "mlflow.db")
        files += [Path(parent, name) for name in kept]
    files.sort(key=lambda file: (file.lstat().st_mtime_ns, file))
    relative = (file.relative_to(folder).as_posix() for file in files)
    return [name for name in relative if not _matches(name, ignored)]


def _is_mlflows(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        return opened.readline(20).startswith((b"artifact_uri:", b"artifact_location:"))
    return False


def _steady_name(name: str) -> str:
    return _NEW_AT_EACH_START.sub("*", clocks.without_clock_times(name))


def _last_parts(count: int, name: str) -> str:
    """Return a name's depth and its end, which stay the same when a folder above is renamed."""
    parts = _steady_name(name).split("/")
    return f"{len(parts)} {'/'.join(parts[-count:])}"


def _pairs(ours: Sequence[str], theirs: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Pair each name in `ours` with its matches in `theirs`, which can have one per attempt."""
    pairs = dict[str, list[str]]()
    keys: list[Callable[[str], str]] = [_steady_name, str]
    keys += [partial(_last_parts, count) for count in (3, 2, 1)]
    for key in keys:
        taken = {name for others in pairs.values() for name in others}
        groups = defaultdict[str, tuple[list[str], list[str]]](lambda: ([], []))
        for name in (each for each in ours if each not in pairs):
            groups[key(name)][0].append(name)
        for name in (each for each in theirs if each not in taken):
            groups[key(name)][1].append(name)
        for names, others in groups.values():
            if len(names) == 1 and others:
                pairs[names[0]] = others
            elif len(names) == len(others) and not set(names) & set(others):
                pairs |= {name: [other] for name, other in zip(names, others, strict=True)}
    return [(name, pairs.get(name, [])) for name in sorted(ours)]


def _compare_file(expected: Path, found: Sequence[Path]) -> list[Finding]:
    """Compare a file with the newest of `found`, or with all of them joined if that is closer."""
    if expected.is_symlink() or found[-1].is_symlink():
        # A link may point out of the folder, so it is not followed.
        links = [
            _steady_name(str(f.readlink())) if f.is_symlink() else "" for f in (expected, found[-1])
        ]
        how = None if links[0] == links[1] else "links to another file"
        return [Finding("", "text", how)]
    ours = contents.read(expected)
    if filecmp.cmp(expected, found[-1], shallow=False):
        return findings.compare(ours, ours)
    parts = [contents.read(each) for each in found if not each.is_symlink()]
    results = [findings.compare(ours, each) for each in [*_joined(parts), parts[-1]]]
    return min(results, key=lambda result: sum(bool(each.difference) for each in result))


def _joined(parts: Sequence[Content]) -> Iterator[Content]:
    """Yield one log or table with the rows of all parts, if there are several of one kind."""
    tables = [each for each in parts if isinstance(each, Columns) and each.is_a_table]
    texts = [each for each in parts if isinstance(each, list)]
    if len(texts) == len(parts) > 1:
        yield [line for text in texts for line in text]
    elif len(tables) > 1:
        joined = Columns(is_a_table=True)
        for table in tables:
            for place, values in table.values.items():
                joined.values[place] += values
        yield joined
