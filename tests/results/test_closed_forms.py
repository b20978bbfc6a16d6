"""Imputed values and unobserved leaves have exact moments where the posterior is exact."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_mbml as mb

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


def test_imputed_gaussians():
    with pm.Model():
        pm.Normal("y", pm.Normal("level", 0, 1), 1, observed=np.array([[1, np.nan], [np.nan, 2]]))
        posterior = mb.infer()
    np.testing.assert_allclose(posterior["y_unobserved"].params["sigma"], np.sqrt(4 / 3))
    np.testing.assert_allclose(posterior["y"].mean(), [[1, 1], [1, 2]])
    np.testing.assert_allclose(posterior["y"].var(), [[0, 4 / 3], [4 / 3, 0]])


def test_imputed_tosses():
    with pm.Model():
        pm.Bernoulli("y", pm.Beta("bias", 3, 2), observed=np.ma.masked_less([1, -1, 0], 0))
        posterior = mb.infer()
    np.testing.assert_allclose(posterior["y"].probs, [[0, 1], [3 / 7, 4 / 7], [1, 0]])


def test_imputed_categories():
    with pm.Model():
        die = pm.Dirichlet("die", [1, 3, 2])
        pm.Categorical("y", die, observed=np.ma.masked_less([1, 2, -1], 0))
        posterior = mb.infer()
    np.testing.assert_allclose(posterior["y_unobserved"].probs, [[1 / 8, 4 / 8, 3 / 8]])


def test_imputed_counts_are_negative_binomial():
    with pm.Model():
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=np.ma.masked_less([3, -1, 0], 0))
        counts = mb.infer()["y"]
    truth = stats.nbinom(5, 3 / 4)
    np.testing.assert_allclose(counts.mean(), [3, truth.mean(), 0])
    np.testing.assert_allclose(counts.var(), [0, truth.var(), 0])
    np.testing.assert_allclose(counts.probs[1], truth.pmf(counts.values), atol=0.015)


def test_a_leaf_with_discrete_and_continuous_parents():
    with pm.Model():
        on, level = pm.Bernoulli("on", 0.5), pm.Normal("level", 0, 1)
        pm.Bernoulli("lamp", 0.2 + 0.6 * on, observed=1)
        pm.Normal("y", level, 1, observed=4)
        pm.Normal("next", on * level, 1)
        leaf = mb.infer()["next"]
    x = np.array([-1.0, 2.0])
    np.testing.assert_allclose(
        leaf.pdf(x), 0.2 * stats.norm.pdf(x) + 0.8 * stats.norm.pdf(x, 2, np.sqrt(1.5))
    )


def test_a_leaf_behind_a_link():
    with pm.Model():
        level = pm.Normal("level", 0, 5)
        pm.Normal("y", level, 5, observed=4)
        pm.Bernoulli("wins", logit_p=level)
        pm.Poisson("goals", pm.math.exp(level / 4))
        posterior = mb.infer()
    belief = stats.norm(2, np.sqrt(12.5))
    assert posterior["wins"].mean() == pytest.approx(belief.expect(special.expit), abs=1e-8)
    rate = stats.lognorm(belief.std() / 4, scale=np.exp(0.5))
    assert posterior["goals"].var() == pytest.approx(rate.mean() + rate.var())


def test_imputed_values_with_an_unknown_precision():
    with pm.Model():
        precision = pm.Gamma("precision", 3, 1)
        pm.Normal("y", 0, tau=precision, observed=np.array([1, np.nan, -3]))
        imputed = mb.infer()["y_unobserved"]
    truth = stats.t(8, scale=np.sqrt(6 / 4))  # the precision is Gamma(4, 6)
    np.testing.assert_allclose(imputed.var(), truth.var())
    np.testing.assert_allclose(imputed.quantile(0.9), truth.ppf(0.9), rtol=0.03)


def test_imputed_waiting_times_are_lomax():
    with pm.Model():
        pm.Exponential("y", pm.Gamma("rate", 3, 1), observed=np.array([1, np.nan, 3]))
        imputed = mb.infer()["y_unobserved"]
    np.testing.assert_allclose(
        [imputed.mean()[0], imputed.var()[0]], stats.lomax(5, scale=5).stats()
    )
    assert imputed.quantile(0) > 0
