"""The products C[r, i] C[r, j] of a design matrix, held in the way that suits each kind of pair."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array, Sparse, renumbered, row_numbers, scaled_rows

_CACHED = 2**16
"""Numbers in a temporary array that should stay in the processor's cache."""

_PIECE = 2**21
"""Numbers in a temporary sparse matrix."""


class Products(Protocol):
    """A share of a `Design`'s pairs, with the same methods. `members` is (rows, groups)."""

    pairs: tuple[Array, Array]

    def gram(self, weights: Array) -> Array: ...

    def row_variances(self, covariances: Array) -> Array: ...

    def grouped(self, members: Sparse) -> Sparse: ...


class Table:
    """Stored products, (rows, pairs). A pair off the diagonal counts twice in a variance."""

    def __init__(self, pairs: tuple[Array, Array], table: Sparse, copies: int) -> None:
        self.pairs, self.table, self.transposed, self.copies = pairs, table, table.T, copies

    def gram(self, weights: Array) -> Array:
        return self.transposed @ weights

    def row_variances(self, covariances: Array) -> Array:
        return self.table @ (self.copies * covariances)

    def grouped(self, members: Sparse) -> Sparse:
        return sparse.csr_array(self.transposed @ members)


def squares(matrix: Sparse) -> Table:
    """The pairs on the diagonal."""
    used, compact = _without_empty_columns(matrix)
    parts = compact.data**2, compact.indices, compact.indptr
    return Table((used, used), sparse.csr_array(parts, shape=compact.shape), 1)


def pairs_in_rows(matrix: Sparse) -> Array:
    lengths = np.diff(matrix.indptr).astype(np.int64)
    return lengths * (lengths - 1) // 2


