"""Distributions of rates, precisions and variances."""

from typing import Self

import numpy as np
from scipy import special

from pymc_mbml.arrays import Array
from pymc_mbml.families.base import Message, pair, parameter, positive_moments


class _Positive(Message):
    support = (0.0, np.inf)
    alpha = parameter("alpha")
    beta = parameter("beta")

    def __init__(self, alpha: Array, beta: Array) -> None:
        self._hold(alpha=alpha, beta=beta)

    def _normalised(self, log_kernel: Array) -> Array:
        return np.exp(log_kernel + self.alpha * np.log(self.beta) - special.gammaln(self.alpha))


class Gamma(_Positive):
    """Density proportional to x^(alpha - 1) exp(-beta x)."""

    @property
    def natural(self) -> Array:
        """The coefficients of log x and x, along a last axis."""
        return np.stack([self.alpha - 1, -self.beta], axis=-1)

    @classmethod
    def from_natural(cls, natural: Array) -> Self:
        of_log, of_value = pair(natural)
        return cls(of_log + 1, -of_value)

    @classmethod
    def from_moments(cls, mean: Array, variance: Array) -> Self:
        mean, variance = positive_moments("Gamma", mean, variance)
        return cls(mean**2 / variance, mean / variance)

    def _mean(self) -> Array:
        return self.alpha / self.beta

    def _var(self) -> Array:
        return self.alpha / self.beta**2

    def _quantile(self, q: Array) -> Array:
        return special.gammaincinv(self.alpha, q) / self.beta

    def _pdf(self, x: Array) -> Array:
        density = self._normalised(special.xlogy(self.alpha - 1, x) - self.beta * x)
        return np.where((x < 0) | (x == np.inf), 0.0, density)

    def _cdf(self, x: Array) -> Array:
        return special.gammainc(self.alpha, self.beta * np.maximum(x, 0))


class InverseGamma(_Positive):
    """Density proportional to x^(-alpha - 1) exp(-beta / x)."""

    @property
    def natural(self) -> Array:
        """The coefficients of log x and 1 / x, along a last axis."""
        return np.stack([-self.alpha - 1, -self.beta], axis=-1)

    @classmethod
    def from_natural(cls, natural: Array) -> Self:
        of_log, of_reciprocal = pair(natural)
        return cls(-of_log - 1, -of_reciprocal)

    @classmethod
    def from_moments(cls, mean: Array, variance: Array) -> Self:
        mean, variance = positive_moments("InverseGamma", mean, variance)
        alpha = mean**2 / variance + 2
        return cls(alpha, mean * (alpha - 1))

    def _mean(self) -> Array:
        return self.beta / np.maximum(self.alpha - 1, 0)

    def _var(self) -> Array:
        return self._mean() ** 2 / np.maximum(self.alpha - 2, 0)

    def _quantile(self, q: Array) -> Array:
        return self.beta / special.gammainccinv(self.alpha, q)

    def _pdf(self, x: Array) -> Array:
        density = self._normalised(-(self.alpha + 1) * np.log(x) - self.beta / x)
        return np.where(x <= 0, 0.0, density)

    def _cdf(self, x: Array) -> Array:
        return special.gammaincc(self.alpha, self.beta / np.maximum(x, 0))
