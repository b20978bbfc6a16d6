"""Gauss-Hermite integration over the scales of a large regression, against dense algebra."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_mbml as mb
from pymc_mbml.algorithms.integration import HERMITE_ORDERS
from tests.algorithms.truth import Truth, assert_moments, between, on_grid

ROWS, GROUPS, SLOPES = 6000, 60, 3


def dense_truth(design, y):
    taus, sigmas = between(0.35, 1.4, 30), between(0.47, 0.53, 20)
    tau, sigma = (each[..., None] for each in np.meshgrid(taus[0], sigmas[0], indexing="ij"))
    prior = np.where(np.arange(SLOPES + GROUPS) < SLOPES, 1, tau**-2)
    precision = design.T @ design / sigma[..., None] ** 2 + prior[..., None] * np.eye(len(design.T))
    covariance, shift = np.linalg.inv(precision), design.T @ y / sigma**2
    mean = np.einsum("...ij,...j->...i", covariance, shift)
    twice = (np.log(prior) + mean * shift).sum(axis=2) - np.linalg.slogdet(precision)[1]
    twice -= (y @ y / sigma**2 + ROWS * np.log(2 * np.pi * sigma**2))[..., 0]
    truth = on_grid(
        lambda t, s: twice / 2 + stats.halfnorm.logpdf(t) + stats.halfnorm.logpdf(s),
        {i: lambda *_, i=i: (mean[..., i], covariance[..., i, i]) for i in range(len(design.T))},
        tau=taus,
        sigma=sigmas,
    )
    weights = np.transpose([truth.moments.pop(i) for i in range(len(design.T))])
    parts = {"slope": weights[:, :SLOPES], "effect": weights[:, SLOPES:]}
    return Truth(truth.moments | parts, truth.log_evidence)


def test_large_hierarchical_regression():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(ROWS, SLOPES)), rng.integers(GROUPS, size=ROWS)
    y = rng.normal(x @ [1, -0.5, 0] + rng.normal(0, 0.7, GROUPS)[group], 0.5)
    effect = pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=GROUPS)
    mean = x @ pm.Normal("slope", shape=SLOPES) + effect[group]
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    posterior, truth = mb.infer(), dense_truth(np.hstack([x, np.eye(GROUPS)[group]]), y)
    assert posterior.method == "numerical integration"
    assert posterior.answer.integral.nodes.index.max() + 1 in HERMITE_ORDERS
    assert posterior.log_evidence == pytest.approx(truth.log_evidence, abs=0.01)
    for name in truth.moments:
        assert_moments(name, posterior[name].mean(), posterior[name].std(), truth, 0.02, 0.02)
