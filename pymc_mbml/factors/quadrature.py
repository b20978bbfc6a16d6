"""The user's own likelihood under a Gaussian cavity, by adaptive quadrature."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pymc_mbml.arrays import Array, floored, is_impossible, normalise
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.nodes import Constant, Expression

MOST_ADAPTATIONS = 40
BLOCK = 2**20
"""Points that are evaluated at once."""


class Likelihood(Protocol):
    def rows(self, rows: Array) -> "Likelihood": ...

    def tilted(
        self, mean: Array, variance: Array, guide: tuple[Array, Array]
    ) -> tuple[Array, Array, Array]:
        """log Z under a cavity for each row, with its slope and negative curvature in the mean.

        `guide` is a guess at the tilted mean and variance.
        """


def _rule(points: Array, weights: Array) -> tuple[Array, Array]:
    """Points and log weights for integrating over the real line."""
    return points, np.log(weights)


_points, _weights = np.polynomial.hermite_e.hermegauss(8)
HERMITE = _rule(_points, _weights * np.exp(_points**2 / 2))
_grid = np.linspace(-2.2, 2.2, 55)
# Trapezoids, spaced ever wider so as to reach the far side of a skewed density.
STRETCHED = _rule(2.2 * np.sinh(_grid), 2.2 * np.cosh(_grid) * (_grid[1] - _grid[0]))


@dataclass
class Quadrature:
    """`lines` gives the slope and intercept, in the predictor, of each node that reads it."""

    expression: Expression
    features: Array
    lines: dict[Expression, tuple[Array, Array]]

    def rows(self, rows: Array) -> "Quadrature":
        lines: dict[Expression, tuple[Array, Array]] = {}

        def visit(node: Expression) -> Expression:
            if node in self.lines:  # a stand-in, which is never evaluated
                standin = Constant(np.zeros(rows.size))
                slope, start = (a if a.size == 1 else a[rows] for a in self.lines[node])
                lines[standin] = slope, start
                return standin
            return (
                node
                if node.size == 1 and self.lines.keys().isdisjoint(node.nodes)
                else node.taken(rows, visit)
            )

        expression = visit(self.expression)
        return Quadrature(expression, self.features, lines)

    def _log_likelihood(self, points: Array) -> Array:
        """At points of shape (nodes, rows)."""
        pieces = []
        for block in np.array_split(points, min(len(points), 1 + points.size // BLOCK)):
            known = {leaf: (slope * block + start).T for leaf, (slope, start) in self.lines.items()}
            pieces.append(evaluate(self.expression, self.features, known).T)
        return floored(np.vstack(pieces))

    def tilted(
        self, mean: Array, variance: Array, guide: tuple[Array, Array]
    ) -> tuple[Array, Array, Array]:
        variance = np.maximum(variance, 1e-24 * (1 + mean**2))
        centre, sd = guide[0], np.sqrt(np.clip(guide[1], 1e-12 * variance, None))
        # A smooth site that barely moves its cavity is close to a low polynomial across it.
        weak = self.expression.smooth and (abs(guide[1] / variance - 1) < 0.1).all()
        nodes, log_weights = (each[:, None] for each in (HERMITE if weak else STRETCHED))
        for _ in range(MOST_ADAPTATIONS):
            points = centre + sd * nodes
            mass = (
                self._log_likelihood(points) - (points - mean) ** 2 / (2 * variance) + log_weights
            )
            log_mass = normalise(mass) + np.log(sd) - 0.5 * np.log(2 * np.pi * variance)
            shift = nodes[:, 0] @ mass
            spread = np.sqrt(np.einsum("ij,ij->j", mass, (nodes - shift) ** 2))
            tilted_mean, tilted_sd = centre + sd * shift, sd * spread
            unsettled = (abs(shift) > 0.7) | (spread < 0.6) | (spread > 1.5)
            if not unsettled.any():
                break
            outside = (mass[0] + mass[-1] > 0.5) | is_impossible(log_mass)
            next_sd = np.where(outside, 3 * sd, np.maximum(tilted_sd, 0.1 * sd))
            centre, sd = np.where(unsettled, tilted_mean, centre), np.where(unsettled, next_sd, sd)
            nodes, log_weights = (each[:, None] for each in STRETCHED)
        shrinkage = np.minimum(1 - tilted_sd**2 / variance, 1 - 1e-12)
        return log_mass, (tilted_mean - mean) / variance, shrinkage / variance
