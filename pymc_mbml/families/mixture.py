"""Finite mixtures, which are the marginals left by summing over a few variables."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.families.base import Family, Parameters, described
from pymc_mbml.families.discrete import Discrete, normalised

WORKING_SIZE = 2_000_000
"""Component densities that are held at once."""


class Mixture(Family):
    """A weighted sum over the first axis of `components`.

    `weights` has one number for each component, or the components' whole shape.
    """

    def __init__(self, weights: Array, components: Family) -> None:
        weights = np.asarray(weights, float)
        if not components.shape or weights.shape not in (components.shape[:1], components.shape):
            raise ValueError(
                f"Weights of shape {weights.shape} do not match the first axis of components "
                f"of shape {components.shape}."
            )
        self.weights = normalised(weights.T, "The weights of a Mixture").T
        self.components, self.support = components, components.support

    @property
    def shape(self) -> tuple[int, ...]:
        return self.components.shape[1:]

    @property
    def params(self) -> Parameters:
        """The weights `w`, and the components' parameters."""
        return Parameters(w=self.weights, **self.components.params)

    def reshape(self, shape: tuple[int, ...]) -> "Mixture":
        whole = (len(self.weights), *shape)
        weights = self.weights if self.weights.ndim == 1 else self.weights.reshape(whole)
        return Mixture(weights, self.components.reshape(whole))

    def __getitem__(self, index: Any) -> "Mixture":
        axes = np.indices(self.shape, sparse=True)
        chosen = (slice(None), *(np.broadcast_to(axis, self.shape)[index] for axis in axes))
        weights = self.weights if self.weights.ndim == 1 else self.weights[chosen]
        return Mixture(weights, self.components[chosen])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mixture):
            return NotImplemented
        return self.components == other.components and np.array_equal(self.weights, other.weights)

    def __repr__(self) -> str:
        return described(f"Mixture of {len(self.weights)} {self.components.family}s", self)

    def collapsed(self) -> Discrete:
        """A mixture of Discretes as the single Discrete that it is."""
        if not isinstance(self.components, Discrete):
            raise TypeError(f"A mixture of {self.components.family}s is not a Discrete.")
        p = self._averaged(np.moveaxis(self.components.p, -1, 0), 1)
        return Discrete(np.moveaxis(p, 0, -1), self.components.values)

    def _averaged(self, values: Array, axis: int = 0) -> Array:
        weights = self.weights if self.weights.ndim > 1 else self._leading(self.weights)
        return np.where(weights > 0, weights * values, 0.0).sum(axis=axis)

    def _mean(self) -> Array:
        return self._averaged(self.components.mean())

    def _var(self) -> Array:
        means = self.components.mean()
        spread = self.components.var() + (means - self._averaged(means)) ** 2
        return self._averaged(np.where(np.isnan(spread), np.inf, spread))

    def _pdf(self, x: Array) -> Array:
        return self._pointwise(lambda at: self._averaged(self.components._pdf(at), 1), x)

    def _cdf(self, x: Array) -> Array:
        return self._pointwise(lambda at: self._averaged(self.components._cdf(at), 1), x)

    def _pointwise(self, formula: Callable[[Array], Array], x: Array) -> Array:
        """Apply a formula that takes (points, 1, *shape) and reduces over the components."""
        shape = np.broadcast_shapes(x.shape, self.shape)
        x = np.broadcast_to(x, shape)
        own = shape[len(shape) - len(self.shape) :]
        if own != self.shape:  # the points stretch an axis of length one
            stretched = [axis for axis in range(-len(own), 0) if own[axis] != self.shape[axis]]
            parts = np.split(x, own[stretched[0]], axis=stretched[0])
            return np.concatenate([self._pointwise(formula, part) for part in parts], stretched[0])
        if not x.size:
            return np.zeros(shape)
        points = x.reshape(-1, 1, *self.shape)
        step = max(1, WORKING_SIZE // prod(self.components.shape))
        parts = [formula(points[start : start + step]) for start in range(0, len(points), step)]
        return np.concatenate(parts).reshape(shape)

    def _quantile(self, q: Array) -> Array:
        if isinstance(self.components, Discrete):
            return self.collapsed()._quantile(q)
        return self._pointwise(self._solved, q)

    def _solved(self, q: Array) -> Array:
        """Newton's method on the cdf, inside a bracket that the components' quantiles give."""
        each, q = self.components._quantile(q), q[:, 0]
        used = (self.weights if self.weights.ndim > 1 else self._leading(self.weights)) > 0
        low = each.min(axis=1, where=used, initial=np.inf)
        high = each.max(axis=1, where=used, initial=-np.inf)
        done = (q == 0) | (q == 1) | (low == high) | (self._cdf(low) >= q)
        x = np.where(done, np.where(q == 1, high, low), self._averaged(each, 1))
        previous = np.full(x.shape, np.inf)
        for _ in range(200):
            if done.all():
                break
            excess = self._cdf(x) - q
            low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
            step = excess / self._pdf(x)
            close = np.abs(excess) <= 1e-11 * np.minimum(q, 1 - q) + 1e-15 * q
            narrow = high - low <= 1e-15 * np.abs(high)
            newton = (x - step > low) & (x - step < high) & (np.abs(step) < previous / 2)
            middle = np.where(low > 0, np.sqrt(low) * np.sqrt(high), (low + high) / 2)
            moved = np.where(narrow, high, np.where(newton, x - step, middle))
            previous, x = np.abs(moved - x), np.where(done | close, x, moved)
            done |= close | narrow
        return x
