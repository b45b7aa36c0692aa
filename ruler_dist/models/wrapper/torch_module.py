"""A wrapper as a torch module, which takes and returns what the model inside it does."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from ruler_dist.domain.task import per_class
from ruler_dist.engines.networks.torch.modules import as_logits
from ruler_dist.engines.networks.torch.signature import Signature
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.wrapper.score import NeutralScore, encoded_settings


class Wrapper(nn.Module):
    """The neutral score of a ``model`` that has this ``signature``. It returns scores alone."""

    def __init__(
        self,
        model: nn.Module,
        signature: Signature,
        score: NeutralScore,
        spec: ModelSpec,
        *,
        probabilities: bool,
    ) -> None:
        super().__init__()
        self.model, self.averaging, self._score = model, score.averaging, score
        self.signature = signature
        self.training = False  # A program among the children would refuse eval().
        self._probabilities, self._outputs = probabilities, spec.architecture.outputs
        settings, masks = encoded_settings(score, spec.encoding)
        matrix, offset, logged, whole = spec.encoding.inverse(score.variants.domain)
        arrays = {"settings": settings.astype(np.float32), "masks": masks, **score.arrays}
        if score.correction or score.variants.links:
            arrays |= {"matrix": matrix, "offset": offset, "in_logs": logged, "whole": whole}
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(np.ascontiguousarray(array)), persistent=False)

    def forward(self, *parts: Tensor | None, **named: Tensor | None) -> Tensor:
        names = [group.name for group in self.signature.groups][len(parts) :] or named
        inputs = self.signature.matrix([*parts, *map(named.get, names)])
        own: dict[str, Any] = dict(self.named_buffers(recurse=False))
        rows, moves = inputs, own["masks"][0]
        if "matrix" in own:
            rows = inputs.double() @ own["matrix"] + own["offset"]
            rows = torch.where(own["in_logs"], rows.sign() * rows.abs().expm1(), rows)
            rows = torch.where(own["whole"], rows.round(), rows)
        for index, link in enumerate(self._score.variants.links, 1):
            moves = moves | (link.holds(rows[:, link.feature])[:, None] & own["masks"][index])
        varied = torch.where(moves, own["settings"][:, None], inputs)
        arguments, by_name = self.signature.arguments(varied.flatten(0, 1))
        raw = self.signature.scores(self.model(*arguments, **by_name))
        outputs = raw.reshape(-1, self._outputs)
        logits = as_logits(outputs) if self._probabilities else outputs
        logits = self._score.logits(torch.unflatten(logits, 0, varied.shape[:2]), rows, own)
        if self._probabilities:
            logits = self._score.task.scores(logits)[:, -self._outputs :]
        elif self._outputs == 2:
            logits = per_class(logits)
        return cast(Tensor, logits.float().reshape(-1, *raw.shape[1:]))

    def with_names(self) -> nn.Module:
        """The same, with a ``forward`` that names its arguments, as an exported file should."""
        graph = torch.fx.Graph()
        names = [group.name for group in self.signature.groups] or ["inputs"]
        graph.output(graph.call_module("wrapper", tuple(map(graph.placeholder, names))))
        return torch.fx.GraphModule({"wrapper": self}, graph)
