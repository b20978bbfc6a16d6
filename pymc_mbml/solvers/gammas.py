"""Draws from Gamma(shape, 1), as logs: plain numbers underflow when the shape is small."""

import numpy as np

from pymc_mbml.arrays import Array


def log_gamma_draws(shape: Array, rng: np.random.Generator) -> Array:
    if shape.size == 0 or shape.min() >= 0.5:
        return np.log(rng.standard_gamma(shape))
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape


def relaxed_log_gammas(
    shape: Array, logs: Array, relaxation: float, rng: np.random.Generator
) -> Array:
    """New values on the far side of the mode from `logs`, by a step that keeps the distribution.

    Write a draw as d (1 + t)**3 with d = shape - 1/3. Then t is nearly Normal(0, 1 / 9d), so it
    takes an over-relaxed step for that Normal, and a Metropolis test makes up the difference.
    Shapes below 1 are too skewed for that, and are drawn afresh.
    """

    def excess(t: Array, log_root: Array) -> Array:
        """The log of the true density over the Normal's, divided by d."""
        return 3 * log_root - t * (3 + t * (t - 1.5))

    d = np.maximum(shape, 1) - 1 / 3
    log_d = np.log(d)
    log_root = (logs - log_d) * (1 / 3)
    t = np.expm1(log_root)
    new_t = rng.standard_normal(t.shape) * np.sqrt((1 - relaxation**2) / 9 / d) - relaxation * t
    with np.errstate(divide="ignore"):
        new_log_root = np.log1p(np.fmax(new_t, -1))
    log_ratio = d * (excess(new_t, new_log_root) - excess(t, log_root))
    accepted = log_ratio > -rng.standard_exponential(t.shape)
    result = np.where(accepted, log_d + 3 * new_log_root, logs)
    if (skewed := shape < 1).any():
        result[skewed] = log_gamma_draws(shape[skewed], rng)
    return result
