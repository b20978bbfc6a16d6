"""Conjugate families on arrays of parameters (width, units, ...), as the algorithms need them.

A family's log density is `natural @ statistics`, with `parameters = signs * natural + offsets`.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special

from pymc_mbml import families
from pymc_mbml.arrays import Array
from pymc_mbml.expressions.space import Segment
from pymc_mbml.solvers.gammas import log_gamma_draws, relaxed_log_gammas


class Family(ABC):
    name: str
    signs: Array = np.ones(1)
    offsets: Array = np.ones(1)

    def increments(self, natural: Array) -> Array:
        """What a message adds to the parameters."""
        return (natural.T * self.signs).T

    def parameters(self, natural: Array) -> Array:
        return (natural.T * self.signs + self.offsets).T

    def entropy(self, parameters: Array) -> Array:
        natural = self.increments((parameters.T - self.offsets).T)
        return self.log_normaliser(parameters) - (natural * self.expected(parameters)).sum(axis=0)

    def divergence(self, first: Array, second: Array) -> Array:
        """The Kullback-Leibler divergence of the second from the first."""
        gap = (self.increments(first - second) * self.expected(first)).sum(axis=0)
        return gap - self.log_normaliser(first) + self.log_normaliser(second)

    @abstractmethod
    def columns(self, segment: Segment) -> Array:
        """The features that are a variable's statistics, as (width, units)."""

    @abstractmethod
    def log_normaliser(self, parameters: Array) -> Array: ...

    @abstractmethod
    def expected(self, parameters: Array) -> Array:
        """The mean of the statistics."""

    @abstractmethod
    def matched_moments(self, parameters: Array) -> tuple[Array, Array]:
        """The mean vector and its total variance: what expectation propagation matches."""

    def marginal_moments(self, parameters: Array) -> tuple[Array, Array]:
        """The mean vector, and the variance of each of its entries."""
        return self.matched_moments(parameters)

    @abstractmethod
    def from_matched_moments(self, mean: Array, variance: Array) -> Array: ...

    @abstractmethod
    def draw(self, parameters: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The logs of drawn values as (elements, batch), and of their complements if needed."""

    @abstractmethod
    def relax(
        self, parameters: Array, statistics: Array, relaxation: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """As `draw`, but with a correlation of about `-relaxation` with the present values."""

    @abstractmethod
    def distribution(self, parameters: Array, shape: tuple[int, ...]) -> Any:
        """The member of `families` with the shape (batch, *shape), or `shape` without a batch."""

    def moments(self, parameters: Array) -> tuple[Array, Array]:
        """The mean and variance of each element, as (elements, batch)."""
        member = self.distribution(parameters, self._flat_shape(parameters))
        batch = parameters.shape[2]
        return member.mean().reshape(batch, -1).T, member.var().reshape(batch, -1).T

    def _flat_shape(self, parameters: Array) -> tuple[int, ...]:
        return parameters.shape[1:2]


def _shaped(parameters: Array, shape: tuple[int, ...]) -> list[Array]:
    return [each.T.reshape(each.shape[1:] + shape) for each in parameters]


def _log_shares(logs: Array) -> Array:
    logs -= logs.max(axis=0)
    return logs - np.log(np.exp(logs).sum(axis=0))


class DirichletFamily(Family):
    name = "Dirichlet"

    def columns(self, segment: Segment) -> Array:
        return segment.columns("log").reshape(-1, segment.width).T

    def log_normaliser(self, parameters: Array) -> Array:
        return special.gammaln(parameters).sum(axis=0) - special.gammaln(parameters.sum(axis=0))

    def expected(self, parameters: Array) -> Array:
        return special.digamma(parameters) - special.digamma(parameters.sum(axis=0))

    def matched_moments(self, parameters: Array) -> tuple[Array, Array]:
        total = parameters.sum(axis=0)
        mean = parameters * (1 / total)
        return mean, (1 - np.einsum("i...,i...->...", mean, mean)) / (total + 1)

    def marginal_moments(self, parameters: Array) -> tuple[Array, Array]:
        total = parameters.sum(axis=0)
        mean = parameters / total
        return mean, mean * (1 - mean) / (total + 1)

    def from_matched_moments(self, mean: Array, variance: Array) -> Array:
        return mean * ((1 - np.einsum("i...,i...->...", mean, mean)) / variance - 1)

    def draw(self, parameters: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        return self._elements(_log_shares(log_gamma_draws(parameters, rng)))

    def relax(
        self, parameters: Array, statistics: Array, relaxation: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        # Shares of an independent Gamma total are independent Gammas.
        gammas = statistics + log_gamma_draws(parameters.sum(axis=0), rng)
        return self._elements(_log_shares(relaxed_log_gammas(parameters, gammas, relaxation, rng)))

    def _elements(self, logs: Array) -> tuple[Array, Array]:
        return logs.swapaxes(0, 1).reshape(-1, logs.shape[2]), None

    def distribution(self, parameters: Array, shape: tuple[int, ...]) -> Any:
        return families.Dirichlet(parameters.T.reshape(parameters.shape[2:] + shape))

    def _flat_shape(self, parameters: Array) -> tuple[int, ...]:
        return parameters.shape[1::-1]


class BetaFamily(DirichletFamily):
    name = "Beta"

    def columns(self, segment: Segment) -> Array:
        return np.stack([segment.columns("log"), segment.columns("log_complement")])

    def _elements(self, logs: Array) -> tuple[Array, Array]:
        return logs[0], logs[1]

    def distribution(self, parameters: Array, shape: tuple[int, ...]) -> Any:
        return families.Beta(*_shaped(parameters, shape))

    def _flat_shape(self, parameters: Array) -> tuple[int, ...]:
        return parameters.shape[1:2]


class GammaFamily(Family):
    name = "Gamma"
    signs, offsets = np.array([1.0, -1.0]), np.array([1.0, 0.0])
    feature = "value"

    def columns(self, segment: Segment) -> Array:
        return np.stack([segment.columns("log"), segment.columns(self.feature)])

    def log_normaliser(self, parameters: Array) -> Array:
        shape, rate = parameters
        return special.gammaln(shape) - shape * np.log(rate)

    def expected(self, parameters: Array) -> Array:
        shape, rate = parameters
        return np.stack([self.signs[0] * (special.digamma(shape) - np.log(rate)), shape / rate])

    def matched_moments(self, parameters: Array) -> tuple[Array, Array]:
        mean = parameters[:1] / parameters[1]
        return mean, mean[0] / parameters[1]

    def from_matched_moments(self, mean: Array, variance: Array) -> Array:
        rate = mean[0] / variance
        return np.stack([mean[0] * rate, rate])

    def draw(self, parameters: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        shape, rate = parameters
        return self.signs[0] * (log_gamma_draws(shape, rng) - np.log(rate)), None

    def relax(
        self, parameters: Array, statistics: Array, relaxation: float, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        sign, log_rate = self.signs[0], np.log(parameters[1])
        gammas = relaxed_log_gammas(parameters[0], sign * statistics[0] + log_rate, relaxation, rng)
        return sign * (gammas - log_rate), None

    def distribution(self, parameters: Array, shape: tuple[int, ...]) -> Any:
        return families.Gamma(*_shaped(parameters, shape))


class InverseGammaFamily(GammaFamily):
    """A Gamma on the reciprocal, whose moments are the ones matched."""

    name = "Inverse-Gamma"
    signs, offsets = np.array([-1.0, -1.0]), np.array([-1.0, 0.0])
    feature = "reciprocal"

    def distribution(self, parameters: Array, shape: tuple[int, ...]) -> Any:
        return families.InverseGamma(*_shaped(parameters, shape))


BETA, DIRICHLET = BetaFamily(), DirichletFamily()
GAMMA, INVERSE_GAMMA = GammaFamily(), InverseGammaFamily()


def family_of(segment: Segment, used: Array) -> Family | None:
    """The family whose statistics are all that is read of a variable, given the features in use."""
    reads_value = used[segment.rows()].any()
    if segment.support == "positive":
        if not used[segment.rows("reciprocal")].any():
            return GAMMA
        return None if reads_value else INVERSE_GAMMA
    return None if reads_value else {"unit": BETA, "simplex": DIRICHLET}.get(segment.support)
