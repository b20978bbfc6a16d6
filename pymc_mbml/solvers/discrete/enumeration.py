"""Every joint state of many small components of one shape, by matrix products.

Rows of a plate that read the same places of their components in the same way have one *role*. The
tables of a component's rows in one role are added up into a *cell*. One matrix, shared by all the
components, then takes the cells' outcomes to the log weights of the joint states.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import IMPOSSIBLE, Array, Sparse, normalise, renumbered, rows_of
from pymc_mbml.graph import Scope
from pymc_mbml.solvers.discrete.components import Components, compact, grouped, starts_of
from pymc_mbml.solvers.discrete.plates import Plate, Rows, by_entry, is_by_row

CHUNK = 2**17
"""Weights that are worked on at once, so that they stay in the processor's cache."""

MOST_ROLE_STATES = 20_000_000
"""Roles times joint states. Past it, a junction tree is the better method."""


@dataclass(eq=False)
class Cells:
    """The rows of one plate, sorted into cells numbered `role * components + component`."""

    rows: Array
    of_row: Array
    outcome: Array  # of each role in each joint state, as (roles, states)
    outcomes: int
    components: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.outcome), self.outcomes, self.components

    @cached_property
    def _grouped(self) -> tuple[Array, Array]:
        return grouped(self.of_row, len(self.outcome) * self.components)

    def adder(self, plate: Plate, by_row: bool) -> Sparse:
        """The matrix that adds a table's kinds, or its rows, into the cells."""
        if (self, by_row) not in plate.derived:
            order, starts = self._grouped
            rows = self.rows
            own = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            columns = (own if by_row else plate.kind[rows]).astype(np.int32)[order]
            shape = len(starts) - 1, plate.scope.rows if by_row else plate.kinds
            plate.derived[self, by_row] = sparse.csr_array(
                (np.ones(order.size), columns, starts), shape=shape
            )
        return plate.derived[self, by_row]

    def tables(self, plate: Plate, table: Array) -> Array:
        """As (roles, outcomes, components, batch)."""
        adder, batch = self.adder(plate, is_by_row(table)), table.shape[-1]
        sums = adder @ by_entry(table).reshape(adder.shape[1], -1)
        return sums.reshape(-1, self.components, self.outcomes, batch).swapaxes(1, 2)


class Enumeration:
    exact = True

    def __init__(
        self, elements: Array, sizes: tuple[int, ...], rows: Rows, cells: dict[int, Cells]
    ) -> None:
        """`elements` is (components, places), and `sizes` gives the states of each place."""
        flat = elements.ravel()
        self.elements = compact(flat) if (flat[1:] > flat[:-1]).all() else flat
        self.components, self.sizes, self.rows, self.cells = len(elements), sizes, rows, cells
        self.states = prod(sizes)
        self.digits = _digits(sizes)
        self.readers = {p: _indicators(c.outcome, [c.outcomes]) for p, c in cells.items()}
        roles = [c.outcome for c in cells.values()]
        outcomes = np.repeat([c.outcomes for c in cells.values()], [len(r) for r in roles])
        self.design = _indicators(np.vstack([self.digits[:0], *roles]), outcomes).T
        """As (joint states, outcomes of every role in turn)."""
        read = sum(each.of_row.size * each.outcomes for each in cells.values())
        self.cost = read + self.components * self.states * (4 + len(outcomes) / 16)

    def solve(self, plates: list[Plate], tables: list[Array], batch: int) -> "Enumerated":
        return Enumerated(self, plates, tables, batch)

    def outcomes_at(self, plate: int, states: Array) -> Array:
        """The outcome of each of the part's rows, as (rows, batch)."""
        cells, batch = self.cells[plate], states.shape[1]
        own = states[self.elements].reshape(self.components, len(self.sizes), batch)
        joint = np.zeros((self.components, batch), np.intp)
        for place, size in enumerate(self.sizes):
            joint *= size
            joint += own[:, place]
        return cells.outcome.take(joint, axis=1).reshape(-1, batch).take(cells.of_row, axis=0)


def enumeration(components: Components, chosen: Array, rows: Rows) -> Enumeration | None:
    """Enumerate components of one shape, or return None if their rows have too many roles."""
    elements = components.elements_of(chosen).reshape(chosen.size, -1)
    sizes = tuple(components.sizes[elements[0]].tolist())
    number = np.empty(components.count, np.int32)
    number[chosen] = np.arange(chosen.size)
    digits = np.vstack([_digits(sizes), np.zeros(prod(sizes), np.int32)])  # port -1 reads state 0
    cells, room = {}, MOST_ROLE_STATES
    for plate, own in rows.items():
        scope = components.scopes[plate]
        examples, role = _roles(scope, own, components.place, len(sizes))
        room -= examples.size * prod(sizes)
        if room < 0 or examples.size * chosen.size > 16 * role.size + 1_000_000:
            return None
        joint = 0
        for port, size in zip(scope.ports[:, own][:, examples], scope.sizes, strict=True):
            joint = joint * size + digits[components.place[port]]
        joint = np.broadcast_to(joint, (examples.size, prod(sizes)))
        outcome = scope.outcome_of[scope.pattern[own][examples, None], joint]
        outcome = outcome.astype(np.uint8 if scope.outcomes <= 256 else np.int32)
        cell = role.astype(np.int32) * np.int32(chosen.size) + number[components.of_row[plate][own]]
        cells[plate] = Cells(own, cell, outcome, scope.outcomes, chosen.size)
    return Enumeration(elements, sizes, rows, cells)


