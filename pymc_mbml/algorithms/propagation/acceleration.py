"""Anderson acceleration: where the last few sweeps were heading.

Near a fixed point a sweep is close to linear. So the blend of recent states whose changes cancel
is close to that point. Changes are measured on the beliefs, in sds, which makes it free of scale.
"""

import numpy as np
from scipy.linalg import lapack

from pymc_mbml.arrays import Array

DEPTH = 6
"""Sweeps that are blended."""
MOST_KEPT = 40_000_000
"""Numbers in all the copies of the state."""


def in_sds(position: Array, before: Array) -> Array:
    """The change from some means and log sds to others."""
    change = position - before
    change[0] *= np.exp(-position[1])
    return change.ravel()


class Acceleration:
    """A state is a list of arrays that settle what the next sweep does."""

    def __init__(self, state: list[Array]) -> None:
        self.shapes = [each.shape for each in state]
        self.depth = min(DEPTH, MOST_KEPT // max(1, sum(each.size for each in state)))
        self.usable = bool(state) and self.depth > 1
        self.forget()

    def forget(self) -> None:
        self.sweeps = 0

    def note(self, state: list[Array], change: Array, position: Array) -> None:
        """A sweep came to `state`, where the beliefs are at `position`, by `change`."""
        if not hasattr(self, "_copies"):
            self._copies = [np.empty((self.depth, each.size)) for each in state]
            self._changes, self._positions = np.empty((2, self.depth, change.size))
        place, self.sweeps = self.sweeps % self.depth, self.sweeps + 1
        self._changes[place], self._positions[place] = change, position.ravel()
        for copies, each in zip(self._copies, state, strict=True):
            copies[place] = each.ravel()

    def weights(self) -> Array | None:
        """Of the sweeps noted, in the blend whose changes cancel best."""
        count = min(self.sweeps, self.depth)
        if count < 2:
            return None
        products = self._changes[:count] @ self._changes[:count].T
        products.flat[:: count + 1] *= 1 + 1e-7
        _, weights, failed = lapack.dposv(products, np.ones(count))
        return None if failed else weights / weights.sum()

    def leap(self, weights: Array, position: Array) -> Array:
        """The change from `position` to a blend."""
        return -in_sds(position, (weights @ self._positions[: weights.size]).reshape(2, -1))

    def blend(self, weights: Array) -> list[Array]:
        pairs = zip(self._copies, self.shapes, strict=True)
        return [(weights @ copies[: weights.size]).reshape(shape) for copies, shape in pairs]
