"""Expectation propagation between a factor's discrete outcomes and a conjugate block.

In each outcome a row adds some counts to a unit, so the tilted distribution is a mixture within
the family. The message is the member with the mixture's mean and variance, over the cavity.
"""

import numpy as np

from pymc_mbml.algorithms.propagation.links import Chunk, Links
from pymc_mbml.algorithms.propagation.updates import Damped
from pymc_mbml.arrays import Array, renumbered, summed_by
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.factors.part import Part


class ConjugateSites:
    def __init__(self, block: ConjugateBlock, part: Part) -> None:
        self.block, self.factor, self.family = block, part.factor, block.family
        width, self.units = block.columns.shape
        matrix = part.expression.matrix[:, block.columns.ravel()].tocoo()  # type: ignore[attr-defined]
        statistic, unit = np.divmod(matrix.col, self.units)
        codes = part.positions[matrix.row].astype(np.int64) * self.units + unit
        codes, item = renumbered(codes, part.factor.expression.size * self.units)
        natural = summed_by(statistic * codes.size + item, matrix.data, width * codes.size)
        self.increments = self.family.increments(natural.reshape(width, -1))
        self.single = bool(
            np.isin(self.increments, (0, 1)).all() and (self.increments.sum(axis=0) == 1).all()
        )
        entries, units = np.divmod(codes, self.units)
        self.links = Links(part.factor, entries, units)
        self.unit = units[self.links.leader]
        self.messages = Damped(np.zeros((width, self.unit.size)))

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

    def add_to_table(self, table: Array, parameters: Array) -> None:
        for chunk in self.links.chunks():
            cavity = chunk.at_uses(self._cavity(parameters, chunk)[0])
            log_mass = self.family.log_expectation(cavity, self._increments(chunk), self.single)
            self.links.add_to(table, chunk.uses, log_mass)

    def start(self, probabilities: Array) -> None:
        """Begin from the variational messages."""
        for chunk in self.links.chunks():
            share = probabilities.reshape(-1)[self.links.slot[chunk.uses]]
            self.messages.values[:, chunk.links] = chunk.by_link(share * self._increments(chunk))

    def update(self, probabilities: Array, parameters: Array, step: float) -> None:
        family, proposed = self.family, np.empty_like(self.messages.values)
        for chunk in self.links.chunks():
            share = probabilities.reshape(-1)[self.links.slot[chunk.uses]]
            cavity, improper = self._cavity(parameters, chunk)
            mean, variance = family.matched_moments(cavity)
            shift, own_variance = family.matched_moments(
                chunk.at_uses(cavity) + self._increments(chunk)
            )
            shift -= chunk.at_uses(mean)
            own_variance += np.einsum("ij,ij->j", shift, shift) - chunk.at_uses(variance)
            shift = chunk.by_link(share * shift)
            variance += chunk.by_link(share * own_variance) - np.einsum("ij,ij->j", shift, shift)
            proposed[:, chunk.links] = family.from_matched_moments(mean + shift, variance) - cavity
            if improper is not None:
                proposed[:, chunk.links][:, improper] = np.nan
        self.messages.move(proposed, step)

    def divergence(self, parameters: Array) -> float:
        """The sum over links of the cavity's divergence from the marginal."""
        total = 0.0
        for chunk in self.links.chunks():
            marginal = parameters[:, self.unit[chunk.links], 0]
            total += self.family.divergence(marginal, self._cavity(parameters, chunk)[0]).sum()
        return total
