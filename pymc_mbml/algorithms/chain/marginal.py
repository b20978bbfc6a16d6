"""Metropolis moves of a few variables, with the blocks that depend on them integrated out.

This removes funnels, since a scale moves without regard to where its Gaussian happens to be, and
jumps between modes. The blocks must be drawn afresh straight afterwards.
"""

from collections import deque

import numpy as np

from pymc_mbml.algorithms.chain.approximation import Approximation
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.hamiltonian import is_smooth_in
from pymc_mbml.algorithms.chain.metric import Linearisation, Metric
from pymc_mbml.algorithms.chain.proposal import Proposal
from pymc_mbml.algorithms.chain.summit import summit
from pymc_mbml.algorithms.chain.walkers import (
    Move,
    StepSize,
    Walkers,
    accepts,
    now_and_then_shorter,
)
from pymc_mbml.algorithms.collapse import Collapse
from pymc_mbml.arrays import Array, floored, is_impossible, normalise

SCAN_POINTS, SCAN_WORK = 20_000, 1.5e6
FEW_WALKERS, NUDGE = 48, 1e-3
GOOD_JUMPS = 0.4
"""The share of accepted jumps above which small steps add nothing."""


class MarginalMetropolis(Move):
    description, passes = "Metropolis, with blocks integrated out", 6

    def __init__(
        self, coordinates: Coordinates, collapse: Collapse, approximation: Approximation | None
    ) -> None:
        self.coordinates, self.collapse = coordinates, collapse
        self.approximation = approximation if collapse.gaussian else None
        self.moved = coordinates.features
        if collapse.gaussian:
            self.moved = np.r_[self.moved, collapse.gaussian.columns]
        self.step = StepSize(1.0, 0.3)
        self.proposal: Proposal | None = None
        self.history: list[Array] = []
        self.jumps: list[float] = []
        self.small_steps = 2
        self.visited = np.zeros((coordinates.size, 0))  # the latest points of tuning
        self.attempts: deque[tuple[Array, Array, Array]] = deque(maxlen=150)
        self.summit: tuple[Array, Array] | None = None
        self._linearisation: Linearisation | None = None

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        features, messages, white = walkers.features, None, None
        weights = walkers.structure.fixed_weights if self.collapse.solver else walkers.weights
        if self.approximation:
            messages = self.approximation.messages(weights)
            white = self.approximation.whitened(features, weights)

        def density(z: Array) -> tuple[Array, Array]:
            proposed = features.copy()
            log_jacobian = self.coordinates.write(proposed, z).sum(axis=0)
            found = self.collapse(proposed, weights, messages, white)
            found.features[self.coordinates.features] = proposed[self.coordinates.features]
            return found.log_density + log_jacobian, found.features[self.moved]

        def attempt(new_z: Array, correction: Array) -> Array:
            new, values = density(new_z)
            log_ratio = new - current + correction
            if walkers.tuning and z.shape[1] < FEW_WALKERS:
                self.attempts.append((z.copy(), new_z, new - current))
            # Between equally impossible points, drift back towards the origin and not away.
            lost = is_impossible(new) & (new == current)
            log_ratio[lost] = ((z**2 - new_z**2).sum(axis=0) / 50)[lost]
            accepted = accepts(log_ratio, rng)
            features[self.moved] = np.where(accepted, values, features[self.moved])
            z[:, accepted], current[accepted] = new_z[:, accepted], new[accepted]
            return log_ratio

        z = self.coordinates.read(features)
        current = walkers.memo if self.alone and walkers.memo is not None else density(z)[0]
        if proposal := self.proposal:
            new_z = proposal.draw(z.shape[1], rng)
            log_ratio = attempt(new_z, proposal.log_density(z) - proposal.log_density(new_z))
            if walkers.tuning:
                self.jumps.append(np.exp(np.fmin(log_ratio, 0)).mean())
        for _ in range(self.small_steps):
            noise = rng.standard_normal(z.shape) * now_and_then_shorter(z.shape[1], rng)
            shift = self.step(walkers) * (proposal.local @ noise if proposal else noise)
            self.step.adapt(walkers, attempt(z + shift, 0))
        if self.alone:
            walkers.memo = current
        if walkers.tuning:
            self.history.append(z)
        if walkers.notes is not None and self._linearisation:
            root, slopes = self._linearisation.metric.root, []
            for axis in root.T:  # the slopes along these are the slopes in whitened coordinates
                slopes.append((density(z + NUDGE * axis[:, None])[0] - current) / NUDGE)
            walkers.notes.slopes[self] = self._linearisation.slopes(z, root @ slopes, features)

    def scan(self, walkers: Walkers, rng: np.random.Generator) -> None:
        """Restart some walkers by importance resampling, which finds peaks too narrow to fall into.

        The move must be one that leaves no other variable standing.
        """
        structure = walkers.structure
        count = int(min(SCAN_POINTS, SCAN_WORK / structure.cost))
        if self.proposal is None or count < 2 * walkers.state.batch:
            return
        z = self.proposal.draw(count, rng)
        features = np.repeat(walkers.features[:, :1], count, axis=1)
        with np.errstate(all="ignore"):
            shares = self.coordinates.write(features, z).sum(axis=0) - self.proposal.log_density(z)
            shares = floored(shares + self.collapse(features, structure.fixed_weights).log_density)
        if not is_impossible(normalise(shares)):
            restarted = np.arange(1, walkers.state.batch, 4)
            chosen = rng.choice(count, restarted.size, p=shares)
            walkers.features[np.ix_(self.coordinates.features, restarted)] = features[
                np.ix_(self.coordinates.features, chosen)
            ]

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        self.step.settle()
        recent = self.history[len(self.history) // 3 :]
        if not recent and walkers.state.batch > 1:
            recent = [self.coordinates.read(walkers.features)]
        if recent:
            self.visited = np.hstack(recent[::-1])[:, :2000]
            points = self._with_summit(np.hstack(recent), walkers, rng)
            before = self.proposal.local if self.proposal else np.eye(len(points))
            if (points.std(axis=1) > 0).all():
                self.proposal = Proposal(points, rng)
                change = np.exp(np.log(np.diag(before) / np.diag(self.proposal.local)).mean())
                self.step.shared = float(np.clip(self.step.shared * change, 0.05, 3))
        if self.jumps:
            often = np.mean(self.jumps[len(self.jumps) // 2 :]) > GOOD_JUMPS
            self.small_steps = 0 if often and not self.approximation else 1
        self.history, self.jumps = [], []

    def _with_summit(self, points: Array, walkers: Walkers, rng: np.random.Generator) -> Array:
        """The points, outnumbered by draws from the Gaussian of the attempts if there is one."""
        self.summit = (
            summit(*map(np.hstack, zip(*self.attempts, strict=True))) if self.attempts else None
        )
        self._linearisation = None
        if self.summit is None:
            return points
        mean, root = self.summit[0], np.linalg.cholesky(self.summit[1])
        if is_smooth_in(walkers.structure.parts, self.coordinates.mask | self.collapse.mask):
            metric = Metric(np.ones_like(mean), root)
            self._linearisation = Linearisation(self.coordinates, mean, metric, walkers.features)
        return np.hstack([points, mean + root @ rng.standard_normal((len(mean), 600))])
