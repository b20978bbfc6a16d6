"""Expectation propagation reaches its fixed point, and the short cuts do not move it."""

import numpy as np
import pymc as pm
import pytest

import pymc_mbml as mb
from pymc_mbml.algorithms.propagation import run


def league():
    """Only the weak priors fix the common level, so plain sweeps are slow to settle it."""
    rng = np.random.default_rng(0)
    first = rng.integers(12, size=150)
    second = (first + rng.integers(1, 12, size=150)) % 12
    won = (first - second) / 4 > rng.normal(size=150)
    with pm.Model() as model:
        skill = pm.Normal("skill", 0, 2, shape=12)
        pm.Bernoulli("won", pm.math.invprobit(skill[first] - skill[second]), observed=won)
    return model


def test_leaps_reach_the_same_fixed_point_in_fewer_sweeps(monkeypatch):
    model = league()
    quick = mb.infer(model, method="ep", factorized=True, tolerance=1e-4)
    monkeypatch.setattr(run, "MOST_SETBACKS", 0)
    plain = mb.infer(model, method="ep", factorized=True, tolerance=1e-4)
    assert quick.contents.answer.iterations < plain.contents.answer.iterations / 2
    assert abs((quick["skill"].mean() - plain["skill"].mean()) / plain["skill"].std()).max() < 1e-3
    assert quick["skill"].std() == pytest.approx(plain["skill"].std(), rel=1e-3)


def test_factorised_regression_with_a_shared_variance_finds_the_exact_means():
    design = np.c_[np.ones(9), np.linspace(0.5, 4.5, 9)]
    y = design @ [1, 1.2] + np.random.default_rng(0).normal(0, 0.3, 9)
    with pm.Model() as model:
        sigma = pm.math.sqrt(pm.InverseGamma("variance", 3, 1))
        weight = pm.Normal("weight", 0, 3 * sigma, shape=2)
        pm.Normal("y", design @ weight, sigma, observed=y)
    posterior = mb.infer(model, method="ep", factorized=True, tolerance=1e-4)
    ridge = np.linalg.solve(design.T @ design + np.eye(2) / 9, design.T @ y)
    assert posterior.converged and posterior["weight"].mean() == pytest.approx(ridge, abs=1e-3)


@pytest.mark.parametrize("likelihood", [[0.9, 0.2, 0.4], [0.05, 0.05, 1.0]])
def test_one_hidden_count_gives_the_mean_and_total_variance_of_the_mixture(likelihood):
    prior = np.array([0.5, 2.0, 3.5])
    with pm.Model() as model:
        kind = pm.Categorical("kind", pm.Dirichlet("share", prior))
        pm.Bernoulli("seen", pm.math.constant(likelihood)[kind], observed=1)
    chances, total = prior * likelihood / (prior @ likelihood), prior.sum() + 1
    means = (prior + np.eye(3)) / total
    mean = chances @ means
    variance = chances @ (means * (1 - means) / (total + 1) + (means - mean) ** 2)
    share = mb.infer(model, method="ep", tolerance=1e-8)["share"]
    assert share.mean() == pytest.approx(mean)
    assert share.var().sum() == pytest.approx(variance.sum())
