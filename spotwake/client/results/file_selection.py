"""This module selects some of a snapshot's files, by patterns as in `.gitignore`."""

from collections.abc import Sequence

from pathspec import GitIgnoreSpec

from spotwake.errors import SpotwakeError
from spotwake.model.formats.manifest import Manifest
from spotwake.storage.snapshots import placing
from spotwake.validation import shortened, some_of

_NO_FILE = -1


def selected(manifest: Manifest, patterns: Sequence[str]) -> Manifest:
    """Return a manifest of only the files that match the patterns.

    A link becomes a copy of its target, since the target may not be among the selected files.
    """
    files = placing.files_that_count(manifest)
    names, chosen = [file.name for file in files.values()], set[str]()
    for pattern in patterns:
        if not (found := _matching(pattern, names)):
            stored = f"It has {some_of(sorted(names))}." if names else "It has no files."
            raise SpotwakeError(f"No stored file matches {shortened(pattern)!r}. {stored}")
        chosen |= found
    kept = {index: file for index, file in files.items() if file.name in chosen}
    new = {old: number for number, old in enumerate(kept)}
    # A piece can hold other files' bytes too, which are then passed over.
    pieces = [
        piece.model_copy(update={"spans": [(new.get(n, _NO_FILE), *at) for n, *at in piece.spans]})
        for piece in manifest.pieces
    ]
    plain = [file.model_copy(update={"target": None}) for file in kept.values()]
    return Manifest(files=plain, pieces=pieces)


def _matching(pattern: str, names: Sequence[str]) -> set[str]:
    # A name such as model[1].pt means that very file, before it is tried as a pattern.
    if (pattern := pattern.removeprefix("./")) in names:
        return {pattern}
    try:
        return set(map(str, GitIgnoreSpec.from_lines([pattern]).match_files(names)))
    except ValueError:
        return set()
