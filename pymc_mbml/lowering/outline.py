"""What a PyMC model is made of, apart from its data: variables, parents and shared inputs."""

from functools import cached_property
from typing import Any

from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import TensorType

from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.lowering.initial import distribution_name, is_random
from pymc_mbml.lowering.supports import Constraints, constraints_of, has_normal_prior, is_discrete
from pymc_mbml.lowering.symbols import Symbol, inputs_of, leaf_value

UNNORMALISED = {
    "flat",
    "half_flat",
    "icar",
    "CustomDist",
    "MinibatchRandomVariable",
    "PartialObservedRV",
}
CONJUGATE = {"beta", "gamma", "invgamma", "exponential", "dirichlet", "uniform"}


def is_data(symbol: Symbol) -> bool:
    return isinstance(symbol, SharedVariable) and isinstance(symbol.type, TensorType)


def _lengths(model: Any) -> list[int]:
    return [*map(len, (model.free_RVs, model.observed_RVs, model.potentials, model.deterministics))]


class Outline:
    def __init__(self, model: Any) -> None:
        self.model, self._lengths = model, _lengths(model)
        self.free: list[Symbol] = list(model.free_RVs)
        self.observed: list[Symbol] = list(dict.fromkeys(model.observed_RVs))
        self.potentials: list[Symbol] = list(model.potentials)
        self.deterministics: list[Symbol] = list(model.deterministics)
        self.named = {s.name: s for s in self.free + self.deterministics}
        self.aliases = {rv: model.rvs_to_values[rv] for rv in self.observed}
        self.standins: dict[Symbol, Symbol | None] = dict(self.aliases)
        self.graphs: dict[Any, Any] = {}  # symbolic work that outlives a change of data
        self._free, self._blockers = set(self.free), set(self.free + self.observed)
        for symbol in self.free + self.observed + self.potentials + self.deterministics:
            self._require_plain(symbol)

    def _require_plain(self, symbol: Symbol) -> None:
        simulated = symbol in self._blockers and "Simulator" in type(symbol.owner.op).__name__
        if simulated or not isinstance(symbol.type, TensorType):
            cause = "is a Simulator" if simulated else "is written with pymc.dims"
            raise UnsupportedModelError(
                f"'{symbol.name}' {cause}, which message passing does not read. "
                "Use mb.sample, which hands such a model to PyMC."
            )

    def is_current(self) -> bool:
        """Whether the model has gained nothing since it was outlined."""
        return self._lengths == _lengths(self.model)

    def parents(self, symbols: list[Symbol]) -> set[Symbol]:
        """The free variables that the symbols read."""
        found, seen, pending = set(), set(), list(symbols)
        while pending:
            symbol = pending.pop()
            if symbol in seen:
                continue
            seen.add(symbol)
            if symbol in self._free:
                found.add(symbol)
            elif symbol not in self._blockers:
                pending += inputs_of(symbol)
        return found

    @cached_property
    def parents_of(self) -> dict[Symbol, set[Symbol]]:
        return {rv: self.parents(rv.owner.inputs) for rv in self.free}

    @cached_property
    def constraints(self) -> dict[Symbol, Constraints]:
        transforms = self.model.rvs_to_transforms
        return {rv: constraints_of(rv, transforms[rv]) for rv in self.free if not is_discrete(rv)}

    def limit_setters(self, variables: list[Symbol]) -> set[Symbol]:
        """The variables that the transforms of some others read."""
        limits = (self.constraints[rv].limits for rv in variables if rv in self.constraints)
        return self.parents(
            [e for each in limits for ends in each for e in ends if hasattr(e, "owner")]
        )

    @cached_property
    def symbols(self) -> list[Symbol]:
        roots = [*self._blockers, *self.potentials, *self.deterministics, *self.aliases.values()]
        return list(ancestors(roots))

    @cached_property
    def shared(self) -> set[Symbol]:
        """The inputs that `pm.set_data` can change."""
        return set(filter(is_data, self.symbols))

    def note_data(self, symbols: list[Symbol]) -> None:
        """A user's log density may close over data that the model's own graph does not read."""
        self.shared.update(filter(is_data, symbols))

    def data(self) -> dict[Symbol, Any]:
        """The shared inputs as they are now. The arrays are the model's own, not copies."""
        return {symbol: leaf_value(symbol) for symbol in self.shared}

    @cached_property
    def barren(self) -> list[Symbol]:
        """The variables that nothing observed depends on, in the model's order."""
        needed = self.parents(
            [i for rv in self.observed for i in rv.owner.inputs] + self.potentials
        )
        for rv in reversed(self.free):
            restricted = rv in self.constraints and self.constraints[rv].added
            if rv in needed or restricted or distribution_name(rv) in UNNORMALISED:
                needed |= {rv} | self.parents_of[rv]
        return [rv for rv in self.free if rv not in needed]

    def stays_exact(self, rv: Symbol) -> bool:
        """Whether a barren variable may cost the graph nothing, and so gain an exact marginal."""
        parents = self.parents_of[rv]
        if parents and self._is_imputed(rv):
            return False
        if is_discrete(rv):
            return all(map(is_discrete, parents))
        if distribution_name(rv) == "MixtureRV":  # its hidden component would gate the Gaussian
            return False
        if has_normal_prior(rv):
            return all(map(has_normal_prior, parents))
        return not parents and distribution_name(rv) in CONJUGATE

    def _is_imputed(self, rv: Symbol) -> bool:
        whole = rv.name.removesuffix("unobserved")
        return whole != rv.name and whole + "observed" in self.model.named_vars

    def is_constant(self, symbol: Symbol) -> bool:
        return not any(
            is_random(s) and s not in self.aliases for s in ancestors([symbol], self._blockers)
        )
