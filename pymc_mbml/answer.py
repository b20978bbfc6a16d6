"""What every algorithm returns, in the factor graph's terms."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array, Sparse
from pymc_mbml.graph import Factor, State, Variable


@dataclass
class Moments:
    """A marginal known by its moments, each shaped like the variable. Draws give its shape."""

    mean: Array
    variance: Array


@dataclass
class JointGaussian:
    """A Gaussian over the elements of some variables, end to end. `precision` is sparse."""

    mean: Array
    precision: Sparse


class Answer(ABC):
    method: str
    exact: bool = False
    converged: bool = True
    draw_budget: int = 20_000
    """How many draws a Deterministic or a quantile may ask for."""
    bounds: tuple[float, ...] = ()
    """Under variational message passing, the lower bound on the log evidence after each sweep."""

    @property
    def log_evidence(self) -> float | None:
        return None

    @abstractmethod
    def distribution(self, variable: Variable) -> Any:
        """A member of `families` shaped like the variable, `Moments`, or None for draws."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> State:
        """Joint draws."""

    def linear(self, table: Factor) -> Any:
        """The rows of a table with linear entries, flat: a `Gaussian`, `Moments` or None."""
        return None

    def outcomes(self, table: Factor) -> Array | None:
        """The probability of each outcome of a table's scope, as (outcomes, rows), or None."""
        return None

    def joint_gaussian(self, names: list[str]) -> JointGaussian | None:
        """The joint of some variables with Normal priors, or None if it is not held."""
        return None
