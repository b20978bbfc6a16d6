"""The accuracy check: an inexact answer is tested on the true density, and kept or replaced."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pymc_mbml.algorithms.chain.chain import Chain, batch_size
from pymc_mbml.algorithms.chain.kernel import SMALL_MODEL
from pymc_mbml.algorithms.estimation import TARGET, Estimate, estimate
from pymc_mbml.algorithms.integration import Integral, integrate
from pymc_mbml.algorithms.notes import Notes
from pymc_mbml.algorithms.propagation.run import Propagated
from pymc_mbml.algorithms.statistics import LEAST_DISCRETE_SD
from pymc_mbml.answer import Answer, JointGaussian
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.graph import Factor, State, Variable

FORGETTING = 3
"""Draws that are passed over, since every call for draws sets out from the same walkers."""
ALLOWED_SHAPE = np.array([[0.3], [0.6]])
"""Of skewness, and of excess kurtosis."""
ALLOWED_BIAS, LARGEST_GAP = 0.03, 0.085
"""In sds. A gap may pass the allowed bias by Monte Carlo error, but never pass the largest."""


class Checked(Answer):
    """Marginals from a kept approximation or from statistics, and draws from the true posterior.

    The check says nothing of an approximation's evidence, so that is not passed on.
    """

    def __init__(
        self,
        chain: Chain,
        method: str,
        rng: np.random.Generator,
        found: Estimate | Integral,
        kept: Propagated | None = None,
    ) -> None:
        self._checking, self.method, self.kept = chain, method, kept
        self.seed = int(rng.integers(2**62))
        self.statistics, self.vector = found.statistics, found.vector
        self.integral = found if isinstance(found, Integral) else None
        self.draw_budget = int(np.clip(1e8 / (chain.kernel.work * chain.thinning), 4000, 16_000))

    @cached_property
    def chain(self) -> Chain:
        """Tuned for draws when they are first needed."""
        self._checking.try_gibbs_alone(np.random.default_rng([self.seed, 1]))
        return self._checking

    @property
    def log_evidence(self) -> float | None:
        return self.integral.log_evidence if self.integral else None

    def linear(self, table: Factor) -> Any:
        return self.integral.moments(table) if self.integral else None

    def distribution(self, variable: Variable) -> Any:
        if self.kept and not getattr(variable, "rebased", False):
            return self.kept.distribution(variable)
        return self.statistics.distribution(self.vector, variable)

    def joint_gaussian(self, names: list[str]) -> JointGaussian | None:
        return self.kept.joint_gaussian(names) if self.kept else None

    def draw(self, count: int, rng: np.random.Generator) -> State:
        batch = self.chain.walkers.state.batch
        states = self.chain.draws(
            self.chain.walkers.members(np.arange(batch)), FORGETTING - (-count // batch), rng
        )
        return states.members(FORGETTING * batch + np.arange(count))

    def outcomes(self, table: Factor) -> Array | None:
        """The average over draws of the exact chances given the continuous variables."""
        structure, rng = self.chain.structure, np.random.default_rng(self.seed)
        solver, walkers = structure.discrete_solver(), self.chain.walkers
        if not solver.exact or structure.cost < SMALL_MODEL:
            return None
        walkers, batch = walkers.members(np.arange(walkers.state.batch)), walkers.state.batch
        total: Array = 0
        squares: Array = 0
        for count in range(batch, self.draw_budget + batch, batch):
            features = self.chain.draws(walkers, 1, rng).features
            chances = solver.solve(structure.tables(features)).query(table.scope)
            if chances is None:
                return None
            chances = np.broadcast_to(chances, (*chances.shape[:2], batch))
            total, squares = total + chances.sum(axis=2), squares + (chances**2).sum(axis=2)
            # Thinning leaves about one independent draw in two.
            variance = 2 * np.max(squares / count - (total / count) ** 2) / count
            if count >= 32 and variance < (TARGET * LEAST_DISCRETE_SD) ** 2:
                break
        return total / count


def checked(structure: Structure, guess: Propagated | None, rng: np.random.Generator) -> Checked:
    chain = Chain(structure, batch_size(structure), rng, guess)
    if not chain.mixed:
        raise _unconverged(chain)
    if (integral := integrate(chain)) is not None:
        return Checked(chain, "numerical integration", rng, integral)
    found = estimate(chain, rng)
    if found is None:  # the moves may have been frozen before all the walkers had arrived
        chain.warm_up(rng)
        found = estimate(chain, rng) if chain.mixed else None
    if found is None:
        raise _unconverged(chain)
    if guess is None:
        return Checked(chain, "Markov chain", rng, found)
    with np.errstate(all="ignore"):
        if guess.converged and _has_the_moments(guess, found) and _has_the_shape(guess, found):
            return Checked(chain, f"{guess.method}, checked", rng, found, guess)
    return Checked(chain, f"{guess.method}, corrected by a Markov chain", rng, found)


def _luck(found: Estimate) -> float:
    """How many standard errors the worst of all the comparisons may be out by chance."""
    return -special.ndtri(0.02 / max(found.vector.size, 1))


def _has_the_moments(guess: Propagated, found: Estimate) -> bool:
    statistics, beliefs = found.statistics, guess.solutions
    claimed = np.zeros((statistics.size, 1))
    statistics.add(claimed, State(beliefs.features, np.zeros((0, 1))), Notes.of(beliefs))
    gaps = claimed[:, 0] - found.vector
    moments = statistics.moments(gaps)
    moments[1] -= (
        statistics.moments(claimed[:, 0])[0] ** 2 - statistics.moments(found.vector)[0] ** 2
    )
    moments[2:] = 0
    allowed = np.minimum(ALLOWED_BIAS + _luck(found) * found.error, LARGEST_GAP)
    return bool((abs(gaps / found.units) <= allowed).all())


def _has_the_shape(guess: Propagated, found: Estimate) -> bool:
    """A skewed or two-peaked posterior can share its mean and sd with a Gaussian."""
    statistics, belief = found.statistics, guess.solutions.gaussian
    if belief is None:
        return True
    rows = statistics.place[belief.block.columns]
    mean, second, third, fourth = statistics.moments(found.vector)[2:, rows]
    variance, errors = (
        second - mean**2,
        1.5 * _luck(found) * statistics.moments(found.error)[4:, rows],
    )
    skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2 - 3
    return bool((abs(np.stack([skew, kurtosis])) <= ALLOWED_SHAPE + errors).all())


def _unconverged(chain: Chain) -> UnsupportedModelError:
    name = f"'{chain.slowest}'" if chain.slowest else "the model"
    return UnsupportedModelError(
        f"Cannot vouch for the posterior of {name}: draws from several starts do not settle on "
        "one answer. It may have several modes (as when mixture components can swap labels), "
        "very heavy tails, or no proper posterior. Use mb.sample and look at its diagnostics, or "
        'method="vmp" or "ep" for an unchecked answer near one mode.'
    )
