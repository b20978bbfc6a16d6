"""Observations that are related through their group or through time."""

import numpy as np
import pymc as pm
from scipy.signal import lfilter


def varying_slopes(seed: int = 0) -> pm.Model:
    """An intercept and a slope for each subject, correlated under an LKJ prior."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(12), 8)
    day = np.tile(np.linspace(-1, 1, 8), 12)
    lines = rng.multivariate_normal([2, 1], [[0.6, 0.2], [0.2, 0.4]], 12)
    reaction = rng.normal(lines[subject, 0] + lines[subject, 1] * day, 0.6)
    with pm.Model(coords={"subject": range(12), "term": ["intercept", "slope"]}) as model:
        chol, _, _ = pm.LKJCholeskyCov(
            "chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2), store_in_trace=False
        )
        average = pm.Normal("average", 0, 3, dims="term")
        line = pm.MvNormal("line", mu=average, chol=chol, dims=("subject", "term"))
        sigma = pm.HalfNormal("sigma", 1)
        pm.Normal("reaction", line[subject, 0] + line[subject, 1] * day, sigma, observed=reaction)
    return model


def autoregression(seed: int = 0) -> pm.Model:
    """An observed AR(2) series with an unknown constant, coefficients and noise."""
    rng = np.random.default_rng(seed)
    series = lfilter([1], [1, -0.6, 0.3], rng.normal(0.5, 0.8, 150))
    with pm.Model() as model:
        rho = pm.Normal("rho", 0, 1, shape=3)
        precision = pm.Gamma("precision", 2, 1)
        pm.AR(
            "series",
            rho=rho,
            tau=precision,
            constant=True,
            init_dist=pm.Normal.dist(0, 3),
            observed=series,
        )
    return model


def stochastic_volatility(seed: int = 0) -> pm.Model:
    """Daily returns whose log volatility follows a random walk, written as summed shocks."""
    rng = np.random.default_rng(seed)
    returns = rng.normal(0, 0.01 * np.exp(rng.normal(0, 0.15, 60).cumsum()))
    with pm.Model(coords={"day": range(len(returns))}) as model:
        start = pm.Normal("start", np.log(0.01), 1)
        step_sd = pm.Gamma("step_sd", mu=0.15, sigma=0.05)
        shock = pm.Normal("shock", dims="day")
        log_volatility = start + step_sd * pm.math.cumsum(shock)
        pm.Normal("returns", 0, pm.math.exp(log_volatility), observed=returns, dims="day")
    return model
