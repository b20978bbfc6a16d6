"""Finds the marginal of each of the user's names from an algorithm's answer."""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from pymc_mbml.answer import Answer, Moments
from pymc_mbml.arrays import Array
from pymc_mbml.expressions.nodes import Affine, Constant
from pymc_mbml.families import Distribution, Gaussian
from pymc_mbml.graph import DiscreteVariable, Factor, Variable
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.lowering.numpy_forms import Batch
from pymc_mbml.lowering.supports import continuous_support
from pymc_mbml.results import joints
from pymc_mbml.results.closed_forms import ClosedForms, with_constants
from pymc_mbml.results.draws import Draws
from pymc_mbml.results.estimates import Domain, estimated
from pymc_mbml.results.labels import flat_labels


class Inferred:
    """The contents of a posterior whose model and answer are at hand."""

    def __init__(self, lowered: Lowered, answer: Answer, seed: int) -> None:
        self.lowered, self.answer, self.seed = lowered, answer, seed
        self.names, self.free_names = lowered.names, lowered.free_names
        self.coords = {dim: flat_labels(labels) for dim, labels in lowered.coords.items()}
        self.dims = lowered.dims
        self._variables = {variable.name: variable for variable in lowered.variables}
        self._found: dict[str, tuple[Distribution, Domain]] = {}

    @cached_property
    def _draws(self) -> Draws:
        return Draws(self.lowered, self.answer, self.seed)

    @cached_property
    def _closed(self) -> ClosedForms:
        return ClosedForms(self.lowered.graph, self.answer)

    def marginal(self, name: str) -> tuple[Distribution, Domain]:
        if name not in self._found:
            known, domain = self._known(name)
            self._found[name] = self._completed(name, known, domain), domain
        return self._found[name]

    def is_at_hand(self, name: str) -> bool:
        """Whether the marginal can be printed without lowering or drawing anything more."""
        variable = self._variables.get(name)
        return variable is not None and self.answer.distribution(variable) is not None

    def shape(self, name: str) -> tuple[int, ...]:
        variable = self._variables.get(name)
        return self.lowered.shape(name) if variable is None else variable.shape

    def joint_draws(self, names: list[str], count: int, seed: Any) -> dict[str, Array]:
        rng = np.random.default_rng(self.seed if seed is None else seed)
        return self._draws.joint(names, count, rng)

    @cached_property
    def joint(self) -> joints.Joint | None:
        return joints.held(self)

    @cached_property
    def is_product(self) -> bool:
        """Whether the names are independent, and each has only conjugate messages."""
        graph = self.lowered.graph
        conjugate = all(isinstance(f.expression, Affine | Constant) for f in graph.factors)
        plain = not graph.discrete and not any(v.rebased for v in graph.continuous)
        return self.answer.exact and conjugate and plain and set(self.names) == set(self._variables)

    def _known(self, name: str) -> tuple[Any, Domain]:
        """What is known without draws: a family, `Moments` or None."""
        if variable := self._variables.get(name):
            return self.answer.distribution(variable), _domain_of(variable)
        shape, dtype = self.shape(name), self.lowered.dtype(name)
        domain = Domain(shape, discrete=dtype.kind != "f")
        if dtype.kind == "b":
            domain.lower, domain.upper = 0, 1
        if not prod(shape):
            return None, domain
        if name in self.lowered.forward_names:
            prediction = self.lowered.prediction(name)
            known = prediction and self._closed.predicted(prediction, prod(shape))
            return known, domain if domain.discrete else self._prior_domain(name, shape)
        if self._joins_imputed(name):
            return self._joined(name), domain
        table = self.lowered.table(name)
        if table is None:
            return None, domain
        domain.lower, domain.upper = _limits(table, shape)
        domain.discrete |= isinstance(table.expression, Constant) and table.scope is not None
        return self._closed.deterministic(table, dtype), domain

    def _completed(self, name: str, known: Any, domain: Domain) -> Distribution:
        shape = domain.shape
        if known is not None and not isinstance(known, Moments):
            return known if known.shape == shape else known.reshape(shape)
        if not prod(shape):
            return Gaussian(np.zeros(shape), 0.0)
        if known is not None:
            known = Moments(np.reshape(known.mean, shape), np.reshape(known.variance, shape))
        return estimated(name, domain, self._draws, known)

    def _prior_domain(self, name: str, shape: tuple[int, ...]) -> Domain:
        outline = self.lowered.outline
        evaluator = self.lowered.evaluator(self.lowered.graph.blank_state(1))
        support, lower, upper, _ = continuous_support(
            outline.constraints[outline.named[name]],
            shape,
            lambda limit: evaluator(limit) if outline.is_constant(limit) else None,
        )
        lower, upper = _shaped(shape, lower, upper)
        return Domain(shape, lower, upper, simplex=support == "simplex")

    def _joins_imputed(self, name: str) -> bool:
        """Whether this is the Deterministic that PyMC makes of a variable with missing values."""
        has_observed_part = f"{name}_observed" in self.lowered.outline.model.named_vars
        return has_observed_part and f"{name}_unobserved" in self.lowered.forward_names

    def _joined(self, name: str) -> Any:
        part, _ = self.marginal(f"{name}_unobserved")
        named, size = self.lowered.outline.named, prod(part.shape)
        # Filling the gaps with zeros, then with counts, shows where each imputed element goes.
        fillings = np.outer([0, 1], np.arange(1, size + 1)).reshape(2, *part.shape)
        evaluator = self.lowered.evaluator(self.lowered.graph.blank_state(2))
        evaluator.known[named[f"{name}_unobserved"]] = Batch(fillings)
        observed, counted = evaluator.batched(named[name]).reshape(2, -1)
        return with_constants(part, (counted - observed).astype(int) - 1, observed)


def _domain_of(variable: Variable) -> Domain:
    if isinstance(variable, DiscreteVariable):
        return Domain(variable.shape, variable.lowest, variable.lowest + variable.states - 1, True)
    segment = variable.segment
    if variable.rebased:
        return Domain(variable.shape)
    lower, upper = _shaped(variable.shape, segment.lower, segment.upper)
    support = segment.support
    return Domain(variable.shape, lower, upper, support == "integer", support == "simplex")


def _shaped(shape: tuple[int, ...], *limits: Array) -> list[Array]:
    return [np.reshape(limit, () if np.size(limit) == 1 else shape) for limit in limits]


def _limits(table: Factor, shape: tuple[int, ...]) -> list[Array]:
    lower, upper = (
        np.broadcast_to(end, table.kinds * table.outcomes).reshape(table.kinds, -1)
        for end in table.expression.bounds
    )
    limits = np.fmax(lower.min(axis=1), -np.inf), np.fmin(upper.max(axis=1), np.inf)
    return _shaped(
        shape, *(end[:1] if (end == end[0]).all() else end[table.kind] for end in limits)
    )
