"""Hamiltonian Monte Carlo in coordinates where the target is nearly a standard normal.

The standard normal's own motion is a rotation, which is done exactly. Only the remainder is
integrated, so the better the Gaussian approximation, the longer the steps. Its kicks last
tan(step / 2) and not step / 2, which makes motion along flat directions exact as well.
"""

from abc import abstractmethod
from typing import Any

import numpy as np

from pymc_mbml.algorithms.chain.approximation import Approximation
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.walkers import (
    Move,
    StepSize,
    Walkers,
    accepts,
    now_and_then_shorter,
)
from pymc_mbml.algorithms.notes import Slopes
from pymc_mbml.arrays import Array
from pymc_mbml.expressions.algebra import is_call
from pymc_mbml.expressions.evaluation import Values
from pymc_mbml.expressions.nodes import Constant, Expression
from pymc_mbml.expressions.operations import POWER, STEP, Operation
from pymc_mbml.factors.part import Part, Weights, gradient, log_density, reading

QUARTER_TURN = np.pi / 2


WALLS = STEP.log_cdf, STEP.log_interval


def is_smooth_in(parts: list[Part], variables: int, but: tuple[Operation, ...] = ()) -> bool:
    nodes = (node for part in parts for node in part.expression.nodes if node.variables & variables)
    return not any(_jumps(node) and getattr(node, "operation", None) not in but for node in nodes)


def _jumps(node: Expression) -> bool:
    if is_call(node, POWER):  # a root ends abruptly where its argument turns negative
        base, exponent = node.children
        whole = isinstance(exponent, Constant) and not (exponent.offset % 1).any()
        return not (whole or (base.bounds[0] >= 0).all())
    return not node.is_smooth


class Hamiltonian(Move):
    """Subclasses give a frame: a centre, and a factorisation of the approximate precision."""

    description = "Hamiltonian Monte Carlo"
    turn, longest = QUARTER_TURN, 32
    stretch = 1.0  # how many turns a path may take, where the frame hides slow directions

    def __init__(self, coordinates: Coordinates, parts: list[Part]) -> None:
        self.coordinates, self.parts = coordinates, reading(parts, coordinates.mask)
        self.step = StepSize(0.5, 0.75, QUARTER_TURN)
        self.allow_for_jumps(True)

    def allow_for_jumps(self, allowing: bool) -> None:
        """Stein's identity holds only along coordinates in which the density has no jumps, and
        short steps do not stop a path from crossing one."""
        maps = self.coordinates.maps
        smooth = [not allowing or is_smooth_in(self.parts, each.segment.bit) for each in maps]
        self.smooth = np.repeat(smooth, [each.size for each in maps])[:, None]
        self.most_steps, self.step.target = (self.longest, 0.75) if all(smooth) else (1, 0.4)

    @property
    def passes(self) -> float:  # type: ignore[override]
        return 2 * self.stretch * min(np.ceil(self.turn / self.step.shared), self.most_steps) + 1

    @abstractmethod
    def frame(self, walkers: Walkers) -> tuple[Array, Any]: ...

    @abstractmethod
    def slopes(self, z: Array, pull: Array, features: Array, frame: Any) -> Slopes: ...

    def terms(
        self, walkers: Walkers, features: Array, known: Values
    ) -> tuple[Array, list[Part], Weights]:
        """The log density is a number plus some parts. The weights give its slope."""
        return 0, self.parts, walkers.weights

    def record(self, z: Array, slope: Array) -> None:
        """Receives each state while tuning."""

    def density(
        self, walkers: Walkers, features: Array, z: Array, value: bool = True
    ) -> tuple[Array, Array]:
        """The log density at `z`, which is written to the features, and its slope."""
        known: Values = {}
        total = self.coordinates.write(features, z).sum(axis=0)
        rest, parts, weights = self.terms(walkers, features, known)
        if value:
            total += rest + log_density(parts, features, weights, known)
        slope = gradient(self.parts, features, weights, self.coordinates.mask, known)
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
        count = int(np.ceil(count * rng.uniform(1, self.stretch)))
        if not walkers.tuning:
            step = step * now_and_then_shorter(density.size, rng)
        cos, sin, kick = np.cos(step), np.sin(step), np.tan(step / 2)
        white, momentum = factorisation.whiten(z - centre), rng.standard_normal(z.shape)
        energy = 0.5 * (momentum**2).sum(axis=0) - density
        force = factorisation.pull_back(slope) + white
        for left in reversed(range(count)):
            momentum += kick * force
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            new_z = centre + factorisation.colour(white)
            new_density, new_slope = self.density(walkers, features, new_z, value=not left)
            force = factorisation.pull_back(new_slope) + white
            momentum += kick * force
        log_ratio = energy - 0.5 * (momentum**2).sum(axis=0) + new_density
        self.step.adapt(walkers, log_ratio)
        accepted = accepts(log_ratio, rng) & factorisation.valid
        np.copyto(walkers.features, features, where=accepted)
        z, slope = np.where(accepted, new_z, z), np.where(accepted, new_slope, slope)
        if self.alone:
            walkers.memo = np.where(accepted, new_density, density), slope
        if walkers.tuning:
            self.record(z, slope)
        if walkers.notes is not None and self.smooth.any():
            pull = factorisation.colour(factorisation.pull_back(slope * self.smooth))
            walkers.notes.slopes[self] = self.slopes(z, pull, walkers.features, factorisation)

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        self.step.settle()


class GuidedHamiltonian(Hamiltonian):
    """For a Gaussian block with sites, in the frame of its approximation."""

    def __init__(self, approximation: Approximation) -> None:
        super().__init__(Coordinates(approximation.block.variables), approximation.block.parts)
        self.approximation = approximation
        self._middle: Array = None

    def frame(self, walkers: Walkers) -> tuple[Array, Any]:
        belief = self.approximation.belief(walkers.features, walkers.weights)
        return belief.mean, belief.factorisation

    def slopes(self, z: Array, pull: Array, features: Array, frame: Any) -> Slopes:
        if self._middle is None:
            self._middle = z.mean(axis=1, keepdims=True)
        variances, middle = frame.variances() * self.smooth, self._middle
        return Slopes(
            self.coordinates.features, z, middle, z - middle, pull * self.smooth, variances
        )
