"""Runs a model with earlier beliefs in place of some variables' own priors."""

from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.algorithms.choice import answer
from pymc_mbml.algorithms.propagation.run import Settings
from pymc_mbml.answer import Answer, JointGaussian
from pymc_mbml.arrays import Array, selection
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.errors import UnsupportedModelError, quoted
from pymc_mbml.families import Discrete
from pymc_mbml.graph import DiscreteVariable, Factor, State, Variable
from pymc_mbml.lowering.initial import distribution_name, support_dimensions
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.lowering.model import Lowering
from pymc_mbml.streaming import factors
from pymc_mbml.streaming.matching import places_of
from pymc_mbml.streaming.prior import Prior


def free_names(model: Any, names: Any, option: str) -> list[str]:
    """The free variables that an option names, in the model's order."""
    listed = isinstance(names, Iterable) and not isinstance(names, str)
    listed &= not hasattr(names, "owner")  # one of the model's own variables
    asked = [getattr(name, "name", name) for name in (names if listed else [names])]
    free = [variable.name for variable in model.free_RVs]
    if names is None or not asked:
        raise ValueError(f"'{option}' must name the variables that persist, from {quoted(free)}.")
    for name in asked:
        if name not in free:
            near = get_close_matches(str(name), free)
            hint = f"Did you mean {quoted(near)}?" if near else f"It has {quoted(free)}."
            raise ValueError(f"'{option}' names {name!r}, no free variable of the model. {hint}")
    return [name for name in free if name in asked]


class Stream:
    """The analysis of a model whose variables `names` take their prior from outside."""

    def __init__(self, model: Any, names: list[str]) -> None:
        self.names = names
        self._lowering = Lowering(model, carried=frozenset(names))
        self._structure: Structure | None = None

    def lowered(self) -> Lowered:
        """The model as it is now. Its graph lacks the priors of the carried variables."""
        lowered = self._lowering.current()
        for name in self.names:
            _require_carriable(lowered, name, self.names)
        return lowered

    def infer(
        self, prior: Prior, method: str, settings: Settings, rng: np.random.Generator
    ) -> tuple[Lowered, Answer]:
        lowered = self.lowered()
        if prior.exact and _drops_a_link(lowered, prior):
            prior = replace(prior, exact=False, log_evidence=None)
        if method == "exact" and not prior.exact:
            raise UnsupportedModelError(
                f"There is no exact answer: the prior of {quoted(self.names)} only approximates "
                'their earlier posterior. Use method="auto", or infer from all the data at once.'
            )
        lowered = with_prior(lowered, prior)
        self._structure = Structure(lowered.graph, previous=self._structure)
        found = answer(self._structure, method, settings, rng)
        return lowered, found if prior.log_evidence is not None else Filtered(found, prior)


def _drops_a_link(lowered: Lowered, prior: Prior) -> bool:
    """Whether one carried variable depends on another in a way that the prior cannot record."""
    outline, recorded = lowered.outline, {*prior.gaussian_names, *prior.scale_names}
    return any(
        name not in prior.gaussian_names or parent.name not in recorded
        for name in prior.axes
        for parent in outline.parents_of[outline.named[name]]
    )


def _require_carriable(lowered: Lowered, name: str, names: list[str]) -> None:
    outline = lowered.outline
    rv = outline.named[name]
    if left := sorted(parent.name for parent in outline.parents_of[rv] if parent.name not in names):
        raise ValueError(
            f"The prior of '{name}' reads {quoted(left)}. Replacing it would cut that link, "
            f"so name {quoted(left)} too."
        )
    constraints = outline.constraints.get(rv)
    if constraints and (constraints.order or constraints.foreign):
        raise _uncarriable(name, "its transform constrains it")
    if distribution_name(rv) == "ZeroSumNormalRV":
        raise _uncarriable(name, "its elements must sum to zero")
    if any(variable.name.startswith(f"{name}::") for variable in lowered.graph.discrete):
        raise _uncarriable(name, "its prior is a mixture")


def _uncarriable(name: str, cause: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"No message can stand in for the prior of '{name}', since {cause}. "
        "Infer from all the data at once."
    )


