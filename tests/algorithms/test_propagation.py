"""The unchecked approximations: expectation propagation and variational message passing."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_mbml as mb
from pymc_mbml.errors import ConvergenceWarning
from tests.algorithms.truth import assert_inferred, between, decades, on_grid

BOTH = pytest.mark.parametrize("method", ["ep", "vmp"])
Y = np.random.default_rng(0).normal(1, 1, 30)
UNIT = between(0, 1, 150)


def mean_and_precision():
    pm.Normal("y", pm.Normal("m", 0, 3), tau=pm.Gamma("t", 2, 2), observed=Y)
    return on_grid(
        lambda m, t: (
            stats.norm.logpdf(m, 0, 3)
            + stats.gamma.logpdf(t, 2, 0, 0.5)
            + sum(stats.norm.logpdf(y, m, t**-0.5) for y in Y)
        ),
        m=between(-1, 3, 100),
        t=decades(0.1, 6, 100),
    )


def noisy_labels():
    seen = Y > 0.7
    z = pm.Bernoulli("z", pm.Beta("p", 2, 2), shape=30)
    pm.Bernoulli("y", pt.switch(z, 0.9, 0.2), observed=seen)
    return on_grid(
        lambda p: (
            stats.beta.logpdf(p, 2, 2) + sum(stats.bernoulli.logpmf(y, 0.2 + 0.7 * p) for y in seen)
        ),
        p=UNIT,
    )


def clutter():
    y = np.r_[Y[:24] + 1, -9, -5, -3, 6, 8, 12]
    signal = pm.Bernoulli("signal", 0.7, shape=30)
    pm.Normal("y", signal * pm.Normal("m", 0, 10), pt.switch(signal, 1, 6), observed=y)
    return on_grid(
        lambda m: (
            stats.norm.logpdf(m, 0, 10)
            + sum(np.log(0.7 * stats.norm.pdf(v, m) + 0.3 * stats.norm.pdf(v, 0, 6)) for v in y)
        ),
        m=between(-3, 7),
    )


def excess_zeros():
    counts = np.r_[np.zeros(12, int), np.arange(18) % 6 + 1]
    pm.ZeroInflatedPoisson("k", pm.Beta("psi", 1, 1), pm.Gamma("r", 2, 1), observed=counts)
    return on_grid(
        lambda psi, r: (
            stats.gamma.logpdf(r, 2)
            + sum(np.log(psi * stats.poisson.pmf(k, r) + (1 - psi) * (k == 0)) for k in counts)
        ),
        psi=UNIT,
        r=between(0.5, 8, 100),
    )


def products_of_rates():
    pm.Poisson("k", pm.Gamma("a", 30, 10) * pm.Gamma("b", 40, 20), observed=[5, 8])
    return on_grid(
        lambda a, b: (
            stats.gamma.logpdf(a, 30, 0, 0.1)
            + stats.gamma.logpdf(b, 40, 0, 0.05)
            + stats.poisson.logpmf(5, a * b)
            + stats.poisson.logpmf(8, a * b)
        ),
        a=between(0.5, 7, 100),
        b=between(0.5, 5, 100),
    )


def poisson_regression():
    x, counts = Y[:12] - 1, np.arange(12) % 5
    pm.Poisson("k", pt.exp(pm.Normal("a") + pm.Normal("b") * x), observed=counts)
    return on_grid(
        lambda a, b: (
            stats.norm.logpdf(a)
            + stats.norm.logpdf(b)
            + sum(
                stats.poisson.logpmf(k, np.exp(a + b * v)) for k, v in zip(counts, x, strict=True)
            )
        ),
        a=between(-2, 3, 100),
        b=between(-2, 2, 100),
    )


@pytest.mark.parametrize("factorized", [False, True])
@pytest.mark.parametrize(
    "declare", [mean_and_precision, noisy_labels, clutter, excess_zeros, products_of_rates]
)
def test_bound_rises_and_stays_under_the_evidence(declare, factorized):
    truth = declare()
    posterior = mb.infer(method="vmp", factorized=factorized, tolerance=1e-5)
    assert posterior.converged and not posterior.exact and posterior.log_evidence is None
    assert len(posterior.bounds) > 1 and np.diff(posterior.bounds).min() > -1e-9
    assert truth.log_evidence - 1.5 < posterior.bounds[-1] < truth.log_evidence


@pytest.mark.parametrize("declare", [noisy_labels, clutter, excess_zeros, poisson_regression])
def test_ep_gives_the_moments_and_the_evidence(declare):
    posterior = assert_inferred(declare(), method="ep")
    assert posterior.converged and not posterior.exact and posterior.log_evidence is not None


def best_match(found, wanted):
    """The largest error, under the best naming of the components."""
    orders = itertools.permutations(range(len(found)))
    return min(abs(found[list(order)] - wanted).max() for order in orders)


def assert_settled(posterior):
    assert posterior.converged
    assert np.diff(posterior.bounds).min(initial=0) > -1e-7


@BOTH
@pytest.mark.parametrize("form", ["labels", "NormalMixture", "own precisions"])
def test_symmetry_is_broken_in_a_mixture(method, form):
    centres = np.array([-6.0, 0.0, 7.0])
    y = np.random.default_rng(1).normal(np.repeat(centres, [60, 90, 50]))
    w, m = pm.Dirichlet("w", np.ones(3)), pm.Normal("m", 0, 10, shape=3)
    if form == "labels":
        pm.Normal("y", m[pm.Categorical("z", w, shape=200)], 1, observed=y)
    else:
        tau = 1 if form == "NormalMixture" else pm.Gamma("t", 1, 1, shape=3)
        pm.NormalMixture("y", w, m, tau=tau, observed=y)
    for seed in range(4):
        posterior = mb.infer(method=method, random_seed=seed)
        assert_settled(posterior)
        assert best_match(posterior["m"].mean(), centres) < 0.4


@BOTH
def test_symmetry_is_broken_in_a_topic_model(method):
    rng = np.random.default_rng(0)
    topics = np.kron(np.eye(2), np.full(4, 0.25))
    document = np.repeat(np.arange(16), 25)
    words = 4 * (rng.random(400) < np.where(document % 2, 0.95, 0.05)) + rng.integers(4, size=400)
    shares = pm.Dirichlet("shares", np.full(2, 0.5), shape=(16, 2))
    vocabulary = pm.Dirichlet("topics", np.full(8, 0.5), shape=(2, 8))
    pm.Categorical("word", vocabulary[pm.Categorical("z", shares[document])], observed=words)
    for seed in range(3):
        posterior = mb.infer(method=method, random_seed=seed)
        assert_settled(posterior)
        assert best_match(posterior["topics"].mean(), topics) < 0.12


@BOTH
@pytest.mark.parametrize("emission", ["Normal", "Categorical"])
def test_symmetry_is_broken_in_a_hidden_markov_model(method, emission):
    rng = np.random.default_rng(0)
    path = np.cumsum(rng.random(400) < 0.05) % 2
    moves = pm.Dirichlet("moves", np.ones(2), shape=(2, 2))
    state = pm.Categorical("state", [0.5, 0.5], shape=400)
    pm.Potential("chain", pt.log(moves[state[:-1], state[1:]]))
    if emission == "Normal":
        pm.Normal("y", pm.Normal("m", 0, 5, shape=2)[state], 1, observed=rng.normal(3 * path))
    else:
        symbols = 2 * path + rng.integers(2, size=400)
        pm.Categorical("y", pm.Dirichlet("e", np.ones(4), shape=(2, 4))[state], observed=symbols)
    for seed in range(3):
        posterior = mb.infer(method=method, random_seed=seed)
        assert_settled(posterior)
        agreement = ((posterior["state"].mean() > 0.5) == path).mean()
        assert max(agreement, 1 - agreement) > 0.95


@pytest.mark.parametrize(("declare", "method"), [(noisy_labels, "vmp"), (poisson_regression, "ep")])
def test_stopping_early_warns(declare, method):
    declare()
    with pytest.warns(ConvergenceWarning, match="max_iterations"):
        posterior = mb.infer(method=method, max_iterations=2, tolerance=1e-9)
    assert not posterior.converged and posterior.log_evidence is None
    assert np.isfinite(posterior.summary().to_numpy()).all()


HOSTILE = {
    "two clusters": lambda x: pm.Cauchy("y", x, 0.01, observed=[-5, -5.01, 5, 5.01]),
    "roots": lambda x: pm.Normal("y", x**2, 0.1, observed=[9, 9, 9]),
    "waves": lambda x: pm.Normal("y", pt.sin(x * np.arange(1, 5)), 0.05, observed=[1, 0, -1, 0]),
    "many copies of a wall": lambda x: pm.Potential("y", pt.switch(x > np.zeros(500), 0, -np.inf)),
    "overflow": lambda x: pm.Poisson("y", pt.exp(300 * x), observed=[0, 5, 10**6]),
    "narrow window": lambda x: pm.Uniform("y", x - 1e-3, x + 1e-3, observed=[7, 7.001]),
}


@pytest.mark.parametrize("factorized", [False, True])
@pytest.mark.parametrize("case", HOSTILE)
def test_hostile_sites_give_numbers_and_warn_if_unsettled(case, factorized, recwarn):
    HOSTILE[case](pm.Normal("x", 0.1, 10))
    posterior = mb.infer(method="ep", factorized=factorized, max_iterations=60)
    assert np.isfinite(posterior["x"].mean()) and 0 < posterior["x"].std() < np.inf
    assert [w.category for w in recwarn] == [ConvergenceWarning] * (not posterior.converged)


def test_factorised_forms_of_a_linear_model():
    """Means are true. Mean field has conditional variances, and EP on a tree the true ones."""
    x = pm.Normal("x", 0, 1, shape=2)
    pm.Normal("y", x.sum(), 0.5, observed=3)
    field = mb.infer(method="vmp", factorized=True, tolerance=1e-8)
    tree = mb.infer(method="ep", factorized=True, tolerance=1e-8)
    for posterior, variance in (field, 1 / 5), (tree, 5 / 9):
        assert posterior["x"].mean() == pytest.approx(4 / 3, abs=1e-5)
        assert posterior["x"].var() == pytest.approx(variance)
    divergence = 0.5 * np.log(25 / 9)
    assert field.bounds[-1] == pytest.approx(stats.norm.logpdf(3, 0, 1.5) - divergence)


def test_ep_with_one_gated_site_matches_the_true_moments():
    z = pm.Bernoulli("z", 0.4)
    pm.Binomial("k", 6, pt.switch(z, pm.Beta("p", 2, 3), 0.5), observed=5)
    posterior = mb.infer(method="ep", tolerance=1e-8)
    truth = on_grid(
        lambda p: (
            stats.beta.logpdf(p, 2, 3)
            + np.log(0.4 * stats.binom.pmf(5, 6, p) + 0.6 * special.comb(6, 5) / 64)
        ),
        p=between(0, 1, 5000),
    )
    assert (posterior["p"].mean(), posterior["p"].std()) == pytest.approx(truth.moments["p"])
    assert posterior.log_evidence == pytest.approx(truth.log_evidence)
