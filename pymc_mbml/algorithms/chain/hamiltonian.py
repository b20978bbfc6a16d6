"""Hamiltonian Monte Carlo in coordinates where the target is nearly a standard normal.

The standard normal's own motion is a rotation, which is done exactly. Only the remainder is
integrated, so the better the Gaussian approximation, the longer the steps.
"""

from collections import deque
from typing import Any

import numpy as np
from scipy import linalg

from pymc_mbml.algorithms.chain.approximation import Approximation
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.walkers import Move, StepSize, Walkers, accepts
from pymc_mbml.arrays import Array
from pymc_mbml.expressions.evaluation import Values
from pymc_mbml.factors.part import Part, gradient, log_density, reading

QUARTER_TURN = np.pi / 2
MOST_STEPS = 32
DENSE_METRIC = 300


def is_smooth_in(parts: list[Part], variables: int) -> bool:
    return all(
        n.is_smooth or not n.variables & variables for p in parts for n in p.expression.nodes
    )


class Hamiltonian(Move):
    """Subclasses give a frame: a centre, and a factorisation of the approximate precision."""

    description = "Hamiltonian Monte Carlo"
    turn = QUARTER_TURN

    def __init__(self, coordinates: Coordinates, parts: list[Part]) -> None:
        self.coordinates, self.parts = coordinates, reading(parts, coordinates.mask)
        self.step = StepSize(0.5, 0.75, QUARTER_TURN)
        # Stein's identity holds only along coordinates in which the density has no jumps.
        self.smooth, self.real = np.zeros((coordinates.size, 1)), []
        for each, span in zip(coordinates.maps, coordinates.spans, strict=True):
            if is_smooth_in(self.parts, each.segment.bit):
                self.smooth[span] = 1
                if each.segment.support == "real":
                    self.real.append((each.segment.columns(), span))
        self.most_steps = MOST_STEPS
        if not self.smooth.all():  # short steps do not stop a path from crossing a wall
            self.most_steps, self.step.target = 1, 0.4

    @property
    def passes(self) -> float:  # type: ignore[override]
        return 2 * min(np.ceil(self.turn / self.step.shared), self.most_steps) + 1

    def frame(self, walkers: Walkers) -> tuple[Array, Any]:
        raise NotImplementedError

    def record(self, z: Array, slope: Array) -> None:
        """Receives each state while tuning."""

    def density(
        self, walkers: Walkers, features: Array, z: Array, value: bool = True
    ) -> tuple[Array, Array]:
        """The log density at `z`, which is written to the features, and its slope."""
        known: Values = {}
        total = self.coordinates.write(features, z).sum(axis=0)
        if value:
            total += log_density(self.parts, features, walkers.weights, known)
        slope = gradient(self.parts, features, walkers.weights, self.coordinates.mask, known)
        slope = self.coordinates.slope(features, slope)
        if not np.isfinite(slope.sum()):
            slope = np.where(np.isfinite(slope), slope, 0)
        return np.where(total < np.inf, total, -np.inf), slope

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        features, (centre, factorisation) = walkers.features.copy(), self.frame(walkers)
        z = self.coordinates.read(features)
        density, slope = (self.alone and walkers.memo) or self.density(walkers, features, z)
        step = self.step(walkers)
        count = int(min(np.ceil(0.85 * self.turn / np.median(step)), self.most_steps))
        step = np.minimum(step, self.turn / count) * rng.uniform(0.8, 1.1, density.shape)
        cos, sin = np.cos(step), np.sin(step)
        white, momentum = factorisation.whiten(z - centre), rng.standard_normal(z.shape)
        energy = 0.5 * (momentum**2).sum(axis=0) - density
        force = factorisation.pull_back(slope) + white
        for left in reversed(range(count)):
            momentum += 0.5 * step * force
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            new_z = centre + factorisation.colour(white)
            new_density, new_slope = self.density(walkers, features, new_z, value=not left)
            force = factorisation.pull_back(new_slope) + white
            momentum += 0.5 * step * force
        log_ratio = energy - 0.5 * (momentum**2).sum(axis=0) + new_density
        self.step.adapt(walkers, log_ratio)
        accepted = accepts(log_ratio, rng) & factorisation.valid
        np.copyto(walkers.features, features, where=accepted)
        z, slope = np.where(accepted, new_z, z), np.where(accepted, new_slope, slope)
        if self.alone:
            walkers.memo = np.where(accepted, new_density, density), slope
        if walkers.tuning:
            self.record(z, slope)
        if walkers.notes is not None and self.real:
            estimate, variance = (
                z + factorisation.solve(slope * self.smooth),
                factorisation.variances(),
            )
            for columns, span in self.real:
                walkers.notes.add(columns, estimate[span], variance[span], z[span])

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        self.step.settle()


