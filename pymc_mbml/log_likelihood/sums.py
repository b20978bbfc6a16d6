"""Sums over the discrete elements of each unit apart.

A solver gives one total for its whole graph. So it gets the graph of one typical unit, and the
units go along its batch axis. A unit that lacks an element or a factor has zeros there.
"""

from collections import defaultdict
from math import prod

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array, Sparse, distinct_rows
from pymc_mbml.graph import Factor, FactorGraph, Scope
from pymc_mbml.log_likelihood.units import NOBODY, Units
from pymc_mbml.solvers.discrete import DiscreteSolver
from pymc_mbml.solvers.discrete.components import grouped
from pymc_mbml.solvers.discrete.plates import Plate

Slots = tuple[int, ...]  # elements of the typical unit


class UnitSums:
    """The log of the sum, over each unit's states, of the product of some chosen rows.

    It takes the entries of all the graph's factors, end to end, as (entries, draws).
    """

    def __init__(self, graph: FactorGraph, units: Units, chosen: dict[Factor, Array]) -> None:
        self.count = units.count
        self.slot_of, self.sizes = _slots(graph, units)
        places: dict[Slots, list[tuple[Array, Array]]] = defaultdict(list)
        first = 0
        for factor in graph.factors:
            rows = np.flatnonzero(chosen[factor] & (units.of_row[factor] != NOBODY))
            for slots, own, entries in self._tables(factor, rows):
                cells = np.arange(len(entries))[:, None] * self.count + units.of_row[factor][own]
                places[slots].append((cells.ravel(), first + entries.ravel()))
            first += factor.kinds * factor.outcomes
        self.adders = {slots: self._adder(slots, pairs, first) for slots, pairs in places.items()}
        plates = [self._plate(slots) for slots in self.adders if slots]
        self.solver = DiscreteSolver(self.sizes, plates, False, [False] * len(plates))
        self.numbers_per_draw = sum(adder.shape[0] for adder in self.adders.values())

    def _tables(self, factor: Factor, rows: Array) -> list[tuple[Slots, Array, Array]]:
        """Rows grouped by the slots they read, with their entries as (joint states, rows)."""
        scope, kind = factor.scope, factor.kind.astype(np.int64)
        if not rows.size:
            return []
        if scope is None:
            return [((), rows, kind[None, rows])]
        slots = self.slot_of[scope.ports[:, rows]].T
        examples, group = distinct_rows(slots)
        order, starts = grouped(group, examples.size)
        states, tables = np.arange(prod(scope.sizes)).reshape(scope.sizes), []
        for number, example in enumerate(slots[examples]):
            own = rows[order[starts[number] : starts[number + 1]]]
            used = states[tuple(slice(None) if slot >= 0 else 0 for slot in example)]
            outcomes = scope.outcome_of[scope.pattern[own], np.reshape(used, (-1, 1))]
            tables.append(
                (tuple(example[example >= 0]), own, kind[own] * scope.outcomes + outcomes)
            )
        return tables

    def _adder(self, slots: Slots, pairs: list[tuple[Array, Array]], entries: int) -> Sparse:
        """The matrix that adds entries up into a table (states, units)."""
        cells, columns = (np.concatenate(each) for each in zip(*pairs, strict=True))
        shape = prod(self.sizes[list(slots)]) * self.count, entries
        return sparse.csr_array((np.ones(cells.size), (cells, columns)), shape=shape)

    def _plate(self, slots: Slots) -> Plate:
        sizes, only = tuple(self.sizes[list(slots)].tolist()), np.zeros(1, int)
        ports = np.array(slots, np.int32)[:, None]
        return Plate(Scope(ports, sizes, only, np.arange(prod(sizes))[None], prod(sizes)), only, 1)

    def __call__(self, entries: Array) -> Array:
        """As (units, draws)."""
        shape = self.count, entries.shape[1]
        tables = {s: (adder @ entries).reshape(-1, prod(shape)) for s, adder in self.adders.items()}
        constant = tables.pop((), np.zeros((1, prod(shape))))[0]
        return (constant + self.solver.solve(list(tables.values())).log_normaliser).reshape(shape)


def _slots(graph: FactorGraph, units: Units) -> tuple[Array, Array]:
    """Each element's place in the typical unit, and the number of states in each place."""
    slot_of = np.full(graph.sizes.size + 1, -1)
    sizes: list[int] = []
    for variable in graph.discrete:
        owned = variable.first + np.flatnonzero(units.of_element[variable.rows] != NOBODY)
        order, starts = grouped(units.of_element[owned], units.count)
        ranks = np.arange(owned.size) - np.repeat(starts[:-1], np.diff(starts))
        slot_of[owned[order]] = len(sizes) + ranks
        sizes += [variable.states] * int(np.diff(starts).max(initial=0))
    return slot_of, np.array(sizes, int)
