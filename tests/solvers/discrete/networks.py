"""Small factor graphs, and their answers by brute force."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from unittest import mock

import numpy as np
from scipy import special, stats

from pymc_mbml import limits
from pymc_mbml.arrays import IMPOSSIBLE, is_impossible
from pymc_mbml.graph import Factor, Scope, Source
from pymc_mbml.solvers.discrete import discrete_solver, methods


def factor(ports, sizes, kind=None, is_data=False):
    """Rows with one outcome for each joint state. `ports` is (ports, rows)."""
    ports = np.array(ports, int).reshape(len(sizes), -1)
    rows, states = ports.shape[1], prod(sizes)
    kind = np.zeros(rows, int) if kind is None else np.array(kind)
    scope = Scope(ports, tuple(sizes), np.zeros(rows, int), np.arange(states)[None], states)
    return Factor([Source("f", (rows,), is_data)], kind, kind.max(initial=0) + 1, None, scope)


def log_table(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(np.array(probabilities, float)).reshape(-1, 1)


def grid_edges(side):
    grid = np.arange(side * side).reshape(side, side)
    return np.hstack(
        [[grid[:-1].ravel(), grid[1:].ravel()], [grid.T[:-1].ravel(), grid.T[1:].ravel()]]
    )


def random_scope(rng, sizes):
    port_sizes = tuple(rng.choice(sizes, rng.integers(1, 4)).tolist())
    ports = np.full((len(port_sizes), rng.integers(0, 5)), -1)
    for row in ports.T:
        for port, size in enumerate(port_sizes):
            free = np.setdiff1d(np.flatnonzero(sizes == size), row)
            if free.size and rng.random() < 0.85:
                row[port] = rng.choice(free)
    outcomes, patterns = int(rng.choice([1, 2, 3, 5, 20])), rng.integers(1, 4)
    outcome_of = rng.integers(outcomes, size=(patterns, prod(port_sizes)))
    return Scope(
        ports, port_sizes, rng.integers(patterns, size=ports.shape[1]), outcome_of, outcomes
    )


def random_network(seed, scale=1.0, zeros=0.1, batch=None):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 2, 2, 3, 3], rng.integers(1, 8))
    batch = batch or rng.choice([1, 3])
    factors, tables = [], []
    for _ in range(rng.integers(0, 4)):
        scope = random_scope(rng, sizes)
        for _ in range(rng.choice([1, 1, 1, 4])):  # alike factors are joined
            kinds = rng.integers(1, 4)
            factors.append(Factor([], rng.integers(kinds, size=scope.rows), kinds, None, scope))
            shape = kinds * scope.outcomes, rng.choice([1, batch])
            table = rng.normal(
                0, scale, (scope.outcomes, scope.rows, 1) if rng.random() < 0.3 else shape
            )
            table[rng.random(table.shape) < zeros / len(factors)] = rng.choice(
                [-np.inf, IMPOSSIBLE]
            )
            tables.append(table)
    return Network(sizes, factors, tables)


@dataclass
class Network:
    sizes: np.ndarray
    factors: list
    tables: list

    def solver(self, method="auto"):
        if method in ("auto", "factorized"):
            return discrete_solver(self.sizes, self.factors, factorized=method == "factorized")
        limit = 0 if method == "past the limit" else limits.JUNCTION_TREE_TABLE
        has_constants = any((f.scope.ports < 0).all(axis=0).any() for f in self.factors)
        with (
            mock.patch.object(
                methods, "MOST_SHAPES", 16 if method == "enumeration" else int(has_constants)
            ),
            mock.patch.object(methods, "ALWAYS_ENUMERATED", 10_000),
            mock.patch.object(limits, "JUNCTION_TREE_TABLE", limit),
        ):
            return discrete_solver(self.sizes, self.factors)

    @cached_property
    def states(self):
        return np.indices(self.sizes).reshape(len(self.sizes), -1)

    @cached_property
    def log_weights(self):
        """As (joint states, batch)."""
        total = np.zeros((self.states.shape[1], 1))
        for each, table in zip(self.factors, self.tables, strict=True):
            if table.ndim == 3:
                values = table[each.scope.outcome(self.states), np.arange(each.scope.rows)[:, None]]
            else:
                values = table[each.entries(self.states)]
            total = total + values.sum(axis=0)
        return np.where(is_impossible(total), -np.inf, total)

    @cached_property
    def log_normaliser(self):
        return special.logsumexp(self.log_weights, axis=0)

    @cached_property
    def possible(self):
        return np.isfinite(self.log_normaliser)

    @cached_property
    def probabilities(self):
        return np.exp(self.log_weights - np.where(self.possible, self.log_normaliser, 0))

    def distribution(self, values, count):
        """The distribution (count, rows, batch) of values given as (rows, joint states)."""
        return (values == np.arange(count)[:, None, None]) @ self.probabilities

    def marginals(self, element):
        return self.distribution(self.states[[element]], self.sizes[element])

    def outcome_probabilities(self, scope):
        return self.distribution(scope.outcome(self.states), scope.outcomes)

    def counts(self, each):
        return self.distribution(each.entries(self.states), each.kinds * each.outcomes).sum(axis=1)

    def p_value(self, draws, member=0):
        """Of a chi-square test of joint draws. It is 0 if any draw is impossible."""
        expected = self.probabilities[:, member] * draws.shape[1]
        seen = np.bincount(np.ravel_multi_index(draws, self.sizes), minlength=expected.size)
        if seen[expected == 0].any():
            return 0.0
        common = expected >= 5
        seen, expected = (np.append(x[common], x[~common].sum()) for x in (seen, expected))
        if expected[-1] < 5:
            seen, expected = (np.append(x[:-2], x[-2:].sum()) for x in (seen, expected))
        return stats.chisquare(seen, expected).pvalue if seen.size > 1 else 1.0
