"""Distributions on the real line."""

from typing import Self

import numpy as np
from scipy import special

from pymc_mbml.arrays import Array
from pymc_mbml.families.base import Family, Message, Parameters, pair, parameter


class Gaussian(Message):
    """PyMC's Normal. Give one of `sigma`, `tau` (the precision) and `variance`.

    A variance of zero is a point mass, and a precision of zero or less is an improper message.
    Neither has the other's form, so a Gaussian keeps the form that it was given.
    """

    family = "Normal"

    def __init__(
        self,
        mu: Array = None,
        sigma: Array = None,
        *,
        tau: Array = None,
        variance: Array = None,
        precision_times_mean: Array = None,
    ) -> None:
        if sum(spread is not None for spread in (sigma, tau, variance)) != 1:
            raise TypeError("A Gaussian needs exactly one of 'sigma', 'tau' and 'variance'.")
        if precision_times_mean is not None:
            if tau is None or mu is not None:
                raise TypeError("'precision_times_mean' goes with 'tau', in place of 'mu'.")
            self._hold(tau=tau, precision_times_mean=precision_times_mean)
            return
        mu = 0.0 if mu is None else mu
        if tau is not None:
            self._hold(mu=mu, tau=tau)
            self._hold(tau=tau, precision_times_mean=self._arrays["mu"] * self._arrays["tau"])
            return
        if (np.asarray(variance if sigma is None else sigma) < 0).any():
            raise ValueError("The 'sigma' or 'variance' of a Gaussian cannot be negative.")
        self._hold(mu=mu, variance=variance if sigma is None else np.square(sigma, dtype=float))

    @classmethod
    def from_natural(cls, natural: Array) -> Self:
        of_value, of_square = pair(natural)
        return cls(tau=-2 * of_square, precision_times_mean=of_value)

    @classmethod
    def from_moments(cls, mean: Array, variance: Array) -> Self:
        return cls(mean, variance=variance)

    @property
    def natural(self) -> Array:
        """The coefficients of x and x^2, along a last axis."""
        return np.stack([self.precision_times_mean, -self.precision / 2], axis=-1)

    @property
    def precision(self) -> Array:
        if "tau" in self._arrays:
            return self._arrays["tau"][()]
        with np.errstate(divide="ignore"):
            return 1 / self._arrays["variance"]

    @property
    def precision_times_mean(self) -> Array:
        if "tau" in self._arrays:
            return self._arrays["precision_times_mean"][()]
        with np.errstate(invalid="ignore"):
            return self._arrays["mu"] * self.precision

    @property
    def mu(self) -> Array:
        return self.mean()

    @property
    def sigma(self) -> Array:
        return self.std()

    @property
    def proper(self) -> bool:
        if "tau" in self._arrays:
            return bool((self._arrays["tau"] > 0).all())
        return bool((self._arrays["variance"] < np.inf).all())

    @property
    def params(self) -> Parameters:
        """`mu` and `sigma`, or for an improper message, `tau` and `precision_times_mean`."""
        if self.proper:
            return Parameters(mu=self.mu, sigma=self.sigma)
        return Parameters(tau=self.precision, precision_times_mean=self.precision_times_mean)

    def _times_power(self, other: Self, sign: int) -> Self:
        if np.isinf(self.precision).any() or np.isinf(other.precision).any():
            raise ValueError("A Gaussian with no variance cannot be multiplied or divided.")
        return super()._times_power(other, sign)

    def _mean(self) -> Array:
        if "mu" in self._arrays:
            return self._arrays["mu"].copy()
        return self.precision_times_mean / self.precision

    def _var(self) -> Array:
        return self._arrays["variance"].copy() if "mu" in self._arrays else 1 / self.precision

    def _quantile(self, q: Array) -> Array:
        sigma = np.sqrt(self._var())
        return self._mean() + np.where(sigma > 0, sigma * special.ndtri(q), 0.0)

    def _pdf(self, x: Array) -> Array:
        gap, variance = x - self._mean(), self._var()
        density = np.exp(-0.5 * gap**2 / variance) / np.sqrt(2 * np.pi * variance)
        return np.where(variance > 0, density, np.where(gap == 0, np.inf, 0.0))

    def _cdf(self, x: Array) -> Array:
        gap, sigma = x - self._mean(), np.sqrt(self._var())
        return np.where(sigma > 0, special.ndtr(gap / sigma), gap >= 0)


class StudentT(Family):
    """A Gaussian whose precision has been integrated out. It is a marginal, not a message."""

    nu = parameter("nu")
    mu = parameter("mu")
    sigma = parameter("sigma")

    def __init__(self, nu: Array, mu: Array = 0.0, sigma: Array = 1.0) -> None:
        self._hold(nu=nu, mu=mu, sigma=sigma)
        if np.any(self.nu <= 0) or np.any(self.sigma <= 0):
            raise ValueError("The 'nu' and 'sigma' of a StudentT must be positive.")

    def _mean(self) -> Array:
        return np.where(self.nu > 1, self.mu, np.nan)

    def _var(self) -> Array:
        return self.sigma**2 * self.nu / np.maximum(self.nu - 2, 0)

    def _quantile(self, q: Array) -> Array:
        standard = np.where((q > 0) & (q < 1), special.stdtrit(self.nu, q), (q - 0.5) * np.inf)
        return self.mu + self.sigma * standard

    def _pdf(self, x: Array) -> Array:
        log_kernel = -(self.nu + 1) / 2 * np.log1p(((x - self.mu) / self.sigma) ** 2 / self.nu)
        density = np.exp(log_kernel - special.betaln(self.nu / 2, 0.5))
        return density / (self.sigma * np.sqrt(self.nu))

    def _cdf(self, x: Array) -> Array:
        return special.stdtr(self.nu, (x - self.mu) / self.sigma)
