"""Values and gradients of expressions, for a batch of points at once."""

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.expressions.nodes import Affine, Expression
from pymc_mbml.expressions.operations import PRODUCT

Values = dict[Expression, Array]


def evaluate(expression: Expression, features: Array, known: Values | None = None) -> Array:
    """The value at `features`, of shape (features, batch), as an array (size, batch or 1).

    Nodes in `known` take the values given there, and it receives those of all other nodes.
    """
    with np.errstate(all="ignore"):
        result = _value(expression, features, {} if known is None else known)
    if result.shape[0] == expression.size:
        return result
    return np.broadcast_to(result, (expression.size, result.shape[1]))


def _value(node: Expression, features: Array, known: Values) -> Array:
    result = known.get(node)
    if result is None:
        children = [_value(child, features, known) for child in node.children]
        result = known[node] = node.value(features, children)
    return result


def prepare_gradient(
    expression: Expression, features: Array, known: Values, variables: int
) -> None:
    """Put in `known` the values that `add_gradient` reads, which are fewer than `evaluate`'s."""
    wanted = {expression}
    with np.errstate(all="ignore"):
        for node in reversed(expression.nodes):
            if node not in wanted or node in known:
                continue
            operation = getattr(node, "operation", None)
            reading = [child for child in node.children if child.variables & variables]
            if operation is PRODUCT and len(reading) == 1:
                _value(node.children[node.children[0] is reading[0]], features, known)
                wanted.update(reading)
            elif operation is None:
                wanted.update(reading)
            elif operation is PRODUCT or operation.bare_slope:
                for child in node.children:
                    _value(child, features, known)
            else:
                _value(node, features, known)


def add_gradient(
    expression: Expression, weights: Array, known: Values, variables: int, total: Array
) -> None:
    """Add the gradient of `sum(weights * expression)` to `total`, which is shaped like features.

    `known` comes from `evaluate` or `prepare_gradient`. Only `variables` get all theirs.
    """
    slopes = {expression: weights}
    with np.errstate(all="ignore"):
        for node in reversed(expression.nodes):
            slope = slopes.pop(node, None)
            if slope is None:
                continue
            if isinstance(node, Affine):
                node.linear.add_transposed(slope, total)
                continue
            values = [known.get(child) for child in node.children]
            for position, child in enumerate(node.children):
                if not child.variables & variables:
                    continue
                part = node.pull_back(position, slope, known.get(node), values)
                if child.size == 1 and node.size != 1:
                    part = part * node.size if len(part) == 1 else part.sum(axis=0, keepdims=True)
                slopes[child] = slopes[child] + part if child in slopes else part
