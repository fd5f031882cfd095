"""Trains an LSTM with dropout between its layers, and carries its state from batch to batch."""

import torch
from torch import nn

from spotwake_trainer.resumable import Resumable

torch.manual_seed(0)
series = torch.linspace(0, 400, 8 * 321).sin().view(8, -1, 1).cuda()
windows = [(series[:, i : i + 16], series[:, i + 1 : i + 17]) for i in range(0, 320, 16)]
lstm, head = nn.LSTM(1, 64, 2, batch_first=True, dropout=0.5).cuda(), nn.Linear(64, 1).cuda()
optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()], 1e-2)

run = Resumable(lstm=lstm, head=head, optimizer=optimizer)
for _ in run.epochs(3):
    hidden = None
    for inputs, targets in run.batches(windows):
        outputs, hidden = lstm(inputs, hidden)
        hidden = tuple(each.detach() for each in hidden)
        loss = nn.functional.mse_loss(head(outputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
torch.save([lstm.state_dict(), head.state_dict()], "result.pt")
