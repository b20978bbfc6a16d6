"""Expectation propagation between a factor's discrete outcomes and a conjugate block.

In each outcome a row adds some counts to a unit, so the tilted distribution is a mixture within
the family. The message is the member with the mixture's mean and variance, over the cavity.
"""

from functools import cached_property

import numpy as np

from pymc_mbml.algorithms.propagation.links import Chunk, Links
from pymc_mbml.algorithms.propagation.updates import Damped
from pymc_mbml.arrays import Array, renumbered, row_numbers, summed_by
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.factors.part import Part
from pymc_mbml.solvers.conjugate import DirichletFamily


def conjugate_sites(block: ConjugateBlock, part: Part) -> "ConjugateSites":
    width, units = block.columns.shape
    matrix = part.expression.matrix  # type: ignore[attr-defined]
    place = np.full(matrix.shape[1], -1)
    place[block.columns.ravel()] = np.arange(block.columns.size)
    own = place[matrix.indices] >= 0
    statistic, unit = np.divmod(place[matrix.indices[own]], units)
    codes = part.positions[row_numbers(matrix)[own]].astype(np.int64) * units + unit
    codes, item = renumbered(codes, part.factor.expression.size * units)
    (entries, reached), data = np.divmod(codes, units), matrix.data[own]
    if isinstance(block.family, DirichletFamily) and item.size == codes.size and (data == 1).all():
        counted = np.empty_like(statistic)
        counted[item] = statistic
        return CountSites(block, part, entries, reached, counted)
    natural = summed_by(statistic * codes.size + item, data, width * codes.size)
    increments = block.family.increments(natural.reshape(width, -1))
    return ConjugateSites(block, part, entries, reached, increments)


class ConjugateSites:
    """The last axis of `increments` runs over the items, as `entries` and `units` do."""

    def __init__(
        self, block: ConjugateBlock, part: Part, entries: Array, units: Array, increments: Array
    ) -> None:
        self.block, self.factor, self.family = block, part.factor, block.family
        self.width, self.units = block.columns.shape
        self.increments, self.links = increments, Links(part.factor, entries, units)
        self.unit = units.astype(self.links.index_type).take(self.links.leader)
        self.messages = Damped(np.zeros((self.width, self.unit.size)))
        # One array holds in turn a table's cavities, the proposals and the messages' last move.
        self._work: Array = None
        self._improper: list[Array] = []

    def total(self) -> Array:
        """What all the messages add to the block's parameters."""
        return summed_by(self.unit, self.messages.values, self.units)[..., None]

    def _cavity(self, parameters: Array, chunk: Chunk) -> tuple[Array, Array]:
        """The cavities, and which are improper. The marginal stands in for those."""
        cavity = parameters[..., 0].take(self.unit[chunk.links], axis=1)
        cavity -= self.messages.values[:, chunk.links]
        if cavity.min() > 0:
            return cavity, None
        improper = (cavity <= 0).any(axis=0)
        cavity[:, improper] += self.messages.values[:, chunk.links][:, improper]
        return cavity, improper

    def _increments(self, chunk: Chunk) -> Array:
        return self.increments.take(self.links.item[chunk.uses], axis=1)

    def _log_masses(self, chunk: Chunk, cavity: Array) -> Array:
        after = self.family.log_normaliser(chunk.at_uses(cavity) + self._increments(chunk))
        return after - chunk.at_uses(self.family.log_normaliser(cavity))

    def _expected_increments(self, chunk: Chunk, share: Array) -> Array:
        return chunk.by_link(share * self._increments(chunk))

    def _proposed(self, chunk: Chunk, cavity: Array, share: Array) -> Array:
        """The messages that turn the cavities into members with the tilted moments."""
        family = self.family
        mean, variance = family.matched_moments(cavity)
        shift, own_variance = family.matched_moments(
            chunk.at_uses(cavity) + self._increments(chunk)
        )
        shift -= chunk.at_uses(mean)
        own_variance += _dot(shift, shift) - chunk.at_uses(variance)
        shift = chunk.by_link(share * shift)
        variance += chunk.by_link(share * own_variance) - _dot(shift, shift)
        return family.from_matched_moments(mean + shift, variance) - cavity

    def add_to_table(self, table: Array, parameters: Array) -> None:
        self._improper = []
        if self._work is None:
            self._work = np.empty_like(self.messages.values)
        for chunk in self.links.chunks():
            cavity, improper = self._cavity(parameters, chunk)
            self._work[:, chunk.links] = cavity
            self._improper.append(improper)
            self.links.add_to(table, chunk.uses, self._log_masses(chunk, cavity))

    def start(self, probabilities: Array) -> None:
        """Begin from the variational messages."""
        for chunk in self.links.chunks():
            share = probabilities.reshape(-1)[self.links.slot[chunk.uses]]
            self.messages.values[:, chunk.links] = self._expected_increments(chunk, share)

    def update(self, probabilities: Array, step: float) -> None:
        """`probabilities` are those that the last table led to."""
        probabilities = probabilities.reshape(-1)
        for chunk, improper in zip(self.links.chunks(), self._improper, strict=True):
            share, work = (
                probabilities.take(self.links.slot[chunk.uses]),
                self._work[:, chunk.links],
            )
            work[...] = self._proposed(chunk, np.ascontiguousarray(work), share)
            if improper is not None:
                work[:, improper] = np.nan
        self.messages.move(self._work, step)

    def release(self) -> None:
        """Free what only another update would need."""
        self._work, self.messages = None, Damped(self.messages.values)

    def divergence(self, parameters: Array) -> float:
        """The sum over links of the cavity's divergence from the marginal."""
        total = 0.0
        for chunk in self.links.chunks():
            marginal = parameters[:, self.unit[chunk.links], 0]
            total += self.family.divergence(marginal, self._cavity(parameters, chunk)[0]).sum()
        return total


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


