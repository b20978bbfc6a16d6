"""Zeros and hard constraints, impossible data, and priors that may be improper."""

from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_mbml as mb
from pymc_mbml.errors import ImpossibleDataError, ImproperPosteriorError
from tests.algorithms.truth import (
    Truth,
    assert_inferred,
    assert_right,
    between,
    decades,
    drawn,
    integers,
    known,
    on_grid,
    right_or_refused,
)

Y = np.array([0.3, 1.9, -0.4, 1.1, 0.8, 2.2, 0.1, 1.4, 0.9, 1.0])


def require(name, condition):
    pm.Potential(name, pt.switch(condition, 0, -np.inf))


def contradictory_games():
    x = pm.Normal("x", 0, 1, shape=2)
    require("seen", pt.stack([x[0] > x[1] + 1, x[1] > x[0]]))


def zero_beside_a_scale():
    z = pm.Bernoulli("z", 0.5)
    pm.Bernoulli("seen", z, observed=[0, 1])
    pm.Normal("y", z, pm.HalfNormal("s", 1), observed=Y)


def zero_beside_a_gated_beta():
    z = pm.Bernoulli("z", 0.0, shape=40)
    pm.Bernoulli("seen", z * pm.Beta("p", 1, 1), observed=np.ones(40))


IMPOSSIBLE = {
    "more wins than trials": lambda: pm.Binomial("seen", 3, pm.Beta("p", 1, 1), observed=4),
    "negative count": lambda: pm.Poisson("seen", pm.Gamma("r", 1, 1), observed=[2, -1]),
    "negative count, log link": lambda: pm.Poisson("seen", pt.exp(pm.Normal("x")), observed=-1),
    "a two among coin tosses": lambda: pm.Bernoulli(
        "seen", logit_p=pm.Normal("x"), observed=[1, 2]
    ),
    "unknown category": lambda: pm.Categorical("seen", pm.Dirichlet("w", [1, 1]), observed=[2]),
    "no exposure": lambda: pm.Poisson("seen", pm.Gamma("r", 1, 1) * np.r_[0, 1], observed=[1, 1]),
    "infinite value": lambda: pm.Normal("seen", pm.Normal("x"), 1, observed=[0, np.inf]),
    "negative time": lambda: pm.Exponential("seen", pm.HalfNormal("r"), observed=[1, -1]),
    "beyond any limit": lambda: pm.Uniform("seen", 0, pm.Uniform("top", 0, 1), observed=2),
    "contradiction": lambda: pm.Bernoulli("seen", pm.Bernoulli("z", 0.5), observed=[0, 1]),
    "negative mixture datum": lambda: pm.ZeroInflatedPoisson(
        "seen", pm.Beta("p", 1, 1), pm.Gamma("r", 1, 1), observed=np.r_[np.zeros(30), -1]
    ),
    "contradictory games": contradictory_games,
    "zero beside a scale": zero_beside_a_scale,
    "zero beside a gated beta": zero_beside_a_gated_beta,
}
NOT_FOR_EP = {"negative time", "beyond any limit", "zero beside a scale", "contradictory games"}


@pytest.mark.parametrize("case", IMPOSSIBLE)
def test_impossible_data_are_named(case):
    IMPOSSIBLE[case]()
    with pytest.raises(ImpossibleDataError, match="'seen'"):
        mb.infer()
    with pytest.raises(ImpossibleDataError, match="'seen'"):
        drawn(8)
    if case not in NOT_FOR_EP:
        with pytest.raises(ImpossibleDataError, match="'seen'"):
            mb.infer(method="ep")


IMPROPER = {
    "only a sum is seen": lambda: pm.Normal("y", pm.Flat("free", shape=2).sum(), 1, observed=Y),
    "group with no rows": lambda: pm.Normal("y", pm.Flat("free", shape=2)[0], 1, observed=Y),
    "no data": lambda: pm.Flat("free"),
    "upward potential": lambda: pm.Potential("up", pm.Normal("free") ** 2),
    "growing rate": lambda: pm.Potential("up", 2 * pm.Gamma("free", 1, 1)),
    "sum with unknown noise": lambda: pm.Normal(
        "y", pm.Flat("free", shape=2).sum(), pm.HalfNormal("s"), observed=Y
    ),
    "separable logistic": lambda: pm.Bernoulli("y", logit_p=pm.Flat("free"), observed=[1, 1]),
    "separable probit": lambda: pm.Bernoulli("y", pm.math.invprobit(pm.Flat("free")), observed=1),
    "no events": lambda: pm.Poisson("y", pt.exp(pm.Flat("free")), observed=[0, 0]),
    "scale from one row": lambda: pm.Normal("y", 0, pm.HalfFlat("free"), observed=1),
    "scale of a perfect fit": lambda: pm.Normal("y", 0, pm.HalfNormal("free"), observed=[0, 0, 0]),
    "gated flat": lambda: pm.Normal("y", pm.Bernoulli("z", 0.5) * pm.Flat("free"), 1, observed=Y),
}


@pytest.mark.parametrize("case", IMPROPER)
def test_improper_posterior_is_named(case):
    IMPROPER[case]()
    with pytest.raises((ImproperPosteriorError, mb.UnsupportedModelError), match="'free'"):
        mb.infer()


