"""Every joint state of many small components of one shape, by matrix products.

Rows of a plate that read the same places of their components in the same way have one *role*. The
tables of a component's rows in one role are added up into a *cell*. One matrix, shared by all the
components, then takes the cells' outcomes to the log weights of the joint states.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import IMPOSSIBLE, Array, Sparse, normalise, renumbered, rows_of
from pymc_mbml.graph import Scope
from pymc_mbml.solvers.discrete.components import Components, compact, grouped
from pymc_mbml.solvers.discrete.drawing import draw_from_columns
from pymc_mbml.solvers.discrete.plates import (
    Plate,
    Rows,
    batch_of,
    by_entry,
    by_outcome,
    counted,
    is_by_row,
)

CHUNK = 2**18
"""Weights that are worked on at once, so that they stay in the processor's cache."""

SMALL_TABLE = 10_000
"""Entries below which the overhead of a sparse product outweighs its speed."""

FEW_OUTCOMES = 6
"""Up to here, counting by a matrix product beats counting row by row."""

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

    @cached_property
    def _grouped(self) -> tuple[Array, Array]:
        return grouped(self.of_row, len(self.outcome) * self.components)

    @cached_property
    def _places(self) -> Array:
        """Where each outcome of each row lies among those of the cells."""
        cells = len(self.outcome) * self.components
        return (np.arange(self.outcomes)[:, None] * cells + self.of_row).ravel()

    @cached_property
    def _in_order(self) -> bool:
        return np.array_equal(self.of_row, np.arange(len(self.outcome) * self.components))

    def is_direct(self, plate: Plate, by_row: bool) -> bool:
        """Whether the table holds the cells as they are, or one kind for them all."""
        if self.of_row.size != plate.scope.rows or not self._in_order:
            return False
        if "in order" not in plate.derived:
            same = plate.kinds == plate.kind.size and (plate.kind[1:] > plate.kind[:-1]).all()
            plate.derived["in order"] = bool(same or plate.kinds == 1)
        return by_row or plate.derived["in order"]

    def _row_numbers(self, plate: Plate) -> Array:
        return np.arange(plate.scope.rows)[self.rows] if isinstance(self.rows, slice) else self.rows

    def adder(self, plate: Plate, by_row: bool) -> Sparse:
        """The matrix that adds a table's kinds, or its rows, into the cells."""
        if (self, by_row) not in plate.derived:
            order, starts = self._grouped
            columns = (self._row_numbers(plate) if by_row else plate.kind[self.rows]).astype(
                np.int32
            )[order]
            shape = len(starts) - 1, plate.scope.rows if by_row else plate.kinds
            plate.derived[self, by_row] = sparse.csr_array(
                (np.ones(order.size), columns, starts), shape=shape
            )
        return plate.derived[self, by_row]

    def tables(self, plate: Plate, table: Array) -> Array:
        """As (outcomes, roles, components, batch)."""
        if is_by_row(table) and table.size < SMALL_TABLE and table.shape[-1] == 1:
            count = self.outcomes * len(self.outcome) * self.components
            sums = np.bincount(
                self._places, table.take(self._row_numbers(plate), axis=1).ravel(), count
            )
        elif self.is_direct(plate, is_by_row(table)):
            shape = self.outcomes, self.of_row.size, table.shape[-1]
            sums = np.broadcast_to(by_outcome(plate, table), shape)
        else:
            sums = _times(self.adder(plate, is_by_row(table)), by_outcome(plate, table))
        return sums.reshape(self.outcomes, -1, self.components, table.shape[-1])

    def counts(self, plate: Plate, chances: Array) -> Array:
        """The rows in each entry as (entries, batch), from chances (outcomes, cells, batch)."""
        if self.is_direct(plate, False):
            return np.ones(chances.shape[1]) @ chances if plate.kinds == 1 else by_entry(chances)
        if (self, "spreader") not in plate.derived:
            plate.derived[self, "spreader"] = self.adder(plate, False).T
        return by_entry(_times(plate.derived[self, "spreader"], chances))


