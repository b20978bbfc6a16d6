"""The marginals after each sweep of an iterative algorithm."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from pymc_mbml.algorithms.choice import exact_solver
from pymc_mbml.algorithms.propagation.loop import Propagation
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.families import Discrete
from pymc_mbml.results.labels import row_labels, selected
from pymc_mbml.results.messages.listing import Listing, counted
from pymc_mbml.results.messages.wiring import Wiring, receives

Sweep = dict[str, Any]
"""The marginal of each variable."""


class Recorder:
    """Listens to a run of sweeps."""

    def __init__(self, structure: Structure, method: str, factorized: bool) -> None:
        if method == "auto" and not factorized and exact_solver(structure) is None:
            raise ValueError(
                'history=True follows one run of sweeps, so give method="ep" or method="vmp".'
            )
        self.sweeps: list[Sweep] = []

    def __call__(self, loop: Propagation) -> None:
        self.sweeps.append(
            _marginals(Solved(loop.structure, loop.beliefs, "", False, lambda: None))
        )

    def ending_on(self, answer: Solved) -> list[Sweep]:
        """The last sweep is completed by the answer, which for an exact one is all there is."""
        return [*self.sweeps[:-1], _marginals(answer)]


def _marginals(answer: Solved) -> Sweep:
    return {v.name: answer.distribution(v) for v in answer.structure.graph.variables if receives(v)}


class History(Listing):
    """`history["name"]` lists a variable's marginals, one for each sweep."""

    columns = "sweep", "largest change", "in"

    def __init__(self, wiring: Wiring, sweeps: list[Sweep]) -> None:
        self.wiring, self.sweeps = wiring, sweeps

    def __len__(self) -> int:
        return len(self.sweeps)

    def __getitem__(self, name: Any) -> list[Any]:
        name = self.wiring.variable(name).name
        return [sweep[name] for sweep in self.sweeps]

    def changes(self, name: Any) -> Array:
        """The largest change in each sweep after the first.

        It is that of a probability if the variable is discrete, and otherwise that of a mean or an
        sd, in units of the last sd.
        """
        marginals = self[name]
        if isinstance(marginals[-1], Discrete):
            values = np.array([each.p for each in marginals])
        else:
            values = np.array([[each.mean(), each.std()] for each in marginals])
            with np.errstate(invalid="ignore"):  # a heavy tail may leave no finite sd
                values /= marginals[-1].std()
        with np.errstate(invalid="ignore"):
            return np.fmax.reduce(abs(np.diff(values.reshape(len(self), -1), axis=0)), axis=1)

    def element_labels(self, name: str) -> list[str]:
        return row_labels(name, self.wiring.axes(name, self.wiring.variables[name].shape))

    def plot(self, var_names: str | Iterable[str] | None = None) -> Any:
        """Draw the means and the changes sweep by sweep, and return the axes."""
        from pymc_mbml.plots.convergence import plot_convergence

        return plot_convergence(self, selected(var_names, list(self.wiring.variables)))

    def _title(self) -> str:
        return f"History of {counted(len(self), 'sweep')}"

    @cached_property
    def _changes(self) -> dict[str, Array]:
        return {name: self.changes(name) for name in self.wiring.variables}

    def _cells(self, place: int) -> tuple[str, ...]:
        if not place:
            return "1", "", ""
        change, name = max((each[place - 1], name) for name, each in self._changes.items())
        return str(place + 1), f"{change:.2g}", name
