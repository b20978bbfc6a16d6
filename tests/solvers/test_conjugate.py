"""The conjugate families on arrays of parameters, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from pymc_mbml.solvers.conjugate import BETA, DIRICHLET, GAMMA, INVERSE_GAMMA
from pymc_mbml.solvers.gammas import log_gamma_draws, relaxed_log_gammas

FIRST, SECOND = np.array([6.0, 2.5]), np.array([4.0, 3.0])
SCALARS = pytest.mark.parametrize(
    ("family", "reference", "statistics"),
    [
        (BETA, stats.beta, lambda x: (np.log(x), np.log1p(-x))),
        (GAMMA, lambda a, b: stats.gamma(a, scale=1 / b), lambda x: (np.log(x), x)),
        (INVERSE_GAMMA, lambda a, b: stats.invgamma(a, scale=b), lambda x: (np.log(x), 1 / x)),
    ],
    ids=["Beta", "Gamma", "InverseGamma"],
)


def batched(parameters, batch=1):
    return np.tile(parameters[:, None, None], batch)


@SCALARS
def test_natural_parameters_and_normaliser_give_the_density(family, reference, statistics):
    natural = (FIRST - family.offsets) / family.signs
    assert family.parameters(natural) == pytest.approx(FIRST)
    log_density = natural @ statistics(0.3) - family.log_normaliser(FIRST)
    assert log_density == pytest.approx(reference(*FIRST).logpdf(0.3))


@SCALARS
def test_expectations(family, reference, statistics):
    first, second = reference(*FIRST), reference(*SECOND)
    expected = [first.expect(lambda x, i=i: statistics(x)[i]) for i in range(2)]
    assert family.expected(FIRST) == pytest.approx(expected)
    assert family.entropy(FIRST) == pytest.approx(first.entropy())
    divergence = first.expect(lambda x: first.logpdf(x) - second.logpdf(x))
    assert family.divergence(FIRST, SECOND) == pytest.approx(divergence)
    assert np.ravel(family.moments(batched(FIRST))) == pytest.approx(first.stats())


@SCALARS
def test_draws(family, reference, statistics):
    logs = family.draw(batched(FIRST, 5000), np.random.default_rng(0))[0]
    assert stats.kstest(np.exp(logs[0]), reference(*FIRST).cdf).pvalue > 1e-3


@SCALARS
def test_relaxed_draws_keep_the_distribution_and_cross_the_middle(family, reference, statistics):
    rng, exact = np.random.default_rng(0), reference(*FIRST)
    before = exact.rvs((1, 20_000), rng)
    logs = family.relax(batched(FIRST, 20_000), np.array(statistics(before)), 0.8, rng)[0]
    assert stats.kstest(np.exp(logs[0]), exact.cdf).pvalue > 1e-3
    assert stats.spearmanr(before[0], logs[0]).statistic < -0.5


@pytest.mark.parametrize("shape", [1e-3, 0.7, 1, 1.5, 40, 1e12])
def test_many_relaxed_steps_keep_a_gamma(shape):
    rng, shapes = np.random.default_rng(0), np.full(20_000, shape)
    logs = log_gamma_draws(shapes, rng)
    for _ in range(10):
        logs = relaxed_log_gammas(shapes, logs, 0.9, rng)
    assert stats.kstest(logs, stats.loggamma(shape).cdf).pvalue > 1e-3


@pytest.mark.parametrize("family", [BETA, DIRICHLET, GAMMA, INVERSE_GAMMA])
def test_matching_its_own_moments_changes_nothing(family):
    parameters = np.c_[FIRST, SECOND]
    matched = family.from_matched_moments(*family.matched_moments(parameters))
    assert matched == pytest.approx(parameters)


def test_dirichlet_marginal_moments():
    mean, variance = DIRICHLET.marginal_moments(np.array([0.5, 2.0, 3.5]))
    reference = stats.dirichlet([0.5, 2, 3.5])
    assert mean == pytest.approx(reference.mean())
    assert variance == pytest.approx(reference.var())


def test_dirichlet_entropy():
    parameters = np.array([[0.5], [2.0], [3.5]])
    assert DIRICHLET.entropy(parameters) == pytest.approx(stats.dirichlet([0.5, 2, 3.5]).entropy())


@pytest.mark.parametrize("shape", [1e-8, 0.01, 0.6])
def test_logs_of_tiny_gamma_draws(shape):
    logs = log_gamma_draws(np.full(40_000, shape), np.random.default_rng(0))
    sd = np.sqrt(special.polygamma(1, shape))
    assert logs.mean() == pytest.approx(special.digamma(shape), abs=0.02 * sd)
    assert logs.std() == pytest.approx(sd, rel=0.03)


def test_tiny_dirichlet_draws_sit_in_the_corners():
    logs = DIRICHLET.draw(batched(np.array([1e-8, 1e-8, 2e-8]), 10_000), np.random.default_rng(0))[
        0
    ]
    assert np.isfinite(logs).all()
    assert np.exp(logs).mean(axis=1) == pytest.approx([0.25, 0.25, 0.5], abs=0.02)
