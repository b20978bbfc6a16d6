"""Draws of one block given all the others."""

from abc import abstractmethod

import numpy as np

from pymc_mbml.algorithms.chain.walkers import Move, Walkers
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.blocks.gaussian import GaussianBlock
from pymc_mbml.blocks.structure import Structure

PLAIN_SHARE = 0.05
"""Of a relaxed block's draws. A plain one frees a walker from far out in a skewed tail."""


class DiscreteDraw(Move):
    description = "Gibbs"

    def __init__(self, structure: Structure) -> None:
        self.structure, self.solver = structure, structure.discrete_solver()

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        tables, batch = self.structure.tables(walkers.features), walkers.state.batch
        if walkers.notes is None or not self.solver.exact:
            walkers.set_states(self.solver.sweep(tables, walkers.state.states, rng))
        else:
            solution = walkers.notes.discrete = self.solver.solve(tables)
            members = None if solution.log_normaliser.size == batch else np.zeros(batch, int)
            walkers.set_states(solution.draw(rng, members))


class ContinuousDraw(Move):
    """Blocks that hold each other back drift slowly under plain draws. A relaxed draw lands on the
    far side of the conditional mean, and so carries further (Adler, 1981)."""

    description = "Gibbs"
    relaxation = 0.0

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        plain = not self.relaxation or rng.random() < PLAIN_SHARE
        self.draw(walkers, rng, 0 if plain else self.relaxation)

    @abstractmethod
    def draw(self, walkers: Walkers, rng: np.random.Generator, relaxation: float) -> None: ...


class ConjugateDraw(ContinuousDraw):
    passes = 0.5

    def __init__(self, block: ConjugateBlock) -> None:
        self.block = block

    def draw(self, walkers: Walkers, rng: np.random.Generator, relaxation: float) -> None:
        parameters = self.block.parameters(walkers.features, walkers.weights)
        if not (walkers.tuning or parameters.min() > 0):
            self.block.require_proper(parameters)
        self.block.draw(walkers.features, parameters, rng, relaxation)
        if walkers.notes is not None:
            walkers.notes.add_conjugate(self.block, parameters)


class GaussianDraw(ContinuousDraw):
    def __init__(self, block: GaussianBlock) -> None:
        self.block = block

    def draw(self, walkers: Walkers, rng: np.random.Generator, relaxation: float) -> None:
        features, columns = walkers.features, self.block.columns
        belief = self.block.solve(features, walkers.weights, {})
        if not (walkers.tuning or belief.valid.any()):
            belief.require_proper()
        # Rounding can make a precision singular at an extreme scale. That walker then stays put.
        valid, before = belief.valid, features[columns]
        mean = belief.mean = np.where(valid, belief.mean, before)
        drawn = belief.draw(features.shape[1], rng)
        if relaxation:
            drawn = mean + np.sqrt(1 - relaxation**2) * (drawn - mean)
            drawn -= relaxation * (before - mean)
        features[columns] = np.where(valid, drawn, before)
        if walkers.notes is not None:
            walkers.notes.add_gaussian(belief)
