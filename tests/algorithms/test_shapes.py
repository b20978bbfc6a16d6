"""Shapes, names, dtypes and model surgery, under each kind of algorithm."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special
from scipy.stats import beta, binom, gamma, halfnorm, norm, poisson

import pymc_mbml as mb
from tests.algorithms.truth import (
    Truth,
    assert_inferred,
    assert_right,
    between,
    decades,
    integers,
    known,
    on_grid,
)

METHODS = pytest.mark.parametrize("method", ["auto", "ep", "vmp"])


def test_broadcasting_over_larger_data():
    seen = np.arange(24).reshape(4, 2, 3) % 5 == 0
    pm.Bernoulli("k", pm.Beta("p", 1, 2, shape=(2, 1)), observed=seen)
    wins = seen.sum(axis=(0, 2))[:, None]
    assert assert_right(known(p=beta(1 + wins, 14 - wins)), exact=True)["p"].mean().shape == (2, 1)


def test_size_one_scale_over_many_rows():
    pm.Normal("y", 0, pm.HalfNormal("s", 1, shape=(1, 1)), observed=np.ones((2, 3)))
    truth = on_grid(lambda s: halfnorm.logpdf(s) + 6 * norm.logpdf(1, 0, s), s=decades(0.1, 9))
    assert assert_right(truth)["s"].mean().shape == (1, 1)


@METHODS
def test_no_rows_of_data(method):
    pm.Bernoulli("k", pm.Beta("p", 2, 3), observed=np.zeros(0, int))
    pm.Bernoulli("l", logit_p=pm.Normal("x", 1, 2), observed=np.zeros(0, int))
    assert_inferred(known(0, p=beta(2, 3), x=norm(1, 2)), method=method)


EMPTY = {
    "Normal": lambda: pm.Normal("none", 0, 1, shape=0),
    "Beta": lambda: pm.Beta("none", 1, 1, shape=0),
    "Bernoulli": lambda: pm.Bernoulli("none", 0.5, shape=0),
    "HalfNormal": lambda: pm.HalfNormal("none", 1, shape=0),
}


@pytest.mark.parametrize("kind", EMPTY)
@pytest.mark.parametrize("exact", [True, False])
def test_variable_of_size_zero(kind, exact):
    pm.Normal("rows", EMPTY[kind](), 1, observed=np.zeros(0))
    x = pm.Normal("x", 0, 1)
    pm.Normal("y", x, 1, observed=1) if exact else pm.Laplace("y", x, 1, observed=1)
    truth = on_grid(
        lambda x: norm.logpdf(x) + (norm.logpdf(1, x) if exact else -abs(x - 1) - np.log(2)),
        x=between(-8, 8),
    )
    assert assert_right(truth, exact)["none"].mean().shape == (0,)


def test_variables_with_one_possible_value():
    w = pm.Dirichlet("w", [2.0])
    pm.Categorical("k", w, observed=[0, 0])
    n = pm.DiscreteUniform("n", 3, 3)
    pm.Binomial("wins", n, pm.Beta("p", 1, 1), observed=2)
    assert_right(Truth(known(p=beta(3, 2)).moments | {"n": (3, 0), "w": (1, 0)}, np.log(0.25)))


def test_certain_gate_in_an_inexact_model():
    on = pm.Bernoulli("on", 1.0)
    pm.Bernoulli("y", logit_p=on * pm.Normal("x", 0, 2), observed=1)
    truth = on_grid(lambda x: norm.logpdf(x, 0, 2) + special.log_expit(x), x=between(-14, 14))
    assert_right(Truth(truth.moments | {"on": (1, 0)}, truth.log_evidence))


def test_groups_with_no_rows():
    pm.Poisson("k", pm.Gamma("r", 2, 1, shape=3)[[0, 0, 2]], observed=[3, 4, 0])
    assert_right(known(r=gamma([9, 2, 2], scale=1 / np.array([3, 1, 2]))), exact=True)


def test_group_with_no_rows_under_an_unknown_scale():
    effects = pm.Normal("e", 0, pm.HalfNormal("s", 1), shape=2)
    pm.Normal("y", effects[0], 1, observed=3)
    truth = on_grid(
        lambda s: halfnorm.logpdf(s) + norm.logpdf(3, 0, np.hypot(1, s)),
        {"a": lambda s: (3 * s**2 / (1 + s**2), s**2 / (1 + s**2)), "b": lambda s: (0, s**2)},
        s=between(0, 8),
    )
    truth.moments["e"] = np.transpose([truth.moments.pop("a"), truth.moments.pop("b")])
    assert_right(truth)


@METHODS
def test_no_data_at_all(method):
    pm.Normal("x", pm.Normal("m", 1, 3), 4)
    pm.Bernoulli("z", pm.Beta("p", 1, 3))
    truth = known(0, x=norm(1, 5), z=binom(1, 0.25), p=beta(1, 3))
    assert_inferred(truth, precision=0.05, method=method)


@METHODS
def test_no_free_variables(method):
    pm.Normal("y", 0, 1, observed=2)
    assert mb.infer(method=method).log_evidence == pytest.approx(norm.logpdf(2))


def test_nested_models():
    with pm.Model("inner"):
        z = pm.Bernoulli("z", 0.5)
        pm.Binomial("k", 4, pm.Beta("p", 1, 1), observed=4)
    pm.Bernoulli("y", 0.2 + 0.4 * z, observed=1)
    assert_right(known(**{"inner::p": beta(5, 1), "inner::z": binom(1, 0.75)}), exact=True)


@pytest.mark.parametrize("dtype", [bool, "int8", "uint8", "float32"])
def test_dtype_of_observations(dtype):
    seen = (np.arange(600) < 400).astype(dtype)
    pm.Bernoulli("k", pm.Beta("p", 1, 1), observed=seen)
    pm.Normal("y", pm.Normal("m", 0, 1), 1, observed=seen)
    assert_right(known(p=beta(401, 201), m=norm(400 / 601, 601**-0.5)), exact=True)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("y", [np.ma.masked_equal([2, 99, 4], 99), np.array([2, np.nan, 4])])
def test_missing_observations(y):
    pm.Poisson("k", pm.Gamma("r", 2, 1), observed=y)
    posterior = assert_right(known(r=gamma(8, scale=1 / 3)), exact=True)
    assert posterior["k_unobserved"].mean() == pytest.approx([8 / 3], abs=0.06)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_covariate():
    x = pm.Normal("x", 0, 1, observed=np.array([1.0, np.nan]))
    pm.Normal("y", x * pm.Normal("b", 1, 1), 0.5, observed=[2.0, 3.0])
    assert_right(
        on_grid(
            lambda b, x: (
                norm.logpdf(b, 1)
                + norm.logpdf(1)
                + norm.logpdf(x)
                + norm.logpdf(2, b, 0.5)
                + norm.logpdf(3, x * b, 0.5)
            ),
            b=between(-4, 7, 300),
            x_unobserved=between(-7, 7, 300),
        )
    )


def test_do_and_observe(model):
    pm.Poisson("k", pm.Gamma("r", pm.Gamma("a", 2, 1), 1))
    with pm.observe(pm.do(model, {"a": 3.0}), {"k": 5}):
        assert_right(known(r=gamma(8, scale=0.5)), exact=True)
    with pm.observe(model, {"r": 2.0}):
        truth = on_grid(lambda a: gamma.logpdf(a, 2) + gamma.logpdf(2, a), a=between(0, 20))
        assert_right(Truth(truth.moments | known(k=poisson(2)).moments, truth.log_evidence))


def test_negative_states_and_a_switchpoint():
    years, counts = np.arange(-4, 4), np.array([5, 4, 6, 3, 1, 0, 2, 1])
    change = pm.DiscreteUniform("c", -4, 4)
    rate = pt.switch(years < change, pm.Exponential("early", 1), pm.Exponential("late", 1))
    pm.Poisson("k", rate, observed=counts)
    total, rows = np.r_[0, counts.cumsum()], np.arange(9)

    def evidence(total, rows):
        return special.gammaln(1 + total) - (1 + total) * np.log(1 + rows)

    constant = -np.log(9) - special.gammaln(counts + 1).sum()
    truth = on_grid(
        lambda c: evidence(total, rows) + evidence(22 - total, 8 - rows) + constant,
        {"early": lambda c: gamma.stats(1 + total, scale=1 / (1 + rows))},
        c=integers(-4, 4),
    )
    assert_right(truth, exact=True)
