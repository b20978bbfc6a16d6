"""The log messages to a discrete variable.

A row that reads one element sends its own table. A row that reads several sends, where the sum is
exact, the change that it makes to the element's marginal when the element's senders are switched on
in order. Those changes multiply to the marginal, loops or not, and without loops they are the
sum-product messages. Under loopy belief propagation it sends its message at the fixed point.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.arrays import Array, floored, is_impossible, normalise, summed_by
from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.graph import DiscreteVariable, Factor, Scope
from pymc_mbml.lowering.plate import strides_of
from pymc_mbml.results.messages.wiring import Wiring
from pymc_mbml.solvers.discrete import discrete_solver
from pymc_mbml.solvers.discrete.plates import Plate, by_row

WORK_AT_ONCE = 4_000_000
MOST_SCALINGS, SCALING_TOLERANCE = 2000, 1e-10
LARGEST_MISMATCH = 1e-4
FAINTEST = 1e-250
"""The probability below which a ratio of marginals may have lost its digits."""


@dataclass(eq=False)
class Rows:
    """Some rows of a factor, with their senders and their log tables as (rows, outcomes)."""

    factor: Factor
    scope: Scope
    senders: Array
    table: Array

    def __getitem__(self, rows: Array) -> "Rows":
        scope = replace(
            self.scope, ports=self.scope.ports[:, rows], pattern=self.scope.pattern[rows]
        )
        return Rows(self.factor, scope, self.senders[rows], self.table[rows])

    def at(self, states: Any) -> Array:
        """The log density of each row in some of its joint states."""
        outcomes = self.scope.outcome_of[:, states][self.scope.pattern]
        return np.take_along_axis(self.table, outcomes, axis=1)


class DiscreteMessages:
    def __init__(self, wiring: Wiring, answer: Solved, variable: DiscreteVariable) -> None:
        self.variable, self.edges = variable, wiring.edges(variable.name)
        self.solution, self.graph = answer.solutions.discrete, answer.structure.graph
        self.rows: dict[Factor, Rows] = {}
        for factor, table in zip(answer.structure.scoped, self.solution.tables, strict=True):
            assert factor.scope is not None
            table = by_row(Plate(factor.scope, factor.kind, factor.kinds), table)[..., 0].T
            self.rows[factor] = Rows(factor, factor.scope, wiring.senders(factor), floored(table))
        self.logs = np.zeros((self.edges.codes.size, variable.states))
        self.pending = np.zeros(self.edges.codes.size, bool)
        is_loopy = np.zeros(self.graph.sizes.size, bool)
        for part in self.solution.solver.parts:
            is_loopy[part.elements] = not part.exact
        for factor, port, places, units in wiring.ports(variable):
            rows = self.rows[factor][places]
            edges = self.edges.find(rows.senders, units)
            lone = (rows.scope.ports >= 0).sum(axis=0) == 1
            states = np.arange(variable.states) * strides_of(rows.scope.sizes)[port]
            np.add.at(self.logs, edges[lone], rows[lone].at(states))
            loopy = ~lone & is_loopy[rows.scope.ports[port]]
            if loopy.any():
                sent = self._at_fixed_point(rows[loopy])[port][:, : variable.states]
                np.add.at(self.logs, edges[loopy], floored(_log(sent)))
            self.pending[edges[~lone & ~loopy]] = True
        if is_loopy[variable.rows].any() and self.solution.converged:
            self._require_beliefs(is_loopy[variable.rows])

    def _require_beliefs(self, units: Array) -> None:
        """Under a constraint such as a fixed sum, many messages give a row the same beliefs."""
        product = summed_by(self.edges.unit, self.logs.T, self.edges.units)[:, units]
        normalise(product)
        beliefs = self.solution.marginals(self.variable.rows)[:, units, 0]
        if abs(product - beliefs).max() > LARGEST_MISMATCH:
            raise UnsupportedModelError(
                f"The messages to '{self.variable.name}' cannot be shown, because hard constraints "
                "lie on its loops. Leave out factorized=True to see those of the exact answer."
            )

    def __getitem__(self, edges: Array) -> Array:
        """As (edges, states). Only the edges asked for are worked out."""
        wanted = edges[self.pending[edges]]
        components = self.solution.solver.component_of[
            self.variable.first + self.edges.unit[wanted]
        ]
        for component in np.unique(components):
            self._switch_on(component, wanted[components == component])
        logs = self.logs[edges]
        return np.where(is_impossible(logs), -np.inf, logs)

    def _switch_on(self, component: int, edges: Array) -> None:
        inside = np.r_[
            self.solution.solver.component_of[: self.graph.sizes.size] == component, False
        ]
        number = np.where(inside, np.cumsum(inside) - 1, -1)
        found = [rows[inside[rows.scope.ports].any(axis=0)] for rows in self.rows.values()]
        found = [rows for rows in found if rows.senders.size]
        factors = []
        for rows in found:
            scope, count = replace(rows.scope, ports=number[rows.scope.ports]), rows.senders.size
            factors.append(replace(rows.factor, kind=np.arange(count), kinds=count, scope=scope))
        solver = discrete_solver(self.graph.sizes[inside[:-1]], factors)
        step = max(1, int(WORK_AT_ONCE / (solver.cost + sum(rows.table.size for rows in found))))
        for start in range(0, edges.size, step):
            chunk = edges[start : start + step]
            elements = self.variable.first + self.edges.unit[chunk]
            tables = [_switched(rows, elements, self.edges.sender[chunk]) for rows in found]
            own = slice(*number[[elements.min(), elements.max()]] + [0, 1])
            marginals = (
                solver.solve(tables).marginals(own).reshape(self.variable.states, -1, 3, chunk.size)
            )
            picked = marginals[:, number[elements] - own.start, :, np.arange(chunk.size)]
            self.logs[chunk] += floored(_log(_change(*np.moveaxis(picked, -1, 0))))
            self.pending[chunk] = False

    @cached_property
    def _beliefs(self) -> Array:
        """As (elements, most states), and a last row for the ports that read nothing."""
        widest = max(max(rows.scope.sizes) for rows in self.rows.values())
        beliefs = np.zeros((self.graph.sizes.size + 1, max(widest, self.graph.sizes.max())))
        for variable in self.graph.discrete:
            if 0 not in variable.shape:
                marginals = self.solution.marginals(variable.rows)[..., 0]
                beliefs[variable.rows, : variable.states] = marginals.T
        beliefs[-1, 0] = 1
        return beliefs

    def _at_fixed_point(self, rows: Rows) -> list[Array]:
        """The solver keeps only beliefs. The messages are those with which each row has them."""
        sizes, logs = rows.scope.sizes, rows.at(slice(None))
        table = np.exp(logs - logs.max(axis=1, keepdims=True)).reshape(-1, *sizes)
        beliefs = [self._beliefs[p, :size] for p, size in zip(rows.scope.ports, sizes, strict=True)]
        heard, sent = list(beliefs), [np.ones_like(belief) for belief in beliefs]
        for _ in range(MOST_SCALINGS):
            before = list(sent)
            for port, belief in enumerate(beliefs):
                others = [x for p, h in enumerate(heard) if p != port for x in (h, [0, p + 1])]
                total = np.einsum(table, list(range(table.ndim)), *others, [0, port + 1])
                sent[port] = total / total.sum(axis=1, keepdims=True)
                heard[port] = belief / np.maximum(sent[port], FAINTEST)
                heard[port] /= heard[port].sum(axis=1, keepdims=True)
            pairs = zip(before, sent, strict=True)
            if all(np.allclose(old, new, SCALING_TOLERANCE, 0) for old, new in pairs):
                break
        return sent


def _switched(rows: Rows, elements: Array, senders: Array) -> Array:
    """Three tables for each edge: before its sender, after it, and with it alone."""
    ports, order = rows.scope.ports, rows.senders[:, None] - senders
    elsewhere = ~(ports[..., None] == elements).any(axis=0)
    shared = ((ports >= 0).sum(axis=0) > 1)[:, None]
    kept = np.hstack([elsewhere | (shared & on) for on in (order < 0, order <= 0, order == 0)])
    return (rows.table[..., None] * kept[:, None]).reshape(rows.table.size, -1)


def _change(before: Array, after: Array, alone: Array) -> Array:
    """`after / before`. States that were ruled out before get what the sender says alone."""
    possible = before > FAINTEST
    ratio = np.where(possible, after, 0) / np.maximum(before, FAINTEST)
    mass, total = ((each * possible).sum(axis=1, keepdims=True) for each in (alone, ratio))
    return np.where(possible, ratio * mass / np.maximum(total, FAINTEST), alone)


def _log(probabilities: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
