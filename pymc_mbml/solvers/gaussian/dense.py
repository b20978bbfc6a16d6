"""Dense precision matrices: by LAPACK, or across the batch where they are many and small."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.gaussian.layout import Layout, Root
from pymc_mbml.threads import one_blas_thread

BRIEF_SIZES = range(32, 800)
"""BLAS shares work on such matrices among threads, to little gain. On a busy machine each call then
waits for the other thread, and takes ten times as long."""


def dense_effort(size: Array) -> Array:
    return size**3 / 25 + 6 * size**2


class Dense(Layout):
    """A square, row by row, of which the upper triangle is used."""

    name = "dense"

    def __init__(self, size: int) -> None:
        self.size, self.slot_count = size, size * size
        self.cost, self.effort = size**3 / 3, dense_effort(size)

    def slots(self, earlier: Array, later: Array) -> Array:
        return earlier * self.size + later

    def root(self, stored: Array) -> Root:
        batch = stored.shape[1]
        squares = stored.reshape(self.size, self.size, batch)
        # The loop in Python runs over whichever is shorter, until arithmetic outweighs it.
        return _AcrossBatch(squares) if self.size <= min(batch / 2, 50) else _ByMember(squares)


class _AcrossBatch(Root):
    """The textbook recurrences, one row at a time for all members."""

    def __init__(self, squares: Array) -> None:
        self.upper = upper = np.zeros(squares.shape)
        self.pivots = np.empty(squares.shape[1:])
        for i in range(len(upper)):
            row = squares[i, i:] - np.einsum("kb,kjb->jb", upper[:i, i], upper[:i, i:])
            self.pivots[i] = row[0]
            np.divide(row, np.sqrt(row[0]), out=upper[i, i:])

    def times(self, vectors: Array) -> Array:
        return np.einsum("ijb,jcb->icb", self.upper, vectors)

    def forward(self, vectors: Array) -> Array:
        return _substituted(self.upper.transpose(1, 0, 2), vectors)

    def backward(self, vectors: Array) -> Array:
        return _substituted(self.upper[::-1, ::-1], vectors[::-1])[::-1]

    def inverse(self) -> Array:
        # R Q^-1 = R^-T is lower triangular, which gives each row of Q^-1 from the later ones.
        inverse = np.empty(self.upper.shape)
        for i in reversed(range(len(inverse))):
            rest = slice(i + 1, None)
            slopes = self.upper[i, rest] / -self.upper[i, i]
            row = np.einsum("kb,kjb->jb", slopes, inverse[rest, rest])
            inverse[i, rest] = inverse[rest, i] = row
            inverse[i, i] = 1 / self.pivots[i] + np.einsum("kb,kb->b", slopes, row)
        return inverse.reshape(-1, self.upper.shape[-1])


def _substituted(lower: Array, vectors: Array) -> Array:
    result = np.empty(vectors.shape)
    for i in range(len(lower)):
        known = np.einsum("kb,kcb->cb", lower[i, :i], result[:i])
        np.divide(vectors[i] - known, lower[i, i], out=result[i])
    return result


class _ByMember(Root):
    """LAPACK reads by columns, so it sees each member's R as the lower triangle R'."""

    def __init__(self, squares: Array) -> None:
        self.lowers = []
        self.pivots = np.empty(squares.shape[1:])
        with self._threads():
            factors = [lapack.dpotrf(square, lower=True) for square in squares.T]
        for member, (lower, failed_at) in enumerate(factors):
            self.lowers.append(lower)
            self.pivots[:, member] = lower.diagonal() ** 2
            if failed_at:
                self.pivots[failed_at - 1 :, member] = 0.0

    def _threads(self) -> AbstractContextManager[None]:
        return one_blas_thread() if len(self.pivots) in BRIEF_SIZES else nullcontext()

    def times(self, vectors: Array) -> Array:
        return self._each(blas.dtrmv, blas.dtrmm, vectors, transposed=True)

    def forward(self, vectors: Array) -> Array:
        return self._each(blas.dtrsv, blas.dtrsm, vectors, transposed=False)

    def backward(self, vectors: Array) -> Array:
        return self._each(blas.dtrsv, blas.dtrsm, vectors, transposed=True)

    def inverse(self) -> Array:
        with self._threads():
            inverses = [lapack.dpotri(lower, lower=True)[0].T.ravel() for lower in self.lowers]
        return np.stack(inverses, axis=1)

    def _each(
        self, one: Callable[..., Any], many: Callable[..., Any], vectors: Array, transposed: bool
    ) -> Array:
        result = np.empty(vectors.shape)
        for member, lower in enumerate(self.lowers):
            given = vectors[:, :, member]
            if given.shape[1] == 1:
                result[:, 0, member] = one(lower, given[:, 0], lower=True, trans=transposed)
            else:  # acting on the transpose from the right spares a change of memory order
                with self._threads():
                    solved = many(1.0, lower, given.T, side=1, lower=True, trans_a=not transposed)
                result[:, :, member] = solved.T
        return result