def _times(matrix: Sparse, table: Array) -> Array:
    """A sparse matrix applied along the middle axis of (outcomes, columns, batch)."""
    outcomes, columns, batch = table.shape
    if matrix.nnz < 4_000 or outcomes > 8:
        product = matrix @ table.swapaxes(0, 1).reshape(columns, -1)
        return product.reshape(-1, outcomes, batch).swapaxes(0, 1)
    result = np.empty((outcomes, matrix.shape[0], batch))
    for outcome, values in enumerate(table):  # transposing a short axis would cost more
        result[outcome] = matrix @ values
    return result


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
        self.readers = {
            p: _indicators(c.outcome, c.outcomes)
            for p, c in cells.items()
            if c.outcomes != self.states or not np.array_equal(c.outcome, [np.arange(self.states)])
        }
        """The plates left out have one role, whose outcomes are the joint states themselves."""
        blocks = [np.zeros((0, self.states)), *self.readers.values()]
        is_dense = all(isinstance(block, np.ndarray) for block in blocks)
        self.design = (
            np.vstack(blocks)
            if is_dense
            else sparse.vstack([sparse.csc_array(b) for b in blocks], "csc")
        ).T
        """As (joint states, the outcomes and roles of each plate in turn)."""
        read = sum(each.of_row.size * each.outcomes for each in cells.values())
        roles = sum(len(each.outcome) for each in cells.values())
        self.cost = read + self.components * self.states * (4 + roles / 16)

    @cached_property
    def digit_readers(self) -> Any:
        return _indicators(self.digits, max(self.sizes, default=1))

    def solve(self, plates: list[Plate], tables: list[Array], batch: int) -> "Enumerated":
        return Enumerated(self, plates, tables, batch)

    def log_weights(
        self, plates: list[Plate], tables: list[Array], batch: int, keep: bool
    ) -> Iterator[tuple[slice, Array]]:
        """Chunks of components, with the log weights (states, components * batch) of each.

        Unless they are to be kept, each chunk overwrites the one before.
        """
        width = self.design.shape[1]
        sums = {p: cells.tables(plates[p], tables[p]) for p, cells in self.cells.items()}
        read = [sums.pop(p) for p in self.readers]
        step = min(max(1, CHUNK // (max(self.states, width) * batch)), self.components)
        store = np.empty(self.states * batch * (self.components if keep else step))
        for start in range(0, self.components, step):
            chunk = slice(start, min(start + step, self.components))
            columns = (chunk.stop - start) * batch
            weights = store[: self.states * columns].reshape(self.states, columns)
            store = store[weights.size :] if keep else store
            if read:
                _multiply(self.design, _gathered(read, chunk, width, batch), weights)
            else:
                weights[...] = 0
            if sums:
                with np.errstate(invalid="ignore"):
                    for table in sums.values():
                        weights.reshape(self.states, -1, batch)[...] += table[:, 0, chunk]
                _floor(weights)
            yield chunk, weights

    def draw(
        self,
        chunks: Iterable[tuple[slice, Array]],
        batch: int,
        members: Array,
        rng: np.random.Generator,
    ) -> Array:
        """States (elements, members), from chunks of weights."""
        states = np.empty((self.components, len(self.sizes), members.size), np.int32)
        each_once = np.array_equal(members, np.arange(batch))
        for chunk, weights in chunks:
            firsts = np.arange(0, weights.shape[1], batch)[:, None]
            joint = draw_from_columns(weights, None if each_once else firsts + members, rng)
            joint = joint.reshape(firsts.size, members.size)
            if len(self.sizes) == 1:
                states[chunk, 0] = joint
            else:
                states[chunk] = self.digits.take(joint, axis=1).swapaxes(0, 1)
        return states.reshape(prod(states.shape[:2]), members.size)

    def sweep(
        self, plates: list[Plate], tables: list[Array], states: Array, rng: np.random.Generator
    ) -> Array:
        def chunks() -> Iterator[tuple[slice, Array]]:
            for chunk, weights in self.log_weights(plates, tables, batch, keep=False):
                normalise(weights)
                yield chunk, weights

        batch = batch_of([tables[p] for p in self.rows])
        return self.draw(chunks(), batch, np.arange(states.shape[1]) % batch, rng)

    def counts_at(self, plates: list[Plate], states: Array) -> dict[int, Array]:
        """The number of the part's rows in each entry of its plates, as (entries, batch)."""
        batch, counts = states.shape[1], {}
        own = states[self.elements].reshape(self.components, len(self.sizes), batch)
        joint = np.zeros((self.components, batch), np.intp)
        for place, size in enumerate(self.sizes):
            joint *= size
            joint += own[:, place]
        for number, cells in self.cells.items():
            outcome = cells.outcome.take(joint, axis=1).reshape(-1, batch)
            if cells.outcomes > FEW_OUTCOMES:
                of_rows = outcome.take(cells.of_row, axis=0)
                counts[number] = counted(plates[number], cells.rows, of_rows)
            else:
                every = np.arange(cells.outcomes, dtype=outcome.dtype)[:, None, None]
                counts[number] = cells.counts(plates[number], (outcome == every).astype(float))
        return counts


def _gathered(tables: list[Array], chunk: slice, width: int, batch: int) -> Array:
    """The cells of some components, as (outcomes and roles of each plate, components * batch)."""
    inputs, filled = np.empty((width, (chunk.stop - chunk.start) * batch)), 0
    for table in tables:
        outcomes, roles = table.shape[:2]
        target = inputs[filled : filled + outcomes * roles]
        target.reshape(outcomes, roles, -1, batch)[...] = table[:, :, chunk]
        filled += outcomes * roles
    return _floor(inputs)


def _floor(logs: Array) -> Array:
    return logs if logs.min(initial=0.0) >= IMPOSSIBLE else np.fmax(logs, IMPOSSIBLE, out=logs)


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
        joint = np.zeros((examples.size, prod(sizes)), np.int32)
        for port, size in zip(scope.ports[:, own][:, examples], scope.sizes, strict=True):
            joint = joint * size + digits[components.place[port]]
        outcome = scope.outcome_of[scope.pattern[own][examples, None], joint]
        outcome = outcome.astype(np.uint8 if scope.outcomes <= 256 else np.int32)
        cell = role.astype(np.int32) * np.int32(chosen.size) + number[components.of_row[plate][own]]
        cells[plate] = Cells(own, cell, outcome, scope.outcomes, chosen.size)
    return Enumeration(elements, sizes, rows, cells)


def _roles(scope: Scope, rows: Any, place: Array, places: int) -> tuple[Array, Array]:
    """One row of each role, and the role of every row."""
    codes, bound = scope.pattern[rows].astype(np.int64), len(scope.outcome_of)
    for port in scope.ports[:, rows]:
        if bound > 2**40:
            distinct, codes = renumbered(codes, bound)
            bound = distinct.size
        codes *= places + 1
        codes += place.take(port) + 1
        bound *= places + 1
    distinct, role = renumbered(codes, bound)
    examples = np.empty(distinct.size, int)
    examples[role] = np.arange(role.size)
    return examples, role


def _digits(sizes: tuple[int, ...]) -> Array:
    """The state of each place in each joint state, as (places, joint states)."""
    return np.indices(sizes, np.int32).reshape(len(sizes), prod(sizes))


def _indicators(values: Array, bound: int) -> Any:
    """Whether each of the (lines, states) values is 0, 1, ..., as (bound * lines, states).

    The matrix is dense where BLAS is faster in spite of the zeros.
    """
    lines, states = values.shape
    ones = values * np.intp(lines) + np.arange(lines)[:, None]
    if bound > 16 or bound * lines * states > 2**22:
        return rows_of(1.0, ones.T, bound * lines).T
    matrix = np.zeros((bound * lines, states))
    matrix[ones, np.arange(states)] = 1
    return matrix


def _multiply(indicators: Any, values: Array, out: Array) -> None:
    if isinstance(indicators, np.ndarray):
        np.matmul(indicators, values, out=out)
    else:
        out[...] = indicators @ values


class Enumerated:
    """The probability of every joint state, in chunks of shape (states, components * batch)."""

    converged = True

    def __init__(self, part: Enumeration, plates: list[Plate], tables: list[Array], batch: int):
        self.part, self.plates, self.batch = part, plates, batch
        self.log_normaliser: Array = 0.0
        self.chunks = []
        for components, weights in part.log_weights(plates, tables, batch, keep=True):
            self.chunks.append((components, weights))
            self.log_normaliser += normalise(weights).reshape(-1, batch).sum(axis=0)

    def _expected(self, indicators: Any, bound: int) -> Array:
        """As (bound, lines * components, batch). No indicators stand for the identity."""
        if indicators is None:
            pieces = [probabilities for _, probabilities in self.chunks]
            return (np.hstack(pieces) if pieces[1:] else pieces[0]).reshape(bound, -1, self.batch)
        if len(self.chunks) == 1:
            return (indicators @ self.chunks[0][1]).reshape(bound, -1, self.batch)
        result = np.empty((indicators.shape[0], self.part.components * self.batch))
        for components, probabilities in self.chunks:
            chunk = result[:, components.start * self.batch : components.stop * self.batch]
            _multiply(indicators, probabilities, chunk)
        return result.reshape(bound, -1, self.batch)

    def marginals(self) -> Array:
        part, bound = self.part, max(self.part.sizes, default=1)
        expected = self._expected(part.digit_readers, bound)
        padded = expected.reshape(bound, len(part.sizes), part.components, self.batch)
        by_place = padded.transpose(2, 1, 0, 3)
        if len(set(part.sizes)) > 1:
            by_place = by_place[:, np.arange(bound) < np.array(part.sizes)[:, None]]
        return by_place.reshape(-1, self.batch)

    def _of_cells(self, plate: int) -> Array:
        return self._expected(self.part.readers.get(plate), self.part.cells[plate].outcomes)

    def outcome_probabilities(self, plate: int) -> Array:
        cells = self.part.cells[plate]
        return self._of_cells(plate).take(cells.of_row, axis=1)

    def counts(self, plate: int) -> Array:
        return self.part.cells[plate].counts(self.plates[plate], self._of_cells(plate))

    def draw(self, rng: np.random.Generator, members: Array | None) -> Array:
        members = np.arange(self.batch) if members is None else members
        return self.part.draw(self.chunks, self.batch, members, rng)
