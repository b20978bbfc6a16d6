"""Metropolis changes of discrete elements that switch parts of a model on and off.

While a part is off, its variables roam their prior, and Gibbs would hardly ever switch it on again.
So these moves integrate the blocks out, which must be drawn afresh straight afterwards.
"""

from functools import reduce
from operator import or_

import numpy as np

from pymc_mbml.algorithms.chain.approximation import Approximation
from pymc_mbml.algorithms.chain.walkers import Move, Walkers, accepts
from pymc_mbml.algorithms.collapse import Collapse
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.gaussian import columns_of
from pymc_mbml.blocks.structure import Structure, mask_of_variables

MOST_ELEMENTS, MOST_TRIES = 300, 12


def _switch_elements(structure: Structure, variables: int) -> Array:
    """The assignments of a mixture are no switches: there are many for each element they gate."""
    priors = {variable.name for variable in structure.graph.discrete}
    gates = [factor for factor in structure.scoped if not priors.issuperset(factor.names)]
    gated = variables & reduce(or_, (factor.expression.variables for factor in gates), 0)
    most = 2 * sum(segment.size for segment in structure.graph.space.within(gated))
    rows = [v.rows for v in structure.graph.discrete if v.states > 1]
    return np.r_[(slice(0), *(each for each in rows if each.stop - each.start <= most))].astype(int)


def switch_count(structure: Structure) -> int:
    return _switch_elements(structure, mask_of_variables(structure.moving)).size


def switches(structure: Structure) -> tuple[Array, Array]:
    """The tabulated elements, and the features of integers, that are few enough to flip."""
    integers = columns_of([v for v in structure.others if v.segment.support == "integer"])
    both = _switch_elements(structure, sum(block.mask for block in structure.blocks)), integers
    return tuple(each if each.size <= MOST_ELEMENTS else each[:0] for each in both)


class FlipMetropolis(Move):
    """Half of the tries change two elements at once, to swap one for another or to keep a total."""

    description = "Metropolis, with blocks integrated out"

    def __init__(self, collapse: Collapse, approximation: Approximation | None) -> None:
        structure = collapse.structure
        self.collapse, self.approximation = collapse, approximation if collapse.gaussian else None
        self.elements, self.integers = switches(structure)
        space, sizes = structure.graph.space, structure.graph.sizes
        self.lower = np.r_[np.zeros(self.elements.size), space.lower[self.integers]]
        self.upper = np.r_[sizes[self.elements] - 1, space.upper[self.integers]]
        self.tries = min(self.lower.size, MOST_TRIES)
        self.passes = 2 + 2 * self.tries

    def _changed(self, values: Array, chosen: Array, rng: np.random.Generator) -> Array:
        """A step of one, or for a short range any other value. Both are symmetric."""
        lower, count = self.lower[chosen], self.upper[chosen] - self.lower[chosen] + 1
        anywhere = (count == 2) | ((count < 1e4) & (rng.random(chosen.size) < 0.5))
        leap = (
            lower + (values - lower + 1 + np.floor(rng.random(chosen.size) * (count - 1))) % count
        )
        step = values + rng.choice([-1, 1], chosen.size)
        return np.where(
            anywhere, leap, np.where((step < lower) | (step > self.upper[chosen]), values, step)
        )

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        structure, approximation, split = walkers.structure, self.approximation, self.elements.size
        white = approximation.whitened(walkers.features, walkers.weights) if approximation else None
        members = np.arange(walkers.state.batch)

        def density(values: Array) -> tuple[Array, Array]:
            state = walkers.state.members(members)
            state.states[self.elements], state.features[self.integers] = (
                values[:split],
                values[split:],
            )
            weights = structure.weights_at(state.states)
            found = self.collapse(
                state.features,
                weights,
                approximation.messages(weights) if approximation else None,
                white,
            )
            return found.log_density, found.features

        values = np.vstack([walkers.state.states[self.elements], walkers.features[self.integers]])
        current = density(values)[0]
        moved = self.collapse.gaussian.columns if self.collapse.gaussian else np.zeros(0, int)
        for _ in range(self.tries):
            proposed = values.copy()
            for chance in 0.9, 0.5:  # doing nothing at times keeps a lone switch from alternating
                chosen = rng.integers(len(values), size=members.size)
                old = proposed[chosen, members]
                proposed[chosen, members] = np.where(
                    rng.random(old.size) < chance, self._changed(old, chosen, rng), old
                )
            new, features = density(proposed)
            accepted = accepts(new - current, rng)
            values, current = np.where(accepted, proposed, values), np.where(accepted, new, current)
            walkers.features[moved] = np.where(accepted, features[moved], walkers.features[moved])
        walkers.state.states[self.elements], walkers.features[self.integers] = (
            values[:split],
            values[split:],
        )
        walkers.set_states(walkers.state.states)
