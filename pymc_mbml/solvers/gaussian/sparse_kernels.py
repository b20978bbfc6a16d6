"""Loops over the sparse columns of a lower triangular factor L = R'.

Slot j holds L[j, j], and slots `starts[j]` to `starts[j + 1]` hold the entries below it, in the
sorted `rows`. The dense corner follows. The rows of a column that lie below row i all appear in
column i too, so one walk down column i finds them. Here the batch axis comes first: values are
(B, slots), and vectors are (B, size, columns) and are overwritten.
"""

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.compiled import kernel

_ONE = np.uint64(1)  # keeps slot numbers unsigned


@kernel
def locate(starts: Array, rows: Array, earlier: Array, later: Array, slots: Array) -> None:
    """Write the slots of those entries that lie outside the corner."""
    for k in range(len(slots)):
        column = earlier[k]
        if column >= len(starts) - 1:
            continue
        if later[k] == column:
            slots[k] = column
            continue
        low, high = np.int64(starts[column]), np.int64(starts[column + 1])
        while high - low > 1:
            middle = (low + high) // 2
            if rows[middle] > later[k]:
                high = middle
            else:
                low = middle
        slots[k] = low


@kernel
def factorise(starts: Array, rows: Array, corner: int, batch: Array) -> None:
    """Turn Q's sparse columns into L's, leaving their Schur complement in the corner."""
    split = len(starts) - 1
    for member in range(len(batch)):
        values = batch[member]
        for j in range(split):
            end = starts[j + 1]
            values[j] = np.sqrt(values[j])
            for a in range(starts[j], end):
                values[a] /= values[j]
            for a in range(starts[j], end):
                i, weight = rows[a], values[a]
                if i >= split:
                    origin = np.uint64(len(rows) + (i - split) * corner - split)
                    for b in range(a, end):
                        values[origin + rows[b]] -= weight * values[b]
                    continue
                values[i] -= weight * weight
                slot = starts[i]
                for b in range(a + _ONE, end):
                    while rows[slot] != rows[b]:
                        slot += _ONE
                    values[slot] -= weight * values[b]
                    slot += _ONE


@kernel
def invert(starts: Array, rows: Array, corner: int, factors: Array, inverses: Array) -> None:
    """Extend S = Q^-1 from the corner to L's pattern, by Takahashi's recurrence.

    S L is upper triangular with diagonal 1 / L[j, j], which gives column j from later columns.
    """
    split = len(starts) - 1
    for member in range(len(factors)):
        values, inverse = factors[member], inverses[member]
        for j in range(split - 1, -1, -1):
            end, explained = starts[j + 1], 0.0
            for a in range(starts[j], end):
                i, weight = rows[a], values[a]
                if i >= split:
                    origin = np.uint64(len(rows) + (i - split) * corner - split)
                    total = inverse[a] + weight * inverse[origin + i]
                    for b in range(a + _ONE, end):
                        entry = inverse[origin + rows[b]]
                        total += entry * values[b]
                        inverse[b] += entry * weight
                else:
                    total, slot = inverse[a] + weight * inverse[i], starts[i]
                    for b in range(a + _ONE, end):
                        while rows[slot] != rows[b]:
                            slot += _ONE
                        entry = inverse[slot]
                        total += entry * values[b]
                        inverse[b] += entry * weight
                        slot += _ONE
                inverse[a] = -total / values[j]
                explained += total * weight
            inverse[j] = (1 + explained) / (values[j] * values[j])


@kernel
def forward(starts: Array, rows: Array, factors: Array, batch: Array) -> None:
    """Solve L y = x, up to the corner."""
    columns = batch.shape[2]
    for member in range(len(factors)):
        values, x = factors[member], batch[member]
        solved = np.empty(columns)  # a separate row lets the innermost loop vectorise
        for j in range(len(starts) - 1):
            for c in range(columns):
                x[j, c] = solved[c] = x[j, c] / values[j]
            if columns == 1:
                for a in range(starts[j], starts[j + 1]):
                    x[rows[a], 0] -= values[a] * solved[0]
                continue
            for a in range(starts[j], starts[j + 1]):
                i, weight = rows[a], values[a]
                for c in range(columns):
                    x[i, c] -= weight * solved[c]


@kernel
def gather(starts: Array, rows: Array, factors: Array, batch: Array, solving: bool) -> None:
    """Outside the corner, multiply by L', or solve L'y = x given the corner's part of y."""
    split, columns = len(starts) - 1, batch.shape[2]
    for member in range(len(factors)):
        values, x = factors[member], batch[member]
        totals = np.empty(columns)
        for step in range(split):
            j = split - 1 - step if solving else step
            if columns == 1:
                total = 0.0
                for a in range(starts[j], starts[j + 1]):
                    total += values[a] * x[rows[a], 0]
                totals[0] = total
            else:
                for c in range(columns):
                    totals[c] = 0.0
                for a in range(starts[j], starts[j + 1]):
                    i, weight = rows[a], values[a]
                    for c in range(columns):
                        totals[c] += weight * x[i, c]
            diagonal = values[j]
            for c in range(columns):
                own = x[j, c]
                x[j, c] = (own - totals[c]) / diagonal if solving else own * diagonal + totals[c]
