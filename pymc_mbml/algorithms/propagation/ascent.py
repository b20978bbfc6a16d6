"""Variational sweeps, with leaps between them that are kept only if the bound does not fall."""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.linalg import norm

from pymc_mbml.algorithms.propagation.acceleration import DEPTH, Acceleration, in_sds
from pymc_mbml.algorithms.propagation.loop import Propagation
from pymc_mbml.arrays import Array

FIRST_REACH = 4.0
"""In lengths of a sweep's change."""
MOST_GAIN = 100.0
"""The most that the changes still to come are taken to be, as a multiple of the last."""


def ascend(
    loop: Propagation, tolerance: float, sweeps: int, on_sweep: Callable[[Propagation], None] | None
) -> tuple[bool, int, list[float]]:
    """Sweep until the beliefs settle. Returns whether they did, the sweeps, and the bounds."""
    leaps, bounds, gains = _Leaps(loop), [], deque[float](maxlen=DEPTH)
    before, bound, last = loop.moments(), None, None
    for iteration in range(1, sweeps + 1):
        if loop.solver:
            bounds.append(_bound(loop) if bound is None else bound)
        if not loop.sweep(1.0):
            return False, iteration, bounds or [np.nan]
        if not loop.solver:
            bounds.append(_bound(loop))
        if on_sweep:
            on_sweep(loop)
        position = loop.moments()
        change = in_sds(position, before)
        size = abs(change).max(initial=0)
        if last is not None:
            # In a geometric series this is the ratio of the changes still to come to the last. A
            # leap hides the slowest series for a while, so the largest recent ratio is used.
            gains.append(float(norm(in_sds(position, last[0])) / norm(change - last[1])))
        if size < 1e-9 or (gains and size * np.clip(max(gains), 0.25, MOST_GAIN) < tolerance):
            return True, iteration, bounds
        bound = leaps.attempt(change, position, bounds[-1]) if 1 < iteration < sweeps else None
        before, last = position if bound is None else loop.moments(), (position, change)
    return False, sweeps, bounds


def _bound(loop: Propagation) -> float:
    if loop.solver:
        loop.solve_discrete()
    return loop.objective()


class _Leaps:
    """`reach` limits the length of a leap, and grows while leaps succeed."""

    def __init__(self, loop: Propagation) -> None:
        self.loop, self.reach = loop, FIRST_REACH
        self.acceleration = Acceleration(loop.parameters())

    def attempt(self, change: Array, position: Array, least: float) -> float | None:
        """Leap, and return the bound there, unless that is below `least`."""
        loop, acceleration = self.loop, self.acceleration
        if not acceleration.usable:
            return None
        state = loop.parameters()
        acceleration.note(state, change, position)
        if (weights := acceleration.weights()) is None:
            return None
        leap = acceleration.leap(weights, position)
        ratio = float(norm(leap) / norm(change))
        share = self.reach / max(ratio, self.reach)
        # A blend that lies behind the sweeps is a point that they flee, so the leap flees it too.
        if leap @ change < 0:
            share = -share
        blend = acceleration.blend(weights)
        target = [a + share * (b - a) for a, b in zip(state, blend, strict=True)]
        if loop.move_to(target) and (bound := _bound(loop)) >= least:
            self.reach *= 2 if ratio > self.reach else 1
            return bound
        loop.move_to(state)
        self.reach = max(1, min(self.reach, ratio) / 4)
        acceleration.forget()
        acceleration.note(state, change, position)
        return None
