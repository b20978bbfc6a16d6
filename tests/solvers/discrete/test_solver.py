"""The choice of method, large and empty models, and data of probability zero."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from pymc_mbml.solvers.discrete import discrete_solver
from tests.solvers.discrete.networks import Network, factor, log_table


def chain(steps, states):
    moves = factor([np.arange(steps - 1), np.arange(1, steps)], (states, states))
    return discrete_solver(
        np.full(steps, states), [moves, factor(np.arange(steps), (states,), np.arange(steps))]
    )


@pytest.mark.parametrize("scale", [1.0, 500.0])
def test_a_long_chain_matches_forward_backward(scale):
    rng, steps = np.random.default_rng(0), 1500
    moves, evidence = rng.normal(size=(3, 3)), rng.normal(0, scale, (steps, 3))
    moves[0, 2] = moves[1, 1] = -np.inf
    forward, backward = evidence.copy(), np.zeros((steps, 3))
    for t in range(1, steps):
        forward[t] += np.logaddexp.reduce(forward[t - 1, :, None] + moves, axis=0)
        backward[-t - 1] = np.logaddexp.reduce(moves + evidence[-t] + backward[-t], axis=1)
    solution = chain(steps, 3).solve([moves.reshape(-1, 1), evidence.reshape(-1, 1)])
    np.testing.assert_allclose(solution.log_normaliser, special.logsumexp(forward[-1]))
    expected = special.softmax(forward + backward, axis=1).T
    np.testing.assert_allclose(solution.marginals(slice(0, steps))[..., 0], expected, atol=1e-8)


def test_a_state_that_is_long_improbable_can_still_win():
    """The state never changes. Half the evidence is for state 0, then as much is for state 1."""
    evidence = np.repeat([[0.0, -5.0], [-5.0, 0.0]], 1000, axis=0)
    solution = chain(2000, 2).solve([log_table([1, 0, 0, 1]), evidence.reshape(-1, 1)])
    np.testing.assert_allclose(solution.log_normaliser, np.log(2) - 5000)
    np.testing.assert_allclose(solution.marginals(slice(0, 2000)), 0.5)


def test_ties_between_huge_log_weights_still_sum_to_one():
    evidence = np.tile([-1e18, -1e18, -3e18], 20)[:, None]
    solution = chain(20, 3).solve([np.zeros((9, 1)), evidence])
    np.testing.assert_allclose(solution.marginals(slice(0, 20))[..., 0].T, [[0.5, 0.5, 0]] * 20)


def test_a_hub_with_many_children():
    children, table = 5000, np.array([[0.1, 0.3], [0.25, 0.1501]])
    spokes = factor([np.zeros(children), 1 + np.arange(children)], (2, 2))
    solution = discrete_solver(np.full(children + 1, 2), [spokes]).solve([log_table(table)])
    expected = special.softmax(children * np.log(table.sum(axis=1)))
    np.testing.assert_allclose(solution.marginals(slice(0, 1)).ravel(), expected)


def test_one_element_with_many_states():
    table = np.random.default_rng(1).normal(size=(50_000, 1))
    solution = discrete_solver(np.array([50_000]), [factor([0, 0], (50_000,))]).solve([table])
    np.testing.assert_allclose(solution.counts(0), 2 * special.softmax(2 * table))


def test_no_elements_and_no_factors():
    solver, rng = discrete_solver(np.zeros(0, int), []), np.random.default_rng(0)
    solution = solver.solve([])
    assert solver.exact
    assert solution.log_normaliser.tolist() == [0]
    assert solution.draw(rng, np.zeros(5, int)).shape == (0, 5)
    assert solver.sweep([], np.zeros((0, 3), np.int32), rng).shape == (0, 3)


def test_rows_without_elements_are_constants():
    solver = discrete_solver(np.zeros(0, int), [factor([-1, -1], (2,))])
    solution = solver.solve([log_table([0.5, 9])])
    np.testing.assert_allclose(solution.log_normaliser, np.log(0.25))
    assert solution.counts(0).tolist() == [[2], [0]]


def test_the_description_counts_components_and_states():
    solver = discrete_solver(np.full(6, 3), [factor([[0, 2], [1, 3]], (3, 3))])
    assert solver.description == "exact, 4 components of up to 9 states"


def test_a_forest_is_exact_whatever_is_asked():
    network = Network(np.full(9, 3), [factor([np.arange(8), np.arange(1, 9)], (3, 3))], [])
    assert network.solver("factorized").exact
    assert network.solver("past the limit").exact


@pytest.mark.parametrize("method", ["enumeration", "tree", "factorized"])
def test_blame_finds_the_observation_that_contradicts_the_rest(method):
    harmless = factor([0, 1, 2], (2,), is_data=True)
    seen = factor([3, 0, 3, 2, 3], (2,), kind=[0, 0, 0, 1, 0], is_data=True)
    equal = factor([[0, 1, 2], [1, 2, 0]], (2, 2))
    tables = [
        log_table([0.5, 0.5]),
        np.hstack([np.zeros((4, 1)), log_table([1, 0, 0, 1])]),
        log_table([1, 0, 0, 1]),
    ]
    solver = Network(np.full(4, 2), [harmless, seen, equal], tables).solver(method)
    assert solver.blame(tables) == (1, 3)


def test_small_models_do_not_load_numba():
    script = """
import sys
import numpy as np
from tests.solvers.discrete.networks import discrete_solver, factor, grid_edges
for states, count, edges in (2, 16, grid_edges(4)), (3, 9, [range(8), range(1, 9)]):
    solver = discrete_solver(np.full(count, states), [factor(edges, (states, states))])
    solution = solver.solve([np.zeros((states**2, 1))])
    solution.marginals(slice(0, count))
    solution.draw(np.random.default_rng(0), np.zeros(4000, int))
sys.exit("pymc_mbml.solvers.compiled" in sys.modules)
"""
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3]).returncode
        == 0
    )
