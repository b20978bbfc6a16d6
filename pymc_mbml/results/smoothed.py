"""The shape of a continuous marginal that is known through draws."""

from typing import Any

import numpy as np
from scipy import special

from pymc_mbml.answer import Moments
from pymc_mbml.arrays import Array
from pymc_mbml.families import Distribution, Gaussian, Mixture

HEAVY_TAILS = 10.0
"""A kurtosis past which the spread of draws is too noisy a guide to rescale them by."""


class Smoothed(Distribution):
    """Quantiles (`knots`, along a first axis) of `count` draws, at evenly spaced normal scores.

    The density is a kernel estimate on a scale where the limits `lower` and `upper` are infinite.
    """

    def __init__(self, knots: Array, count: int, lower: Array, upper: Array) -> None:
        self.knots, self.count = knots, count
        self.lower, self.upper = (np.broadcast_to(end, self.shape) for end in (lower, upper))
        self._scores = _scores(count, len(knots))
        edges = special.ndtr((self._scores[1:] + self._scores[:-1]) / 2)
        self._weights = np.diff(edges, prepend=0.0, append=1.0)
        self._scale = _Scale(
            np.where(knots[0] > lower, lower, -np.inf), np.where(knots[-1] < upper, upper, np.inf)
        )

    @classmethod
    def from_draws(cls, draws: Array, knots: int, lower: Array, upper: Array) -> "Smoothed":
        count = len(draws)
        place = special.ndtr(_scores(count, knots)) * count - 0.5
        place = place.reshape(-1, *[1] * (draws.ndim - 1))
        ordered = np.sort(draws, axis=0)
        undefined = np.isnan(ordered[-1])
        return cls(np.where(undefined, np.nan, _between(ordered, place)), count, lower, upper)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.knots.shape[1:]

    def __getitem__(self, index: Any) -> "Smoothed":
        axes = np.indices(self.shape, sparse=True)
        chosen = (slice(None), *(np.broadcast_to(axis, self.shape)[index] for axis in axes))
        return Smoothed(self.knots[chosen], self.count, self.lower[index], self.upper[index])

    def _average(self, values: Array) -> Array:
        return np.tensordot(self._weights, values, 1)

    def _mean(self) -> Array:
        return self._average(self.knots)

    def _var(self) -> Array:
        return self._average((self.knots - self._mean()) ** 2)

    @np.errstate(all="ignore")
    def matching(self, moments: Moments) -> "Smoothed":
        """Shifted and stretched on the unlimited scale to have these moments (by Newton)."""
        average, variance = self._average, self._var()
        movable = (self.knots[-1] > self.knots[0]) & np.isfinite(moments.mean + variance)
        light = average((self.knots - self._mean()) ** 4) < HEAVY_TAILS * variance**2
        stretches = light & np.isfinite(moments.variance)
        free = self._scale.unlimited(self.knots)
        for _ in range(6):
            x, offset = self._scale.limited(free), free - average(free)
            slope, mean = self._scale.slope(x), average(x)
            gap, sd = x - mean, np.sqrt(average((x - mean) ** 2))
            mean_by_shift, mean_by_stretch = average(slope), average(slope * offset)
            sd_by_shift, sd_by_stretch = (average(gap * slope * by) / sd for by in (1, offset))
            mean_error, sd_error = moments.mean - mean, np.sqrt(moments.variance) - sd
            stretch = (sd_error * mean_by_shift - mean_error * sd_by_shift) / (
                sd_by_stretch * mean_by_shift - mean_by_stretch * sd_by_shift
            )
            stretch = np.where(stretches, np.clip(stretch, -0.5, 0.5), 0.0)
            shift = (mean_error - stretch * mean_by_stretch) / mean_by_shift
            reach = np.sqrt(average(offset**2))
            free = free + np.clip(shift, -reach, reach) + stretch * offset
        moved = np.clip(self._scale.limited(free), self.lower, self.upper)
        knots = np.where(movable & np.isfinite(moved).all(axis=0), moved, self.knots)
        return Smoothed(knots, self.count, self.lower, self.upper)

    def _quantile(self, q: Array) -> Array:
        place = np.interp(special.ndtri(q), self._scores, np.arange(len(self.knots)))
        return _between(self.knots, place)

    def _cdf(self, x: Array) -> Array:
        passed = sum(knot <= x for knot in self.knots)
        place = np.clip(passed - 1, 0, len(self.knots) - 2)
        below, above = (_between(self.knots, place + step) for step in (0, 1))
        spacing = self._scores[1] - self._scores[0]
        level = special.ndtr(self._scores[place] + spacing * (x - below) / (above - below))
        return np.select([passed == 0, passed == len(self.knots)], [0.0, 1.0], level)

    def _pdf(self, x: Array) -> Array:
        free = self._scale.unlimited(self.knots)
        if not np.isfinite(free).all():
            raise ValueError("Some draws are not finite, so there is no density to estimate.")
        centre = self._average(free)
        sd = np.sqrt(self._average((free - centre) ** 2))
        # The typical gap between knots measures the width of a mode, where the sd spans them all.
        spacing, gaps = self._scores[1] - self._scores[0], _gaps(free)
        logs = np.log(np.where(gaps > 0, gaps / spacing, sd))
        share = np.clip(1.2 * self.count**-0.2, spacing, 0.9)
        width = share * np.minimum(sd, np.exp(self._average(logs)))
        # Kernels widen where knots are sparse, and move in so as to add no variance.
        shrink = np.sqrt(1 - np.where(sd > 0, width / sd, 0.0) ** 2)
        widths = np.maximum(width, 0.7 * gaps)
        kernels = Mixture(self._weights, Gaussian(centre + shrink * (free - centre), widths))
        inside = (x > self._scale.lower) & (x < self._scale.upper)
        inside &= (x >= self.lower) & (x <= self.upper)
        return np.where(inside, kernels._pdf(self._scale.unlimited(x)) / self._scale.slope(x), 0.0)


