"""Loopy belief propagation and Gibbs sweeps."""

import pickle

import numpy as np
import pytest
from scipy import optimize, special

from pymc_mbml.arrays import is_impossible
from pymc_mbml.solvers.discrete import discrete_solver, loopy, methods
from tests.solvers.discrete.networks import Network, factor, grid_edges, log_table, random_network


def ring(length):
    return factor([np.arange(length), np.roll(np.arange(length), -1)], (2, 2))


def test_the_quiz_with_a_loop_gives_the_books_values(either_form):
    """Questions need C#, SQL, both and both. Only the first is answered correctly."""
    factors = [factor([0, 1], (2,), kind=[0, 1]), factor([[0, 0], [1, 1]], (2, 2))]
    tables = [log_table([0.2, 0.9, 0.8, 0.1]), log_table([0.8, 0.8, 0.8, 0.1])]
    for factorized, expected in (False, [0.800, 0.024]), (True, [0.809, 0.010]):
        solver = discrete_solver(np.array([2, 2]), factors, factorized)
        solution = solver.solve(tables)
        assert solver.exact is not factorized
        assert solution.converged
        np.testing.assert_allclose(solution.marginals(slice(0, 2))[1, :, 0], expected, atol=5e-4)


def test_on_a_ring_the_bethe_value_is_the_largest_eigenvalue():
    transfer = np.array([[2.0, 0.5], [1.0, 1.5]])
    solution = discrete_solver(np.full(5, 2), [ring(5)], True).solve([log_table(transfer)])
    largest = np.linalg.eigvals(transfer).max()
    np.testing.assert_allclose(solution.log_normaliser, 5 * np.log(largest), atol=1e-8)


@pytest.mark.parametrize("scale", [1.0, 1000.0])
def test_propagation_is_exact_on_forests(either_form, monkeypatch, scale):
    networks = [random_network(seed, scale) for seed in range(60)]
    forests = [network for network in networks if network.solver("factorized").exact]
    monkeypatch.setattr(methods, "junction_tree", lambda *arguments, **options: None)
    assert sum(not network.solver("tree").exact for network in forests) > 20
    for network in forests:
        solution, possible = network.solver("tree").solve(network.tables), network.possible
        np.testing.assert_array_equal(is_impossible(solution.log_normaliser), ~possible)
        pairs = [(solution.log_normaliser, network.log_normaliser)]
        for element in range(len(network.sizes)):
            pairs.append(
                (solution.marginals(slice(element, element + 1)), network.marginals(element))
            )
        for f, each in enumerate(network.factors):
            pairs.append((solution.counts(f), network.counts(each)))
            pairs.append(
                (solution.outcome_probabilities(f), network.outcome_probabilities(each.scope))
            )
        for found, expected in pairs:
            assert np.isfinite(found).all()
            np.testing.assert_allclose(found[..., possible], expected[..., possible], atol=1e-6)


def test_propagation_rules_out_only_impossible_states():
    for seed in range(60):
        network = random_network(seed, zeros=0.3)
        solution = network.solver("factorized").solve(network.tables)
        assert not is_impossible(solution.log_normaliser[network.possible]).any()
        for element in range(len(network.sizes)):
            found = solution.marginals(slice(element, element + 1))
            assert (found[network.marginals(element) > 1e-3] > 0).all()


def frustrated_clique(count, coupling, field):
    pairs = factor(np.triu_indices(count, 1), (2, 2))
    tables = [coupling * np.array([[1.0], [-1], [-1], [1]]), field * np.array([[-1.0], [1]])]
    return discrete_solver(np.full(count, 2), [pairs, factor(np.arange(count), (2,))], True), tables


def test_damping_settles_messages_that_would_oscillate(monkeypatch):
    count, coupling, field = 6, -0.6, 0.3
    solver, tables = frustrated_clique(count, coupling, field)
    solution = solver.solve(tables)
    assert solution.converged

    def gap(message):
        return np.arctanh(np.tanh(coupling) * np.tanh(field + (count - 2) * message)) - message

    expected = special.expit(2 * (field + (count - 1) * optimize.brentq(gap, -5, 5)))
    np.testing.assert_allclose(solution.marginals(slice(0, count))[1], expected, atol=1e-5)
    monkeypatch.setattr(loopy, "SHORTEST_STEP", 1.0)
    assert not solver.solve(tables).converged


def test_draws_follow_the_marginals():
    factors = [factor([[0, 0], [1, 1]], (2, 3))]
    solution = discrete_solver(np.array([2, 3]), factors, True).solve(
        [np.random.default_rng(0).normal(size=(6, 2))]
    )
    draws = solution.draw(np.random.default_rng(1), np.ones(20_000, int))
    for element in 0, 1:
        expected = solution.marginals(slice(element, element + 1))[:, 0, 1]
        np.testing.assert_allclose(np.bincount(draws[element]) / 20_000, expected, atol=0.015)


def test_a_sweep_leaves_the_distribution_unchanged():
    rng, tested = np.random.default_rng(2), 0
    for seed in range(80):
        network = random_network(seed, batch=1)
        solver = network.solver("past the limit")
        if not solver.exact and network.possible[0]:
            start = network.states[
                :, rng.choice(len(network.probabilities), 3000, p=network.probabilities[:, 0])
            ]
            assert network.p_value(solver.sweep(network.tables, start.astype(np.int32), rng)) > 1e-4
            tested += 1
    assert tested > 10


def test_sweeps_reach_the_distribution_of_each_member():
    rng = np.random.default_rng(3)
    network = Network(np.full(4, 2), [ring(4)], [rng.normal(0, 0.5, (4, 2))])
    solver, states = (
        pickle.loads(pickle.dumps(network.solver("factorized"))),
        np.zeros((4, 4000), np.int32),
    )
    for _ in range(20):
        states = solver.sweep([np.tile(network.tables[0], 2000)], states, rng)
    assert min(network.p_value(states[:, member::2], member) for member in (0, 1)) > 1e-3


def test_a_pair_that_must_agree_moves_together_from_an_impossible_start(either_form):
    rng = np.random.default_rng(4)
    tables = [rng.normal(0, 0.3, (4, 1)), log_table([1, 0, 0, 1])]
    network = Network(np.full(3, 2), [ring(3), factor([0, 1], (2, 2))], tables)
    solver, states = network.solver("factorized"), np.tile(np.int32([[0], [1], [0]]), 200)
    for _ in range(5):
        states = solver.sweep(tables, states, rng)
    assert network.p_value(states) > 1e-3


def test_a_large_grid_is_loopy_and_its_neighbours_stay_exact():
    rng = np.random.default_rng(5)
    small = Network(np.full(9, 2), [factor(grid_edges(3), (2, 2))], [rng.normal(0, 0.2, (4, 1))])
    edges = factor(np.hstack([grid_edges(3), 9 + grid_edges(40)]), (2, 2))
    solver = discrete_solver(np.full(1609, 2), [edges])
    solution = solver.solve(small.tables)
    assert not solver.exact
    assert "loopy belief propagation over 1,600 elements" in solver.description
    np.testing.assert_allclose(solution.marginals(slice(4, 5)), small.marginals(4))
    assert solution.query(factor([9, 1000], (2, 2)).scope) is None
