"""Which of the stored files are logs, and how much of each belongs to a save."""

import time
from collections import defaultdict

from spotwake_trainer.worker.saves.detection import file_kinds
from spotwake_trainer.worker.saves.detection.log_history import LogHistory
from spotwake_trainer.worker.saves.listing import Listing, Tree


class Logs:
    """A log is known by its name, by gaining lines, or by being text that stays open."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._histories: dict[str, LogHistory] = defaultdict(LogHistory)
        self._opened_at: dict[str, float] = {}
        self._held_open: set[str] = set()
        self._appended: set[str] = set()
        self._save_before_ns = self._save_ns = 0

    def is_log(self, name: str) -> bool:
        return name in self._held_open or name in self._appended or file_kinds.is_log(name)

    def note(self, entries: Listing) -> list[str]:
        """Remember each log's length. Return the files that have just shown themselves as logs."""
        found = []
        for name, entry in entries.items():
            if entry.kind != "file":
                continue
            if self.is_log(name):
                self._histories[name].note(entry)
            elif name.endswith((".txt", ".dat")):
                history = self._histories[name]
                before = history.latest
                history.note(entry)
                has_grown = before and before.inode == entry.inode and 0 < before.size < entry.size
                path = self._tree.path_of(name)
                if before and has_grown and file_kinds.has_more_lines(path, before.size):
                    found.append(name)
        self._appended.update(found)
        return found

    def note_open_files(self, written: set[str], seconds: float) -> None:
        """Take text that has been open for so many seconds as a log."""
        at = time.monotonic()
        self._opened_at = {name: self._opened_at.get(name, at) for name in written}
        for name, since in self._opened_at.items():
            named_like_a_save = file_kinds.is_weights(name) or file_kinds.is_temporary(name)
            is_held = at - since >= seconds and not named_like_a_save
            if is_held and file_kinds.is_text(self._tree.path_of(name)):
                self._held_open.add(name)

    def forget_closed_files(self) -> None:
        """One that is closed in mid-run was no log, but a file that took long to write."""
        if self._held_open:
            self._held_open &= self._tree.being_written()

    def cut(
        self, entries: Listing, save_ns: int, weights_ns: int, written: set[str], *, is_exact: bool
    ) -> tuple[Listing, list[str]]:
        """Return the entries with each log as it was at a save, and the doubts about their rows."""
        if save_ns != self._save_ns:
            self._save_before_ns, self._save_ns = self._save_ns, save_ns
        cut, doubts = dict(entries), []
        for name in filter(self.is_log, entries.keys() & self._histories.keys()):
            history = self._histories[name]
            is_table = name in self._appended or file_kinds.is_table(name)
            then, is_certain = history.at(save_ns, is_exact=is_exact)
            if not then:
                del cut[name]
            elif is_table and (name in written or then != entries[name]):
                size = file_kinds.length_of_whole_rows(self._tree.path_of(name), then.size)
                cut[name] = then._replace(size=size)
            else:
                cut[name] = then
            if not is_table:
                continue
            if name in written:
                why = "was open at the save"
            elif not then or (
                self._save_before_ns and history.trails(self._save_before_ns, save_ns)
            ):
                why = "gets its rows after each save"
            elif then != history.at(weights_ns, is_exact=is_exact)[0]:
                why = "went on after the weights were saved"
            elif not is_certain:
                why = "was growing quickly at the save"
            else:
                continue
            shown = self._tree.shown(name)
            doubts.append(f"{shown} {why}, so rows from around then may be missing or repeated")
        return cut, doubts
