"""This module keeps what each of the helper's loops has changed in the script.

The code above `run.batches` runs again when an epoch is resumed. So a save also has the small
values and the generators as they were at the epoch's start, which that code gets first.
"""

from collections.abc import Callable, Mapping
from typing import Any

from spotwake_trainer.resumable.random_state import random_state, set_random_state
from spotwake_trainer.resumable.sharded.detection import is_sharded
from spotwake_trainer.resumable.state.changes import Changes, copied, outdated_by, unstored_in
from spotwake_trainer.resumable.state.ownership import is_immutable
from spotwake_trainer.resumable.state.watch import Watch


class ScriptState:
    """ScriptState has a Watch for the loop that is running, and the changes of earlier loops."""

    def __init__(
        self,
        objects: Mapping[str, object],
        run_state: Callable[[], dict[str, Any]],
        by_loop: dict[int, Changes],
        *,
        on_purpose: bool,
    ) -> None:
        self._objects, self._run_state, self._on_purpose = objects, run_state, on_purpose
        self._by_loop = by_loop
        self._loop = -1
        self._watch: Watch | None = None
        self.epoch_start: dict[str, Any] = {}

    def begin_a_loop(self, loop: int) -> None:
        elsewhere = [*self._objects.values(), self._run_state()]
        # FSDP swaps a module's weights as it gathers and frees them.
        is_whole = not any(map(is_sharded, self._objects.values()))
        self._watch = Watch(self._objects, elsewhere, self._in_run_state, with_structure=is_whole)
        self._loop = loop

    def begin_an_epoch(self, resumed: dict[str, Any]) -> None:
        """Record the state at an epoch's start, or restore it from `resumed` if that has one."""
        assert self._watch
        if not resumed:
            self.epoch_start = {
                "random": random_state(),
                "changes": self._watch.changes(small=True),
            }
            return
        self.epoch_start = resumed
        self._watch.put_back(
            resumed["changes"], on_purpose=self._on_purpose, last=False, larger=self._saved
        )
        if resumed["random"]:
            set_random_state(resumed["random"])

    def begin_the_batches(self, loop: int) -> None:
        if not self._watch:  # the script counts its epochs itself
            self.begin_a_loop(loop)
        assert self._watch
        self._watch.follow_the_stack()

    def end_the_batches(self) -> None:
        if self._watch:
            self._watch.leave_the_stack()

    def look_closely(self, *, is_the_last: bool) -> None:
        if self._watch:
            self._watch.look_closely(is_the_last=is_the_last)

    def put_back(self) -> None:
        if self._watch:
            self._watch.put_back(self._saved, on_purpose=self._on_purpose)

    def unstored(self) -> str:
        return unstored_in(self._saved)

    def keep_the_end(self) -> None:
        """Copy the changes of a loop that has ended, since each attempt runs the code below it."""
        if not self._watch:
            return
        self._watch.look_closely(is_the_last=True)
        changes = copied(self._watch.changes())
        earlier = {loop: outdated_by(each, changes) for loop, each in self._by_loop.items()}
        self._by_loop = earlier | {self._loop: changes}
        self.end_a_loop()

    def end_a_loop(self) -> None:
        self._watch, self.epoch_start = None, {}

    def changes(self) -> dict[int, Changes]:
        """Return each loop's changes. Those of the running loop have the script's own tensors."""
        if not self._watch:
            return self._by_loop
        self._by_loop.pop(self._loop, None)
        return self._by_loop | {self._loop: self._watch.changes()}

    @property
    def _saved(self) -> Changes:
        return self._by_loop.get(self._loop, {})

    def _in_run_state(self) -> dict[str, object]:
        values = {f"run.state[{key!r}]": each for key, each in self._run_state().items()}
        mutable = {name: each for name, each in values.items() if not is_immutable(type(each))}  # type: ignore[arg-type]
        return {"run.state": self._run_state(), **mutable}
