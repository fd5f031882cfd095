"""Trains a classifier with Lightning in half precision, with a metric and a validation."""

import lightning
import torch
import torchmetrics
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.reader = nn.GRU(64, 256, 2, batch_first=True, dropout=0.3)
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(256, 10))
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=10)
        self.losses = []

    def forward(self, sequences):
        return self.head(self.reader(sequences)[0][:, -1])

    def training_step(self, batch):
        scores = self(batch[0])
        loss = nn.functional.cross_entropy(scores, batch[1])
        self.accuracy(scores, batch[1])
        self.log_dict({"loss": loss, "accuracy": self.accuracy}, on_epoch=True)
        self.losses.append(loss.detach())
        return loss

    def validation_step(self, batch):
        self.log("val_loss", nn.functional.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


lightning.seed_everything(0)
data = TensorDataset(torch.randn(640, 8, 64), torch.randint(10, (640,)))
model = Classifier()
# Without the plugin, Lightning starts MPI wherever mpi4py is installed.
trainer = lightning.Trainer(
    max_epochs=3,
    devices=1,
    precision="16-mixed",
    deterministic=True,
    plugins=[LightningEnvironment()],
)
trainer.fit(model, DataLoader(data, 32, shuffle=True, num_workers=2), DataLoader(data, 320))
torch.save([model.state_dict(), torch.stack(model.losses), trainer.callback_metrics], "result.pt")
