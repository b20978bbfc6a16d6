"""With one site, expectation propagation has the true mean, variance and evidence."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_mbml as mb
from tests.algorithms.truth import between, on_grid


def assert_site(observe, log_likelihood, axis, mean=0.5, sd=1.5, precision=1e-3):
    with pm.Model():
        observe(pm.Normal("x", mean, sd))
        posterior = mb.infer(method="ep", tolerance=1e-6)
    truth = on_grid(lambda x: stats.norm.logpdf(x, mean, sd) + log_likelihood(x), x=axis)
    true_mean, true_sd = truth.moments["x"]
    assert posterior.converged
    assert posterior["x"].mean() == pytest.approx(true_mean, abs=precision * true_sd)
    assert posterior["x"].std() == pytest.approx(true_sd, rel=precision)
    assert posterior.log_evidence == pytest.approx(truth.log_evidence, abs=precision)


def require(condition):
    pm.Potential("result", pt.switch(condition, 0, -np.inf))


@pytest.mark.parametrize("form", ["performances", "probit"])
def test_jill_beats_fred(form):
    with pm.Model():
        jill, fred = pm.Normal("jill", 120, 40), pm.Normal("fred", 100, 5)
        if form == "probit":
            pm.Bernoulli("won", pm.math.invprobit((jill - fred) / np.sqrt(50)), observed=1)
        else:
            require(pm.Normal("hers", jill, 5) > pm.Normal("his", fred, 5))
        posterior = mb.infer(method="ep")
    assert posterior["jill"].mean() == pytest.approx(140.13, abs=0.005)
    assert posterior["jill"].var() == pytest.approx(810.0, abs=0.05)
    assert posterior["fred"].mean() == pytest.approx(99.69, abs=0.005)
    assert posterior["fred"].var() == pytest.approx(24.81, abs=0.005)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("depth", [0, 5, 30])
class TestThresholds:
    def test_win(self, depth, side):
        axis = between(*sorted([side * depth, side * (depth + 9 / (1 + depth / 10))]), 50_000)
        assert_site(lambda x: require(side * x > depth), np.zeros_like, axis, 0, 1, 1e-5)

    def test_draw_within_a_margin(self, depth, side):
        centre = side * depth
        axis = between(centre - 0.25, centre + 0.25, 20_000)
        assert_site(lambda x: require(abs(x - centre) <= 0.25), np.zeros_like, axis, 0, 1, 1e-5)

    def test_probit(self, depth, side):
        shift = side * depth * np.sqrt(2)
        assert_site(
            lambda x: pm.Bernoulli("y", pm.math.invprobit(x - shift), observed=side > 0),
            lambda x: stats.norm.logcdf(side * (x - shift)),
            between(-40, 40, 4000),
            0,
            1,
            1e-6,
        )


def test_draw_within_a_tiny_margin():
    axis = between(2 - 1e-4, 2 + 1e-4)
    assert_site(lambda x: require((x > 2 - 1e-4) & (x < 2 + 1e-4)), np.zeros_like, axis)


CUTS = np.array([-1.0, 0.5])
SITES = {
    "logistic": (
        lambda x: pm.Bernoulli("y", logit_p=x, observed=0),
        lambda x: special.log_expit(-x),
    ),
    "Binomial": (
        lambda x: pm.Binomial("y", 500, pm.math.sigmoid(x), observed=3),
        lambda x: stats.binom.logpmf(3, 500, special.expit(x)),
    ),
    "no events": (lambda x: pm.Poisson("y", pt.exp(x), observed=0), lambda x: -np.exp(x)),
    "many events": (
        lambda x: pm.Poisson("y", pt.exp(x), observed=3000),
        lambda x: stats.poisson.logpmf(3000, np.exp(x)),
    ),
    "NegativeBinomial": (
        lambda x: pm.NegativeBinomial("y", mu=pt.exp(x), alpha=2, observed=7),
        lambda x: stats.nbinom.logpmf(7, 2, 2 / (2 + np.exp(x))),
    ),
    "StudentT": (
        lambda x: pm.StudentT("y", nu=4, mu=x, sigma=1, observed=3),
        lambda x: stats.t.logpdf(3, 4, x),
    ),
    "ordered logistic": (
        lambda x: pm.OrderedLogistic("y", x, CUTS, observed=1, compute_p=False),
        lambda x: (
            stats.logistic.logcdf(0.5 - x) + stats.logistic.logsf(-1 - x) + np.log(-np.expm1(-1.5))
        ),
    ),
    "ordered probit": (
        lambda x: pm.OrderedProbit("y", x, CUTS, observed=1, compute_p=False),
        lambda x: np.log(special.ndtr(0.75 - abs(x + 0.25)) - special.ndtr(-0.75 - abs(x + 0.25))),
    ),
    "censored": (
        lambda x: pm.Censored("y", pm.Normal.dist(x, 0.5), None, 2, observed=2),
        lambda x: stats.norm.logsf(2, x, 0.5),
    ),
    "CustomDist": (
        lambda x: pm.CustomDist("y", x, logp=lambda y, x: x - y - pt.exp(x - y), observed=1.0),
        lambda x: stats.gumbel_r.logpdf(1, x),
    ),
    "Potential": (lambda x: pm.Potential("y", -(x**4)), lambda x: -(x**4)),
}


@pytest.mark.parametrize("sd", [0.1, 1.5, 20])
@pytest.mark.parametrize("name", SITES)
def test_quadrature(name, sd):
    assert_site(*SITES[name], between(-160, 160, 64_000), sd=sd, precision=0.01)
