"""The kinds of expression node.

An expression is a flat vector. One of size 1 broadcasts against any other. Values have shape
(size, batch), or (size, 1) where they are the same across the batch.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from operator import or_
from typing import Any

import numpy as np

from pymc_mbml.arrays import (
    Array,
    Sparse,
    mixed,
    row_length,
    row_numbers,
    rows_of,
    selection,
    with_data,
)
from pymc_mbml.expressions.operations import Operation, Range, weighted
from pymc_mbml.expressions.space import Space

UNBOUNDED = np.array([-np.inf]), np.array([np.inf])


def _hashed(values: Array) -> Array:
    return mixed((values + 0.0).view(np.uint64))  # adding zero turns -0 into 0


def _picked(values: Array, index: Array) -> Array:
    return values if values.size == 1 else values[index]


def common_size(sizes: list[int]) -> int:
    return next((size for size in sizes if size != 1), 1)


def _linear_bounds(matrix: Sparse, lower: Array, upper: Array) -> Range:
    rising, rows = matrix.data > 0, row_numbers(matrix)
    lower, upper = lower[matrix.indices], upper[matrix.indices]
    least, most = np.where(rising, lower, upper), np.where(rising, upper, lower)
    count = matrix.shape[0]
    return np.bincount(rows, matrix.data * least, count), np.bincount(
        rows, matrix.data * most, count
    )


class Expression:
    """Build expressions with `algebra`, which keeps them canonical."""

    size: int
    children: tuple["Expression", ...] = ()
    is_smooth = True
    last_use: tuple[Any, Any] = None, None  # what lowering last made of it, and from what else

    @cached_property
    def space(self) -> Any:
        return next((child.space for child in self.children if child.space is not None), None)

    @cached_property
    def variables(self) -> int:
        """A bit for each variable that is read."""
        return reduce(or_, (child.variables for child in self.children), 0)

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    @cached_property
    def _below(self) -> list["Expression"]:
        return list(dict.fromkeys(node for child in self.children for node in child.nodes))

    @property
    def nodes(self) -> list["Expression"]:
        """This node and all below it, children first. A kept list would be a reference cycle."""
        return [*self._below, self]

    @cached_property
    def smooth(self) -> bool:
        """Whether it has neither jumps nor flat stretches."""
        return all(node.is_smooth for node in self.nodes)

    @cached_property
    def bounds(self) -> Range:
        """Limits that each element never passes."""
        with np.errstate(all="ignore"):
            return self._bounds()

    @cached_property
    def fingerprint(self) -> Array:
        """A hash of each element. Equal hashes mean equal functions."""
        hashes = self._fingerprint()
        return hashes if hashes.size == self.size else np.broadcast_to(hashes, (self.size,))

    def _bounds(self) -> Range:
        return UNBOUNDED

    def _fingerprint(self) -> Array:
        raise NotImplementedError

    def value(self, features: Array, children: list[Array]) -> Array:
        raise NotImplementedError

    def pull_back(self, position: int, slope: Array, value: Array, children: list[Array]) -> Array:
        """The slope of the total by one child, from its slope by this node."""
        raise NotImplementedError

    def taken(self, index: Array, children: Callable[["Expression"], "Expression"]) -> "Expression":
        """The elements at `index`. `children` takes the same elements of a child."""
        raise NotImplementedError


class Constant(Expression):
    def __init__(self, values: Array) -> None:
        self.offset = np.asarray(values, dtype=float).reshape(-1)
        self.size = self.offset.size

    def _bounds(self) -> Range:
        return self.offset, self.offset

    def _fingerprint(self) -> Array:
        return _hashed(self.offset)

    def value(self, features: Array, children: list[Array]) -> Array:
        return self.offset[:, None]

    def taken(self, index: Array, children: Callable[[Expression], Expression]) -> Expression:
        return Constant(self.offset[index])


class LinearMap:
    """A sparse matrix, multiplied by BLAS where the columns in use are nearly full."""

    def __init__(self, matrix: Sparse) -> None:
        self.matrix = matrix
        self.derived: dict[Any, Any] = {}  # what later layers work out and keep

    @cached_property
    def columns(self) -> Array:
        used = np.zeros(self.matrix.shape[1], bool)
        used[self.matrix.indices] = True
        return np.flatnonzero(used)

    @cached_property
    def dense(self) -> Array:
        """The columns in use, or None where sparse products are faster."""
        rows, matrix = self.matrix.shape[0], self.matrix
        if rows * self.columns.size > max(6 * matrix.nnz, 500):
            return None
        return (
            matrix if self.columns.size == matrix.shape[1] else matrix[:, self.columns]
        ).toarray()

    @cached_property
    def transposed(self) -> Sparse:
        return self.matrix.T

    @cached_property
    def picks(self) -> tuple[Array, Array] | None:
        """If each row has one entry: their columns, and their values unless all are 1."""
        if row_length(self.matrix) != 1:
            return None
        data = self.matrix.data
        return self.matrix.indices.astype(np.intp), None if (data == 1).all() else data[:, None]

    def times(self, vectors: Array) -> Array:
        if self.picks is not None:
            result = vectors.take(self.picks[0], axis=0, mode="clip")
            if self.picks[1] is not None:
                result *= self.picks[1]
            return result
        return self.matrix @ vectors if self.dense is None else self.dense @ vectors[self.columns]

    def add_transposed(self, vectors: Array, total: Array) -> None:
        rows = self.matrix.shape[0]
        if vectors.shape[0] != rows:
            vectors = np.broadcast_to(vectors, (rows, vectors.shape[1]))
        thin = vectors.shape[1] == 1 and rows > 2_000 and self.matrix.nnz < 2 * rows
        if thin or self.dense is None:
            total += self.transposed @ vectors
        else:
            total[self.columns] += self.dense.T @ vectors


class Affine(Expression):
    """`matrix @ features + offset`. Rows with no entries are constants."""

    def __init__(self, space: Space, linear: LinearMap, offset: Array) -> None:
        self.space, self.linear, self.matrix, self.offset = space, linear, linear.matrix, offset
        self.size = self.matrix.shape[0]

    @cached_property
    def variables(self) -> int:
        derived = self.linear.derived
        if "variables" not in derived:
            owners = np.bincount(self.space.owner.take(self.linear.columns)).nonzero()[0]
            derived["variables"] = sum(1 << number for number in owners.tolist())
        return derived["variables"]

    @cached_property
    def counts(self) -> Array:
        """How many features each row reads."""
        return np.diff(self.matrix.indptr)

    def _bounds(self) -> Range:
        lower, upper = _linear_bounds(self.matrix, self.space.lower, self.space.upper)
        finite = np.isfinite(self.offset)
        return self.offset + np.where(finite, lower, 0), self.offset + np.where(finite, upper, 0)

    def _fingerprint(self) -> Array:
        return mixed(_hashed(self.matrix @ self.space.random_weights)) + _hashed(self.offset)

    def value(self, features: Array, children: list[Array]) -> Array:
        result = self.linear.times(features)
        if self._has_offset:
            result += self.offset[:, None]
        return result

    @cached_property
    def _has_offset(self) -> bool:
        return bool(self.offset.any())

    def taken(self, index: Array, children: Callable[[Expression], Expression]) -> Expression:
        if self.matrix.nnz == self.size and self.counts.all():
            columns, data = self.matrix.indices.take(index), self.matrix.data.take(index)
            matrix = rows_of(data[:, None], columns[:, None], self.space.size)
        else:
            matrix = self.matrix[index]
        return affine(self.space, matrix, _picked(self.offset, index))


def affine(space: Space, matrix: Sparse, offset: Array) -> Affine | Constant:
    if matrix.nnz == 0:
        return Constant(np.broadcast_to(offset, matrix.shape[:1]))
    return Affine(space, LinearMap(matrix), np.asarray(offset, dtype=float).reshape(-1))


Term = tuple[Array, Expression]


class Sum(Expression):
    """A linear base plus weighted nonlinear terms. A zero weight removes its term from that row."""

    def __init__(self, base: Affine | Constant, terms: list[Term]) -> None:
        self.base, self.terms = base, terms
        self.children = (base, *(node for _, node in terms))
        self.size = common_size([c.size for c in self.children] + [w.size for w, _ in terms])

    def _bounds(self) -> Range:
        lower, upper = self.base.bounds
        for weight, node in self.terms:
            ends = [weighted(weight, end) for end in node.bounds]
            lower, upper = lower + np.minimum(*ends), upper + np.maximum(*ends)
        return np.fmax(lower, -np.inf), np.fmin(upper, np.inf)

    def _fingerprint(self) -> Array:
        total = self.base.fingerprint
        for weight, node in self.terms:
            total = total + mixed(mixed(_hashed(weight)) + node.fingerprint) * (weight != 0)
        return total

    def value(self, features: Array, children: list[Array]) -> Array:
        total = None if self._has_no_base else children[0]
        for (weight, _), child in zip(self.terms, children[1:], strict=True):
            is_one = weight.size == 1 and weight[0] == 1
            term = child if is_one else weighted(weight[:, None], child)
            total = term if total is None else total + term
        return total

    @cached_property
    def _has_no_base(self) -> bool:
        base = self.base
        return bool(self.terms) and base.size == 1 and not (base.variables or base.offset[0])

    def pull_back(self, position: int, slope: Array, value: Array, children: list[Array]) -> Array:
        return slope * self.terms[position - 1][0][:, None] if position else slope

    def taken(self, index: Array, children: Callable[[Expression], Expression]) -> Expression:
        terms = [(_picked(weight, index), node) for weight, node in self.terms]
        base: Any = children(self.base)
        return Sum(base, [(weight, children(node)) for weight, node in terms if weight.any()])


class Apply(Expression):
    def __init__(self, operation: Operation, *arguments: Expression) -> None:
        self.operation, self.children, self.is_smooth = operation, arguments, operation.smooth
        self.size = common_size([argument.size for argument in arguments])

    def _bounds(self) -> Range:
        limits = self.operation.bounds
        return limits(*(child.bounds for child in self.children)) if callable(limits) else limits

    def _fingerprint(self) -> Array:
        total = np.array([int.from_bytes(self.operation.name.encode()) % (2**61 - 1)], np.uint64)
        for child in self.children:
            total = mixed(mixed(total) + child.fingerprint)
        return total

    def value(self, features: Array, children: list[Array]) -> Array:
        return self.operation.function(*children)

    def pull_back(self, position: int, slope: Array, value: Array, children: list[Array]) -> Array:
        own = self.operation.slope(position, value, children)
        is_one = slope.size == 1 and slope.item() == 1
        return own if is_one and own.dtype == float else weighted(slope, own)

    def taken(self, index: Array, children: Callable[[Expression], Expression]) -> Expression:
        return Apply(self.operation, *map(children, self.children))


class Mapped(Expression):
    """A sparse matrix times a nonlinear expression: a long sum that cannot be written out."""

    def __init__(self, matrix: Sparse, argument: Expression) -> None:
        self.matrix, self.children, self.size = matrix, (argument,), matrix.shape[0]

    def _bounds(self) -> Range:
        (argument,) = self.children
        ends = (np.broadcast_to(end, argument.size) for end in argument.bounds)
        return _linear_bounds(self.matrix, *ends)

    def _fingerprint(self) -> Array:
        parts = mixed(
            mixed(_hashed(self.matrix.data)) + self.children[0].fingerprint[self.matrix.indices]
        )
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(parts)])
        return np.diff(running[self.matrix.indptr])

    def value(self, features: Array, children: list[Array]) -> Array:
        return self.matrix @ np.broadcast_to(children[0], (self.matrix.shape[1], features.shape[1]))

    def pull_back(self, position: int, slope: Array, value: Array, children: list[Array]) -> Array:
        return self.matrix.T @ np.broadcast_to(slope, (self.size, slope.shape[1]))

    def taken(self, index: Array, children: Callable[[Expression], Expression]) -> Expression:
        matrix = self.matrix[index]
        return Mapped(with_data(matrix, matrix.data), self.children[0])


class Opaque(Expression):
    """An operation of the user's graph that can be evaluated, but not read or differentiated."""

    is_smooth = False

    def __init__(
        self, name: str, function: Callable[..., Array], size: int, *arguments: Expression
    ) -> None:
        self.name, self.function, self.size, self.children = name, function, size, arguments

    def _fingerprint(self) -> Array:
        return mixed(np.arange(self.size, dtype=np.uint64) + mixed(np.array([id(self)], np.uint64)))

    def value(self, features: Array, children: list[Array]) -> Array:
        return self.function(features.shape[1], *children)

    def taken(self, index: Array, children: Callable[[Expression], Expression]) -> Expression:
        return Mapped(selection(index, self.size), self)
