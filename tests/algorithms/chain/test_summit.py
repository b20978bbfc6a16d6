"""The Gaussian that is fitted to changes of a log density."""

import numpy as np
import pytest
from scipy import stats

from pymc_mbml.algorithms.chain.summit import summit

MEAN, SD = np.array([100.0, -0.2, 3.0]), np.array([5.0, 0.01, 1.0])
COVARIANCE = np.array([[1, 0.6, -0.3], [0.6, 1, 0], [-0.3, 0, 1]]) * np.outer(SD, SD)
GAUSSIAN = stats.multivariate_normal(MEAN, COVARIANCE).logpdf


def attempts(log_density, count=60):
    """Pairs of points that are neither centred on the summit nor spread like it."""
    before, after = MEAN + SD * np.random.default_rng(0).normal(0.7, 1.5, (2, count, 3))
    return before.T, after.T, log_density(after) - log_density(before)


def test_gaussian_is_recovered_whatever_impossible_attempts_there_were():
    before, after, change = attempts(GAUSSIAN)
    change[:4] = -np.inf, np.nan, -1e6, 0
    mean, covariance = summit(before, after, change)
    assert mean[:, 0] == pytest.approx(MEAN)
    assert covariance == pytest.approx(COVARIANCE, abs=1e-9)


def test_too_few_attempts_give_nothing():
    assert summit(*attempts(GAUSSIAN, 12)) is None


@pytest.mark.parametrize(
    "shape",
    [lambda z: z**2 @ [-1, -1, 1], lambda z: (3 * np.cos(4 * z) - 0.1 * z**2).sum(axis=1)],
    ids=["saddle", "ripples"],
)
def test_other_shapes_give_nothing(shape):
    assert summit(*attempts(lambda x: shape((x - MEAN) / SD))) is None
