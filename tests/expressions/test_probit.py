import numpy as np
import pytest
from scipy import special, stats

from pymc_mbml.expressions import probit
from pymc_mbml.expressions.operations import LOGISTIC, PROBIT

SIZES = [probit.FEWEST_FOR_TABLE // 4, 2 * probit.CHUNK + 6]


@pytest.mark.parametrize("size", SIZES)
def test_values_and_slopes_match_scipy_far_into_both_tails(size):
    x = np.random.default_rng(0).uniform(-45, 15, (2, size)).T
    x[:3, 0] = probit.LOWEST, probit.HIGHEST, 0
    log_cdf = special.log_ndtr(x)
    np.testing.assert_allclose(probit.log_normal_cdf(x), log_cdf, rtol=2e-15, atol=2e-13)
    slope = np.exp(stats.norm.logpdf(x) - log_cdf)
    np.testing.assert_allclose(probit.log_normal_cdf_slope(x), slope, rtol=0, atol=1e-9)


@pytest.mark.parametrize("size", SIZES)
def test_extremes_do_not_disturb_their_neighbours(size):
    x = np.zeros(size)
    x[:5] = np.inf, 1e300, -np.inf, np.nan, -1e8
    values, slopes = probit.log_normal_cdf(x), probit.log_normal_cdf_slope(x)
    assert values[:4] == pytest.approx([0, 0, -np.inf, np.nan], abs=0, nan_ok=True)
    assert slopes[:4] == pytest.approx([0, 0, np.inf, np.nan], abs=0, nan_ok=True)
    assert (values[4], slopes[4]) == pytest.approx((-5e15, 1e8))
    assert values[5:] == pytest.approx(np.log(0.5))


def test_narrow_intervals_survive_the_table():
    middle, half = np.linspace(-6, 6, 2 * probit.FEWEST_FOR_TABLE), 1e-6
    found = PROBIT.log_interval.function(middle + half, half - middle)
    np.testing.assert_allclose(found, np.log(2 * half) + stats.norm.logpdf(middle), atol=1e-6)


def test_logistic_slope_needs_no_value():
    x = np.linspace(-800, 700, 301)[:, None]
    assert LOGISTIC.log_cdf.slope(0, None, [x]) == pytest.approx(special.expit(-x), rel=1e-12)
