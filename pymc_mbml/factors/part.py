"""A factor's log density as a sum of parts, each on the entries where it is not zero."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.expressions import linear
from pymc_mbml.expressions.evaluation import Values, add_gradient, evaluate, prepare_gradient
from pymc_mbml.expressions.nodes import Expression, Opaque
from pymc_mbml.graph import Factor, weighted_total

Weights = dict[Factor, Array]
"""How many rows are in each entry of a factor, as (entries or 1, batch or 1)."""


@dataclass(eq=False)
class Part:
    factor: Factor
    entries: Array | None  # None stands for all, in order
    expression: Expression

    @property
    def variables(self) -> int:
        return self.expression.variables

    @property
    def positions(self) -> Array:
        return np.arange(self.expression.size) if self.entries is None else self.entries

    @cached_property
    def differentiable(self) -> bool:
        return not any(isinstance(node, Opaque) for node in self.expression.nodes)

    def weights(self, weights: Weights) -> Array:
        own = weights[self.factor]
        return own if self.entries is None or len(own) == 1 else own[self.entries]

    def within(self, rows: Array | None, expression: Expression) -> "Part":
        """Another expression on some of this part's entries."""
        if rows is None:
            return Part(self.factor, self.entries, linear.spread(expression, self.expression.size))
        return Part(self.factor, self.positions[rows], linear.spread(expression, rows.size))

    def taken(self, rows: Array) -> "Part":
        if rows.size == self.expression.size:
            return self
        return self.within(rows, linear.take(self.expression, rows))

    def terms(self) -> Iterator[tuple[Array | None, Array, Expression]]:
        """Each nonlinear term as the rows where it is present, its weights and its node there."""
        for weight, node in linear.parts(self.expression)[1]:
            if weight.all():
                yield None, weight, node
            elif (rows := np.flatnonzero(weight)).size:
                yield rows, weight[rows], linear.take(node, rows)

    def split(self) -> list["Part"]:
        """The linear base, and each nonlinear term."""
        base = linear.parts(self.expression)[0]
        parts = [] if linear.is_zero(base) else [self.within(None, base)]
        return parts + [self.within(rows, linear.scale(w, node)) for rows, w, node in self.terms()]


def whole(factor: Factor) -> Part:
    return Part(factor, None, factor.expression)


def parts_of(factor: Factor) -> list[Part]:
    if "parts" not in factor.derived:
        factor.derived["parts"] = whole(factor).split()
    return factor.derived["parts"]


def reading(parts: list[Part], variables: int) -> list[Part]:
    return [part for part in parts if part.variables & variables]


def log_density(
    parts: list[Part], features: Array, weights: Weights, known: Values | None = None
) -> Array:
    total, known = np.zeros(features.shape[1]), {} if known is None else known
    for part in parts:
        total += weighted_total(part.weights(weights), evaluate(part.expression, features, known))
    return total


def gradient(
    parts: list[Part],
    features: Array,
    weights: Weights,
    variables: int,
    known: Values | None = None,
) -> Array:
    """The slope of the parts by the features, complete in the rows of `variables`."""
    total, known = np.zeros(features.shape), {} if known is None else known
    for part in parts:
        if part.expression.children:
            if not part.differentiable:
                continue
            prepare_gradient(part.expression, features, known, variables)
        add_gradient(part.expression, part.weights(weights), known, variables, total)
    return total
