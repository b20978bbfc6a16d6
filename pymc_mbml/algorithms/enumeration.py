"""Exact answers where listing the joint states of a few discrete elements makes the rest exact."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_mbml import families, limits
from pymc_mbml.algorithms.collapse import Collapse, Solutions, collapse_around, leftover
from pymc_mbml.algorithms.exact import origin, require_posterior
from pymc_mbml.algorithms.solved import Solved, draw_continuous, indicators
from pymc_mbml.answer import Moments
from pymc_mbml.arrays import Array, is_impossible, normalise, summed_by
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.factors.part import Weights
from pymc_mbml.graph import DiscreteVariable, Factor, State

NEGLIGIBLE = 1e-18


def enumerable(structure: Structure) -> Collapse | None:
    sizes = structure.graph.sizes
    if structure.others or not sizes.size:
        return None
    if np.log(sizes).sum() > np.log(limits.ENUMERATION_WORK / structure.cost):
        return None
    collapse = collapse_around(structure, 0, sums_discrete=False, whole=True)
    return None if leftover(collapse) else collapse


def _given(collapse: Collapse, states: Array) -> Solutions:
    structure = collapse.structure
    features = np.repeat(origin(structure), states.shape[1], axis=1)
    return collapse(features, structure.weights_at(states))


def _require_proper(structure: Structure, solutions: Solutions, weights: Weights) -> None:
    """A state that the data allow may not leave a block unbounded."""
    tables = structure.tables(structure.graph.space.probe)
    pairs = zip(structure.scoped, tables, strict=True)
    possible = ~np.any([(is_impossible(t) * weights[f]).any(axis=0) for f, t in pairs], axis=0)
    for block, parameters in solutions.conjugates.items():
        block.require_proper(parameters[..., possible])
    if solutions.gaussian is not None and not (solutions.gaussian.valid | ~possible).all():
        solutions.gaussian.require_proper()


class Enumerated(Solved):
    def __init__(self, collapse: Collapse) -> None:
        structure = collapse.structure
        sizes = structure.graph.sizes
        strides = np.cumprod(sizes) // sizes
        states = (np.arange(sizes.prod()) // strides[:, None] % sizes[:, None]).astype(np.int32)
        solutions = _given(collapse, states)
        _require_proper(structure, solutions, structure.weights_at(states))
        require_posterior(structure, solutions)
        shares = solutions.log_density.copy()
        evidence = float(normalise(shares) + structure.graph.log_volume)
        if not (kept := shares > NEGLIGIBLE).all():
            states = states[:, kept]
            solutions = _given(collapse, states)
        super().__init__(structure, solutions, "exact, by enumeration", True, lambda: evidence)
        self.collapse, self.states, self.shares = (
            collapse,
            states,
            shares[kept] / shares[kept].sum(),
        )

    def _over_batch(self, make: Callable[[Any], Any]) -> Any:
        components = make(slice(None))
        spread = components.mean(), components.var()
        if all((each == each[0]).all() for each in spread):
            return make(0)
        return families.Mixture(self.shares, components)

    def _moments(self, mean: Array, variance: Array, shape: tuple[int, ...]) -> Moments:
        mean = np.broadcast_to(mean, (len(mean), self.shares.size))
        centre = mean @ self.shares
        spread = ((mean - centre[:, None]) ** 2 + variance) @ self.shares
        return Moments(centre.reshape(shape), spread.reshape(shape))

    def linear(self, table: Factor) -> Any:
        if table.scope is None:
            return super().linear(table)
        if table.expression.size * self.shares.size > 10 * limits.ENUMERATION_WORK:
            return None
        if (found := self._linear_moments(table.expression)) is None:
            return None
        entries = table.entries(self.states)
        mean, variance = (np.take_along_axis(each, entries, axis=0) for each in found)
        return self._moments(mean, variance, table.kind.shape)

    def probabilities(self, variable: DiscreteVariable) -> Array:
        rows = self.states[variable.rows]
        return np.stack([summed_by(row, self.shares, variable.states) for row in rows], axis=1)

    def outcomes(self, table: Factor) -> Array | None:
        assert table.scope is not None
        if table.scope.rows * table.outcomes * self.shares.size > 10 * limits.ENUMERATION_WORK:
            return None
        return indicators(table.scope.outcome(self.states), table.outcomes) @ self.shares

    def draw(self, count: int, rng: np.random.Generator) -> State:
        members = rng.choice(self.shares.size, count, p=self.shares)
        solutions = self.solutions
        drawn = Solutions(solutions.features[:, members])
        drawn.conjugates = {block: p[..., members] for block, p in solutions.conjugates.items()}
        draw_continuous(drawn, drawn.features, rng)
        if (belief := solutions.gaussian) is not None:
            step = max(1, int(2e6 / self.structure.cost))
            for start in range(0, count, step):
                chunk = slice(start, start + step)
                given = _given(self.collapse, self.states[:, members[chunk]]).gaussian
                drawn.features[belief.block.columns, chunk] = given.draw(members[chunk].size, rng)
        return State(drawn.features, self.states[:, members])
