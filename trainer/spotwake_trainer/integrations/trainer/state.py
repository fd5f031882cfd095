"""This module saves and restores the objects of Transformers' Trainer."""

import dataclasses
import enum
import inspect
from copy import deepcopy
from typing import Any

from transformers.trainer_callback import ExportableState

from spotwake_trainer.integrations.files import listings
from spotwake_trainer.integrations.trainings import optimizers, released, start
from spotwake_trainer.integrations.trainings.frameworks import is_the_frameworks
from spotwake_trainer.integrations.trainings.saved import Saved
from spotwake_trainer.integrations.trainings.training import Training
from spotwake_trainer.resumable.data.data_position import DataPass
from spotwake_trainer.resumable.data.loaders import length_of
from spotwake_trainer.resumable.plain_values import packed, unpacked
from spotwake_trainer.resumable.restoring import load_what_fits
from spotwake_trainer.resumable.saving.saver import State

_RUNNING_TOTALS = (
    *("_total_loss_scalar", "_initial_global_step", "current_flos", "_globalstep_last_logged"),
)
# Every float is a setting too. Other whole numbers and flags may follow the node's hardware.
_SETTINGS = (
    *("seed", "data_seed", "max_steps", "num_train_epochs", "learning_rate", "weight_decay"),
    *("per_device_train_batch_size", "gradient_accumulation_steps", "warmup_steps"),
    "lr_scheduler_type",
)
_RELEASED_SETTINGS = ("output_dir", "seed", "learning_rate", "max_steps", "num_train_epochs")


def start_of(trainer: Any, trial: Any) -> start.Start:
    settings: dict[str, object] = {}
    model = trainer.model
    if trial is not None:
        # `train` is about to do both again, and until then the model is the last trial's.
        trainer._hp_search_setup(trial)
        model = trainer.call_model_init(trial)
        settings["the trial's values"] = sorted(trial.params.items())
    args = trainer.args
    for name in (each.name for each in dataclasses.fields(args)):
        if name in _SETTINGS or type(getattr(args, name, None)) is float:
            value = getattr(args, name)
            settings[name] = value.value if isinstance(value, enum.Enum) else value
    return start.describe(
        model,
        [trainer.optimizer] if trainer.optimizer and not trainer.model_init else [],
        settings,
        inputs=[trainer.train_dataset],
        length=[args.max_steps, args.num_train_epochs],
        folders=listings.enter([args.output_dir, getattr(args, "logging_dir", None)]),
        has_first_weights=trial is None,
    )


def released_name_of(trainer: Any) -> str:
    settings = [getattr(trainer.args, name) for name in _RELEASED_SETTINGS]
    return released.folder_name(settings, trainer.model)