def _roles(scope: Scope, rows: Any, place: Array, places: int) -> tuple[Array, Array]:
    """One row of each role, and the role of every row."""
    codes, bound = scope.pattern[rows].astype(np.int64), len(scope.outcome_of)
    digit = place + 1
    for port in scope.ports[:, rows]:
        if bound > 2**40:
            distinct, codes = renumbered(codes, bound)
            bound = distinct.size
        codes *= places + 1
        codes += digit[port]
        bound *= places + 1
    distinct, role = renumbered(codes, bound)
    examples = np.empty(distinct.size, int)
    examples[role] = np.arange(role.size)
    return examples, role


def _digits(sizes: tuple[int, ...]) -> Array:
    """The state of each place in each joint state, as (places, joint states)."""
    return np.indices(sizes, np.int32).reshape(len(sizes), prod(sizes))


def _indicators(values: Array, bounds: Any) -> Any:
    """A row of zeros and ones for each value that each row of `values` may take.

    The matrix is dense where BLAS is faster in spite of the zeros.
    """
    starts = starts_of(np.broadcast_to(bounds, len(values)))
    ones, states = values + starts[:-1, None], values.shape[1]
    if starts[-1] > 16 * len(values) or starts[-1] * states > 2**22:
        return rows_of(1.0, ones.T, int(starts[-1])).T
    matrix = np.zeros((starts[-1], states))
    matrix[ones, np.arange(states)] = 1
    return matrix


class Enumerated:
    """The probability of every joint state, in chunks of shape (states, components * batch)."""

    converged = True

    def __init__(self, part: Enumeration, plates: list[Plate], tables: list[Array], batch: int):
        self.part, self.plates, self.batch = part, plates, batch
        self.log_normaliser = np.zeros(batch)
        self.chunks = []
        for components, weights in self._log_weights(tables):
            self.log_normaliser += normalise(weights).reshape(-1, batch).sum(axis=0)
            self.chunks.append((components, weights))

    def _log_weights(self, tables: list[Array]) -> Iterator[tuple[slice, Array]]:
        part, width = self.part, self.part.design.shape[1]
        sums = [cells.tables(self.plates[p], tables[p]) for p, cells in part.cells.items()]
        step = max(1, CHUNK // (max(part.states, width) * self.batch))
        for start in range(0, part.components, step):
            components = slice(start, min(start + step, part.components))
            inputs, filled = np.empty((width, components.stop - start, self.batch)), 0
            for table in sums:
                roles, outcomes = table.shape[:2]
                target = inputs[filled : filled + roles * outcomes]
                target.reshape(roles, outcomes, -1, self.batch)[...] = table[:, :, components]
                filled += roles * outcomes
            if not inputs.min(initial=0.0) >= IMPOSSIBLE:
                np.fmax(inputs, IMPOSSIBLE, out=inputs)
            yield components, part.design @ inputs.reshape(width, prod(inputs.shape[1:]))

    def _expected(self, indicators: Any) -> Array:
        """As (indicators, components, batch)."""
        result = np.empty((indicators.shape[0], self.part.components, self.batch))
        for components, probabilities in self.chunks:
            chunk = result[:, components]
            chunk[...] = (indicators @ probabilities).reshape(chunk.shape)
        return result

    def marginals(self) -> Array:
        expected = self._expected(_indicators(self.part.digits, self.part.sizes))
        return expected.swapaxes(0, 1).reshape(-1, self.batch)

    def _of_cells(self, plate: int) -> Array:
        """As (roles, outcomes, components, batch)."""
        return self._expected(self.part.readers[plate]).reshape(*self.part.cells[plate].shape, -1)

    def outcome_probabilities(self, plate: int) -> Array:
        cells = self.part.cells[plate]
        by_outcome = self._of_cells(plate).swapaxes(0, 1).reshape(cells.outcomes, -1, self.batch)
        return by_outcome.take(cells.of_row, axis=1)

    def counts(self, plate: int) -> Array:
        cells = self.part.cells[plate]
        by_cell = self._of_cells(plate).swapaxes(1, 2).reshape(-1, cells.outcomes * self.batch)
        return (cells.adder(self.plates[plate], False).T @ by_cell).reshape(-1, self.batch)

    def draw(self, rng: np.random.Generator, members: Array | None) -> Array:
        members = np.arange(self.batch) if members is None else members
        states = np.empty((self.part.components, len(self.part.sizes), members.size), np.int32)
        for components, probabilities in self.chunks:
            columns = np.arange(0, probabilities.shape[1], self.batch)[:, None] + members
            joint = draw_from_columns(probabilities, columns, rng)
            states[components] = self.part.digits.take(joint, axis=1).swapaxes(0, 1)
        return states.reshape(prod(states.shape[:2]), members.size)


def draw_from_columns(weights: Array, columns: Array, rng: np.random.Generator) -> Array:
    """An index along axis 0 for each listed column, by bisection. Columns may repeat."""
    states, width = weights.shape
    running = np.full((1 << (states - 1).bit_length(), width), np.inf)
    if width < 256:
        np.cumsum(weights, axis=0, out=running[:states])
    else:  # NumPy's cumsum is not vectorised across columns
        running[0] = weights[0]
        for state in range(1, states):
            np.add(running[state - 1], weights[state], out=running[state])
    target = (1 - rng.random(columns.shape)) * running[states - 1].take(columns)
    place, flat, step = columns.astype(np.intp), running.ravel(), len(running) // 2
    while step:
        place += (flat[(step - 1) * width :].take(place) < target) * (step * width)
        step //= 2
    return place // width
