"""Replicas that add up their gradients, through ``torch.distributed``."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, cast

import torch
from torch import Tensor, distributed
from torch._C._distributed_c10d import Store

from ruler_dist.runtime.cluster import Board, LostError

_SECONDS_TO_MEET = 120
# The driver notices a lost member. This ends only a wait that nothing else would.
_LONGEST_STEP = timedelta(minutes=30)


class Group:
    """Member ``rank`` of ``size``, which listens at its node's ``address`` and at no other."""

    def __init__(self, board: Board, rank: int, size: int, address: str) -> None:
        gloo, self._store = cast(Any, distributed.ProcessGroupGloo), _Store(board)
        options = gloo._Options()
        options._devices = [gloo.create_device(hostname=address, lazy_init=False)]
        options._timeout, options._threads = _LONGEST_STEP, 1
        self.rank, self.size = rank, size
        try:
            self._gloo = gloo(self._store, rank, size, options)
        except RuntimeError as error:
            raise LostError(f"The trainers could not connect to each other: {error}") from None
        self.add_up(torch.zeros(1))  # Once all have come this far, none reads the board again.
        for name in self._store.written:
            del board[name]

    def add_up(self, tensor: Tensor) -> None:
        """Replace a tensor by the sum of every member's."""
        if self._gloo is None:
            raise LostError("A trainer has left the others.")
        try:
            self._gloo.allreduce([tensor]).wait()
        except RuntimeError as error:
            raise LostError(f"A trainer lost the others: {error}") from None

    def leave(self) -> None:
        """Close the connections, so that no other member waits for this one."""
        self._gloo = None


class _Store(Store):
    """Torch's own TCPStore would listen at every address, and look its clients up in the DNS."""

    def __init__(self, board: Board) -> None:
        super().__init__()
        self._board, self.written = board, set[str]()

    def set(self, key: str, value: Any) -> None:
        self._board[key] = value
        self.written.add(key)

    def get(self, key: str) -> bytes:
        deadline = time.monotonic() + _SECONDS_TO_MEET
        while (value := self._board.get(key)) is None:
            if time.monotonic() > deadline:
                raise RuntimeError(f"one did not come in {_SECONDS_TO_MEET} s")
            time.sleep(0.01)
        return value

    def wait(self, keys: Sequence[str], timeout: object = None) -> None:
        for key in keys:
            self.get(key)
