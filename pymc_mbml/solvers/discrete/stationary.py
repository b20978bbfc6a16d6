"""A Markov chain with one table for all its moves.

With few states, `halving` is slower than the junction tree by a small factor, but needs no compiled
code, which takes far longer to load than most chains take to solve. A long chain that is smoothed
again and again repays that, and goes to the faster passes in `lanes`. The junction tree takes
whatever is left.
"""

from functools import cached_property
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array, is_impossible
from pymc_mbml.graph import Scope
from pymc_mbml.solvers.discrete.components import compact
from pymc_mbml.solvers.discrete.halving import Halved
from pymc_mbml.solvers.discrete.junction_tree import JunctionTree, junction_tree
from pymc_mbml.solvers.discrete.loops import INTERPRETED_STEPS
from pymc_mbml.solvers.discrete.parts import Beliefs
from pymc_mbml.solvers.discrete.plates import (
    Plate,
    batch_of,
    by_entry,
    by_outcome,
    is_by_row,
    summed_by_kind,
)
from pymc_mbml.solvers.discrete.wiring import Wiring

SHORTEST = 8
FEW_STATES, MOST_STATES = 5, 8
"""The work of halving grows with the cube of the states, and the junction tree's with the square.
Between these, halving is worth it only to smooth once."""
MOST_LINK_ENTRIES = 10_000_000
WIDEST_MOVES = 70.0
"""The range of the moves' logs. Within it, a state that underflows can never come to matter."""
IN_LANES = range(1_024, 2**28)
"""Lengths that the compiled passes take."""


class StationaryChain:
    """The plate `moves` joins each element to the next. Every other plate reads one element."""

    exact = True

    def __init__(self, elements: Array, sizes: Array, wiring: Wiring, moves: int) -> None:
        self.elements, self.rows, self.sizes = compact(elements), wiring.rows, sizes
        self._elements, self._wiring, self.moves = elements, wiring, moves
        self.states, self.largest = int(sizes[0]), int(sizes[0]) ** 2
        self.cost = float(wiring.count * self.states + 4 * sizes.size * self.largest)
        self._smoothed, self.was_asked_for_more = 0, False
        self._is_reversed = bool(wiring.ports[wiring.spans[moves].start, 0])
        self._places: dict[int, Any] = {
            p: wiring.ports[span, 0] for p, span in wiring.spans.items() if p != moves
        }
        for plate, places in self._places.items():
            if (np.diff(places) == 1).all():
                self._places[plate] = slice(places[0], places[-1] + 1)

    @cached_property
    def tree(self) -> JunctionTree:
        tree = junction_tree(self._elements, self.sizes, self._wiring, is_forest=True)
        assert tree is not None  # a regular chain needs only a few maps
        return tree

    def solve(self, plates: list[Plate], tables: list[Array], batch: int) -> Beliefs:
        if batch > 1:
            return self.solve_fully(plates, tables, batch)
        expects_more, self.was_asked_for_more = self.was_asked_for_more, False
        return Smoothed(
            self, plates, tables, None if expects_more else self._smooth(plates, tables)
        )

    def solve_fully(self, plates: list[Plate], tables: list[Array], batch: int) -> Beliefs:
        """The method depends on the tables alone, so that a seed always gives the same draws."""
        halved = self._halved(plates, tables, batch) if self.states <= FEW_STATES else None
        return halved or self.tree.solve(plates, tables, batch)

    def _smooth(self, plates: list[Plate], tables: list[Array]) -> Any:
        """What has the marginals and the log normaliser, where `solve_fully` would be slower."""
        size = self.sizes.size
        repays = self._smoothed > INTERPRETED_STEPS or size * self.largest > MOST_LINK_ENTRIES
        self._smoothed += size * self.states
        if repays and size in IN_LANES:
            return self._in_lanes(plates, tables)
        return self._halved(plates, tables, 1) if self.states > FEW_STATES else None

    def _move_logs(self, plates: list[Plate], tables: list[Array]) -> Array | None:
        """As (from, to, batch or 1). None unless they are the same throughout, and all possible."""
        plate, table = plates[self.moves], tables[self.moves]
        if plate.kinds > 1 or is_by_row(table):
            return None
        logs = table[plate.scope.outcome_of[0]]
        if is_impossible(logs).any() or not np.ptp(logs, axis=0).max() < WIDEST_MOVES:
            return None
        logs = logs.reshape(self.states, self.states, -1)
        return logs.swapaxes(0, 1) if self._is_reversed else logs

    def _halved(self, plates: list[Plate], tables: list[Array], batch: int) -> "ByHalving | None":
        moves = self._move_logs(plates, tables)
        if moves is None or self.sizes.size * self.largest * batch > MOST_LINK_ENTRIES:
            return None
        logs = self._log_weights(plates, tables, batch)
        top = np.fmax.reduce(logs, axis=0)
        if is_impossible(top).any() or top.max() == np.inf:
            return None
        return ByHalving(self, plates, Halved(moves, logs, top))

    @cached_property
    def _lanes(self) -> Any:
        from pymc_mbml.solvers.discrete.lanes import Lanes

        places = {p: self._wiring.ports[self._wiring.spans[p], 0] for p in self._places}
        return Lanes(self.sizes.size, self.states, places)

    def _in_lanes(self, plates: list[Plate], tables: list[Array]) -> "InLanes | None":
        if (moves := self._move_logs(plates, tables)) is None:
            return None
        common, varying = np.zeros(self.states), {}
        for number, places in self._places.items():
            plate, table = plates[number], tables[number]
            values, outcome_of = by_outcome(plate, table)[..., 0].T, plate.scope.outcome_of[0]
            if not np.array_equal(outcome_of, np.arange(plate.scope.outcomes)):
                values = values[:, outcome_of]
            reads_all = isinstance(places, slice) and places == slice(0, self.sizes.size)
            if len(values) == 1 and reads_all:
                common += values[0]
            else:
                kind = np.arange(plate.scope.rows) if is_by_row(table) else plate.kind
                varying[number] = values, np.ascontiguousarray(kind[self.rows[number]], np.intp)
        found = self._lanes.smooth(moves[..., 0].copy(), common, varying)
        return found and InLanes(*found)

    def _log_weights(self, plates: list[Plate], tables: list[Array], batch: int) -> Array:
        """What the rows that read one element give to it, as (states, elements, batch)."""
        logs = np.zeros((self.states, self.sizes.size, batch))
        for number, places in self._places.items():
            plate, table, rows = plates[number], tables[number], self.rows[number]
            values = by_outcome(plate, table)
            columns = rows if is_by_row(table) else plate.kind[rows] if plate.kinds > 1 else 0
            for total, outcome in zip(logs, plate.scope.outcome_of[0], strict=True):
                if isinstance(places, slice):
                    total[places] += values[outcome][columns]
                else:
                    np.add.at(total, places, values[outcome][columns])
        return logs

    def joint_chances(self, halved: Halved, plate: int) -> Array:
        """Of what each of a plate's rows reads, as (joint states, rows, batch)."""
        if plate != self.moves:
            return halved.chances[:, self._places[plate]]
        pairs = halved.pair_chances()
        return (pairs.swapaxes(0, 1) if self._is_reversed else pairs).reshape(-1, *pairs.shape[2:])

    def sweep(
        self, plates: list[Plate], tables: list[Array], states: Array, rng: np.random.Generator
    ) -> Array:
        batch = batch_of([tables[p] for p in self.rows])
        return self.solve_fully(plates, tables, batch).draw(rng, np.arange(states.shape[1]) % batch)


