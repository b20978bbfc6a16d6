"""The Gaussian block's side of the loop, with one message from each row to each of its elements."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_mbml.algorithms.propagation.updates import Damped, cavity_of, message_from
from pymc_mbml.arrays import Array, Sparse, summed_by
from pymc_mbml.blocks.gaussian import GaussianBlock, IndependentBelief, Piece
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.factors.part import Weights, gradient
from pymc_mbml.factors.quadratic import Quadratic, tilted_by_square
from pymc_mbml.factors.site import Site

BATCH = 8_192
"""Messages that are updated at once. Later batches see the earlier ones, which speeds convergence."""
FIRST_PRECISION = 1e-6


@dataclass(eq=False)
class Batch:
    """Rows that read equally many elements. Arrays are (elements in a row, rows)."""

    piece: Piece
    rows: Array
    elements: Array
    coefficients: Array
    messages: Damped
    offset: Array = 0.0
    likelihood: Any = None

    def copies(self, weights: Weights) -> Array:
        """A square takes its rows' count into its precision. A site sends a message for each."""
        if isinstance(self.piece, Quadratic):
            return 1.0
        copies = self.piece.part.weights(weights)[:, 0]
        return copies if copies.size == 1 else copies[self.rows]


def _batches(piece: Piece, matrix: Sparse, shortest: int, size: int) -> list[Batch]:
    counts, found = np.diff(matrix.indptr), []
    for count in np.flatnonzero(np.bincount(counts))[::-1]:
        alike = np.flatnonzero(counts == count)
        if count >= shortest:
            for rows in np.array_split(
                alike, min(alike.size, 1 + alike.size * count // max(BATCH, size))
            ):
                places = matrix.indptr[rows] + np.arange(count)[:, None]
                elements = matrix.indices[places].astype(np.intp)
                found.append(
                    Batch(
                        piece,
                        rows,
                        elements,
                        matrix.data[places],
                        Damped(np.zeros((2, places.size))),
                    )
                )
    return found


class Factorised:
    def __init__(self, block: GaussianBlock, features: Array) -> None:
        self.block, self.batches = block, []
        self.lone: dict[Quadratic, Sparse] = {}  # rows that read one element, and so are exact
        at_zero = self._at_zero(features)
        for piece in block.pieces:
            matrix = piece.jacobian.matrix
            if not matrix.has_canonical_format:
                matrix = matrix.copy()
                matrix.sum_duplicates()
            batches = _batches(piece, matrix, 1 if isinstance(piece, Site) else 2, block.size)
            self.batches += batches
            if isinstance(piece, Quadratic):
                self.lone[piece] = (
                    matrix.power(2).multiply((np.diff(matrix.indptr) == 1)[:, None]).T
                )
                continue
            offset, likelihood = (
                evaluate(piece.predictor, at_zero)[:, 0],
                piece.likelihood(features),
            )
            for batch in batches:
                batch.offset, batch.likelihood = offset[batch.rows], likelihood.rows(batch.rows)
        self.natural = np.zeros((2, block.size))
        self.precisions: dict[Piece, Array] = {}

    def _at_zero(self, features: Array) -> Array:
        features = features.copy()
        features[self.block.columns] = 0
        return features

    def start(self, features: Array, weights: Weights) -> IndependentBelief:
        self.solve(features, weights)
        for batch in self.batches:
            unbounded = self.natural[0, batch.elements.ravel()] <= 0
            start = FIRST_PRECISION
            if isinstance(batch.piece, Quadratic):
                start = (self.precisions[batch.piece][batch.rows] * batch.coefficients**2).ravel()
            batch.messages.values[0] = unbounded * start
        return self.solve(features, weights)

    def solve(self, features: Array, weights: Weights) -> IndependentBelief:
        block, sites = self.block, {site.part for site in self.block.sites}
        parts = [part for part in block.parts if part not in sites]
        shift = gradient(parts, self._at_zero(features), weights, block.mask)[block.columns, 0]
        self.natural = np.stack([np.zeros(block.size), shift])
        for quadratic, squares in self.lone.items():
            self.precisions[quadratic] = quadratic.row_precisions(features, weights)[:, 0]
            self.natural[0] += squares @ self.precisions[quadratic]
        for batch in self.batches:
            self._add(batch, batch.messages.values, weights)
        variance = 1 / self.natural[0, :, None]
        return IndependentBelief(block, self.natural[1, :, None] * variance, variance)

    def _add(self, batch: Batch, messages: Array, weights: Weights) -> None:
        copies = batch.copies(weights)
        if np.size(copies) > 1 or copies != 1:
            messages = (messages.reshape(2, *batch.elements.shape) * copies).reshape(2, -1)
        self.natural += summed_by(batch.elements.ravel(), messages, self.block.size)

    def update(self, belief: Any, features: Array, weights: Weights, step: float) -> None:
        for batch in self.batches:
            own = batch.messages.values.reshape(2, *batch.elements.shape)
            precision, shift = self.natural.take(batch.elements, axis=1)
            mean, variance = cavity_of(precision, shift, own)
            linear, squared = batch.coefficients, batch.coefficients**2
            centre = np.einsum("ij,ij->j", linear, mean) + batch.offset
            spread = np.einsum("ij,ij->j", squared, variance)
            if batch.likelihood is None:
                _, slope, curvature = tilted_by_square(
                    self.precisions[batch.piece][batch.rows], centre, spread
                )
            else:
                _, slope, curvature = batch.likelihood.tilted(centre, spread, (centre, spread))
            proposed = message_from(mean, variance, linear * slope, squared * curvature)
            self._add(batch, batch.messages.move(proposed.reshape(2, -1), step), weights)

    def retreat(self) -> None:
        for batch in self.batches:
            batch.messages.retreat()
