"""One step of the gradient ascent that RULER's search makes."""

from typing import NamedTuple

from ruler_dist.core.arrays import Array, namespace


class Paths(NamedTuple):
    """Where each row's search ``ends`` so far, where it was ``earlier``, and if it is ``done``."""

    ends: Array
    earlier: Array
    done: Array


class AscentStep:
    """The arithmetic of one step, for the ``active`` rows. A backend may have kernels for it."""

    @staticmethod
    def step(ends: Array, active: Array, gradient: Array, bounds: tuple[Array, ...]) -> Array:
        xp, (unit, low, high) = namespace(ends), bounds
        return xp.clip(ends[active] + unit * xp.sign(gradient), low[active], high[active])

    @staticmethod
    def advance(paths: Paths, moved: Array, active: Array, steps_left: int) -> None:
        """A row that stands still, or steps back, would do so until its steps ran out."""
        xp, here, earlier = namespace(moved), paths.ends[active], paths.earlier[active]
        is_new = (moved != earlier).any(1)
        moves = ~paths.done[active] & (moved != here).any(1) & (is_new | (steps_left % 2 == 0))
        paths.earlier[active] = xp.where(moves[:, None], here, earlier)
        paths.ends[active] = xp.where(moves[:, None], moved, here)
        paths.done[active] = ~(moves & is_new)
