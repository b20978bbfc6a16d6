"""A model at one setting of its data: the factor graph, and all that lies outside it."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pymc.backends.arviz import coords_and_dims_for_inferencedata

from pymc_mbml.arrays import Array
from pymc_mbml.expressions.space import Space
from pymc_mbml.graph import Factor, FactorGraph, State, Variable
from pymc_mbml.lowering.assembly import Assembly
from pymc_mbml.lowering.evaluator import Evaluator
from pymc_mbml.lowering.initial import InitialPoint, distribution_name, prior_draws
from pymc_mbml.lowering.interpreter import Drawn, Interpreter, Untabulate
from pymc_mbml.lowering.numpy_forms import Batch
from pymc_mbml.lowering.outline import Outline
from pymc_mbml.lowering.plate import Unreadable
from pymc_mbml.lowering.predictions import prediction_moments
from pymc_mbml.lowering.rows import table_of
from pymc_mbml.lowering.symbols import Symbol, typed


@dataclass
class Draft:
    """A factor graph whose small factors are not joined yet."""

    space: Space
    variables: list[Variable]
    factors: list[Factor]
    log_volume: float
    assembly: Assembly


class Lowered:
    """`data` is a copy of the shared inputs, so a later `pm.set_data` changes nothing."""

    def __init__(
        self,
        outline: Outline,
        data: dict[Symbol, Any],
        interpreter: Interpreter,
        forward: set[Symbol],
        draft: Draft,
        carried_priors: dict[str, list[Factor]],
    ) -> None:
        self.outline, self.data, self._interpreter = outline, data, interpreter
        self._forward, self.draft = frozenset(forward), draft
        self.carried_priors = carried_priors  # the model's own, which are not in the graph
        self.names = list(outline.named)
        self.free_names = self.names[: len(outline.free)]
        self.coords, self.dims = coords_and_dims_for_inferencedata(outline.model)

    @cached_property
    def graph(self) -> FactorGraph:
        draft = self.draft
        factors = draft.assembly.finished(draft.factors)
        starts = copy(self).starts  # of a copy, since a cycle would keep large arrays alive
        return FactorGraph(draft.space, draft.variables, factors, draft.log_volume, starts)

    @property
    def variables(self) -> list[Variable]:
        """Those of the graph, without building it. A stream may have put another in its place."""
        return self.graph.variables if "graph" in vars(self) else self.draft.variables

    @cached_property
    def forward_names(self) -> list[str]:
        return [rv.name for rv in self.outline.free if rv in self._forward]

    @cached_property
    def _kept(self) -> list[Symbol]:
        return [rv for rv in self.outline.free if rv not in self._forward]

    def with_current_coords(self) -> "Lowered":
        lowered = copy(self)
        lowered.coords, lowered.dims = coords_and_dims_for_inferencedata(self.outline.model)
        return lowered

    def continuous_children(self, names: frozenset[str]) -> list[str]:
        """The continuous variables that are drawn last, from any of some parents."""
        named, parents_of = self.outline.named, self.outline.parents_of
        continuous = [name for name in self.forward_names if self.dtype(name).kind == "f"]
        return [n for n in continuous if any(p.name in names for p in parents_of[named[n]])]

    def dtype(self, name: str) -> np.dtype:
        return np.dtype(self.outline.named[name].type.dtype)

    def shape(self, name: str) -> tuple[int, ...]:
        return self._initial_point().shape(self.outline.named[name])

    def _initial_point(self) -> InitialPoint:
        return InitialPoint(self.data, self.outline.standins)

    def _observations(self) -> dict[Symbol, Any]:
        constants = Evaluator(self.data)
        return self.data | {rv: constants(value) for rv, value in self.outline.aliases.items()}

    def evaluator(self, state: State, rng: np.random.Generator | None = None) -> Evaluator:
        """Evaluates the user's symbols at a batch of states. Forward variables are drawn."""
        known, named = self._observations(), self.outline.named
        for variable in self.graph.variables:
            if variable.name in named:
                values = variable.read(state).T.reshape(state.batch, *variable.shape)
                known[named[variable.name]] = Batch(typed(values, named[variable.name]))
        return Evaluator(known, rng, state.batch)

    def values(self, state: State, names: list[str], rng: np.random.Generator) -> dict[str, Array]:
        """Variables and Deterministics at a batch of states, each as (batch, ...)."""
        evaluator = self.evaluator(state, rng)
        return {name: evaluator.batched(self.outline.named[name]) for name in names}

    def starts(self, batch: int, rng: np.random.Generator, spread: float) -> dict[str, Array]:
        initial = self._initial_point()
        for rv in self._kept:
            chosen = self.outline.model.rvs_to_initial_values.get(rv)
            if chosen is not None and not isinstance(chosen, str):
                value = initial(chosen) if hasattr(chosen, "owner") else chosen
                initial.known[rv] = np.broadcast_to(value, initial.shape(rv))
        if spread:
            drawn = prior_draws(self._kept, initial, self._observations(), batch, rng)
        else:
            drawn = {
                rv: np.broadcast_to(initial(rv), (batch, *initial(rv).shape)) for rv in self._kept
            }
        for rv, constraints in self.outline.constraints.items():
            if constraints.order and rv in drawn:
                drawn[rv] = np.sort(drawn[rv], axis=-1)[..., :: constraints.order]
        return {rv.name: values for rv, values in drawn.items()}

    def table(self, name: str) -> Factor | None:
        """A Deterministic as rows, in the form of a factor. None if it has no such form."""
        tensor = self._read(self.outline.named[name])
        return None if tensor is None else table_of(tensor, name)

    def prediction(self, name: str) -> Any:
        """What a forward variable's moments are made of. None if they have no closed form."""
        rv = self.outline.named[name]
        parameters = [self._read(symbol) for symbol in rv.owner.inputs[2:]]
        if any(parameter is None for parameter in parameters):
            return None
        try:
            return prediction_moments(distribution_name(rv), parameters, self.shape(name), name)
        except Unreadable:
            return None

    def _read(self, symbol: Symbol) -> Any:
        old = self._interpreter
        basis = replace(old.basis, frozen=True)
        interpreter = Interpreter(dict(old.known), old.aliases, self._initial_point(), basis)
        try:
            tensor = interpreter(symbol)
        except (Untabulate, NotImplementedError):
            return None
        return None if isinstance(tensor, Drawn) else tensor
