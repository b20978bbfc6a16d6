"""A diagonal or banded core, and a few elements that touch all of it, as in hierarchical models.

With Q = [[A, C], [C', E]], the root is [[Ra, W], [0, Re]], where W = Ra^-T C and Re is the root
of E - W'W.
"""

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.gaussian.banded import Banded
from pymc_mbml.solvers.gaussian.dense import Dense
from pymc_mbml.solvers.gaussian.layout import Layout, Root


class Bordered(Layout):
    """The core's slots, then the last columns of the whole matrix, row by row."""

    def __init__(self, core: Banded, border: int) -> None:
        self.core, self.corner = core, Dense(border)
        self.size = core.size + border
        self.slot_count = core.slot_count + self.size * border
        self.name = f"{core.name} with a dense border of {border:,}"
        self.cost = core.cost + core.size * border * (border + core.width) + self.corner.cost
        coupling = core.size * border * (15 + 20 * core.width + border / 5)
        self.effort = core.effort + coupling + self.corner.effort + 1000

    def slots(self, earlier: Array, later: Array) -> Array:
        beyond = later - self.core.size
        in_border = self.core.slot_count + earlier * self.corner.size + beyond
        return np.where(beyond < 0, self.core.slots(earlier, later), in_border)

    def root(self, stored: Array) -> Root:
        return _BorderedRoot(self, stored)


class _BorderedRoot(Root):
    def __init__(self, layout: Bordered, stored: Array) -> None:
        self.layout, self.split = layout, layout.core.size
        batch = stored.shape[1]
        border = stored[layout.core.slot_count :].reshape(layout.size, -1, batch)
        self.core = layout.core.root(stored[: layout.core.slot_count])
        self.coupling = self.core.forward(border[: self.split])
        schur = border[self.split :] - _product(self.coupling.swapaxes(0, 1), self.coupling)
        self.corner = layout.corner.root(schur.reshape(-1, batch))
        self.pivots = np.concatenate([self.core.pivots, self.corner.pivots])

    def times(self, vectors: Array) -> Array:
        head, tail = vectors[: self.split], vectors[self.split :]
        head = self.core.times(head) + _product(self.coupling, tail)
        return np.concatenate([head, self.corner.times(tail)])

    def forward(self, vectors: Array) -> Array:
        head = self.core.forward(vectors[: self.split])
        tail = vectors[self.split :] - _product(self.coupling.swapaxes(0, 1), head)
        return np.concatenate([head, self.corner.forward(tail)])

    def backward(self, vectors: Array) -> Array:
        tail = self.corner.backward(vectors[self.split :])
        head = self.core.backward(vectors[: self.split] - _product(self.coupling, tail))
        return np.concatenate([head, tail])

    def inverse(self) -> Array:
        # With V the last columns of R^-1, Q^-1 is V V' plus the core's own inverse.
        _, border, batch = self.coupling.shape
        identity = np.broadcast_to(np.eye(border)[..., None], (border, border, batch))
        tail = self.corner.backward(identity)
        head = self.core.backward(_product(self.coupling, -tail))
        core = self.core.inverse() + self.layout.core.outer(head)
        last = [_product(part, tail.swapaxes(0, 1)).reshape(-1, batch) for part in (head, tail)]
        return np.concatenate([core, *last])


def _product(left: Array, right: Array) -> Array:
    """The matrix product for each member: (i, k, B) by (k, j, B)."""
    if left.shape[2] == 1:
        return (left[..., 0] @ right[..., 0])[..., None]
    if min(*left.shape[:2], right.shape[1]) < (8 if left.shape[2] >= 16 else 2):
        return np.einsum("ikb,kjb->ijb", left, right)  # too thin to repay the copies for BLAS
    left, right = (np.ascontiguousarray(part.transpose(2, 0, 1)) for part in (left, right))
    return (left @ right).transpose(1, 2, 0)
