"""Keeps what was lowered for a few whole numbers of data, such as the evidence in a network."""

from typing import Any

from pymc_mbml.lowering.evaluator import Symbol
from pymc_mbml.lowering.interpreter import Drawn, Interpreter

MOST_NUMBERS = 4
"""Past this many, the same data are unlikely to come again."""
MOST_VERSIONS = 64
LARGEST_KEPT = 2_000
"""Rows and entries."""


class Memory:
    """The factors of each variable, by the values of the data that they read."""

    def __init__(self) -> None:
        self._sources: dict[Symbol, list[Symbol]] = {}
        self._versions: dict[Symbol, dict[Any, Any]] = {}
        self._refused: set[Symbol] = set()

    def knows(self, symbol: Symbol) -> bool:
        return symbol in self._sources

    def reads_any(self, symbol: Symbol, changed: set[Symbol]) -> bool:
        """A recalled piece leaves no trail in the interpreter, so its data are listed here."""
        return not changed.isdisjoint(self._sources.get(symbol, ()))

    def recall(self, symbol: Symbol, data: dict[Symbol, Any]) -> Any:
        if not self.knows(symbol):
            return None
        return self._versions[symbol].get(_key(self._sources[symbol], data))

    def keep(
        self,
        symbol: Symbol,
        piece: Any,
        symbols: list[Symbol],
        interpreter: Interpreter,
        data: dict[Symbol, Any],
    ) -> None:
        """`symbols` are those that the piece was made from."""
        if symbol in self._refused:
            return
        sources = _data_under(symbols, interpreter, data)
        size = sum(factor.kind.size + factor.expression.size for factor in piece.factors)
        if sources is None or size > LARGEST_KEPT or _key(sources, data) is None:
            self._refused.add(symbol)
            self._sources.pop(symbol, None)
            return
        if sources != self._sources.get(symbol):
            self._sources[symbol], self._versions[symbol] = sources, {}
        if len(self._versions[symbol]) < MOST_VERSIONS:
            self._versions[symbol][_key(sources, data)] = piece


def _key(sources: list[Symbol], data: dict[Symbol, Any]) -> Any:
    values = [data[source] for source in sources]
    if sum(each.size for each in values) > MOST_NUMBERS:
        return None
    if any(each.dtype.kind not in "biu" for each in values):
        return None
    return tuple((each.shape, *each.ravel().tolist()) for each in values)


def _data_under(
    symbols: list[Symbol], interpreter: Interpreter, data: dict[Symbol, Any]
) -> list[Symbol] | None:
    """The data that the symbols read. None if reading them has effects that recall would skip."""
    pending, seen = list(symbols), dict[Symbol, None]()
    while pending:
        each = pending.pop()
        if each in seen:
            continue
        if isinstance(interpreter.known.get(each), Drawn):
            return None
        if each.owner and each.owner.outputs[0] in interpreter.checks:
            return None
        seen[each] = None
        pending += interpreter.needs(each)
    return [each for each in seen if each in data]
