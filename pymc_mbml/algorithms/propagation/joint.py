"""The Gaussian block's side of the loop, with the block kept joint."""

from typing import Any

import numpy as np

from pymc_mbml.algorithms.propagation.gaussian_sites import PredictorSites
from pymc_mbml.algorithms.propagation.updates import Damped
from pymc_mbml.arrays import Array, summed_by
from pymc_mbml.blocks.gaussian import Belief, GaussianBlock, IndependentBelief, Messages
from pymc_mbml.expressions.evaluation import Values
from pymc_mbml.factors.part import Weights


class Joint:
    """With `mean_field`, beliefs keep the joint's mean and the diagonal of its precision."""

    def __init__(self, block: GaussianBlock, mean_field: bool = False) -> None:
        self.block, self.mean_field = block, mean_field
        self.sites = [PredictorSites(site) for site in block.sites]
        self.senders: list[Any] = list(self.sites)

    def messages(self, weights: Weights) -> Messages:
        return {
            piece: m for sender in self.senders for piece, m in sender.weighted(weights).items()
        }

    def start(self, features: Array, weights: Weights) -> Any:
        belief = self.solve(features, weights)
        if not belief.valid.all() and self.sites:
            for sites in self.sites:
                sites.hold_near(features)
            belief = self.solve(features, weights)
        return belief

    def update(self, belief: Any, features: Array, weights: Weights, step: float) -> None:
        for sites in self.sites:
            sites.update(belief, features, weights, step)

    @property
    def damped(self) -> list[Damped]:
        return [sender.messages for sender in self.senders]

    def solve(self, features: Array, weights: Weights, known: Values | None = None) -> Any:
        belief = self.block.solve(features, weights, self.messages(weights), known)
        if not self.mean_field or not belief.valid.all():
            return belief
        rows, columns = self.block.positions
        diagonal = summed_by(rows, belief.values[:, 0] * np.equal(rows, columns), self.block.size)
        return IndependentBelief(self.block, belief.mean, 1 / diagonal[:, None])

    def parameters(self, belief: Any) -> list[Array]:
        """The mean and the precision."""
        return [belief.mean, 1 / belief.variance if self.mean_field else belief.values]

    def belief(self, mean: Array, precision: Array) -> Any:
        if self.mean_field:
            return IndependentBelief(self.block, mean, 1 / precision)
        return Belief(self.block, mean, self.block.solver.factorise(precision), precision)
