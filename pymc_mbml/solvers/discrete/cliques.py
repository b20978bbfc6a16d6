"""The cliques of a junction tree, from an order in which to sum the elements out."""

from itertools import combinations
from math import prod

import numpy as np
from scipy import sparse

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.discrete.components import starts_of

SMALL_GRAPH = 300
"""Elements that are ordered in Python, by a rule that is slower but gives smaller tables."""


def cliques_of(ports: Array, sizes: Array, limit: float) -> tuple[Array, Array, Array] | None:
    """An order, and for each position the sorted later ones in its clique, as indptr and indices.

    `ports` is (rows, ports). Returns None once it is clear that the tables would pass `limit`.
    """
    pairs = [(np.zeros(0, np.int32),) * 2]
    for first, second in combinations(ports.T, 2):
        both = np.flatnonzero((first >= 0) & (second >= 0))
        pairs += [(first[both], second[both]), (second[both], first[both])]
    ends = tuple(np.concatenate(side) for side in zip(*pairs, strict=True))
    adjacency = sparse.csr_array((np.ones(ends[0].size, bool), ends), shape=(sizes.size,) * 2)
    if sizes.size <= SMALL_GRAPH:
        return _by_least_fill(adjacency, sizes.tolist(), limit)

    from pymc_mbml.solvers.ordering import eliminate

    # A clique of w + 1 elements has over w**2 entries, and over 2**w, unless some have one state.
    width = int(min(np.log2(limit + 1), 64)) + int((sizes == 1).sum())
    found = eliminate(adjacency, limit if sizes.min() > 1 else np.inf, width)
    return (found.order, found.indptr, found.indices) if found else None


def _by_least_fill(
    adjacency: sparse.csr_array, sizes: list[int], limit: float
) -> tuple[Array, Array, Array] | None:
    lists = np.split(adjacency.indices, adjacency.indptr[1:-1])
    near = [set(each.tolist()) for each in lists]

    def price(element: int) -> tuple[float, int]:
        others = near[element]
        table = sizes[element] * prod(sizes[other] for other in others)
        if table > limit:
            return np.inf, table
        return sum(len(others - near[other]) - 1 for other in others), table

    prices = {element: price(element) for element in range(len(sizes))}
    order, total = [], 0
    while prices:
        element = min(prices, key=prices.__getitem__)
        fill, table = prices.pop(element)
        total += table
        if total > limit:
            return None
        order.append(element)
        stale = set(near[element])
        for other in near[element]:
            near[other] |= near[element]
            near[other] -= {element, other}
            if fill:
                stale |= near[other]
        prices.update((other, price(other)) for other in stale)
    position = {element: place for place, element in enumerate(order)}
    later = [sorted(position[other] for other in near[element]) for element in order]
    indices = np.array([place for places in later for place in places], np.int64)
    return np.array(order, np.int64), starts_of(np.array([len(each) for each in later])), indices
