"""This module resumes Transformers' Trainer.

Trainer is told to resume, so that its loops begin at the right step, but it is given only a number.
The state and the place in the data come from our own save, which is made just before a step's
batches are fetched: by then the step before has been logged, evaluated and saved.
"""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any
from unittest import mock

import transformers
from transformers.trainer import Trainer
from transformers.trainer_callback import ExportableState, TrainerCallback, TrainerState

from spotwake_trainer.integrations import trainings, unsaved_state
from spotwake_trainer.resumable.data.data_position import DataPass
from spotwake_trainer.resumable.data.loaders import length_of
from spotwake_trainer.resumable.plain_values import packed, unpacked
from spotwake_trainer.resumable.progress import Reporter, warn
from spotwake_trainer.resumable.random_state import random_state, set_random_state
from spotwake_trainer.resumable.saving.saver import State
from spotwake_trainer.resumable.sharded.detection import is_sharded

__all__ = ["ResumeCallback"]

OLDEST, NEWEST = "4.57", "5.27"
_NEEDED = ("get_batch_samples", "set_initial_training_values")
_LOADS_FROM_ITS_OWN_CHECKPOINT = (
    *("_load_from_checkpoint", "_load_optimizer_and_scheduler", "_load_scaler"),
    *("_load_rng_state", "_load_callback_state"),
)
_RUNNING_TOTALS = ("_tr_loss", "_total_loss_scalar", "_initial_global_step", "current_flos")
_SETTINGS = ("output_dir", "seed", "learning_rate", "max_steps", "num_train_epochs")
_resumes_all = False

# This runs on import, so that an unseeded split later in the script is the same in every attempt.
trainings.start_as_before()


class ResumeCallback(TrainerCallback):
    """Give this to a Trainer, and it does what `resume: auto` does.

    Off the platform it saves to `folder`. `save_every_seconds` sets the interval.
    """

    def __init__(
        self, *, folder: str | Path = "checkpoints", save_every_seconds: float | None = None
    ) -> None:
        self.folder, self.save_every_seconds = folder, save_every_seconds
        # A callback cannot make its Trainer resume, so the work is done around `train`.
        _wrap_train()


def resume_all() -> None:
    global _resumes_all
    _resumes_all = True
    _wrap_train()


