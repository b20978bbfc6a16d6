"""The Gaussian block's side of the loop, with one message from each row to each of its elements."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_mbml.algorithms.propagation.updates import Damped, cavity_of, message_from
from pymc_mbml.arrays import Array, Sparse, with_data
from pymc_mbml.blocks.gaussian import GaussianBlock, IndependentBelief, Piece
from pymc_mbml.expressions.evaluation import Values, evaluate
from pymc_mbml.factors.part import Weights, gradient
from pymc_mbml.factors.quadratic import Quadratic, tilted_by_square
from pymc_mbml.factors.site import Site

BATCH = 8_192
"""Messages updated at once. Later batches see the earlier ones, which speeds convergence."""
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

    @cached_property
    def squares(self) -> Array:
        return self.coefficients**2

    def copies(self, weights: Weights) -> Array:
        """A square takes its rows' count into its precision. A site sends a message for each."""
        if isinstance(self.piece, Quadratic):
            return np.ones(1)
        copies = self.piece.part.weights(weights)[:, 0]
        return copies if copies.size == 1 else copies[self.rows]


def _batches(piece: Piece, matrix: Sparse, size: int) -> list[Batch]:
    shortest = 1 if isinstance(piece, Site) else 2
    counts, found = np.diff(matrix.indptr), []
    for count in np.flatnonzero(np.bincount(counts))[::-1]:
        alike = np.flatnonzero(counts == count)
        if count >= shortest:
            splits = 1 + alike.size * count // max(BATCH, size)
            for rows in np.array_split(alike, min(alike.size, splits)):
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
            batches = _batches(piece, matrix, block.size)
            self.batches += batches
            if isinstance(piece, Quadratic):
                counts = np.diff(matrix.indptr)
                self.lone[piece] = with_data(
                    matrix, matrix.data**2 * (counts == 1).repeat(counts)
                ).T
                continue
            offset, likelihood = (
                evaluate(piece.predictor, at_zero)[:, 0],
                piece.likelihood(features),
            )
            for batch in batches:
                batch.offset, batch.likelihood = offset[batch.rows], likelihood.rows(batch.rows)
        self.natural = np.zeros((2, block.size))
        self.precisions: dict[Piece, Array] = {}
        self._exact: Array = None  # the share of `natural` that needs no messages
        self._counted = False

    @property
    def damped(self) -> list[Damped]:
        return [batch.messages for batch in self.batches]

    def recount(self) -> None:
        """Note that the messages have been changed from outside."""
        self._counted = False

    def _at_zero(self, features: Array) -> Array:
        features = features.copy()
        features[self.block.columns] = 0
        return features

    def start(self, features: Array, weights: Weights) -> IndependentBelief:
        self._read_exact(features, weights)
        self.natural = self._exact.copy()
        unbounded = self.natural[0] <= 0
        for batch in self.batches:
            batch.messages.values[:] = 0
            if unbounded.any():
                start = FIRST_PRECISION
                if isinstance(batch.piece, Quadratic):
                    start = (self.precisions[batch.piece][batch.rows] * batch.squares).ravel()
                batch.messages.values[0] = unbounded[batch.elements.ravel()] * start
                self._add(batch, batch.messages.values, weights)
        self._counted = True
        return self._belief()

    def _read_exact(self, features: Array, weights: Weights) -> None:
        block, sites = self.block, {site.part for site in self.block.sites}
        parts = [part for part in block.parts if part not in sites]
        at_zero = self._at_zero(features)
        shift = gradient(parts, at_zero, weights, block.mask)[block.columns, 0]
        self._exact = np.stack([np.zeros(block.size), shift])
        for quadratic, squares in self.lone.items():
            self.precisions[quadratic] = quadratic.row_precisions(features, weights)[:, 0]
            self._exact[0] += squares @ self.precisions[quadratic]
        # A row's whole square goes into its messages. If its linear term stayed here, that would
        # follow a change in the precision at once, while the rest lagged behind.
        known: Values = {}
        for batch in self.batches:
            if isinstance(batch.piece, Quadratic):
                batch.offset = evaluate(batch.piece.predictor, at_zero, known)[batch.rows, 0]
                pull = batch.coefficients * (
                    self.precisions[batch.piece][batch.rows] * batch.offset
                )
                np.add.at(self._exact[1], batch.elements.ravel(), pull.ravel())

    def solve(
        self, features: Array, weights: Weights, known: Values | None = None
    ) -> IndependentBelief:
        if self.block.coupled or self.block.gated:
            self._read_exact(features, weights)
            self._counted = False
        if not self._counted:
            self.natural, self._counted = self._exact.copy(), True
            for batch in self.batches:
                self._add(batch, batch.messages.values, weights)
        return self._belief()

    def _belief(self) -> IndependentBelief:
        variance = 1 / self.natural[0, :, None]
        return IndependentBelief(self.block, self.natural[1, :, None] * variance, variance)

    def _add(self, batch: Batch, messages: Array, weights: Weights) -> None:
        copies = batch.copies(weights)
        if copies.size > 1 or copies[0] != 1:
            messages = (messages.reshape(2, *batch.elements.shape) * copies).reshape(2, -1)
        for total, values in zip(self.natural, messages, strict=True):
            np.add.at(total, batch.elements.ravel(), values)

    def update(self, belief: Any, features: Array, weights: Weights, step: float) -> None:
        for batch in self.batches:
            own = batch.messages.values.reshape(2, *batch.elements.shape)
            precision, shift = self.natural.take(batch.elements, axis=1)
            mean, variance = cavity_of(precision, shift, own)
            linear, squared = batch.coefficients, batch.squares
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
