import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_mbml.arrays import is_impossible
from pymc_mbml.graph import Scope, State, weighted_total
from pymc_mbml.lowering.model import Lowering


def graph_of(model):
    return Lowering(model).current().graph


def test_a_scope_counts_joint_states_in_c_order_and_ignores_absent_ports():
    ports = np.array([[0, 1], [2, -1]])
    scope = Scope(ports, (2, 3), np.zeros(2, int), np.arange(6)[None], 6)
    states = np.array([[1, 0], [0, 1], [2, 1]])
    np.testing.assert_array_equal(scope.outcome(states), [[5, 1], [0, 3]])


def test_a_zero_weight_removes_an_impossible_entry():
    values = np.array([[-np.inf, -np.inf], [-2.0, -3.0]])
    possible, impossible = weighted_total(np.array([[0.0, 1.0], [2.0, 2.0]]), values)
    assert possible == -4
    assert is_impossible(impossible)


def test_members_of_a_batch_can_be_picked_joined_and_replaced():
    state = State(np.array([[0.0, 1, 2]]), np.array([[3, 4, 5]]))
    other = State.joined([state.members([2]), state.members([0, 0])])
    state.replace(np.array([True, True, False]), other)
    assert (state.features.tolist(), state.states.tolist()) == ([[2, 0, 2]], [[5, 3, 5]])


def test_values_come_back_as_they_were_assigned():
    with pm.Model() as model:
        steps, effects = pm.Normal("steps", shape=200), pm.ZeroSumNormal("effects", shape=3)
        level = steps.cumsum() + effects[0] + pm.DiscreteUniform("n", -2, 2)
        pm.Normal("y", level, pm.Exponential("sigma"), observed=np.zeros(200))
    values = {
        "steps": np.random.default_rng(0).normal(size=(2, 200)),
        "effects": np.array([[1.0, -3, 2], [0, 1, -1]]),
        "n": np.array([[-2], [1]]),
        "sigma": np.array([[1e-8], [1e9]]),
    }
    graph = graph_of(model)
    state = graph.blank_state(2)
    graph.assign(state, values)
    for variable in graph.variables:
        np.testing.assert_allclose(variable.read(state).T, values[variable.name], atol=1e-12)


def test_the_volume_of_new_coordinates_is_their_jacobian():
    with pm.Model() as model:
        level = (3 * pm.Normal("steps", shape=70)).cumsum() + pm.ZeroSumNormal("z", shape=4)[0]
        pm.Normal("y", level, observed=np.zeros(70))
    graph = graph_of(model)
    jacobian = np.vstack([variable.expression.matrix.toarray() for variable in graph.continuous])
    assert graph.log_volume == pytest.approx(np.linalg.slogdet(jacobian.T @ jacobian)[1] / 2)


def test_the_components_of_a_mixture_are_summed_out():
    with pm.Model() as model:
        pm.NormalMixture("y", [0.3, 0.7], [-1, 2], 1, observed=[0.5])
    graph = graph_of(model)
    expected = np.log(stats.norm.pdf(0.5, [-1, 2]) @ [0.3, 0.7])
    assert graph.log_density(graph.blank_state(1)) == pytest.approx(expected)
