"""Constant matrices: their products, solves and multiples, however they are written."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.nodes import Apply, Expression
from pymc_mbml.expressions.operations import PRODUCT, SQUARE
from pymc_mbml.lowering import wiring
from pymc_mbml.lowering.plate import Plate, Tensor, Unreadable
from pymc_mbml.lowering.symbols import Node, op_name


def _product(_: Node, left: Any, right: Any) -> Tensor:
    if sparse.issparse(left):
        matrix = sparse.kron(left, sparse.eye_array(prod(right.shape[1:])))
        return wiring.linear_map(sparse.csr_array(matrix), right, (left.shape[0], *right.shape[1:]))
    if sparse.issparse(right):
        matrix = sparse.kron(sparse.eye_array(prod(left.shape[:-1])), right.T)
        return wiring.linear_map(sparse.csr_array(matrix), left, (*left.shape[:-1], right.shape[1]))
    return wiring.matrix_product(left, right)


def _solve(node: Node, matrix: Any, right: Tensor) -> Tensor:
    if isinstance(matrix, Plate):
        raise Unreadable("a solve with a latent matrix")
    op = getattr(node.op, "core_op", node.op)
    if op_name(node) != "Solve":
        matrix = np.tril(matrix) if op.lower else np.triu(matrix)
    if getattr(op, "unit_diagonal", False):
        matrix = np.where(np.eye(matrix.shape[-1]), 1.0, matrix)
    inverse = np.linalg.inv(matrix)
    if op_name(node) == "CholeskySolve":
        transposed = inverse.swapaxes(-1, -2)
        inverse = transposed @ inverse if op.lower else inverse @ transposed
    if op.b_ndim == 2:
        return wiring.matrix_product(inverse, right)
    return wiring.part(wiring.matrix_product(inverse, wiring.part(right, ..., None)), ..., 0)


LINEAR_ALGEBRA: dict[str, Callable[..., Tensor]] = {
    "Dot": _product,
    "StructuredDot": _product,
    "Solve": _solve,
    "SolveTriangular": _solve,
    "CholeskySolve": _solve,
}


def scalar_times_constant(matrix: Tensor) -> tuple[Tensor, Array] | None:
    """A matrix such as `sigma**2 * kernel`, as its two factors."""
    if not isinstance(matrix, Plate):
        return np.ones(()), matrix
    if matrix.ports or not matrix.pool.smooth or not all(map(_is_algebraic, matrix.pool.nodes)):
        return None
    points = np.hstack([matrix.pool.space.point(seed) for seed in range(3)])
    values = evaluate(wiring.flat_expression(matrix), points)
    if not (values[0] > 0).all():
        return None
    ratios = values / values[0]
    if not np.allclose(ratios, ratios[:, :1], rtol=1e-12, atol=0):
        return None
    return wiring.part(matrix, *[0] * matrix.ndim, ...), ratios[:, 0].reshape(matrix.shape)


def _is_algebraic(node: Expression) -> bool:
    """Rules out what can underflow at some points and not at others, such as a kernel."""
    return not isinstance(node, Apply) or node.size == 1 or node.operation in (PRODUCT, SQUARE)