class TrainersState:
    """TrainersState collects and restores the state of Trainer's own objects and its loop."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.epoch = -1
        self.data: DataPass | None = None
        self.fetching_changes_state: bool | None = None
        """This is true if the data set or the collator has state, and None until that is known."""
        self._loops_loss: Any = None

    @property
    def running_loss(self) -> Any:
        """Return the tensor that sums the losses since the last log, or None if none was found."""
        return getattr(self._trainer, "_tr_loss", self._loops_loss)

    def find_the_running_loss(self) -> None:
        """Find `tr_loss` in the calling loop, where Transformers 4 makes it anew in each step."""
        frame = None if hasattr(self._trainer, "_tr_loss") else inspect.currentframe()
        while frame := frame and frame.f_back:
            if "tr_loss" in frame.f_code.co_varnames:
                self._loops_loss = frame.f_locals.get("tr_loss")
                return

    def watch_with(self, training: Training) -> None:
        trainer, callbacks = self._trainer, self._callbacks()
        model, handler = trainer.model, trainer.callback_handler
        roots = {"model": model, "trainer": trainer, "data": trainer.train_dataset}
        roots |= {"collator": trainer.data_collator, "loader": handler.train_dataloader}
        roots |= {f"callback {number}": each for number, each in enumerate(callbacks)}
        saved = list(_weights_of(model, keep_vars=True).values()) if _is_peft(model) else [model]
        saved += [each for each in handler.callbacks if each not in callbacks]
        saved += [trainer.state, trainer.control, trainer.accelerator, self._scaler()]
        training.note_the_beginning(model, roots, saved, self._tuned())

    def layout(self, loader: object) -> list[int | None]:
        """Return the loader's length, the batch size and the number of accumulation steps."""
        trainer = self._trainer
        sizes = [trainer._train_batch_size, trainer.args.gradient_accumulation_steps]
        return [length_of(loader), *sizes]

    def shared(self) -> State:
        trainer = self._trainer
        return {
            "weights": _weights_of(trainer.model),
            "groups": optimizers.groups_of(trainer.optimizer, trainer.model),
            **{name: each.state_dict() for name, each in self._stateful().items()},
            "state": packed(dataclasses.asdict(trainer.state)),
            "epoch": self.epoch,
        }

    def own(self) -> State:
        totals = vars(self._trainer) | {"_tr_loss": self.running_loss}
        names = () if self.running_loss is None else ("_tr_loss", *_RUNNING_TOTALS)
        return {
            "place": self.data and self.data.place(),
            "layout": self.layout(self._trainer.callback_handler.train_dataloader),
            "fetching_changes_state": self.fetching_changes_state,
            # Trainer clears only the model's gradients, so those of a loss's own weights add up.
            "gradients": optimizers.gradients_of(self._trainer.optimizer),
            "totals": {name: packed(totals[name]) for name in names if name in totals},
        }

    def best_files(self) -> list[str]:
        return [self._trainer.state.best_model_checkpoint]

    def flush(self) -> None:
        """Do nothing, since Trainer's callbacks write each value as it is logged."""

    def restore(
        self, training: Training, saved: Saved, progress: State, *, with_totals: bool
    ) -> None:
        """Load the save into Trainer's objects. `progress` has the fields of its TrainerState."""
        trainer = self._trainer
        of_this_rank = {k: v for k, v in vars(trainer.state).items() if k.endswith("process_zero")}
        vars(trainer.state).update(deepcopy(progress) | of_this_rank)
        trainer._globalstep_last_logged = trainer.state.global_step
        if with_totals:
            totals = dict(unpacked(saved.own["totals"]))
            if (loss := totals.pop("_tr_loss", None)) is not None and self.running_loss is not None:
                self.running_loss.copy_(loss)
            vars(trainer).update(totals)
        else:
            trainer._initial_global_step = trainer.state.global_step
        if saved.is_rebuilt:
            load_what_fits(trainer.model, saved.unassembled["weights"])
        else:
            self.load_the_model(training, saved)

    def load_the_model(self, training: Training, saved: Saved) -> None:
        trainer = self._trainer
        model, optimizer, step = trainer.model, trainer.optimizer, trainer.state.global_step
        if groups := saved.unassembled.get("groups"):
            optimizers.set_groups(optimizer, model, groups)
        shared = saved.shared({("weights",): model, ("optimizer",): optimizer})
        model.load_state_dict(shared["weights"], strict=not _is_peft(model))
        for name, each in self._stateful().items():
            if name in shared:  # another GPU may need a scaler where the first did not
                each.load_state_dict(deepcopy(shared[name]))
        optimizers.set_gradients(optimizer, saved.own.get("gradients", {}))
        if step != shared["state"]["global_step"] and hasattr(trainer.lr_scheduler, "lr_lambdas"):
            trainer.lr_scheduler.last_epoch = step
        training.take_the_new_settings(saved, self._tuned())
        if saved.is_released:
            released.put_back(shared, saved.own, model, [trainer, *self._callbacks()])

    def _scaler(self) -> Any:
        return getattr(self._trainer.accelerator, "scaler", None)

    def _tuned(self) -> dict[str, Any]:
        return {"optimizer": self._trainer.optimizer, "scheduler": self._trainer.lr_scheduler}

    def _stateful(self) -> dict[str, Any]:
        found = self._tuned() | {"scaler": self._scaler()}
        return {name: each for name, each in found.items() if each is not None}

    def _callbacks(self) -> list[object]:
        """Return the callbacks that have state, which those that only report do not."""
        return [
            callback
            for callback in self._trainer.callback_handler.callbacks
            if isinstance(callback, ExportableState) or not is_the_frameworks(callback)
        ]


def _is_peft(model: object) -> bool:
    return bool(getattr(model, "peft_config", None))


def _weights_of(model: Any, **options: bool) -> dict[str, Any]:
    """Return the weights to save, less a PEFT model's frozen base, which each attempt loads."""
    weights: dict[str, Any] = model.state_dict(**options)
    if not _is_peft(model):
        return weights
    changing = {name for name, _ in model.named_buffers()} | {
        name
        for name, weight in model.named_parameters()
        if weight.requires_grad or not set(model.peft_config).isdisjoint(name.split("."))
    }
    return {name: tensor for name, tensor in weights.items() if name in changing}
