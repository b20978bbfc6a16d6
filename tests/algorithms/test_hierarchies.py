"""Models with too many dimensions to integrate over, whose groups are independent given a few."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_mbml as mb
from tests.algorithms.truth import (
    Truth,
    assert_right,
    between,
    decades,
    integers,
    on_grid,
    right_or_refused,
)

COUNTS = np.array([0, 0, 1, 1, 2, 3, 3, 5, 8, 10])
VALUES = np.array([-2.1, -0.7, -0.2, 0.0, 0.1, 0.3, 0.6, 1.2, 2.5, 6.0])


def nested(log_prior, log_group, data, top, effect):
    """The truth for one variable "top", and an "effect" for each datum."""
    given = np.exp(log_group(top[0][:, None], effect[0], data[:, None, None])) * effect[1]
    mass, first, second = (given @ effect[0] ** power for power in range(3))
    derived = {
        group: lambda _, m=first[group] / mass[group], s=second[group] / mass[group]: (m, s - m * m)
        for group in range(len(data))
    }
    truth = on_grid(lambda top: log_prior(top) + np.log(mass).sum(axis=0), derived, top=top)
    effects = np.transpose([truth.moments[group] for group in range(len(data))])
    return Truth({"top": truth.moments["top"], "effect": effects}, truth.log_evidence)


LINKS = {
    "logistic": (
        lambda x: pm.Binomial("y", 10, logit_p=x, observed=COUNTS),
        lambda x, y: stats.binom.logpmf(y, 10, special.expit(x)),
        COUNTS,
    ),
    "Poisson": (
        lambda x: pm.Poisson("y", pt.exp(x), observed=COUNTS),
        lambda x, y: stats.poisson.logpmf(y, np.exp(x)),
        COUNTS,
    ),
    "StudentT": (
        lambda x: pm.StudentT("y", nu=3, mu=x, sigma=0.7, observed=VALUES),
        lambda x, y: stats.t.logpdf(y, 3, x, 0.7),
        VALUES,
    ),
    "volatility": (
        lambda x: pm.Normal("y", 0, pt.exp(x / 2), observed=VALUES + 0.05),
        lambda x, y: stats.norm.logpdf(y, 0, np.exp(x / 2)),
        VALUES + 0.05,
    ),
}


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.slow
def test_random_effects(link, centred):
    observe, likelihood, data = LINKS[link]
    top = pm.HalfNormal("top", 1)
    if centred:
        observe(pm.Normal("effect", 0, top, shape=10))
    else:
        observe(pm.Deterministic("effect", top * pm.Normal("z", shape=10)))
    assert_right(
        nested(
            stats.halfnorm.logpdf,
            lambda top, x, y: stats.norm.logpdf(x, 0, top) + likelihood(x, y),
            data,
            between(0, 5, 70),
            between(-14, 14, 700),
        )
    )


def test_beta_binomial_with_unknown_concentration():
    top = pm.Gamma("top", 2, 0.5)
    pm.Binomial("y", 10, pm.Beta("effect", 0.3 * top, 0.7 * top, shape=10), observed=COUNTS)
    truth = on_grid(
        lambda top: (
            stats.gamma.logpdf(top, 2, 0, 2)
            + sum(stats.betabinom.logpmf(y, 10, 0.3 * top, 0.7 * top) for y in COUNTS)
        ),
        top=decades(0.01, 60),
    )
    assert_right(truth)


def test_gamma_rates_with_a_gamma_rate():
    pm.Poisson("y", pm.Gamma("effect", 2, pm.Gamma("top", 1, 1), shape=10), observed=COUNTS)
    assert_right(
        nested(
            lambda top: -top,
            lambda top, x, y: stats.gamma.logpdf(x, 2, 0, 1 / top) + stats.poisson.logpmf(y, x),
            COUNTS,
            decades(0.05, 6, 80),
            decades(1e-4, 50, 300),
        )
    )


@pytest.mark.slow
def test_sparse_effects_with_an_unknown_scale():
    """A funnel that no block can be integrated out of, so a refusal is in order."""
    pm.Normal("y", pm.Laplace("effect", 0, pm.HalfNormal("top"), shape=10), 1, observed=VALUES)
    right_or_refused(
        nested(
            stats.halfnorm.logpdf,
            lambda top, x, y: stats.laplace.logpdf(x, 0, top) + stats.norm.logpdf(y, x),
            VALUES,
            between(0, 5, 70),
            between(-12, 12, 1200),
        )
    )


@pytest.mark.slow
def test_latent_counts_with_an_unknown_rate():
    pm.Binomial("y", pm.Poisson("effect", pm.Gamma("top", 2, 0.3), shape=10), 0.4, observed=COUNTS)
    assert_right(
        nested(
            lambda top: stats.gamma.logpdf(top, 2, 0, 1 / 0.3),
            lambda top, n, y: stats.poisson.logpmf(n, top) + stats.binom.logpmf(y, n, 0.4),
            COUNTS,
            between(1, 20, 80),
            integers(0, 60),
        )
    )


def test_gated_effects_with_an_unknown_share():
    used = pm.Bernoulli("used", pm.Beta("top", 1, 1), shape=10)
    pm.Poisson("y", pt.exp(used * pm.Normal("effect", 0, 2, shape=10)), observed=COUNTS)
    assert_right(
        nested(
            np.zeros_like,
            lambda top, x, y: (
                stats.norm.logpdf(x, 0, 2)
                + np.log(
                    top * stats.poisson.pmf(y, np.exp(x)) + (1 - top) * stats.poisson.pmf(y, 1)
                )
            ),
            COUNTS,
            between(0, 1, 60),
            between(-12, 12, 500),
        )
    )


@pytest.mark.slow
def test_local_scales():
    """A horseshoe: each effect has a funnel of its own, and its scale has no variance."""
    local = pm.HalfCauchy("local", 1, shape=10)
    pm.Normal("y", pm.Normal("effect", 0, local), 1, observed=VALUES)
    moments = [
        on_grid(
            lambda s, y=y: stats.halfcauchy.logpdf(s) + stats.norm.logpdf(y, 0, np.hypot(1, s)),
            {"effect": lambda s, y=y: (y * s**2 / (1 + s**2), s**2 / (1 + s**2))},
            s=decades(1e-6, 1e5),
        ).moments["effect"]
        for y in VALUES
    ]
    right_or_refused(Truth({"effect": np.transpose(moments)}))


def test_random_walk_with_two_unknown_scales():
    y = np.random.default_rng(0).normal(np.sin(np.arange(40) / 5), 0.4)
    steps = pm.Normal("steps", 0, pm.HalfNormal("drift"), shape=40)
    pm.Normal("y", steps.cumsum(), pm.HalfNormal("noise"), observed=y)
    values, vectors = np.linalg.eigh(np.tri(40) @ np.tri(40).T)
    assert_right(
        on_grid(
            lambda drift, noise: (
                stats.halfnorm.logpdf(drift)
                + stats.halfnorm.logpdf(noise)
                + sum(
                    stats.norm.logpdf(part, 0, np.sqrt(value * drift**2 + noise**2))
                    for part, value in zip(y @ vectors, values, strict=True)
                )
            ),
            drift=between(0, 1.2, 100),
            noise=between(0, 1.2, 100),
        )
    )


def test_one_row_for_each_group_cannot_tell_the_scales_apart():
    effect = pm.Normal("effect", 0, pm.HalfNormal("a", 2), shape=200)
    y = np.random.default_rng(0).normal(0, 2, 200)
    pm.Normal("y", effect, pm.HalfNormal("b", 1), observed=y)
    assert_right(
        on_grid(
            lambda a, b: (
                stats.halfnorm.logpdf(a, 0, 2)
                + stats.halfnorm.logpdf(b)
                - 100 * np.log(2 * np.pi * (a * a + b * b))
                - y @ y / (2 * (a * a + b * b))
            ),
            a=between(0, 3, 200),
            b=between(0, 3, 200),
        )
    )


@pytest.mark.parametrize("groups", [5, 60])
def test_vague_gamma_on_the_precision_of_effects(groups):
    y = np.random.default_rng(1).normal(0, 1.1, groups)
    effect = pm.Normal("effect", 0, tau=pm.Gamma("top", 1e-3, 1e-3), shape=groups)
    pm.Normal("y", effect, 1, observed=y)
    assert_right(
        on_grid(
            lambda top: (
                stats.gamma.logpdf(top, 1e-3, 0, 1e3)
                + sum(stats.norm.logpdf(v, 0, np.sqrt(1 + 1 / top)) for v in y)
            ),
            top=decades(1e-4, 3e4),
        )
    )


def test_sign_of_a_latent_factor_is_unknown():
    """Turning all signs changes nothing, so every mean is zero."""
    rng = np.random.default_rng(0)
    y = rng.normal(np.outer(rng.normal(size=20), [1, 2, -1, 1.5]), 0.3)
    pm.Normal("y", pm.Normal("score", shape=(20, 1)) * pm.Normal("load", shape=4), 0.3, observed=y)
    try:
        load = mb.infer()["load"]
    except mb.UnsupportedModelError as error:
        assert "mb.sample" in str(error)
    else:
        assert (abs(load.mean()) < 0.1 * load.std()).all()


@pytest.mark.parametrize(("rows", "seed"), [(60, 0), *((3000, seed) for seed in range(4))])
@pytest.mark.slow
def test_exchangeable_components_share_one_marginal(rows, seed):
    y = np.random.default_rng(0).normal(np.resize([-4, 0, 0, 5], rows), 0.7)
    m, t = pm.Normal("m", 0, 5, shape=3), pm.Gamma("t", 2, 1, shape=3)
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), m, tau=t, observed=y)
    try:
        m = mb.infer(random_seed=seed)["m"]
    except mb.UnsupportedModelError as error:
        assert "mb.sample" in str(error)
    else:
        assert np.ptp(m.mean()) < 0.2 * m.std().min()
