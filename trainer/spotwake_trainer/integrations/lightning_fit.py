"""This module resumes Lightning, under either of its package names.

Lightning's own way back into an epoch restores neither the generators nor the place in the data.
So `fit` starts as a new one does, and is put into the saved state just before it fetches a batch,
which is also the one point at which it is saved.
"""

import functools
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from spotwake_trainer.integrations import lightning_metrics, trainings, unsaved_state
from spotwake_trainer.integrations.lightning_reloads import Reloads
from spotwake_trainer.resumable.accumulation import Optimizers
from spotwake_trainer.resumable.data.data_position import DataPass
from spotwake_trainer.resumable.data.loaders import length_of
from spotwake_trainer.resumable.progress import Reporter, warn
from spotwake_trainer.resumable.random_state import random_state, set_random_state
from spotwake_trainer.resumable.saving.saver import State
from spotwake_trainer.resumable.sharded.detection import is_sharded

OLDEST, NEWEST = "2.2", "2.6"
_SHARDING = ("FSDP", "DeepSpeed", "ModelParallel")
_LEFT_OUT_BY_MODEL_CHECKPOINT = ("dirpath", "_last_global_step_saved", "_last_checkpoint_saved")
_last_fits = WeakKeyDictionary[Any, Reporter]()

# This runs on import, so that an unseeded split later in the script is the same in every attempt.
trainings.start_as_before()


class Resuming:
    """This class has the hooks of both packages' ResumeCallback. It holds no state between fits."""

    def __init__(
        self, *, folder: str | Path = "checkpoints", save_every_seconds: float | None = None
    ) -> None:
        self.folder, self.save_every_seconds = folder, save_every_seconds
        self._fit: _Fit | None = None

    def setup(self, trainer: Any, *_: Any, **__: Any) -> None:
        # This cannot wait, since `configure_optimizers` may begin the loader to learn its length.
        _track_each_pass(_package_of(trainer))

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if any(map(type(trainer.strategy).__name__.startswith, _SHARDING)) or is_sharded(module):
            warn("This Trainer is neither saved nor resumed by spotwake: its state is sharded")
        elif not (trainer.fast_dev_run or _only_tunes(trainer)):
            trainings.warn_if_untried("Lightning", _package_of(trainer).__version__, OLDEST, NEWEST)
            self._fit = _Fit(trainer, self.folder, self.save_every_seconds)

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
        trainer.callbacks.insert(0, ours := callback())
        try:
            return method(trainer, *args, **kwargs)
        finally:
            with suppress(ValueError):
                trainer.callbacks.remove(ours)

    return resuming


def _package_of(trainer: Any) -> ModuleType:
    return import_module(type(trainer.fit_loop).__module__.partition(".loops.")[0])


def _stable_part(folder: object, trainer: Any) -> str:
    """Return the part of a checkpoint folder's path that is the same in every attempt.

    A logger counts its version up in each attempt, or takes a new random id for it.
    """
    text = str(folder).partition("version_")[0]
    for logger in trainer.loggers[:1]:
        if re.fullmatch(r"[0-9a-z]{8}|[0-9a-f-]{32,}", version := str(logger.version)):
            text = text.partition(version)[0]
    return text


def _only_tunes(trainer: Any) -> bool:
    return any(getattr(each, "_early_exit", False) for each in trainer.callbacks)


@functools.cache
def _track_each_pass(package: ModuleType) -> None:
    """Patch Lightning's data fetcher so that it makes a DataPass just before each iterator.

    No hook runs at that moment, which is when a loader's order is drawn.
    """
    fetchers = import_module(f"{package.__name__}.loops.fetchers")
    begin = fetchers._DataFetcher.__iter__

    def tracking(fetcher: Any) -> Any:
        loaders, limits = fetcher.combined_loader.flattened, fetcher.combined_loader.limits
        is_endless = None in map(length_of, loaders) and math.inf in (limits or [math.inf])
        reads_ahead = is_endless and getattr(fetcher, "prefetch_batches", 0) > 0
        fetcher.spotwake_pass = DataPass(loaders, reads_ahead=reads_ahead)
        return begin(fetcher)

    fetchers._DataFetcher.__iter__ = tracking