def stationary_chain(
    elements: Array, sizes: Array, wiring: Wiring, scopes: list[Scope]
) -> StationaryChain | None:
    """None unless the elements, in their own order, are a chain."""
    if sizes.size <= SHORTEST or not 1 < sizes.min() == sizes.max() <= MOST_STATES:
        return None
    joining = [plate for plate in wiring.rows if len(scopes[plate].sizes) > 1]
    if len(joining) != 1 or wiring.ports.shape[1] != 2 or wiring.ports[:, 0].min() < 0:
        return None
    if any(len(scopes[plate].outcome_of) > 1 for plate in wiring.rows):
        return None
    ends, places = wiring.ports[wiring.spans[joining[0]]].T, np.arange(sizes.size)
    earlier, later = ends[::-1] if ends[0, 0] else ends
    if np.array_equal(earlier, places[:-1]) and np.array_equal(later, places[1:]):
        return StationaryChain(elements, sizes, wiring, joining[0])
    return None


class ByHalving:
    converged = True

    def __init__(self, chain: StationaryChain, plates: list[Plate], halved: Halved) -> None:
        self.chain, self.plates, self.halved = chain, plates, halved
        self.log_normaliser = halved.log_normaliser

    def marginals(self) -> Array:
        return by_entry(self.halved.chances)

    def outcome_probabilities(self, plate: int) -> Array:
        scope, chances = self.plates[plate].scope, self.chain.joint_chances(self.halved, plate)
        if np.array_equal(scope.outcome_of[0], np.arange(scope.outcomes)):
            return chances
        return np.tensordot(
            1.0 * (np.arange(scope.outcomes)[:, None] == scope.outcome_of), chances, 1
        )

    def counts(self, plate: int) -> Array:
        chances = self.outcome_probabilities(plate)
        return summed_by_kind(self.plates[plate], self.chain.rows[plate], chances)

    def draw(self, rng: np.random.Generator, members: Array | None) -> Array:
        everyone = np.arange(self.log_normaliser.size)
        return self.halved.draw(rng, everyone if members is None else members)


class InLanes:
    def __init__(self, marginals: Array, log_normaliser: float) -> None:
        self._marginals, self.log_normaliser = marginals, np.array([log_normaliser])

    def marginals(self) -> Array:
        return self._marginals


class Smoothed:
    """A full solution gives whatever the smoothing does not."""

    converged = True

    def __init__(
        self, chain: StationaryChain, plates: list[Plate], tables: list[Array], smoothing: Any
    ) -> None:
        self.chain, self.plates, self.tables, self._smoothing = chain, plates, tables, smoothing

    @property
    def log_normaliser(self) -> Array:
        return (self._smoothing or self._full).log_normaliser

    def marginals(self) -> Array:
        return (self._smoothing or self._full).marginals()

    @cached_property
    def _full(self) -> Beliefs:
        return self.chain.solve_fully(self.plates, self.tables, 1)

    def _more(self) -> Beliefs:
        self.chain.was_asked_for_more = True  # so the next solve need not smooth as well
        return self._full

    def outcome_probabilities(self, plate: int) -> Array:
        return self._more().outcome_probabilities(plate)

    def counts(self, plate: int) -> Array:
        return self._more().counts(plate)

    def draw(self, rng: np.random.Generator, members: Array | None) -> Array:
        return self._more().draw(rng, members)
