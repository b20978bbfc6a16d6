"""The factor graph: variables and plates of factors, as plain arrays."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import sparse, special

from pymc_mbml.arrays import Array, floored
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.nodes import Expression
from pymc_mbml.expressions.space import Segment, Space


@dataclass(eq=False)
class State:
    """A batch of points: `features` as (features, batch) and `states` as (elements, batch)."""

    features: Array
    states: Array

    @property
    def batch(self) -> int:
        return self.features.shape[1]

    def members(self, index: Array) -> "State":
        return State(np.take(self.features, index, axis=1), np.take(self.states, index, axis=1))

    def replace(self, where: Array, other: "State") -> None:
        np.copyto(self.features, other.features, where=where)
        np.copyto(self.states, other.states, where=where)

    @staticmethod
    def joined(parts: list["State"]) -> "State":
        return State(np.hstack([p.features for p in parts]), np.hstack([p.states for p in parts]))


@dataclass(eq=False)
class DiscreteVariable:
    """Elements `first` onwards, each with the values `lowest`, ..., `lowest + states - 1`."""

    name: str
    shape: tuple[int, ...]
    first: int
    lowest: int
    states: int
    hidden: bool = False  # the component of a mixture, which the user's model does not name

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + prod(self.shape))

    @cached_property
    def values(self) -> Array:
        values = self.lowest + np.arange(self.states)
        values.flags.writeable = False
        return values

    def read(self, state: State) -> Array:
        return state.states[self.rows] + self.lowest


def sizes_of(variables: list[DiscreteVariable]) -> Array:
    """The number of states of each element."""
    counts = [prod(variable.shape) for variable in variables]
    states = np.array([variable.states for variable in variables], int)
    return np.full(counts, states[0]) if len(counts) == 1 else np.repeat(states, counts)


@dataclass(eq=False)
class ContinuousVariable:
    """A variable held in the feature vector.

    `expression` gives its elements. They are the segment's own values, except where other
    coordinates serve better: a zero-sum variable, or the steps of a long cumulative sum.
    """

    name: str
    shape: tuple[int, ...]
    segment: Segment
    expression: Expression
    normal_prior: bool = False
    rebased: bool = False
    foreign: str = ""  # what keeps message passing from moving it, if anything

    def read(self, state: State) -> Array:
        if not self.rebased:
            return state.features[self.segment.rows()]
        return np.broadcast_to(
            evaluate(self.expression, state.features), (prod(self.shape), state.batch)
        )


Variable = DiscreteVariable | ContinuousVariable


@dataclass(eq=False)
class Scope:
    """Which discrete elements each row reads, and which of their joint states it tells apart.

    Row r reads the elements `ports[:, r]`, where -1 means none. Their joint state s, counted in
    C order over `sizes`, leads to the outcome `outcome_of[pattern[r], s]`.
    """

    ports: Array
    sizes: tuple[int, ...]
    pattern: Array
    outcome_of: Array
    outcomes: int

    @property
    def rows(self) -> int:
        return self.ports.shape[1]

    def outcome(self, states: Array, rows: Array = slice(None)) -> Array:
        """The outcome of each row, as (rows, batch)."""
        joint = (self.pattern[rows, None] * prod(self.sizes)).astype(np.int32)
        for place, port in enumerate(self.ports[:, rows]):
            stride = (port[:, None] >= 0) * np.int32(prod(self.sizes[place + 1 :]))
            joint = joint + stride * states.take(port, axis=0)
        return self.outcome_of.take(joint)

    def same_as(self, other: "Scope") -> bool:
        # With one pattern every row has it.
        names = "sizes", "outcome_of", "ports", *["pattern"] * (len(self.outcome_of) > 1)
        return self is other or all(
            np.array_equal(getattr(self, n), getattr(other, n)) for n in names
        )


@dataclass(frozen=True)
class Source:
    """The part of the user's model that some rows of a factor came from."""

    name: str
    shape: tuple[int, ...]
    is_data: bool  # an observed variable or a Potential, and not a prior


@dataclass(eq=False)
class Factor:
    """A plate of rows, each a log density.

    Rows that are the same function share a kind, and the function is stored once. In outcome o,
    row r has the log density `expression[kind[r] * outcomes + o]`, called an entry.
    """

    sources: list[Source]
    kind: Array
    kinds: int
    expression: Expression
    scope: Scope | None = None
    derived: dict[Any, Any] = field(default_factory=dict)  # what later layers work out and keep

    @property
    def outcomes(self) -> int:
        return self.scope.outcomes if self.scope else 1

    @property
    def names(self) -> list[str]:
        return [source.name for source in self.sources]

    def name_of_row(self, row: int) -> str:
        ends = np.cumsum([prod(source.shape) for source in self.sources])
        return self.sources[int(np.searchsorted(ends, row, side="right"))].name

    @cached_property
    def counts(self) -> Array:
        """The rows of each kind, as a column."""
        if self.kinds == self.kind.size:
            return np.ones((1, 1))
        return np.bincount(self.kind, minlength=self.kinds)[:, None].astype(float)

    @property
    def even_counts(self) -> Array:
        """The rows in each entry if all outcomes were equally likely, as a column."""
        counts = np.broadcast_to(self.counts, (self.kinds, 1))
        return np.repeat(counts, self.outcomes, axis=0) / self.outcomes

    def entries(self, states: Array, rows: Array = slice(None)) -> Array:
        """The entry in force for each row, as (rows, batch)."""
        first = self.kind[rows, None] * self.outcomes
        return first + self.scope.outcome(states, rows) if self.scope else first


