"""Diagonal and narrowly banded precision matrices, as in time series and small separate groups."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.gaussian.layout import Layout, Root

WIDEST_BAND = 4
"""Diagonals above the main one. Inversion takes memory in proportion to the cube of this."""


class Banded(Layout):
    """The main diagonal and the `width` above it, each padded at its end to the full size."""

    def __init__(self, size: int, width: int) -> None:
        self.size, self.width, self.slot_count = size, width, size * (width + 1)
        self.name = ("diagonal", "tridiagonal", "banded")[min(width, 2)]
        self.cost = size * (width + 1) ** 2
        self.effort = size * (5 + 30 * width**2)

    def slots(self, earlier: Array, later: Array) -> Array:
        return (later - earlier) * self.size + earlier

    def root(self, stored: Array) -> Root:
        if self.width == 0:
            return _Diagonal(stored)
        bands = stored.reshape(self.width + 1, self.size, stored.shape[1])
        return _Tridiagonal(bands) if self.width == 1 else _Band(bands)

    def outer(self, vectors: Array) -> Array:
        """The entries of V V' in the slots, for V of shape (size, columns, B)."""
        bands = np.zeros((self.width + 1, self.size, vectors.shape[2]))
        for gap, band in enumerate(bands):
            end = self.size - gap
            band[:end] = np.einsum("icb,icb->ib", vectors[:end], vectors[gap:])
        return bands.reshape(self.slot_count, -1)


class _Diagonal(Root):
    def __init__(self, diagonal: Array) -> None:
        self.pivots = diagonal

    @cached_property
    def scale(self) -> Array:
        return np.sqrt(self.pivots)[:, None]

    def times(self, vectors: Array) -> Array:
        return vectors * self.scale

    def forward(self, vectors: Array) -> Array:
        return vectors / self.scale

    backward = forward

    def solve(self, vectors: Array) -> Array:
        return vectors / self.pivots[:, None]

    def inverse(self) -> Array:
        return 1 / self.pivots


class _Band(_Diagonal):
    """Q = L D L' with a unit diagonal in L. The members lie end to end in one long band.

    `band[i, 0]` is D[i] and `band[i, k]` is L[i + k, i].
    """

    def __init__(self, bands: Array) -> None:
        depth, size, batch = bands.shape
        self.band = self._decomposed(bands.transpose(0, 2, 1).reshape(depth, -1))
        if not _positive(self.band[:, 0]).all():  # a failure spoils the members that follow it
            self.band = np.concatenate([self._decomposed(bands[..., b]) for b in range(batch)])
        self.pivots = np.array(self.band[:, 0].reshape(batch, size).T, order="C")
        failed = ~_positive(self.pivots).all(axis=0)
        self.band.reshape(batch, size, depth)[failed] = np.eye(1, depth)

    @staticmethod
    def _decomposed(bands: Array) -> Array:
        lower, failed_at = lapack.dpbtrf(bands, lower=True)
        lower[1:] /= lower[0]
        lower[0] **= 2
        if failed_at:
            lower[0, failed_at - 1] = 0.0
        return lower.T

    def times(self, vectors: Array) -> Array:
        size, batch = self.pivots.shape
        slopes = self.band.reshape(batch, size, -1).T
        result = vectors.copy()
        for gap in range(1, len(slopes)):
            result[:-gap] += slopes[gap, :-gap, None] * vectors[gap:]
        return super().times(result)

    def forward(self, vectors: Array) -> Array:
        return self._end_to_end(_lower_solved, vectors) / self.scale

    def backward(self, vectors: Array) -> Array:
        return self._end_to_end(_upper_solved, vectors / self.scale)

    solve = Root.solve

    def inverse(self) -> Array:
        # Takahashi: S[i, i + g] + sum_k L[i + k, i] S[i + k, i + g] = (g == 0) / D[i]. With S laid
        # out like the band, these equations are themselves a banded triangular system.
        length, depth = self.band.shape
        width = depth - 1
        system = np.zeros((length, depth, width**2 + 1))
        for gap in range(depth):
            for k in range(1, depth):
                system[:, gap, min(k, gap) * depth + abs(k - gap) - gap] += self.band[:, k]
        known = np.zeros((length, depth))
        known[:, 0] = 1 / self.band[:, 0]
        inverse = _upper_solved(system.reshape(known.size, -1), known.reshape(-1, 1))
        return inverse.reshape(-1, len(self.pivots), depth).T.reshape(-1, self.pivots.shape[1])

    def _end_to_end(self, solved: Callable[[Array, Array], Array], vectors: Array) -> Array:
        size, columns, batch = vectors.shape
        result = solved(self.band, vectors.transpose(1, 2, 0).reshape(columns, -1).T)
        if batch > 1 and not np.isfinite(result).all():  # 0 * NaN has crossed between members
            bands = np.split(self.band, batch)
            return np.stack([solved(bands[b], vectors[..., b]) for b in range(batch)], axis=2)
        return result.T.reshape(columns, batch, size).transpose(2, 0, 1)


class _Tridiagonal(_Band):
    """The same, through routines that are several times as fast."""

    @staticmethod
    def _decomposed(bands: Array) -> Array:
        band = np.zeros(bands.shape[::-1])
        band[:, 0], band[:-1, 1], _ = lapack.dpttrf(bands[0], bands[1, :-1])
        return band

    def solve(self, vectors: Array) -> Array:
        return self._end_to_end(
            lambda band, given: lapack.dpttrs(band[:, 0], band[:-1, 1], given)[0], vectors
        )

    def inverse(self) -> Array:
        size, batch = self.pivots.shape
        # S[i, i] = 1 / D[i] + L[i + 1, i]^2 S[i + 1, i + 1]. On long chains fresh memory costs as
        # much as the arithmetic, so the system is built where the result will lie.
        inverse = np.empty((2, size * batch))
        system = np.square(self.band, out=inverse.reshape(-1, 2))
        system *= -1
        inverse[0] = _upper_solved(system, 1 / self.band[:, :1])[:, 0]
        np.multiply(self.band[:-1, 1], inverse[0, 1:], out=inverse[1, :-1])
        inverse[1] *= -1
        return inverse.reshape(2, batch, size).transpose(0, 2, 1).reshape(-1, batch)


def _positive(values: Array) -> Array:
    return (values > 0) & (values < np.inf)


def _lower_solved(band: Array, vectors: Array) -> Array:
    return lapack.dtbtrs(band.T, vectors, uplo="L", diag="U")[0]


def _upper_solved(band: Array, vectors: Array) -> Array:
    return lapack.dtbtrs(band.T, vectors, uplo="L", trans="T", diag="U")[0]
