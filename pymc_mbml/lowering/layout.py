"""Gives each variable its place in the factor graph, and its plate."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml import limits
from pymc_mbml.arrays import Array, selection
from pymc_mbml.expressions.nodes import Constant, affine
from pymc_mbml.expressions.space import Segment, Space, Support
from pymc_mbml.graph import ContinuousVariable, DiscreteVariable, Variable
from pymc_mbml.lowering import wiring
from pymc_mbml.lowering.cumulative import Basis, zero_sum_basis
from pymc_mbml.lowering.initial import InitialPoint, distribution_name, support_dimensions
from pymc_mbml.lowering.outline import Outline
from pymc_mbml.lowering.plate import Plate, Tensor
from pymc_mbml.lowering.supports import (
    continuous_support,
    discrete_range,
    has_normal_prior,
    is_discrete,
)
from pymc_mbml.lowering.symbols import Symbol


class Restart(Exception):
    """The variables must be laid out afresh."""


@dataclass
class Choices:
    """How variables are to be read. Lowering revises these and restarts until all fits."""

    given: frozenset[Symbol] = frozenset()  # set from outside, and so kept as plain values
    untabulated: set[Symbol] = field(default_factory=set)
    forward: set[Symbol] = field(default_factory=set)
    basis: Basis | None = None

    def revise(self, untabulated: Any = (), forward: Any = ()) -> None:
        self.untabulated |= set(untabulated)
        self.forward |= set(forward)
        self.basis = None


class Layout:
    def __init__(self, outline: Outline, choices: Choices, initial: InitialPoint) -> None:
        self.outline, self.choices, self.initial = outline, choices, initial
        self.variables: list[Variable] = []
        self.owners: list[tuple[int, Symbol | None]] = []  # where each discrete variable starts
        self.elements, self.log_volume = 0, 0.0
        self.kept = [rv for rv in outline.free if rv not in choices.forward]
        self.shapes = {rv: initial.shape(rv) for rv in self.kept}
        self._segments: dict[Symbol, tuple[Segment, str]] = {}
        self._hidden: dict[tuple[str, int], Plate] = {}
        # PyMC holds transformed values, which would change meaning if their limits moved alone.
        self._limit_setters = outline.limit_setters(self.kept)
        plain, start = choices.untabulated | choices.given | self._limit_setters, 0
        for rv in self.kept:
            if not is_discrete(rv) or rv in plain:
                self._segments[rv] = self._segment(rv, start)
                start = self._segments[rv][0].stop
        self.space = Space([segment for segment, _ in self._segments.values()])
        if choices.basis is None:
            choices.basis = Basis(self._movable())
        self.basis: Basis = choices.basis

    def adopt(self, initial: InitialPoint) -> bool:
        """Take on new data. False if they change the shape or the limits of a variable."""
        self.initial = initial
        if any(initial.shape(rv) != shape for rv, shape in self.shapes.items()):
            return False
        for rv, (old, _) in self._segments.items():
            new, _ = self._segment(rv, old.start)
            if not (np.array_equal(new.lower, old.lower) and np.array_equal(new.upper, old.upper)):
                return False
        return True

    def _constant(self, symbol: Symbol) -> Array | None:
        return self.initial(symbol) if self.outline.is_constant(symbol) else None

    def _constant_extent(self, symbol: Symbol) -> tuple[float, float]:
        values = self._constant(symbol)
        return (-np.inf, np.inf) if values is None else extent_of(values)

    def _is_zero_sum(self, rv: Symbol) -> bool:
        return distribution_name(rv) == "ZeroSumNormalRV" and rv not in self.choices.given

    def _segment(self, rv: Symbol, start: int) -> tuple[Segment, str]:
        shape, size, width = self.shapes[rv], prod(self.shapes[rv]), 1
        support: Support = "integer"
        if is_discrete(rv):
            lower, upper = np.array(
                discrete_range(rv, self._constant_extent, self.initial.shape), float
            )
            joint = support_dimensions(rv) and distribution_name(rv) != "DiscreteMarkovChainRV"
            foreign = "its multivariate discrete distribution" if joint else ""
        else:
            support, lower, upper, foreign = continuous_support(
                self.outline.constraints[rv], shape, self._constant
            )
            if distribution_name(rv) in ("DiracDeltaRV", "CensoredRV", "_HurdleRV"):
                foreign = "the point masses in its distribution"
        if rv in self._limit_setters:
            foreign = foreign or "the limits that it sets on another variable"
        if support == "simplex":
            width = shape[-1]
        if self._is_zero_sum(rv):
            size = zero_sum_basis(shape, support_dimensions(rv))[0].shape[1]
        return Segment(len(self._segments), support, size, start, lower, upper, width), foreign

    def _movable(self) -> Array:
        movable = np.zeros(self.space.size, bool)
        for rv, (segment, foreign) in self._segments.items():
            free = segment.support == "real" and not foreign and rv not in self.choices.given
            movable[segment.rows()] = free and not self.outline.constraints[rv].order
        return movable

    def is_tabulated(self, rv: Symbol) -> bool:
        return rv not in self._segments

    def support(self, rv: Symbol) -> Support | None:
        return self._segments[rv][0].support if rv in self._segments else None

    def continuous(self, rv: Symbol) -> Tensor:
        (segment, foreign), shape = self._segments[rv], self.shapes[rv]
        matrix, rebased = selection(segment.columns(), self.space.size), False
        if self._is_zero_sum(rv):
            basis, log_volume = zero_sum_basis(shape, support_dimensions(rv))
            matrix, rebased = basis @ matrix, True
            self.log_volume += log_volume
        if self.basis.matrix is not None:
            moved = sparse.csr_array(matrix @ self.basis.matrix)
            matrix, rebased = moved, rebased or (moved != matrix).nnz > 0
        expression = affine(self.space, matrix, np.zeros(1))
        normal = segment.support == "real" and has_normal_prior(rv)
        self.variables.append(
            ContinuousVariable(rv.name, shape, segment, expression, normal, rebased, foreign)
        )
        return wiring.flat_plate(expression, shape)

    def tabulated(self, rv: Symbol, lowest: float, highest: float) -> Tensor | None:
        """None if the variable has too many values for a table."""
        if not highest - lowest < limits.STATES_PER_ELEMENT:
            return None
        states = max(int(highest - lowest) + 1, 1)
        return self._discrete(
            DiscreteVariable(rv.name, self.shapes[rv], self.elements, int(lowest), states), rv
        )

    def hidden(self, name: str, number: int, shape: tuple[int, ...], states: int) -> Plate:
        """The component of a mixture. A variable with several mixtures inside numbers them."""
        if (name, number) not in self._hidden:
            label = f"{name}::component" + "'" * number
            variable = DiscreteVariable(label, shape, self.elements, 0, states, hidden=True)
            self._hidden[name, number] = self._discrete(variable, None)
        plate = self._hidden[name, number]
        if (plate.shape, plate.sizes) != (shape, (states,)):
            raise Restart
        return plate

    def has_hidden(self, name: str, number: int) -> bool:
        return (name, number) in self._hidden

    def _discrete(self, variable: DiscreteVariable, rv: Symbol | None) -> Tensor:
        self.variables.append(variable)
        self.owners.append((variable.first, rv))
        self.elements, shape = variable.rows.stop, variable.shape
        if 0 in shape:
            return np.zeros(shape, int)
        port = np.arange(variable.first, self.elements, dtype=np.int32).reshape(shape)
        values = Constant(variable.lowest + np.arange(variable.states))
        return Plate(
            shape, np.zeros((1,) * len(shape), int), 1, values, (port,), (variable.states,)
        )

    def owners_of(self, ports: list[Array]) -> set[Symbol]:
        """The model's variables that some ports read."""
        firsts = [first for first, _ in self.owners]
        places = {
            int(p)
            for port in ports
            for p in np.unique(np.searchsorted(firsts, port[port >= 0], "right"))
        }
        return {self.owners[place - 1][1] for place in places} - {None}


def extent_of(tensor: Tensor) -> tuple[float, float]:
    lower, upper = tensor.pool.bounds if isinstance(tensor, Plate) else (tensor, tensor)
    return (float(np.min(lower)), float(np.max(upper))) if np.size(lower) else (0.0, 0.0)
