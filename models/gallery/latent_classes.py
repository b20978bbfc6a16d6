"""Models in which a hidden or partly hidden yes-or-no choice shapes the data."""

import numpy as np
import pymc as pm
from scipy.special import expit
from scipy.stats import poisson


def hurdle_counts(seed: int = 0) -> pm.Model:
    """Whether someone sees a doctor at all, and how often if they do."""
    rng = np.random.default_rng(seed)
    illness = rng.normal(size=120)
    goes = rng.binomial(1, expit(0.4 + illness))
    # Inverting the distribution function above P(0) draws counts of at least one.
    visits = goes * poisson.ppf(rng.uniform(poisson.pmf(0, 3), 1, len(goes)), 3).astype(int)
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, 1.5)
        slope = pm.Normal("slope", 0, 1.5)
        rate = pm.Gamma("rate", mu=3, sigma=2)
        psi = pm.math.sigmoid(intercept + slope * illness)
        pm.HurdlePoisson("visits", psi=psi, mu=rate, observed=visits)
    return model


def poisson_mixture(seed: int = 0) -> pm.Model:
    """Calls on quiet and busy days, with the kind of day summed out by `pm.Mixture`."""
    rng = np.random.default_rng(seed)
    calls = rng.poisson(rng.choice([2, 11], size=120, p=[0.65, 0.35]))
    with pm.Model(coords={"day": ["quiet", "busy"]}) as model:
        share = pm.Dirichlet("share", [2, 2], dims="day")
        rate = pm.Gamma("rate", alpha=[4, 24], beta=2, dims="day")
        pm.Mixture("calls", w=share, comp_dists=pm.Poisson.dist(rate), observed=calls)
    return model


def spike_and_slab(seed: int = 0) -> pm.Model:
    """Variable selection, with a Bernoulli switch on each coefficient."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 5))
    y = rng.normal(x @ [1.0, 0, 0, -0.35, 0], 1)
    with pm.Model(coords={"feature": list("abcde")}) as model:
        included = pm.Bernoulli("included", 0.4, dims="feature")
        slab = pm.Normal("slab", 0, 1, dims="feature")
        weight = pm.Deterministic("weight", included * slab, dims="feature")
        pm.Normal("y", pm.math.dot(x, weight), 1, observed=y)
    return model


def capture_recapture(seed: int = 0) -> pm.Model:
    """The size of a population, from records padded with animals that may not exist."""
    rng = np.random.default_rng(seed)
    nights, candidates = 5, 70
    captures = rng.binomial(nights, 0.3, 45)
    caught = captures[captures > 0]
    padded = np.pad(caught, (0, candidates - len(caught)))
    with pm.Model(coords={"animal": range(candidates)}) as model:
        inclusion = pm.Uniform("inclusion", 0, 1)
        detection = pm.Uniform("detection", 0, 1)
        # An animal that was caught must start as real, or the first point is impossible.
        exists = pm.Bernoulli("exists", inclusion, dims="animal", initval=np.ones(candidates, int))
        pm.Binomial("captures", nights, exists * detection, observed=padded, dims="animal")
        pm.Deterministic("population", exists.sum())
    return model
