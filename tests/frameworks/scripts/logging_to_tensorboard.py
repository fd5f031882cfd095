"""Two small trainings that log to TensorBoard, with Transformers and then with Lightning."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

from spotwake_trainer.integrations.pytorch_lightning import ResumeCallback

torch.manual_seed(0)
points = [{"x": x, "labels": x.sum(0, keepdim=True)} for x in torch.randn(8, 2)]


class Line(nn.Linear):
    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(super().forward(x), labels)}


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = Line(2, 1)

    def training_step(self, batch, index):
        loss = self.line(**batch)["loss"]
        self.log("train_loss", loss)
        if index == 1:
            self.log("now_and_then", loss)
        return loss

    def validation_step(self, batch, index):
        self.log("val_loss", self.line(**batch)["loss"])

    def test_step(self, batch, index):
        self.log("test_loss", self.line(**batch)["loss"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


arguments = TrainingArguments(
    "out",
    max_steps=4,
    logging_steps=2,
    eval_strategy="steps",
    eval_steps=4,
    report_to="tensorboard",
    label_names=["labels"],
    use_cpu=True,
)
first = Trainer(Line(2, 1), arguments, train_dataset=points, eval_dataset=points)
first.train()

loader = DataLoader(points, batch_size=2)
trainer = pl.Trainer(
    max_epochs=2, log_every_n_steps=2, callbacks=[ResumeCallback()], accelerator="cpu"
)
trainer.fit(module := Module(), loader, loader)
trainer.test(module, loader)
first.evaluate(metric_key_prefix="final")
torch.save({}, "result.pt")
