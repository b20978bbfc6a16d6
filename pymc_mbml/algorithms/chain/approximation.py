"""Expectation propagation's sites, frozen, as a guide to a Gaussian block that is not conjugate."""

from typing import Any

import numpy as np

from pymc_mbml.algorithms.chain.walkers import Walkers
from pymc_mbml.algorithms.propagation.gaussian_sites import predictor_moments
from pymc_mbml.algorithms.propagation.joint import Joint
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.gaussian import Belief, GaussianBlock, Messages
from pymc_mbml.factors.part import Weights

FIRST_SWEEPS, LATER_SWEEPS, STEP = 12, 4, 0.8


class Approximation:
    """Sites that make the block Gaussian given the rest. `guide` is a finished loop's."""

    def __init__(self, block: GaussianBlock, guide: Any = None) -> None:
        self.block, self.joint = block, Joint(block)
        self.is_constant = not (block.coupled or block.gated)
        self.covers_all_outcomes = False  # even those that no walker is in at present
        self._belief: Belief | None = None
        self._sweeps = FIRST_SWEEPS
        if isinstance(guide, Joint):
            for own, given in zip(self.joint.sites, guide.sites, strict=True):
                own.messages.values[:] = given.messages.values
            self._sweeps = 0

    def messages(self, weights: Weights) -> Messages:
        return self.joint.messages(weights)

    def belief(self, features: Array, weights: Weights) -> Belief:
        if self.is_constant and self._belief is not None:
            return self._belief
        return self.block.solve(features, weights, self.messages(weights))

    def whitened(self, features: Array, weights: Weights) -> Array:
        belief = self.belief(features, weights)
        return belief.factorisation.whiten(features[self.block.columns] - belief.mean)

    def refit(self, walkers: Walkers) -> None:
        """Run expectation propagation at a typical value of the other variables."""
        if self.is_constant and self._belief is not None:
            return
        features = np.median(walkers.features, axis=1, keepdims=True)
        weights = {f: w.mean(axis=1, keepdims=True) for f, w in walkers.weights.items()}
        if self.covers_all_outcomes:
            weights = {f: (w + f.even_counts) / 2 for f, w in weights.items()}
        belief = self.joint.start(features, weights)
        for _ in range(self._sweeps):
            if not belief.valid.all():
                break
            features[self.block.columns] = belief.mean
            self.joint.update(belief, features, weights, STEP)
            belief = self._without_negative_sites(belief, features, weights)
        if not self._sweeps and belief.valid.all():
            features[self.block.columns] = belief.mean
            belief = self._without_negative_sites(belief, features, weights)
        self._belief, self._sweeps = belief, LATER_SWEEPS

    def _without_negative_sites(self, belief: Belief, features: Array, weights: Weights) -> Belief:
        """Negative precisions could make the Gaussian improper elsewhere. Their pull is kept."""
        for sites in self.joint.sites:
            precision, shift = sites.messages.values
            if (negative := np.minimum(precision, 0)).any():
                shift -= negative * predictor_moments(sites.site, belief, features)[0]
                precision -= negative
        return self.joint.start(features, weights)