def test_density_that_explodes_far_behind_a_barrier():
    """The tilt leaves exp(1 / (4 * t)), which takes over only past a valley 50 nats deep."""
    t = pm.Gamma("t", 20, 10)
    m = pm.Normal("m", 0, tau=t)
    pm.Normal("y", m, tau=t, observed=1)
    pm.Potential("tilt", m)
    truth = on_grid(lambda t: 19.5 * np.log(t) - 10.25 * t + 1 / (4 * t), t=between(0.1, 8))
    with suppress(ImproperPosteriorError):
        right_or_refused(Truth(truth.moments))


def test_flat_mean():
    pm.Normal("y", pm.Flat("m"), 2, observed=Y)
    truth = on_grid(lambda m: sum(stats.norm.logpdf(y, m, 2) for y in Y), m=between(-6, 8))
    assert_right(truth, exact=True)


def test_flat_mean_and_flat_scale():
    pm.Normal("y", pm.Flat("m"), pm.HalfFlat("s"), observed=Y)
    assert_right(
        on_grid(
            lambda m, s: sum(stats.norm.logpdf(y, m, s) for y in Y),
            m=between(-9, 11, 400),
            s=decades(0.1, 50, 200),
        )
    )


def test_flat_log_odds():
    pm.Binomial("k", 10, logit_p=pm.Flat("x"), observed=2)
    assert_right(on_grid(lambda x: stats.binom.logpmf(2, 10, special.expit(x)), x=between(-16, 8)))


def test_flat_location_of_heavy_tailed_data():
    pm.StudentT("y", nu=3, mu=pm.Flat("x"), sigma=1, observed=Y + 500)
    assert_right(
        on_grid(lambda x: sum(stats.t.logpdf(y + 500, 3, x) for y in Y), x=between(490, 510))
    )


def test_flat_between_two_walls():
    x = pm.Flat("x")
    require("walls", (x > 2) & (x < 5))
    assert_right(known(np.log(3), x=stats.uniform(2, 3)))


def test_half_flat_rate():
    pm.Poisson("k", pm.HalfFlat("r"), observed=[3, 4])
    assert_right(known(r=stats.gamma(8, scale=0.5)), exact=True)


def test_dice_with_a_fixed_total():
    dice = pm.DiscreteUniform("dice", 1, 6, shape=2)
    require("total", pt.eq(dice.sum(), 9))
    assert_right(known(np.log(4 / 36), dice=stats.randint(3, 7)), exact=True)
    assert (drawn()["dice"].sum(axis=1) == 9).all()


def test_fixed_total_beside_an_unknown_scale():
    a, b = pm.DiscreteUniform("a", 1, 6), pm.DiscreteUniform("b", 1, 6)
    require("total", pt.eq(a + b, 9))
    pm.Normal("y", a, pm.HalfNormal("s", 1), observed=4.4)
    assert_right(
        on_grid(
            lambda a, s: stats.halfnorm.logpdf(s) + stats.norm.logpdf(4.4, a, s) - np.log(36),
            a=integers(3, 6),
            s=between(0, 7),
        )
    )


@pytest.mark.parametrize("size", [12, 30])
@pytest.mark.slow
def test_exactly_three_of_many(size):
    """No single element can change, and all are alike."""
    require("three", pt.eq(pm.Bernoulli("z", 0.2, shape=size).sum(), 3))
    pm.Normal("y", 0, pm.HalfNormal("s"), observed=Y)
    try:
        assert_inferred(known(z=stats.bernoulli(3 / size)))
    except mb.UnsupportedModelError as error:
        assert size > 12 and "mb.sample" in str(error)


def test_occupancy_with_zeros_in_its_tables():
    seen = np.array([0] * 14 + [1] * 5 + [2] * 4 + [3] * 2)
    there = pm.Bernoulli("there", pm.Beta("psi", 1, 1), shape=25)
    pm.Binomial("k", 3, there * pm.Beta("p", 1, 1), observed=seen)
    truth = on_grid(
        lambda psi, p: sum(
            np.log(psi * stats.binom.pmf(k, 3, p) + (1 - psi) * (k == 0)) for k in seen
        ),
        psi=between(0, 1, 100),
        p=between(0, 1, 100),
    )
    assert assert_right(truth)["there"].mean()[14:] == pytest.approx(1)


@pytest.mark.parametrize("size", [3, 12])
@pytest.mark.slow
def test_increasing_normals(size):
    """These are order statistics."""
    x = pm.Normal("x", 0, 1, shape=size)
    require("rising", x[1:] > x[:-1])
    ranked = np.sort(np.random.default_rng(0).normal(size=(200_000, size)))
    moments = {"x": (ranked.mean(axis=0), ranked.std(axis=0))}
    assert_right(Truth(moments, -special.gammaln(size + 1)))


def test_two_betas_in_order():
    low, high = pm.Beta("low", 1, 1), pm.Beta("high", 1, 1)
    require("order", high > low + 0.9)
    assert_right(
        known(np.log(0.005), low=stats.beta(1, 2, 0, 0.1), high=stats.beta(2, 1, 0.9, 0.1))
    )


def test_limit_far_above_its_prior():
    pm.Uniform("y", 0, pm.Exponential("top", 1), observed=[20, 30])
    assert_right(on_grid(lambda top: -top - 2 * np.log(top), top=between(30, 50)))


def test_prior_whose_limit_is_another_variable_is_left_to_pymc():
    pm.Normal("y", pm.Uniform("x", 0, pm.Uniform("top", 0, 4)), 0.5, observed=1)
    with pytest.raises(mb.UnsupportedModelError, match=r"'top'.*mb\.sample"):
        mb.infer()
