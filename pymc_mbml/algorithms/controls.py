"""Control variates from Stein's identity, with their coefficients fitted element by element.

For any smooth f, `f(linear) * pull + variance * f'(linear)` has mean zero. If the posterior is
Gaussian, a constant f and a linear f remove all the noise from the mean and the variance. Two
curved ones take up most of what skewness leaves.
"""

from typing import Literal

import numpy as np

from pymc_mbml.algorithms.notes import Slopes
from pymc_mbml.arrays import Array

CONTROLS = 4
SHRINKAGE = 0.5
"""The weight, in draws, of the coefficients that suit a Gaussian."""


class Controls:
    """Keeps sums of the vector (1, controls, gap, gap**2), in units of each element's spread."""

    def __init__(self, slopes: Slopes, centre: Array) -> None:
        self.columns, self.centre = slopes.columns, centre
        spread = np.sqrt(np.mean(slopes.variance, axis=1, keepdims=True))
        self.unit = np.where(spread > 0, spread, 1)
        self.offset = (slopes.middle - centre) / self.unit
        size, width, batch = self.columns.size, CONTROLS + 3, slopes.pull.shape[1]
        self.by_draw, self.by_block = np.zeros((2, width, width, size))
        # NumPy is quick only along a long last axis, so a few walkers go first in memory.
        self.order: Literal["C", "F"] = "F" if size > batch else "C"
        sums = np.zeros((3, width, size, batch) if self.order == "C" else (3, width, batch, size))
        self.vector, self.block, self.by_walker = sums if self.order == "C" else sums.swapaxes(2, 3)
        self.vector[0] = 1

    def add(self, slopes: Slopes) -> None:
        vector, unit = self.vector, self.unit
        u, pull = (np.divide(each, unit, order=self.order) for each in (slopes.linear, slopes.pull))
        gap = np.subtract(slopes.values, self.centre, order=self.order) / unit
        variance, bend = slopes.variance / unit**2, np.sqrt(4 + u * u)
        rise = variance * u / bend
        bend -= 2
        vector[1], vector[2] = pull, u * pull + variance
        vector[3] = bend * pull + rise
        vector[4] = bend * vector[2] + u * rise
        vector[5], vector[6] = gap, gap * gap
        self.block += vector
        _add_products(self.by_draw, vector)

    def end_block(self, length: int) -> None:
        self.block /= length
        self.by_walker += self.block
        _add_products(self.by_block, self.block)
        self.block[:] = 0

    def estimates(self) -> tuple[Array, Array, Array]:
        """The first two moments about the centre, and their errors by blocks and by walkers."""
        draws, blocks, batch = self.by_draw[0, 0, 0], self.by_block[0, 0, 0], self.block.shape[2]
        scatter = np.nan_to_num(_centred(self.by_draw))
        gaussian = np.zeros((len(scatter), CONTROLS, 2))
        gaussian[:, 0, 0], gaussian[:, 1, 1] = 1, 1
        gaussian[:, 0, 1] = 2 * self.offset[:, 0]
        own, cross = scatter[:, :CONTROLS, :CONTROLS], scatter[:, :CONTROLS, CONTROLS:]
        ridge = (SHRINKAGE + 1e-12 * np.trace(own, axis1=1, axis2=2))[:, None, None]
        fitted = np.linalg.solve(own + ridge * np.eye(CONTROLS), ridge * gaussian - cross)
        weights = np.concatenate([fitted, np.broadcast_to(np.eye(2), (len(own), 2, 2))], axis=1)
        walkers = weights.swapaxes(1, 2) @ self.by_walker[1:].swapaxes(0, 1) * (batch / blocks)
        spread = np.einsum("nik,nik->nk", weights, _centred(self.by_block) @ weights)
        by_block = np.sqrt(np.maximum(spread, 0) / (blocks * (blocks - 1)))
        by_walker = walkers.std(axis=2, ddof=1) / np.sqrt(batch)
        optimism = 1 + 3 * CONTROLS / draws  # the same draws fitted the coefficients
        units = np.hstack([self.unit, self.unit**2])
        found = walkers.mean(axis=2), by_block * optimism, by_walker * optimism
        return tuple((each * units).T for each in found)


def _add_products(total: Array, vectors: Array) -> None:
    """Add each element's outer products, summed over walkers, to the upper triangle."""
    for row, vector in enumerate(vectors):
        total[row, row:] += np.einsum("nb,jnb->jn", vector, vectors[row:])


def _centred(upper: Array) -> Array:
    """The scatter about the mean, from sums of products of vectors that begin with a one."""
    products = upper.T + np.triu(upper.transpose(2, 0, 1), 1)
    sums = products[:, :1, 1:]
    return products[:, 1:, 1:] - sums.swapaxes(1, 2) * sums / products[:, :1, :1]
