"""Hamiltonian Monte Carlo in a frame that is learned from the walkers and their slopes."""

from collections import deque
from typing import Any

import numpy as np

from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.hamiltonian import QUARTER_TURN, WALLS, Hamiltonian, is_smooth_in
from pymc_mbml.algorithms.chain.metric import DENSE_METRIC, Linearisation, Metric
from pymc_mbml.algorithms.chain.walkers import Walkers
from pymc_mbml.algorithms.notes import Slopes
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.gaussian import GaussianBlock
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.expressions.evaluation import Values, evaluate
from pymc_mbml.factors.part import Part, Weights

HISTORY = 2_000_000


class LearningHamiltonian(Hamiltonian):
    def __init__(self, coordinates: Coordinates, parts: list[Part]) -> None:
        super().__init__(coordinates, parts)
        size = coordinates.size
        self.history: deque[tuple[Array, Array]] = deque(maxlen=max(12, HISTORY // (10 * size)))
        self.centre, self.metric = np.zeros((size, 1)), Metric(np.ones((size, 1)))
        self._linearised: Linearisation | None = None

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
        far = np.nan_to_num(self.remoteness(z, slope), nan=np.inf)
        near = far <= 5 * np.quantile(far, 0.4, method="lower")
        z, slope = z[:, near], slope[:, near]
        self.metric = metric = Metric.fitted(z, slope, self.metric.scales)
        self.turn = QUARTER_TURN * (1.5 if metric.root is None and len(z) < DENSE_METRIC else 1)
        pull = np.clip(metric.pull_back(slope.mean(axis=1, keepdims=True)), -2, 2)
        self.centre = z.mean(axis=1, keepdims=True) + metric.colour(pull * self.smooth.all())
        if not is_smooth_in(self.parts, self.coordinates.mask):
            self.allow_for_jumps(not self._walls_are_far(walkers, rng))
        self._linearised = None
        self.is_learning = (
            len(z) <= DENSE_METRIC and z.shape[1] < 8 * len(z) and self.step.shared < 1
        )

    def remoteness(self, z: Array, slope: Array) -> Array:
        return np.abs(slope * self.metric.scales).sum(axis=0)

    def slopes(self, z: Array, pull: Array, features: Array, frame: Any) -> Slopes:
        if self._linearised is None:
            self._linearised = Linearisation(
                self.coordinates, self.centre, frame, features, self.smooth
            )
        return self._linearised.slopes(z, pull, features)

    def _walls_are_far(self, walkers: Walkers, rng: np.random.Generator) -> bool:
        """Whether the only jumps are hard constraints that lie well outside the posterior."""
        if not is_smooth_in(self.parts, self.coordinates.mask, but=WALLS):
            return False
        walls = [
            n
            for p in self.parts
            for n in p.expression.nodes
            if getattr(n, "operation", None) in WALLS
        ]
        features = np.repeat(walkers.features[:, :1], 64, axis=1)
        spread = self.metric.colour(3 * rng.standard_normal((self.coordinates.size, 64)))
        self.coordinates.write(features, self.centre + spread)
        return all(np.isfinite(evaluate(wall, features)).all() for wall in walls)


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
    longest = 6

    def __init__(self, structure: Structure) -> None:
        super().__init__(Coordinates(structure.moving), structure.parts)
        self.structure, self.moving = structure, False
        self.step.shared = 1.2
        self.ungated = [part for part in self.unfused if not part.factor.scope]

    def terms(
        self, walkers: Walkers, features: Array, known: Values
    ) -> tuple[Array, list[Part], Weights]:
        structure = self.structure
        solution = structure.discrete_solver().solve(structure.tables(features, known))
        scoped = enumerate(structure.scoped)
        counts = {f: solution.counts(place) for place, f in scoped if f.expression.variables}
        return solution.log_normaliser, self.ungated, structure.fixed_weights | counts

    def remoteness(self, z: Array, slope: Array) -> Array:
        """A walker that tries other labels can be far away and yet on level ground."""
        gaps = (z - np.median(z, axis=1, keepdims=True)) / self.metric.scales
        return super().remoteness(z, slope) + self.moving * np.abs(gaps).sum(axis=0)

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
