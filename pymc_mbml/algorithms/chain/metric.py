"""A Gaussian approximation in unconstrained coordinates, and the control variates it gives."""

import numpy as np
from scipy import linalg

from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.notes import Slopes
from pymc_mbml.arrays import Array, Sparse, scaled_rows
from pymc_mbml.blocks.gaussian import columns_of

DENSE_METRIC = 300


class Metric:
    """The covariance `root @ root.T` between scales, offering what a factorisation does."""

    valid = True

    def __init__(self, scales: Array, root: Array = None) -> None:
        self.scales, self.root = scales, root
        self.inverse = None if root is None else linalg.inv(root)

    def whiten(self, x: Array) -> Array:
        return x / self.scales if self.root is None else self.inverse @ (x / self.scales)

    def colour(self, white: Array) -> Array:
        return self.scales * (white if self.root is None else self.root @ white)

    def pull_back(self, slope: Array) -> Array:
        return slope * self.scales if self.root is None else self.root.T @ (slope * self.scales)

    def linear_variances(self, matrix: Sparse) -> Array:
        if self.root is None:
            return matrix.power(2) @ self.scales**2
        return ((matrix @ (self.scales * self.root)) ** 2).sum(axis=1, keepdims=True)

    @staticmethod
    def fitted(z: Array, slope: Array, fallback: Array) -> "Metric":
        """For a Gaussian, the covariance of the slopes is the inverse of that of the values. Their
        geometric mean is right for any sample from one, however small."""
        scales = np.sqrt(z.std(axis=1, keepdims=True) / slope.std(axis=1, keepdims=True))
        scales = np.where(np.isfinite(scales) & (scales > 0), scales, fallback)
        size, count = z.shape
        if size > DENSE_METRIC or count < 2 * size + 8:
            return Metric(scales)
        ridge = 1e-3 * np.eye(size) * np.median((z / scales).var(axis=1) + 1e-100)
        values, slopes = (np.cov(each) + ridge for each in (z / scales, slope * scales))
        if not np.isfinite(values + slopes).all():
            return Metric(scales)
        spectrum, axes = linalg.eigh(slopes)
        half = axes * np.sqrt(np.maximum(spectrum, 1e-12 * spectrum[-1]))
        spectrum, vectors = linalg.eigh(half.T @ values @ half)
        spectrum = np.maximum(spectrum, 1e-12 * spectrum[-1])
        return Metric(scales, linalg.solve(half.T, vectors * spectrum**0.25))


class Linearisation:
    """The values' linear approximation at the centre, to which Stein's identity is applied.

    Values that move with a coordinate outside `smooth` get no control variate.
    """

    def __init__(
        self,
        coordinates: Coordinates,
        centre: Array,
        metric: Metric,
        features: Array,
        smooth: Array = None,
    ) -> None:
        self.centre, self.metric, self.columns = centre, metric, columns_of(coordinates.variables)
        point = features[:, :1].copy()
        coordinates.write(point, centre)
        self.middle, self.rates = point[self.columns], coordinates.rates(point)
        if smooth is not None:
            self.rates = scaled_rows(self.rates, 1.0 * (abs(self.rates) @ ~smooth[:, 0] == 0))
        self.variances = metric.linear_variances(self.rates)

    def slopes(self, z: Array, pull: Array, features: Array) -> Slopes:
        linear, values = self.rates @ (z - self.centre), features[self.columns]
        return Slopes(self.columns, values, self.middle, linear, self.rates @ pull, self.variances)
