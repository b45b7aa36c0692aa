"""A model with its encoding and its threshold built in."""

from typing import cast

import torch
from torch import Tensor, nn

from ruler_dist.domain.encoding import NOT_HOT, Encoding
from ruler_dist.domain.task import Task, per_class
from ruler_dist.engines.networks.torch.modules import as_logits


class Encoder(nn.Module):
    """``Encoding.encode`` in torch: (..., features) to (..., columns)."""

    source: Tensor
    hot: Tensor
    mean: Tensor
    scale: Tensor
    logged: Tensor

    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        self._takes_logs = bool(encoding.logged.any())
        self._is_identity = encoding.is_identity
        for name, array in encoding._asdict().items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, rows: Tensor) -> Tensor:
        if self._is_identity and rows.shape[-1] == len(self.source):
            return rows.float()
        values = rows.index_select(-1, self.source).to(self.mean.dtype)
        if self._takes_logs:
            # Written without abs and sign, whose gradients vanish at zero.
            sign = 1 - 2 * (values < 0).float()
            values = torch.where(self.logged, sign * torch.log1p(sign * values), values)
        scaled = (values - self.mean) / self.scale
        return torch.where(self.hot == NOT_HOT, scaled.float(), (values == self.hot).float())


class Standalone(nn.Module):
    """From rows in the user's own units to each row's class index and probabilities, or number."""

    def __init__(
        self, model: nn.Module, encoding: Encoding, task: Task, *, probabilities: bool
    ) -> None:
        super().__init__()
        self.encoder, self.model = Encoder(encoding), model
        self.training = False  # A program among the children would refuse eval().
        self._task, self._probabilities = task, probabilities

    def forward(self, rows: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        outputs: Tensor = self.model(self.encoder(rows)).reshape(rows.shape[0], -1)
        if self._task.is_regression:
            return cast(Tensor, self._task.decide(outputs))
        logits = per_class(as_logits(outputs) if self._probabilities else outputs)
        return self._task.decide(logits), logits.softmax(1)
