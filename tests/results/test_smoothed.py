import numpy as np
import pytest
from scipy import stats

from pymc_mbml.answer import Moments
from pymc_mbml.results.smoothed import Smoothed

LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


def smoothed(truth):
    return Smoothed.from_draws(truth.rvs(20_000, random_state=0), 201, *truth.support())


@pytest.mark.parametrize(
    "truth", [stats.norm(1e6, 2), stats.gamma(0.5), stats.beta(1, 3), stats.weibull_max(2)]
)
def test_it_has_the_shape_of_its_draws(truth):
    form, x = smoothed(truth), truth.ppf(LEVELS)
    np.testing.assert_allclose(truth.cdf(form.quantile(LEVELS)), LEVELS, atol=0.012)
    np.testing.assert_allclose(form.cdf(x), LEVELS, atol=0.012)
    np.testing.assert_allclose(form.pdf(x), truth.pdf(x), rtol=0.15)


@pytest.mark.parametrize(
    ("drawn", "wanted"),
    [
        (stats.norm(0, 1), stats.norm(0.3, 1.2)),
        (stats.lognorm(0.3), stats.lognorm(0.35, scale=0.9)),
        (stats.beta(1.2, 8), stats.beta(1, 8)),
    ],
)
def test_matching_meets_the_moments_inside_the_support(drawn, wanted):
    form = smoothed(drawn).matching(Moments(wanted.mean(), wanted.var()))
    assert (form.mean(), form.var()) == pytest.approx((wanted.mean(), wanted.var()))
    assert form.quantile(0) > wanted.support()[0]
    np.testing.assert_allclose(wanted.cdf(form.quantile(LEVELS)), LEVELS, atol=0.02)


def test_heavy_tails_are_not_rescaled_by_their_noisy_spread():
    truth = stats.t(2.1)
    form = smoothed(truth).matching(Moments(0.0, truth.var()))
    np.testing.assert_allclose(truth.cdf(form.quantile(LEVELS)), LEVELS, atol=0.015)


def test_a_constant_element_stays_constant():
    values = np.c_[np.full(500, 3.0), np.random.default_rng(0).normal(size=500)]
    form = Smoothed.from_draws(values, 51, -np.inf, np.inf)
    form = form.matching(Moments(np.array([3.0, 0]), np.array([0, 1.0])))
    assert form.quantile([0.1, 0.9])[:, 0].tolist() == [3, 3]
    assert form.pdf(0.0)[0] == 0
