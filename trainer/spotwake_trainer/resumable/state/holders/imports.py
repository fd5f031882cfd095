"""This holder follows the script's modules that are first imported after training has begun."""

import functools
import importlib
import sys
import types
import weakref
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

from spotwake_trainer.resumable.random_state import RandomState, random_state, set_random_state
from spotwake_trainer.resumable.state import ownership
from spotwake_trainer.resumable.state.holders.base import WHOLE, Holder

_listening = weakref.WeakSet["Imports"]()


class Imports(Holder):
    """Imports maps each module imported during training to the random state before its import.

    A resume imports those modules in the same way, so that their globals begin as they first did.
    """

    value: dict[str, RandomState]

    def __init__(self, enter: Callable[[dict[str, Any]], None]) -> None:
        """The method `enter` is given each late module's globals as soon as it has run."""
        super().__init__({})
        self.enter = weakref.WeakMethod(enter)
        _listening.add(self)
        _follow_imports()

    def has_changed(self) -> bool:
        return bool(self.value)

    def changes(self) -> dict[Any, Any]:
        return {WHOLE: {name: each for name, each in self.value.items() if name in sys.modules}}

    def put_back(self, key: Any, value: Any) -> None:
        now = random_state()
        try:
            for name, generators in value.items():
                set_random_state(generators)
                importlib.import_module(name)
        finally:
            set_random_state(now)


@functools.cache
def _follow_imports() -> None:
    run = SourceFileLoader.exec_module

    def run_and_enter(loader: SourceFileLoader, module: types.ModuleType) -> None:
        name = module.__name__
        is_ours = sys.modules.get(name) is module and ownership.is_the_scripts(name)
        for each in (listening := list(_listening) if is_ours else []):
            each.value[name] = random_state()
        run(loader, module)
        for enter in filter(None, [each.enter() for each in listening]):
            enter(vars(module))

    SourceFileLoader.exec_module = run_and_enter  # type: ignore[assignment]
