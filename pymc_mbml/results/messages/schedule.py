"""Numbers the messages, so that each comes after those that it is made from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np

from pymc_mbml.algorithms.propagation.run import Settings, obstacle
from pymc_mbml.arrays import Array
from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.results.messages.listing import Listing, counted, number_ranges
from pymc_mbml.results.messages.wiring import Wiring

ORDERING_WORK = 50_000_000
"""Edges times rounds, past which a long chain's remaining messages are listed as found together."""

TOGETHER = np.iinfo(np.int32).max - 1


@dataclass(frozen=True)
class Step:
    """One message. A factor is written as a density, such as "p(y[3])".

    `is_product` marks a message from a variable to a factor, which in Forney's notation leaves an
    equality node. `together` marks one that no order can serve, because it lies on a loop or beyond
    one: it comes from a joint solve or from repeated sweeps.
    """

    number: int
    sender: str
    receiver: str
    variable: str
    is_product: bool
    together: bool

    def __str__(self) -> str:
        return f"{self.number}: {self.sender} -> {self.receiver}"


class Schedule(Listing):
    """The messages of a model in order, numbered from 1. `schedule[n]` is a `Step`.

    Every factor sends a message to each element that it reads. An element sends a product to its
    prior, and to each factor that reads other elements too, if it has two or more to multiply.
    """

    columns = "number", "from", "to", "note"

    def __init__(self, wiring: Wiring) -> None:
        if wiring.structure.others:
            raise UnsupportedModelError(
                f"There is no schedule of messages: {obstacle(wiring.structure, Settings())}. "
                "Print the plan to see what is done instead."
            )
        self.wiring, self.names = wiring, list(wiring.variables)
        edges = [wiring.edges(name) for name in self.names]
        self._starts = np.cumsum([0] + [each.codes.size for each in edges])
        first_units = np.cumsum([0] + [each.units for each in edges])
        variable = np.repeat(np.arange(len(edges)), np.diff(self._starts))
        sender = np.concatenate([np.zeros(0, int), *(each.sender for each in edges)])
        unit = np.concatenate([np.zeros(0, int), *(each.unit for each in edges)])
        is_prior = np.concatenate([np.zeros(0, bool), *(each.is_prior for each in edges)])
        unit += first_units[variable]
        needed = is_prior | (np.bincount(sender)[sender] > 1)
        self._products = np.flatnonzero(needed & (np.bincount(unit)[unit] > 2))
        inward, outward = _rounds(sender, unit)
        self._rounds = np.r_[inward, outward[self._products]]
        self._order = np.argsort(self._rounds, kind="stable")

    def __len__(self) -> int:
        return self._order.size

    def __iter__(self) -> Iterator[Step]:
        return map(self.__getitem__, range(1, len(self) + 1))

    def locate(self, number: int) -> tuple[str, int, bool]:
        """The variable and the edge of a message, and whether it is a product."""
        if not isinstance(number, Integral):
            raise TypeError(f"Give a message's number, not {number!r}. For a variable, use .to().")
        if not 1 <= number <= len(self):
            raise IndexError(f"The messages are numbered from 1 to {len(self)}, so not {number}.")
        edge, edges = self._order[number - 1], self._starts[-1]
        if is_product := bool(edge >= edges):
            edge = self._products[edge - edges]
        place = np.searchsorted(self._starts, edge, "right") - 1
        return self.names[place], int(edge - self._starts[place]), is_product

    def __getitem__(self, number: int) -> Step:
        name, edge, is_product = self.locate(number)
        edges = self.wiring.edges(name)
        ends = [
            self.wiring.sender_label(edges.sender[edge]),
            self.wiring.unit_label(name, edges.unit[edge]),
        ]
        sender, receiver = ends[::-1] if is_product else ends
        together = bool(self._rounds[self._order[number - 1]] >= TOGETHER)
        return Step(int(number), sender, receiver, name, is_product, together)

    @cached_property
    def _numbers(self) -> Array:
        """Those of the message to each edge's unit, and of the product that comes back, or 0."""
        ranks, edges = np.empty_like(self._order), self._starts[-1]
        ranks[self._order] = np.arange(1, len(self) + 1)
        numbers = np.zeros((2, edges), int)
        numbers[0], numbers[1, self._products] = ranks[:edges], ranks[edges:]
        return numbers

    def _own(self, name: str) -> Array:
        return self._numbers[:, self._starts[self.names.index(name)] :]

    def between(self, name: str) -> dict[str, tuple[Array, Array]]:
        """For each density that reads a variable, the numbers that it sends and that it gets."""
        wiring, found = self.wiring, {}
        edges = wiring.edges(name)
        for place in np.unique(wiring.place_of(edges.sender)):
            source = wiring.names[place]
            sent, returned = np.sort(self._own(name)[:, edges.sent_by(*wiring.span(source))])
            found[source] = sent, returned[returned > 0]
        return found

    def others(self, name: str, edge: int) -> Array:
        """The edges whose messages a product multiplies."""
        unit = self.wiring.edges(name).unit
        alike = np.flatnonzero(unit == unit[edge])
        return alike[alike != edge]

    def _title(self) -> str:
        return f"Schedule of {counted(len(self), 'message')}"

    def _cells(self, place: int) -> tuple[str, ...]:
        step, notes = self[place + 1], []
        if step.is_product:
            name, edge, _ = self.locate(step.number)
            parts = np.sort(self._own(name)[0, self.others(name, edge)])
            notes.append(f"product of {number_ranges(parts)}")
        if step.together:
            notes.append("found together")
        return str(step.number), step.sender, step.receiver, "; ".join(notes)


def _rounds(sender: Array, unit: Array) -> tuple[Array, Array]:
    """When each edge can carry a message in, and one out: once the others at its source have."""
    rounds = np.repeat([[TOGETHER], [TOGETHER + 1]], sender.size, axis=1)
    for number in range(2 * (2 + ORDERING_WORK // (sender.size + 5000))):
        direction, source = (1, unit) if number % 2 else (0, sender)
        awaited = rounds[1 - direction] >= TOGETHER
        ready = (np.bincount(source, awaited)[source] == awaited) & (rounds[direction] >= TOGETHER)
        if number and not ready.any():
            break
        rounds[direction, ready] = number
    return rounds[0], rounds[1]
