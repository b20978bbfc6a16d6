"""The Gaussian block's side of the loop, with one message from each row to each of its elements."""

from typing import Any

import numpy as np

from pymc_mbml.algorithms.propagation.batches import Batch, Chains, batches_of
from pymc_mbml.algorithms.propagation.means import Means
from pymc_mbml.algorithms.propagation.updates import Damped
from pymc_mbml.arrays import Array, Sparse, with_data
from pymc_mbml.blocks.gaussian import GaussianBlock, IndependentBelief
from pymc_mbml.expressions.evaluation import Values, evaluate
from pymc_mbml.factors.part import Weights, gradient
from pymc_mbml.factors.quadratic import Quadratic

FIRST_PRECISION = 1e-6
MANY_MESSAGES = 100_000
"""From here a solve for the means costs more than the sweep, so it waits until it is needed."""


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
            batches = batches_of(piece, matrix, block.size)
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
        self.chains = [batch for batch in self.batches if isinstance(batch, Chains)]
        self.means: Means | None = None
        if self.chains or sum(batch.elements.size for batch in self.batches) < MANY_MESSAGES:
            self.solve_for_means()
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
                    start = (batch.on_predictors[0] * batch.squares).ravel()
                batch.messages.values[0] = unbounded[batch.elements.ravel()] * start
                self._add(batch, batch.messages.values, weights)
        for batch in self.chains:
            self._send(batch, weights, 1.0)
        self._counted = True
        return self._belief()

    def _read_exact(self, features: Array, weights: Weights) -> None:
        block, sites = self.block, {site.part for site in self.block.sites}
        parts = [part for part in block.parts if part not in sites]
        at_zero = self._at_zero(features)
        shift = gradient(parts, at_zero, weights, block.mask)[block.columns, 0]
        self._exact = np.stack([np.zeros(block.size), shift])
        precisions = {q: q.row_precisions(features, weights)[:, 0] for q in self.lone}
        for quadratic, squares in self.lone.items():
            self._exact[0] += squares @ precisions[quadratic]
        # A row's whole square goes into its messages. If its linear term stayed here, that would
        # follow a change in the precision at once, while the rest lagged behind.
        known: Values = {}
        for batch in self.batches:
            if isinstance(batch.piece, Quadratic):
                batch.offset = evaluate(batch.piece.predictor, at_zero, known)[batch.rows, 0]
                tightness = precisions[batch.piece][batch.rows]
                batch.on_predictors = np.stack([tightness, -tightness * batch.offset])
                pull = batch.coefficients * batch.on_predictors[1]
                np.subtract.at(self._exact[1], batch.elements.ravel(), pull.ravel())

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

    def _send(self, batch: Batch, weights: Weights, step: float) -> None:
        proposed = batch.proposed(self.natural, keep=self.means is not None)
        self._add(batch, batch.messages.move(proposed.reshape(2, -1), step), weights)

    def update(self, belief: Any, features: Array, weights: Weights, step: float) -> None:
        if self.block.coupled:  # the other blocks have moved since the last solve
            self.solve(features, weights)
        for batch in self.batches:
            if batch not in self.chains:
                self._send(batch, weights, step)
        for batch in self.chains:
            self._send(batch, weights, 1.0)
        if self.means and self.means.move(belief.mean[:, 0], self._exact, weights, step):
            self._counted = False

    def solve_for_means(self) -> bool:
        """End each later update with a solve for all the means. False if that would add nothing."""
        joining = [batch for batch in self.batches if len(batch.elements) > 1]
        if self.means is not None or joining in ([], self.chains[:1]):
            return False
        self.means = Means(self.batches, self.block.size)
        return True
