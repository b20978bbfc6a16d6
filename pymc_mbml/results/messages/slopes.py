"""The slope of each element of an expression, where the engine needs only that of their sum."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array, Sparse, scaled_rows
from pymc_mbml.expressions.evaluation import Values, evaluate
from pymc_mbml.expressions.nodes import Affine, Expression, Mapped, Sum


def slopes(expression: Expression, variables: int, columns: Array, features: Array) -> Sparse:
    """By the features `columns` of `variables`, as (elements, columns)."""
    known: Values = {}
    evaluate(expression, features, known)

    def by_child(node: Expression, position: int) -> Array:
        values = [known[child] for child in node.children]
        with np.errstate(all="ignore"):
            slope = node.pull_back(position, np.ones((node.size, 1)), known[node], values)
        return np.where(np.isfinite(slope), slope, 0)[:, 0]

    return _chain_rule(expression, variables, columns, by_child, lambda matrix: matrix)


def readings(expression: Expression, variables: int, columns: Array) -> Sparse:
    """Positive wherever an element reads a column, whatever the slope is at present."""

    def by_child(node: Expression, position: int) -> Array:
        is_term = isinstance(node, Sum) and position
        return 1.0 * (node.terms[position - 1][0] != 0) if is_term else np.ones(1)  # type: ignore[attr-defined]

    return _chain_rule(expression, variables, columns, by_child, lambda m: (m != 0).astype(float))


def _chain_rule(
    expression: Expression,
    variables: int,
    columns: Array,
    by_child: Callable[[Expression, int], Array],
    coefficients: Callable[[Sparse], Sparse],
) -> Sparse:
    found: dict[Expression, Any] = {}

    def spread(node: Expression, size: int) -> Sparse:
        return found[node] if node.size == size else found[node][np.zeros(size, int)]

    for node in expression.nodes:
        if not node.variables & variables:
            continue
        if isinstance(node, Affine):
            found[node] = coefficients(node.matrix[:, columns])
        elif isinstance(node, Mapped):
            found[node] = coefficients(node.matrix) @ spread(node.children[0], node.matrix.shape[1])
        else:
            first, *others = (
                scaled_rows(spread(child, node.size), by_child(node, position))
                for position, child in enumerate(node.children)
                if child in found
            )
            found[node] = sum(others, first)
    return found[expression]
