"""Earlier beliefs as normalised factors. `places` says where each of their elements is now."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.answer import JointGaussian
from pymc_mbml.arrays import Array, Sparse, renumbered, row_numbers, rows_of, scaled_rows
from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.expressions import linear
from pymc_mbml.expressions.nodes import Affine, Apply, Constant, Expression, LinearMap, Sum
from pymc_mbml.expressions.operations import LOG_SQRT_2PI, PRODUCT, SQUARE
from pymc_mbml.expressions.space import Space
from pymc_mbml.families import Beta, Dirichlet, Discrete, Gamma, InverseGamma, Message
from pymc_mbml.graph import ContinuousVariable, DiscreteVariable, Factor, Scope, Source
from pymc_mbml.solvers import conjugate
from pymc_mbml.solvers.gaussian import gaussian_solver

CONJUGATE: dict[type, tuple[conjugate.Family, str, tuple[str, ...]]] = {
    Beta: (conjugate.BETA, "unit", ("log", "log_complement")),
    Dirichlet: (conjugate.DIRICHLET, "simplex", ("log",)),
    Gamma: (conjugate.GAMMA, "positive", ("log", "value")),
    InverseGamma: (conjugate.INVERSE_GAMMA, "positive", ("log", "reciprocal")),
}
"""Each message's family, its support, and the features that its natural parameters multiply."""


def _factor(name: str, expression: Expression) -> Factor:
    rows = expression.size
    return Factor([Source(name, (rows,), False)], np.arange(rows), rows, expression)


def conjugate_factor(
    space: Space, variable: ContinuousVariable, belief: Message, places: Array
) -> Factor:
    family, _, features = CONJUGATE[type(belief)]
    width = belief.natural.shape[-1]
    natural = belief.natural.reshape(-1, width)
    columns = np.stack([variable.segment.columns(f)[places] for f in features], axis=-1)
    matrix = rows_of(natural, columns.reshape(-1, width), space.size)
    matrix.sort_indices()
    offset = -family.log_normaliser(family.parameters(natural.T))
    return _factor(variable.name, Affine(space, LinearMap(matrix), offset))


def discrete_factor(variable: DiscreteVariable, belief: Discrete, places: Array) -> Factor:
    states, count = variable.states, places.size
    state = belief.values.astype(int) - variable.lowest
    if state[0] < 0 or state[-1] >= states:
        raise ValueError(f"The prior of '{variable.name}' has values that the model does not.")
    table = np.full((count, states), -np.inf)
    table[:, state] = belief.natural.reshape(count, -1)
    ports = (variable.first + places.reshape(1, count)).astype(np.int32)
    scope = Scope(ports, (states,), np.zeros(count, int), np.arange(states)[None], states)
    source = Source(variable.name, (count,), False)
    return Factor([source], np.arange(count), count, Constant(table), scope)


def gaussian_factor(
    space: Space,
    name: str,
    elements: Sparse,
    joint: JointGaussian,
    scales: tuple[Array, Array] | None,
    normalised: bool,
) -> Factor:
    """The joint's density at `elements @ features`, as one square for each row.

    `scales` holds the feature that multiplies each element's precision, or -1, and the feature
    that is its log. The constant is left out unless it is `normalised`, since it costs a Cholesky.
    """
    rows, weights, leaders = _squares(joint.precision)
    matrix = sparse.csr_array(rows @ elements)
    matrix.sort_indices()
    square: Expression = Apply(SQUARE, Affine(space, LinearMap(matrix), -(rows @ joint.mean)))
    constant = _log_constant(name, joint.precision) / weights.size if normalised else 0.0
    base: Affine | Constant = Constant(np.full(weights.size, constant))
    if scales is not None:
        scale, log = scales
        scaled = scale >= 0
        by_row = _picking(space, scale[leaders], 1.0 * scaled[leaders])
        square = Apply(PRODUCT, Affine(space, by_row, 1.0 * ~scaled[leaders]), square)
        # The first rows, one for each element, take its share of the log determinant.
        padding = 0, weights.size - scale.size
        shares = np.pad(0.5 * scaled * space.log_sign[scale], padding)
        base = Affine(space, _picking(space, np.pad(log, padding), shares), base.offset)
    return _factor(name, Sum(base, [(-0.5 * weights, square)]))


def _picking(space: Space, columns: Array, weights: Array) -> LinearMap:
    matrix = rows_of(1.0, np.maximum(columns, 0)[:, None], space.size)
    return LinearMap(scaled_rows(matrix, weights))


def _squares(precision: Sparse) -> tuple[Sparse, Array, Array]:
    """Rows C and weights w with C' diag(w) C equal to the precision, and an element of each row.

    A sparse precision gets a row for each element and for each pair that it links. A Cholesky
    factor would fill in, and then each batch would hand on more entries than it needs.
    """
    size = precision.shape[0]
    elements = np.arange(size)
    if precision.nnz > max(size, size * size / 4):
        return sparse.csr_array(np.linalg.cholesky(precision.toarray()).T), np.ones(size), elements
    diagonal = precision.diagonal()
    row, column = row_numbers(precision), precision.indices
    above = (row < column) & (precision.data != 0)
    if not above.any():
        return rows_of(1.0, elements[:, None], size), diagonal, elements
    root, pairs = np.sqrt(diagonal), np.stack([row[above], column[above]], axis=1)
    link = precision.data[above] / root[pairs].prod(axis=1)
    coefficients = root[pairs] * np.stack([np.ones(link.size), np.sign(link)], axis=1)
    left = 1 - np.bincount(pairs.ravel(), np.repeat(abs(link), 2), size)
    singles = rows_of(root[:, None], elements[:, None], size)
    rows = sparse.vstack([singles, rows_of(coefficients, pairs, size)], format="csr")
    return rows, np.r_[left, abs(link)], np.r_[elements, pairs[:, 0]]


def factorised(name: str, precision: Sparse) -> Any:
    """The factorisation of a symmetric matrix, which says whether it is `valid`."""
    upper = sparse.triu(precision, format="coo")
    solver = gaussian_solver(precision.shape[0], upper.row, upper.col)
    if solver is None:
        raise UnsupportedModelError(
            f"'{name}' is too large for a joint Gaussian. Pass factorized=True."
        )
    return solver.factorise(upper.data[:, None])


def _log_constant(name: str, precision: Sparse) -> float:
    log_determinant = factorised(name, precision).log_determinant[0]
    return 0.5 * log_determinant - precision.shape[0] * LOG_SQRT_2PI


def rows_for(factor: Factor, wanted: Array) -> Factor:
    """The rows of a prior's factor for the `wanted` elements, a mask on the leading axes."""
    (source,) = factor.sources
    mask = wanted.reshape(wanted.shape + (1,) * (len(source.shape) - wanted.ndim))
    rows = np.flatnonzero(np.broadcast_to(mask, source.shape))
    kinds, kind = renumbered(factor.kind[rows], factor.kinds)
    entries = kinds[:, None] * factor.outcomes + np.arange(factor.outcomes)
    expression = linear.spread(linear.take(factor.expression, entries.ravel()), prod(entries.shape))
    scope = factor.scope
    if scope is not None:
        scope = replace(scope, ports=scope.ports[:, rows], pattern=scope.pattern[rows])
    return Factor([replace(source, shape=rows.shape)], kind, kinds.size, expression, scope)
