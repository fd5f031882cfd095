"""This module saves and restores the objects of Lightning's Trainer."""

import os
import re
from contextlib import ExitStack
from copy import deepcopy
from typing import Any
from unittest import mock

from torch.nn.utils import prune

from spotwake_trainer.integrations.files import listings
from spotwake_trainer.integrations.fit import metrics, tables
from spotwake_trainer.integrations.fit.reloads import Reloads
from spotwake_trainer.integrations.trainings import optimizers, released, start
from spotwake_trainer.integrations.trainings.frameworks import is_the_frameworks
from spotwake_trainer.integrations.trainings.saved import Saved
from spotwake_trainer.integrations.trainings.training import Training
from spotwake_trainer.resumable.checking import settings
from spotwake_trainer.resumable.data.data_position import DataPass
from spotwake_trainer.resumable.restoring import load_what_fits
from spotwake_trainer.resumable.saving.saver import State
from spotwake_trainer.resumable.sharded.detection import Key, is_sharded

_LEFT_OUT_BY_MODEL_CHECKPOINT = ("dirpath", "_last_global_step_saved", "_last_checkpoint_saved")
_SETTINGS = ("max_epochs", "max_steps", "accumulate_grad_batches", "gradient_clip_val")


def start_of(trainer: Any) -> start.Start:
    module, seed = trainer.lightning_module, os.environ.get("PL_GLOBAL_SEED", "")
    given = {name: getattr(trainer, name) for name in _SETTINGS}
    given["seed"] = int(seed) if seed.isdecimal() else seed
    # Saves are found by this description, which has never had a rate that is a tensor.
    given["the schedule"] = settings.of(_schedulers_of(trainer), with_tensors=False)
    # Text may hold a timestamp, and a flag may say that the script is resuming.
    numbers = {k: v for k, v in module.hparams.items() if type(v) in (int, float)}
    given |= {f"hparams.{name}": value for name, value in numbers.items()}
    folders = [getattr(each, "dirpath", None) for each in trainer.checkpoint_callbacks]
    folders += [getattr(each, "log_dir", None) for each in trainer.loggers]
    return start.describe(
        module,
        trainer.optimizers,
        given,
        inputs=[trainer.fit_loop._data_source.instance, dict(module.hparams)],
        length=[trainer.max_steps, trainer.max_epochs],
        folders=listings.enter([*folders, trainer.default_root_dir]),
        has_first_weights=not trainer.ckpt_path,
    )


def released_name_of(trainer: Any) -> str:
    module = trainer.lightning_module
    parts = [trainer.max_epochs, trainer.max_steps, os.environ.get("PL_GLOBAL_SEED")]
    for callback in trainer.checkpoint_callbacks:
        folder = str(getattr(callback, "dirpath", None)).partition("version_")[0]
        for logger in trainer.loggers[:1]:
            if re.fullmatch(r"[0-9a-z]{8}|[0-9a-f-]{32,}", version := str(logger.version)):
                folder = folder.partition(version)[0]
        parts.append(folder)
    numbers = {k: v for k, v in module.hparams.items() if isinstance(v, int | float)}
    return released.folder_name([*parts, numbers], module)


