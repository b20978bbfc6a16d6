"""Probit and hard comparisons, in closed form: a win, a loss, or a draw within a margin.

With Gaussian noise e, the likelihood is the chance that `-lower < x + e < upper` for a linear
function x of the predictor. Under a Gaussian cavity x + e is Gaussian too, so Z is a difference
of two values of the normal distribution function.
"""

from dataclasses import dataclass

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.expressions.operations import LOG_SQRT_2PI, PROBIT

Line = tuple[Array, Array]  # slope and intercept


def _density_over(z: Array, log_mass: Array) -> Array:
    return np.exp(-0.5 * z * z - LOG_SQRT_2PI - log_mass)


@dataclass
class Threshold:
    """The log likelihood is `constant + log(F(slope * x + upper) - F(slope * x - lower))`."""

    noise: float
    constant: Array
    slope: Array
    upper: Array
    lower: Array | None

    @staticmethod
    def of(
        noise: float, constant: Array, upper: Line, lower: Line | None = None
    ) -> "Threshold | None":
        """None unless the two ends move together."""
        if lower is None:
            return Threshold(noise, constant, *upper, None)
        if (np.isclose(lower[0], -upper[0], rtol=1e-7, atol=0) | (lower[1] > 1e100)).all():
            return Threshold(noise, constant, *upper, np.minimum(lower[1], 1e100))
        return None

    def rows(self, rows: Array) -> "Threshold":
        arrays = self.constant, self.slope, self.upper, self.lower
        return Threshold(self.noise, *(a if a is None or a.size == 1 else a[rows] for a in arrays))

    def tilted(
        self, mean: Array, variance: Array, guide: tuple[Array, Array]
    ) -> tuple[Array, Array, Array]:
        inverse_sd = 1 / np.sqrt(np.maximum(self.noise + self.slope**2 * variance, 1e-100))
        centre, rate = self.slope * mean, self.slope * inverse_sd
        upper = (centre + self.upper) * inverse_sd
        if self.lower is None:
            log_mass = PROBIT.log_cdf.function(upper)
            pull = _density_over(upper, log_mass)
            squeeze = pull * (pull + upper)
        else:
            lower = (self.lower - centre) * inverse_sd
            log_mass = PROBIT.log_interval.function(upper, lower)
            above, below = _density_over(upper, log_mass), _density_over(lower, log_mass)
            pull = above - below
            squeeze = pull**2 + upper * above + lower * below
        return log_mass + self.constant, pull * rate, squeeze.clip(0, 1 - 1e-12) * rate**2
