"""The accuracy check: an inexact answer is tested against the true density, and kept or replaced."""

from itertools import islice
from typing import Any

import numpy as np
from scipy import special

from pymc_mbml.algorithms.chain.chain import Chain, batch_size
from pymc_mbml.algorithms.estimation import Estimate, estimate
from pymc_mbml.algorithms.integration import integrate
from pymc_mbml.algorithms.notes import Notes
from pymc_mbml.algorithms.propagation.run import Propagated
from pymc_mbml.algorithms.statistics import Statistics
from pymc_mbml.answer import Answer, JointGaussian
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.graph import State, Variable

ALLOWED_BIAS, LARGEST_GAP, ALLOWED_SKEW = 0.03, 0.085, 0.3
"""In sds. A gap may pass the allowed bias by Monte Carlo error, but never pass the largest."""


class Checked(Answer):
    """Marginals from a kept approximation or from statistics, and draws from the true posterior."""

    def __init__(
        self,
        chain: Chain,
        method: str,
        statistics: Statistics,
        vector: Array,
        kept: Propagated | None = None,
        log_evidence: float | None = None,
    ) -> None:
        self.chain, self.method, self.statistics, self.vector = chain, method, statistics, vector
        self.kept, self._log_evidence = kept, log_evidence
        self.draw_budget = int(np.clip(3e8 / (chain.kernel.work * chain.thinning), 4000, 16_000))

    @property
    def log_evidence(self) -> float | None:
        return self.kept.log_evidence if self.kept else self._log_evidence

    def distribution(self, variable: Variable) -> Any:
        if self.kept and not getattr(variable, "rebased", False):
            return self.kept.distribution(variable)
        return self.statistics.distribution(self.vector, variable)

    def joint_gaussian(self, names: list[str]) -> JointGaussian | None:
        return self.kept.joint_gaussian(names) if self.kept else None

    def draw(self, count: int, rng: np.random.Generator) -> State:
        batch = self.chain.walkers.state.batch
        run = self.chain.run(self.chain.walkers.members(np.arange(batch)), rng)
        forgetting = 3  # every call sets out from the same walkers
        states = list(islice(run, forgetting, forgetting + max(1, -(-count // batch))))
        return State.joined(states).members(np.arange(count))


def checked(structure: Structure, guess: Propagated | None, rng: np.random.Generator) -> Checked:
    chain = Chain(structure, batch_size(structure), rng, guess)
    if not chain.mixed:
        raise _unconverged(chain)
    if (integral := integrate(chain)) is not None:
        method = "numerical integration"
        return Checked(
            chain, method, integral.statistics, integral.vector, None, integral.log_evidence
        )
    found = estimate(chain, rng)
    if found is None:
        raise _unconverged(chain)
    if guess is None:
        return Checked(chain, "Markov chain", found.statistics, found.vector)
    if guess.converged and agrees(guess, found):
        return Checked(chain, f"{guess.method}, checked", found.statistics, found.vector, guess)
    return Checked(
        chain, f"{guess.method}, corrected by a Markov chain", found.statistics, found.vector
    )


def agrees(guess: Propagated, found: Estimate) -> bool:
    statistics, beliefs = found.statistics, guess.solutions
    claimed = np.zeros((statistics.size, 1))
    with np.errstate(all="ignore"):
        statistics.add(claimed, State(beliefs.features, np.zeros((0, 1))), Notes.of(beliefs))
        gaps = (claimed[:, 0] - found.vector) / found.units
        own, theirs = statistics.moments(claimed[:, 0]), statistics.moments(found.vector)
        gap, error = statistics.moments(gaps), statistics.moments(found.error)
        gap[1] -= (own[0] ** 2 - theirs[0] ** 2) / statistics.moments(found.units)[1]
        skew = (theirs[4] - 3 * theirs[2] * theirs[3] + 2 * theirs[2] ** 3) / statistics.moments(
            found.units
        )[4]
    gap[2:] = 0
    luck = -special.ndtri(0.02 / max(gaps.size, 1))
    if not (abs(gaps) <= np.minimum(ALLOWED_BIAS + luck * found.error, LARGEST_GAP)).all():
        return False
    rows = (
        statistics.place[beliefs.gaussian.block.columns] if beliefs.gaussian else np.zeros(0, int)
    )
    return bool((abs(skew[rows]) <= ALLOWED_SKEW + 1.5 * luck * error[4, rows]).all())


def _unconverged(chain: Chain) -> UnsupportedModelError:
    name = f"'{chain.slowest}'" if chain.slowest else "the model"
    return UnsupportedModelError(
        f"Cannot vouch for the posterior of {name}: draws from several starts do not settle on one "
        "answer. It may have several modes, very heavy tails, or no proper posterior. Use mb.sample "
        'and look at its diagnostics, or method="vmp" or "ep" for an unchecked answer near one mode.'
    )
