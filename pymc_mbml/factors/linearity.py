"""In which variables an expression is linear, and its coefficients there."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array, Sparse, renumbered, row_numbers, scaled_rows
from pymc_mbml.expressions import algebra, linear
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.nodes import Affine, Apply, Expression, Mapped, Sum
from pymc_mbml.expressions.operations import PRODUCT
from pymc_mbml.solvers.gaussian import Design


def products(expression: Expression) -> list[tuple[int, int]]:
    """The variables on the two sides of each product."""
    found = (node for node in expression.nodes if algebra.is_call(node, PRODUCT))
    return [(node.children[0].variables, node.children[1].variables) for node in found]


def curved(expression: Expression) -> int:
    """The variables in which it is not linear, even with all others fixed."""
    mask = 0
    for node in expression.nodes:
        if algebra.is_call(node, PRODUCT):
            mask |= node.children[0].variables & node.children[1].variables
        elif not isinstance(node, Affine | Sum | Mapped):
            mask |= node.variables
    return mask


def is_linear(expression: Expression, variables: int) -> bool:
    """Whether it is linear in the variables jointly."""
    if curved(expression) & variables:
        return False
    return not any(a & variables and b & variables for a, b in products(expression))


def regrouped(expression: Expression, variables: int) -> Expression:
    """The same function, with the linear terms of each nonlinear sum gathered into one."""
    if not expression.variables & variables or is_linear(expression, variables):
        return expression
    if isinstance(expression, Apply):
        children = [regrouped(child, variables) for child in expression.children]
        unchanged = all(a is b for a, b in zip(children, expression.children, strict=True))
        return expression if unchanged else Apply(expression.operation, *children)
    if not isinstance(expression, Sum):
        return expression
    base, terms = expression.base, [(w, regrouped(n, variables)) for w, n in expression.terms]
    straight = [bool(n.variables & variables) and is_linear(n, variables) for _, n in terms]
    in_base = bool(base.variables & variables)
    if sum(straight) + in_base < 2:
        return Sum(base, terms)
    gathered = Sum(base if in_base else linear.ZERO, list(compress(terms, straight)))
    others = [term for term, is_straight in zip(terms, straight, strict=True) if not is_straight]
    return Sum(linear.ZERO if in_base else base, [(np.ones(1), gathered), *others])


def linear_leaves(expression: Expression, variables: int) -> list[Expression]:
    """The largest pieces of an expression that read the variables and are linear in them."""
    if not expression.variables & variables:
        return []
    if is_linear(expression, variables):
        return [expression]
    found = (leaf for child in expression.children for leaf in linear_leaves(child, variables))
    return list(dict.fromkeys(found))


@dataclass(eq=False)
class Jacobian:
    """The coefficients of a linear expression, as a constant matrix over scaled elements.

    Column k stands for the element `elements[k]` times `scales[k]`. So the matrix, and all that
    is worked out from it, stays the same while a latent scale changes.
    """

    matrix: Sparse
    elements: Array
    scales: Expression | None = None

    @cached_property
    def design(self) -> Design:
        return Design(self.matrix)

    @cached_property
    def positions(self) -> tuple[Array, Array]:
        """Where in a precision matrix each pair of the design lands."""
        first, second = self.design.pairs
        return self.elements[first], self.elements[second]

    @cached_property
    def repeats(self) -> Array:
        """Two columns for one element meet twice on the diagonal."""
        (first, second), (row, column) = self.design.pairs, self.positions
        return 1.0 + ((first != second) & (row == column))[:, None]

    def _scaled(self, values: Array, features: Array) -> Array:
        assert self.scales is not None
        scales, (first, second) = evaluate(self.scales, features), self.design.pairs
        return values * scales[first] * scales[second]

    def precision(self, gram: Array, features: Array) -> Array:
        """The values at `positions`, from the design's Gram matrix."""
        return gram if self.scales is None else self._scaled(gram, features) * self.repeats

    def variances(self, covariances: Array, features: Array) -> Array:
        """The variance of each row, from the covariances at `positions`."""
        scaled = covariances if self.scales is None else self._scaled(covariances, features)
        return self.design.row_variances(scaled)


def jacobian(expression: Expression, variables: int, columns: Array) -> Jacobian:
    """The coefficients of the features `columns`, which are the values of `variables`."""
    if isinstance(expression, Affine):
        matrix, derived = expression.matrix, expression.linear.derived
        if (key := ("jacobian", variables)) not in derived:
            restricted = matrix if columns.size == matrix.shape[1] else matrix[:, columns]
            derived[key] = Jacobian(restricted, np.arange(columns.size))
        return derived[key]

    def inner(node: Expression, size: int) -> Jacobian:
        found = jacobian(node, variables, columns)
        matrix = found.matrix if node.size == size else found.matrix[np.zeros(size, int)]
        return Jacobian(matrix, found.elements, found.scales)

    if isinstance(expression, Mapped):
        found = inner(expression.children[0], expression.matrix.shape[1])
        return Jacobian(expression.matrix @ found.matrix, found.elements, found.scales)
    if isinstance(expression, Sum):
        terms = [(np.ones(1), expression.base), *expression.terms]
        reading = [(w, inner(n, expression.size)) for w, n in terms if n.variables & variables]
        return _side_by_side(
            [Jacobian(scaled_rows(j.matrix, w), j.elements, j.scales) for w, j in reading]
        )
    scale, node = sorted(expression.children, key=lambda child: bool(child.variables & variables))
    return _times(scale, inner(node, expression.size))


def _scales(found: Jacobian) -> Expression:
    return linear.ONE if found.scales is None else found.scales


def _side_by_side(terms: list[Jacobian]) -> Jacobian:
    if all(term.scales is None for term in terms):
        return Jacobian(
            sum((term.matrix for term in terms[1:]), terms[0].matrix), terms[0].elements
        )
    sizes = [term.elements.size for term in terms]
    scales = linear.concatenate([_scales(term) for term in terms], sizes)
    matrix = sparse.csr_array(sparse.hstack([term.matrix for term in terms], format="csr"))
    elements = np.concatenate([term.elements for term in terms])
    return Jacobian(matrix, elements, linear.spread(scales, sum(sizes)))


def _times(scale: Expression, found: Jacobian) -> Jacobian:
    matrix, width = found.matrix, found.elements.size
    _, first, group = np.unique(scale.fingerprint, return_index=True, return_inverse=True)
    codes = np.broadcast_to(group, matrix.shape[0])[row_numbers(matrix)] * width + matrix.indices
    used, column = renumbered(codes, first.size * width)
    group, old = np.divmod(used, width)
    scales = algebra.multiply(linear.take(scale, first[group]), linear.take(_scales(found), old))
    matrix = sparse.csr_array((matrix.data, column, matrix.indptr), (matrix.shape[0], used.size))
    return Jacobian(matrix, found.elements[old], linear.spread(scales, used.size))