class CountSites(ConjugateSites):
    """Each item adds one count to a Dirichlet, and `increments` says to which category.

    So the tilted moments depend only on the expected counts, however many outcomes there are.
    """

    @cached_property
    def _places(self) -> dict[int, Array]:
        """Where the count of each use lies among its chunk's parameters."""
        places = {}
        for chunk in self.links.chunks():
            count = chunk.links.stop - chunk.links.start
            category = self.increments.take(self.links.item[chunk.uses])
            own = category * count + chunk.at_uses(np.arange(count))
            places[chunk.links.start] = own.astype(self.links.index_type, copy=False)
        return places

    def _log_masses(self, chunk: Chunk, cavity: Array) -> Array:
        own = cavity.take(self._places[chunk.links.start])
        own /= chunk.at_uses(cavity.sum(axis=0))
        return np.log(own, out=own)

    def _expected_increments(self, chunk: Chunk, share: Array) -> Array:
        size = self.width * (chunk.links.stop - chunk.links.start)
        return np.bincount(self._places[chunk.links.start], share, size).reshape(self.width, -1)

    def _proposed(self, chunk: Chunk, cavity: Array, share: Array) -> Array:
        # A count moves the mean by `gain * (e - mean)`, where e marks its category. `outward` is
        # the expected product of (e - mean) with the mean, and `shift` the squared expected move.
        places, total = self._places[chunk.links.start], cavity.sum(axis=0)
        chance, gain = chunk.by_link(share), 1 / (total + 1)
        square = _dot(cavity, cavity) / (total * total)
        overlap = chunk.by_link(share * cavity.take(places)) / total
        spread, outward = 1 - square, overlap - chance * square
        if chunk.link is None:
            shift = share * (share - overlap - outward)
        else:
            counts = self._expected_increments(chunk, share)
            shift = _dot(counts, counts) - chance * (overlap + outward)
        # The shift and the variance are held divided by the gain, and the new total times it.
        shift *= gain
        variance = spread - 4 * outward / (total + 2) - shift
        new_total = (spread - gain * (2 * outward + shift)) / variance - gain
        message = cavity * ((total + 1 - chance) * new_total / total - 1)
        np.add.at(message.reshape(-1), places, share * chunk.at_uses(new_total))
        return message
