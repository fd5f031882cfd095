"""A sharded checkpoint has a file for each rank, and appears only once all of them are written.

The ranks write in the background and never wait for one another, since a notice can reach one rank
in a long validation while another is blocked in a collective. On several nodes, each node has the
files of its own ranks, and the worker puts them together.
"""

import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch

from spotwake_trainer.protocol import PARTIAL_SUFFIX
from spotwake_trainer.resumable.checking.reading import Pending
from spotwake_trainer.resumable.nodes import Node
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.saving.saver import Saver, State, load

_POLL_SECONDS = 0.2


def read_parts(folder: Path, count: int) -> list[State]:
    files = [folder / _part_name(rank) for rank in range(count)]
    if missing := [file.name for file in files if not file.exists()]:
        raise ValueError(
            f"{folder} lacks {', '.join(missing)}. Copy a sharded checkpoint with its whole folder."
        )
    return list(map(load, files))


class PartsSaver(Saver):
    """A PartsSaver writes one rank's file of a sharded checkpoint.

    The state that it is given has the rank's `part`, the name of the `folder` for all ranks' parts,
    and on rank 0 the `head`, which becomes the checkpoint file.
    """

    def __init__(
        self, folder: Path, ranks: Ranks, node: Node, when_written: Callable[[], None] | None = None
    ) -> None:
        super().__init__(folder, node.number, when_written)
        self._ranks, self._local_ranks = ranks, node.ranks
        self._require_a_shared_folder()

    def stage(self, state: State, name: str, taken: float, probe: Pending | None = None) -> None:
        super().stage(state, name, taken, probe)
        begun = self._unfinished(state)
        threading.Thread(
            target=self._write_when_another_rank_does, args=(self._staged, begun), daemon=True
        ).start()

    def _write_when_another_rank_does(self, staged: object, begun: Path) -> None:
        """Write this rank's spare copy as soon as another rank begins to write its own.

        This runs in a thread, since a rank that is blocked in a collective runs no signal handler.
        """
        while staged and self._staged is staged:
            if begun.exists():
                self.write()
            time.sleep(_POLL_SECONDS)

    def _store(self, state: State, name: str, taken: float) -> None:
        unfinished = self._unfinished(state)
        unfinished.mkdir(exist_ok=True)
        if state["head"]:
            torch.save(state["head"], unfinished / name)
        own = _part_name(self._ranks.own)
        self._save(state["part"], written := unfinished / f"{own}{PARTIAL_SUFFIX}", taken)
        if state["head"]:
            self._add_the_probe(unfinished / name, taken)
        written.replace(unfinished / own)
        if not all((unfinished / _part_name(rank)).exists() for rank in self._local_ranks):
            return
        try:
            whole = unfinished.rename(self.folder / state["folder"])
        except FileNotFoundError:  # another rank finished at the same moment
            return
        self._end_the_save(name, taken, whole / name if 0 in self._local_ranks else None, whole)

    def _unfinished(self, state: State) -> Path:
        return self.folder / f"{state['folder']}{PARTIAL_SUFFIX}"

    def _require_a_shared_folder(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=PARTIAL_SUFFIX) as own:
            names = self._ranks.gather(Path(own.name).name)
            files = [self.folder / names[rank] for rank in self._local_ranks]
            (lacks_one,) = self._ranks.largest(not all(map(Path.exists, files)))
        if lacks_one:
            raise ValueError(
                f"The ranks of a sharded model must all save to one folder, and {self.folder} is "
                "not the same for all. Give each the same `folder`, on a disk that they share."
            )


def _part_name(rank: int) -> str:
    return f"rank-{rank}.pt"
