"""This module saves and resumes one call of `Trainer.train`.

Trainer is told to resume, so that its loops begin at the right step, but it loads no checkpoint.
The state and the position in the data come from our own save, which is made just before a step's
batches are fetched: by then the step before has been logged, evaluated and saved.
"""

import dataclasses
import functools
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

from transformers.trainer_callback import TrainerCallback, TrainerState

from spotwake_trainer.integrations.trainer.state import TrainersState, released_name_of, start_of
from spotwake_trainer.integrations.trainings.saved import Saved
from spotwake_trainer.integrations.trainings.training import Training
from spotwake_trainer.resumable.data.data_position import DataPass
from spotwake_trainer.resumable.data.loaders import length_of, renew_workers
from spotwake_trainer.resumable.plain_values import unpacked
from spotwake_trainer.resumable.progress import Reporter
from spotwake_trainer.resumable.saving.saver import State

_LOADS_FROM_ITS_OWN_CHECKPOINT = (
    *("_load_from_checkpoint", "_load_optimizer_and_scheduler", "_load_scaler"),
    *("_load_rng_state", "_load_callback_state"),
)
_BEYOND_THE_LAST_EPOCH = 2**127
_END = object()


class EvaluationReporter(TrainerCallback):
    """This callback stays with a Trainer after `train`, to report what `evaluate` then logs."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        self._reporter.note(logs or {}, self._reporter.step)


class Resumer(TrainerCallback):
    """A Resumer saves and resumes one call of `Trainer.train`."""

    def __init__(
        self, trainer: Any, trial: object, folder: str | Path, every_seconds: float | None
    ) -> None:
        self._trainer, self._state = trainer, TrainersState(trainer)
        self._training = Training(
            start_of(trainer, trial),
            self._state,
            released_name=released_name_of(trainer) if trial is None else "none",
            folder=folder,
            every_seconds=every_seconds,
        )
        self._pending = self._training.saved
        """This is the save to resume from. It becomes None once it has been restored."""
        self._keeps_its_place = False
        self._progress: State = {}
        """These are the fields with which the TrainerState resumes."""
        self._steps_in_an_epoch = 1
        self._batches: Iterator[Any] | None = None
        self._fetch = trainer.get_batch_samples

    def attach(self, patches: ExitStack) -> str | None:
        """Patch the Trainer until `patches` closes, and return any folder to resume from."""
        trainer, plan = self._trainer, self._trainer.set_initial_training_values
        folder = patches.enter_context(tempfile.TemporaryDirectory())
        file = f"{folder}/trainer_state.json"

        def planning(args: Any, loader: Any, *more: Any, **named: Any) -> Any:
            planned = plan(args, loader, *more, **named)
            self._steps_in_an_epoch = planned[1]
            if self._pending:
                self._plan_the_rest(self._pending, loader, planned[0], planned[-1]).save_to_json(
                    file
                )
            return planned

        def renewing(*args: Any, get: Any = trainer.get_eval_dataloader, **named: Any) -> Any:
            renew_workers(loader := get(*args, **named))
            return loader

        patches.callback(self._training.close)
        patches.enter_context(mock.patch.object(trainer, "get_eval_dataloader", renewing))
        patches.enter_context(mock.patch.object(trainer, "get_batch_samples", self._get_batches))
        patches.enter_context(mock.patch.object(trainer, "set_initial_training_values", planning))
        trainer.callback_handler.callbacks.insert(0, self)
        patches.callback(trainer.callback_handler.remove_callback, self)
        if not (saved := self._pending):
            return None
        for name in filter(functools.partial(hasattr, trainer), _LOADS_FROM_ITS_OWN_CHECKPOINT):
            patches.enter_context(mock.patch.object(trainer, name, lambda *_, **__: None))
        patches.enter_context(mock.patch.object(trainer.args, "eval_on_start", False))
        patches.enter_context(mock.patch.object(trainer.args, "ignore_data_skip", False))
        # Trainer reads the batch size from this file before it plans, and the rest afterwards.
        size = None if saved.is_changed else saved.unassembled["state"]["train_batch_size"]
        TrainerState(train_batch_size=size).save_to_json(file)
        return str(folder)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        training = self._training
        self._state.find_the_running_loss()
        self._state.watch_with(training)
        if saved := self._pending:
            self._restore(saved)
            if saved.has_finished and self._state.running_loss is not None:
                self._state.running_loss.zero_()  # it has been added to the total already
            if self._keeps_its_place:
                training.script.put_back_the_epochs_start(saved)
            else:
                training.script.put_back(saved, last=False)
        else:  # the script may have resumed from a checkpoint of its own
            self._state.epoch = state.global_step // self._steps_in_an_epoch - 1
        training.reporter.total_steps = state.max_steps
        training.listen()

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._state.epoch += 1
        self._state.data = self._batches = None

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        self._training.reporter.note(logs or {}, state.global_step)

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._training.reporter.note_other_work()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._state.data = self._batches = None
        self._state.find_the_running_loss()
        # No step was left, and the script's callbacks have begun once more.
        if saved := self._pending:
            self._restore(saved)
            self._training.script.put_back(saved)
        self._training.finish(state.global_step)
        self._trainer.add_callback(EvaluationReporter(self._training.reporter))

    def _plan_the_rest(self, saved: Saved, loader: object, epochs: int, steps: int) -> TrainerState:
        """Work out where training goes on, and return a state from which Trainer derives that."""
        args, per_epoch = self._trainer.args, self._steps_in_an_epoch
        shared, own, layout = saved.unassembled, saved.own, self._state.layout(loader)
        state = TrainerState(**unpacked(shared["state"]))
        self._keeps_its_place = saved.keeps_its_place(layout)
        if saved.is_changed and not saved.has_finished:
            state.compute_steps(args, steps)
            state.max_steps, state.num_train_epochs = steps, epochs
            state.train_batch_size = self._trainer._train_batch_size
            if args.max_steps <= 0 and not saved.has_the_layout(layout):
                # An epoch now has another number of steps.
                state.global_step = round((state.epoch or 0) * per_epoch)
        self._progress = dataclasses.asdict(state)
        if saved.has_finished or state.global_step >= steps:
            state.global_step = _BEYOND_THE_LAST_EPOCH
        elif self._keeps_its_place:
            # This can differ from the global step, since a stream can end an epoch early.
            done = own["place"]["position"] // args.gradient_accumulation_steps
            state.global_step = shared["epoch"] * per_epoch + done
        self._state.epoch = self._progress["global_step"] // per_epoch - 1
        if self._keeps_its_place:
            self._state.epoch = shared["epoch"] - 1
        return state

    def _restore(self, saved: Saved) -> None:
        with_totals = self._keeps_its_place or saved.has_finished
        self._state.restore(self._training, saved, self._progress, with_totals=with_totals)

    def _get_batches(self, iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        trainer, state = self._trainer, self._state
        loader = trainer.callback_handler.train_dataloader
        state.find_the_running_loss()
        if state.data is None or self._batches is None:
            state.data, self._batches = self._begin_the_pass(loader, iterator)
        data, batches, length = state.data, self._batches, length_of(loader)
        # After the epoch's last batch, its evaluation is still to come.
        can_save = data.can_be_saved and (length is None or data.position < length)
        self._training.between_steps(
            trainer.state.global_step, can_save=can_save, before_validation=self._evaluates_next()
        )
        return self._fetch(iter(lambda: self._next_batch(data, batches), _END), *args, **kwargs)

    def _next_batch(self, data: DataPass, batches: Iterator[Any]) -> Any:
        if self._state.fetching_changes_state is None and data.position:
            fetched: list[Any] = []
            changes = self._training.script.is_changed_by(
                lambda: fetched.append(data.fetch(batches))
            )
            self._state.fetching_changes_state, (batch,) = changes, fetched
        else:
            batch = data.fetch(batches)
        self._training.probe.note_batch(batch)
        return batch

    def _begin_the_pass(self, loader: Any, iterator: Iterator[Any]) -> tuple[DataPass, Any]:
        trainer, training = self._trainer, self._training
        saved, self._pending = self._pending, None
        if saved:  # again, since the script's callbacks have begun the epoch once more
            self._restore(saved)
            if self._keeps_its_place:
                return (data := DataPass([loader])), self._resume_the_data(saved, data, loader)
            training.script.put_back(saved)
        training.script.note_the_epochs_start()
        data = DataPass([loader])
        done = trainer.state.global_step - self._state.epoch * self._steps_in_an_epoch
        if length_of(loader) and done > 0 and not trainer.args.ignore_data_skip:
            data.position = done * trainer.args.gradient_accumulation_steps
        return data, iterator

    def _resume_the_data(self, saved: Saved, data: DataPass, loader: Any) -> Iterator[Any]:
        def jump(batches: int) -> Iterator[Any]:
            from accelerate import skip_first_batches

            rest = skip_first_batches(loader, batches)
            rest.set_epoch(self._state.epoch)
            batches_left: Iterator[Any] = iter(rest)
            return batches_left

        # The batch that is read ahead would otherwise be made from the state of the epoch's start.
        has_state = saved.own.get("fetching_changes_state")
        can_jump = length_of(loader) and hasattr(loader, "set_epoch") and not has_state
        self._state.fetching_changes_state = has_state
        return self._training.resume_the_data(
            saved, data, loader.__iter__, jump if can_jump else None
        )

    def _evaluates_next(self) -> bool:
        trainer, step = self._trainer, self._trainer.state.global_step + 1
        if trainer.args.eval_strategy == "steps":
            return bool(step % trainer.state.eval_steps == 0 or step == trainer.state.max_steps)
        ends_an_epoch = step % self._steps_in_an_epoch == 0 or step == trainer.state.max_steps
        return bool(trainer.args.eval_strategy == "epoch" and ends_an_epoch)
