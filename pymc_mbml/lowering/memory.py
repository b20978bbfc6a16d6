"""Keeps what was lowered for a few whole numbers of data, such as the evidence in a network."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.expressions.nodes import Affine, Opaque
from pymc_mbml.graph import Factor
from pymc_mbml.lowering.sources import Data
from pymc_mbml.lowering.symbols import Symbol

MOST_NUMBERS = 8
"""Past this many in one source, the same values are unlikely to come again."""
LARGEST_KEPT = 10_000
"""Numbers in one piece."""
ROOM = 2_000_000
"""Numbers in all the pieces, where each also counts for `OVERHEAD`."""
OVERHEAD = 400


@dataclass
class Piece:
    """The factors of one random variable or Potential, and the symbols they were made from."""

    factors: list[Factor]
    symbols: list[Symbol]
    sources: frozenset[Symbol] = frozenset()  # filled in once data change


class Memory:
    """The pieces of each variable, by the values of the sources that they read."""

    def __init__(self) -> None:
        self._marks: dict[Symbol, Any] = {}  # none for a source that has its first value still
        self._passing: set[Symbol] = set()
        self._pieces: dict[Any, Piece] = {}
        self._filled = 0.0

    def note(self, touched: Data) -> None:
        """Mark the new values of some sources. One that may not come again gets a unique mark."""
        self._passing = set()
        for source, value in touched.items():
            if _may_recur(value):
                self._marks[source] = value.shape, value.tobytes()
            else:
                self._marks[source] = object()
                self._passing.add(source)

    def _key(self, symbol: Symbol, sources: frozenset[Symbol]) -> Any:
        marks = self._marks
        return symbol, frozenset([(source, marks.get(source)) for source in sources])

    def recall(self, symbol: Symbol, sources: frozenset[Symbol]) -> Piece | None:
        return self._pieces.get(self._key(symbol, sources))

    def keep(self, symbol: Symbol, piece: Piece) -> None:
        size = sum(map(_numbers_in, piece.factors))
        if size > LARGEST_KEPT or not self._passing.isdisjoint(piece.sources):
            return
        if self._filled > ROOM:
            self._pieces, self._filled = {}, 0
        self._pieces[self._key(symbol, piece.sources)] = piece
        self._filled += size + OVERHEAD


def _numbers_in(factor: Factor) -> float:
    """Roughly what a factor holds, with all that the solvers derive from it and leave there."""
    numbers: float = factor.kind.size + (factor.scope.outcome_of.size if factor.scope else 0)
    for node in factor.expression.nodes:
        if isinstance(node, Affine):  # the pairs of columns in each row, and a map of all columns
            numbers += np.square(node.counts, dtype=float).sum() + node.matrix.shape[1]
        numbers += np.inf if isinstance(node, Opaque) else node.size
    return numbers


def _may_recur(value: Array | None) -> bool:
    if value is None or value.size > MOST_NUMBERS:
        return False
    kind = value.dtype.kind
    return kind in "biu" or (kind == "f" and all(map(float.is_integer, value.ravel().tolist())))
