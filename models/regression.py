"""Bayesian regression: linear, probit, logistic and hierarchical.

`x` has a row per observation and a column per feature.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit, ndtr

from models.simulation import Simulation


def linear_model(x: np.ndarray, y: np.ndarray, noise_sd: float | None = None) -> pm.Model:
    """Gaussian noise, whose sd is learned unless `noise_sd` gives it."""
    with pm.Model(coords=_coords(x)) as model:
        sigma = pm.HalfNormal("sigma", 2) if noise_sd is None else noise_sd
        pm.Normal("y", _linear_predictor(x), sigma, observed=y, dims="observation")
    return model


def simulate_linear(
    observations: int = 50, features: int = 3, noise_sd: float = 0.7, *, seed: int = 0
) -> Simulation:
    """Simulate a continuous outcome."""
    rng = np.random.default_rng(seed)
    x, predictor, truth = _draw_predictor(observations, features, rng)
    return Simulation({"x": x, "y": rng.normal(predictor, noise_sd)}, truth | {"sigma": noise_sd})


def probit_model(x: np.ndarray, y: np.ndarray) -> pm.Model:
    """A binary outcome with a probit link, also known as a Bayes point machine."""
    with pm.Model(coords=_coords(x)) as model:
        pm.Bernoulli("y", pm.math.invprobit(_linear_predictor(x)), observed=y, dims="observation")
    return model


def simulate_probit(observations: int = 120, features: int = 3, *, seed: int = 0) -> Simulation:
    """Simulate a binary outcome through a probit link."""
    rng = np.random.default_rng(seed)
    x, predictor, truth = _draw_predictor(observations, features, rng)
    return Simulation({"x": x, "y": rng.binomial(1, ndtr(predictor))}, truth)


def logistic_model(x: np.ndarray, y: np.ndarray) -> pm.Model:
    """A binary outcome with a logit link."""
    with pm.Model(coords=_coords(x)) as model:
        pm.Bernoulli("y", logit_p=_linear_predictor(x), observed=y, dims="observation")
    return model


def simulate_logistic(observations: int = 120, features: int = 3, *, seed: int = 0) -> Simulation:
    """Simulate a binary outcome through a logit link."""
    rng = np.random.default_rng(seed)
    x, predictor, truth = _draw_predictor(observations, features, rng)
    return Simulation({"x": x, "y": rng.binomial(1, expit(predictor))}, truth)


def hierarchical_model(x: np.ndarray, y: np.ndarray, group: np.ndarray) -> pm.Model:
    """Linear regression with a partially pooled offset for each group."""
    with pm.Model(coords=_coords(x) | {"group": range(group.max() + 1)}) as model:
        group_sd = pm.HalfNormal("group_sd", 2)
        offset = pm.Normal("offset", 0, group_sd, dims="group")
        sigma = pm.HalfNormal("sigma", 2)
        pm.Normal("y", _linear_predictor(x) + offset[group], sigma, observed=y, dims="observation")
    return model


def simulate_hierarchical(
    observations: int = 100, features: int = 2, groups: int = 10, *, seed: int = 0
) -> Simulation:
    """Simulate a continuous outcome in groups of equal size."""
    rng = np.random.default_rng(seed)
    x, predictor, truth = _draw_predictor(observations, features, rng)
    group_sd, sigma = 1.0, 0.7
    offset = rng.normal(0, group_sd, groups)
    group = np.arange(observations) % groups
    return Simulation(
        {"x": x, "y": rng.normal(predictor + offset[group], sigma), "group": group},
        truth | {"group_sd": group_sd, "offset": offset, "sigma": sigma},
    )


def _coords(x: np.ndarray) -> dict[str, range]:
    return {"observation": range(x.shape[0]), "feature": range(x.shape[1])}


def _linear_predictor(x: np.ndarray) -> pt.TensorVariable:
    intercept = pm.Normal("intercept", 0, 2)
    weight = pm.Normal("weight", 0, 1, dims="feature")
    return intercept + pm.math.dot(x, weight)


def _draw_predictor(
    observations: int, features: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, dict[str, float | np.ndarray]]:
    x = rng.normal(size=(observations, features))
    intercept = rng.normal(0, 0.5)
    # Scaled so that more features do not make a binary outcome separable.
    weight = rng.normal(0, 1.5 / np.sqrt(features), features)
    return x, intercept + x @ weight, {"intercept": intercept, "weight": weight}
