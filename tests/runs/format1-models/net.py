"""The module of the stored run."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.sex = nn.Embedding(2, 2)
        self.top = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 2))

    def forward(self, x):
        numbers = torch.cat([x[:, :1], x[:, 2:3] / 30, x[:, 3:] / 3], dim=1)
        return self.top(torch.cat([numbers, self.sex(x[:, 1].long())], dim=1))
