"""Posteriors whose modes a chain cannot walk between. The answer is right, or it is refused."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats
from scipy.stats import norm

from tests.algorithms.truth import Truth, assert_right, between, known, on_grid, right_or_refused


@pytest.mark.parametrize("size", [25, 200])
@pytest.mark.slow
def test_narrow_spike_for_each_of_many_effects(size):
    y = np.resize([0.0, 1.5, 2.2], size)
    used = pm.Bernoulli("used", 0.4, shape=size)
    pm.Normal("y", pm.Normal("b", 0, pt.switch(used, 3, 1e-4)), 1, observed=y)
    odds = np.log(0.4 / 0.6) + norm.logpdf(y, 0, 10**0.5) - norm.logpdf(y)
    right_or_refused(known(used=stats.bernoulli(special.expit(odds))))


@pytest.mark.parametrize("width", [3, 300])
@pytest.mark.slow
def test_vague_slab_for_each_of_many_effects(width):
    y = np.resize([0.0, 1.5, 2.5], 30) + 2 * (width > 3)
    effect = pm.Bernoulli("used", 0.5, shape=30) * pm.Normal("b", 0, width, shape=30)
    pm.Normal("y", effect, 1, observed=y)
    odds = norm.logpdf(y, 0, np.hypot(1, width)) - norm.logpdf(y)
    right_or_refused(known(used=stats.bernoulli(special.expit(odds))))


def test_gate_over_many_rates():
    """One switch chooses between a known rate for all groups and a rate for each."""
    counts = np.resize([1, 5, 9, 4, 7, 2], 30)
    own = pm.Bernoulli("own", 0.5)
    pm.Poisson("k", pt.switch(own, pm.Gamma("r", 2, 0.4, shape=30), 4.7), observed=counts)
    pm.Normal("y", 0, pm.HalfNormal("s"), observed=[1, 2])
    odds = (stats.nbinom.logpmf(counts, 2, 0.4 / 1.4) - stats.poisson.logpmf(counts, 4.7)).sum()
    right_or_refused(known(own=stats.bernoulli(special.expit(odds))))


@pytest.mark.parametrize("size", [40, 400])
def test_gate_over_many_gaussians(size):
    """The prior odds are set to cancel the Bayes factor."""
    y = 1.6 * norm.ppf(np.arange(0.5, size) / size)
    odds = (norm.logpdf(y, 0, 5**0.5) - norm.logpdf(y)).sum()
    own = pm.Bernoulli("own", logit_p=0.0)
    pm.Potential("handicap", -odds * own)
    pm.Normal("y", own * pm.Normal("e", 0, 2, shape=size), 1, observed=y)
    pm.Bernoulli("other", logit_p=pm.Normal("x"), observed=1)
    right_or_refused(known(own=stats.bernoulli(0.5)))


def test_raters_who_may_all_be_liars():
    """Turning every label and the accuracy over leaves the likelihood as it is."""
    votes = np.resize([[1, 1, 1, 1, 1], [0, 0, 0, 0, 1], [1, 0, 1, 1, 1]], (300, 5))
    label, right = pm.Bernoulli("label", 0.5, shape=(300, 1)), pm.Beta("right", 2, 1.5)
    pm.Bernoulli("vote", pt.switch(label, right, 1 - right), observed=votes)
    right_or_refused(
        on_grid(
            lambda right: (
                stats.beta.logpdf(right, 2, 1.5)
                + sum(
                    np.log(
                        0.5
                        * (right**k * (1 - right) ** (5 - k) + right ** (5 - k) * (1 - right) ** k)
                    )
                    for k in votes.sum(axis=1)
                )
            ),
            right=between(0, 1),
        )
    )


@pytest.mark.parametrize("size", [1, 2])
def test_narrow_mode_beside_a_wide_one(size):
    """The narrow mode has by far the higher density, and the wide one has more of the mass."""
    x = pm.Normal("x", 0, 3, shape=size)
    wide, narrow = (pm.logp(pm.Normal.dist(m, s), x).sum() for m, s in [(-2, 1), (2, 0.05)])
    masses = [size * norm.logpdf(2, 0, np.hypot(3, s)) for s in (1, 0.05)]
    pm.Potential(
        "y", pt.logaddexp(wide - masses[0] + np.log(0.7), narrow - masses[1] + np.log(0.3))
    )
    shares, shrink = np.array([0.7, 0.3]), 9 / (9 + np.array([1, 0.05**2]))
    means, variances = shrink * [-2, 2], 9 * (1 - shrink)
    mean = shares @ means
    right_or_refused(Truth({"x": (mean, np.sqrt(shares @ (variances + means**2) - mean**2))}, 0))


def test_many_precise_signs():
    pm.Normal("y", abs(pm.Normal("x", 0.5, 1, shape=30)), 0.02, observed=np.ones(30))
    truth = on_grid(lambda x: norm.logpdf(x, 0.5) + norm.logpdf(1, abs(x), 0.02), x=between(-2, 2))
    right_or_refused(Truth(truth.moments))


@pytest.mark.slow
def test_many_counts_known_only_by_parity():
    n = pm.Poisson("n", 6, shape=12)
    pm.Potential("even", pt.switch(pt.eq(n % 2, 0), 0, -np.inf))
    right_or_refused(
        Truth(
            on_grid(
                lambda n: stats.poisson.logpmf(n, 6), n=(np.arange(0, 60, 2), np.ones(30))
            ).moments
        )
    )


def test_components_that_the_priors_barely_tell_apart():
    """The two groups of rows are plain to see, so only their labels are in doubt."""
    counts = np.repeat([[2, 1, 3, 2, 2], [20, 25, 18, 22, 30]], 10, axis=0)
    shapes = np.array([[2.0], [2.1]])
    rate = pm.Gamma("rate", shapes, 0.2, shape=(2, 5))
    pm.Poisson("y", rate[pm.Bernoulli("label", 0.5, shape=20)], observed=counts)

    totals = counts.reshape(2, 10, 5).sum(axis=1)
    alphas = np.stack([shapes + totals, shapes + totals[::-1]])  # under each labelling
    chances = special.softmax(special.gammaln(alphas).sum(axis=(1, 2)))
    assert 0.1 < chances[1] < 0.4
    mean = np.tensordot(chances, alphas, 1) / 10.2
    sd = np.sqrt(np.tensordot(chances, alphas * (alphas + 1), 1) / 10.2**2 - mean**2)
    assert_right(known(rate=stats.norm(mean, sd), label=stats.bernoulli(chances[::-1].repeat(10))))
