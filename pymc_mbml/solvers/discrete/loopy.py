"""Loopy belief propagation and Gibbs sweeps, for components too tangled to sum exactly."""

import numpy as np

from pymc_mbml.arrays import Array, is_impossible
from pymc_mbml.solvers.discrete import loopy_loops
from pymc_mbml.solvers.discrete.components import compact, grouped, starts_of
from pymc_mbml.solvers.discrete.drawing import draw_from_columns
from pymc_mbml.solvers.discrete.plates import Plate, summed_by_kind
from pymc_mbml.solvers.discrete.wiring import Wiring

TOLERANCE = 1e-7
"""The disagreement between a row and an element, in probability, at which propagation stops."""

MOST_PASSES = 500
PATIENCE = 8
"""Passes without progress after which the step is shortened."""

SHORTEST_STEP = 0.1
BLOCK_STATES = 256
"""Joint states of a row's elements up to which a Gibbs sweep may draw them together."""


class Loopy:
    exact = False

    def __init__(self, elements: Array, sizes: Array, wiring: Wiring) -> None:
        self.elements, self.rows, self.wiring = compact(elements), wiring.rows, wiring
        self.sizes, self.starts = np.append(sizes, 1).astype(np.int64), starts_of(sizes)
        port_sizes = self.sizes[wiring.ports]
        self.row_states = port_sizes.prod(axis=1)
        self.message_starts = starts_of(np.where(wiring.ports >= 0, port_sizes, 0).sum(axis=1))
        readers = np.where(wiring.ports >= 0, wiring.ports, sizes.size).ravel()
        places, row_starts = grouped(readers, sizes.size + 1)
        self.row_starts = row_starts[:-1]
        self.rows_reading = places[: row_starts[-2]] // wiring.ports.shape[1]
        self.pass_cost = float(self.row_states.sum() * 4 + self.message_starts[-1] * 2)
        self.cost = 30 * self.pass_cost

    def arguments(self, plates: list[Plate], tables: list[Array]) -> tuple[tuple, Array]:
        """The rows as the loops take them, and the tables as (batch or 1, entries)."""
        wiring, logs = self.wiring, self.wiring.values(tables)
        first = wiring.first_entries(plates, tables)
        rows = wiring.ports, wiring.plate, wiring.strides, wiring.lookup, wiring.outcome_of, first
        return rows, np.ascontiguousarray(np.where(is_impossible(logs), -np.inf, logs))

    def solve(self, plates: list[Plate], tables: list[Array], batch: int) -> "Propagated":
        return Propagated(self, plates, tables, batch)

    def sweep(
        self, plates: list[Plate], tables: list[Array], states: Array, rng: np.random.Generator
    ) -> Array:
        """Draw each element given the rest, then the elements of each row whose table has zeros.

        A constraint can pin every element of a row while leaving them free to move together.
        """
        rows, values = self.arguments(plates, tables)
        count, batch = self.starts.size - 1, states.shape[1]
        own = np.zeros((batch, count + 1), np.int64)
        own[:, :-1] = states[self.elements].T
        singles = np.arange(count, dtype=np.int32)[:, None]
        for blocks in singles, self._constraints(values, rows[-1]):
            if not len(blocks):
                continue
            loopy_loops.redraw_blocks.sized(self.pass_cost * batch * blocks.shape[1] ** 2)(
                self.sizes,
                *rows,
                values,
                self.row_starts,
                self.rows_reading,
                blocks,
                rng.random((batch, len(blocks))),
                own,
                np.empty(max(BLOCK_STATES, self.sizes.max())),
                np.zeros(self.wiring.count, np.int64),
            )
        return own[:, :-1].T

    def _constraints(self, values: Array, first: Array) -> Array:
        """The ports of the small rows of several elements that have a zero in their table."""
        wiring, zeros = self.wiring, starts_of(np.isinf(values).any(axis=0))
        if not zeros[-1]:
            return wiring.ports[:0]
        has_zero = zeros[first + wiring.row_outcomes()] > zeros[first]
        is_joint = (wiring.ports >= 0).sum(axis=1) > 1
        return wiring.ports[has_zero & is_joint & (self.row_states <= BLOCK_STATES)]


class Propagated:
    """A fixed point of belief propagation. Its log normaliser is the Bethe approximation."""

    def __init__(self, part: Loopy, plates: list[Plate], tables: list[Array], batch: int) -> None:
        self.part, self.plates, self.batch = part, plates, batch
        self.outcome_starts = starts_of(part.wiring.row_outcomes())
        self.probabilities = np.zeros((batch, self.outcome_starts[-1]))
        self.beliefs = np.zeros((batch, part.starts[-1]))
        self.converged = True
        rows, values = part.arguments(plates, tables)
        members = [self._settle(rows, values[m % len(values)], m) for m in range(batch)]
        self.log_normaliser = np.array(members)

    def _settle(self, rows: tuple, values: Array, member: int) -> float:
        """Propagate for one member of the batch, and return its log normaliser."""
        part = self.part
        messages, totals = np.zeros(part.message_starts[-1]), np.zeros(part.starts[-1])
        largest = int(part.row_states.max(initial=1))
        scratch = np.empty(largest, np.int64), np.empty((3, largest))

        def update(step: float, backward: bool) -> tuple[float, float]:
            outputs = self.outcome_starts, self.probabilities[member]
            state = part.message_starts, messages, totals
            loop = loopy_loops.update_rows.sized(part.pass_cost)
            return loop(part.starts, *rows, values, *state, step, backward, *outputs, *scratch)

        step, best, waited = 1.0, np.inf, 0
        for number in range(MOST_PASSES):
            residual, _ = update(step, backward=number % 2 == 1)
            if residual < TOLERANCE:
                break
            best, waited = (residual, 0) if residual < 0.9 * best else (best, waited + 1)
            if waited == PATIENCE:
                step, best, waited = max(0.7 * step, SHORTEST_STEP), residual, 0
        else:
            self.converged = False
        _, of_rows = update(0.0, backward=False)

        starts, sizes = part.starts[:-1], part.sizes[:-1]
        tops = np.maximum.reduceat(totals, starts)
        weights = np.exp(totals - np.repeat(tops, sizes))
        masses = np.add.reduceat(weights, starts)
        self.beliefs[member] = weights / np.repeat(masses, sizes)
        return float(of_rows - (np.diff(part.row_starts) - 1) @ (tops + np.log(masses)))

    def marginals(self) -> Array:
        return self.beliefs.T

    def outcome_probabilities(self, plate: int) -> Array:
        span = self.part.wiring.spans[plate]
        own = self.probabilities[
            :, self.outcome_starts[span.start] : self.outcome_starts[span.stop]
        ]
        return own.reshape(self.batch, span.stop - span.start, -1).T

    def counts(self, plate: int) -> Array:
        probabilities = self.outcome_probabilities(plate)
        return summed_by_kind(self.plates[plate], self.part.rows[plate], probabilities)

    def draw(self, rng: np.random.Generator, members: Array | None) -> Array:
        """Draws from the product of the marginals."""
        members = np.arange(self.batch) if members is None else members
        sizes = self.part.sizes[:-1]
        states = np.empty((sizes.size, members.size), np.int32)
        for size in np.unique(sizes):
            elements = np.flatnonzero(sizes == size)
            weights = self.beliefs.T[self.part.starts[elements] + np.arange(size)[:, None]]
            columns = np.arange(elements.size)[:, None] * self.batch + members
            states[elements] = draw_from_columns(weights.reshape(size, -1), columns, rng)
        return states
