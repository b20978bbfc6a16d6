"""The rows of many plates as one list, in the flat arrays that compiled loops read."""

from math import prod

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.graph import Scope
from pymc_mbml.solvers.discrete.components import starts_of
from pymc_mbml.solvers.discrete.plates import Plate, Rows, by_entry, is_by_row, stacked


class Wiring:
    """Row r reads the elements `ports[r]`, numbered within the part, where -1 means none.

    In states s, its outcome is `outcome_of[lookup[r] + s @ strides[plate[r]]]`.
    """

    def __init__(self, scopes: list[Scope], rows: Rows, elements: Array, total: int) -> None:
        self.rows = rows
        number = np.full(total + 1, -1, np.int32)
        number[elements] = np.arange(elements.size)
        own = [scopes[p].ports[:, chosen] for p, chosen in rows.items()]
        counts = [ports.shape[1] for ports in own]
        starts = starts_of(counts).tolist()
        self.spans = {p: slice(*starts[i : i + 2]) for i, p in enumerate(rows)}
        self.outcomes = {p: scopes[p].outcomes for p in rows}
        self.count = starts[-1]
        width = max(map(len, own), default=1)
        self.ports = np.full((self.count, width), -1, np.int32)
        self.strides = np.zeros((len(rows), width), np.int64)
        self.plate = np.repeat(np.arange(len(rows), dtype=np.int32), counts)
        self.lookup = np.empty(self.count, np.int64)
        lookups, filled = [np.zeros(0, np.int32)], 0
        for index, (p, span) in enumerate(self.spans.items()):
            scope = scopes[p]
            for column, port in enumerate(own[index]):
                self.ports[span, column] = number[port]
                self.strides[index, column] = prod(scope.sizes[column + 1 :])
            self.lookup[span] = scope.pattern[rows[p]] * np.int64(prod(scope.sizes)) + filled
            lookups.append(scope.outcome_of.ravel())
            filled += scope.outcome_of.size
        self.outcome_of = np.concatenate(lookups, dtype=np.int32, casting="unsafe")

    def row_outcomes(self) -> Array:
        """The number of outcomes of each row."""
        return np.array(list(self.outcomes.values()), np.int64)[self.plate]

    def values(self, tables: list[Array]) -> Array:
        """The plates' tables end to end, as (batch or 1, entries)."""
        return stacked([by_entry(tables[p]) for p in self.rows] or [np.zeros((0, 1))]).T

    def first_entries(self, plates: list[Plate], tables: list[Array]) -> Array:
        """Where each row's table starts in `values`."""
        first, filled = np.empty(self.count, np.uint32), 0
        for p, span in self.spans.items():
            plate, by_row = plates[p], is_by_row(tables[p])
            kind = np.arange(plate.scope.rows) if by_row else plate.kind
            first[span] = kind[self.rows[p]] * np.int64(plate.scope.outcomes) + filled
            filled += tables[p].size // tables[p].shape[-1]
        return first
