"""Ordinary models written without care for the algorithms: odd priors, raw units, loose limits."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats
from scipy.stats import binom, halfnorm, norm, poisson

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
    stacked,
)

PRIORS = {
    "LogNormal": (lambda n: pm.LogNormal("x", 0, 1, shape=n), stats.lognorm(1)),
    "Triangular": (lambda n: pm.Triangular("x", 0, 4, 1, shape=n), stats.triang(0.25, 0, 4)),
    "Pareto": (lambda n: pm.Pareto("x", 3, 1, shape=n), stats.pareto(3)),
    "VonMises": (lambda n: pm.VonMises("x", 0, 0.5, shape=n), stats.vonmises_line(0.5)),
    "SkewNormal": (lambda n: pm.SkewNormal("x", alpha=8, shape=n), stats.skewnorm(8)),
    "Gumbel": (lambda n: pm.Gumbel("x", 0, 1, shape=n), stats.gumbel_r()),
    "Wald": (lambda n: pm.Wald("x", 1, 1, shape=n), stats.invgauss(1)),
    "Cauchy": (lambda n: pm.Cauchy("x", 0, 0.05, shape=n), stats.cauchy(0, 0.05)),
    "shifted": (
        lambda n: pm.CustomDist(
            "x", dist=lambda size: 1 + pm.Exponential.dist(1, size=size), shape=n
        ),
        stats.expon(1),
    ),
}


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.slow
def test_any_prior_on_a_mean(name, size):
    declare, prior = PRIORS[name]
    pm.Normal("y", declare(size), 1, observed=np.full(size, 2.5))
    truth = on_grid(lambda x: prior.logpdf(x) + norm.logpdf(2.5, x), x=between(-6, 10, 8000))
    assert_right(Truth(truth.moments, size * truth.log_evidence))


OUT_OF_RANGE = {
    "rate": (lambda x, n: pm.Poisson("y", x, observed=np.zeros(n)), lambda x: -x, 8),
    "chance": (lambda x, n: pm.Bernoulli("y", x, observed=np.ones(n)), np.log, 1),
    "sd": (
        lambda x, n: pm.Normal("y", 0, x, observed=np.ones(n)),
        lambda x: norm.logpdf(1, 0, x),
        8,
    ),
    "root": (
        lambda x, n: pm.Normal("y", pt.sqrt(x), 1, observed=np.zeros(n)),
        lambda x: norm.logpdf(0, np.sqrt(x)),
        8,
    ),
}


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("name", OUT_OF_RANGE)
@pytest.mark.slow
def test_normal_where_only_some_values_are_allowed(name, size):
    observe, likelihood, highest = OUT_OF_RANGE[name]
    observe(pm.Normal("x", 0.5, 1, shape=size), size)
    truth = on_grid(lambda x: norm.logpdf(x, 0.5) + likelihood(x), x=between(0, highest))
    assert_right(Truth(truth.moments, size * truth.log_evidence))


@pytest.mark.parametrize("size", [1, 30])
def test_mixture_as_a_prior(size):
    x = pm.NormalMixture("x", [0.3, 0.7], [-5, 5], 0.3, shape=size)
    pm.Normal("y", x, 5, observed=np.full(size, -1))
    truth = on_grid(
        lambda x: (
            np.log(0.3 * norm.pdf(x, -5, 0.3) + 0.7 * norm.pdf(x, 5, 0.3)) + norm.logpdf(-1, x, 5)
        ),
        x=between(-8, 8),
    )
    assert_right(Truth(truth.moments, size * truth.log_evidence))


def test_mixture_of_betas_as_a_prior():
    p = pm.Mixture("p", [0.5, 0.5], [pm.Beta.dist(2, 60), pm.Beta.dist(40, 4)])
    pm.Binomial("k", 2, p, observed=1)
    assert_right(
        on_grid(
            lambda p: np.log((stats.beta.pdf(p, 2, 60) + stats.beta.pdf(p, 40, 4)) * p * (1 - p)),
            p=between(0, 1),
        )
    )


@pytest.mark.parametrize("reach", [1e3, 1e9])
@pytest.mark.slow
def test_huge_uniform_priors(reach):
    y = np.random.default_rng(0).normal(3, 0.5, 20)
    pm.Normal("y", pm.Uniform("m", -reach, reach), pm.Uniform("s", 0, reach), observed=y)
    assert_right(
        on_grid(
            lambda m, s: sum(norm.logpdf(v, m, s) for v in y) - np.log(2 * reach**2),
            m=between(1, 5, 150),
            s=between(0.1, 2, 150),
        )
    )


@pytest.mark.parametrize("link", ["logistic", "Poisson"])
def test_calendar_years_as_a_covariate(link):
    years, counts = np.arange(2000, 2010), np.array([1, 0, 2, 3, 2, 5, 4, 7, 6, 9])
    line = pm.Normal("a", 0, 1e4) + pm.Normal("b", 0, 100) * years
    if link == "logistic":
        pm.Binomial("k", 10, logit_p=line, observed=counts)
    else:
        pm.Poisson("k", pt.exp(line), observed=counts)

    def log_density(middle, b):
        lines = middle[..., None] + b[..., None] * (years - 2005)
        rows = binom(10, special.expit(lines)) if link == "logistic" else poisson(np.exp(lines))
        priors = norm.logpdf(middle - 2005 * b, 0, 1e4) + norm.logpdf(b, 0, 100)
        return priors + rows.logpmf(counts).sum(axis=-1)

    truth = on_grid(log_density, middle=between(-3, 3, 100), b=between(-0.5, 1.5, 100))
    assert_right(Truth({"b": truth.moments["b"]}, truth.log_evidence))


def test_growth_curve_in_raw_units():
    times = np.array([0.0, 50, 100, 200, 400, 800])
    y = np.array([1010.0, 790, 600, 380, 130, 20])
    curve = pm.HalfNormal("start", 5000) * pt.exp(-pm.HalfNormal("rate", 1) * times)
    pm.Normal("y", curve, 20, observed=y)
    assert_right(
        on_grid(
            lambda start, rate: (
                halfnorm.logpdf(start, 0, 5000)
                + halfnorm.logpdf(rate)
                + sum(
                    norm.logpdf(v, start * np.exp(-rate * t), 20)
                    for t, v in zip(times, y, strict=True)
                )
            ),
            start=between(900, 1100, 100),
            rate=between(0.003, 0.007, 100),
        )
    )


def test_autoregression_of_a_hidden_series():
    y = np.random.default_rng(0).normal(np.sin(np.arange(15) / 2) * 2, 0.5)
    rho = pm.Uniform("rho", -1, 1)
    x = pm.AR("x", rho[None], sigma=1, init_dist=pm.Normal.dist(0, 1), shape=15, ar_order=1)
    pm.Normal("y", x, 0.5, observed=y)

    def evidence(rho):
        root = np.linalg.inv(np.eye(15) - rho * np.eye(15, k=-1))
        return stats.multivariate_normal(cov=root @ root.T + 0.25 * np.eye(15)).logpdf(y)

    assert_right(
        on_grid(lambda rho: np.vectorize(evidence)(rho) - np.log(2), rho=between(-1, 1, 200))
    )


def test_softmax_of_two_free_scores():
    x = pm.Normal("x", 0, 2, shape=2)
    pm.Categorical("k", pm.math.softmax(pt.concatenate([x, [0]])), observed=[0, 0, 0, 2])
    axis = between(-10, 10, 200)
    truth = on_grid(
        lambda a, b: (
            norm.logpdf(a, 0, 2)
            + norm.logpdf(b, 0, 2)
            + 3 * a
            - 4 * np.log(1 + np.exp(a) + np.exp(b))
        ),
        a=axis,
        b=axis,
    )
    assert_right(stacked(truth, x="ab"))


def test_mark_and_recapture():
    pm.HyperGeometric("k", pm.DiscreteUniform("n", 1, 500), 20, 25, observed=4)
    assert_right(
        on_grid(lambda n: stats.hypergeom.logpmf(4, n, 20, 25) - np.log(500), n=integers(41, 500))
    )


def test_latent_count_out_of_a_latent_count():
    pm.Binomial("seen", pm.Binomial("k", pm.Poisson("n", 20), 0.5), 0.5, observed=9)
    assert_right(known(poisson.logpmf(9, 5), n=poisson(15, loc=9), k=poisson(5, loc=9)))


@pytest.mark.parametrize("rows", [60, 400])
@pytest.mark.slow
def test_switchpoint_with_two_candidates(rows):
    """A bump can belong to either side, and the means follow the choice."""
    y = np.repeat([0.0, 1.5, 3.0], rows // 3 + 1)[:rows] + np.resize([-1, 1], rows)
    change = pm.DiscreteUniform("c", 1, rows - 1)
    level = pm.Normal("level", 1.5, 5, shape=2)
    mean = pt.switch(np.arange(rows) < change, level[0], level[1])
    pm.Normal("y", mean, pm.HalfNormal("s", 2), observed=y)
    sums, squares = np.cumsum(y - 1.5), ((y - 1.5) ** 2).sum()

    def log_density(c, s):
        total = (
            halfnorm.logpdf(s, 0, 2) - rows * np.log(s * np.sqrt(2 * np.pi)) - squares / (2 * s * s)
        )
        for count, part in (c, sums[c - 1]), (rows - c, sums[-1] - sums[c - 1]):
            precision = count / s**2 + 1 / 25
            total = total + (part / s**2) ** 2 / (2 * precision) - 0.5 * np.log(25 * precision)
        return total - np.log(rows - 1)

    truth = on_grid(log_density, c=integers(1, rows - 1), s=between(0.5, 2.5, 200))
    try:
        assert_inferred(truth)
    except mb.UnsupportedModelError as error:
        assert rows > 60 and "mb.sample" in str(error)


def test_choice_of_noise_model_with_a_scale_for_each():
    y = stats.laplace.ppf(np.arange(0.5, 40) / 40)
    heavy = pm.Bernoulli("heavy", 0.5)
    normal = pm.logp(pm.Normal.dist(0, pm.HalfNormal("s", 5)), y).sum()
    laplace = pm.logp(pm.Laplace.dist(0, pm.HalfNormal("b", 5)), y).sum()
    pm.Potential("y", pt.switch(heavy, laplace, normal))
    evidences = [
        on_grid(
            lambda s, d=d: halfnorm.logpdf(s, 0, 5) + sum(d.logpdf(v, 0, s) for v in y),
            s=decades(0.1, 10),
        ).log_evidence
        for d in (norm, stats.laplace)
    ]
    assert_inferred(known(heavy=stats.bernoulli(special.softmax(evidences)[1])))


def test_prevalence_with_an_imperfect_test():
    ill = pm.Bernoulli("ill", pm.Beta("p", 1, 1), shape=400)
    positive = np.arange(400) < 30
    pm.Bernoulli("y", pt.switch(ill, 0.9, pm.Beta("false", 1, 15)), observed=positive)
    axis = between(0, 0.25, 200)
    assert_right(
        on_grid(
            lambda p, false: (
                stats.beta.logpdf(false, 1, 15)
                + 30 * np.log(0.9 * p + false * (1 - p))
                + 370 * np.log1p(-0.9 * p - false * (1 - p))
            ),
            p=axis,
            false=axis,
        )
    )


def test_deterministics_and_quantiles_of_a_skewed_answer():
    x = pm.Normal("x", 0, 3)
    pm.Bernoulli("y", logit_p=4 * x, observed=[1, 1, 1])
    pm.Deterministic("double", 2 * x + 1)
    pm.Deterministic("chance", pm.math.sigmoid(x))
    axis = between(-6, 20, 4000)
    derived = {"double": lambda x: (2 * x + 1, 0), "chance": lambda x: (special.expit(x), 0)}

    def log_density(x):
        return norm.logpdf(x, 0, 3) + 3 * special.log_expit(4 * x)

    truth = on_grid(log_density, derived, x=axis)
    posterior, levels = assert_inferred(truth), [0.025, 0.5, 0.975]
    expected = np.interp(levels, special.softmax(log_density(axis[0])).cumsum(), axis[0])
    assert posterior["x"].quantile(levels) == pytest.approx(
        expected, abs=0.15 * truth.moments["x"][1]
    )


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.slow
def test_posterior_with_no_variance_is_not_given_one(size):
    """One datum under a flat prior leaves a Cauchy distribution."""
    pm.Cauchy("y", pm.Flat("x", shape=size), 1, observed=np.zeros(size))
    try:
        x = mb.infer()["x"]
    except mb.UnsupportedModelError as error:
        assert "'x'" in str(error)
    else:
        assert not np.isfinite(x.std()).any()
