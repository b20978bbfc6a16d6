"""Rao-Blackwellisation: what is known of each element beyond its value at a point."""

from typing import Any

import numpy as np

from pymc_mbml.algorithms.collapse import Solutions
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.conjugate import ConjugateBlock


class Notes:
    """For a continuous element x, `estimate` has the same mean as x, and for any constant c,
    `(partner - c) * (estimate - c) + variance` has the same mean as `(x - c)**2`.

    A conditional mean and variance give such terms, with the mean as its own partner. So does
    Stein's identity, with x as the partner of x plus a covariance times the log density's slope.
    """

    def __init__(self) -> None:
        self.continuous: list[tuple[Array, Array, Array, Array]] = []
        self.discrete: Any = None

    @staticmethod
    def of(solutions: Solutions) -> "Notes":
        notes = Notes()
        notes.discrete = solutions.discrete
        for block, parameters in solutions.conjugates.items():
            notes.add_conjugate(block, parameters)
        if solutions.gaussian is not None:
            notes.add_gaussian(solutions.gaussian)
        return notes

    def add(self, columns: Array, estimate: Array, variance: Array, partner: Array = None) -> None:
        self.continuous.append(
            (columns, estimate, variance, estimate if partner is None else partner)
        )

    def add_conjugate(self, block: ConjugateBlock, parameters: Array) -> None:
        self.add(block.values, *block.family.moments(np.fmax(parameters, 1e-300)))

    def add_gaussian(self, belief: Any) -> None:
        self.add(belief.block.columns, belief.mean, belief.variances())
