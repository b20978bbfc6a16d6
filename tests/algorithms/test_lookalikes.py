"""Models that look conjugate and are not, or whose posterior something else changes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special
from scipy.stats import beta, binom, expon, gamma, halfnorm, invgamma, nbinom, norm, poisson

import pymc_mbml as mb
from tests.algorithms.truth import assert_right, between, decades, integers, known, on_grid, stacked

UNIT, POSITIVE, REAL = between(0, 1, 4000), decades(1e-6, 200, 4000), between(-12, 12, 4800)
PLANE = between(-8, 8, 400)


@pytest.mark.parametrize(
    "chance",
    [
        lambda p: p**2,
        lambda p: 0.5 * p,
        lambda p: 0.1 + 0.8 * p,
        lambda p: 1 - p,
        lambda p: p * (1 - p),
        lambda p: 1 - (1 - p) ** 3,
        lambda p: p / (1 + p),
    ],
    ids=["square", "half", "offset", "complement", "product", "any of three", "ratio"],
)
def test_function_of_a_beta(chance):
    pm.Binomial("k", 9, chance(pm.Beta("p", 2, 3)), observed=3)
    assert_right(on_grid(lambda p: beta.logpdf(p, 2, 3) + binom.logpmf(3, 9, chance(p)), p=UNIT))


@pytest.mark.parametrize(
    "rate",
    [lambda r: r + 2, lambda r: 1 / r, lambda r: r**2, lambda r: r**0.5, lambda r: r + 1 / r],
    ids=["offset", "reciprocal", "square", "root", "both"],
)
def test_function_of_a_gamma(rate):
    pm.Poisson("k", rate(pm.Gamma("r", 3, 2)), observed=4)
    prior = gamma(3, scale=0.5)
    assert_right(on_grid(lambda r: prior.logpdf(r) + poisson.logpmf(4, rate(r)), r=POSITIVE))


SLOTS = {
    "sigma": (lambda r: pm.Normal("y", 0, r, observed=1.5), lambda r: norm.logpdf(1.5, 0, r)),
    "mean": (lambda r: pm.Normal("y", r, 1, observed=1.5), lambda r: norm.logpdf(1.5, r)),
    "shape": (lambda r: pm.Gamma("y", r, 1, observed=1.5), lambda r: gamma.logpdf(1.5, r)),
    "shape and rate": (
        lambda r: pm.Gamma("y", r, r, observed=1.5),
        lambda r: gamma.logpdf(1.5, r, scale=1 / r),
    ),
    "scale": (
        lambda r: pm.Exponential("y", scale=r, observed=1.5),
        lambda r: expon.logpdf(1.5, scale=r),
    ),
    "concentration": (lambda r: pm.Beta("y", r, 2, observed=0.3), lambda r: beta.logpdf(0.3, r, 2)),
    "dispersion": (
        lambda r: pm.NegativeBinomial("y", mu=r, alpha=2, observed=4),
        lambda r: nbinom.logpmf(4, 2, 2 / (2 + r)),
    ),
    "upper limit": (
        lambda r: pm.Uniform("y", 0, r, observed=[0.4, 2.5]),
        lambda r: np.log(r > 2.5) - 2 * np.log(r),
    ),
}


@pytest.mark.parametrize("slot", SLOTS)
def test_gamma_in_another_slot(slot):
    observe, likelihood = SLOTS[slot]
    observe(pm.Gamma("r", 3, 2))
    prior = gamma(3, scale=0.5)
    assert_right(on_grid(lambda r: prior.logpdf(r) + likelihood(r), r=between(0, 25, 5000)))


def test_second_child_that_is_not_conjugate():
    p = pm.Beta("p", 2, 3)
    pm.Binomial("k", 9, p, observed=3)
    pm.Normal("y", p, 0.1, observed=0.8)
    assert_right(
        on_grid(
            lambda p: beta.logpdf(p, 2, 3) + binom.logpmf(3, 9, p) + norm.logpdf(0.8, p, 0.1),
            p=UNIT,
        )
    )


def test_normal_in_both_mean_and_scale():
    x = pm.Normal("x", 0, 1)
    pm.Normal("y", x, pt.exp(x), observed=2)
    assert_right(on_grid(lambda x: norm.logpdf(x) + norm.logpdf(2, x, np.exp(x)), x=REAL))


def test_product_of_two_betas():
    pm.Binomial("k", 20, pm.Beta("p", 2, 1) * pm.Beta("q", 1, 1), observed=6)
    axis = between(0, 1, 400)
    assert_right(on_grid(lambda p, q: np.log(2 * p) + binom.logpmf(6, 20, p * q), p=axis, q=axis))


def test_product_of_two_gammas():
    pm.Poisson("k", pm.Gamma("a", 3, 1) * pm.Gamma("b", 2, 1), observed=30)
    axis = decades(0.05, 50, 400)
    assert_right(
        on_grid(
            lambda a, b: gamma.logpdf(a, 3) + gamma.logpdf(b, 2) + poisson.logpmf(30, a * b),
            a=axis,
            b=axis,
        )
    )


def test_sum_of_dirichlet_elements():
    w = pm.Dirichlet("w", [1, 2, 3])
    pm.Binomial("k", 10, w[0] + w[1], observed=9)
    total = beta(12, 4).mean()
    assert mb.infer()["w"].mean() == pytest.approx([total / 3, 2 * total / 3, 1 - total], abs=0.01)


def test_truncated_prior():
    pm.Poisson("k", pm.Truncated("r", pm.Gamma.dist(3, 2), upper=1.5), observed=4)
    prior = gamma(3, scale=0.5)
    assert_right(
        on_grid(
            lambda r: prior.logpdf(r) - prior.logcdf(1.5) + poisson.logpmf(4, r), r=between(0, 1.5)
        )
    )


def test_truncated_likelihood():
    pm.TruncatedNormal("y", pm.Normal("x", 0, 2), 1, lower=0, observed=[0.2, 0.2])
    assert_right(
        on_grid(lambda x: norm.logpdf(x, 0, 2) + 2 * (norm.logpdf(0.2, x) - norm.logcdf(x)), x=REAL)
    )


def test_zero_truncated_counts():
    pm.Truncated("k", pm.Poisson.dist(pm.Gamma("r", 2, 1)), lower=1, observed=[1, 1, 1])
    assert_right(
        on_grid(
            lambda r: gamma.logpdf(r, 2) + 3 * (poisson.logpmf(1, r) - np.log(-np.expm1(-r))),
            r=POSITIVE,
        )
    )


def test_censored_normal():
    pm.Censored("y", pm.Normal.dist(pm.Normal("x", 0, 2), 1), -1, 1, observed=[1, 1, 0.5, -1])
    assert_right(
        on_grid(
            lambda x: (
                norm.logpdf(x, 0, 2)
                + 2 * norm.logsf(1, x)
                + norm.logpdf(0.5, x)
                + norm.logcdf(-1, x)
            ),
            x=REAL,
        )
    )


def test_censored_lifetimes():
    pm.Censored("t", pm.Exponential.dist(pm.Gamma("r", 2, 1)), None, 3, observed=[3, 3, 1.0])
    assert_right(known(np.log(2 / 8**3), r=gamma(3, scale=1 / 8)))


POTENTIALS = {
    "linear": (lambda x: 3 * x, lambda x: 3 * x),
    "quadratic": (lambda x: 0.25 * x**2, lambda x: 0.25 * x**2),
    "quartic": (lambda x: -(x**4), lambda x: -(x**4)),
    "kink": (lambda x: -3 * abs(x - 1), lambda x: -3 * abs(x - 1)),
    "wall": (lambda x: pt.switch(x > 1, 0, -np.inf), lambda x: np.log(1.0 * (x > 1))),
    "step": (lambda x: pt.switch(x > 1, 2.0, 0.0), lambda x: 2.0 * (x > 1)),
    "hole": (
        lambda x: pt.switch(abs(x - 0.25) > 2, 0, -np.inf),
        lambda x: np.log(1.0 * (abs(x - 0.25) > 2)),
    ),
    "log of a sign": (lambda x: pt.log(1.0 * (x < 0)), lambda x: np.log(1.0 * (x < 0))),
    "floor": (lambda x: pt.floor(x), np.floor),
    "waves": (lambda x: 3 * pt.cos(5 * x), lambda x: 3 * np.cos(5 * x)),
    "constant": (lambda x: pt.as_tensor(2.5), lambda x: 2.5),
}


@pytest.mark.parametrize("name", POTENTIALS)
def test_potential_on_a_normal(name):
    term, reference = POTENTIALS[name]
    pm.Potential("term", term(pm.Normal("x", 0, 1)))
    assert_right(on_grid(lambda x: norm.logpdf(x) + reference(x), x=REAL))


def test_potential_that_cuts_a_beta():
    pm.Potential("cut", pt.switch(pm.Beta("p", 2, 6) > 0.5, 0, -np.inf))
    assert_right(on_grid(lambda p: beta.logpdf(p, 2, 6), p=between(0.5, 1)))


def test_ordered_transform():
    pm.Normal("x", 0, 1, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    truth = on_grid(
        lambda a, b: norm.logpdf(a) + norm.logpdf(b) + np.log(np.sign(b - a) + 1) - np.log(2),
        a=PLANE,
        b=PLANE,
    )
    assert_right(stacked(truth, x="ab"))


def test_log_transform_on_a_normal():
    x = pm.Normal("x", 0, 1, transform=pm.distributions.transforms.log, initval=1)
    pm.Normal("y", x, 1, observed=-1)
    assert_right(on_grid(lambda x: norm.logpdf(x) + norm.logpdf(-1, x), x=between(0, 8)))


def test_interval_transform_on_a_beta():
    inside = pm.distributions.transforms.Interval(0.5, 0.75)
    p = pm.Beta("p", 2, 2, default_transform=inside, initval=0.6)
    pm.Bernoulli("k", p, observed=0)
    assert_right(on_grid(lambda p: beta.logpdf(p, 2, 2) + np.log1p(-p), p=between(0.5, 0.75)))


def test_total_size():
    pm.Bernoulli("k", pm.Beta("p", 1, 1), observed=[1, 1, 0], total_size=30)
    assert_right(known(special.betaln(21, 11), p=beta(21, 11)))


def test_one_normal_twice_through_a_negative_index():
    x = pm.Normal("x", 0, 1, shape=2)
    pm.Normal("y", x[[1, 0]] + x[[-1, -1]], 1, observed=[2, 2])
    truth = on_grid(
        lambda a, b: (
            norm.logpdf(a) + norm.logpdf(b) + norm.logpdf(2, 2 * b) + norm.logpdf(2, a + b)
        ),
        a=PLANE,
        b=PLANE,
    )
    assert_right(stacked(truth, x="ab"), exact=True)


def test_one_bernoulli_twice_through_a_negative_index():
    z = pm.Bernoulli("z", 0.3, shape=2)
    pm.Bernoulli("y", 0.1 + 0.8 * z[[1, 0]] * z[[-1, -1]], observed=[1, 0])
    truth = on_grid(
        lambda a, b: (
            binom.logpmf(a, 1, 0.3)
            + binom.logpmf(b, 1, 0.3)
            + np.log((0.1 + 0.8 * b) * (0.9 - 0.8 * a * b))
        ),
        a=integers(0, 1),
        b=integers(0, 1),
    )
    assert_right(stacked(truth, z="ab"), exact=True)


def test_one_gamma_twice_through_a_negative_index():
    r = pm.Gamma("r", 3, 1, shape=1)
    pm.Poisson("k", r[0] * r[-1], observed=7)
    assert_right(on_grid(lambda r: gamma.logpdf(r, 3) + poisson.logpmf(7, r * r), r=POSITIVE))


def test_player_who_meets_themself():
    skill = pm.Normal("skill", 0, 1, shape=2)
    pm.Bernoulli("won", pm.math.invprobit(skill[[1, 0]] - skill[[-1, -1]]), observed=[1, 1])
    truth = on_grid(
        lambda a, b: norm.logpdf(a) + norm.logpdf(b) + np.log(0.5) + norm.logcdf(a - b),
        a=PLANE,
        b=PLANE,
    )
    assert_right(stacked(truth, skill="ab"))


def test_mean_whose_prior_reads_the_variance_as_an_sd():
    variance = pm.InverseGamma("v", 6, 5)
    pm.Normal("y", pm.Normal("m", 0, variance), variance**0.5, observed=3)
    assert_right(
        on_grid(
            lambda v, m: (
                invgamma.logpdf(v, 6, scale=5) + norm.logpdf(m, 0, v) + norm.logpdf(3, m, v**0.5)
            ),
            v=decades(0.1, 200, 300),
            m=between(-25, 25, 1000),
        )
    )


def test_half_normal_as_a_rate():
    pm.Poisson("k", pm.HalfNormal("r", 2), observed=0)
    assert_right(on_grid(lambda r: halfnorm.logpdf(r, 0, 2) - r, r=POSITIVE))
