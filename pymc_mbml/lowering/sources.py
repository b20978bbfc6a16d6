"""Which data each symbol reads, and which of them a change has touched."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from pytensor.graph.basic import Constant
from pytensor.tensor.random.type import RandomGeneratorType

from pymc_mbml.arrays import Array
from pymc_mbml.lowering.equality import same
from pymc_mbml.lowering.initial import is_random
from pymc_mbml.lowering.numpy_forms import index_key
from pymc_mbml.lowering.outline import Outline
from pymc_mbml.lowering.symbols import Symbol, leaf_value, op_name, resolve

Data = dict[Symbol, Any]


class Sources:
    """A source is a shared input, or a fixed part of one, such as `evidence[3]`.

    `kept` are the variables in the graph, and `needs` gives what a symbol is worked out from.
    """

    def __init__(
        self, outline: Outline, kept: list[Symbol], needs: Callable[[Symbol], list[Symbol]]
    ) -> None:
        self._needs, self._all = needs, frozenset(outline.shared)
        self._parts: dict[Symbol, dict[Symbol, Any]] = defaultdict(dict)
        self._under: dict[Symbol, frozenset[Symbol]] = dict.fromkeys(kept, frozenset())
        self._under |= {symbol: frozenset([symbol]) for symbol in self._all}
        for symbol in outline.symbols:
            if symbol.owner and op_name(symbol.owner) == "Subtensor":
                whole, *indices = symbol.owner.inputs
                if whole in self._all and all(isinstance(each, Constant) for each in indices):
                    key = index_key(symbol.owner, [int(leaf_value(each)) for each in indices])
                    self._parts[whole][symbol], self._under[symbol] = key, frozenset([symbol])

    def under(self, symbol: Symbol) -> frozenset[Symbol]:
        if symbol not in self._under:
            resolve([symbol], self._under, self._needs, self._compute)
        return self._under[symbol]

    def under_all(self, symbols: Iterable[Symbol]) -> frozenset[Symbol]:
        return frozenset().union(*map(self.under, symbols))

    def _compute(self, symbol: Symbol) -> None:
        needed = self._needs(symbol)
        # The shape of a random value outside the graph may come from any of the data.
        is_drawn = not needed and (is_random(symbol) or type(symbol.type) is RandomGeneratorType)
        self._under[symbol] = self._all if is_drawn else self.under_all(needed)

    def touched(self, changed: Data, old: Data) -> Data:
        """The new value of each source that has one. None for a part that no longer exists."""
        touched = dict(changed)
        for whole in self._parts.keys() & changed.keys():
            for symbol, key in self._parts[whole].items():
                new, before = _part(changed[whole], key), _part(old[whole], key)
                if new is None or before is None or not same(new, before):
                    touched[symbol] = new
        return touched


def _part(array: Array, key: Any) -> Array | None:
    try:
        return array[key]
    except IndexError:
        return None
