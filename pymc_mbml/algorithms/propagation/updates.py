"""The arithmetic that all expectation propagation sites share."""

import numpy as np

from pymc_mbml.arrays import Array

WEAKEST_CAVITY = 1e-9
"""The least share of a marginal's precision that its cavity keeps."""


class Damped:
    """Messages that move part of the way to each proposal, and can go half of that way back."""

    def __init__(self, values: Array) -> None:
        self.values, self._last_move = values, np.zeros(1)

    def move(self, proposed: Array, step: float) -> Array:
        """Turns `proposed` into the change made, and returns it. What is not finite is ignored."""
        proposed -= self.values
        if not np.isfinite(proposed.sum()):
            proposed[:, ~np.isfinite(proposed).all(axis=0)] = 0
        if step != 1:
            proposed *= step
        self.values += proposed
        self._last_move = proposed
        return proposed

    def move_shifts(self, proposed: Array) -> None:
        """Add to the last move of Gaussian messages, without changing their precisions."""
        change = proposed - self.values[1]
        self.values[1] += change
        self._last_move[1] += change

    def retreat(self) -> None:
        self._last_move /= 2
        self.values -= self._last_move


def cavity_of(precision: Array, shift: Array, message: Array) -> tuple[Array, Array]:
    """The mean and variance of a Gaussian without a message.

    Where that would be improper, it is a very wide Gaussian at the same place.
    """
    rest = precision - message[0]
    if rest.size and (rest / precision).min() > WEAKEST_CAVITY:
        variance = 1 / rest
        return (shift - message[1]) * variance, variance
    proper = rest > WEAKEST_CAVITY * precision
    variance = 1 / np.where(proper, rest, 1e-3 * precision)
    return np.where(proper, (shift - message[1]) * variance, shift / precision), variance


def message_from(mean: Array, variance: Array, slope: Array, curvature: Array) -> Array:
    """The tilted distribution over the cavity, from the slope and negative curvature of log Z."""
    kept = 1 - variance * curvature
    message = np.empty((2, *kept.shape))
    np.divide(curvature, kept, out=message[0])
    np.multiply(mean, curvature, out=message[1])
    message[1] += slope
    message[1] /= kept
    return message


def gaussian_divergence(mean: Array, variance: Array, cavity: tuple[Array, Array]) -> Array:
    """The Kullback-Leibler divergence of a cavity from its marginal."""
    ratio = variance / cavity[1]
    return 0.5 * (ratio - 1 - np.log(ratio) + (mean - cavity[0]) ** 2 / cavity[1])
