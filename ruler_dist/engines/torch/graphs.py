"""Replaying fixed-shape work as a CUDA graph, which spares the launch of each small kernel."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ruler_dist.core.errors import RunError

Work = Callable[..., tuple[Tensor, ...]]


class Graphed:
    """Some work on tensors of one set of shapes. It may change the tensors that ``state`` lists.

    The first call is eager. The second captures a graph, and keeps it if it agrees with an eager
    run. The results of a replay last until the next call.
    """

    def __init__(self, work: Work, state: Callable[[], list[Tensor]] = list) -> None:
        self._work, self._state, self._calls = work, state, 0
        self._replay: Callable[[], None] | None = None

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        self._calls += 1
        if self._calls == 2 and can_capture(tensors[0]):
            return self._capture(tensors)
        if self._replay is None:
            return self._work(*tensors)
        for own, given in zip(self._inputs, tensors, strict=True):
            own.copy_(given)
        self._replay()
        return self._outputs

    def _capture(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        state, self._inputs = self._state(), [each.clone() for each in tensors]
        before = [each.clone() for each in state]
        results = tuple(each.clone() for each in self._work(*tensors))
        after = [each.clone() for each in state]
        try:
            replay, self._outputs = record(self._work, self._inputs)
            _restore(state, before)
            replay()
            pairs = zip((*self._outputs, *state), (*results, *after), strict=True)
            if not all(
                torch.allclose(a.double(), b.double(), 1e-3, 1e-4, equal_nan=True) for a, b in pairs
            ):
                raise RuntimeError("its result differs from the eager one")
            self._replay = replay
        except (RuntimeError, RunError) as error:  # The second is from the user's own model.
            logging.getLogger("ruler_dist").warning("Not using a CUDA graph: %s", error)
        _restore(state, after)
        return results


def can_capture(tensor: Tensor) -> bool:
    return tensor.is_cuda


def record(work: Work, inputs: Sequence[Tensor]) -> tuple[Callable[[], None], tuple[Tensor, ...]]:
    """A function that does the work again, and the tensors that it writes."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
    # Libraries set up their workspace on a stream's first use, which cannot be captured.
    side.wait_stream(own := torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work(*inputs)
    own.wait_stream(side)
    try:
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            outputs = work(*inputs)
    finally:
        # A capture that fails raises again as it ends, before it has put the stream back.
        torch.cuda.set_stream(own)
    return graph.replay, outputs


@torch.no_grad()
def _restore(state: Sequence[Tensor], saved: Sequence[Tensor]) -> None:
    for own, value in zip(state, saved, strict=True):
        own.copy_(value)
