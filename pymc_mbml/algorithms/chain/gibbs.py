"""Exact draws of one block given all the others."""

import numpy as np

from pymc_mbml.algorithms.chain.walkers import Move, Walkers
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.blocks.gaussian import GaussianBlock
from pymc_mbml.blocks.structure import Structure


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


class ConjugateDraw(Move):
    description, passes = "Gibbs", 0.5

    def __init__(self, block: ConjugateBlock) -> None:
        self.block = block

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        parameters = self.block.parameters(walkers.features, walkers.weights)
        if not (walkers.tuning or parameters.min() > 0):
            self.block.require_proper(parameters)
        self.block.draw(walkers.features, parameters, rng)
        if walkers.notes is not None:
            walkers.notes.add_conjugate(self.block, parameters)


class GaussianDraw(Move):
    description = "Gibbs"

    def __init__(self, block: GaussianBlock) -> None:
        self.block = block

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        features, columns = walkers.features, self.block.columns
        belief = self.block.solve(features, walkers.weights, {})
        if not (walkers.tuning or belief.valid.any()):
            belief.require_proper()
        # Rounding can make a precision singular at an extreme scale. That walker then stays put.
        belief.mean = np.where(belief.valid, belief.mean, features[columns])
        features[columns] = np.where(belief.valid, belief.draw(features.shape[1], rng), belief.mean)
        if walkers.notes is not None:
            walkers.notes.add_gaussian(belief)
