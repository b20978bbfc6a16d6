"""Cumulative sums. A long one becomes a change of coordinates, so that it stays sparse."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml import limits
from pymc_mbml.arrays import Array, Sparse, row_numbers, scaled_rows, selection
from pymc_mbml.expressions import linear
from pymc_mbml.expressions.nodes import Affine, Apply, Expression, affine
from pymc_mbml.expressions.operations import PRODUCT
from pymc_mbml.lowering import wiring
from pymc_mbml.lowering.plate import Plate, Tensor, Unreadable, elementwise
from pymc_mbml.lowering.symbols import Symbol

SHORT = 64


class Rebased(Exception):
    """The coordinates have changed, so lowering must restart."""


@dataclass
class Basis:
    """The variables' values as `matrix @ coordinates`. None stands for the identity."""

    movable: Array  # the columns that may give their place to a partial sum
    matrix: Sparse | None = None
    log_volume: float = 0.0
    sums: dict[Symbol, Any] = field(default_factory=dict)
    frozen: bool = False

    def cumulative_sum(self, symbol: Symbol, plate: Plate, axis: int) -> Tensor:
        length = plate.shape[axis]
        if length > SHORT and not plate.ports:
            scalar, steps = _without_scalar(wiring.flat_expression(plate))
            if symbol in self.sums:
                total = (
                    self.sums[symbol]
                    if scalar is None
                    else Apply(PRODUCT, scalar, self.sums[symbol])
                )
                return wiring.flat_plate(total, plate.shape)
            if isinstance(steps, Affine) and not self.frozen:
                self._rebase(
                    symbol,
                    steps,
                    _along(
                        plate.shape, axis, sparse.eye_array(length) - sparse.eye_array(length, k=-1)
                    ),
                )
        if length > limits.DENSE_CUMSUM:
            raise Unreadable("a long cumulative sum")
        if plate.ports:
            return _running_sum(plate, axis)
        return wiring.linear_map(
            _along(plate.shape, axis, sparse.csr_array(np.tri(length))), plate, plate.shape
        )

    def _rebase(self, symbol: Symbol, steps: Affine, differences: Sparse) -> None:
        """Let each partial sum take the place of an element that only its own step reads."""
        from scipy.sparse.linalg import spsolve_triangular

        matrix, width = steps.matrix, steps.space.size
        private = (np.bincount(matrix.indices, minlength=width) == 1) & self.movable
        entry = np.full(steps.size, -1)
        candidates = np.flatnonzero(private[matrix.indices])
        entry[row_numbers(matrix)[candidates]] = candidates
        fixed = steps.counts == 0  # a constant step, such as a leading zero, needs no place
        if ((entry < 0) & ~fixed).any():
            return
        pivots, weights = matrix.indices[entry[~fixed]], matrix.data[entry[~fixed]]
        previous = np.asarray((differences < 0) @ (1.0 + np.arange(steps.size))).astype(int) - 1
        holder = np.where(fixed, previous, np.arange(steps.size))
        while (unsettled := (holder >= 0) & fixed[holder]).any():
            holder[unsettled] = holder[holder[unsettled]]
        column = np.full(steps.size + 1, 0)
        column[:-1][~fixed] = pivots
        sums = scaled_rows(selection(column[holder], width), 1.0 * (holder >= 0))
        constants = spsolve_triangular(differences, steps.offset + np.zeros(steps.size))
        others = matrix[~fixed] - scaled_rows(selection(pivots, width), weights)
        rows = scaled_rows(((differences @ sums)[~fixed] - others).tocsr(), 1 / weights)
        kept = np.ones(width)
        kept[pivots] = 0
        change = (sparse.diags_array(kept) + selection(pivots, width).T @ rows).tocsr()
        self.matrix = change if self.matrix is None else self.matrix @ change
        self.sums = {
            key: affine(old.space, old.matrix @ change, old.offset)
            for key, old in self.sums.items()
        }
        self.sums[symbol] = affine(steps.space, sums, constants)
        self.log_volume -= np.log(abs(weights)).sum()
        raise Rebased


def _without_scalar(expression: Expression) -> tuple[Expression | None, Expression]:
    """Split off a latent scale that all steps share."""
    if isinstance(expression, Apply) and expression.operation is PRODUCT:
        scalar, vector = sorted(expression.children, key=lambda child: child.size)
        if scalar.size == 1:
            return scalar, vector
    return None, expression


def _along(shape: tuple[int, ...], axis: int, matrix: Sparse) -> Sparse:
    """A matrix that acts along one axis of flattened arrays."""
    before, after = (sparse.eye_array(prod(part)) for part in (shape[:axis], shape[axis + 1 :]))
    result = sparse.csr_array(sparse.kron(sparse.kron(before, matrix, "csr"), after, "csr"))
    result.eliminate_zeros()
    return result


def _running_sum(plate: Plate, axis: int) -> Tensor:
    totals: list[Tensor] = []
    for place in range(plate.shape[axis]):
        step = wiring.part(plate, *[slice(None)] * axis, place, ...)
        totals.append(elementwise(linear.add, totals[-1], step) if totals else step)
    return wiring.join(totals, lambda *arrays: np.stack(arrays, axis=axis))


def zero_sum_basis(shape: tuple[int, ...], axes: int) -> tuple[Sparse, float]:
    """Differences of free coordinates, summing to zero on the last axes, and their log volume."""
    matrix = sparse.eye_array(prod(shape[: len(shape) - axes]))
    for length in shape[len(shape) - axes :]:
        ones, steps = np.ones(length - 1), np.arange(length - 1)
        entries = np.r_[ones, -ones], (np.r_[steps, steps + 1], np.r_[steps, steps])
        matrix = sparse.kron(matrix, sparse.csr_array(entries, shape=(length, length - 1)), "csr")
    lengths = [length for length in shape[len(shape) - axes :] if length > 1]
    return sparse.csr_array(matrix), sum(
        0.5 * np.log(n) * matrix.shape[1] / (n - 1) for n in lengths
    )
