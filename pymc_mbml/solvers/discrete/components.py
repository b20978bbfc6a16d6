"""Connected components of the elements, and the rows that belong to each."""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array, mixed
from pymc_mbml.graph import Scope
from pymc_mbml.solvers.discrete.plates import Rows

SLAB = 2**21
"""Rows whose links are held in memory at once."""


def grouped(labels: Array, count: int) -> tuple[Array, Array]:
    """The stable order of labels below `count`, and where each label's run starts in it."""
    places = np.arange(labels.size + 1, dtype=np.int32)
    parts = np.ones(labels.size, bool), labels.astype(np.int32, copy=False), places
    table = sparse.csc_array(parts, shape=(count, labels.size)).tocsr()  # sorts in linear time
    return table.indices, table.indptr


def starts_of(lengths: Array) -> Array:
    """Where runs of these lengths start when laid end to end, and where the last one stops."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def runs(starts: Array, lengths: Array) -> Array:
    """The ranges with these starts and lengths, end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(lengths.sum())


def compact(indices: Array) -> Any:
    """Increasing indices, as a slice if they have no gaps."""
    if indices.size and indices[-1] - indices[0] == indices.size - 1:
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return indices


class Components:
    """The last component has no elements. It holds the rows that read none."""

    def __init__(self, sizes: Array, scopes: list[Scope]) -> None:
        self.sizes, self.scopes = sizes, scopes
        anchors = [scope.ports.max(axis=0, initial=-1) for scope in scopes]
        links = [np.zeros((2, 0), np.int32)]
        for slab in _links(scopes, anchors):
            links[-1:] = _thinned(links[-1]), slab
        self.count, self.of_element = _connected(np.hstack(links), sizes.size)
        self.of_port = np.append(self.of_element, np.int32(self.count))
        self.of_row = [self.of_port[anchor] for anchor in anchors]
        self.count += 1
        self.order, self.starts = grouped(self.of_element, self.count)
        self.lengths = np.diff(self.starts)
        self.place = np.full(sizes.size + 1, -1, np.int32)
        """Each element's place within its component. Port -1 has the place -1."""
        self.place[self.order] = runs(np.zeros(self.count, int), self.lengths)
        self.row_counts, self.table_sizes = np.zeros((2, self.count))
        for scope, labels in zip(scopes, self.of_row, strict=True):
            rows = np.bincount(labels, minlength=self.count)
            self.row_counts += rows
            self.table_sizes += rows * float(prod(scope.sizes))
        self.log_states = np.bincount(self.of_element, np.log2(sizes), self.count)

    @cached_property
    def is_tree(self) -> Array:
        """Whether each component's factor graph has no loop."""
        edges = np.zeros(self.count)
        for scope, labels in zip(self.scopes, self.of_row, strict=True):
            edges += np.bincount(labels, (scope.ports >= 0).sum(axis=0), self.count)
        return edges < self.lengths + self.row_counts

    def shapes(self) -> Array:
        """A number that is equal for components whose elements have the same sizes in turn."""
        codes = self.sizes.astype(np.uint64) << np.uint64(32) | self.place[:-1].astype(np.uint64)
        running = np.append(np.uint64(0), np.cumsum(mixed(codes)[self.order]))
        return np.diff(running[self.starts])

    def elements_of(self, components: Array) -> Array:
        """The elements of each component in turn."""
        return self.order[runs(self.starts[components], self.lengths[components])]

    def rows_of(self, groups: list[Array]) -> list[Rows]:
        """The rows of each of some disjoint groups of components."""
        group_of = np.full(self.count, len(groups), np.int32)
        for number, components in enumerate(groups):
            group_of[components] = number
        rows: list[Rows] = [{} for _ in range(len(groups) + 1)]
        if len(groups) == 1 and not self.row_counts[group_of > 0].any():
            return [{p: slice(0, s.rows) for p, s in enumerate(self.scopes) if s.rows}]
        for plate, labels in enumerate(self.of_row):
            order, starts = grouped(group_of[labels], len(rows))
            for number in np.flatnonzero(np.diff(starts)).tolist():
                rows[number][plate] = compact(order[starts[number] : starts[number + 1]])
        return rows[:-1]


def _links(scopes: list[Scope], anchors: list[Array]) -> Iterator[Array]:
    """Pairs of elements, as (2, pairs), that connect the ports of each row, a slab at a time."""
    pairs, held = [], 0
    for scope, anchor in zip(scopes, anchors, strict=True):
        for start in range(0, scope.rows if len(scope.sizes) > 1 else 0, SLAB):
            last = anchor[start : start + SLAB]
            for port in scope.ports[:, start : start + SLAB]:
                linked = np.flatnonzero((port >= 0) & (port < last))
                pairs.append(
                    np.stack([port[linked], last[linked]], dtype=np.int32, casting="unsafe")
                )
            held += last.size
            if held >= SLAB:
                yield np.hstack(pairs)
                pairs, held = [], 0
    if held:
        yield np.hstack(pairs)


def _connected(links: Array, nodes: int) -> tuple[int, Array]:
    """The number of components, and that of each node."""
    from scipy.sparse import csgraph

    graph = sparse.csr_array((np.ones(links.shape[1]), tuple(links)), shape=(nodes, nodes))
    return csgraph.connected_components(graph, directed=False)


def _thinned(links: Array) -> Array:
    """Links that connect the same elements, with at most one from each."""
    if not links.size:
        return links
    lowest = links.min()
    nodes = np.arange(lowest, links.max() + 1, dtype=np.int32)
    count, labels = _connected(links - lowest, nodes.size)
    leader = np.empty(count, np.int32)
    leader[labels] = nodes
    pairs = np.stack([nodes, leader[labels]])
    return pairs[:, pairs[0] != pairs[1]]