def weighted_total(weights: Array, values: Array) -> Array:
    """The sum over entries of weight times log density, for each member of the batch."""
    values = floored(values)
    if len(weights) == 1:
        return weights[0] * values.sum(axis=0)
    if weights.shape[1] == 1:
        return weights[:, 0] @ values
    return np.einsum("ij,ij->j", *np.broadcast_arrays(weights, values))


@dataclass(eq=False)
class FactorGraph:
    space: Space
    variables: list[Variable]
    factors: list[Factor]
    log_volume: float
    """The constant Jacobian of the variables by their coordinates."""
    starts: Callable[[int, np.random.Generator, float], dict[str, Array]]
    """Values (batch, ...) to start from, given a batch size and a spread: 1 draws them from the
    priors, and 0 gives PyMC's initial point."""

    @cached_property
    def discrete(self) -> list[DiscreteVariable]:
        return [v for v in self.variables if isinstance(v, DiscreteVariable)]

    @cached_property
    def continuous(self) -> list[ContinuousVariable]:
        """In the order of their segments."""
        return [v for v in self.variables if isinstance(v, ContinuousVariable)]

    @cached_property
    def sizes(self) -> Array:
        """The number of states of each discrete element."""
        return sizes_of(self.discrete)

    def names_in(self, variables: int) -> list[str]:
        return [self.continuous[segment.number].name for segment in self.space.within(variables)]

    def blank_state(self, batch: int) -> State:
        """Copies of an arbitrary point inside the supports."""
        features = np.repeat(self.space.probe, batch, axis=1)
        return State(features, np.zeros((self.sizes.size, batch), np.int32))

    def assign(self, state: State, values: dict[str, Array]) -> None:
        """Write values of shape (batch, ...) into a state, for those variables that have one."""
        rebased = []
        for variable in self.variables:
            if variable.name not in values:
                continue
            flat = np.reshape(values[variable.name], (state.batch, prod(variable.shape))).T
            if isinstance(variable, DiscreteVariable):
                state.states[variable.rows] = np.clip(
                    flat - variable.lowest, 0, variable.states - 1
                )
            elif variable.rebased:
                rebased.append((variable, flat))
            else:
                variable.segment.write(state.features, flat)
        if rebased:
            self._assign_rebased(state, rebased)

    def _assign_rebased(self, state: State, rebased: list[tuple[Any, Array]]) -> None:
        from scipy.sparse.linalg import splu

        rebased = [pair for pair in rebased if pair[0].segment.size]
        columns = np.concatenate([[], *(v.segment.columns() for v, _ in rebased)]).astype(int)
        if not columns.size:
            return
        matrix = sparse.vstack([v.expression.matrix for v, _ in rebased]).tocsc()[:, columns]
        solver = splu((matrix.T @ matrix).tocsc())
        for _ in range(2):  # the second pass mends the rounding of the normal equations
            gaps = np.vstack([flat - variable.read(state) for variable, flat in rebased])
            state.features[columns] += solver.solve(matrix.T @ gaps)

    def log_density(self, state: State) -> Array:
        """The model's log density without Jacobians, with hidden variables summed out."""
        hidden = np.zeros(self.sizes.size + 1, bool)
        for variable in self.discrete:
            hidden[variable.rows] = variable.hidden
        unread = hidden.copy()
        for factor in self.factors:
            if factor.scope is not None:
                unread[factor.scope.ports] = False
        total = np.full(state.batch, np.log(self.sizes[unread[:-1]]).sum())
        for factor in self.factors:
            values = evaluate(factor.expression, state.features)
            if factor.scope is None:
                total += weighted_total(factor.counts, values)
            else:
                total += _row_densities(factor, floored(values), state.states, hidden).sum(axis=0)
        return total


def _row_densities(factor: Factor, values: Array, states: Array, hidden: Array) -> Array:
    assert factor.scope is not None
    for port, size in zip(factor.scope.ports, factor.scope.sizes, strict=True):
        rows = hidden[port]
        if rows.any():
            remaining, options = hidden.copy(), []
            remaining[port] = False
            for value in range(size):
                states = states.copy()
                states[port[rows]] = value
                options.append(_row_densities(factor, values, states, remaining))
            return np.where(rows[:, None], special.logsumexp(options, axis=0), options[0])
    return np.take_along_axis(values, factor.entries(states), axis=0)
