"""This module has the callback through which each call of `fit` is saved and resumed."""

import functools
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from spotwake_trainer.integrations.fit import passes
from spotwake_trainer.integrations.fit.resumer import Resumer
from spotwake_trainer.integrations.trainings import finding, frameworks
from spotwake_trainer.resumable.progress import Reporter

OLDEST, NEWEST = "2.2", "2.6"
_UNSAVEABLE_STRATEGIES = {
    "FSDPStrategy": "FSDPStrategy uses the first FSDP. Use ModelParallelStrategy and fully_shard",
    "DeepSpeedStrategy": "DeepSpeed has a form of state of its own. Use ModelParallelStrategy",
}
_last_fits = WeakKeyDictionary[Any, Reporter]()

finding.start_as_before()


class Resuming:
    """This class has the hooks of both packages' ResumeCallback. It holds no state between fits."""

    def __init__(
        self, *, folder: str | Path = "checkpoints", save_every_seconds: float | None = None
    ) -> None:
        self.folder, self.save_every_seconds = folder, save_every_seconds
        self._fit: Resumer | None = None

    def setup(self, trainer: Any, *_: Any, **__: Any) -> None:
        # This cannot wait, since `configure_optimizers` may begin the loader to learn its length.
        passes.track(_package_of(trainer))
        if trainer.state.fn == "fit" and not _only_tries(trainer):
            for kind in type(trainer.strategy).__mro__:
                if why := _UNSAVEABLE_STRATEGIES.get(kind.__name__):
                    frameworks.refuse(why)

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if not _only_tries(trainer):
            frameworks.warn_if_untried(
                "Lightning", _package_of(trainer).__version__, OLDEST, NEWEST
            )
            self._fit = Resumer(trainer, self.folder, self.save_every_seconds)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if self._fit:
            self._fit.start()

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
        if self._fit:
            self._fit.note(batch)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        if self._fit:
            self._fit.after_a_batch(outputs)

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        if self._fit:
            self._fit.training.reporter.note_other_work()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if self._fit:
            self._fit.finish()
            _last_fits[trainer] = self._fit.training.reporter

    def on_test_end(self, trainer: Any, module: Any) -> None:
        if trainer.state.fn != "fit" and (reporter := _last_fits.get(trainer)):
            reporter.note(trainer.callback_metrics, reporter.step)

    on_validation_end = on_test_end

    def teardown(self, *_: Any, **__: Any) -> None:
        if fit := self._fit:
            self._fit = None
            fit.close()

    on_exception = teardown


def resume_all_of(package: ModuleType, callback: type[Resuming]) -> None:
    for name in ("fit", "validate", "test"):
        setattr(package.Trainer, name, _with_a_callback(getattr(package.Trainer, name), callback))


def _with_a_callback(method: Callable[..., Any], callback: type[Resuming]) -> Callable[..., Any]:
    @functools.wraps(method)
    def resuming(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, Resuming) for each in trainer.callbacks):
            return method(trainer, *args, **kwargs)
        frameworks.adopt_the_caller(trainer)
        trainer.callbacks.insert(0, ours := callback())
        try:
            return method(trainer, *args, **kwargs)
        finally:
            with suppress(ValueError):
                trainer.callbacks.remove(ours)

    return resuming


def _package_of(trainer: Any) -> ModuleType:
    return import_module(type(trainer.fit_loop).__module__.partition(".loops.")[0])


def _only_tries(trainer: Any) -> bool:
    """Return whether this fit is a `fast_dev_run`, or a learning rate or batch size search."""
    tunes = any(getattr(each, "_early_exit", False) for each in trainer.callbacks)
    return bool(trainer.fast_dev_run or tunes)
