"""A masked language model under Trainer. Variables choose among the usual ways to set one up."""

import copy
import json
import os
import random
import signal
import time

import torch
import transformers as hf

option = os.environ.get
if not option("UNSEEDED"):
    hf.set_seed(0)
texts = torch.randint(5, 40, (38, 8))
train, held_out = torch.utils.data.random_split([{"input_ids": row} for row in texts], [30, 8])


def mask(rows):
    ids = torch.stack([row["input_ids"] for row in rows])
    hidden = torch.rand(ids.shape) < 0.3 + random.random() / 10
    hidden[:, 0] = True
    return {"input_ids": ids.masked_fill(hidden, 1), "labels": ids.masked_fill(~hidden, -100)}


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from train


class CountsSaves(hf.TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_save(self, args, state, control, **kwargs):
        self.steps.append(state.global_step)

    def on_step_begin(self, args, state, control, **kwargs):
        if option("HOLD_AFTER") == str(state.global_step):
            import notice

            notice.wait_for_it()

    def on_prediction_step(self, args, state, control, **kwargs):
        if option("NOTICE_IN_EVALUATION") == str(state.global_step):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)


class Averages(hf.TrainerCallback):
    def on_train_begin(self, args, state, control, model, **kwargs):
        self.average = copy.deepcopy(model)

    def on_step_end(self, args, state, control, model, **kwargs):
        for mean, weight in zip(self.average.parameters(), model.parameters(), strict=True):
            mean.data.lerp_(weight.data, 0.1)

    def on_train_end(self, args, state, control, model, **kwargs):
        model.load_state_dict(self.average.state_dict())


class SmoothingTrainer(hf.Trainer):
    _seen = 0

    def compute_loss(self, model, inputs, return_outputs=False, **kwargs):
        outputs = model(**inputs)
        self._seen += model.training
        loss = outputs.loss + min(self._seen, 20) / 2000 * outputs.logits.square().mean()
        return (loss, outputs) if return_outputs else loss

    def train(self, *args, **kwargs):
        print("Training")
        return super().train(*args, **kwargs)


config = hf.BertConfig(
    vocab_size=40, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
)
model = hf.BertForMaskedLM(config)
if option("PEFT"):
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_dropout=0.1))
if option("STREAM") == "hub":
    import datasets

    rows = datasets.Dataset.from_dict({"input_ids": [row["input_ids"].tolist() for row in train]})
    data = rows.to_iterable_dataset(2).with_format("torch")
else:
    data = Stream() if option("STREAM") else train

arguments = {"num_train_epochs": 3, "per_device_train_batch_size": 4, "learning_rate": 0.02}
arguments |= {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "label_names": ["labels"]}
arguments |= json.loads(option("ARGUMENTS", "{}"))
saves = CountsSaves()
callbacks = [saves, hf.EarlyStoppingCallback(3)] if option("EARLY_STOPPING") else [saves]
if option("AVERAGE"):
    callbacks.append(Averages())
if option("EXPLICIT"):
    from spotwake_trainer.integrations.transformers import ResumeCallback

    callbacks.append(ResumeCallback())
try:
    for _ in range(int(option("ROUNDS", 1))):
        trainer = SmoothingTrainer(
            model,
            hf.TrainingArguments(time.strftime(option("FOLDER", "out")), **arguments),
            data_collator=mask,
            train_dataset=data,
            eval_dataset=held_out,
            callbacks=callbacks,
        )
        trainer.train()
finally:
    history = trainer.state.log_history
    result = {"weights": model.state_dict(), "step": trainer.state.global_step}
    result |= {"best": trainer.state.best_model_checkpoint, "saves": saves.steps}
    result["evaluations"] = [
        (row["step"], row["eval_loss"]) for row in history if "eval_loss" in row
    ]
    if option("TOTALS"):
        names = ("loss", "train_loss", "total_flos")
        result["totals"] = [(name, row[name]) for row in history for name in names if name in row]
    result["test"] = trainer.evaluate()["eval_loss"]
    if trainer.is_world_process_zero():
        torch.save(result, "result.pt")
if torch.distributed.is_initialized():
    import ending

    ending.leave_the_group()