class _Fit:
    """A _Fit saves and resumes one call of `Trainer.fit`."""

    def __init__(self, trainer: Any, folder: str | Path, every_seconds: float | None) -> None:
        self._trainer, self._module = trainer, trainer.lightning_module
        self._loop = trainer.fit_loop.epoch_loop
        numbers = {k: v for k, v in self._module.hparams.items() if isinstance(v, int | float)}
        folders = [getattr(each, "dirpath", None) for each in trainer.checkpoint_callbacks]
        settings = [trainer.max_epochs, trainer.max_steps, os.environ.get("PL_GLOBAL_SEED")]
        settings += [_stable_part(each, trainer) for each in folders]
        self.training = trainings.Training(
            [*settings, numbers, *unsaved_state.shapes_of(self._module)],
            shared_state=self._shared_state,
            own_state=self._own_state,
            best_files=self._best_files,
            folder=folder,
            every_seconds=every_seconds,
            before_leaving=self._flush_the_loggers,
        )
        self._saved = self.training.saved
        self._optimizers = Optimizers([], lambda: None)
        self._totals_to_add: State = {}
        self._data: DataPass | None = None
        self._reloads = Reloads(trainer)
        self._new_metrics = lightning_metrics.NewMetrics(trainer)
        self._loss: object = None
        self._step_under_way = 0
        if self._saved:
            # Callbacks are restored early, since some rebuild the optimizer's groups as a fit
            # starts.
            self._restore_callbacks(self._saved["shared"])

    def start(self) -> None:
        trainer = self._trainer
        self._optimizers = Optimizers(trainer.optimizers, lambda: None)
        if self._saved:
            self._reloads.repeat(self.training.own_saved["reload"])
            self._restore(self._saved["shared"], self.training.own_saved)
            if self.training.has_finished:
                trainer.should_stop, self._saved = True, None
                for callback in self._callbacks_called("StochasticWeightAveraging"):
                    # The callback sets this in its last epoch, and reads it as the fit ends.
                    callback._accumulate_grad_batches = trainer.accumulate_grad_batches
            else:  # the epoch is about to be counted as begun once more
                progress = trainer.fit_loop.epoch_progress
                for counts in (progress.total, progress.current):
                    counts.ready, counts.started = counts.ready - 1, counts.started - 1
        self._new_metrics.take()  # these were restored, or are an earlier fit's
        self._reloads.watch()
        self._loop.advance = functools.partial(self._advance, self._loop.advance)
        self.training.reporter.total_steps = _total_steps(trainer)
        self.training.listen()

    def note(self, batch: object) -> None:
        if self._data:
            self._data.note(batch)

    def after_a_batch(self, outputs: Any) -> None:
        self._optimizers.note_a_batch()
        lightning_metrics.add_totals(self._loop._results, self._totals_to_add)
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        # Lightning has divided the loss by the number of batches that are accumulated.
        if loss is not None and (share := self._trainer.accumulate_grad_batches) > 1:
            loss = loss * share
        self._loss = loss

    def finish(self) -> None:
        self._data = None
        if self.training.has_finished:
            unsaved_state.set_flags(self._owners(), self.training.own_saved["flags"])
        self._report()
        self.training.finish(self._trainer.global_step)

    def close(self) -> None:
        self._report()
        vars(self._loop).pop("advance", None)
        self._reloads.release()
        self._optimizers.release()
        self.training.close()

    def _report(self) -> None:
        """Report what the last batch has logged, with any validation and epoch's end after it."""
        metrics = self._new_metrics.take()
        if self._loss is not None:
            metrics["loss"], self._loss = self._loss, None
        self.training.reporter.note(metrics, max(self._trainer.global_step, self._step_under_way))

    def _advance(self, advance: Callable[[Any], None], fetcher: Any) -> None:
        if saved := self._saved:
            self._saved = None
            self._resume(saved["shared"], self.training.own_saved, fetcher)
            self._new_metrics.take()
        self._report()
        self._step_under_way = self._trainer.global_step + 1
        self._data = data = fetcher.spotwake_pass
        is_settled = not (self._loop.restarting or fetcher.done or self._totals_to_add)
        can_save = is_settled and data.can_be_saved and not self._optimizers.are_accumulating()
        self.training.between_steps(
            self._trainer.global_step, can_save=can_save, before_validation=self._validates_soon()
        )
        data.before_a_fetch()
        position = data.position
        advance(fetcher)
        data.position = position + 1  # also where no hook saw the batch
        self._totals_to_add.clear()

    def _validates_soon(self) -> bool:
        """Return whether a validation follows the optimizer's next step."""
        trainer, done = self._trainer, self._loop.batch_progress.current.completed
        if not trainer.enable_validation:
            return False
        every, group = (
            trainer.val_check_batch or trainer.num_training_batches,
            trainer.accumulate_grad_batches,
        )
        counted = done if trainer.check_val_every_n_epoch else self._loop.total_batch_idx + 1
        return bool(
            counted % every + group >= every or done + group >= trainer.num_training_batches
        )

    def _resume(self, shared: State, own: State, fetcher: Any) -> None:
        data = DataPass(fetcher.combined_loader.flattened, reads_ahead=own["reads_ahead"])

        def begin() -> Iterator[Any]:
            iter(fetcher)
            # The fetcher's own items also have an index and a loader's number.
            return (batch for batch, *_ in iter(fetcher.__next__, None))

        # The state is restored again, since the script's hooks have begun the epoch a second time.
        self._restore(shared, own)
        unsaved_state.set_flags(self._owners(), own["flags"])
        if self._callbacks_called("ModelPruning"):
            warn("ModelPruning saves no masks, so weights that it had pruned can grow back")
        data.resume(own["place"], begin, self.training.reporter)
        fetcher.spotwake_pass, fetcher.fetched = data, own["fetched"]
        self._totals_to_add = dict(own["totals"])

    def _model_checkpoints(self) -> list[Any]:
        return [each for each in self._trainer.checkpoint_callbacks if hasattr(each, "dirpath")]

    def _best_files(self) -> list[str]:
        return [
            path
            for each in self._model_checkpoints()
            for path in (each.best_model_path, each.last_model_path, *each.best_k_models)
        ]

    def _owners(self) -> list[object]:
        return [self._module, *filter(unsaved_state.is_the_scripts_own, self._trainer.callbacks)]

    def _callbacks_called(self, name: str) -> list[Any]:
        callbacks = self._trainer.callbacks
        return [each for each in callbacks if name in (k.__name__ for k in type(each).__mro__)]

    def _copies(self) -> dict[str, Any]:
        callbacks = filter(unsaved_state.is_the_scripts_own, self._trainer.callbacks)
        return unsaved_state.copies_of((c for c in callbacks if not c.state_dict()), self._module)

    def _flush_the_loggers(self) -> None:
        for logger in self._trainer.loggers:
            logger.save()

    def _shared_state(self) -> State:
        lightnings = self._trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        # The script makes its hyperparameters anew, and they can be objects that cannot be saved.
        for key in [key for key in lightnings if "hyper_parameters" in key or "hparams" in key]:
            del lightnings[key]
        lightnings["loops"]["fit_loop"]["state_dict"].pop("combined_loader", None)
        return {
            "lightning": lightnings,
            "copies": {key: each.state_dict() for key, each in self._copies().items()},
            "modes": unsaved_state.modes_of(self._module),
            "model_checkpoints": [
                {name: getattr(each, name, None) for name in _LEFT_OUT_BY_MODEL_CHECKPOINT}
                for each in self._model_checkpoints()
            ],
        }

    def _own_state(self) -> State:
        fetcher = self._trainer.fit_loop._data_fetcher
        return {
            "place": self._data and self._data.place(),
            "fetched": fetcher.fetched,
            "reads_ahead": bool(getattr(fetcher, "batches", None)),
            "random": random_state(),
            "totals": lightning_metrics.totals_of(self._loop._results),
            "metrics": lightning_metrics.metrics_of(self._trainer),
            "numbers": unsaved_state.numbers_of(self._owners()),
            "flags": unsaved_state.flags_of(self._owners()),
            "reload": self._reloads.last,
        }

    def _restore_callbacks(self, shared: State) -> None:
        # A ModelCheckpoint forgets its best models if its folder is not the saved one.
        for each, saved in zip(
            self._model_checkpoints(), shared["model_checkpoints"], strict=False
        ):
            vars(each).update(saved)
        self._with_the_connector(shared, "restore_callbacks")

    def _restore(self, shared: State, own: State) -> None:
        self._restore_callbacks(shared)
        steps = ("model", "datamodule", "precision_plugin_state", "optimizers_and_schedulers")
        self._with_the_connector(shared, *(f"restore_{step}" for step in steps))
        # This is repeated, since a callback that averages weights has put its average in the
        # model's place.
        self._restore_callbacks(shared)
        unsaved_state.load_copies(self._copies(), shared["copies"])
        unsaved_state.set_modes(self._module, shared["modes"])
        self._trainer.fit_loop.load_state_dict(shared["lightning"]["loops"]["fit_loop"])
        _clear_restart_flags(self._trainer.fit_loop)
        lightning_metrics.set_metrics(self._trainer, own["metrics"])
        unsaved_state.set_numbers(self._owners(), own["numbers"])
        set_random_state(own["random"])

    def _with_the_connector(self, shared: State, *methods: str) -> None:
        connector, saved = self._trainer._checkpoint_connector, dict(shared["lightning"])
        # Optimizers keep the tensors that they are given, and this may be done twice.
        if "restore_model" in methods:
            saved["optimizer_states"] = deepcopy(saved["optimizer_states"])
        theirs, connector._loaded_checkpoint = connector._loaded_checkpoint, saved
        for method in methods:
            getattr(connector, method)()
        connector._loaded_checkpoint = theirs


def _clear_restart_flags(loop: Any) -> None:
    """Turn off Lightning's own corrections for a restart, in this loop and those inside it."""
    for flag in ("_restarting", "_loaded_from_state_dict", "_resuming_from_checkpoint"):
        setattr(loop, flag, False)
    getattr(loop, "reset_restart_stage", lambda: None)()
    for inner in vars(loop).values():
        if hasattr(inner, "_restarting"):
            _clear_restart_flags(inner)


def _total_steps(trainer: Any) -> int | None:
    steps = trainer.estimated_stepping_batches
    return int(steps) if 0 < steps < math.inf else None
