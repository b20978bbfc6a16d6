"""The sums from which marginals are estimated, at a batch of points."""

from typing import Any

import numpy as np

from pymc_mbml.algorithms.notes import Notes
from pymc_mbml.algorithms.solved import discrete_marginal, indicators
from pymc_mbml.answer import Moments
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.gaussian import columns_of
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.graph import DiscreteVariable, State, Variable

LEAST_DISCRETE_SD = 0.3
"""An error in the chance of a rare event is judged against this, and not its own tiny sd."""


class Statistics:
    """Lays out one vector: six moments of each continuous element, then the discrete elements.

    The moments, about `centre`, are the first and second by the notes, then the first four plain.
    A discrete element has the chance of each state but the first, and its mean if it has several.
    """

    def __init__(self, structure: Structure, centre: Array) -> None:
        self.structure, self.columns = structure, columns_of(structure.moving)
        self.centre, self.count = centre[self.columns], self.columns.size
        self.place = np.zeros(structure.graph.space.size, int)
        self.place[self.columns] = np.arange(self.count)
        self.spans: dict[DiscreteVariable, slice] = {}
        self.size = 6 * self.count
        for variable in structure.graph.discrete:
            if not variable.hidden:
                rows = (variable.states - (variable.states <= 2)) * (
                    variable.rows.stop - variable.rows.start
                )
                self.spans[variable] = slice(self.size, self.size + rows)
                self.size += rows

    def moments(self, vector: Array) -> Array:
        return vector[: 6 * self.count].reshape(6, self.count, *vector.shape[1:])

    def add(self, total: Array, state: State, notes: Notes) -> None:
        """Add the statistics of a batch to `total`, of shape (size, batch)."""
        gap = state.features[self.columns] - self.centre
        first, second = gap.copy(), gap * gap
        sums = self.moments(total)
        sums[2] += gap
        sums[3] += second
        sums[4] += gap * second
        sums[5] += second * second
        for columns, mean, variance in notes.conditional:
            rows = self.place[columns]
            first[rows] = mean - self.centre[rows]
            second[rows] = first[rows] ** 2 + variance
        sums[0] += first
        sums[1] += second
        for variable, span in self.spans.items():
            if span.stop == span.start:
                continue
            if notes.discrete is None:
                chances = indicators(state.states[variable.rows], variable.states)
            else:
                chances = notes.discrete.marginals(variable.rows)
            own = total[span].reshape(-1, chances.shape[1], total.shape[1])
            own[: variable.states - 1] += chances[1:]
            if variable.states > 2:
                own[-1] += np.tensordot(np.arange(variable.states, dtype=float), chances, 1)

    def probabilities(self, vector: Array, variable: DiscreteVariable) -> Array:
        elements = variable.rows.stop - variable.rows.start
        later = np.clip(vector[self.spans[variable]][: (variable.states - 1) * elements], 0, 1)
        later = later.reshape(variable.states - 1, elements)
        return np.vstack([np.maximum(1 - later.sum(axis=0), 0), later])

    def discrete_units(self, vector: Array) -> Array:
        """The sd against which each discrete statistic is judged."""
        units = [np.zeros(0)]
        for variable in self.spans:
            chances = self.probabilities(vector, variable)
            units.append((chances[1:] * (1 - chances[1:])).ravel())
            if variable.states > 2:
                values = np.arange(variable.states)
                units.append(values**2 @ chances - (values @ chances) ** 2)
        return np.sqrt(np.maximum(np.concatenate(units), LEAST_DISCRETE_SD**2))

    def distribution(self, vector: Array, variable: Variable) -> Any:
        """From the mean of the statistics, of which the first two moments are used."""
        if isinstance(variable, DiscreteVariable):
            return (
                None
                if variable.hidden
                else discrete_marginal(variable, self.probabilities(vector, variable))
            )
        if variable.rebased or variable.segment.support == "integer" or not variable.segment.size:
            return None
        rows = self.place[variable.segment.rows()]
        first, second = self.moments(vector)[:2, rows]
        with np.errstate(invalid="ignore"):
            variance = np.where(np.isfinite(first), np.maximum(second - first**2, 0), np.inf)
        return Moments(
            (self.centre[rows, 0] + first).reshape(variable.shape), variance.reshape(variable.shape)
        )
