"""Hamiltonian Monte Carlo in coordinates where the target is nearly a standard normal.

The standard normal's own motion is a rotation, which is done exactly. Only the remainder is
integrated, so the better the Gaussian approximation, the longer the steps. Its kicks last
tan(step / 2) and not step / 2, which makes motion along flat directions exact as well.
"""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from pymc_mbml.algorithms.chain.approximation import Approximation
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.fused import fused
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


def _squared_lengths(columns: Array) -> Array:
    return np.einsum("ij,ij->j", columns, columns)


class _Point(NamedTuple):
    """Where the walkers are. `force` is the slope, by `white`, that the rotation leaves out."""

    z: Array
    density: Array
    slope: Array
    white: Array
    force: Array


class Hamiltonian(Move):
    """Subclasses give a frame: a centre, and a factorisation of the approximate precision."""

    description = "Hamiltonian Monte Carlo"
    turn, longest = QUARTER_TURN, 32
    acceptance, overshoot = 0.75, 1.0
    """A path of several steps may turn further, to make up for those that are refused."""
    stretch = 1.0  # how many turns a path may take, where the frame hides slow directions

    def __init__(self, coordinates: Coordinates, parts: list[Part]) -> None:
        self.coordinates, self.parts = coordinates, reading(parts, coordinates.mask)
        self.fused = fused(self.parts)
        taken = set(self.fused.parts if self.fused else ())
        self.unfused = [part for part in self.parts if part not in taken]
        self.step = StepSize(0.5, self.acceptance, QUARTER_TURN)
        self.allow_for_jumps(True)

    def allow_for_jumps(self, allowing: bool) -> None:
        """Stein's identity holds only along coordinates in which the density has no jumps, and
        short steps do not stop a path from crossing one."""
        maps = self.coordinates.maps
        smooth = [not allowing or is_smooth_in(self.parts, each.segment.bit) for each in maps]
        self.smooth = np.repeat(smooth, [each.size for each in maps])[:, None]
        self.most_steps = self.longest if all(smooth) else 1
        self.step.target = self.acceptance if all(smooth) else 0.4

    @property
    def passes(self) -> float:  # type: ignore[override]
        return 2 * self.stretch * self._path(self.step.shared)[0] + 1

    @abstractmethod
    def frame(self, walkers: Walkers) -> tuple[Array, Any]: ...

    @abstractmethod
    def slopes(self, z: Array, pull: Array, features: Array, frame: Any) -> Slopes: ...

    def terms(
        self, walkers: Walkers, features: Array, known: Values
    ) -> tuple[Array, list[Part], Weights]:
        """Beside the fused parts, the log density is a number plus some parts. The weights give
        its slope."""
        return 0, self.unfused, walkers.weights

    def record(self, z: Array, slope: Array) -> None:
        """Receives each state while tuning."""

    def density(
        self, walkers: Walkers, features: Array, z: Array, value: bool = True
    ) -> tuple[Array, Array]:
        """The log density at `z`, if `value` is true, and its slope. `z` is written to the
        features."""
        known: Values = {}
        jacobian, mask = self.coordinates.write(features, z), self.coordinates.mask
        total, parts, weights = self.terms(walkers, features, known)
        if value:
            total = (
                total + np.einsum("ij->j", jacobian) + log_density(parts, features, weights, known)
            )
        slope = gradient(self.unfused, features, weights, mask, known)
        if self.fused:
            own, own_slope = self.fused(features, mask, value)
            total, slope = total + own, np.add(slope, own_slope, out=slope)
        slope = self.coordinates.slope(features, slope)
        if not np.isfinite(slope.sum()):
            slope = np.where(np.isfinite(slope), slope, 0)
        return np.where(total < np.inf, total, -np.inf) if value else None, slope

    def _path(self, step: float) -> tuple[int, float]:
        """How many steps of about this size to take, and the most that they may turn in all."""
        single = step >= 0.85 * self.turn or self.most_steps == 1
        turn = self.turn if single else self.turn * self.overshoot
        return int(min(np.ceil(0.85 * turn / step), self.most_steps)), turn

    def _start(self, walkers: Walkers, features: Array, centre: Array, frame: Any) -> _Point:
        last, last_frame = (self.alone and walkers.memo) or (None, None)
        if last and last_frame is frame:
            return last
        z = self.coordinates.read(features)
        density, slope = (last.density, last.slope) if last else self.density(walkers, features, z)
        white = frame.whiten(z - centre)
        return _Point(z, density, slope, white, frame.pull_back(slope) + white)

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        features, (centre, frame) = walkers.features.copy(), self.frame(walkers)
        start, step = self._start(walkers, features, centre, frame), self.step(walkers)
        shape, (count, turn) = start.z.shape, self._path(np.median(step))
        step = np.minimum(step, turn / count) * rng.uniform(0.8, 1.1, shape[1])
        count = int(np.ceil(count * rng.uniform(1, self.stretch)))
        if not walkers.tuning:
            step = step * now_and_then_shorter(shape[1], rng)
        # NumPy is slow to broadcast along a short last axis.
        turning = np.stack([np.cos(step), np.sin(step), np.tan(step / 2)])
        cos, sin, kick = np.repeat(turning[:, None], shape[0], axis=1)
        centre, momentum = np.full(shape, centre), rng.standard_normal(shape)
        energy = 0.5 * _squared_lengths(momentum) - start.density
        white, push = start.white, kick * start.force
        for left in reversed(range(count)):
            momentum += push
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            z = centre + frame.colour(white)
            density, slope = self.density(walkers, features, z, value=not left)
            force = frame.pull_back(slope) + white
            momentum += (push := kick * force)
        log_ratio = energy - 0.5 * _squared_lengths(momentum) + density
        self.step.adapt(walkers, log_ratio)
        end = _Point(z, density, slope, white, force)
        refused = np.flatnonzero(~(accepts(log_ratio, rng) & frame.valid))
        for new, old in zip((features, *end), (walkers.features, *start), strict=True):
            new[..., refused] = old[..., refused]
        walkers.features[:] = features
        if self.alone:
            walkers.memo = end, frame
        if walkers.tuning:
            self.record(end.z, end.slope)
        if walkers.notes is not None and self.smooth.any():
            whole = self.smooth.all()
            pull = end.force - end.white if whole else frame.pull_back(end.slope * self.smooth)
            walkers.notes.slopes[self] = self.slopes(z, frame.colour(pull), features, frame)

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        self.step.settle()


class GuidedHamiltonian(Hamiltonian):
    """For a Gaussian block with sites, in the frame of its approximation."""

    acceptance, overshoot = 0.85, 1.3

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
