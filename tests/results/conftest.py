import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest


@pytest.fixture(scope="session")
def coins():
    """Beta(4, 3) and Beta(3, 4)."""
    with pm.Model(coords={"coin": ["<b>gold</b>", "tin"]}) as model:
        bias = pm.Beta("bias", 3, 2, dims="coin")
        pm.Bernoulli("toss", bias, observed=[[1, 0], [0, 0]])
    return model


@pytest.fixture(scope="session")
def line():
    """A regression, with the mean and covariance that the normal equations give."""
    rng = np.random.default_rng(1)
    x, y = rng.normal(1, 1, size=(6, 2)), rng.normal(size=6)
    with pm.Model(coords={"feature": ["age", "dose"]}) as model:
        intercept = pm.Normal("intercept", 0, 1)
        slopes = pm.Normal("slopes", 0, 1, dims="feature")
        fitted = pm.Deterministic("fitted", intercept + x @ slopes)
        pm.Normal("y", fitted, 1, observed=y)
        pm.Deterministic("growth", pt.exp(intercept))
        pm.Deterministic("rises", slopes > 0, dims="feature")
    design = np.c_[np.ones(6), x]
    covariance = np.linalg.inv(np.eye(3) + design.T @ design)
    return model, design, covariance @ design.T @ y, covariance


@pytest.fixture(scope="session")
def quiz():
    """Two skills, with the probability of each pair (C#, SQL) after the answers TFF."""
    with pm.Model(coords={"topic": ["C#", "SQL"]}) as model:
        skill = pm.Bernoulli("skill", 0.5, dims="topic")
        has = pm.Deterministic("has", pt.all(skill >= np.array([[1, 0], [0, 1], [1, 1]]), axis=-1))
        chance = pm.Deterministic("chance", pt.switch(has, 0.9, np.array([0.2, 0.2, 0.2])))
        pm.Bernoulli("correct", chance, observed=[1, 0, 0])
        pm.Deterministic("total", skill.sum())
    joint = np.outer([0.2, 0.9], [0.8, 0.1]) * [[0.8, 0.8], [0.8, 0.1]]
    return model, joint / joint.sum()
