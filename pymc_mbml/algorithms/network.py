"""The exact answer for a rerun of a small discrete model, without the general machinery."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from pymc_mbml.algorithms.collapse import collapse_around
from pymc_mbml.algorithms.exact import solve_once
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.families import Discrete
from pymc_mbml.graph import DiscreteVariable, Factor, Variable, sizes_of
from pymc_mbml.solvers.discrete.network import Network


class Rerun:
    """Answers for one set of variables, as their factors change."""

    def __init__(self, variables: list[Variable]) -> None:
        self.variables = variables
        discrete = [variable for variable in variables if isinstance(variable, DiscreteVariable)]
        self._network = Network(sizes_of(discrete if discrete == variables else []))
        starts = self._network.starts
        self._spans = {
            variable: slice(starts[variable.first], starts[variable.rows.stop])
            for variable in (discrete if self._network.is_small else [])
        }

    def answer(self, factors: list[Factor], analyse: Callable[[], Structure]) -> "Marginals | None":
        """None unless the model is small and discrete, and its data are possible."""
        found = self._network.solve(factors)
        return found and Marginals(*found, self._spans, analyse)


class Marginals(Solved):
    """Holds the marginals and the evidence. If more is asked for, it solves the whole model."""

    method, exact = "exact", True

    def __init__(
        self,
        probabilities: Array,
        log_evidence: float,
        spans: dict[Any, slice],
        analyse: Callable[[], Structure],
    ) -> None:
        probabilities.flags.writeable = False
        self._probabilities, self._spans, self._analyse = probabilities, spans, analyse
        self._evidence = lambda: log_evidence

    @cached_property
    def _full(self) -> Solved:
        return solve_once(collapse_around(self._analyse(), 0, sums_discrete=True, whole=True))

    def __getattr__(self, name: str) -> Any:
        if name in ("structure", "solutions"):
            return getattr(self._full, name)
        raise AttributeError(name)

    def distribution(self, variable: Any) -> Discrete:
        own = self._probabilities[self._spans[variable]]
        return Discrete.unchecked(own.reshape(*variable.shape, variable.states), variable.values)