def with_prior(lowered: Lowered, prior: Prior) -> Lowered:
    """A copy whose graph has the prior's factors. New elements keep the model's own prior."""
    graph, lowered = lowered.graph, lowered.with_current_coords()
    variables: dict[str, Any] = {variable.name: variable for variable in graph.variables}
    places, added = {}, []
    for name, axes in prior.axes.items():
        variable, belief = variables[name], prior.families.get(name)
        _require_support(variable, belief)
        places[name] = places_of(name, axes, variable.shape, lowered)
        added += _own_prior_of_new(lowered, variable, places[name])
        if belief is None or not places[name].size:
            continue
        if isinstance(belief, Discrete):
            added.append(factors.discrete_factor(variable, belief, places[name]))
        else:
            added.append(factors.conjugate_factor(graph.space, variable, belief, places[name]))
    if prior.joint is not None and prior.joint.mean.size:
        added.append(_gaussian_factor(graph.space, prior, variables, places))
    for name in prior.gaussian_names:
        if places[name].size == prod(variables[name].shape):
            variables[name] = replace(variables[name], normal_prior=True)
    # Counting the earlier evidence in makes the evidence that of all the data so far.
    log_volume = graph.log_volume + (prior.log_evidence or 0.0)
    lowered.graph = replace(
        graph,
        variables=list(variables.values()),
        factors=added + graph.factors,
        log_volume=log_volume,
    )
    return lowered


def _require_support(variable: Variable, belief: Any) -> None:
    """A `belief` of None stands for a share of the joint Gaussian."""
    support = "discrete" if isinstance(variable, DiscreteVariable) else variable.segment.support
    if support == "bounded":
        raise _uncarriable(variable.name, "its bounds are neither (0, 1) nor (0, inf)")
    if support == "integer":
        raise _uncarriable(variable.name, "it takes too many values to list")
    needed = "real" if belief is None else "discrete"
    if type(belief) in factors.CONJUGATE:
        needed = factors.CONJUGATE[type(belief)][1]
    if support != needed:
        family = "Normal" if belief is None else belief.family
        raise ValueError(
            f"The prior of '{variable.name}' is a {family}, which does not fit the values that "
            "it takes in this model."
        )


def _own_prior_of_new(lowered: Lowered, variable: Variable, places: Array) -> list[Factor]:
    shape, name = variable.shape, variable.name
    if places.size == prod(shape):
        return []
    apart = len(shape) - support_dimensions(lowered.outline.named[name])
    if places.shape[apart:] != shape[apart:]:
        raise ValueError(
            f"'{name}' has new labels along an axis that its prior ties together, so the new "
            "elements have no prior of their own. List all the labels from the first batch on."
        )
    new = np.ones(shape, bool)
    new.flat[places] = False
    wanted = new.any(axis=tuple(range(apart, len(shape))))
    return [factors.rows_for(factor, wanted) for factor in lowered.carried_priors[name]]


def _gaussian_factor(
    space: Any, prior: Prior, variables: dict[str, Any], places: dict[str, Array]
) -> Factor:
    def columns(name: str, feature: str) -> Array:
        return np.ravel(variables[name].segment.columns(feature)[places[name]])

    names, scales = prior.gaussian_names, None
    if any(variables[name].rebased for name in names):
        parts = [variables[name].expression.matrix[places[name].ravel()] for name in names]
        elements = sparse.vstack(parts, format="csr")
    else:
        elements = selection(np.concatenate([columns(name, "value") for name in names]), space.size)
    if prior.scale_names:
        features = {n: factors.CONJUGATE[type(prior.families[n])][2] for n in prior.scale_names}
        log, scale = (
            np.concatenate([*(columns(n, pair[end]) for n, pair in features.items()), [-1]])
            for end in (0, 1)
        )
        scales = scale[prior.scaled_by], log[prior.scaled_by]
    assert prior.joint is not None
    normalised = prior.log_evidence is not None
    return factors.gaussian_factor(space, names[0], elements, prior.joint, scales, normalised)


class Filtered(Answer):
    """The answer for one batch, whose prior only approximates what the earlier ones said."""

    def __init__(self, batch_answer: Answer, prior: Prior) -> None:
        self.batch_answer, self.draw_budget = batch_answer, batch_answer.draw_budget
        self.converged = batch_answer.converged and prior.converged
        self.method = "assumed-density filtering"
        if not batch_answer.exact:
            self.method = f"{batch_answer.method}, {self.method}"

    def distribution(self, variable: Variable) -> Any:
        return self.batch_answer.distribution(variable)

    def draw(self, count: int, rng: np.random.Generator) -> State:
        return self.batch_answer.draw(count, rng)

    def linear(self, table: Factor) -> Any:
        return self.batch_answer.linear(table)

    def outcomes(self, table: Factor) -> Array | None:
        return self.batch_answer.outcomes(table)

    def joint_gaussian(self, names: list[str]) -> JointGaussian | None:
        return self.batch_answer.joint_gaussian(names)
