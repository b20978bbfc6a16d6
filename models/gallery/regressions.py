"""Regressions with likelihoods and predictors beyond the plain linear one."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.interpolate import BSpline
from scipy.special import softmax

from models.simulation import draw_categories


def robust_regression(seed: int = 0) -> pm.Model:
    """A line through data with outliers, which learns how heavy the tails are."""
    rng = np.random.default_rng(seed)
    x = np.linspace(-2, 2, 60)
    y = 1 + 2 * x + rng.normal(0, 0.5, len(x))
    y[[5, 30, 52]] += [6, -5, -7]
    with pm.Model() as model:
        predictor = pm.Data("x", x)
        intercept = pm.Normal("intercept", 0, 5)
        slope = pm.Normal("slope", 0, 5)
        scale = pm.HalfCauchy("scale", 2)
        nu = pm.Gamma("nu", alpha=2, beta=0.1)
        pm.StudentT("y", nu=nu, mu=intercept + slope * predictor, sigma=scale, observed=y)
    return model


def negative_binomial_regression(seed: int = 0) -> pm.Model:
    """Overdispersed counts of insects, under two treatments that interact."""
    rng = np.random.default_rng(seed)
    sprayed, shaded = rng.binomial(1, 0.5, (2, 150))
    mean = np.exp(2 - 0.9 * sprayed + 0.5 * shaded + 0.3 * sprayed * shaded)
    insects = rng.negative_binomial(4, 4 / (4 + mean))
    with pm.Model(coords={"term": ["baseline", "sprayed", "shaded", "both"]}) as model:
        b = pm.Normal("b", 0, 2, dims="term")
        alpha = pm.Exponential("alpha", 0.2)
        log_mean = b[0] + b[1] * sprayed + b[2] * shaded + b[3] * sprayed * shaded
        pm.NegativeBinomial("insects", mu=pm.math.exp(log_mean), alpha=alpha, observed=insects)
    return model


def spline_regression(seed: int = 0) -> pm.Model:
    """A smooth curve on a cubic B-spline basis."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 1, 80))
    y = np.sin(7 * x) + rng.normal(0, 0.3, len(x))
    knots = np.pad(np.linspace(0, 1, 6), 3, mode="edge")
    basis = BSpline.design_matrix(x, knots, 3).toarray()
    with pm.Model(coords={"basis": range(basis.shape[1]), "point": range(len(x))}) as model:
        weight = pm.Normal("weight", 0, 2, dims="basis")
        curve = pm.Deterministic("curve", (basis * weight).sum(axis=-1), dims="point")
        pm.Normal("y", curve, pm.Exponential("sigma", 1), observed=y, dims="point")
    return model


def softmax_regression(seed: int = 0) -> pm.Model:
    """A choice of transport, with walking as the reference class."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(150), rng.normal(size=(150, 2))])
    choice = draw_categories(softmax(x @ [[0, 0.3, -0.2], [0, 1, -0.5], [0, 0.4, 1]], axis=1), rng)
    coords = {"term": ["intercept", "distance", "income"], "mode": ["bus", "car"]}
    with pm.Model(coords=coords) as model:
        weight = pm.Normal("weight", 0, 1.5, dims=("term", "mode"))
        utility = pt.concatenate([pt.zeros((len(x), 1)), pt.dot(x, weight)], axis=1)
        pm.Categorical("choice", p=pm.math.softmax(utility, axis=1), observed=choice)
    return model


def ordinal_regression(seed: int = 0) -> pm.Model:
    """Four-point ratings, with cutpoints that a transform keeps in order."""
    rng = np.random.default_rng(seed)
    quality = rng.normal(size=150)
    rating = np.digitize(rng.logistic(1.2 * quality), [-1.5, 0, 1.3])
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, 2)
        cutpoints = pm.Normal(
            "cutpoints", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered
        )
        pm.OrderedLogistic(
            "rating", eta=effect * quality, cutpoints=cutpoints, compute_p=False, observed=rating
        )
    return model
