"""Past the limits on size, the default is still accurate, or it refuses."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_mbml as mb
from pymc_mbml import limits
from tests.algorithms.truth import Truth, assert_right, linear_gaussian

EDGES = np.array(list(itertools.combinations(range(6), 2))).T


@pytest.fixture
def no_joint_gaussian(monkeypatch):
    monkeypatch.setattr(limits, "GAUSSIAN_PAIRS", 0)


@pytest.fixture
def no_junction_tree(monkeypatch):
    monkeypatch.setattr(limits, "JUNCTION_TREE_TABLE", 16)
    monkeypatch.setattr(limits, "STATES_PER_ROW", 16)
    monkeypatch.setattr(limits, "ENUMERATION_WORK", 1)


def league(noise):
    design = np.eye(6)[EDGES[0]] - np.eye(6)[EDGES[1]]
    y = np.random.default_rng(0).normal(design @ np.arange(6), noise)
    skill = pm.Normal("skill", 0, 2, shape=6)
    pm.Normal("margin", skill[EDGES[0]] - skill[EDGES[1]], noise, observed=y)
    mean, covariance, evidence = linear_gaussian(
        np.zeros(6), 4 * np.eye(6), design, noise**2 * np.eye(15), y
    )
    return Truth({"skill": (mean, np.sqrt(np.diag(covariance)))}, evidence)


@pytest.mark.parametrize("noise", [0.3, 8])
def test_factorised_gaussian_is_corrected(no_joint_gaussian, noise):
    truth = league(noise)
    assert "factorised Gaussian" in repr(mb.plan())
    assert not assert_right(truth).exact


def test_factorised_gaussian_has_the_true_means(no_joint_gaussian):
    truth = league(1)
    posterior = mb.infer(method="ep", tolerance=1e-5)
    assert "factorised" in posterior.method and posterior.log_evidence is None
    assert posterior["skill"].mean() == pytest.approx(truth.moments["skill"][0], abs=1e-3)
    with pytest.raises(mb.UnsupportedModelError, match="'skill' is too large"):
        mb.infer(method="exact")


def magnet(coupling):
    chances = np.linspace(0.42, 0.62, 6)
    spin = pm.Bernoulli("spin", chances)
    pm.Potential("bonds", pt.switch(pt.eq(spin[EDGES[0]], spin[EDGES[1]]), 0, -coupling))
    states = np.array(list(itertools.product([0, 1], repeat=6)))
    broken = states[:, EDGES[0]] != states[:, EDGES[1]]
    logs = np.log(np.where(states, chances, 1 - chances)).sum(axis=1)
    logs += np.where(broken, -coupling, 0).sum(axis=1)
    mean = special.softmax(logs) @ states
    return Truth({"spin": (mean, np.sqrt(mean * (1 - mean)))}, special.logsumexp(logs))


@pytest.mark.parametrize("coupling", [-2, 0.1, 0.8])
def test_loopy_beliefs_are_corrected(no_junction_tree, coupling):
    truth = magnet(coupling)
    assert not assert_right(truth).exact
    with pytest.raises(mb.UnsupportedModelError, match="loops among 'spin'"):
        mb.infer(method="exact")


@pytest.mark.parametrize("coupling", [6, np.inf])
def test_frozen_loops_are_right_or_refused(no_junction_tree, coupling):
    truth = magnet(coupling)
    try:
        assert_right(truth)
    except mb.UnsupportedModelError as error:
        assert "mb.sample" in str(error)
