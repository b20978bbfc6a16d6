"""Anderson acceleration: leaps to where the last few sweeps were heading.

Near a fixed point a sweep is close to linear. So the blend of recent messages whose changes cancel
is close to that point. Changes are measured on the beliefs, in sds, which makes it free of scale.
"""

import numpy as np
from scipy.linalg import lapack

from pymc_mbml.algorithms.propagation.updates import Damped
from pymc_mbml.arrays import Array

DEPTH = 6
"""Sweeps that are blended."""
MOST_KEPT = 40_000_000
"""Numbers in all the copies of the messages."""


class Acceleration:
    def __init__(self, messages: list[Damped]) -> None:
        self.messages = messages
        self.depth = min(DEPTH, MOST_KEPT // max(1, sum(each.values.size for each in messages)))
        self.usable = bool(messages) and self.depth > 1
        self.forget()

    def forget(self) -> None:
        self.sweeps = 0

    def blend(self, change: Array, position: Array) -> tuple[Array, Array] | None:
        """Note a sweep that came to `position` by `change`. Gives weights, and where they lead."""
        if not hasattr(self, "_copies"):
            self._copies = [np.empty((self.depth, each.values.size)) for each in self.messages]
            self._changes, self._positions = np.empty((2, self.depth, change.size))
        place, self.sweeps = self.sweeps % self.depth, self.sweeps + 1
        self._changes[place], self._positions[place] = change, position
        for copies, each in zip(self._copies, self.messages, strict=True):
            copies[place] = each.values.ravel()
        count = min(self.sweeps, self.depth)
        if count < 2:
            return None
        products = self._changes[:count] @ self._changes[:count].T
        products.flat[:: count + 1] *= 1 + 1e-7
        _, weights, failed = lapack.dposv(products, np.ones(count))
        if failed:
            return None
        weights /= weights.sum()
        return weights, weights @ self._positions[:count]

    def leap(self, weights: Array) -> None:
        for copies, each in zip(self._copies, self.messages, strict=True):
            each.move((weights @ copies[: weights.size]).reshape(each.values.shape), 1)
