"""Analyses of experiments and of their causal structure."""

import numpy as np
import pandas as pd
import pymc as pm


def two_group_comparison(seed: int = 0) -> pm.Model:
    """Bayesian estimation in place of a t test (BEST), with bounded uniform scales."""
    rng = np.random.default_rng(seed)
    drug = 102 + 3 * rng.standard_t(5, 45)
    placebo = 100 + 2 * rng.standard_t(5, 40)
    with pm.Model() as model:
        drug_mean = pm.Normal("drug_mean", 100, 10)
        placebo_mean = pm.Normal("placebo_mean", 100, 10)
        drug_sd = pm.Uniform("drug_sd", 0.1, 10)
        placebo_sd = pm.Uniform("placebo_sd", 0.1, 10)
        nu = pm.Exponential("nu_minus_one", 1 / 15) + 1
        pm.StudentT("drug", nu=nu, mu=drug_mean, lam=drug_sd**-2, observed=drug)
        pm.StudentT("placebo", nu=nu, mu=placebo_mean, lam=placebo_sd**-2, observed=placebo)
        pooled_sd = pm.math.sqrt((drug_sd**2 + placebo_sd**2) / 2)
        pm.Deterministic("effect_size", (drug_mean - placebo_mean) / pooled_sd)
    return model


def difference_in_differences(seed: int = 0) -> pm.Model:
    """A policy's effect, as the departure of the treated group from a shared trend."""
    rng = np.random.default_rng(seed)
    panel = pd.DataFrame({"treated": np.repeat([0, 1], 40), "after": np.tile([0, 1], 40)})
    panel["outcome"] = rng.normal(
        1 + 0.4 * panel.treated + panel.after + 0.6 * panel.treated * panel.after, 0.3
    )
    with pm.Model(coords={"row": panel.index}) as model:
        treated = pm.Data("treated", panel.treated, dims="row")
        after = pm.Data("after", panel.after, dims="row")
        baseline, gap, trend, effect = (
            pm.Normal(name, 0, 2) for name in ("baseline", "gap", "trend", "effect")
        )
        variance = pm.InverseGamma("variance", 2, 0.5)
        expected = baseline + gap * treated + (trend + effect * treated) * after
        pm.Normal("outcome", expected, pm.math.sqrt(variance), observed=panel.outcome, dims="row")
    return model


def mediation(seed: int = 0) -> pm.Model:
    """Exercise lifts mood directly and through sleep. One observed variable feeds another."""
    rng = np.random.default_rng(seed)
    exercise = rng.normal(size=90)
    sleep = rng.normal(0.6 * exercise, 0.8)
    mood = rng.normal(0.3 * exercise + 0.5 * sleep, 0.6)
    with pm.Model() as model:
        to_sleep = pm.Normal("to_sleep", 0, 1)
        from_sleep = pm.Normal("from_sleep", 0, 1)
        direct = pm.Normal("direct", 0, 1)
        noise = pm.HalfNormal("noise", 1, shape=2)
        slept = pm.Normal("sleep", to_sleep * exercise, noise[0], observed=sleep)
        pm.Normal("mood", direct * exercise + from_sleep * slept, noise[1], observed=mood)
        indirect = pm.Deterministic("indirect", to_sleep * from_sleep)
        pm.Deterministic("total", direct + indirect)
    return model


def rat_tumours(seed: int = 0) -> pm.Model:
    """Tumour rates pooled across laboratories, with a Potential for a hyperprior."""
    rng = np.random.default_rng(seed)
    rats = rng.integers(25, 60, 25)
    tumours = rng.binomial(rats, rng.beta(2.5, 10, len(rats)))
    with pm.Model(coords={"laboratory": range(len(rats))}) as model:
        pseudo_counts = pm.HalfNormal("pseudo_counts", 20, shape=2)
        pm.Potential("prefer_weak_pooling", -2.5 * pm.math.log(1 + pseudo_counts.sum()))
        rate = pm.Beta("rate", pseudo_counts[0], pseudo_counts[1], dims="laboratory")
        pm.Binomial("tumours", n=rats, p=rate, observed=tumours, dims="laboratory")
    return model
