"""Marginals of a small network that is solved again and again, in as few NumPy calls as can be.

At this size the time goes on calls, and not on arithmetic. So cliques are merged until they have
some hundreds of states, and every table, message and marginal moves by a list of indices that was
laid out beforehand. Those depend only on which elements are read together.
"""

from dataclasses import dataclass
from math import log, prod
from typing import Any

import numpy as np

from pymc_mbml.arrays import IMPOSSIBLE, Array, floored
from pymc_mbml.expressions.nodes import Constant
from pymc_mbml.graph import Factor
from pymc_mbml.solvers.discrete.cliques import SMALL_GRAPH, cliques_of
from pymc_mbml.solvers.discrete.components import starts_of

MOST_ELEMENTS = SMALL_GRAPH
MERGED_STATES = 128
CLIQUE_COST, ROW_COST = 2_000, 100
"""What the calls for one clique cost, and reading one row, in indices followed."""
BASE_COST, FACTOR_COST = 80_000, 20_000
"""What the general solver spends before any arithmetic, in all and on each factor."""
FREE_LAYOUTS, SOLVES_PER_LAYOUT = 8, 8
"""A layout is slower than a general solve, so links that keep moving get one only now and then."""
ROOM = 400.0
"""How far, in logs, the mean weight of a state may lie below one. Within it no underflow tells."""

Elements = tuple[int, ...]


class Network:
    """Keeps a place for every set of elements that a row has read, so that evidence which cuts a
    link, or restores it, seldom needs a new layout.
    """

    def __init__(self, sizes: Array) -> None:
        self.sizes, self.is_small = sizes, 0 < sizes.size <= MOST_ELEMENTS
        self.starts = starts_of(sizes).tolist() if self.is_small else []
        self._solves = self._layouts = 0
        self._forget()

    def _forget(self) -> None:
        self._places: dict[Elements, int] = {(): 0}  # where the table of each set starts
        self._length, self._mark = 1, object()
        self._tree: _Tree | None = None

    def solve(self, factors: list[Factor]) -> tuple[Array, float] | None:
        """The probabilities of every element in turn, and the log normaliser.

        None where the general solver is quicker, and where the data are all but impossible.
        """
        if not (self.is_small and factors):
            return None
        places, logs, mark, is_new = [], [], self._mark, len(self._places) == 1
        for factor in factors:
            table = factor.derived.get("network")
            if table is None or table[0] is not mark:
                if (table := self._table(factor)) is None:
                    return None
                factor.derived["network"] = table
            places.append(table[1])
            logs.append(table[2])
        self._solves += 1
        if self._tree is None:
            if self._layouts >= FREE_LAYOUTS + self._solves / SOLVES_PER_LAYOUT:
                return None
            self._layouts += 1
            costs = (FACTOR_COST - ROW_COST * factor.kind.size for factor in factors)
            self._tree = _tree(self.sizes.tolist(), self._places, BASE_COST + sum(costs))
            if self._tree is None:
                self.is_small = not is_new
                self._forget()
                return self.solve(factors)
        totals = np.bincount(np.concatenate(places), np.concatenate(logs), self._length)
        return self._tree.solve(totals)

    def _table(self, factor: Factor) -> tuple[Any, Array, Array] | None:
        """The log density of each row in each state of its elements, and where that is added."""
        scope, rows = factor.scope, factor.kind.size
        if rows * (ROW_COST + prod(scope.sizes if scope else ())) > BASE_COST:
            self.is_small = False
        if not (self.is_small and isinstance(factor.expression, Constant)):
            return None
        entries = floored(factor.expression.offset).reshape(factor.kinds, factor.outcomes)
        if entries.max() > -IMPOSSIBLE:
            return None
        if scope is None:
            return self._mark, np.zeros(rows, np.intp), entries[factor.kind, 0]
        logs = entries[factor.kind[:, None], scope.outcome_of[scope.pattern]]
        starts = [self._place(tuple(ports)) for ports in scope.ports.T.tolist()]
        if scope.ports.min() >= 0:
            return self._mark, np.add.outer(starts, np.arange(logs.shape[1])).ravel(), logs.ravel()
        # A port that reads nothing stays in its first state.
        digits = np.indices(scope.sizes).reshape(len(scope.sizes), -1)
        real = (scope.ports.T < 0) @ digits == 0
        places = np.cumsum(real, axis=1) - 1 + np.array(starts)[:, None]
        return self._mark, places[real], logs[real]

    def _place(self, ports: Elements) -> int:
        elements = tuple(port for port in ports if port >= 0) if -1 in ports else ports
        if elements not in self._places:
            start, self._tree = self._length, None
            self._length += prod(self.sizes[list(elements)].tolist())
            self._places[elements] = start
        return self._places[elements]


