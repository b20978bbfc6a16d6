"""Exact sums over components of bounded treewidth, with one clique for each element.

Cliques' tables are never stored, only their messages. Products are taken as they are, which is
fast, and all over again in logs if one comes near underflow.
"""

from functools import cached_property

import numpy as np

from pymc_mbml import limits
from pymc_mbml.arrays import IMPOSSIBLE, Array, is_impossible
from pymc_mbml.solvers.discrete import tree_loops
from pymc_mbml.solvers.discrete.cliques import cliques_of
from pymc_mbml.solvers.discrete.components import compact, grouped, starts_of
from pymc_mbml.solvers.discrete.plates import Plate, batch_of, is_by_row, summed_by_kind
from pymc_mbml.solvers.discrete.wiring import Wiring

DRAW_CHUNK = 2**22
"""Random numbers that are held at once."""


class JunctionTree:
    """The arrays are described in `tree_loops`. Build one with `junction_tree`."""

    exact = True

    def __init__(
        self, elements: Array, sizes: Array, wiring: Wiring, cliques: tuple[Array, Array, Array]
    ) -> None:
        self.elements, self.rows, self.wiring = compact(elements), wiring.rows, wiring
        order, self.indptr, self.indices = cliques
        self.sizes = sizes[order].astype(np.uint32)
        self.position = np.full(order.size + 1, -1, np.int32)
        self.position[order] = np.arange(order.size)
        logs = np.append(0, np.cumsum(np.log2(self.sizes)[self.indices]))
        self.heights = np.rint(np.exp2(np.minimum(np.diff(logs[self.indptr]), 62)))
        self.tables = self.heights * self.sizes
        self.marginal_order = starts_of(sizes)[order]

    def lay_out(self, room: int) -> bool:
        """Give each row and message to a clique. Returns False if the maps exceed `room`."""
        wiring, count, widths = self.wiring, self.sizes.size, np.diff(self.indptr)
        ports = self.position[wiring.ports]
        earliest, latest = np.full(wiring.count, count, np.uint32), np.zeros(wiring.count, np.int32)
        for port in ports.T:
            np.minimum(earliest, port.view(np.uint32), out=earliest)  # -1 becomes the largest
            np.maximum(latest, port, out=latest)
        parents = np.where(widths > 0, np.append(self.indices, 0)[self.indptr[:-1]], count)
        groups = [2 * earliest + (latest > earliest), 2 * parents + (widths > 1)]
        terms, bounds = grouped(np.concatenate(groups, dtype=np.int32), 2 * count + 1)
        # The roots' messages come last. No clique has them, but a root may look one term ahead.
        self.terms, self.bounds = terms, bounds[:-1].astype(np.uint32)
        per_group = np.diff(bounds[:-1])
        lengths = per_group[::2] @ self.sizes.astype(float) + per_group[1::2] @ self.tables
        self.cost = float(lengths + 3 * self.tables.sum())
        self.draw_cost = float((per_group[::2] + per_group[1::2] + 2.0) @ self.sizes)
        self.largest, self.most_states = int(self.tables.max()), int(self.sizes.max())

        self.message_starts = (1 + starts_of(self.heights.astype(int))).astype(np.uint32)
        self.root_messages = self.message_starts[:-1][widths == 0]
        self.messages_end = int(self.message_starts[-1])
        self.marginals_end = self.messages_end + int(self.sizes.sum())
        self.marginal_starts = (self.messages_end + self.marginal_order).astype(np.uint32)
        self.message_targets = self.by_term(np.zeros(wiring.count, np.uint32))

        signature = 2 * int(widths.max()) + 5
        maps = np.empty(int(min(lengths, room)), np.uint32)
        self.map_starts = np.zeros(self.terms.size, np.uint32)
        used = tree_loops.lay_out_maps.sized(lengths + 20 * self.terms.size)(
            self.sizes.astype(np.int64),
            self.indptr,
            self.indices,
            self.bounds,
            self.terms,
            ports,
            wiring.plate,
            wiring.strides,
            wiring.lookup,
            wiring.outcome_of,
            np.zeros((2, max(count + 1, signature)), np.int64),
            np.full((1024, signature), -2, np.int64),
            self.map_starts,
            maps,
        )
        self.maps = maps[: max(used, 0)].copy()
        return used >= 0

    def by_term(self, row_starts: Array) -> Array:
        """Where each term starts, given where the rows do."""
        return np.concatenate([row_starts, self.message_starts[:-1]]).take(self.terms)

    def sources(self, plates: list[Plate], tables: list[Array]) -> Array:
        """Where each term's values start. The tables follow the messages and the marginals."""
        key = self, *(is_by_row(tables[p]) for p in self.rows)
        kept = plates[0].derived if plates else {}  # all plates are replaced together
        if key not in kept:
            first = self.wiring.first_entries(plates, tables)
            kept[key] = self.by_term(first + np.uint32(self.marginals_end))
        return kept[key]

    def solve(self, plates: list[Plate], tables: list[Array], batch: int) -> "Calibrated":
        return Calibrated(self, plates, tables, batch)

    def sweep(
        self, plates: list[Plate], tables: list[Array], states: Array, rng: np.random.Generator
    ) -> Array:
        batch = batch_of([tables[p] for p in self.rows])
        return self.solve(plates, tables, batch).draw(rng, np.arange(states.shape[1]) % batch)


