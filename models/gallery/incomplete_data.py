"""Data that is censored, truncated, mismeasured or missing."""

import numpy as np
import pymc as pm


def censored_survival(seed: int = 0) -> pm.Model:
    """Weibull lifetimes in a study that ends while some patients are still alive."""
    rng = np.random.default_rng(seed)
    treated = rng.binomial(1, 0.5, 100)
    follow_up = rng.uniform(2, 6, len(treated))
    time = np.minimum(np.exp(1 + 0.5 * treated) * rng.weibull(1.5, len(treated)), follow_up)
    with pm.Model() as model:
        log_scale = pm.Normal("log_scale", 1, 1)
        effect = pm.Normal("effect", 0, 1)
        shape = pm.LogNormal("shape", 0, 0.5)
        lifetime = pm.Weibull.dist(alpha=shape, beta=pm.math.exp(log_scale + effect * treated))
        pm.Censored("time", lifetime, lower=None, upper=follow_up, observed=time)
    return model


def truncated_regression(seed: int = 0) -> pm.Model:
    """A line fitted to a sample from which extreme outcomes were discarded."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, 160)
    y = rng.normal(0.3 + x, 0.8)
    kept = np.abs(y) < 2
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, 1)
        slope = pm.Normal("slope", 0, 1)
        sigma = pm.HalfNormal("sigma", 1)
        pm.TruncatedNormal(
            "y", mu=slope * x[kept] + intercept, sigma=sigma, lower=-2, upper=2, observed=y[kept]
        )
    return model


def measurement_error(seed: int = 0) -> pm.Model:
    """Errors in variables: the slope multiplies a predictor that is itself unknown."""
    rng = np.random.default_rng(seed)
    true_dose = rng.normal(size=40)
    error_sd = rng.uniform(0.15, 0.4, len(true_dose))
    measured = rng.normal(true_dose, error_sd)
    response = rng.normal(0.5 + 1.2 * true_dose, 0.6)
    with pm.Model(coords={"specimen": range(len(measured))}) as model:
        dose = pm.Normal("dose", 0, 1, dims="specimen")
        intercept = pm.Normal("intercept", 0, 2)
        slope = pm.Normal("slope", 0, 2)
        pm.Normal("measured", dose, error_sd, observed=measured, dims="specimen")
        pm.Normal("response", intercept + slope * dose, 0.6, observed=response, dims="specimen")
    return model


def missing_covariates(seed: int = 0) -> pm.Model:
    """A regression whose continuous and binary predictors both have gaps to impute."""
    rng = np.random.default_rng(seed)
    age = rng.normal(0.3, 1, 60)
    smokes = rng.binomial(1, 0.4, len(age))
    pressure = rng.normal(0.2 + 0.8 * age + smokes, 0.7)
    row = np.arange(len(age))
    with pm.Model() as model:
        mean_age = pm.Normal("mean_age", 0, 1)
        smoking_rate = pm.Beta("smoking_rate", 2, 2)
        full_age = pm.Normal("age", mean_age, 1, observed=np.where(row % 10 == 3, np.nan, age))
        full_smokes = pm.Bernoulli(
            "smokes", smoking_rate, observed=np.ma.masked_array(smokes, row % 12 == 0)
        )
        b = pm.Normal("b", 0, 2, shape=3)
        sigma = pm.HalfNormal("sigma", 1)
        pm.Normal("pressure", b[0] + b[1] * full_age + b[2] * full_smokes, sigma, observed=pressure)
    return model
