"""A model with its encoding and its threshold built in."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ruler_dist.domain.task import cut
from ruler_dist.models.encoding import NOT_HOT, Encoding
from ruler_dist.models.modules import as_logits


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
        for name, array in encoding._asdict().items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, rows: Tensor) -> Tensor:
        values = rows.index_select(-1, self.source).to(self.mean.dtype)
        if self._takes_logs:
            # Written without abs and sign, whose gradients vanish at zero.
            sign = 1 - 2 * (values < 0).float()
            values = torch.where(self.logged, sign * torch.log1p(sign * values), values)
        scaled = (values - self.mean) / self.scale
        return torch.where(self.hot == NOT_HOT, scaled.float(), (values == self.hot).float())


class Standalone(nn.Module):
    """From rows in the user's own units to each row's class index and probabilities."""

    def __init__(
        self, model: nn.Module, encoding: Encoding, threshold: float, *, probabilities: bool
    ) -> None:
        super().__init__()
        self.encoder, self.model = Encoder(encoding), model
        self.training = False  # A program among the children would refuse eval().
        self._threshold, self._probabilities = threshold, probabilities

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.model(self.encoder(rows)).reshape(rows.shape[0], -1)
        logits = per_class(as_logits(outputs) if self._probabilities else outputs)
        return choose(logits, self._threshold), logits.softmax(1)


def choose(logits: Tensor, threshold: float) -> Tensor:
    """``decide`` in torch."""
    logits = per_class(logits)
    if logits.shape[-1] > 2:
        return logits.argmax(-1)
    return (logits[..., 1] - logits[..., 0] > cut(threshold)).long()


def per_class(logits: Tensor) -> Tensor:
    """A single logit stands for the second of two classes."""
    return functional.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits
