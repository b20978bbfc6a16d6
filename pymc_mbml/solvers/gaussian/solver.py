"""A Gaussian's precision matrix and its factorisation, whatever the layout."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from pymc_mbml.arrays import Array, selection
from pymc_mbml.solvers.gaussian.layout import Layout, Root

SMALLEST_PIVOT = 1e-13
"""A pivot below this share of its own diagonal entry is taken for rounding error."""

DOUBTFUL_PIVOT = 1e-7
"""A pivot below this share may be rounding error that has gathered from many elements."""

SMALLEST_CURVATURE = 1e-14
"""A direction x is taken to be flat if x'Qx is below this share of x' diag(Q) x."""


class GaussianSolver:
    """Factorises symmetric matrices that have values at the positions (rows, columns).

    Value k is added at (rows[k], columns[k]) and at its mirror image. `order` lists the elements
    as the layout holds them, and is None where that is their own order.
    """

    def __init__(self, layout: Layout, order: Array | None, rows: Array, columns: Array) -> None:
        self.layout, self.order, self.size = layout, order, layout.size
        self.description = f"{layout.name}, {self.size:,} dimension{'s' * (self.size != 1)}"
        self.cost = layout.cost
        elements = np.arange(self.size)
        self.place = None
        if order is not None:
            self.place = np.empty_like(elements)
            self.place[order] = elements
            rows, columns = self.place[rows], self.place[columns]
        self.slots = layout.slots(np.minimum(rows, columns), np.maximum(rows, columns))
        self.diagonal = layout.slots(elements, elements)
        self._assembly = selection(self.slots, layout.slot_count).T

    def factorise(self, values: Array) -> "Factorisation":
        """Factorise one matrix for each column of `values`, (positions, B)."""
        stored = self._assembly @ values
        with np.errstate(all="ignore"):
            root = self.layout.root(stored)
            sound = _sound_pivots(root, stored.take(self.diagonal, axis=0))
        if sound.all():
            return Factorisation(self, root, np.ones(stored.shape[1], bool), None)
        valid = sound.all(axis=0)
        first = sound[:, valid.argmin()].argmin()  # later pivots may only have caught its fault
        stored[:, ~valid] = 0.0
        stored[np.ix_(self.diagonal, ~valid)] = 1.0
        culprit = int(first if self.order is None else self.order[first])
        return Factorisation(self, self.layout.root(stored), valid, culprit)


def _sound_pivots(root: Root, diagonal: Array) -> Array:
    """Which pivots are positive beyond rounding, (size, B)."""
    shares = root.pivots / np.abs(diagonal)
    sound = shares > SMALLEST_PIVOT
    if shares.min(initial=1.0) > DOUBTFUL_PIVOT:
        return sound
    weakest = shares.argmin(axis=0), np.arange(shares.shape[1])
    doubtful = sound.all(axis=0) & (shares[weakest] <= DOUBTFUL_PIVOT)
    unit = np.zeros(shares.shape)
    unit[weakest] = 1.0
    direction = root.backward(unit[:, None])[:, 0]  # x'Qx is 1
    curvature = 1 / (diagonal * direction**2).sum(axis=0)
    sound[weakest] &= ~doubtful | (curvature > SMALLEST_CURVATURE)
    return sound


class Factorisation:
    """Q = R'R for each of B members. R is triangular up to a permutation.

    Vectors are (size, B), or (size, any number) if B is 1. `valid`, (B,), is false for members
    that are not finite and positive definite beyond rounding; the identity stands in for them.
    """

    def __init__(
        self, solver: GaussianSolver, root: Root, valid: Array, culprit: int | None
    ) -> None:
        self._solver, self._root, self.valid, self._culprit = solver, root, valid, culprit

    def singular_element(self) -> int:
        """An element at which the first member that is not valid broke down."""
        if self._culprit is None:
            raise ValueError("Every member is positive definite.")
        return self._culprit

    @cached_property
    def log_determinant(self) -> Array:
        """log det Q, (B,)."""
        return np.log(self._root.pivots).sum(axis=0)

    def solve(self, shift: Array) -> Array:
        """Q^-1 h."""
        return self._apply(self._root.solve, shift, self._solver.order, self._solver.place)

    def whiten(self, deviation: Array) -> Array:
        """R x."""
        return self._apply(self._root.times, deviation, self._solver.order, None)

    def colour(self, noise: Array) -> Array:
        """R^-1 z, which has covariance Q^-1 if z is white noise."""
        return self._apply(self._root.backward, noise, None, self._solver.place)

    def pull_back(self, gradient: Array) -> Array:
        """R^-T g: a gradient with respect to x, as one with respect to z = R x."""
        return self._apply(self._root.forward, gradient, self._solver.order, None)

    def variances(self) -> Array:
        """The diagonal of Q^-1, (size, B)."""
        return _picked(self._inverse, _picked(self._solver.diagonal, self._solver.place))

    def covariances(self) -> Array:
        """The entries of Q^-1 at the solver's positions, (positions, B)."""
        return self._covariances

    @cached_property
    def _inverse(self) -> Array:
        return self._root.inverse()

    @cached_property
    def _covariances(self) -> Array:
        return _picked(self._inverse, self._solver.slots)

    def _apply(
        self,
        operation: Callable[[Array], Array],
        vectors: Array,
        before: Array | None,
        after: Array | None,
    ) -> Array:
        vectors = _picked(np.asarray(vectors, float), before)
        if self._culprit is not None:
            vectors = np.where(self.valid | np.isfinite(vectors), vectors, 0.0)
        if vectors.size == 0:
            return vectors.copy()
        size, batch = len(vectors), len(self.valid)
        if batch > 1 and vectors.shape[1] != batch:
            vectors = np.broadcast_to(vectors, (size, batch))
        return _picked(operation(vectors.reshape(size, -1, batch)).reshape(size, -1), after)


def _picked(values: Array, rows: Array | None) -> Array:
    return values if rows is None else values.take(rows, axis=0)
