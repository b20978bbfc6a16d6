"""A long Markov chain with one table for all its moves, smoothed by matrix products.

The chain is cut into stretches, which advance side by side. A first pass multiplies out each
stretch, and products of those give the messages at the cuts. This is as quick as the junction
tree, and needs no compiled code, which takes far longer to load than a smoothing takes to run.
A chain that is smoothed again and again repays that, and goes to the faster passes in `lanes`.
The junction tree is built when anything more is asked for.
"""

from collections.abc import Callable
from functools import cached_property
from math import isqrt
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array, is_impossible
from pymc_mbml.graph import Scope
from pymc_mbml.solvers.discrete.components import compact
from pymc_mbml.solvers.discrete.junction_tree import JunctionTree, junction_tree
from pymc_mbml.solvers.discrete.loops import INTERPRETED_STEPS
from pymc_mbml.solvers.discrete.parts import Beliefs
from pymc_mbml.solvers.discrete.plates import Plate, by_outcome, is_by_row
from pymc_mbml.solvers.discrete.wiring import Wiring

SHORTEST = 300
MOST_STATES = 8
"""The work grows with the cube of the states, and the junction tree's with the square."""
WIDEST_MOVES = 70.0
"""The range of the moves' logs. Within it, a state that underflows can never come to matter."""
ROOM = 230.0
"""How far, in logs, messages may drift before they are scaled back."""
IN_LANES = range(1_024, 2**28)
"""Lengths that the compiled passes take."""

Smoothing = tuple[Callable[[], Array], float] | None
"""What gives the marginals, and the log normaliser. None where the junction tree must."""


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
        if batch > 1 or plates[self.moves].kinds > 1 or is_by_row(tables[self.moves]):
            return self.tree.solve(plates, tables, batch)
        expects_more, self.was_asked_for_more = self.was_asked_for_more, False
        return Smoothed(
            self, plates, tables, None if expects_more else self._smooth(plates, tables)
        )

    def _smooth(self, plates: list[Plate], tables: list[Array]) -> Smoothing:
        moves = tables[self.moves][plates[self.moves].scope.outcome_of[0], 0]
        moves = moves.reshape(self.states, self.states)
        if is_impossible(moves).any() or not np.ptp(moves) < WIDEST_MOVES:
            return None
        repays = self._smoothed > INTERPRETED_STEPS and self.sizes.size in IN_LANES
        self._smoothed += self.sizes.size * self.states
        smooth = self._in_lanes if repays else self._by_products
        return smooth(plates, tables, moves.T if self._is_reversed else moves)

    def _by_products(self, plates: list[Plate], tables: list[Array], moves: Array) -> Smoothing:
        logs = self._log_weights(plates, tables)
        top = np.fmax.reduce(logs, axis=0)
        if is_impossible(top).any() or top.max() == np.inf:
            return None
        products = _Products(moves, logs, top)
        return products.marginals, products.log_normaliser

    @cached_property
    def _lanes(self) -> Any:
        from pymc_mbml.solvers.discrete.lanes import Lanes

        places = {p: self._wiring.ports[self._wiring.spans[p], 0] for p in self._places}
        return Lanes(self.sizes.size, self.states, places)

    def _in_lanes(self, plates: list[Plate], tables: list[Array], moves: Array) -> Smoothing:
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
        found = self._lanes.smooth(moves, common, varying)
        return found and (lambda: found[0], found[1])

    def _log_weights(self, plates: list[Plate], tables: list[Array]) -> Array:
        """What the rows that read one element give to it, as (states, elements)."""
        logs = np.zeros((self.states, self.sizes.size))
        for number, places in self._places.items():
            plate, table, rows = plates[number], tables[number], self.rows[number]
            values = by_outcome(plate, table)[plate.scope.outcome_of[0], :, 0]
            columns = rows if is_by_row(table) else plate.kind[rows] if plate.kinds > 1 else 0
            for total, own in zip(logs, values, strict=True):
                if isinstance(places, slice):
                    total[places] += own[columns]
                else:
                    np.add.at(total, places, own[columns])
        return logs

    def sweep(
        self, plates: list[Plate], tables: list[Array], states: Array, rng: np.random.Generator
    ) -> Array:
        return self.tree.sweep(plates, tables, states, rng)


def stationary_chain(
    elements: Array, sizes: Array, wiring: Wiring, scopes: list[Scope]
) -> StationaryChain | None:
    """None unless the elements, in their own order, are a long chain."""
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


