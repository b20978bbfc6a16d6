"""Draws regrouped into batches that spread Python's overhead and still fit in the cache."""

from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from pymc_mbml.algorithms.drawing import Piece
from pymc_mbml.graph import FactorGraph, State

NUMBERS_PER_BATCH = 500_000


def batch_size(graph: FactorGraph, shapes: Iterable[tuple[int, ...]] = ()) -> int:
    """How many points to handle at once, when arrays of these shapes are computed at each."""
    rows = sum(factor.kind.size for factor in graph.factors)
    numbers = rows + graph.space.size + graph.sizes.size + sum(map(prod, shapes))
    return max(1, NUMBERS_PER_BATCH // max(numbers, 1))


def regrouped(pieces: Iterable[Piece], size: int) -> Iterator[Piece]:
    """The same draws in batches of about `size`. An interrupt first lets out those that wait."""
    waiting: list[Piece] = []
    count = 0
    try:
        for chain, draw, state in pieces:
            for first in range(0, state.batch, size):
                members = np.arange(first, min(first + size, state.batch))
                waiting.append((chain[members], draw[members], state.members(members)))
                count += members.size
                if count >= size:
                    ready, waiting, count = waiting, [], 0
                    yield _joined(ready)
    except KeyboardInterrupt:
        if waiting:
            yield _joined(waiting)
        raise
    if waiting:
        yield _joined(waiting)


def _joined(pieces: list[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    chains, draws, states = zip(*pieces, strict=True)
    return np.concatenate(chains), np.concatenate(draws), State.joined(list(states))
