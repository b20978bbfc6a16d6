"""Brings the means of a factorised Gaussian to their fixed point, given how each row pulls.

Factorised messages settle on the means of the joint Gaussian that their rows stand for. Sweeps are
slow to find them, since the elements take turns to move, and conjugate gradients are quick.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from pymc_mbml.algorithms.propagation.batches import Batch, Chains
from pymc_mbml.arrays import Array, with_data
from pymc_mbml.factors.part import Weights
from pymc_mbml.solvers.gaussian.iterative import conjugate_gradients

TOLERANCE, MOST_ITERATIONS = 0.01, 50
"""The rows' pulls change from sweep to sweep, so a rough solution serves."""


class Means:
    def __init__(self, batches: list[Batch], size: int) -> None:
        self.batches = batches
        lengths = np.concatenate([np.full(b.rows.size, len(b.elements)) for b in batches])
        data = np.concatenate([batch.coefficients.T.ravel() for batch in batches])
        columns = np.concatenate([batch.elements.T.ravel() for batch in batches])
        starts = np.r_[0, np.cumsum(lengths)]
        self.matrix = sparse.csr_array((data, columns, starts), (lengths.size, size))
        self.transposed, self.squares = self.matrix.T, with_data(self.matrix, data**2).T
        self.pattern = with_data(self.matrix, np.ones(data.size)).T
        chains = [batch for batch in batches if isinstance(batch, Chains)]
        self.chains = max(chains, key=lambda batch: batch.rows.size, default=None)

    def move(self, mean: Array, exact: Array, weights: Weights, step: float) -> bool:
        """Change the messages' shifts so that they give better means than `mean`, if any are found.

        `exact` has the precisions and shifts that come from no batch.
        """
        copies = np.concatenate([np.ones(b.rows.size) * b.copies(weights) for b in self.batches])
        tightness, shift = (np.hstack([b.on_predictors for b in self.batches]) * copies)[..., None]
        diagonal = exact[0, :, None] + self.squares @ tightness
        if not diagonal.min() > 0:
            return False

        def times(vector: Array) -> Array:
            pulls = self.transposed @ (tightness * (self.matrix @ vector))
            return pulls + exact[0, :, None] * vector

        slope = exact[1, :, None] + self.transposed @ shift - times(mean[:, None])
        guess = self._preconditioner(diagonal)
        change = step * conjugate_gradients(times, guess, slope, TOLERANCE, MOST_ITERATIONS)[0]
        if not (change.any() and np.isfinite(change.sum())):
            return False
        # The force that is left on an element is taken from its messages evenly. Otherwise it would
        # push all elements at once, which overshoots where their columns are alike.
        left = (slope - times(change))[:, 0] / np.maximum(self.pattern @ copies, 1e-300)
        mean = mean + change[:, 0]
        for batch in self.batches:
            precisions = batch.messages.values[0].reshape(batch.elements.shape)
            shifts = batch.shifts(precisions, mean.take(batch.elements)) - left.take(batch.elements)
            batch.messages.move_shifts(shifts.ravel())
        return True

    def _preconditioner(self, diagonal: Array) -> Callable[[Array], Array]:
        """Solves with the diagonal, and with the links of the longest chains."""
        if self.chains is None:
            return lambda vector: vector / diagonal
        order = self.chains.order
        pivots, slopes, failed = lapack.dpttrf(diagonal[order, 0], self.chains.band())

        def solved(vector: Array) -> Array:
            result = vector / diagonal
            if not failed:
                result[:, 0][order] = lapack.dpttrs(pivots, slopes, vector.take(order))[0]
            return result

        return solved
