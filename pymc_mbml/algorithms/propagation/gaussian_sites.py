"""Expectation propagation on the linear predictors of a joint Gaussian."""

from typing import Any

import numpy as np

from pymc_mbml.algorithms.propagation.links import Chunk, Links
from pymc_mbml.algorithms.propagation.updates import (
    Damped,
    cavity_of,
    gaussian_divergence,
    message_from,
)
from pymc_mbml.arrays import Array, distinct_rows, summed_by
from pymc_mbml.blocks.gaussian import GaussianBlock, Messages, Piece
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.factors.part import Weights
from pymc_mbml.factors.quadratic import Quadratic, tilted_by_square
from pymc_mbml.factors.site import Site

FIRST_PRECISION = 1e-4
"""What a site starts with if the Gaussian is improper without it."""


def predictor_moments(piece: Piece, belief: Any, features: Array) -> tuple[Array, Array]:
    """`features` holds the belief's mean."""
    variance = np.maximum(belief.predictor_variances(piece, features)[:, 0], 1e-200)
    return evaluate(piece.predictor, features)[:, 0], variance


class PredictorSites:
    """One message for each entry of a site, which all the rows in that entry send."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.messages = Damped(np.zeros((2, site.predictor.size)))
        self.log_mass = np.zeros(site.predictor.size)
        self._likelihood: Any = None

    def weighted(self, weights: Weights) -> Messages:
        copies = self.site.part.weights(weights)
        precision, shift = self.messages.values[..., None]
        return {self.site: (copies * precision, copies * shift)}

    def hold_near(self, features: Array) -> None:
        centre = np.nan_to_num(evaluate(self.site.predictor, features)[:, 0], posinf=0, neginf=0)
        self.messages.values[:] = FIRST_PRECISION * np.stack([np.ones_like(centre), centre])

    def _cavity(self, marginal: tuple[Array, Array], weights: Weights) -> tuple[Array, Array]:
        share = np.minimum(self.site.part.weights(weights)[:, 0], 1)
        return cavity_of(1 / marginal[1], marginal[0] / marginal[1], share * self.messages.values)

    def update(self, belief: Any, features: Array, weights: Weights, step: float) -> None:
        if self._likelihood is None or self.site.part.variables & ~self.site.variables:
            self._likelihood = self.site.likelihood(features)
        marginal = predictor_moments(self.site, belief, features)
        cavity = self._cavity(marginal, weights)
        self.log_mass, slope, curvature = self._likelihood.tilted(*cavity, marginal)
        self.messages.move(message_from(*cavity, slope, curvature), step)

    def divergence(self, belief: Any, features: Array, weights: Weights) -> float:
        marginal = predictor_moments(self.site, belief, features)
        each = gaussian_divergence(*marginal, self._cavity(marginal, weights))
        return float((self.site.part.weights(weights)[:, 0] * np.nan_to_num(each)).sum())


class GatedSquares:
    """The Normal densities among a factor's outcomes, whose tilted distributions are mixtures.

    Outcomes whose predictors are multiples of each other share a link, and its message is on the
    predictor of one of them. An unknown precision enters by its mean.
    """

    def __init__(self, quadratics: list[Quadratic], block: GaussianBlock) -> None:
        self.quadratics, self.factor = quadratics, quadratics[0].part.factor
        self.ends = np.cumsum([quadratic.predictor.size for quadratic in quadratics])
        directions = np.random.default_rng(0).random((block.size, 2)) + 1
        rise = np.vstack([q.jacobian.matrix @ directions[q.jacobian.elements] for q in quadratics])
        self.rise = np.where(rise[:, 0] != 0, rise[:, 0], 1)
        signature = np.round(1e9 * np.arctan(rise[:, 1] / self.rise)).astype(np.int64)
        entries = np.concatenate([quadratic.part.positions for quadratic in quadratics])
        self.links = Links(self.factor, entries, distinct_rows(signature[:, None])[1])
        self.messages = Damped(np.zeros((2, self.links.leader.size)))
        self.mean = self.variance = self.precision = np.zeros(0)

    def weighted(self, weights: Weights) -> Messages:
        totals = summed_by(self.links.leader, self.messages.values, self.ends[-1])
        shares = np.split(totals[..., None], self.ends[:-1], axis=1)
        return {q: (share[0], share[1]) for q, share in zip(self.quadratics, shares, strict=True)}

    def read(self, belief: Any, features: Array) -> None:
        moments = [predictor_moments(quadratic, belief, features) for quadratic in self.quadratics]
        self.mean, self.variance = np.hstack(moments)
        self.precision = np.concatenate(
            [evaluate(q.precision.expression, features)[:, 0] for q in self.quadratics]
        )

    def _lines(self, chunk: Chunk) -> tuple[Array, Array, Array]:
        """Each use's precision, and the slope and intercept of its predictor in its link's."""
        item, leader = self.links.item[chunk.uses], chunk.at_uses(self.links.leader[chunk.links])
        ratio = self.rise[item] / self.rise[leader]
        return self.precision[item], ratio, self.mean[item] - ratio * self.mean[leader]

    def _marginal(self, chunk: Chunk) -> tuple[Array, Array]:
        leader = self.links.leader[chunk.links]
        return self.mean[leader], self.variance[leader]

    def _cavity(self, chunk: Chunk) -> tuple[Array, Array]:
        mean, variance = self._marginal(chunk)
        return cavity_of(1 / variance, mean / variance, self.messages.values[:, chunk.links])

    def _tilted(self, chunk: Chunk, cavity: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        precision, ratio, intercept = self._lines(chunk)
        mean, variance = map(chunk.at_uses, cavity)
        log_mass, slope, curvature = tilted_by_square(
            precision, ratio * mean + intercept, ratio**2 * variance
        )
        return log_mass, ratio * slope, ratio**2 * curvature

    def add_to_table(self, table: Array) -> None:
        for chunk in self.links.chunks():
            self.links.add_to(table, chunk.uses, self._tilted(chunk, self._cavity(chunk))[0])

    def start(self, probabilities: Array) -> None:
        """Begin from the variational messages."""
        for chunk in self.links.chunks():
            precision, ratio, intercept = self._lines(chunk)
            pull = probabilities.reshape(-1)[self.links.slot[chunk.uses]] * precision * ratio
            self.messages.values[:, chunk.links] = chunk.by_link(pull * [ratio, -intercept])

    def update(self, probabilities: Array, step: float) -> None:
        proposed = np.empty_like(self.messages.values)
        for chunk in self.links.chunks():
            share, cavity = (
                probabilities.reshape(-1)[self.links.slot[chunk.uses]],
                self._cavity(chunk),
            )
            _, slope, curvature = self._tilted(chunk, cavity)
            mixed_slope = chunk.by_link(share * slope)
            mixed_curvature = chunk.by_link(share * (curvature - slope**2)) + mixed_slope**2
            proposed[:, chunk.links] = message_from(*cavity, mixed_slope, mixed_curvature)
        self.messages.move(proposed, step)

    def divergence(self) -> float:
        chunks = self.links.chunks()
        return sum(
            np.nansum(gaussian_divergence(*self._marginal(c), self._cavity(c))) for c in chunks
        )
