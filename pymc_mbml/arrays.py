"""Array types and the few array routines that every layer needs."""

import copy
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Array: TypeAlias = Any  # a NumPy array; its shape is stated where it is defined
Sparse: TypeAlias = Any  # a SciPy CSR array

IMPOSSIBLE = -1e290
"""Stands for log 0 inside sums and matrix products, where 0 * -inf would give NaN."""


def is_impossible(log_value: Array) -> Array:
    return ~(log_value > IMPOSSIBLE / 1e3)


def floored(log_value: Array) -> Array:
    """Log values with -inf and NaN replaced by `IMPOSSIBLE`."""
    return np.fmax(log_value, IMPOSSIBLE)


def rows_of(data: Array, columns: Array, width: int) -> Sparse:
    """A sparse matrix whose row i holds `data[i]` in `columns[i]`, both of shape (rows, count)."""
    rows, count = columns.shape
    index = np.int32 if max(columns.size, width) < 2**31 else np.int64
    values = np.array(np.broadcast_to(data, columns.shape), dtype=float, order="C").ravel()
    starts = np.arange(rows + 1, dtype=index) * count
    return sparse.csr_array((values, columns.astype(index).ravel(), starts), shape=(rows, width))


def selection(columns: Array, width: int) -> Sparse:
    """The matrix that picks `columns` from a vector."""
    return rows_of(1.0, columns[:, None], width)


def row_numbers(matrix: Sparse) -> Array:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def row_length(matrix: Sparse) -> int:
    """The number of entries in each row, or 0 if the rows differ in that."""
    starts = matrix.indptr
    length = int(starts[1]) if starts.size > 1 else 0
    even = length * (starts.size - 1) == starts[-1] and (starts[1:] - starts[:-1] == length).all()
    return length if even else 0


def with_data(matrix: Sparse, data: Array) -> Sparse:
    """A matrix of the same pattern with other values, less the zeros."""
    if data.all():
        result = copy.copy(matrix)  # which skips the constructor's checks
        result.data = data
        return result
    parts = (data.copy(), matrix.indices.copy(), matrix.indptr.copy())
    result = sparse.csr_array(parts, shape=matrix.shape)
    result.eliminate_zeros()
    return result


def scaled_rows(matrix: Sparse, factors: Array) -> Sparse:
    if factors.size == 1:
        return with_data(matrix, matrix.data * factors)
    if length := row_length(matrix):
        if length > 4:
            return with_data(matrix, (matrix.data.reshape(-1, length) * factors[:, None]).ravel())
        data = np.empty(matrix.nnz)
        for place in range(length):  # NumPy is slow along a short last axis
            np.multiply(matrix.data[place::length], factors, out=data[place::length])
        return with_data(matrix, data)
    return with_data(matrix, matrix.data * np.repeat(factors, np.diff(matrix.indptr)))


def renumbered(codes: Array, bound: int) -> tuple[Array, Array]:
    """The distinct values among integers below `bound`, and each code's place among them."""
    if bound > 8 * codes.size + 1000:
        distinct, place = np.unique(codes, return_inverse=True)
        return distinct, place.reshape(codes.shape)
    seen = np.zeros(bound, bool)
    seen[codes] = True
    if seen.all():
        return np.arange(bound), codes
    return np.flatnonzero(seen), (np.cumsum(seen) - 1)[codes]


def distinct_rows(table: Array) -> tuple[Array, Array]:
    """The first of each kind of row in an integer table, and the kind of every row."""
    if len(table) == 1:
        return np.zeros(1, np.intp), np.zeros(1, np.intp)
    mixers = mixed(np.arange(1, table.shape[1] + 1, dtype=np.uint64))
    hashes = mixed(table.astype(np.uint64)) @ (mixers | np.uint64(1))
    _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
    return first, kind


def mixed(bits: Array) -> Array:
    """Scramble 64-bit integers, so that sums of them rarely collide."""
    bits = bits ^ (bits >> np.uint64(31))
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(29)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(32)
    return bits


def summed_by(groups: Array, values: Array, count: int) -> Array:
    """Sums along the last axis of `values` within each group."""
    if values.ndim == 1:
        return np.bincount(groups, values, count)
    if count == 1:
        return values.sum(axis=1, keepdims=True, dtype=float)
    sums = np.zeros((len(values), count))
    for total, row in zip(sums, np.asarray(values, float), strict=True):
        np.add.at(total, groups, row)
    return sums


def normalise(log_weights: Array) -> Array:
    """Turn log weights into probabilities along axis 0, in place. Returns the log of each total."""
    top = log_weights.max(axis=0)
    log_weights -= top
    np.maximum(log_weights, -746.0, out=log_weights)  # exp is slow on huge arguments
    np.exp(log_weights, out=log_weights)
    total = log_weights.sum(axis=0)
    log_weights *= 1 / total
    return top + np.log(total)


@cache
def keep_freed_memory() -> None:
    """Spare each sweep the page faults of fresh memory, which can double its time.

    Linux's allocator hands freed memory back to the system once that passes twice the largest
    block freed so far, counting blocks up to 32 MB. This one is never touched, so it costs nothing.
    """
    np.empty(30 * 2**20, np.uint8)
