"""Passes precisions from rows of linear predictors to their elements, and variances back."""

from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array, Sparse, rows_of
from pymc_mbml.solvers.gaussian.products import (
    DenseBySparse,
    DenseProducts,
    LongRows,
    Products,
    pairs_in_rows,
    short_rows,
    squares,
)

_SMALL_TABLE = 2**21
"""Products of entries that may be stored however long the rows are."""


class Design:
    """A matrix C, (rows, width), whose rows are linear predictors. All work is lazy."""

    def __init__(self, matrix: Sparse) -> None:
        self.matrix = matrix

    @cached_property
    def pair_count(self) -> int:
        """An upper bound on the number of `pairs`, which does not build them."""
        dense, rest = self._split
        used = int(np.count_nonzero(np.bincount(rest.indices)))
        apart = min(int(pairs_in_rows(rest).sum()), used * (used - 1) // 2)
        return len(dense) * (len(dense) + 1) // 2 + (len(dense) + 1) * used + apart

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """Positions i <= j that cover the nonzeros of C' diag(d) C. Values at repeats add up."""
        first, second = (np.concatenate([p.pairs[end] for p in self._parts]) for end in (0, 1))
        return np.minimum(first, second), np.maximum(first, second)

    def gram(self, weights: Array) -> Array:
        """C' diag(d) C at the pairs, (pairs, B), for d of shape (rows, B) or (1, B)."""
        if not weights[:1].any() and not weights.any():
            return np.zeros((self.pairs[0].size, weights.shape[1]))
        if len(weights) != self.matrix.shape[0]:
            return self._unweighted * weights
        return np.concatenate([part.gram(weights) for part in self._parts])

    def row_variances(self, covariances: Array) -> Array:
        """diag(C S C'), (rows, B), from the entries of S at the pairs, (pairs, B)."""
        ends = np.cumsum([len(part.pairs[0]) for part in self._parts])
        shares = zip(self._parts, np.split(covariances, ends[:-1]), strict=True)
        first, *others = (part.row_variances(share) for part, share in shares)
        return sum(others, first)

    def grouped(self, group: Array, count: int, weight: Array) -> Sparse:
        """The matrix M, (pairs, count), for which M @ d is `gram(weight * d[group])`."""
        members = rows_of(weight[:, None], group[:, None], count)
        if count == 1:
            return sparse.csr_array(self.gram(members.toarray()))
        return sparse.vstack([part.grouped(members) for part in self._parts], format="csr")

    @cached_property
    def _unweighted(self) -> Array:
        return self.gram(np.ones((self.matrix.shape[0], 1)))

    @cached_property
    def _canonical(self) -> Sparse:
        if self.matrix.has_canonical_format:
            return self.matrix
        matrix = self.matrix.copy()
        matrix.sum_duplicates()
        return matrix

    @cached_property
    def _split(self) -> tuple[Array, Sparse]:
        """The columns that are best left to BLAS, and the matrix without their entries."""
        rows, width = self.matrix.shape
        if self.matrix.nnz <= 3 * rows:
            return np.arange(0), self._canonical
        if self.matrix.nnz >= rows * width and width <= rows:
            return np.arange(width), sparse.csr_array((rows, width))
        matrix = self._canonical
        counts = np.bincount(matrix.indices, minlength=width)
        used = np.flatnonzero(counts)
        crowded = len(used) <= rows and matrix.nnz > rows * max(8, len(used) / 8)
        is_dense = counts > (0 if crowded else rows / 2)
        if is_dense[used].all():
            return used, sparse.csr_array(matrix.shape)
        kept = np.flatnonzero(~is_dense[matrix.indices])
        parts = matrix.data[kept], matrix.indices[kept], np.searchsorted(kept, matrix.indptr)
        return np.flatnonzero(is_dense), sparse.csr_array(parts, shape=matrix.shape)

    @cached_property
    def _parts(self) -> list[Products]:
        dense, rest = self._split
        parts: list[Products] = []
        if len(dense):
            whole = len(dense) == rest.shape[1]
            block = (self.matrix if whole else self._canonical[:, dense]).toarray()
            among = DenseProducts(dense, np.ascontiguousarray(block.T, float))
            if not rest.nnz:
                return [among]
            parts += [among, DenseBySparse(among, rest)]
        parts.append(squares(rest))
        products = pairs_in_rows(rest).sum()
        if products:
            is_short = products <= 8 * rest.nnz + _SMALL_TABLE
            parts.append(short_rows(rest) if is_short else LongRows(rest))
        return parts