@dataclass
class _Clique:
    elements: list[int]
    parent: int
    shared: Elements  # with the parent
    states: int


def _merged_cliques(sizes: list[int], sets: list[Elements], limit: float) -> Any:
    """Cliques with parents first, and for each element the highest one that holds it."""
    width = max(map(len, sets)) or 1
    ports = np.array([[*each, *[-1] * (width - len(each))] for each in sets])
    if (found := cliques_of(ports, np.array(sizes), limit)) is None:
        return None
    order, indptr, indices = (each.tolist() for each in found)
    cliques, home = [_Clique([], -1, (), 1)], dict[int, int]()
    for position, element in reversed(list(enumerate(order))):
        shared = tuple(order[each] for each in indices[indptr[position] : indptr[position + 1]])
        host = home[shared[0]] if shared else len(cliques) - 1
        is_within = len(shared) == len(cliques[host].elements)
        if not is_within and cliques[host].states * sizes[element] > MERGED_STATES:
            cliques.append(_Clique(list(shared), host, shared, prod(sizes[e] for e in shared)))
            host = len(cliques) - 1
        cliques[host].elements.append(element)
        cliques[host].states *= sizes[element]
        home[element] = host
    return cliques, home


def _tree(sizes: list[int], places: dict[Elements, int], allowed: float) -> "_Tree | None":
    """None if a solve would follow more indices than are allowed."""
    sets = list(places)
    if sum(map(log, sizes)) > ROOM or not (found := _merged_cliques(sizes, sets, allowed)):
        return None
    cliques, home = found
    # The lowest of its elements' homes holds a whole set.
    holders = {each: max(map(home.get, each), default=0) for each in sets}
    moved = sum(cliques[number].states for number in [*holders.values(), *home.values()])
    if moved + CLIQUE_COST * len(cliques) > allowed:
        return None
    return _Tree(sizes, places, cliques, holders, home)


class _Tree:
    """The states of all cliques lie end to end in one array."""

    def __init__(
        self,
        sizes: list[int],
        places: dict[Elements, int],
        cliques: list[_Clique],
        holders: dict[Elements, int],
        home: dict[int, int],
    ) -> None:
        self.lengths = np.array([clique.states for clique in cliques])
        bounds = starts_of(self.lengths).tolist()
        self.starts = np.array(bounds[:-1])
        self.spans = [slice(*bounds[number : number + 2]) for number in range(len(cliques))]
        states = [np.arange(span.start, span.stop) for span in self.spans]
        shapes = [[sizes[element] for element in clique.elements] for clique in cliques]
        digits = [
            dict(zip(clique.elements, np.indices(shape).reshape(len(shape), -1), strict=True))
            for clique, shape in zip(cliques, shapes, strict=True)
        ]

        def joint(number: int, elements: Elements) -> Array:
            """The joint state of some elements in each state of a clique."""
            state = np.zeros(cliques[number].states, np.intp)
            for element in elements:
                state = state * sizes[element] + digits[number][element]
            return state

        self.table_sources = np.concatenate([places[s] + joint(n, s) for s, n in holders.items()])
        self.table_targets = np.concatenate([states[number] for number in holders.values()])
        first = starts_of(np.array(sizes))
        self.marginal_sources = np.concatenate([states[number] for number in home.values()])
        self.marginal_targets = np.concatenate([first[e] + digits[n][e] for e, n in home.items()])
        self.edges = [
            (
                number,
                clique.parent,
                joint(number, clique.shared),
                joint(clique.parent, clique.shared),
            )
            for number, clique in enumerate(cliques)
            if number
        ]
        self.least_total = np.exp(sum(map(log, sizes)) - ROOM)

    def solve(self, tables: Array) -> tuple[Array, float] | None:
        logs = tables[self.table_sources]
        weights: Array = np.bincount(self.table_targets, logs, self.spans[-1].stop)
        tops = np.maximum.reduceat(weights, self.starts)
        weights -= tops.repeat(self.lengths)
        np.exp(weights, out=weights)
        cliques, messages = [weights[span] for span in self.spans], []
        for child, parent, below, above in reversed(self.edges):
            messages.append(np.bincount(below, cliques[child]))
            cliques[parent] *= messages[-1][above]
        total, log_scale = float(np.add.reduce(cliques[0])), sum(tops.tolist())
        if not (total > self.least_total and log_scale > IMPOSSIBLE / 1e3):
            return None
        cliques[0] /= total
        for child, parent, below, above in self.edges:
            # A message of zero leaves its parent no weight there either.
            shares = np.bincount(above, cliques[parent]) / np.maximum(messages.pop(), 1e-300)
            cliques[child] *= shares[below]
        probabilities = np.bincount(self.marginal_targets, weights[self.marginal_sources])
        return np.minimum(probabilities, 1.0, out=probabilities), log(total) + log_scale
