"""The compiled sum of long sparse terms, against SciPy's densities and against quadrature."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

import pymc_mbml as mb
from pymc_mbml.algorithms.chain import fused
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.learning import LearningHamiltonian
from pymc_mbml.algorithms.chain.walkers import Walkers

SIZE, ROWS, TRIALS = 150, 5_001, 3
LIKELIHOODS = {
    "probit": (
        lambda x, y: pm.Binomial("y", TRIALS, pm.math.invprobit(x), observed=y),
        lambda x, y: _binomial(special.log_ndtr, x, y),
    ),
    "logistic": (
        lambda x, y: pm.Binomial("y", TRIALS, logit_p=x, observed=y),
        lambda x, y: _binomial(special.log_expit, x, y),
    ),
    "poisson": (
        lambda x, y: pm.Poisson("y", pm.math.exp(x), observed=y),
        lambda x, y: stats.poisson.logpmf(y, np.exp(x)),
    ),
}


def _binomial(log_link, x, y):
    return np.log(special.comb(TRIALS, y)) + y * log_link(x) + (TRIALS - y) * log_link(-x)


def comparisons(name):
    """The move for a model of pairs, its structure, and its log density by SciPy."""
    rng, (observe, log_likelihood) = np.random.default_rng(0), LIKELIHOODS[name]
    first, second = rng.integers(SIZE, size=(2, ROWS))
    offset, y = rng.normal(size=ROWS).round(), rng.integers(TRIALS + 1, size=ROWS)
    x = pm.Normal("x", 0.5, 2, shape=SIZE)
    observe(x[first] - 0.5 * x[second] + offset, y)
    structure = mb.plan().analysis()[1]

    def log_density(z):
        predictors = z[first] - 0.5 * z[second] + offset[:, None]
        prior = -0.5 * ((z - 0.5) / 2) ** 2  # a move drops the parts that it cannot change
        return prior.sum(axis=0) + log_likelihood(predictors, y[:, None]).sum(axis=0)

    move = LearningHamiltonian(Coordinates(structure.moving), structure.parts)
    assert move.fused
    return move, structure, log_density


def require_agreement(move, structure, log_density, z):
    walkers = Walkers(structure, structure.graph.blank_state(z.shape[1]))
    density, slope = move.density(walkers, walkers.features, z)
    assert density == pytest.approx(log_density(z), rel=1e-10)
    direction = 1e-5 * np.random.default_rng(2).normal(size=z.shape)
    rise = (log_density(z + direction) - log_density(z - direction)) / 2
    assert (slope * direction).sum(axis=0) == pytest.approx(rise, rel=1e-5)
    assert (move.density(walkers, walkers.features, z, value=False)[1] == slope).all()


@pytest.mark.parametrize("batch", [1, 4, 7])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_density_and_slope(name, batch):
    require_agreement(*comparisons(name), np.random.default_rng(1).normal(size=(SIZE, batch)))


@pytest.mark.parametrize("far", [None, 60, -60])
def test_halves_on_threads_and_predictors_beyond_the_table(far, monkeypatch):
    monkeypatch.setattr(fused, "WORTH_A_THREAD", 0)
    z = np.random.default_rng(1).normal(size=(SIZE, 5))
    z[3, 4] = far or 0
    require_agreement(*comparisons("probit"), z)


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr(fused, "WORTH_A_THREAD", 0)
    move, structure, _ = comparisons("logistic")
    features, found = np.random.default_rng(1).normal(size=(SIZE, 4)), []
    for pause in (0, 1):
        for term in move.fused.terms:
            term._pair.pause = pause
        found.append(np.vstack(move.fused(features, structure.gaussian.mask, True)))
    assert (found[0] == found[1]).all()


def test_a_latent_scale_is_left_to_the_general_evaluator():
    rng = np.random.default_rng(0)
    group, y = rng.integers(SIZE, size=ROWS), rng.integers(2, size=ROWS)
    offset = rng.normal(size=ROWS)
    x = pm.Normal("x", 0, pm.Exponential("scale", 1), shape=SIZE)
    pm.Bernoulli("y", logit_p=x[group] + offset, observed=y)
    structure = mb.plan().analysis()[1]
    ordered = sorted(structure.moving, key=lambda variable: variable.name)
    move = LearningHamiltonian(Coordinates(ordered), structure.parts)
    assert move.fused and move.unfused

    def log_density(z):
        scale, x, sign = np.exp(z[0]), z[1:], 2 * y[:, None] - 1
        prior = z[0] - scale + stats.norm(0, scale).logpdf(x).sum(axis=0)
        return prior + special.log_expit(sign * (x[group] + offset[:, None])).sum(axis=0)

    require_agreement(move, structure, log_density, rng.normal(size=(SIZE + 1, 3)))


def test_short_models_are_not_compiled():
    pm.Poisson("y", pm.math.exp(pm.Normal("x", shape=500)), observed=np.arange(500) % 3)
    assert fused.fused(mb.plan().analysis()[1].parts) is None


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_draws_of_many_skewed_elements(name):
    observe, log_likelihood = LIKELIHOODS[name]
    observe(pm.Normal("x", 0, 1.5, shape=fused.WORTH_COMPILING), np.zeros(fused.WORTH_COMPILING))
    draws = mb.sample(40, random_seed=1, progressbar=False).posterior["x"].values
    grid = np.linspace(-12, 5, 4001)
    density = stats.norm(0, 1.5).pdf(grid) * np.exp(log_likelihood(grid, 0))
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    levels = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    below = [(draws < point).mean() for point in np.interp(levels, cdf / cdf[-1], grid)]
    error = np.sqrt(levels * (1 - levels) * 3 / draws.size)  # one independent draw in three
    assert (abs(below - levels) < 4 * error).all()
