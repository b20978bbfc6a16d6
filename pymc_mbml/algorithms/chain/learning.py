"""Hamiltonian Monte Carlo in a frame that is learned from the walkers and their slopes."""

from collections import deque
from typing import Any

import numpy as np
from scipy import linalg

from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.hamiltonian import QUARTER_TURN, Hamiltonian
from pymc_mbml.algorithms.chain.walkers import Walkers
from pymc_mbml.algorithms.notes import Slopes
from pymc_mbml.arrays import Array, Sparse, scaled_rows
from pymc_mbml.blocks.gaussian import GaussianBlock, columns_of
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.expressions.evaluation import Values
from pymc_mbml.factors.part import Part, Weights

DENSE_METRIC = 300
HISTORY = 2_000_000


class Metric:
    """The covariance `root @ root.T` between scales, offering what a factorisation does."""

    valid = True

    def __init__(self, scales: Array, root: Array | None = None) -> None:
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


class LearningHamiltonian(Hamiltonian):
    def __init__(self, coordinates: Coordinates, parts: list[Part]) -> None:
        super().__init__(coordinates, parts)
        self.columns, size = columns_of(coordinates.variables), coordinates.size
        self.history: deque[tuple[Array, Array]] = deque(maxlen=max(12, HISTORY // (10 * size)))
        self.centre, self.metric = np.zeros((size, 1)), Metric(np.ones((size, 1)))
        self._linearised: tuple[Array, Sparse, Array] | None = None

    def frame(self, walkers: Walkers) -> tuple[Array, Any]:
        return self.centre, self.metric

    def record(self, z: Array, slope: Array) -> None:
        self.history.append((z, slope))

    def watch(self, walkers: Walkers) -> None:
        """Record the walkers without moving them."""
        z = self.coordinates.read(walkers.features)
        self.record(z, self.density(walkers, walkers.features.copy(), z, value=False)[1])

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        super().refit(walkers, rng)
        if not self.history:
            self.watch(walkers)
        recent = list(self.history)[len(self.history) // 4 :]
        self.history.clear()
        self.history.extend(recent[len(recent) // 2 :] * (self.step.is_tuned and walkers.tuning))
        z, slope = (np.hstack(each) for each in zip(*recent, strict=True))
        # Walkers that are still far out would swamp the averages.
        far = np.nan_to_num(np.abs(slope * self.metric.scales).sum(axis=0), nan=np.inf)
        near = far <= 5 * np.quantile(far, 0.4, method="lower")
        z, slope = z[:, near], slope[:, near]
        self.metric = metric = Metric.fitted(z, slope, self.metric.scales)
        self.turn = QUARTER_TURN * (1.5 if metric.root is None and len(z) < DENSE_METRIC else 1)
        pull = np.clip(metric.pull_back(slope.mean(axis=1, keepdims=True)), -2, 2)
        self.centre = z.mean(axis=1, keepdims=True) + metric.colour(pull * self.smooth.all())
        self._linearised = None
        self.is_learning = (
            len(z) <= DENSE_METRIC and z.shape[1] < 8 * len(z) and self.step.shared < 1
        )

    def slopes(self, z: Array, pull: Array, features: Array, frame: Any) -> Slopes:
        """Stein's identity is applied to the values' linear approximation at the centre."""
        if self._linearised is None:
            point = features[:, :1].copy()
            self.coordinates.write(point, self.centre)
            rates = self.coordinates.rates(point)
            rates = scaled_rows(rates, 1.0 * (abs(rates) @ ~self.smooth[:, 0] == 0))
            self._linearised = point[self.columns], rates, frame.linear_variances(rates)
        middle, rates, variances = self._linearised
        values, linear = features[self.columns], rates @ (z - self.centre)
        return Slopes(self.columns, values, middle, linear, rates @ pull, variances)


class FactorisedHamiltonian(LearningHamiltonian):
    """For a Gaussian too large to keep joint. Its factorised messages need no learning."""

    def __init__(self, block: GaussianBlock, natural: Array) -> None:
        super().__init__(Coordinates(block.variables), block.parts)
        precision, shift = natural[..., None]
        self.centre, self.metric = shift / precision, Metric(precision**-0.5)

    def record(self, z: Array, slope: Array) -> None:
        pass

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        self.step.settle()


class SummedHamiltonian(LearningHamiltonian):
    """Moves all continuous variables with the discrete elements summed out.

    The slope of that sum is the slope at the expected counts. Where Gibbs creeps, because the
    discrete elements hide much of the information, this does not. They must be drawn afresh next.
    """

    description = "Hamiltonian Monte Carlo, with discrete elements summed out"

    def __init__(self, structure: Structure) -> None:
        super().__init__(Coordinates(structure.moving), structure.parts)
        self.structure, self.moving = structure, False
        self.step.shared, self.most_steps = 1.2, 6
        self.ungated = [part for part in self.parts if not part.factor.scope]

    def terms(
        self, walkers: Walkers, features: Array, known: Values
    ) -> tuple[Array, list[Part], Weights]:
        structure = self.structure
        solution = structure.discrete_solver().solve(structure.tables(features, known))
        scoped = enumerate(structure.scoped)
        counts = {f: solution.counts(place) for place, f in scoped if f.expression.variables}
        return solution.log_normaliser, self.ungated, structure.fixed_weights | counts

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        """It only watches until Gibbs has brought the walkers in and shown it the scales."""
        if self.moving:
            super().__call__(walkers, rng)
        else:
            self.watch(walkers)

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        if self.history:
            super().refit(walkers, rng)
            self.moving = True