def _running_products(matrices: Array) -> Array:
    """The product of each matrix with all those before it, up to scale, by doubling."""
    products, gap = matrices / matrices.sum(axis=(1, 2), keepdims=True), 1
    while gap < len(products):
        longer = products[:-gap] @ products[gap:]
        np.divide(longer, np.einsum("bij->b", longer)[:, None, None], out=products[gap:])
        gap *= 2
    return products


class _Products:
    """Arrays over the elements are (place in a stretch, states, stretches)."""

    def __init__(self, moves: Array, logs: Array, top: Array) -> None:
        states, self.size = logs.shape
        length = isqrt(self.size // 4)
        count, self.end = -(-self.size // length), (self.size - 1) % length
        self.moves = np.exp(moves - moves.max())
        self.period = int(ROOM / (np.ptp(moves) + np.log(states)))
        logs -= top
        np.exp(np.fmax(logs, -746.0, out=logs), out=logs)
        self.weights, whole = np.ones((length, states, count)), (count - 1) * length
        self.weights[..., :-1] = logs[:, :whole].reshape(states, -1, length).transpose(2, 0, 1)
        self.weights[: self.end + 1, :, -1] = logs[:, whole:].T
        self.stretches = self._stretches()
        self.forward, log_mass = self._forward()
        self.log_normaliser = float(log_mass + top.sum() + (self.size - 1) * moves.max())

    def _stretches(self) -> Array:
        """The weight from each state before a stretch to each at its end, as (stretches, i, j)."""
        _, states, count = self.weights.shape
        product = np.repeat(self.moves.T[..., None], count, axis=2)
        product[..., 0] = 1  # no move leads to the first element
        for place, weights in enumerate(self.weights):
            if place:
                product = (self.moves.T @ product.reshape(states, -1)).reshape(product.shape)
            product *= weights[:, None]
            if place % self.period == 0:
                product /= product.sum(axis=(0, 1))
            if place == self.end:
                last = product[..., -1].copy()
        product[..., -1] = last
        return product.T.copy()

    def _forward(self) -> tuple[Array, float]:
        """Each element's weights given those before it, up to scale, and the log of the total."""
        forward, log_masses = np.empty_like(self.weights), np.zeros(len(self.stretches))
        before = np.roll(_running_products(self.stretches)[:, 0].T, 1, axis=1)
        before /= before.sum(axis=0)
        for place, (message, weights) in enumerate(zip(forward, self.weights, strict=True)):
            np.matmul(self.moves.T, before, out=message)
            if place == 0:
                message[:, 0] = 1
            message *= weights
            if place % self.period == 0 or place in (self.end, len(forward) - 1):
                total = message.sum(axis=0)
                message /= total
                within = slice(None if place <= self.end else -1)
                log_masses[within] += np.log(total[within])
            before = message
        return forward, float(log_masses.sum())

    def marginals(self) -> Array:
        onward = _running_products(self.stretches[::-1].swapaxes(1, 2).copy()).sum(axis=1)[::-1]
        after, (length, states, count) = np.roll(onward.T, -1, axis=1), self.forward.shape
        result = np.empty((count, length, states))
        for place in reversed(range(length)):
            if place == self.end:
                after[:, -1] = 1
            if place % self.period == 0:
                after /= after.sum(axis=0)
            joint = self.forward[place] * after
            joint /= joint.sum(axis=0)
            result[:, place] = joint.T
            after = self.moves @ (after * self.weights[place])
        return result.reshape(-1, 1)[: self.size * states]


class Smoothed:
    """The junction tree gives whatever the smoothing does not."""

    converged = True

    def __init__(
        self, chain: StationaryChain, plates: list[Plate], tables: list[Array], found: Smoothing
    ) -> None:
        self.chain, self.plates, self.tables, self._found = chain, plates, tables, found

    @property
    def log_normaliser(self) -> Array:
        return np.array([self._found[1]]) if self._found else self._calibrated.log_normaliser

    def marginals(self) -> Array:
        return self._found[0]() if self._found else self._calibrated.marginals()

    @cached_property
    def _calibrated(self) -> Any:
        return self.chain.tree.solve(self.plates, self.tables, 1)

    def _more(self) -> Any:
        self.chain.was_asked_for_more = True  # so the next solve need not smooth as well
        return self._calibrated

    def outcome_probabilities(self, plate: int) -> Array:
        return self._more().outcome_probabilities(plate)

    def counts(self, plate: int) -> Array:
        return self._more().counts(plate)

    def draw(self, rng: np.random.Generator, members: Array | None) -> Array:
        return self._more().draw(rng, members)
