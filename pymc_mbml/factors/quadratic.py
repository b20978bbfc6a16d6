"""Terms of the form -precision * predictor**2 / 2, with a predictor linear in a Gaussian."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_mbml.arrays import Array, Sparse
from pymc_mbml.expressions import algebra, linear
from pymc_mbml.expressions.evaluation import Values, evaluate
from pymc_mbml.expressions.nodes import Expression, Mapped, Sum
from pymc_mbml.expressions.operations import PRODUCT, SQUARE
from pymc_mbml.factors.linearity import Jacobian, is_linear, jacobian
from pymc_mbml.factors.part import Part, Weights

FEW_PRECISIONS = 16


@dataclass(eq=False)
class Quadratic:
    """The curvature of a part. `whole` says that the part consists of this term alone."""

    part: Part
    precision: Part
    predictor: Expression
    jacobian: Jacobian
    whole: bool

    def row_precisions(
        self, features: Array, weights: Weights, known: Values | None = None
    ) -> Array:
        each = evaluate(self.precision.expression, features, known)
        return self.precision.weights(weights) * each

    @cached_property
    def _grouped(self) -> tuple[Sparse, Expression] | None:
        """With fixed counts and few distinct precisions, the rows are summed once and for all."""
        factor, precision = self.part.factor, self.precision.expression
        if factor.scope is not None:
            return None
        counts = self.precision.weights({factor: factor.counts})
        if not precision.variables:
            each = evaluate(precision, None)
            each = each[:1] if (each == each[0]).all() else each
            return self.jacobian.design.gram(counts * each), linear.ONE
        _, first, group = np.unique(precision.fingerprint, return_index=True, return_inverse=True)
        if first.size > FEW_PRECISIONS:
            return None
        counts = np.broadcast_to(counts[:, 0], group.shape)
        matrix = self.jacobian.design.grouped(group, first.size, counts)
        return matrix, linear.take(precision, first)

    def precision_values(
        self, features: Array, weights: Weights, known: Values | None = None
    ) -> Array:
        """What it adds to the Gaussian's precision matrix, at `jacobian.positions`."""
        if self._grouped is None:
            gram = self.jacobian.design.gram(self.row_precisions(features, weights, known))
        else:
            gram, distinct = self._grouped
            gram = gram if distinct is linear.ONE else gram @ evaluate(distinct, features)
        return self.jacobian.precision(gram, features)


def tilted_by_square(precision: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """log Z for a Gaussian predictor, with its slope and negative curvature in the mean."""
    curvature = precision / (1 + precision * variance)
    slope = -curvature * mean
    return 0.5 * (slope * mean - np.log1p(precision * variance)), slope, curvature


Square = tuple[Part, Expression]  # a coefficient on some entries, and what is squared


def _squares(coefficient: Part, node: Expression, variables: int) -> list[Square] | None:
    """The squares in `coefficient * node`, or None if it is more than quadratic."""
    if is_linear(node, variables):
        return []
    factor = coefficient.expression
    if algebra.is_call(node, SQUARE) and is_linear(node.children[0], variables):
        return [(coefficient, node.children[0])]
    if algebra.is_call(node, PRODUCT):
        a, b = sorted(node.children, key=lambda child: bool(child.variables & variables))
        if not a.variables & variables:
            return _squares(coefficient.within(None, algebra.multiply(factor, a)), b, variables)
        if is_linear(a, variables) and is_linear(b, variables):  # 4ab = (a + b)**2 - (a - b)**2
            return [
                (
                    coefficient.within(None, linear.scale(sign / 4, factor)),
                    linear.add(a, linear.scale(sign, b)),
                )
                for sign in (1, -1)
            ]
    if isinstance(node, Mapped):
        matrix = linear_rows(node, factor.size).tocoo()
        terms = [(matrix.row, matrix.data, linear.take(node.children[0], matrix.col))]
    elif isinstance(node, Sum):
        terms = list(coefficient.within(None, node).terms())
    else:
        return None
    found = []
    for rows, weight, term in terms:
        scaled = linear.scale(weight, factor if rows is None else linear.take(factor, rows))
        squares = _squares(coefficient.within(rows, scaled), term, variables)
        if squares is None:
            return None
        found += squares
    return found


def linear_rows(node: Mapped, size: int) -> Sparse:
    return node.matrix if node.size == size else node.matrix[np.zeros(size, int)]


def squares_in(part: Part, variables: int) -> list[Square] | None:
    return _squares(part.within(None, linear.ONE), part.expression, variables)


def _is_one_square(node: Expression, variables: int) -> bool:
    base, terms = linear.parts(node)
    if isinstance(node, Sum):
        bare = not (base.variables or base.offset.any()) and len(terms) == 1
        return bare and _is_one_square(terms[0][1], variables)
    if algebra.is_call(node, PRODUCT):
        reading = [child for child in node.children if child.variables & variables]
        return len(reading) == 1 and _is_one_square(reading[0], variables)
    return algebra.is_call(node, SQUARE)


def quadratics_of(
    part: Part, squares: list[Square], variables: int, columns: Array
) -> list[Quadratic]:
    found = []
    for coefficient, argument in squares:
        predictor = linear.spread(argument, coefficient.expression.size)
        if predictor.variables & variables:
            precision = coefficient.within(None, linear.scale(-2, coefficient.expression))
            whole = _is_one_square(part.expression, variables)
            whole &= predictor.size == part.expression.size
            found.append(
                Quadratic(
                    part, precision, predictor, jacobian(predictor, variables, columns), whole
                )
            )
    return found
