"""Users' own modules, for the four columns of the loans table."""

import torch
from torch import nn

from tests.cases import loans_table


def loans_tensors():
    table = loans_table().to_pandas()
    table["sex"] = table["sex"] == "Male"
    inputs = torch.tensor(table[["age", "sex", "income", "debts"]].to_numpy("float32"))
    return inputs, torch.tensor((table["approved"] == "yes").to_numpy())


def trained(model, epochs=150):
    inputs, labels = loans_tensors()
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(epochs):
        outputs = model(inputs).reshape(len(inputs), -1)
        logits = outputs[:, -1] - (outputs[:, 0] if outputs.shape[1] > 1 else 0)
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, labels.float()).backward()
        optimiser.step()
    return model


def normed():
    layers = nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 2)
    return nn.Sequential(nn.BatchNorm1d(4), *layers)


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.age, self.sex = nn.Embedding(5, 3), nn.Embedding(2, 3)
        self.top = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2))

    def forward(self, x):
        parts = self.age(x[:, 0].long()), self.sex(x[:, 1].long()), x[:, 2:3] / 50, x[:, 3:] / 5
        return self.top(torch.cat(parts, dim=1))


class Residual(nn.Module):
    """It gives a single logit, as a vector."""

    def __init__(self):
        super().__init__()
        self.enter, self.inner, self.leave = nn.Linear(4, 12), nn.Linear(12, 12), nn.Linear(12, 1)
        self.norm = nn.BatchNorm1d(12)

    def forward(self, x):
        hidden = self.norm(self.enter(x))
        return self.leave(hidden + nn.functional.gelu(self.inner(hidden))).squeeze()


class Plain(nn.Module):
    """A stack, though not an nn.Sequential."""

    def __init__(self, inputs=4, head=None):
        super().__init__()
        self.hidden, self.out = nn.Linear(inputs, 16), nn.Linear(16, 1)
        self.drop, self.head = nn.Dropout(0.1), head or nn.Identity()

    def forward(self, x):
        return self.head(self.out(self.drop(self.hidden(x).relu())))


def scorer():
    return Plain(5, nn.Sigmoid())


class Branching(Plain):
    """torch.export cannot follow a branch on a value."""

    def forward(self, x):
        return super().forward(x if x.isfinite().all() else x.nan_to_num())
