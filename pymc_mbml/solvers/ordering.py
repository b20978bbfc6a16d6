"""A minimum-degree elimination order, with the fill that it causes.

Fill edges are never stored. An eliminated node stands for the clique of its neighbours, which is
its column of the result, and absorbs the cliques that it belonged to. Degrees are kept as lower
bounds and counted only when a node seems the smallest, so a hub is hardly ever visited.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array, Sparse
from pymc_mbml.solvers.compiled import kernel

_DONE, _TOO_COSTLY, _OUT_OF_ROOM = range(3)


@dataclass(frozen=True)
class Elimination:
    """An order of the nodes, and the strictly lower pattern of the Cholesky factor in it.

    `order[p]` is the node at position p. When it is eliminated, its neighbours are at the sorted
    later positions `indices[indptr[p]:indptr[p + 1]]`.
    """

    order: Array
    indptr: Array
    indices: Array


def eliminate(adjacency: Sparse, max_work: float, max_width: int) -> Elimination | None:
    """Order a graph, given as a symmetric matrix with no diagonal.

    Returns None if a column would hold more than `max_width` entries, or if the squares of the
    columns' lengths would sum to more than `max_work`.
    """
    size = adjacency.shape[0]
    if not adjacency.has_canonical_format:
        adjacency = adjacency.copy()
        adjacency.sum_duplicates()
    order, indptr = np.empty(size, np.int64), np.zeros(size + 1, np.int64)
    room = 4 * (adjacency.nnz + size) + 2**22
    status = _OUT_OF_ROOM
    while status == _OUT_OF_ROOM:
        members = np.empty(room, np.uint32)
        status = _minimum_degree(
            adjacency.indptr[:-1].astype(np.int64),
            adjacency.indptr[1:].astype(np.int64),
            adjacency.indices.astype(np.uint32),
            np.full((7, size + 1), -1, np.int32),
            float(max_work),
            int(min(max_width, size)),
            order,
            indptr,
            members,
        )
        room *= 4
    if status == _TOO_COSTLY:
        return None
    position = np.empty(size, np.int64)
    position[order] = np.arange(size)
    later = position[members[: indptr[-1]]]
    pattern = sparse.csr_array((np.ones(later.size, bool), later, indptr), shape=(size, size))
    pattern = pattern.tocsc().tocsr()  # sorts in linear time
    return Elimination(order, indptr, pattern.indices.astype(np.int64, copy=False))


@kernel
def _file(node: int, degree: int, first: Array, links: Array) -> None:
    """Move a node to the front of the list of nodes with this degree; with -1, to no list."""
    filed, following, preceding = 0, 1, 2
    if links[filed, node] >= 0:
        after, before = links[following, node], links[preceding, node]
        links[preceding, after] = before  # the spare last column takes writes to node -1
        if before >= 0:
            links[following, before] = after
        else:
            first[links[filed, node]] = after
    links[filed, node] = degree
    if degree >= 0:
        links[following, node], links[preceding, node] = first[degree], -1
        links[preceding, first[degree]] = node
        first[degree] = node


@kernel
def _minimum_degree(
    starts: Array,
    ends: Array,
    neighbours: Array,
    scratch: Array,
    max_work: float,
    max_width: int,
    order: Array,
    indptr: Array,
    members: Array,
) -> int:
    """Fill `order`, `indptr` and `members`: each column's nodes, unsorted."""
    size = len(order)
    links, bound, first = scratch[:3], scratch[0], scratch[3]
    position, absorber, seen = scratch[4], scratch[5], scratch[6]
    for each in range(size - 1, -1, -1):
        _file(each, ends[each] - starts[each], first, links)
    done, least, visit, work = 0, 0, 0, 0.0
    while done < size:
        while first[least] < 0:
            least += 1
        # The next columns hold at least `least`, `least` - 1, ... entries.
        if least > max_width or work + least * (least + 1.0) * (2 * least + 1) / 6 > max_work:
            return _TOO_COSTLY
        if indptr[done] + size > len(members):
            return _OUT_OF_ROOM

        # List the node's present neighbours as the next column, and shorten its own list.
        node = np.int64(first[least])
        visit += 1
        seen[node] = visit
        top, kept = indptr[done], starts[node]
        for slot in range(starts[node], ends[node]):
            other = np.int64(neighbours[slot])
            while absorber[other] >= 0:
                if absorber[absorber[other]] >= 0:
                    absorber[other] = absorber[absorber[other]]
                other = absorber[other]
            if seen[other] == visit:
                continue
            seen[other] = visit
            neighbours[kept] = other
            kept += 1
            if position[other] < 0:
                members[top] = other
                top += 1
                continue
            for member in members[indptr[position[other]] : indptr[position[other] + 1]]:
                members[np.uint64(top)] = member
                top += seen[member] != visit
                seen[member] = visit
        ends[node] = kept
        degree = top - indptr[done]
        if degree > least:
            _file(node, degree, first, links)
            continue

        _file(node, np.int64(-1), first, links)
        for slot in range(starts[node], kept):
            if position[neighbours[slot]] >= 0:
                absorber[neighbours[slot]] = node
        for slot in range(indptr[done], top):
            other = np.int64(members[slot])
            _file(other, bound[other] - 1, first, links)
        order[done], position[node], indptr[done + 1] = node, done, top
        done += 1
        work += degree * degree
        least = max(least - 1, 0)
    return _DONE
