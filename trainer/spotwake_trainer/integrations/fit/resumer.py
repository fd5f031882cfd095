"""This module saves and resumes one call of Lightning's `fit`.

Lightning's own mid-epoch resume restores neither the generators nor the position in the data. So
`fit` starts as a new one does, and is put into the saved state just before it fetches a batch,
which is also the one point at which it is saved.
"""

import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from spotwake_trainer.integrations.fit import metrics, passes
from spotwake_trainer.integrations.fit.state import FitsState, released_name_of, start_of
from spotwake_trainer.integrations.trainings.saved import Saved
from spotwake_trainer.integrations.trainings.training import Training
from spotwake_trainer.resumable.accumulation import Optimizers
from spotwake_trainer.resumable.data.data_position import DataPass
from spotwake_trainer.resumable.saving.saver import State


class Resumer:
    """A Resumer saves and resumes one call of `Trainer.fit`."""

    def __init__(self, trainer: Any, folder: str | Path, every_seconds: float | None) -> None:
        self._trainer, self._loop = trainer, trainer.fit_loop.epoch_loop
        self._state = FitsState(trainer)
        self.training = Training(
            start_of(trainer),
            self._state,
            released_name=released_name_of(trainer),
            folder=folder,
            every_seconds=every_seconds,
        )
        self._pending = self.training.saved
        """This is the save to resume from. It becomes None once it has been restored."""
        self._is_watching = self._keeps_its_place = False
        self._optimizers, self._followed = Optimizers([]), list[object]()
        self._totals_to_add: State = {}
        self._new_metrics = metrics.NewMetrics(trainer)
        self._loss: object = None
        self._step_under_way = 0
        passes.listeners.append(self._before_a_pass)
        if saved := self._pending:
            # Callbacks come first, since some rebuild the optimizer's groups as a fit starts.
            self._state.restore_callbacks(saved, saved.unassembled)

    def start(self) -> None:
        trainer, training = self._trainer, self.training
        if not self._is_watching:  # `configure_optimizers` has begun the pass
            self._before_a_pass(trainer.fit_loop._data_fetcher)
        if self._pending:
            self._restore_at_the_start(self._pending)
        self._new_metrics.take()  # these were restored, or are an earlier fit's
        self._state.reloads.watch()
        self._loop.advance = functools.partial(self._advance, self._loop.advance)
        training.reporter.total_steps = _total_steps(trainer)
        training.listen()

    def note(self, batch: object) -> None:
        if self._state.data:
            self._state.data.note(batch)
            self.training.probe.note_batch(batch)

    def after_a_batch(self, outputs: Any) -> None:
        self._optimizers.note_a_batch()
        metrics.add_totals(self._loop._results, self._totals_to_add)
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        # Lightning has divided the loss by the number of batches that are accumulated.
        if loss is not None and (share := self._trainer.accumulate_grad_batches) > 1:
            loss = loss * share
        self._loss = loss

    def finish(self) -> None:
        self._state.data = None
        if saved := self._pending:  # no step was left, and the script's hooks have begun once more
            self._state.restore(self.training, saved)
            self.training.script.put_back(saved)
            self._new_metrics.take()
        self._report()
        self.training.finish(self._trainer.global_step)

    def close(self) -> None:
        self._report()
        passes.listeners.remove(self._before_a_pass)
        vars(self._loop).pop("advance", None)
        self._state.reloads.release()
        self._optimizers.release()
        self.training.close()

    def _before_a_pass(self, fetcher: Any) -> None:
        # The learning rate finder makes passes of its own, with other callbacks than ours.
        is_ours = self._state.callbacks_called("Resuming")
        if is_ours and fetcher is self._trainer.fit_loop._data_fetcher:
            if not self._is_watching:  # only now do the loaders exist
                self._state.watch_with(self.training)
                self._is_watching = True
            self.training.script.note_the_epochs_start()

    def _restore_at_the_start(self, saved: Saved) -> None:
        trainer, training, own = self._trainer, self.training, saved.own
        self._keeps_its_place = saved.keeps_its_place(self._state.layout())
        self._state.reloads.repeat(own["reload"])
        self._state.restore(training, saved)
        if self._keeps_its_place:
            training.script.put_back_the_epochs_start(saved)
        else:
            training.script.put_back(saved, last=False)
        if saved.has_finished:
            trainer.should_stop = True
            for callback in self._state.callbacks_called("StochasticWeightAveraging"):
                # The callback sets this in its last epoch, and reads it as the fit ends.
                callback._accumulate_grad_batches = trainer.accumulate_grad_batches
        elif own["place"]:  # the epoch is about to be counted as begun once more
            progress = trainer.fit_loop.epoch_progress
            for counts in (progress.total, progress.current):
                counts.ready, counts.started = counts.ready - 1, counts.started - 1

    def _report(self) -> None:
        """Report what the last batch has logged, with any validation and epoch's end after it."""
        found = self._new_metrics.take()
        if self._loss is not None:
            found["loss"], self._loss = self._loss, None
        self.training.reporter.note(found, max(self._trainer.global_step, self._step_under_way))

    def _advance(self, advance: Callable[[Any], None], fetcher: Any) -> None:
        if saved := self._pending:
            self._pending = None
            self._resume(saved, fetcher)
            self._new_metrics.take()
        elif not (fetcher.spotwake_pass.position or _has_begun_to_read(fetcher)):
            self.training.script.note_the_epochs_start()  # as the script's hooks have left it
        if self._followed != self._trainer.optimizers:  # as after `setup_optimizers`
            self._optimizers.release()
            self._followed = list(self._trainer.optimizers)
            self._optimizers = Optimizers(self._followed)
        self._report()
        self._step_under_way = self._trainer.global_step + 1
        self._state.data = data = fetcher.spotwake_pass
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

    def _resume(self, saved: Saved, fetcher: Any) -> None:
        training, own = self.training, saved.own
        if not self._keeps_its_place:  # an epoch begins, from the state that was restored for it
            if own["place"]:
                training.script.put_back(saved)
            return
        data = DataPass(fetcher.combined_loader.flattened, reads_ahead=own["reads_ahead"])

        def begin() -> Iterator[Any]:
            with mock.patch.object(passes, "listeners", []):
                iter(fetcher)
            # The fetcher's own items also have an index and a loader's number.
            return (batch for batch, *_ in iter(fetcher.__next__, None))

        # The state is restored again, since the script's hooks have begun the epoch a second time.
        self._state.restore(training, saved)
        training.resume_the_data(saved, data, begin)
        fetcher.spotwake_pass, fetcher.fetched = data, own["fetched"]
        self._totals_to_add = dict(own["totals"])


def _has_begun_to_read(fetcher: Any) -> bool:
    """Return whether making the iterator has already drawn from the sampler or the data."""
    has_workers = any(getattr(each, "num_workers", 0) for each in fetcher.combined_loader.flattened)
    return has_workers or bool(getattr(fetcher, "batches", None))


def _total_steps(trainer: Any) -> int | None:
    steps = trainer.estimated_stepping_batches
    return int(steps) if 0 < steps < math.inf else None
