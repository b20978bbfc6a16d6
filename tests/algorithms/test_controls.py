"""Control variates on independent draws of a skewed density: the log of a Gamma variable."""

import numpy as np
import pytest
from scipy import special

from pymc_mbml.algorithms.controls import Controls
from pymc_mbml.algorithms.notes import Slopes

RUNS, WALKERS, BLOCKS, LENGTH = 300, 16, 20, 3
SHAPE, CENTRE, MIDDLE, VARIANCE = 3.0, 0.7, 1.1, 0.3
BIAS = special.digamma(SHAPE) - CENTRE
TRUTH = np.array([BIAS, special.polygamma(1, SHAPE) + BIAS**2])


def slopes_at(x):
    """The Gaussian that guides the controls is only roughly right."""
    pull, variance = VARIANCE * (SHAPE - np.exp(x)), np.full(x.shape, VARIANCE)
    return Slopes(np.arange(RUNS), x, np.full((RUNS, 1), MIDDLE), x - MIDDLE, pull, variance)


@pytest.fixture(scope="module")
def runs():
    """Each element is a run of its own. Gives plain averages, and the controls' estimates."""
    draws = np.log(np.random.default_rng(0).gamma(SHAPE, size=(BLOCKS, LENGTH, RUNS, WALKERS)))
    controls = Controls(slopes_at(draws[0, 0]), np.full((RUNS, 1), CENTRE))
    for block in draws:
        for x in block:
            controls.add(slopes_at(x))
        controls.end_block(LENGTH)
    plain = np.array([((draws - CENTRE) ** power).mean(axis=(0, 1, 3)) for power in (1, 2)])
    return plain, *controls.estimates()


def test_bias_is_small_beside_the_noise(runs):
    """Coefficients fitted to the same draws leave a bias of the order of one over their number."""
    plain, moments, _, _ = runs
    assert (abs(moments.mean(axis=1) - TRUTH) < 0.5 * moments.std(axis=1)).all()
    assert (abs(moments.mean(axis=1) - TRUTH) < 0.05 * plain.std(axis=1)).all()


def test_most_of_the_noise_is_removed(runs):
    plain, moments, _, _ = runs
    assert (moments.var(axis=1) < 0.1 * plain.var(axis=1)).all()


def test_stated_errors_are_the_real_ones(runs):
    _, moments, *errors = runs
    real = np.sqrt(((moments - TRUTH[:, None]) ** 2).mean(axis=1))
    for stated in errors:
        assert np.sqrt((stated**2).mean(axis=1)) == pytest.approx(real, rel=0.3)
