"""Integrates blocks out of the density, for a batch of values of all the other variables."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_mbml.arrays import IMPOSSIBLE, Array
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.blocks.gaussian import GaussianBlock, Messages
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.factors.part import Weights, log_density


@dataclass(eq=False)
class Solutions:
    """The distribution of each block, for a batch of values of what lies outside the blocks."""

    features: Array  # the values outside, with the Gaussian at its mean
    conjugates: dict[ConjugateBlock, Array] = field(default_factory=dict)
    gaussian: Any = None
    discrete: Any = None
    log_density: Array = None


class Collapse:
    """The blocks must be independent of each other given the rest.

    With `moving`, the density keeps only what depends on those variables or on the blocks.
    """

    def __init__(
        self,
        structure: Structure,
        conjugates: list[ConjugateBlock],
        gaussian: GaussianBlock | None,
        sums_discrete: bool,
        moving: int | None = None,
    ) -> None:
        self.structure, self.conjugates, self.gaussian = structure, conjugates, gaussian
        self.solver = structure.discrete_solver() if sums_discrete else None
        self.mask = sum(block.mask for block in conjugates) | (gaussian.mask if gaussian else 0)
        self.parts = [
            part
            for part in structure.parts
            if (moving is None or part.variables & (moving | self.mask))
            and not (self.solver and part.factor.scope)
        ]

    def __call__(
        self,
        features: Array,
        weights: Weights,
        messages: Messages | None = None,
        white: Array = None,
        blocks_only: bool = False,
    ) -> Solutions:
        """A Gaussian with sites cannot be integrated out. It is held instead at the point `white`
        of its approximation by `messages`, and the density is that of those coordinates.

        `blocks_only` leaves out of the density what `parts` add at the features found.
        """
        found, total = Solutions(features.copy()), np.zeros(features.shape[1])
        valid = np.ones(total.shape, bool)
        with np.errstate(all="ignore"):
            for block in self.conjugates:
                parameters = found.conjugates[block] = block.parameters(features, weights)
                valid &= (parameters > 0).all(axis=(0, 1))
                total += block.family.log_normaliser(parameters).sum(axis=0)
                found.features[block.columns] = 0  # the normaliser holds those terms
            if self.gaussian:
                belief = found.gaussian = self.gaussian.solve(features, weights, messages or {})
                shift = 0 if white is None else belief.factorisation.colour(white)
                found.features[self.gaussian.columns] = belief.mean + shift
                valid &= belief.valid
                total += belief.log_normaliser
            if self.solver:
                found.discrete = self.solver.solve(self.structure.tables(found.features))
                total += found.discrete.log_normaliser
            if not blocks_only:
                total += log_density(self.parts, found.features, weights)
        found.log_density = np.where(valid & np.isfinite(total), total, 1e10 * IMPOSSIBLE)
        return found


def collapse_around(
    structure: Structure,
    outer: int,
    sums_discrete: bool,
    whole: bool = False,
    whitens: bool = False,
) -> Collapse:
    """Integrate out as much as can be, given the variables `outer`.

    `whole` keeps every term of the density. `whitens` admits a Gaussian with sites.
    """
    gaussian = structure.gaussian
    if gaussian and (
        gaussian.mask & outer
        or (sums_discrete and gaussian.gated)
        or (gaussian.sites and not whitens)
        or gaussian.solver is None
    ):
        gaussian = None
    inner, conjugates = gaussian.mask if gaussian else 0, []
    for block in sorted(structure.conjugates, key=lambda block: -block.values.size):
        if not (block.mask & outer or block.coupled & inner or (sums_discrete and block.gated)):
            conjugates.append(block)
            inner |= block.mask
    return Collapse(structure, conjugates, gaussian, sums_discrete, None if whole else outer)


def leftover(collapse: Collapse) -> list[Any]:
    """The continuous variables that a collapse leaves standing."""
    return [v for v in collapse.structure.moving if not v.segment.bit & collapse.mask]
