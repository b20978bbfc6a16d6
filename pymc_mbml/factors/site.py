"""Entries whose log density is any function of one linear predictor of a Gaussian."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.expressions import linear
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.nodes import Apply, Expression, Mapped, Opaque
from pymc_mbml.expressions.operations import PROBIT, STEP, Operation
from pymc_mbml.factors.linearity import Jacobian, jacobian, linear_leaves, regrouped
from pymc_mbml.factors.part import Part
from pymc_mbml.factors.quadrature import Likelihood, Quadrature
from pymc_mbml.factors.threshold import Threshold

NOISE: dict[Operation, float] = {
    PROBIT.log_cdf: 1.0,
    PROBIT.log_interval: 1.0,
    STEP.log_cdf: 0.0,
    STEP.log_interval: 0.0,
}
"""The variance of the Gaussian noise that each threshold adds to its argument."""


def _lines(leaf: Expression, features: Array, columns: Array, size: int) -> tuple[Array, Array]:
    """A linear expression with the Gaussian at zero, and its rise along two fixed directions."""
    points = np.repeat(features, 3, axis=1)
    weights = leaf.space.random_weights[columns]
    points[columns] = np.c_[np.zeros(columns.size), weights, 1 / weights]
    values = np.broadcast_to(evaluate(leaf, points), (size, 3))
    with np.errstate(invalid="ignore"):
        return values[:, 0], np.nan_to_num(values[:, 1:] - values[:, :1]).T


@dataclass(eq=False)
class Site:
    """Every leaf is a multiple of the predictor, plus something that the Gaussian does not move."""

    part: Part
    leaves: list[Expression]
    predictor: Expression
    variables: int
    columns: Array

    @cached_property
    def jacobian(self) -> Jacobian:
        return jacobian(self.predictor, self.variables, self.columns)

    @cached_property
    def threshold(self) -> Apply | None:
        """The probit or hard comparison that is all that this site does to its predictor."""
        base, terms = linear.parts(self.part.expression)
        reading = [(weight, node) for weight, node in terms if node.variables & self.variables]
        if base.variables & self.variables or len(reading) != 1 or (reading[0][0] != 1).any():
            return None
        node = reading[0][1]
        if not isinstance(node, Apply) or node.operation not in NOISE:
            return None
        plain = all(c in self.leaves or not c.variables & self.variables for c in node.children)
        return node if plain else None

    def likelihood(self, features: Array) -> Likelihood:
        """The entries as functions of their predictor, with other variables at one point."""
        node = self.threshold
        if node is not None:
            rest = evaluate(self.part.expression, features, {node: np.zeros((1, 1))})[:, 0]
            threshold = Threshold.of(
                NOISE[node.operation], rest, *(self._line(c, features) for c in node.children)
            )
            if threshold is not None:
                return threshold
        lines = {leaf: self._line(leaf, features) for leaf in self.leaves}
        return Quadrature(self.part.expression, features, lines)

    def _line(self, leaf: Expression, features: Array) -> tuple[Array, Array]:
        """The slope and intercept of a leaf in the predictor."""
        if leaf is self.predictor:
            return np.ones(1), np.zeros(1)
        size = self.predictor.size
        if not leaf.variables & self.variables:
            return np.zeros(1), evaluate(leaf, features)[:, 0]
        origin, (rise, _) = _lines(self.predictor, features, self.columns, size)
        start, (own, _) = _lines(leaf, features, self.columns, size)
        slope = np.divide(own, rise, out=np.zeros(size), where=rise != 0)
        return slope, start - np.where(slope != 0, slope * origin, 0)


def site_of(part: Part, variables: int, columns: Array) -> Site | None:
    """None if some entry reads the Gaussian through more than one predictor."""
    part = part.within(None, regrouped(part.expression, variables))
    expression, size = part.expression, part.expression.size
    leaves = linear_leaves(expression, variables)
    below = {node for leaf in leaves for node in leaf.nodes}
    for node in expression.nodes:
        if isinstance(node, Mapped | Opaque) and node.variables & variables and node not in below:
            return None
    predictor = leaves[0]
    if len(leaves) > 1:
        leaves.sort(key=lambda leaf: leaf in expression.children)  # a linear base has any scale
        predictor, probe = leaves[0], expression.space.probe
        reference = _lines(predictor, probe, columns, size)[1]
        for leaf in leaves[1:]:
            rise = _lines(leaf, probe, columns, size)[1]
            cross = rise[0] * reference[1] - rise[1] * reference[0]
            if (abs(cross) > 1e-6 * abs(rise).max(axis=0) * abs(reference).max(axis=0)).any():
                return None
            fresh = (reference[0] == 0) & (rise[0] != 0)
            predictor = linear.select(fresh, leaf, predictor)
            reference = np.where(fresh, rise, reference)
    return Site(part, leaves, linear.spread(predictor, size), variables, columns)
