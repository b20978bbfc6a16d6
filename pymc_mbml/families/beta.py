"""Distributions of probabilities."""

from typing import Any, Self

import numpy as np
from scipy import special

from pymc_mbml.arrays import Array
from pymc_mbml.families.base import Family, Message, pair, parameter, positive_moments


class _Proportion(Message):
    """Each element has a Beta distribution, with the parameters `alpha` and `beta`."""

    support = (0.0, 1.0)
    alpha: Array
    beta: Array

    def _mean(self) -> Array:
        return self.alpha / (self.alpha + self.beta)

    def _var(self) -> Array:
        alpha, beta = self.alpha, self.beta
        total = alpha + beta
        return alpha * beta / (total**2 * (total + 1))

    def _quantile(self, q: Array) -> Array:
        return special.betaincinv(self.alpha, self.beta, q)

    def _pdf(self, x: Array) -> Array:
        alpha, beta = self.alpha, self.beta
        log_kernel = special.xlogy(alpha - 1, x) + special.xlog1py(beta - 1, -x)
        return np.where((x < 0) | (x > 1), 0.0, np.exp(log_kernel - special.betaln(alpha, beta)))

    def _cdf(self, x: Array) -> Array:
        return special.betainc(self.alpha, self.beta, np.clip(x, 0, 1))


class Beta(_Proportion):
    """Density proportional to x^(alpha - 1) (1 - x)^(beta - 1)."""

    alpha = parameter("alpha")
    beta = parameter("beta")

    def __init__(self, alpha: Array, beta: Array) -> None:
        self._hold(alpha=alpha, beta=beta)

    @property
    def natural(self) -> Array:
        """The coefficients of log x and log(1 - x), along a last axis."""
        return np.stack([self.alpha - 1, self.beta - 1], axis=-1)

    @classmethod
    def from_natural(cls, natural: Array) -> Self:
        of_log, of_log_complement = pair(natural)
        return cls(of_log + 1, of_log_complement + 1)

    @classmethod
    def from_moments(cls, mean: Array, variance: Array) -> Self:
        mean, variance = positive_moments("Beta", mean, variance)
        total = _concentration(mean * (1 - mean), variance)
        return cls(mean * total, (1 - mean) * total)


class Dirichlet(_Proportion):
    """Density proportional to the product of x^(a - 1) along the last axis.

    Moments, quantiles and densities are those of each element, which has a Beta distribution.
    """

    a = parameter("a")

    def __init__(self, a: Array) -> None:
        self._hold(a=a)
        if not self.shape:
            raise ValueError("A Dirichlet needs one value of 'a' for each category.")

    @property
    def alpha(self) -> Array:
        return self.a

    @property
    def beta(self) -> Array:
        # Summing the others, where subtracting from the total would lose a small remainder.
        others = np.zeros(self.shape)
        others[..., 1:] += np.cumsum(self.a[..., :-1], axis=-1)
        others[..., :-1] += np.cumsum(self.a[..., :0:-1], axis=-1)[..., ::-1]
        return others

    @property
    def natural(self) -> Array:
        """The coefficients of log x."""
        return self.a - 1

    @classmethod
    def from_natural(cls, natural: Array) -> Self:
        return cls(np.asarray(natural) + 1)

    @classmethod
    def from_moments(cls, mean: Array, variance: Array) -> Self:
        """The member with these means, and the same sum of variances."""
        mean, variance = np.broadcast_arrays(*positive_moments("Dirichlet", mean, variance))
        widest = (mean * (1 - mean)).sum(axis=-1, keepdims=True)
        return cls(mean * _concentration(widest, variance.sum(axis=-1, keepdims=True)))

    def _quantile(self, q: Array) -> Array:
        return np.ones_like(q * self.a) if self.shape[-1] == 1 else super()._quantile(q)

    def __getitem__(self, index: Any) -> Family:
        """Whole vectors stay Dirichlet. Anything less is Beta."""
        numbers, size = np.arange(self.a.size).reshape(self.shape)[index], self.shape[-1]
        if numbers.shape[-1:] == (size,):
            whole = numbers[..., :1] // size * size + np.arange(size)
            if np.array_equal(numbers, whole):
                return Dirichlet(self.a[index])
        return Beta(self.alpha[index], self.beta[index])


def _concentration(widest: Array, variance: Array) -> Array:
    if not (variance < widest).all():
        raise ValueError("The variance of a proportion must be below mean * (1 - mean).")
    return widest / variance - 1
