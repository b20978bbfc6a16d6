"""Simplified expressions against NumPy, and their slopes against finite differences."""

import numpy as np
import pytest
from scipy import sparse, special

from pymc_mbml.arrays import selection
from pymc_mbml.expressions import operations as ops
from pymc_mbml.expressions.algebra import (
    apply,
    divide,
    exp,
    log,
    log_add_exp,
    log_one_minus_exp,
    multiply,
    power,
)
from pymc_mbml.expressions.evaluation import add_gradient, evaluate
from pymc_mbml.expressions.linear import add, concatenate, mapped, same, scale, subtract, take
from pymc_mbml.expressions.logic import greater, switch
from pymc_mbml.expressions.nodes import Affine, Constant, affine
from pymc_mbml.expressions.space import Segment, Space

SPACE = Space(
    [
        Segment(0, "real", 3, 0, np.array(-np.inf), np.array(np.inf)),
        Segment(1, "positive", 3, 3, np.array(0.0), np.array(np.inf)),
        Segment(2, "unit", 3, 12, np.array(0.0), np.array(1.0)),
    ]
)
ELEMENTS = [affine(SPACE, selection(s.columns(), SPACE.size), np.zeros(1)) for s in SPACE.segments]
VALUES = np.array([[-0.7, 0.2, 1.5], [0.3, 1.0, 4.0], [0.1, 0.5, 0.8]])[..., None]
MATRIX = np.array([[1.0, 0, -2], [0.5, 0.5, 0.5]])
FEATURES = np.empty((SPACE.size, 1))
for segment, values in zip(SPACE.segments, VALUES, strict=True):
    segment.write(FEATURES, values)

# Each is a function of a real x, a positive s and a probability p: ours, then NumPy's.
LINEAR = {
    "log of a product": (lambda x, s, p: log(multiply(s, p)), lambda x, s, p: np.log(s * p)),
    "log of a complement": (lambda x, s, p: log(subtract(1, p)), lambda x, s, p: np.log1p(-p)),
    "precision": (lambda x, s, p: power(scale(2, power(s, 0.5)), -2), lambda x, s, p: 0.25 / s),
    "exp of a log": (lambda x, s, p: exp(subtract(1, log(s))), lambda x, s, p: np.e / s),
    "log1mexp": (lambda x, s, p: log_one_minus_exp(log(p)), lambda x, s, p: np.log1p(-p)),
    "shares of a whole": (
        lambda x, s, p: add(multiply(p, x), multiply(subtract(1, p), x)),
        lambda x, s, p: x,
    ),
}
NONLINEAR = {
    "standardised": (lambda x, s, p: power(divide(x, s), 2), lambda x, s, p: (x / s) ** 2),
    "odds": (
        lambda x, s, p: divide(s, add(s, exp(x))),
        lambda x, s, p: s / (s + np.exp(x)),
    ),
    "latent exponent": (lambda x, s, p: power(s, x), lambda x, s, p: s**x),
    "softplus": (lambda x, s, p: log(add(2, exp(x))), lambda x, s, p: np.log(2 + np.exp(x))),
    "log_add_exp": (lambda x, s, p: log_add_exp(x, s), lambda x, s, p: np.logaddexp(x, s)),
    "cloglog": (
        lambda x, s, p: log(subtract(1, exp(scale(-1, exp(x))))),
        lambda x, s, p: np.log(-np.expm1(-np.exp(x))),
    ),
    "interval": (
        lambda x, s, p: log(subtract(apply(ops.PROBIT.cdf, add(x, s)), apply(ops.PROBIT.cdf, x))),
        lambda x, s, p: np.log(special.ndtr(x + s) - special.ndtr(x)),
    ),
    "choice": (lambda x, s, p: switch(greater(x, p), s, x), lambda x, s, p: np.where(x > p, s, x)),
    "long sum": (
        lambda x, s, p: mapped(sparse.csr_array(MATRIX), apply(ops.GAMMALN, s)),
        lambda x, s, p: MATRIX @ special.gammaln(s),
    ),
    "scalar times vector": (
        lambda x, s, p: multiply(take(exp(x), np.array([1])), apply(ops.TANH, s)),
        lambda x, s, p: np.exp(x[1]) * np.tanh(s),
    ),
    "joined": (
        lambda x, s, p: concatenate([exp(x), Constant(2), exp(p), s], [3, 2, 3, 3]),
        lambda x, s, p: np.vstack([np.exp(x), [[2], [2]], np.exp(p), s]),
    ),
}
CASES = LINEAR | NONLINEAR


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    ours, theirs = CASES[name]
    np.testing.assert_allclose(evaluate(ours(*ELEMENTS), FEATURES), theirs(*VALUES), rtol=1e-12)


@pytest.mark.parametrize("name", LINEAR)
def test_functions_of_one_feature_are_linear(name):
    assert isinstance(LINEAR[name][0](*ELEMENTS), Affine)


@pytest.mark.parametrize("name", CASES)
def test_bounds_hold(name):
    ours, theirs = CASES[name]
    (lower, upper), values = ours(*ELEMENTS).bounds, theirs(*VALUES)[:, 0]
    assert not ((values < lower) | (values > upper)).any()


@pytest.mark.parametrize("name", CASES)
def test_gradients(name):
    expression, known, found = CASES[name][0](*ELEMENTS), {}, np.zeros_like(FEATURES)
    weights = 1.0 + np.arange(expression.size)[:, None]
    evaluate(expression, FEATURES, known)
    add_gradient(expression, weights, known, expression.variables, found)
    steps = 1e-6 * np.eye(SPACE.size)
    rise = evaluate(expression, FEATURES + steps) - evaluate(expression, FEATURES - steps)
    np.testing.assert_allclose(found, rise.T @ weights / 2e-6, rtol=1e-6, atol=1e-7)


def test_supports_decide_comparisons():
    x, s, p = ELEMENTS
    assert greater(multiply(s, exp(x)), 0).offset.all()
    assert not greater(p, 1).offset.any()
    assert greater(s, 1).variables


def test_a_zero_weight_removes_an_undefined_value():
    masked = scale([0, 1, 1], log(ELEMENTS[0]))
    np.testing.assert_allclose(evaluate(masked, FEATURES)[:, 0], [0, np.log(0.2), np.log(1.5)])


def test_equal_functions_are_told_from_unequal_ones():
    x, s, _ = ELEMENTS
    assert same(exp(add(x, s)), exp(add(s, x)))
    assert not same(exp(add(x, s)), exp(subtract(x, s)))
    assert not same(exp(x), exp(take(x, np.array([0, 2, 1]))))


@pytest.mark.parametrize("sign", [1, -1])
def test_intervals_are_stable_in_both_tails(sign):
    ends = np.array([[41.0], [-40.0]])[::sign]
    expected = special.logsumexp(special.log_ndtr([-40, -41]), b=[1, -1])
    assert ops.PROBIT.log_interval.function(*ends) == pytest.approx(expected)
