"""``neuronfair``: EIDIG led by the most biased neurons, in the style of NeuronFair."""

import numpy as np

from ruler_dist.backends.idis import Pairs
from ruler_dist.core.arrays import Floats
from ruler_dist.core.errors import InputError
from ruler_dist.search.strategies.eidig import Eidig


class NeuronFair(Eidig):
    """The biased neurons are the half of a layer that differs most within a hunt's first pairs."""

    _biased: tuple[int, list[int]] | None = None

    def gradients(self, pairs: Pairs) -> Floats:
        import torch

        from ruler_dist.backends.torch.backend import TorchBackend

        engine = self.replica.engine
        assert isinstance(engine, TorchBackend)
        inputs = engine.put(np.concatenate([pairs.rows, pairs.others])).requires_grad_()
        with torch.enable_grad():
            layers = [each.reshape(2, len(pairs.rows), -1) for each in engine.hidden(inputs)]
            if not layers:
                raise InputError(
                    "bad_model",
                    "neuronfair needs a model with two or more nn.Linear modules. Use eidig.",
                )
            if self._biased is None:
                gaps = [(own - other).abs().tanh().mean(dim=0).detach() for own, other in layers]
                layer = int(torch.stack([gap.mean() for gap in gaps]).argmax())
                self._biased = layer, gaps[layer].topk(-(-len(gaps[layer]) // 2)).indices.tolist()
            layer, neurons = self._biased
            activations = layers[layer][:, :, neurons].abs()
            # The cross-entropy between each side's activations and the other's.
            loss = -(activations.flip(0).detach() * (activations + 1e-3).log()).sum()
            (gradient,) = torch.autograd.grad(loss, inputs, materialize_grads=True)
        return gradient.cpu().numpy().reshape(2, *pairs.rows.shape)
