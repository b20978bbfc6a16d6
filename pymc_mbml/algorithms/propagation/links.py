"""Which continuous units the rows of a gated factor reach, and in which of their outcomes."""

from dataclasses import dataclass

import numpy as np

from pymc_mbml import limits
from pymc_mbml.arrays import Array, summed_by
from pymc_mbml.errors import UnsupportedModelError, quoted
from pymc_mbml.graph import Factor

CHUNK = 16_384
"""Links that are updated together, so that their arrays stay in the processor's cache."""
MANY_USES = 2_000_000
"""From here indices are held in half the memory, though that slows a sweep by a tenth."""


def _expanded(kind_of: Array, factor: Factor) -> tuple[Array, Array]:
    """Repeat things that are sorted by kind for each row of their kind.

    Returns the row and the thing of each repeat.
    """
    count = np.bincount(kind_of, minlength=factor.kinds)
    per_row = count[factor.kind]
    if per_row.sum() > limits.EP_MESSAGES / 4:
        raise UnsupportedModelError(
            f"{quoted(factor.names)} has too many rows for expectation propagation to keep a "
            'message for each. Use method="vmp", or split the data with mb.infer_shards.'
        )
    offset = (np.cumsum(per_row) - per_row) - (np.cumsum(count) - count)[factor.kind]
    row = np.repeat(np.arange(per_row.size), per_row)
    return row, np.arange(row.size) - offset[row]


@dataclass
class Chunk:
    """Some links with all their uses. `link` is None where each link has one use."""

    links: slice
    uses: slice
    link: Array | None

    def at_uses(self, values: Array) -> Array:
        return values if self.link is None else values.take(self.link, axis=-1)

    def by_link(self, values: Array) -> Array:
        count = self.links.stop - self.links.start
        return values if self.link is None else summed_by(self.link, values, count)


class Links:
    """An item is an entry of the factor that reads a unit. A link joins a row to a unit, and has
    one message. A use is a link in one outcome.

    `item` and `slot` give each use's item and its place in a table (outcomes, rows). `leader` gives
    an item of each link.
    """

    def __init__(self, factor: Factor, entries: Array, units: Array) -> None:
        kind, outcome = np.divmod(entries, factor.outcomes)
        codes = kind * (int(units.max()) + 1) + units
        order = np.argsort(codes, kind="stable")
        starts = np.diff(codes[order], prepend=-1) != 0
        row, place = _expanded(kind[order], factor)
        self.size = factor.outcomes * factor.kind.size
        narrow = row.size >= MANY_USES and max(self.size, units.max()) < 2**31
        self.index_type = np.int32 if narrow else np.intp
        self.item = order.astype(self.index_type).take(place)
        self.slot = (outcome[order] * factor.kind.size).astype(self.index_type).take(place)
        self.slot += row
        self.link, self.leader = None, self.item
        if not starts.all():
            self.link, self.leader = np.cumsum(starts[place]) - 1, self.item[starts[place]]
        self._chunks = [self._chunk(start) for start in range(0, self.leader.size, CHUNK)]

    def chunks(self) -> list[Chunk]:
        return self._chunks

    def _chunk(self, start: int) -> Chunk:
        links = slice(start, min(start + CHUNK, self.leader.size))
        if self.link is None:
            return Chunk(links, links, None)
        uses = slice(*np.searchsorted(self.link, [links.start, links.stop]))
        return Chunk(links, uses, self.link[uses] - start)

    def add_to(self, table: Array, uses: slice, values: Array) -> None:
        np.add.at(table.reshape(-1), self.slot[uses], values)
