from dataclasses import replace

import numpy as np
import pytest

from pymc_mbml.expressions.nodes import Constant
from pymc_mbml.solvers.discrete import network
from tests.solvers.discrete.networks import Network, factor, grid_edges, random_scope


def with_table(each, logs):
    return replace(each, expression=Constant(logs), derived={})


def random_factor(rng, sizes, scale):
    while not (scope := random_scope(rng, sizes)).rows:
        pass
    logs = rng.normal(0, scale, 2 * scope.outcomes)
    logs[rng.random(logs.size) < 0.04] = -np.inf
    kind = rng.integers(2, size=scope.rows)
    return replace(factor([0], [1]), kind=kind, kinds=2, expression=Constant(logs), scope=scope)


def brute_force(sizes, factors):
    return Network(sizes, factors, [each.expression.offset[:, None] for each in factors])


def assert_exact(found, truth):
    marginals = [truth.marginals(element).ravel() for element in range(truth.sizes.size)]
    assert found[0] == pytest.approx(np.concatenate(marginals), rel=1e-9, abs=1e-100)
    assert found[1] == pytest.approx(truth.log_normaliser[0])


@pytest.mark.parametrize("merged", [1, 12, 128])
@pytest.mark.parametrize("scale", [1, 200])
def test_changing_factors_match_brute_force(merged, scale, monkeypatch):
    monkeypatch.setattr(network, "MERGED_STATES", merged)
    rng, answered = np.random.default_rng(merged), 0
    for _ in range(15):
        sizes = rng.choice([1, 2, 2, 3], rng.integers(1, 9))
        solver, factors = network.Network(sizes), [random_factor(rng, sizes, scale) for _ in "abc"]
        for _ in range(6):
            factors[rng.integers(3)] = random_factor(rng, sizes, scale)
            found, truth = solver.solve(factors), brute_force(sizes, factors)
            if found is None:
                assert scale > 1 or not truth.possible[0]
            else:
                assert_exact(found, truth)
                answered += 1
    assert answered > 40


def test_weights_that_would_underflow_are_left_to_the_general_solver(monkeypatch):
    monkeypatch.setattr(network, "MERGED_STATES", 1)
    equal = with_table(factor([[0, 1], [1, 2]], [2, 2]), [0, -np.inf, -np.inf, 0])
    pulls = with_table(factor([0, 2], [2], kind=[0, 1]), [0, -900, -901, 0])
    assert network.Network(np.full(3, 2)).solve([equal, pulls]) is None


def test_links_that_keep_moving_are_mostly_left_to_the_general_solver():
    rng, sizes = np.random.default_rng(0), np.full(24, 2)
    solver, logs = network.Network(sizes), np.log([4.0, 1, 1, 4])
    totals = []
    for _ in range(60):
        order = rng.permutation(24)
        if found := solver.solve([with_table(factor([order[:-1], order[1:]], [2, 2]), logs)]):
            totals.append(found[1])
    assert 5 < len(totals) < 20  # all the links together would be far too many
    assert totals == pytest.approx([np.log(2) + 23 * np.log(5)] * len(totals))


def test_a_wide_network_is_refused():
    grid = with_table(factor(grid_edges(16), [2, 2]), np.log([2.0, 1, 1, 2]))
    solver = network.Network(np.full(256, 2))
    assert solver.solve([grid]) is None
    assert not solver.is_small
