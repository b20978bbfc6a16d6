"""What is known of each element beyond its value at a point, which takes noise out of averages."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_mbml.algorithms.collapse import Solutions
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.conjugate import ConjugateBlock


@dataclass
class Slopes:
    """Some elements' values are near `middle + linear`, where `linear` has about `variance` under
    an approximate covariance. `pull` is that covariance times the slope of the log density."""

    columns: Array
    values: Array
    middle: Array
    linear: Array
    pull: Array
    variance: Array


class Notes:
    """Conditional distributions, for Rao-Blackwellisation, and slopes, for control variates."""

    def __init__(self) -> None:
        self.conditional: list[tuple[Array, Array, Array]] = []  # columns, means and variances
        self.discrete: Any = None
        self.slopes: dict[Any, Slopes] = {}

    @staticmethod
    def of(solutions: Solutions) -> "Notes":
        notes = Notes()
        notes.discrete = solutions.discrete
        for block, parameters in solutions.conjugates.items():
            notes.add_conjugate(block, parameters)
        if solutions.gaussian is not None:
            notes.add_gaussian(solutions.gaussian)
        return notes

    def add_conjugate(self, block: ConjugateBlock, parameters: Array) -> None:
        self.conditional.append((block.values, *block.family.moments(np.fmax(parameters, 1e-300))))

    def add_gaussian(self, belief: Any) -> None:
        self.conditional.append((belief.block.columns, belief.mean, belief.variances()))