class _Scale:
    """The identity, a log or a logit for each element, as its limits require."""

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = lower, upper
        self.floored, self.capped = np.isfinite(lower), np.isfinite(upper)

    def _distances(self, x: Array) -> tuple[Array, Array]:
        return np.where(self.floored, x - self.lower, 1), np.where(self.capped, self.upper - x, 1)

    def unlimited(self, x: Array) -> Array:
        from_lower, from_upper = self._distances(x)
        return np.where(self.floored | self.capped, np.log(from_lower) - np.log(from_upper), x)

    def limited(self, z: Array) -> Array:
        within = self.lower + (self.upper - self.lower) * special.expit(z)
        cases = [self.floored & self.capped, self.floored, self.capped]
        return np.select(cases, [within, self.lower + np.exp(z), self.upper - np.exp(-z)], z)

    def slope(self, x: Array) -> Array:
        """The derivative of `limited`, at the point that it maps to `x`."""
        from_lower, from_upper = self._distances(x)
        length = np.where(self.floored & self.capped, self.upper - self.lower, 1)
        return from_lower * from_upper / length


def _scores(count: int, knots: int) -> Array:
    furthest = -special.ndtri(0.5 / max(count, 2))
    return np.linspace(-furthest, furthest, knots)


def _gaps(knots: Array) -> Array:
    """The distance from each knot to its nearer neighbour."""
    steps = np.diff(knots, axis=0)
    return np.minimum(np.concatenate([steps[:1], steps]), np.concatenate([steps, steps[-1:]]))


def _between(table: Array, place: Array) -> Array:
    """Interpolate along the first axis, at fractional places that broadcast with the others."""
    place = np.clip(place, 0, len(table) - 1)
    first, elements = place.astype(int), np.indices(table.shape[1:], sparse=True)
    below, above = (table[(at, *elements)] for at in (first, np.minimum(first + 1, len(table) - 1)))
    with np.errstate(invalid="ignore"):
        blend = below + (place - first) * (above - below)
    return np.where((below == above) | (place == first), below, blend)
