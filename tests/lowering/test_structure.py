"""What a model means shows in its factors, however it is spelt."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_mbml.expressions import operations as ops
from pymc_mbml.expressions.algebra import is_call
from pymc_mbml.expressions.linear import parts
from pymc_mbml.expressions.nodes import Affine, Constant, Opaque
from pymc_mbml.lowering.model import Lowering
from tests.lowering import spellings
from tests.lowering.spellings import X, Y, bits, built, coin, positive, real, seen, unit


def lowered(spelling):
    return Lowering(built(spelling)).current()


def nonlinear_terms(factors):
    return [node for factor in factors for _, node in parts(factor.expression)[1]]


def data_factors(spelling):
    return [factor for factor in lowered(spelling).graph.factors if factor.sources[0].is_data]


def is_call_of_linears(node, *operations):
    linear = all(isinstance(child, Affine) for child in node.children)
    return linear and any(is_call(node, operation) for operation in operations)


def degree(node):
    """The degree in the variable 'x', of an expression made of squares and products."""
    if "real" not in {segment.support for segment in node.space.within(node.variables)}:
        return 0
    if isinstance(node, Affine):
        return 1
    assert is_call(node, ops.SQUARE) or is_call(node, ops.PRODUCT)
    return sum(map(degree, node.children)) * (2 if is_call(node, ops.SQUARE) else 1)


@pytest.mark.parametrize("name", spellings.CONJUGATE)
def test_conjugate_uses_are_linear_in_the_features(name):
    assert not nonlinear_terms(lowered(spellings.CONJUGATE[name]).graph.factors)


@pytest.mark.parametrize("name", spellings.GAUSSIAN)
def test_linear_gaussian_models_are_quadratic(name):
    terms = nonlinear_terms(lowered(spellings.GAUSSIAN[name]).graph.factors)
    assert terms
    assert all(is_call_of_linears(node, ops.SQUARE, ops.PRODUCT) for node in terms)


@pytest.mark.parametrize("name", spellings.SCALED_GAUSSIAN)
def test_an_unknown_scale_multiplies_a_square(name):
    (term,) = nonlinear_terms(data_factors(spellings.SCALED_GAUSSIAN[name]))
    assert is_call(term, ops.PRODUCT)
    if name in ("quadratic_form", "scaled_matrix"):
        assert degree(term) == 2
    else:
        precision, square = term.children
        assert is_call_of_linears(square, ops.SQUARE)
        assert not precision.variables & square.variables


@pytest.mark.parametrize("name", spellings.LINKED)
def test_links_are_logs_of_linear_predictors(name):
    terms = nonlinear_terms(data_factors(spellings.LINKED[name]))
    links = [node for node in terms if not is_call_of_linears(node, ops.SQUARE)]
    assert all(is_call_of_linears(node, *ops.LOGS_OF_LINKS) for node in links)
    assert len({ops.LOGS_OF_LINKS[node.operation] for node in links}) == 1


@pytest.mark.parametrize("name", spellings.DISCRETE)
def test_discrete_models_are_narrow_tables(name):
    for factor in lowered(spellings.DISCRETE[name]).graph.factors:
        assert isinstance(factor.expression, Constant)
        assert factor.scope is None or len(factor.scope.sizes) <= 3


@pytest.mark.parametrize(
    "name", ["offset_chance", "chance_past_one", "wrong_slot", "uniform_limit", "truncated_gamma"]
)
def test_what_only_looks_conjugate_is_not_linear(name):
    assert nonlinear_terms(data_factors(spellings.OTHER[name]))


@pytest.mark.parametrize("name", ["sort", "determinant", "learned_kernel", "garch"])
def test_unreadable_operations_are_opaque(name):
    nodes = [n for f in data_factors(spellings.OTHER[name]) for n in f.expression.nodes]
    assert any(isinstance(node, Opaque) for node in nodes)


@pytest.mark.parametrize(
    ("name", "foreign"), [("lkj", {"chol"}), ("latent_limit", {"s", "u"}), ("weibull", set())]
)
def test_foreign_variables(name, foreign):
    variables = lowered(spellings.OTHER[name]).graph.continuous
    assert {variable.name for variable in variables if variable.foreign} == foreign


@pytest.mark.parametrize(
    "has_skills",
    [
        lambda skill, needed: pt.all(skill[:, None, :] >= needed, axis=-1),
        lambda skill, needed: pt.prod(skill[:, None, :] ** needed, axis=-1),
        lambda skill, needed: pt.eq(skill @ needed.T, needed.sum(axis=1)),
    ],
)
def test_people_share_the_table_of_a_question(has_skills):
    needed = np.eye(10, 30, dtype=int) + np.eye(10, 30, 15, dtype=int)
    answers = np.random.default_rng(0).integers(2, size=(200, 10))
    (factor,) = data_factors(
        lambda: coin(pt.switch(has_skills(bits((200, 30)), needed), 0.9, unit(10)), answers)
    )
    assert (factor.kinds, factor.scope.sizes, factor.outcomes) == (20, (2, 2), 2)


def test_symbols_share_the_table_of_an_emission():
    symbols = np.arange(500) % 2
    emission = pt.as_tensor(spellings.TRANSITION)
    (factor,) = data_factors(lambda: pm.Categorical("y", emission[bits(500)], observed=symbols))
    assert factor.kinds == 2


@pytest.mark.parametrize(
    ("log_density", "normal"), [(lambda x: -(x**2), True), (lambda x: -abs(x), False)]
)
def test_a_prior_written_by_hand_is_normal_if_it_is_quadratic(log_density, normal):
    (variable,) = lowered(lambda: seen(pm.CustomDist("x", logp=log_density))).graph.continuous
    assert variable.normal_prior == normal


def test_a_long_cumulative_sum_stays_sparse():
    steps = 100_000
    graph = lowered(lambda: seen(real(steps).cumsum(), np.zeros(steps))).graph
    leaves = [n for f in graph.factors for n in f.expression.nodes if isinstance(n, Affine)]
    assert sum(leaf.matrix.nnz for leaf in leaves) <= 3 * steps


def test_a_loop_of_scalars_becomes_one_factor():
    def chain():
        x = real()
        for step in range(30):
            x = pm.Normal(f"x{step}", 0.5 * x)

    (factor,) = lowered(chain).graph.factors
    assert factor.name_of_row(7) == "x6"


def test_a_centred_effect_keeps_one_product():
    def model():
        effect = positive() * real(6)
        seen(effect - effect.mean())

    (square,) = nonlinear_terms(data_factors(model))
    assert len(parts(square.children[0])[1]) == 1


def test_a_linear_deterministic_is_a_matrix():
    table = lowered(lambda: seen(pm.Deterministic("d", X @ real(3) + Y))).table("d")
    assert isinstance(table.expression, Affine)
    np.testing.assert_allclose(table.expression.matrix.toarray()[table.kind], X)
    np.testing.assert_allclose(table.expression.offset[table.kind], Y)


def test_unobserved_descendants_leave_the_graph_and_are_drawn_from_their_parents():
    def model():
        x = real()
        seen(x)
        pm.StudentT("next", 30, mu=x, sigma=1e-3, shape=2)
        pm.NormalMixture("either", [0.5, 0.5], pt.stack([x, x]), 1e-3)

    result = lowered(model)
    assert result.forward_names == ["next", "either"]
    state, x = result.graph.blank_state(3), np.array([-5.0, 0, 5])
    result.graph.assign(state, {"x": x})
    drawn = result.values(state, result.forward_names, np.random.default_rng(0))
    np.testing.assert_allclose(drawn["next"], np.c_[x, x], atol=0.01)
    np.testing.assert_allclose(drawn["either"], x, atol=0.01)