@functools.cache
def _wrap_train() -> None:
    train: Callable[..., Any] = Trainer.train

    @functools.wraps(train)
    def resuming(self: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        self.remove_callback(_EvaluationReporter)
        given = [
            each for each in self.callback_handler.callbacks if isinstance(each, ResumeCallback)
        ]
        if not (given or _resumes_all):
            return train(self, resume_from_checkpoint, *args, **kwargs)
        if why := _why_unsupported(self, args[0] if args else kwargs.get("trial")):
            warn(f"This Trainer is neither saved nor resumed by spotwake: {why}")
            return train(self, resume_from_checkpoint, *args, **kwargs)
        trainings.warn_if_untried("Transformers", transformers.__version__, OLDEST, NEWEST)
        with ExitStack() as patches:
            resumer = _Resumer(self, given[0] if given else ResumeCallback())
            return train(self, resumer.attach(patches) or resume_from_checkpoint, *args, **kwargs)

    Trainer.train = resuming


def _why_unsupported(trainer: Any, trial: object) -> str | None:
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or is_sharded(trainer.model):
        return (
            "its state is sharded. List its output_dir under `outputs`, and have it resume itself"
        )
    if trial is not None:
        return "it is a trial of a hyperparameter search"
    lacking = [name for name in _NEEDED if not hasattr(trainer, name)]
    return f"Transformers {transformers.__version__} has no {lacking[0]}" if lacking else None


class _EvaluationReporter(TrainerCallback):
    """This callback stays with a Trainer after `train`, to report what `evaluate` then logs."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        self._reporter.note(logs or {}, self._reporter.step)


class _Resumer(TrainerCallback):
    """A _Resumer saves and resumes one call of `Trainer.train`."""

    def __init__(self, trainer: Any, options: ResumeCallback) -> None:
        self._trainer = trainer
        settings = [getattr(trainer.args, name) for name in _SETTINGS]
        self._training = trainings.Training(
            [*settings, *unsaved_state.shapes_of(trainer.model)],
            shared_state=self._shared_state,
            own_state=self._own_state,
            best_files=lambda: [trainer.state.best_model_checkpoint],
            folder=options.folder,
            every_seconds=options.save_every_seconds,
        )
        self._saved = self._training.saved
        self._epoch = self._saved["shared"]["epoch"] - 1 if self._saved else -1
        self._steps_in_an_epoch = 1
        self._data: DataPass | None = None
        self._batches: Iterator[Any] | None = None
        self._fetch = trainer.get_batch_samples
        self._has_ended = False

    def attach(self, patches: ExitStack) -> str | None:
        """Patch the Trainer until `patches` closes, and return any folder to resume from."""
        trainer, plan = self._trainer, self._trainer.set_initial_training_values

        def planning(*args: Any, **kwargs: Any) -> Any:
            self._steps_in_an_epoch = (planned := plan(*args, **kwargs))[1]
            return planned

        patches.callback(self._training.close)
        patches.enter_context(mock.patch.object(trainer, "get_batch_samples", self._get_batches))
        patches.enter_context(mock.patch.object(trainer, "set_initial_training_values", planning))
        trainer.callback_handler.callbacks.insert(0, self)
        patches.callback(trainer.callback_handler.remove_callback, self)
        if not self._saved:
            return None
        for name in filter(functools.partial(hasattr, trainer), _LOADS_FROM_ITS_OWN_CHECKPOINT):
            patches.enter_context(mock.patch.object(trainer, name, lambda *_, **__: None))
        patches.enter_context(mock.patch.object(trainer.args, "eval_on_start", False))
        patches.enter_context(mock.patch.object(trainer.args, "ignore_data_skip", False))
        folder = patches.enter_context(tempfile.TemporaryDirectory())
        shared = self._saved["shared"]
        state = TrainerState(**shared["state"])
        # Trainer derives its epoch and its batch from this. Beyond the last epoch, it trains none.
        state.global_step = 2**127 if self._training.has_finished else shared["steps_in_order"]
        state.save_to_json(f"{folder}/trainer_state.json")
        return folder

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._saved:
            self._restore(self._saved["shared"], self._training.own_saved)
        else:  # the script may have resumed from a checkpoint of its own
            self._epoch = state.global_step // self._steps_in_an_epoch - 1
        self._training.reporter.total_steps = state.max_steps
        self._training.listen()

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._epoch, self._data, self._batches = self._epoch + 1, None, None

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        self._training.reporter.note(logs or {}, state.global_step)

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._training.reporter.note_other_work()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._data, self._batches, self._has_ended = None, None, True
        if self._training.has_finished:
            self._restore(self._training.saved["shared"], self._training.own_saved)  # type: ignore[index]
            unsaved_state.set_flags(self._owners(), self._training.own_saved["flags"])
        self._training.finish(state.global_step)
        self._trainer.add_callback(_EvaluationReporter(self._training.reporter))

    def _get_batches(self, iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        trainer = self._trainer
        loader = trainer.callback_handler.train_dataloader
        if self._data is None or self._batches is None:
            self._data, self._batches = self._begin_the_pass(loader, iterator)
        data, batches, length = self._data, self._batches, length_of(loader)
        # After the epoch's last batch, its evaluation is still to come.
        can_save = data.can_be_saved and (length is None or data.position < length)
        self._training.between_steps(
            trainer.state.global_step, can_save=can_save, before_validation=self._evaluates_next()
        )
        return self._fetch(iter(lambda: data.fetch(batches), _END), *args, **kwargs)

    def _begin_the_pass(self, loader: Any, iterator: Iterator[Any]) -> tuple[DataPass, Any]:
        saved, self._saved = self._saved, None
        data, trainer = DataPass([loader]), self._trainer
        if not saved:
            done = trainer.state.global_step - self._epoch * self._steps_in_an_epoch
            if length_of(loader) and done > 0 and not trainer.args.ignore_data_skip:
                data.position = done * trainer.args.gradient_accumulation_steps
            return data, iterator

        def jump(batches: int) -> Iterator[Any]:
            from accelerate import skip_first_batches

            rest = skip_first_batches(loader, batches)
            rest.set_epoch(self._epoch)
            batches_left: Iterator[Any] = iter(rest)
            return batches_left

        own = self._training.own_saved
        # The state is restored again, since the script's callbacks have begun the epoch once more.
        self._restore(saved["shared"], own)
        unsaved_state.set_flags(self._owners(), own["flags"])
        can_jump = length_of(loader) and hasattr(loader, "set_epoch")
        reporter = self._training.reporter
        return data, data.resume(
            own["place"], loader.__iter__, reporter, jump if can_jump else None
        )

    def _evaluates_next(self) -> bool:
        trainer, step = self._trainer, self._trainer.state.global_step + 1
        if trainer.args.eval_strategy == "steps":
            return bool(step % trainer.state.eval_steps == 0 or step == trainer.state.max_steps)
        ends_an_epoch = step % self._steps_in_an_epoch == 0 or step == trainer.state.max_steps
        return bool(trainer.args.eval_strategy == "epoch" and ends_an_epoch)

    def _stateful(self) -> dict[str, Any]:
        trainer = self._trainer
        found = {"optimizer": trainer.optimizer, "scheduler": trainer.lr_scheduler}
        found["scaler"] = getattr(trainer.accelerator, "scaler", None)
        return {name: each for name, each in found.items() if each is not None}

    def _callbacks(self) -> list[object]:
        return [
            callback
            for callback in self._trainer.callback_handler.callbacks
            if isinstance(callback, ExportableState) or unsaved_state.is_the_scripts_own(callback)
        ]

    def _owners(self) -> list[object]:
        return [self._trainer, *self._callbacks()]

    def _copies(self) -> dict[str, Any]:
        return unsaved_state.copies_of(self._callbacks(), self._trainer.model)

    def _shared_state(self) -> State:
        trainer = self._trainer
        batches = self._data.position if self._data else 0
        steps_in_the_epoch = batches // trainer.args.gradient_accumulation_steps
        return {
            "weights": _weights_of(trainer.model),
            "copies": {key: each.state_dict() for key, each in self._copies().items()},
            "modes": unsaved_state.modes_of(trainer.model),
            **{name: each.state_dict() for name, each in self._stateful().items()},
            "state": packed(dataclasses.asdict(trainer.state)),
            "epoch": self._epoch,
            # This can differ from the global step, since a stream can end an epoch early.
            "steps_in_order": self._epoch * self._steps_in_an_epoch + steps_in_the_epoch,
        }

    def _own_state(self) -> State:
        totals = vars(self._trainer)
        names = [*_RUNNING_TOTALS, "_globalstep_last_logged"] if "_tr_loss" in totals else []
        return {
            "place": self._data and self._data.place(),
            "random": random_state(),
            "totals": {name: packed(totals[name]) for name in names if name in totals},
            "numbers": unsaved_state.numbers_of(self._owners()),
            "flags": unsaved_state.flags_of(self._owners()),
        }

    def _restore(self, shared: State, own: State) -> None:
        trainer = self._trainer
        trainer.model.load_state_dict(shared["weights"], strict=not _is_peft(trainer.model))
        unsaved_state.set_modes(trainer.model, shared["modes"])
        for name, each in self._stateful().items():
            each.load_state_dict(deepcopy(shared[name]))
        of_this_rank = {k: v for k, v in vars(trainer.state).items() if k.endswith("process_zero")}
        vars(trainer.state).update(unpacked(shared["state"]) | of_this_rank)
        trainer._globalstep_last_logged = trainer.state.global_step
        vars(trainer).update(unpacked(own["totals"]))
        if self._training.has_finished and "_tr_loss" in own["totals"] and not self._has_ended:
            trainer._tr_loss.zero_()  # it has been added to the total already
        unsaved_state.set_numbers(self._owners(), own["numbers"])
        unsaved_state.load_copies(self._copies(), shared["copies"])
        set_random_state(own["random"])


_END = object()


def _is_peft(model: object) -> bool:
    return bool(getattr(model, "peft_config", None))


def _weights_of(model: Any) -> dict[str, Any]:
    """Return the weights to save, less a PEFT model's frozen base, which each attempt loads."""
    weights: dict[str, Any] = model.state_dict()
    if not _is_peft(model):
        return weights
    changing = {name for name, _ in model.named_buffers()} | {
        name
        for name, weight in model.named_parameters()
        if weight.requires_grad or not set(model.peft_config).isdisjoint(name.split("."))
    }
    return {name: tensor for name, tensor in weights.items() if name in changing}