class GuidedHamiltonian(Hamiltonian):
    """For a Gaussian block with sites, in the frame of its approximation."""

    def __init__(self, approximation: Approximation) -> None:
        super().__init__(Coordinates(approximation.block.variables), approximation.block.parts)
        self.approximation = approximation

    def frame(self, walkers: Walkers) -> tuple[Array, Any]:
        belief = self.approximation.belief(walkers.features, walkers.weights)
        return belief.mean, belief.factorisation


class LearnedMetric:
    """A covariance of scales times a correlation, offering what a factorisation does."""

    valid = True

    def __init__(self, scales: Array, correlation: Array | None) -> None:
        self.scales = scales
        self.root = self.inverse = self.correlation = correlation
        if correlation is not None:
            self.root = linalg.cholesky(correlation, lower=True)
            self.inverse = linalg.inv(self.root)

    def whiten(self, x: Array) -> Array:
        return x / self.scales if self.root is None else self.inverse @ (x / self.scales)

    def colour(self, white: Array) -> Array:
        return self.scales * (white if self.root is None else self.root @ white)

    def pull_back(self, slope: Array) -> Array:
        return slope * self.scales if self.root is None else self.root.T @ (slope * self.scales)

    def solve(self, slope: Array) -> Array:
        return self.colour(self.pull_back(slope))

    def variances(self) -> Array:
        return self.scales**2 * (1 if self.root is None else np.diag(self.correlation)[:, None])


class LearningHamiltonian(Hamiltonian):
    """For any differentiable variables, in a frame learned from the walkers and their slopes."""

    def __init__(self, coordinates: Coordinates, parts: list[Part]) -> None:
        super().__init__(coordinates, parts)
        self.history: deque[tuple[Array, Array]] = deque(
            maxlen=max(8, min(400, 10**6 // coordinates.size))
        )
        self._frame = (
            np.zeros((coordinates.size, 1)),
            LearnedMetric(np.ones((coordinates.size, 1)), None),
        )

    def frame(self, walkers: Walkers) -> tuple[Array, Any]:
        return self._frame

    def record(self, z: Array, slope: Array) -> None:
        self.history.append((z, slope))

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        super().refit(walkers, rng)
        recent = list(self.history)[len(self.history) // 3 :]
        if not recent:
            z = self.coordinates.read(walkers.features)
            recent = [(z, self.density(walkers, walkers.features.copy(), z, value=False)[1])]
        self.history.clear()
        z, slope = (np.hstack(each) for each in zip(*recent, strict=True))
        # Walkers that are still far out would swamp the averages.
        far = np.nan_to_num(np.abs(slope * self._frame[1].scales).sum(axis=0), nan=np.inf)
        near = far <= 5 * np.median(far)
        z, slope = z[:, near], slope[:, near]
        # For a Gaussian, the covariance of the slopes is the inverse of that of the values.
        scales = np.sqrt(z.std(axis=1, keepdims=True) / slope.std(axis=1, keepdims=True))
        scales = np.where(np.isfinite(scales) & (scales > 0), scales, self._frame[1].scales)
        size, count = z.shape
        correlation = None
        if size <= DENSE_METRIC and len(recent) > 1 and count > 8 * size:
            values, slopes = (
                np.atleast_2d(np.cov(each)) + 1e-3 * np.eye(size)
                for each in (z / scales, slope * scales)
            )
            correlation = _geometric_mean(values, slopes)
        self.turn = QUARTER_TURN * (1.5 if correlation is None else 1)
        self._frame = z.mean(axis=1, keepdims=True), LearnedMetric(scales, correlation)
        if correlation is None:
            shift = np.clip(scales * slope.mean(axis=1, keepdims=True), -3, 3) * scales
            self._frame = self._frame[0] + shift, self._frame[1]


def _geometric_mean(covariance: Array, precision: Array) -> Array:
    """The matrix S with S @ precision @ S = covariance."""
    root = linalg.cholesky(precision, lower=True)
    values, vectors = linalg.eigh(root.T @ covariance @ root)
    half = linalg.solve_triangular(root.T, vectors * np.maximum(values, 1e-12) ** 0.25)
    return half @ half.T