def junction_tree(
    elements: Array, sizes: Array, wiring: Wiring, is_forest: bool
) -> JunctionTree | None:
    """None if the tables are too large. A forest has no limit: its cliques are its rows."""
    limit = np.inf if is_forest else limits.JUNCTION_TREE_TABLE
    cliques = cliques_of(wiring.ports, sizes, limit)
    if cliques is None:
        return None
    tree = JunctionTree(elements, sizes, wiring, cliques)
    fits = tree.tables.sum() <= limit and tree.lay_out(limits.JUNCTION_TREE_MAPS)
    return tree if fits else None


class Calibrated:
    """The upward messages, from which everything else takes one pass down."""

    converged = True

    def __init__(self, tree: JunctionTree, plates: list[Plate], tables: list[Array], batch: int):
        self.tree, self.plates, self.batch = tree, plates, batch
        self.by_row = {p for p in tree.rows if is_by_row(tables[p])}
        self.lengths = {p: tables[p].size // tables[p].shape[-1] for p in tree.rows}
        self.sources = tree.sources(plates, tables)
        logs = tree.wiring.values(tables)
        zeros = is_impossible(logs)
        self.values = np.empty((batch, tree.marginals_end + logs.shape[1]))
        self.scales = np.empty((batch, tree.sizes.size))
        entries = self.values[:, tree.marginals_end :]
        self.top = np.fmax.reduce(logs, axis=1, initial=IMPOSSIBLE)
        np.subtract(logs, self.top[:, None], out=entries)
        np.exp(np.maximum(entries, -690.0, out=entries), out=entries)  # stays above zero
        np.copyto(entries, 0.0, where=zeros)
        self.in_logs = False
        if not self._upward():
            self.in_logs, entries[...] = True, np.where(zeros, -np.inf, logs)
            self._upward()

    def _arguments(self) -> tuple:
        """What every pass over the tree takes first."""
        tree = self.tree
        terms = tree.sizes, tree.bounds, tree.map_starts, tree.maps
        places = tree.message_starts, tree.marginal_starts, self.sources
        return *terms, *places, self.values, self.scales, self.in_logs

    def _upward(self) -> bool:
        loop = tree_loops.pass_upward.sized(self.tree.cost * self.batch)
        return loop(*self._arguments(), np.empty(self.tree.most_states))

    @cached_property
    def log_normaliser(self) -> Array:
        if self.in_logs:
            return self.scales.sum(axis=1)
        with np.errstate(divide="ignore"):
            return np.log(self.scales).sum(axis=1) + self.top * self.tree.wiring.count

    def _downward(self, targets: Array, length: int) -> Array:
        """The `length` probabilities that rows with these targets add up, as (length, batch)."""
        tree = self.tree
        expected = np.zeros((self.batch, tree.marginals_end + length))
        expected[:, tree.root_messages] = 1
        loop = tree_loops.pass_downward.sized(tree.cost * self.batch)
        loop(*self._arguments(), targets, expected, np.empty(tree.most_states))
        self._marginals = expected[:, tree.messages_end : tree.marginals_end].T
        return expected[:, tree.marginals_end :].T

    def marginals(self) -> Array:
        if not hasattr(self, "_marginals"):
            self._downward(self.tree.message_targets, 0)
        return self._marginals

    @cached_property
    def _by_entry(self) -> dict[int, Array]:
        """The expected use of each entry of the tables, as they were given."""
        return self._split(self.sources, self.lengths)

    @cached_property
    def _by_row(self) -> dict[int, Array]:
        tree, wiring = self.tree, self.tree.wiring
        starts = (starts_of(wiring.row_outcomes())[:-1] + tree.marginals_end).astype(np.uint32)
        lengths = {p: (s.stop - s.start) * wiring.outcomes[p] for p, s in wiring.spans.items()}
        return self._split(tree.by_term(starts), lengths)

    def _split(self, targets: Array, lengths: dict[int, int]) -> dict[int, Array]:
        expected, pieces = self._downward(targets, sum(lengths.values())), {}
        for plate, length in lengths.items():
            pieces[plate], expected = expected[:length], expected[length:]
        return pieces

    def outcome_probabilities(self, plate: int) -> Array:
        shape = -1, self.tree.wiring.outcomes[plate], self.batch
        if plate in self.by_row:
            return self._by_entry[plate].reshape(shape)[self.tree.rows[plate]].swapaxes(0, 1)
        return self._by_row[plate].reshape(shape).swapaxes(0, 1)

    def counts(self, plate: int) -> Array:
        if plate not in self.by_row:
            return self._by_entry[plate]
        probabilities = self.outcome_probabilities(plate)
        return summed_by_kind(self.plates[plate], self.tree.rows[plate], probabilities)

    def draw(self, rng: np.random.Generator, members: Array | None) -> Array:
        tree = self.tree
        members = np.arange(self.batch) if members is None else members
        step = max(1, DRAW_CHUNK // max(tree.sizes.size, tree.most_states))
        drawn = np.empty((tree.sizes.size, members.size), np.int32)
        for start in range(0, members.size, step):
            chunk = members[start : start + step].astype(np.uint32)
            states = np.empty((tree.sizes.size, chunk.size), np.int32)
            loop = tree_loops.draw_downward.sized(tree.draw_cost * (8 + chunk.size / 50))
            is_interpreted = loop is tree_loops.draw_downward.interpreted
            with np.errstate(all="ignore"):  # members of probability zero
                loop(
                    *self._arguments(),
                    tree.indptr,
                    tree.indices,
                    chunk,
                    [slice(None)] if is_interpreted else np.arange(chunk.size, dtype=np.uint32),
                    rng.random(states.shape),
                    np.empty((tree.most_states, chunk.size)),
                    states,
                )
            drawn[:, start : start + step] = states.take(tree.position[:-1], axis=0)
        return drawn
