"""Exact draws of a Gaussian that is too entangled to factorise, by conjugate gradients.

Noise with the precision as its covariance is easy to make, one square at a time. Solving with it
gives noise with the inverse as its covariance.
"""

import numpy as np

from pymc_mbml.algorithms.chain.walkers import Move, Walkers
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.gaussian import GaussianBlock
from pymc_mbml.errors import UnsupportedModelError, quoted
from pymc_mbml.solvers.gaussian.iterative import conjugate_gradients

TOLERANCE, MOST_ITERATIONS = 1e-9, 2000


def is_sum_of_squares(block: GaussianBlock) -> bool:
    plain = all(q.whole and q.jacobian.scales is None for q in block.quadratics)
    return plain and not block.sites


class IterativeDraw(Move):
    description, passes = "Gibbs", 20

    def __init__(self, block: GaussianBlock) -> None:
        self.block, self.matrices = block, [q.jacobian.matrix for q in block.quadratics]
        self.squares = [matrix.power(2).T for matrix in self.matrices]

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        block, features, batch = self.block, walkers.features, walkers.state.batch
        precisions = [q.row_precisions(features, walkers.weights) for q in block.quadratics]
        rows = list(zip(self.matrices, precisions, strict=True))
        diagonal = sum(squares @ d for squares, d in zip(self.squares, precisions, strict=True))

        def solved(target: Array) -> Array:
            found, converged = conjugate_gradients(
                lambda x: sum(m.T @ (d * (m @ x)) for m, d in rows),
                lambda x: x / diagonal,
                target,
                TOLERANCE,
                MOST_ITERATIONS,
            )
            if not converged:
                raise UnsupportedModelError(
                    f"The Gaussian of {quoted([v.name for v in block.variables])} is too large to "
                    "factorise, and too nearly improper to solve by iteration. Use pm.sample."
                )
            return found

        mean = features[block.columns] + solved(block.slope(features, walkers.weights, {}))
        noise = solved(
            sum(m.T @ (np.sqrt(d) * rng.standard_normal((len(d), batch))) for m, d in rows)
        )
        features[block.columns] = mean + noise
        if walkers.notes is not None:
            walkers.notes.conditional.append((block.columns, mean, noise**2))
