"""Enumeration and the junction tree, against brute force."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pymc_mbml.arrays import is_impossible
from pymc_mbml.solvers.discrete import cliques, components, enumeration, methods, solver
from tests.solvers.discrete.networks import Network, factor, random_network, random_scope

seeds = st.integers(0, 2**32)
seeded = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
both_methods = pytest.mark.parametrize("method", ["enumeration", "tree"])


def assert_same(found, expected, network):
    assert found.shape == expected.shape
    assert np.isfinite(found).all()
    np.testing.assert_allclose(
        found[..., network.possible], expected[..., network.possible], 1e-8, 1e-250
    )


def assert_solves(solution, network):
    np.testing.assert_array_equal(is_impossible(solution.log_normaliser), ~network.possible)
    found, expected = (
        solution.log_normaliser[network.possible],
        network.log_normaliser[network.possible],
    )
    np.testing.assert_allclose(found, expected, 1e-10, 1e-10)
    for element in range(len(network.sizes)):
        assert_same(
            solution.marginals(slice(element, element + 1)), network.marginals(element), network
        )
    for f, each in enumerate(network.factors):
        assert_same(solution.counts(f), network.counts(each), network)
        assert_same(
            solution.outcome_probabilities(f), network.outcome_probabilities(each.scope), network
        )


@seeded
@given(seeds, st.sampled_from([1.0, 1000.0]))
def test_enumeration_matches_brute_force(seed, scale):
    network = random_network(seed, scale)
    assert_solves(network.solver("enumeration").solve(network.tables), network)


@seeded
@given(seeds, st.sampled_from([1.0, 100.0, 1000.0]))
def test_junction_tree_matches_brute_force(either_form, seed, scale):
    network = random_network(seed, scale)
    assert_solves(network.solver("tree").solve(network.tables), network)


@seeded
@given(seeds)
def test_the_ordering_for_large_graphs_gives_the_same_answers(monkeypatch, seed):
    monkeypatch.setattr(cliques, "SMALL_GRAPH", 0)
    network = random_network(seed)
    assert_solves(network.solver("tree").solve(network.tables), network)


@seeded
@given(seeds)
def test_work_in_small_pieces_gives_the_same_answers(monkeypatch, seed):
    monkeypatch.setattr(components, "SLAB", 2)
    monkeypatch.setattr(enumeration, "CHUNK", 1)
    monkeypatch.setattr(methods, "PART_SIZE", 7)
    monkeypatch.setattr(methods, "MOST_SHAPES", 2)
    monkeypatch.setattr(solver, "KEPT_COST", 0)
    network = random_network(seed)
    assert_solves(network.solver().solve(network.tables), network)


@both_methods
def test_interleaved_components_with_different_rows(method):
    pairs = factor([[0, 1, 5, 0], [3, 4, 2, 3]], (2, 2), kind=[0, 1, 1, 1])
    singles = factor([3, 3, 3, 1, -1], (2,), kind=[0, 1, 0, 2, 2])
    rng = np.random.default_rng(0)
    tables = [rng.normal(size=(8, 2)), rng.normal(size=(6, 1))]
    network = Network(np.full(6, 2), [pairs, singles], tables)
    assert_solves(network.solver(method).solve(tables), network)


@both_methods
@pytest.mark.parametrize("scale", [1.0, 1000.0])
def test_draws_follow_the_joint_distribution(either_form, method, scale):
    rng = np.random.default_rng(0)
    for seed in range(20):
        network = random_network(seed, scale)
        solution = network.solver(method).solve(network.tables)
        members = np.tile(np.arange(network.possible.size), 3000)
        draws = solution.draw(rng, members)
        assert draws.dtype == np.int32
        for member in np.flatnonzero(network.possible):
            assert network.p_value(draws[:, members == member], member) > 1e-4


@both_methods
@pytest.mark.parametrize("copies", [1, 2000])
def test_a_sweep_is_an_independent_draw(method, copies):
    rng = np.random.default_rng(1)
    table = rng.normal(size=(9, 1))
    network = Network(np.full(3, 3), [factor([[0, 1, 2], [1, 2, 0]], (3, 3))], [table])
    start = np.zeros((3, 2000), np.int32)
    assert (
        network.p_value(network.solver(method).sweep([np.tile(table, copies)], start, rng)) > 1e-3
    )


@both_methods
@seeded
@given(seeds)
def test_counts_at_counts_the_rows_in_each_entry(method, seed):
    network = random_network(seed)
    states, built = network.states[:, -4:].astype(np.int32), network.solver(method)
    for f, each in enumerate(network.factors):
        entries = np.arange(each.kinds * each.outcomes)[:, None, None]
        expected = (each.entries(states) == entries).sum(axis=1)
        np.testing.assert_array_equal(built.counts_at(states)[f], expected)


@seeded
@given(seeds)
def test_queries_match_brute_force(seed):
    network = random_network(seed)
    scope = random_scope(np.random.default_rng(seed + 1), network.sizes)
    found = network.solver().solve(network.tables).query(scope)
    assert_same(found, network.outcome_probabilities(scope), network)


@both_methods
def test_rewiring_follows_new_kinds_and_leaves_the_old_solver_valid(method):
    for seed in range(15):
        old = random_network(seed)
        first = old.solver(method)
        assert_solves(first.solve(old.tables), old)
        factors = [
            replace(f, kind=(f.kind + 1) % f.kinds, scope=replace(f.scope)) for f in old.factors
        ]
        new = Network(old.sizes, factors, old.tables)
        assert_solves(first.rewired(factors).solve(new.tables), new)
        assert_solves(first.solve(old.tables), old)


def test_rewiring_refuses_other_scopes():
    built = Network(np.full(3, 2), [factor([0, 1], (2, 2))], []).solver()
    assert built.rewired([factor([0, 2], (2, 2))]) is None
    assert built.rewired([]) is None


@both_methods
def test_a_used_solver_survives_pickling(method):
    for seed in range(8):
        network = random_network(seed)
        built = network.solver(method)
        assert_solves(built.solve(network.tables), network)
        assert_solves(pickle.loads(pickle.dumps(built)).solve(network.tables), network)
