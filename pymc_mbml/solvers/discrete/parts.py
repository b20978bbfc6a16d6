"""What every method offers for its share of the elements and rows."""

from typing import Any, Protocol

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.discrete.plates import Plate, Rows


class Beliefs(Protocol):
    """A part's distribution under one set of tables, for each member of the batch."""

    converged: bool

    @property
    def log_normaliser(self) -> Array:
        """As (batch,)."""

    def marginals(self) -> Array:
        """As (states of every element in turn, batch)."""

    def outcome_probabilities(self, plate: int) -> Array:
        """As (outcomes, the part's rows, batch)."""

    def counts(self, plate: int) -> Array:
        """The expected number of the part's rows in each entry, as (entries, batch)."""

    def draw(self, rng: np.random.Generator, members: Array | None) -> Array:
        """As (the part's elements, members). None stands for each member once."""


class Part(Protocol):
    """Whole connected components. A part depends on the plates' scopes and not on their kinds."""

    elements: Any  # a slice or indices
    rows: Rows
    exact: bool
    cost: float

    def solve(self, plates: list[Plate], tables: list[Array], batch: int) -> Beliefs:
        """Tables hold `batch` members or one."""

    def sweep(
        self, plates: list[Plate], tables: list[Array], states: Array, rng: np.random.Generator
    ) -> Array:
        """New states (the part's elements, batch), given the present ones of all elements."""