def short_rows(matrix: Sparse) -> Table:
    """The pairs off the diagonal."""
    used, compact = _without_empty_columns(matrix)
    width, counts = len(used), pairs_in_rows(compact)
    if compact.nnz == 2 * len(counts) and counts.max() == 1:
        left, right = np.s_[::2], np.s_[1::2]
    else:
        left, right = _entry_pairs(compact)
    first, second = compact.indices[left], compact.indices[right]
    if len(first) <= min(2 * width, width * (width - 1) // 2):  # too few to be worth merging
        pair = np.arange(len(first))
    else:
        codes, pair = renumbered(first.astype(np.int64) * width + second, width**2)
        first, second = np.divmod(codes, width)
    parts = compact.data[left] * compact.data[right], pair, np.r_[0, np.cumsum(counts)]
    table = sparse.csr_array(parts, shape=(len(counts), len(first)))
    return Table((used[first], used[second]), table, 2)


def _entry_pairs(matrix: Sparse) -> tuple[Array, Array]:
    """Each stored entry, with each later one in its row."""
    entries = np.arange(matrix.nnz)
    later = matrix.indptr[1:][row_numbers(matrix)] - entries - 1
    left = np.repeat(entries, later)
    return left, np.arange(len(left)) + (entries + 1 + later - np.cumsum(later))[left]


def _without_empty_columns(matrix: Sparse) -> tuple[Array, Sparse]:
    used, columns = renumbered(matrix.indices, matrix.shape[1])
    parts = np.asarray(matrix.data, float), columns, matrix.indptr
    return used, sparse.csr_array(parts, shape=(matrix.shape[0], len(used)))


class LongRows:
    """The pairs off the diagonal, where their products are too many to store."""

    def __init__(self, matrix: Sparse) -> None:
        self.matrix, self.transposed = matrix, matrix.T.tocsr()
        present = self.transposed.astype(bool)
        self.pattern = sparse.triu(present @ present.T, k=1, format="csr")
        self.pattern.sort_indices()
        self.pairs = row_numbers(self.pattern), self.pattern.indices

    def gram(self, weights: Array) -> Array:
        result = np.empty((self.pattern.nnz, weights.shape[1]))
        for member, column in enumerate(weights.T):
            whole = self.transposed @ scaled_rows(self.matrix, column)
            whole.sort_indices()
            # SciPy resets flags on its indices, which fails on arrays that came from a pickle.
            result[:, member] = whole[self.pairs[0].copy(), self.pairs[1].copy()]
        return result

    def row_variances(self, covariances: Array) -> Array:
        result = np.empty((self.matrix.shape[0], covariances.shape[1]))
        reach = self.matrix.astype(bool) @ np.diff(self.pattern.indptr).astype(np.int64)
        for member, column in enumerate(covariances.T):
            parts = 2 * column, self.pattern.indices, self.pattern.indptr
            upper = sparse.csr_array(parts, shape=self.pattern.shape)
            for rows in _pieces(np.minimum(reach, upper.shape[1])):
                piece = self.matrix[rows]
                result[rows, member] = (piece @ upper).multiply(piece).sum(axis=1)
        return result

    def grouped(self, members: Sparse) -> Sparse:
        width = self.matrix.shape[1]
        codes = self.pairs[0] * width + self.pairs[1]
        result = sparse.csr_array((len(codes), members.shape[1]))
        for rows in _pieces(pairs_in_rows(self.matrix)):
            table = short_rows(self.matrix[rows])
            pair = np.searchsorted(codes, table.pairs[0].astype(np.int64) * width + table.pairs[1])
            sums = table.grouped(members[rows]).tocoo()
            result += sparse.csr_array((sums.data, (pair[sums.row], sums.col)), shape=result.shape)
        return result


def _pieces(sizes: Array) -> Iterator[slice]:
    """Runs of rows whose sizes sum to about `_PIECE`."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _PIECE)) + 1
    return (slice(start, end) for start, end in pairwise([0, *cuts, len(sizes)]))


class DenseProducts:
    """The pairs among dense columns, which are the rows of `block`."""

    def __init__(self, columns: Array, block: Array) -> None:
        self.columns, self.block = columns, block
        self.first, self.second = np.triu_indices(len(columns))
        self.pairs = columns[self.first], columns[self.second]

    def gram(self, weights: Array) -> Array:
        width, batch = len(self.block), weights.shape[1]
        if batch >= width:  # then forming the products once is cheaper than weighting B times
            return sum(table @ weights[rows] for rows, table in self._tables())
        result = np.zeros((batch, width, width))
        has_roots = weights.min(initial=0) >= 0  # BLAS does half the work on a symmetric product
        weights = np.sqrt(weights) if has_roots else weights
        for rows, piece in self._slices():
            for square, column in zip(result, weights[rows].T, strict=True):
                scaled = piece * np.ascontiguousarray(column)
                square += scaled @ (scaled if has_roots else piece).T
        return result[:, self.first, self.second].T

    def row_variances(self, covariances: Array) -> Array:
        width, batch = len(self.block), covariances.shape[1]
        counted = covariances * (1 + (self.first != self.second))[:, None]
        if batch >= width:
            return np.concatenate([table.T @ counted for _, table in self._tables()])
        uppers = np.zeros((batch, width, width))
        uppers[:, self.first, self.second] = counted.T
        result = np.empty((self.block.shape[1], batch))
        for rows, piece in self._slices():
            for member, upper in enumerate(uppers):
                result[rows, member] = np.einsum("ir,ir->r", upper @ piece, piece)
        return result

    def grouped(self, members: Sparse) -> Sparse:
        if members.shape[1] < len(self.block):
            return sparse.csr_array(self.gram(members.toarray()))
        across = members.T.tocsr()
        sums = [across @ (self.block[i:] * own).T for i, own in enumerate(self.block)]
        return sparse.csr_array(np.hstack(sums).T)

    def _slices(self) -> Iterator[tuple[slice, Array]]:
        step = max(_CACHED // len(self.block), 512)
        for start in range(0, self.block.shape[1], step):
            yield slice(start, start + step), self.block[:, start : start + step]

    def _tables(self) -> Iterator[tuple[slice, Array]]:
        step = max(_CACHED // len(self.first), 32)
        for start in range(0, self.block.shape[1], step):
            piece = self.block[:, start : start + step]
            yield slice(start, start + step), piece[self.first] * piece[self.second]


class DenseBySparse:
    """The pairs of a dense column with a sparse one."""

    def __init__(self, dense: DenseProducts, rest: Sparse) -> None:
        self.block = dense.block[:, :, None]
        used, self.rest = _without_empty_columns(rest)
        self.transposed = self.rest.T
        self.pairs = np.repeat(dense.columns, len(used)), np.tile(used, len(dense.columns))

    def gram(self, weights: Array) -> Array:
        return np.concatenate([self.transposed @ (column * weights) for column in self.block])

    def row_variances(self, covariances: Array) -> Array:
        shares = zip(self.block, np.split(2 * covariances, len(self.block)), strict=True)
        return sum(column * (self.rest @ share) for column, share in shares)

    def grouped(self, members: Sparse) -> Sparse:
        sums = [self.transposed @ scaled_rows(members, column[:, 0]) for column in self.block]
        return sparse.vstack(sums, format="csr")
