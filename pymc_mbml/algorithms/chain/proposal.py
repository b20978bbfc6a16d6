"""A mixture of Student-t distributions, fitted to the walkers, that proposes jumps."""

import numpy as np

from pymc_mbml.arrays import Array, normalise

FREEDOM = 7.0
MOST_COMPONENTS, MOST_POINTS, ITERATIONS = 5, 1200, 6


class Proposal:
    """The last component is wide and covers all the points, so that no tail is neglected."""

    def __init__(self, points: Array, rng: np.random.Generator) -> None:
        if points.shape[1] > MOST_POINTS:
            points = points[:, rng.choice(points.shape[1], MOST_POINTS, replace=False)]
        size, count = points.shape
        self.mean = points.mean(axis=1, keepdims=True)
        spread = np.maximum(points.std(axis=1), 1e-13 * abs(self.mean[:, 0]) + 1e-150)
        self.covariance = np.atleast_2d(np.cov(points, bias=True)) + 1e-10 * np.diag(spread**2)
        self.covariance += np.diag(spread**2) * (count < 4 * size)
        shares = self._first_shares(
            points, int(np.clip(count // (60 * size), 1, MOST_COMPONENTS)), rng
        )
        for _ in range(ITERATIONS if len(shares) > 1 else 0):
            self._fit(points, shares)
            shares = self._log_components(points)[:-1]
            normalise(shares)
        self._fit(points, shares)

    def _first_shares(self, points: Array, components: int, rng: np.random.Generator) -> Array:
        """Seeds that lie far apart, as in k-means++."""
        white = np.linalg.solve(np.linalg.cholesky(self.covariance), points - self.mean)
        distances, nearest = [], np.ones(points.shape[1])
        for _ in range(components):
            seed = rng.choice(nearest.size, p=nearest / nearest.sum())
            distances.append(((white - white[:, [seed]]) ** 2).sum(axis=0))
            nearest = np.min(distances, axis=0) + 1e-12
        return 1.0 * (np.argmin(distances, axis=0) == np.arange(components)[:, None])

    def _fit(self, points: Array, shares: Array) -> None:
        size, totals = len(points), shares.sum(axis=1)
        shares, totals = shares[totals >= 1], totals[totals >= 1]
        means = (shares @ points.T / totals[:, None])[..., None]
        gaps = points - means
        scatter = (gaps * shares[:, None]) @ gaps.swapaxes(1, 2)
        pooled = scatter.sum(axis=0) / totals.sum() + 1e-9 * self.covariance
        covariances = (scatter + (size + 2) * pooled) / (totals + size + 2)[:, None, None]
        self.local = np.linalg.cholesky(pooled)
        self.means = np.concatenate([means, self.mean[None]])
        self.roots = np.linalg.cholesky(np.concatenate([covariances, 2.5 * self.covariance[None]]))
        self.inverses = np.linalg.inv(self.roots)
        self.weights = np.r_[0.9 * (totals / totals.sum() + 0.02) / (1 + 0.02 * totals.size), 0.1]
        self._log_scales = np.log(self.weights) - np.log(np.diagonal(self.roots, 0, 1, 2)).sum(
            axis=1
        )

    def _log_components(self, points: Array) -> Array:
        squares = ((self.inverses @ (points - self.means)) ** 2).sum(axis=1)
        return self._log_scales[:, None] - (FREEDOM + len(points)) / 2 * np.log1p(squares / FREEDOM)

    def log_density(self, points: Array) -> Array:
        """Up to a constant."""
        return normalise(self._log_components(points))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], rng.random(count))
        white = rng.standard_normal((count, len(self.mean), 1))
        white *= np.sqrt(FREEDOM / rng.chisquare(FREEDOM, count))[:, None, None]
        return (self.means[chosen] + self.roots[chosen] @ white)[..., 0].T
