"""The log density and gradient of long parts, in one compiled pass for each term.

A generalised linear model with a sparse design is a sum of terms `weight * f(row @ features)`. The
general evaluator makes a dozen passes over arrays of all their rows, for every step of a path.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array, row_numbers
from pymc_mbml.expressions import linear
from pymc_mbml.expressions.nodes import Affine, Apply, Expression
from pymc_mbml.expressions.operations import EXP, LOGISTIC, PROBIT, SQUARE, Operation
from pymc_mbml.factors.part import Part, gradient, log_density

TABULATED = PROBIT.log_cdf, LOGISTIC.log_cdf, EXP
REACH, RESOLUTION = 32, 128.0
"""A table covers arguments up to this size, with this many cubics to the unit. They are good to
1e-11 of the larger of the function and one."""
WORTH_COMPILING = 3_000
"""Rows of tabulated functions, from which a chain repays the loading of Numba."""
WORTH_A_THREAD = 400_000
"""Rows times walkers."""
PAUSE = 16


@cache
def _table(operation: Operation) -> Array:
    """For each cell, the cubic that meets the function and its slope at both ends."""
    if operation is SQUARE:
        return np.zeros((0, 4))
    x = np.arange(-REACH * RESOLUTION, REACH * RESOLUTION + 1) / RESOLUTION
    values = operation.function(x)
    slopes = operation.slope(0, values, [x]) / RESOLUTION
    rise, left, right = np.diff(values), slopes[:-1], slopes[1:]
    return np.c_[values[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise]


class _Pair:
    """Runs two brief and equal jobs on two threads. On a busy machine that is slower than running
    them in turn, so once it has not paid, the next `PAUSE` pairs keep to one thread."""

    def __init__(self) -> None:
        self.pause = 0

    def __call__(self, first: Callable[[], Any], second: Callable[[], Any]) -> tuple[Any, Any]:
        if self.pause > 0:
            self.pause -= 1
            return first(), second()
        clock, own_time = time.perf_counter(), time.thread_time()
        with ThreadPoolExecutor(1) as pool:
            other, result = pool.submit(first), second()
        if time.perf_counter() - clock > 2 * (time.thread_time() - own_time):
            self.pause = PAUSE
        return other.result(), result


class _Term:
    """A weighted sum of one function of some rows, laid out for the kernel."""

    def __init__(self, weights: Array, node: Any) -> None:
        from pymc_mbml.algorithms.chain.fused_kernel import TILE

        predictor = node.children[0]
        matrix, self.size = predictor.matrix, predictor.size
        self.tiles, self._pair = -(-self.size // TILE), _Pair()
        self.arguments = (
            np.r_[matrix.indptr[:-1:TILE], matrix.nnz].astype(np.uint64),
            (row_numbers(matrix) % TILE).astype(np.uint8),
            matrix.indices.astype(np.uint32),
            np.array(matrix.data, float),
            *(np.full(self.size, each, float) for each in (predictor.offset, weights)),
            _table(node.operation),
            RESOLUTION,
        )

    def add(self, points: Array, slopes: Array, totals: Array) -> bool:
        """A long sum is always taken in two halves, so that no result depends on the machine."""
        from pymc_mbml.algorithms.chain.fused_kernel import add_terms

        add_tiles = partial(add_terms, *self.arguments)
        if self.size * points[:, 0].size < WORTH_A_THREAD:
            return add_tiles(0, self.tiles, points, slopes, totals)
        half, others = self.tiles // 2, (np.zeros(slopes.shape), np.zeros(totals.shape))
        inside = self._pair(
            partial(add_tiles, 0, half, points, *others),
            partial(add_tiles, half, self.tiles, points, slopes, totals),
        )
        slopes += others[0]
        totals += others[1]
        return all(inside)


def _is_plain(node: Expression) -> bool:
    if not isinstance(node, Apply) or node.operation not in (*TABULATED, SQUARE):
        return False
    (predictor,) = node.children
    if not isinstance(predictor, Affine):
        return False
    return predictor.linear.dense is None and bool(np.isfinite(predictor.offset).all())


def _can_fuse(part: Part) -> bool:
    base, terms = linear.parts(part.expression)
    size = part.expression.size
    whole = all(node.size == size and _is_plain(node) for _, node in terms)
    return whole and part.factor.scope is None and bool(np.isfinite(base.offset).all())


def fused(parts: list[Part]) -> "Fused | None":
    """Those of the parts that suit the kernel, if they are long enough."""
    suited = [part for part in parts if part.expression.children and _can_fuse(part)]
    nodes = (node for part in suited for _, node in linear.parts(part.expression)[1])
    rows = sum(node.size for node in nodes if getattr(node, "operation", None) in TABULATED)
    return Fused(suited) if rows >= WORTH_COMPILING else None


class Fused:
    """Stands in for `parts`. Their linear bases are summed once and for all."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts
        self.weights = {part.factor: part.factor.counts for part in parts}
        self.constant, rates = 0.0, np.zeros(parts[0].expression.space.size)
        for part in parts:
            base: Any = linear.spread(linear.parts(part.expression)[0], part.expression.size)
            counts = np.full(base.size, part.weights(self.weights)[:, 0])
            self.constant += np.sum(counts * base.offset)
            if isinstance(base, Affine):
                rates += counts @ base.matrix
        self.columns = np.flatnonzero(rates)
        self.rates = rates[self.columns]

    @cached_property
    def terms(self) -> list[_Term]:
        return [
            _Term(part.weights(self.weights)[:, 0] * weight, node)
            for part in self.parts
            for weight, node in linear.parts(part.expression)[1]
        ]

    def __call__(self, features: Array, variables: int, value: bool) -> tuple[Array, Array]:
        """The log density if `value` is true, and the gradient by the features of `variables`."""
        from pymc_mbml.algorithms.chain.fused_kernel import LANES

        size, batch = features.shape
        padded = (
            features if batch % LANES == 0 else features[:, np.r_[:batch, [0] * (-batch % LANES)]]
        )
        points = _regrouped(padded, size, LANES)
        slopes, totals = np.zeros(points.shape), np.zeros((len(points) * value, LANES))
        if not all(term.add(points, slopes, totals) for term in self.terms):
            return self._in_general(features, variables, value)
        slope = _regrouped(slopes, len(points), LANES).reshape(size, -1)[:, :batch]
        slope[self.columns] += self.rates[:, None]
        if not value:
            return 0, slope
        return totals.ravel()[:batch] + self.constant + self.rates @ features[self.columns], slope

    def _in_general(self, features: Array, variables: int, value: bool) -> tuple[Array, Array]:
        known: Any = {}
        total = log_density(self.parts, features, self.weights, known) if value else 0
        return total, gradient(self.parts, features, self.weights, variables, known)


def _regrouped(values: Array, count: int, lanes: int) -> Array:
    """Swap the first two axes of (count, any, lanes). Moving lanes as one item is much quicker."""
    items = np.ascontiguousarray(values).reshape(count, -1).view(f"V{8 * lanes}")
    return np.ascontiguousarray(items.T)[..., None].view(float)
