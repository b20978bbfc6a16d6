"""Gives each variable of a factor graph its role: discrete, conjugate, Gaussian or other."""

from collections import defaultdict
from functools import cached_property, reduce
from operator import or_
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array, floored, is_impossible
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.blocks.gaussian import GaussianBlock, columns_of
from pymc_mbml.errors import ImpossibleDataError
from pymc_mbml.expressions.evaluation import Values, evaluate
from pymc_mbml.expressions.nodes import Affine
from pymc_mbml.expressions.space import mask_of
from pymc_mbml.factors.linearity import curved, products
from pymc_mbml.factors.part import Weights, log_density, parts_of, whole
from pymc_mbml.factors.quadratic import squares_in
from pymc_mbml.factors.reading import Reading, beyond_linear, read
from pymc_mbml.graph import ContinuousVariable, Factor, FactorGraph, State
from pymc_mbml.solvers.conjugate import Family, family_of
from pymc_mbml.solvers.discrete import discrete_solver


def mask_of_variables(variables: list[ContinuousVariable]) -> int:
    return mask_of([variable.segment for variable in variables])


class Structure:
    """`given` names variables that are set from outside. `previous` lends what still fits."""

    def __init__(
        self,
        graph: FactorGraph,
        given: frozenset[str] = frozenset(),
        previous: "Structure | None" = None,
    ) -> None:
        self.graph, self.given = graph, given
        self.scoped = [factor for factor in graph.factors if factor.scope]
        self.fixed_weights: Weights = {f: f.counts for f in graph.factors if not f.scope}
        self.moving = [v for v in graph.continuous if v.name not in given and v.segment.size]
        gaussian, readings = self._gaussian_variables()
        self.parts = [part for each in readings for part in each.parts]
        self.gaussian = GaussianBlock(gaussian, readings) if gaussian else None
        self.conjugates = self._conjugate_blocks()
        self.block_of: dict[ContinuousVariable, Any] = {
            variable: block for block in self.blocks for variable in block.variables
        }
        self.others = [variable for variable in self.moving if variable not in self.block_of]
        self._solvers: dict[bool, Any] = {}
        if previous is not None:
            self._borrow(previous)

    @property
    def blocks(self) -> list[Any]:
        return [*([self.gaussian] if self.gaussian else []), *self.conjugates]

    @property
    def gated(self) -> int:
        """The continuous variables that are read together with discrete elements."""
        return reduce(or_, (factor.expression.variables for factor in self.scoped), 0)

    def _gaussian_variables(self) -> tuple[list[ContinuousVariable], list[Reading]]:
        """Those with Normal priors, less the smallest that stand in the way of the rest."""
        variables = [v for v in self.moving if v.normal_prior and not v.foreign]
        while True:
            mask, columns, readings = mask_of_variables(variables), columns_of(variables), []
            for factor in self.graph.factors:
                reading = read(factor, mask, columns)
                if reading is None:
                    variables.remove(_in_the_way(factor, variables))
                    break
                readings.append(reading)
            else:
                return variables, readings

    def _conjugate_blocks(self) -> list[ConjugateBlock]:
        space = self.graph.space
        if not space.with_logs:
            return []
        used, bent = np.zeros(space.size, bool), 0
        coupled: dict[int, int] = defaultdict(int)
        for part in self.parts:
            if not part.variables & space.with_logs:
                continue
            bent |= curved(part.expression)
            for node in part.expression.nodes:
                if isinstance(node, Affine):
                    used[node.linear.columns] = True
            for left, right in products(part.expression):
                for one, other in (left, right), (right, left):
                    for segment in space.within(one & space.with_logs):
                        coupled[segment.number] |= other
        groups: list[_Group] = []
        for variable in self.moving:
            segment = variable.segment
            family = None if variable.foreign or segment.bit & bent else family_of(segment, used)
            if family is not None:
                group = _Group(family, segment.width, bool(coupled[segment.number]))
                fitting = (g for g in groups if g.key == group.key and not g.coupled & segment.bit)
                if (found := next(fitting, group)) is group:
                    groups.append(group)
                found.variables.append(variable)
                found.coupled |= coupled[segment.number]
        return [ConjugateBlock(g.family, g.variables, self.parts, g.coupled) for g in groups]

    def _borrow(self, previous: "Structure") -> None:
        if np.array_equal(previous.graph.sizes, self.graph.sizes):
            for factorized, solver in previous._solvers.items():
                if (rewired := solver.rewired(self.scoped)) is not None:
                    self._solvers[factorized] = rewired
        if previous.gaussian and self.gaussian:
            self.gaussian.borrow(previous.gaussian)

    def discrete_solver(self, factorized: bool = False) -> Any:
        """None if there are no discrete elements."""
        if factorized not in self._solvers and (self.graph.sizes.size or self.scoped):
            self._solvers[factorized] = discrete_solver(self.graph.sizes, self.scoped, factorized)
        return self._solvers.get(factorized)

    @cached_property
    def cost(self) -> float:
        """Roughly how many numbers one pass over the model touches, for one point."""
        cost = 10.0 + self.graph.space.size
        for part in self.parts:
            for node in part.expression.nodes if part.variables else ():
                dense = isinstance(node, Affine) and node.linear.dense is not None
                cost += node.size + (
                    node.matrix.nnz / (8 if dense else 1) if isinstance(node, Affine) else 0
                )
        if solver := self.discrete_solver():
            cost += solver.cost
        gaussian = self.gaussian
        if gaussian and gaussian.solver and (gaussian.coupled or gaussian.gated):
            cost += gaussian.solver.cost / 4 + gaussian.positions[0].size
        return cost

    def tables(self, features: Array, known: Values | None = None) -> list[Array]:
        """The log density of every entry of the factors that read discrete elements."""
        return [evaluate(factor.expression, features, known) for factor in self.scoped]

    def weights_at(self, states: Array) -> Weights:
        solver = self.discrete_solver()
        counts = solver.counts_at(states) if solver else []
        return self.fixed_weights | dict(zip(self.scoped, counts, strict=True))

    def log_density(self, state: State) -> Array:
        """The graph's, but by counts of entries, which is quicker than row by row."""
        if any(variable.hidden for variable in self.graph.discrete):
            return self.graph.log_density(state)
        parts = [whole(factor) for factor in self.graph.factors]
        return log_density(parts, state.features, self.weights_at(state.states))

    def require_possible_constants(self) -> None:
        """Refuse at once data that no value of any variable can explain."""
        for factor, counts in self.fixed_weights.items():
            for part in parts_of(factor)[:1]:
                offset = getattr(part.expression, "offset", None)
                if offset is not None and not np.isfinite(offset).all():
                    faulty = is_impossible(floored(offset)) & (counts[:, 0] > 0)
                    if faulty.any():
                        raise impossible(
                            factor,
                            int(np.argmax(np.broadcast_to(faulty, factor.kinds)[factor.kind])),
                        )

    def blame(self, tables: list[Array], factorized: bool = False) -> ImpossibleDataError:
        place, row = self.discrete_solver(factorized).blame(tables)
        return impossible(self.scoped[place], row)


class _Group:
    def __init__(self, family: Family, width: int, is_coupled: bool) -> None:
        self.family, self.key, self.coupled = family, (family, width, is_coupled), 0
        self.variables: list[ContinuousVariable] = []


def _in_the_way(factor: Factor, variables: list[ContinuousVariable]) -> ContinuousVariable:
    mask = mask_of_variables(variables)
    involved = beyond_linear(factor, mask)
    candidates = sorted(
        (v for v in variables if v.segment.bit & involved), key=lambda v: v.segment.size
    )
    for variable in candidates[:10]:
        rest = mask & ~variable.segment.bit
        if variable.segment.size <= 2 * candidates[0].segment.size + 2 and all(
            squares_in(part, rest) is not None for part in parts_of(factor)
        ):
            return variable
    return candidates[0]


def impossible(factor: Factor, row: int) -> ImpossibleDataError:
    return ImpossibleDataError(
        f"The model gives '{factor.name_of_row(row)}' probability zero, so there is no posterior. "
        "Check its values against the support of its distribution, and any hard constraints."
    )
