"""Learning from a script's earlier saves which files belong to one save."""

import re
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from spotwake_trainer.worker.saves.detection.file_kinds import is_weights, may_be_a_report

_KEPT_WRITES = 2000
_REMEMBERED_SAVES = 4
# Files that were written further apart than this are not taken to be one save.
_LONGEST_GAP_SECONDS = 300
# A file that is written this often while no weights are, reports progress and is no save.
_CHATTY = 3
_NUMBER = re.compile(r"\d+(\.\d+)?(e-?\d+)?")
_PART = re.compile(r"(?i)rank|shard|part|-of-|rng_state|random_states|\.distcp$")
_COUNTER = re.compile(r"(?i)step|epoch|iter|ckpt[-_]?\d|checkpoint[-_]?\d|loss|acc")


@dataclass(frozen=True)
class Expectation:
    """What earlier saves say of the latest one."""

    is_familiar: bool
    """An earlier save had the file that was written last."""
    missing: list[str]
    """The shapes that came after that file in earlier saves, and have not come now."""
    seconds: float
    """The longest pause that those took."""
    began: float


class Pattern:
    """The order in which files were written. A new save begins when a file comes round again."""

    def __init__(self) -> None:
        self._writes: deque[tuple[str, float]] = deque(maxlen=_KEPT_WRITES)
        self._rewritten: set[str] = set()
        self._chatty: set[str] = set()
        self._weights: set[str] = set()
        self._expectation: Expectation | None = None
        self._since_weights: dict[str, int] | None = None

    def note(self, name: str, at: float, *, existed: bool) -> None:
        self._expectation = None
        if existed:
            self._rewritten.add(name)
        if is_weights(name):
            # Until weights have come round again, they may be a cache, and the text the real save.
            if existed or self._shape(name) in self._weights:
                self._since_weights = {}
            self._weights.add(self._shape(name))
        elif self._since_weights is not None and may_be_a_report(name):
            shape = self._shape(name)
            self._since_weights[shape] = self._since_weights.get(shape, 0) + 1
            if self._since_weights[shape] >= _CHATTY:
                self._chatty.add(shape)
        if not self.is_chatty(name):
            self._writes.append((name, at))

    def ignore(self, name: str) -> None:
        self._chatty.add(self._shape(name))
        self._expectation = None

    @property
    def saves_weights(self) -> bool:
        """Whether the script writes weights again and again."""
        return self._since_weights is not None

    def is_chatty(self, name: str) -> bool:
        return bool(self._chatty) and self._shape(name) in self._chatty

    def expectation(self) -> Expectation:
        self._expectation = self._expectation or self._work_it_out()
        return self._expectation

    def _work_it_out(self) -> Expectation:
        saves: list[dict[str, float]] = [{}]
        for name, at in self._writes:
            if not self.is_chatty(name):
                if (shape := self._shape(name)) in saves[-1]:
                    saves.append({})
                saves[-1][shape] = at
        *earlier, latest = (list(save.items()) for save in saves[-_REMEMBERED_SAVES - 1 :])
        written, familiar, missing, longest = dict(latest), False, dict[str, None](), 0.0
        for save in earlier:
            shapes = [shape for shape, _ in save]
            if latest[-1][0] not in shapes:
                continue
            familiar = True
            for (_, before), (shape, at) in pairwise(save[shapes.index(latest[-1][0]) :]):
                if at - before > _LONGEST_GAP_SECONDS:
                    break
                if shape not in written:
                    missing[shape], longest = None, max(longest, at - before)
        return Expectation(familiar, list(missing), longest, latest[0][1] if latest else 0)

    def _shape(self, name: str) -> str:
        """Replace the numbers that count saves with #. Those that count ranks or shards stay."""
        if name in self._rewritten:
            return name
        folder, slash, file = name.rpartition("/")
        in_a_numbered_folder = re.search(r"\d", re.sub(r"version_\d+", "", folder))
        names_a_part = _PART.search(file) or (in_a_numbered_folder and not _COUNTER.search(file))
        stem, dot, suffix = file.rpartition(".") if is_weights(file) else (file, "", "")
        file = file if names_a_part else _NUMBER.sub("#", stem) + dot + suffix
        return _NUMBER.sub("#", folder) + slash + file
