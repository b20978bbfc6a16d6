"""Distributions on a finite set of values."""

from typing import Any, Self

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.families.base import Message, Parameters, parameter, printed


class Discrete(Message):
    """Probabilities along the last axis of `p`, for increasing `values` (0, 1, ... by default).

    Weights that do not sum to one are normalised.
    """

    p = probs = parameter("p")
    proper = True

    def __init__(self, p: Array, values: Array = None) -> None:
        p = np.asarray(p, float)
        if not p.ndim or not p.shape[-1]:
            raise ValueError("A Discrete needs one probability in 'p' for each value.")
        self.values = np.arange(p.shape[-1]) if values is None else np.array(values)
        if self.values.shape != p.shape[-1:] or not (self.values[1:] > self.values[:-1]).all():
            raise ValueError(f"'values' must be {p.shape[-1]} increasing numbers, to match 'p'.")
        self.values.flags.writeable = False
        p = normalised(p, "The probabilities of a Discrete")
        self._arrays = {"p": np.broadcast_to(p, p.shape)}

    @classmethod
    def unchecked(cls, p: Array, values: Array) -> Self:
        """From read-only arrays that are known to be probabilities and increasing values."""
        discrete = cls.__new__(cls)
        discrete.values, discrete._arrays = values, {"p": p}
        return discrete

    @property
    def support(self) -> tuple[float, float]:  # type: ignore[override]
        return float(self.values[0]), float(self.values[-1])

    @property
    def shape(self) -> tuple[int, ...]:
        return self._arrays["p"].shape[:-1]

    @property
    def params(self) -> Parameters:
        return Parameters(p=self.p)

    @property
    def natural(self) -> Array:
        """The log probabilities. Those of a product are the sums, up to a constant."""
        with np.errstate(divide="ignore"):
            return np.log(self.p)

    @classmethod
    def from_natural(cls, natural: Array, values: Array = None) -> Self:
        natural = np.asarray(natural, float)
        top = natural.max(axis=-1, keepdims=True)
        if np.isneginf(top).any():
            raise ValueError("These messages leave no value possible.")
        return cls(np.exp(natural - top), values)

    def _times_power(self, other: Self, sign: int) -> Self:
        if not np.array_equal(self.values, other.values):
            raise ValueError("Discrete messages must have the same values to be combined.")
        if sign < 0 and ((other.p == 0) & (self.p > 0)).any():
            raise ValueError("Cannot divide by a message that rules out a possible value.")
        with np.errstate(invalid="ignore"):
            natural = np.where(self.p > 0, self.natural + sign * other.natural, -np.inf)
        return self.from_natural(natural, self.values)

    def reshape(self, shape: tuple[int, ...]) -> "Discrete":
        return Discrete(self.p.reshape(*shape, self.values.size), self.values)

    def __getitem__(self, index: Any) -> "Discrete":
        index = index if isinstance(index, tuple) else (index,)
        return Discrete(self.p[(*index, slice(None))], self.values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Discrete):
            return NotImplemented
        return self.params == other.params and np.array_equal(self.values, other.values)

    def __repr__(self) -> str:
        if np.array_equal(self.values, np.arange(self.values.size)):
            return super().__repr__()
        return f"Discrete(p={printed(self.p)}, values={printed(self.values)})"

    def _mean(self) -> Array:
        return _expectation(self.p, self.values.astype(float))

    def _var(self) -> Array:
        if self.values.size == 2:
            variance = self.p[..., 0] * self.p[..., 1]
            variance *= (self.support[1] - self.support[0]) ** 2
            return variance
        mean = self._mean()
        if mean.size > 100 * self.values.size:  # NumPy is slow along a short last axis
            variance, term = np.zeros(mean.shape), np.empty(mean.shape)
            for state, value in enumerate(self.values.tolist()):
                np.square(np.subtract(mean, value, out=term), out=term)
                variance += np.multiply(term, self.p[..., state], out=term)
            return variance
        gaps = self.values - mean[..., None]
        return np.einsum("...k,...k,...k->...", self.p, gaps, gaps)

    def _quantile(self, q: Array) -> Array:
        # The slack keeps rounding from passing a level that is met exactly.
        level = np.maximum(q * (1 - 1e-12), np.finfo(float).tiny)
        passed = np.zeros(np.broadcast_shapes(q.shape, self.shape), np.intp)
        running = np.zeros(self.shape)
        for state in range(self.values.size - 1):
            running += self.p[..., state]
            passed += running < level
        return self.values.astype(float)[passed]

    def _pdf(self, x: Array) -> Array:
        state = np.minimum(np.searchsorted(self.values, x), self.values.size - 1)
        return np.where(self.values[state] == x, self._at(self.p, state), 0.0)

    def _cdf(self, x: Array) -> Array:
        state = np.searchsorted(self.values, x, side="right") - 1
        return np.where(state >= 0, self._at(np.minimum(self.p.cumsum(axis=-1), 1), state), 0.0)

    def _at(self, table: Array, state: Array) -> Array:
        return table[(*np.indices(self.shape, sparse=True), state)]


def _expectation(p: Array, values: Array) -> Array:
    """`p @ values`, without a copy whether the states are outermost or innermost in memory."""
    states_first = p.transpose(-1, *range(p.ndim - 1))
    if states_first.flags.c_contiguous:
        return (values @ states_first.reshape(values.size, -1)).reshape(p.shape[:-1])
    return (p.reshape(-1, values.size) @ values).reshape(p.shape[:-1])


def normalised(weights: Array, subject: str) -> Array:
    """Weights scaled to sum to one along the last axis."""
    if not weights.size:
        return weights
    total = _expectation(weights, np.ones(weights.shape[-1]))
    least, most = total.min(), total.max()
    if not (weights.min() >= 0 and least > 0 and most < np.inf):
        raise ValueError(f"{subject} must be finite, not negative, and not all zero.")
    return weights if least > 1 - 1e-13 and most < 1 + 1e-13 else weights / total[..., None]