class FitsState:
    """FitsState collects and restores the state of Lightning's own objects and loops."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._module = trainer, trainer.lightning_module
        self.data: DataPass | None = None
        self.reloads = Reloads(trainer)

    def watch_with(self, training: Training) -> None:
        trainer, loader = self._trainer, self._trainer.fit_loop._combined_loader
        roots = {"model": self._module, "datamodule": trainer.datamodule}
        roots |= {f"callback {number}": each for number, each in enumerate(self._callbacks())}
        roots |= {f"loader {number}": each for number, each in enumerate(loader.flattened)}
        saved = [
            self._module,
            trainer,
            *trainer.loggers,
            *filter(is_the_frameworks, trainer.callbacks),
        ]
        training.note_the_beginning(
            self._module, roots | {"trainer": trainer}, saved, self._tuned()
        )

    def layout(self) -> list[float]:
        """Return the batches in an epoch and in a step, on which a saved position depends."""
        return [self._trainer.num_training_batches, self._trainer.accumulate_grad_batches]

    def shared(self) -> State:
        trainer = self._trainer
        with self._as_if_unsharded():
            lightnings = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        # ModelPruning leaves out the masks.
        if prune.is_pruned(self._module):
            lightnings["state_dict"] = self._module.state_dict()
        # The script makes its hyperparameters anew, and they can be objects that cannot be saved.
        for key in [key for key in lightnings if "hyper_parameters" in key or "hparams" in key]:
            del lightnings[key]
        lightnings["loops"]["fit_loop"]["state_dict"].pop("combined_loader", None)
        return {
            "lightning": lightnings,
            "groups": [optimizers.groups_of(each, self._module) for each in trainer.optimizers],
            "model_checkpoints": [
                {name: getattr(each, name, None) for name in _LEFT_OUT_BY_MODEL_CHECKPOINT}
                for each in self._model_checkpoints()
            ],
        }

    def own(self) -> State:
        trainer, fetcher = self._trainer, self._trainer.fit_loop._data_fetcher
        return {
            "place": self.data and self.data.place(),
            "layout": self.layout(),
            "fetched": fetcher.fetched,
            "reads_ahead": bool(getattr(fetcher, "batches", None)),
            "totals": metrics.totals_of(trainer.fit_loop.epoch_loop._results),
            "metrics": metrics.metrics_of(trainer),
            "tables": tables.tables_of(trainer),
            "reload": self.reloads.last,
            "shares_first_weights": [
                a.data_ptr() == b.data_ptr() for a, b in self._first_weights()
            ],
        }

    def best_files(self) -> list[str]:
        return [
            path
            for each in self._model_checkpoints()
            for path in (each.best_model_path, each.last_model_path, *each.best_k_models)
        ]

    def flush(self) -> None:
        for logger in self._trainer.loggers:
            logger.save()

    def callbacks_called(self, name: str) -> list[Any]:
        callbacks = self._trainer.callbacks
        return [each for each in callbacks if name in (k.__name__ for k in type(each).__mro__)]

    def restore_callbacks(self, saved: Saved, shared: State) -> None:
        # A ModelCheckpoint forgets its best models if its folder is not the saved one.
        pairs = zip(self._model_checkpoints(), shared["model_checkpoints"], strict=False)
        for each, fields in pairs:
            vars(each).update(fields | ({"dirpath": each.dirpath} if saved.is_on_purpose else {}))
        self._with_the_connector(shared, "restore_callbacks")

    def restore(self, training: Training, saved: Saved) -> None:
        trainer, module = self._trainer, self._module
        shared = saved.unassembled if saved.is_rebuilt else self._assembled(saved)
        self.restore_callbacks(saved, shared)
        with self._as_if_unsharded() as patches:
            if saved.is_rebuilt:
                fitting = mock.patch.object(trainer.strategy, "load_model_state_dict", self._fit_in)
                patches.enter_context(fitting)
            steps = ("restore_model", "restore_datamodule", "restore_precision_plugin_state")
            self._with_the_connector(shared, *steps)
        if not saved.is_rebuilt:
            self._load_the_tuned(training, saved, shared)
            # This is repeated, since a callback that averages weights has put its average in the
            # model's place.
            self.restore_callbacks(saved, shared)
        trainer.fit_loop.load_state_dict(shared["lightning"]["loops"]["fit_loop"])
        _clear_restart_flags(trainer.fit_loop)
        metrics.set_metrics(trainer, saved.own["metrics"])
        tables.set_tables(trainer, saved.own.get("tables", []))
        if saved.is_released:
            released.put_back(shared, saved.own, module, [module, *self._callbacks()])

    def load_the_model(self, training: Training, saved: Saved) -> None:
        pairs = zip(self._first_weights(), saved.own["shares_first_weights"], strict=False)
        for (weight, first), is_shared in pairs:
            if is_shared:
                weight.data = first.data.to(weight.device)
        shared = self._assembled(saved)
        # A callback that averages weights has put its average in the model's place.
        weights = shared["lightning"].get("current_model_state", shared["lightning"]["state_dict"])
        self._module.load_state_dict(weights, strict=self._module.strict_loading)
        self._load_the_tuned(training, saved, shared)

    def _fit_in(self, checkpoint: State, **_: object) -> None:
        load_what_fits(self._module, checkpoint["state_dict"])

    def _assembled(self, saved: Saved) -> State:
        """Give the optimizers their saved groups, and return the state that they can then load."""
        present = self._trainer.optimizers
        for optimizer, groups in zip(present, saved.unassembled.get("groups", []), strict=False):
            optimizers.set_groups(optimizer, self._module, groups)
        owners: dict[Key, Any] = {("lightning", "state_dict"): self._module}
        owners |= {("lightning", "optimizer_states", n): each for n, each in enumerate(present)}
        return saved.shared(owners)

    def _load_the_tuned(self, training: Training, saved: Saved, shared: State) -> None:
        with self._as_if_unsharded():
            self._with_the_connector(shared, "restore_optimizers", "restore_lr_schedulers")
        training.take_the_new_settings(saved, self._tuned())

    def _first_weights(self) -> list[tuple[Any, Any]]:
        """Return each pruned weight with ModelPruning's copy, whose memory it shares on a CPU."""
        return [
            (weight, getattr(layer["data"], name))
            for each in self.callbacks_called("ModelPruning")
            for layer in (each._original_layers or {}).values()
            for at, name in layer["names"]
            if (weight := getattr(each._parameters_to_prune[at][0], f"{name}_orig", None))
            is not None
        ]

    def _callbacks(self) -> list[object]:
        return [each for each in self._trainer.callbacks if not is_the_frameworks(each)]

    def _model_checkpoints(self) -> list[Any]:
        return [each for each in self._trainer.checkpoint_callbacks if hasattr(each, "dirpath")]

    def _tuned(self) -> dict[str, object]:
        named = {f"optimizer {n}": each for n, each in enumerate(self._trainer.optimizers)}
        return named | _schedulers_of(self._trainer)

    def _as_if_unsharded(self) -> ExitStack:
        """Patch a sharding strategy to get and load plain state dicts, without gathering them."""
        patches, strategy = ExitStack(), self._trainer.strategy
        if is_sharded(self._module) or not strategy.lightning_restore_optimizer:
            base = next(each for each in type(strategy).__mro__ if each.__name__ == "Strategy")
            for name in (
                *("lightning_module_state_dict", "load_model_state_dict"),
                *("optimizer_state", "load_optimizer_state_dict"),
            ):
                plain = getattr(base, name).__get__(strategy)
                patches.enter_context(mock.patch.object(strategy, name, plain))
        return patches

    def _with_the_connector(self, shared: State, *methods: str) -> None:
        connector, saved = self._trainer._checkpoint_connector, dict(shared["lightning"])
        # Optimizers keep the tensors that they are given, and this may be done twice.
        if "restore_optimizers" in methods:
            saved["optimizer_states"] = deepcopy(saved["optimizer_states"])
        theirs, connector._loaded_checkpoint = connector._loaded_checkpoint, saved
        for method in methods:
            getattr(connector, method)()
        connector._loaded_checkpoint = theirs


def _schedulers_of(trainer: Any) -> dict[str, object]:
    configs = trainer.lr_scheduler_configs
    return {f"scheduler {number}": each.scheduler for number, each in enumerate(configs)}


def _clear_restart_flags(loop: Any) -> None:
    """Turn off Lightning's own corrections for a restart, in this loop and those inside it."""
    for flag in ("_restarting", "_loaded_from_state_dict", "_resuming_from_checkpoint"):
        setattr(loop, flag, False)
    getattr(loop, "reset_restart_stage", lambda: None)()
    for inner in vars(loop).values():
        if hasattr(inner, "_restarting"):
            _clear_restart_flags(inner)
