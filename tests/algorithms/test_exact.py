"""Exact answers and their evidence, against closed forms and the book."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_mbml as mb
from tests.algorithms.truth import assert_right, between, decades, drawn, known, on_grid

PRIORS = {
    "Beta": (lambda: pm.Beta("x", 2, 6), stats.beta(2, 6)),
    "Beta mu nu": (lambda: pm.Beta("x", mu=0.25, nu=8), stats.beta(2, 6)),
    "Beta mu sigma": (lambda: pm.Beta("x", mu=0.25, sigma=48**-0.5), stats.beta(2, 6)),
    "Uniform": (lambda: pm.Uniform("x", 0, 1), stats.uniform()),
    "Gamma": (lambda: pm.Gamma("x", 4, 2), stats.gamma(4, scale=0.5)),
    "Gamma mu sigma": (lambda: pm.Gamma("x", mu=2, sigma=1), stats.gamma(4, scale=0.5)),
    "Exponential": (lambda: pm.Exponential("x", 2), stats.expon(scale=0.5)),
    "Exponential scale": (lambda: pm.Exponential("x", scale=2), stats.expon(scale=2)),
    "ChiSquared": (lambda: pm.ChiSquared("x", 3), stats.chi2(3)),
    "InverseGamma": (lambda: pm.InverseGamma("x", 6, 5), stats.invgamma(6, scale=5)),
    "InverseGamma mu sigma": (
        lambda: pm.InverseGamma("x", mu=1, sigma=0.5),
        stats.invgamma(6, scale=5),
    ),
    "Normal": (lambda: pm.Normal("x", 1, 2), stats.norm(1, 2)),
    "Normal tau": (lambda: pm.Normal("x", 1, tau=0.25), stats.norm(1, 2)),
}

# Each gives PyMC's distribution with its parameters, and SciPy's with its own.
OF_CHANCES = {
    "Bernoulli": (1, lambda x: (pm.Bernoulli, {"p": x}), stats.bernoulli),
    "Binomial": (3, lambda x: (pm.Binomial, {"n": 7, "p": x}), lambda x: stats.binom(7, x)),
    "Geometric": (3, lambda x: (pm.Geometric, {"p": x}), stats.geom),
    "NegativeBinomial": (
        3,
        lambda x: (pm.NegativeBinomial, {"n": 2, "p": x}),
        lambda x: stats.nbinom(2, x),
    ),
}
OF_RATES = {
    "Poisson": (3, lambda x: (pm.Poisson, {"mu": 2.5 * x}), lambda x: stats.poisson(2.5 * x)),
    "Exponential": (1.5, lambda x: (pm.Exponential, {"lam": x}), lambda x: stats.expon(0, 1 / x)),
    "Gamma": (
        1.5,
        lambda x: (pm.Gamma, {"alpha": 3, "beta": x}),
        lambda x: stats.gamma(3, 0, 1 / x),
    ),
    "InverseGamma": (
        1.5,
        lambda x: (pm.InverseGamma, {"alpha": 3, "beta": x}),
        lambda x: stats.invgamma(3, 0, x),
    ),
    "tau": (1.5, lambda x: (pm.Normal, {"mu": 1, "tau": x}), lambda x: stats.norm(1, x**-0.5)),
    "sigma": (1.5, lambda x: (pm.Normal, {"sigma": x**-0.5}), lambda x: stats.norm(0, x**-0.5)),
    "LogNormal": (1.5, lambda x: (pm.LogNormal, {"tau": x}), lambda x: stats.lognorm(x**-0.5)),
    "Pareto": (1.5, lambda x: (pm.Pareto, {"alpha": x, "m": 1}), stats.pareto),
}
OF_VARIANCES = {
    "sigma": (1.5, lambda x: (pm.Normal, {"sigma": pt.sqrt(x)}), lambda x: stats.norm(0, x**0.5)),
    "tau": (1.5, lambda x: (pm.Normal, {"tau": 1 / x}), lambda x: stats.norm(0, x**0.5)),
    "scale": (1.5, lambda x: (pm.Exponential, {"scale": x}), lambda x: stats.expon(0, x)),
    "Laplace": (1.5, lambda x: (pm.Laplace, {"mu": 0, "b": x}), lambda x: stats.laplace(0, x)),
}
OF_MEANS = {
    "sigma": (1.5, lambda x: (pm.Normal, {"mu": 3 - 2 * x}), lambda x: stats.norm(3 - 2 * x)),
    "tau": (1.5, lambda x: (pm.Normal, {"mu": x, "tau": 4}), lambda x: stats.norm(x, 0.5)),
    "LogNormal": (
        1.5,
        lambda x: (pm.LogNormal, {"mu": x}),
        lambda x: stats.lognorm(1, 0, np.exp(x)),
    ),
}


def pairs(priors, likelihoods, axis):
    """Every likelihood with the first prior, and every prior with the first likelihood."""
    first = next(iter(likelihoods))
    chosen = [(priors[0], name) for name in likelihoods] + [(name, first) for name in priors[1:]]
    return [pytest.param(p, likelihoods[name], axis, id=f"{p}-{name}") for p, name in chosen]


NAMES, POSITIVE = list(PRIORS), decades(1e-9, 1e4, 3000)


@pytest.mark.parametrize(
    ("prior", "likelihood", "axis"),
    pairs(NAMES[:4], OF_CHANCES, between(0, 1, 20_000))
    + pairs(NAMES[4:9], OF_RATES, POSITIVE)
    + pairs(NAMES[9:11], OF_VARIANCES, POSITIVE)
    + pairs(NAMES[11:], OF_MEANS, between(-15, 15)),
)
def test_conjugate_pair(prior, likelihood, axis):
    (declare, density), (datum, arguments, reference) = PRIORS[prior], likelihood
    family, parameters = arguments(declare())
    family("y", **parameters, observed=[datum, datum])

    def log_density(x):
        given = reference(x)
        return density.logpdf(x) + 2 * (
            given.logpmf if hasattr(given.dist, "pmf") else given.logpdf
        )(datum)

    assert_right(on_grid(log_density, x=axis), exact=True, precision=1e-6, method="exact")


def test_dirichlet_with_categorical_and_multinomial_rows():
    prior = np.array([1.0, 2.0, 0.5])
    w = pm.Dirichlet("w", prior)
    pm.Categorical("one", w, observed=2)
    pm.Multinomial("many", 5, w, observed=[3, 0, 2])
    evidence = np.log(0.5 / 3.5) + stats.dirichlet_multinomial.logpmf([3, 0, 2], [1, 2, 1.5], 5)
    truth = known(evidence, w=stats.beta([4, 2, 3.5], [5.5, 7.5, 6]))
    assert_right(truth, exact=True, precision=1e-9)


def quiz(answers):
    needed = np.array([[1, 0], [0, 1], [1, 1], [1, 1]])[: np.shape(answers)[-1]]
    skill = pm.Bernoulli("skill", 0.5, shape=(*np.shape(answers)[:-1], 2))
    able = pt.all(skill[..., None, :] >= needed, axis=-1)
    pm.Bernoulli("correct", pt.switch(able, 0.9, 0.2), observed=answers)


def test_the_books_table_of_three_questions():
    rows = ["FFF", "TFF", "FTF", "TTF", "FFT", "TFT", "FTT", "TTT"]
    quiz([[answer == "T" for answer in row] for row in rows])
    printed = [0.101, 0.802, 0.034, 0.561, 0.148, 0.862, 0.326, 0.946]
    assert mb.infer(method="exact")["skill"].mean()[:, 0] == pytest.approx(printed, abs=5e-4)


def test_the_books_loop_is_exact_unless_factorised():
    quiz([1, 0, 0, 0])
    exact, loopy = mb.infer(), mb.infer(factorized=True)
    assert exact["skill"].mean() == pytest.approx([0.800, 0.024], abs=5e-4)
    assert loopy["skill"].mean() == pytest.approx([0.809, 0.010], abs=5e-4)
    assert exact.exact and not loopy.exact and loopy.log_evidence is None


def normal_gamma(design, y, shape, rate, prior_precision):
    """The textbook update: the precision's Gamma, the weights' Student t, and the evidence."""
    precision = prior_precision * np.eye(design.shape[1]) + design.T @ design
    mean = np.linalg.solve(precision, design.T @ y)
    new_shape, new_rate = shape + y.size / 2, rate + (y @ y - mean @ precision @ mean) / 2
    evidence = (
        (mean.size * np.log(prior_precision) - np.linalg.slogdet(precision)[1]) / 2
        - y.size * np.log(2 * np.pi) / 2
        + shape * np.log(rate)
        - new_shape * np.log(new_rate)
        + special.gammaln(new_shape)
        - special.gammaln(shape)
    )
    scale = np.sqrt(np.diag(np.linalg.inv(precision)) * new_rate / new_shape)
    return new_shape, new_rate, mean, scale, evidence


def precision_and_sd(inverse, shape=()):
    if inverse:
        return pt.sqrt(pm.InverseGamma("v", 5, 2, shape=shape))
    return 1 / pt.sqrt(pm.Gamma("v", 5, 2, shape=shape))


def spread_of(inverse, shape, rate):
    return stats.invgamma(shape, scale=rate) if inverse else stats.gamma(shape, scale=1 / rate)


@pytest.mark.parametrize("inverse", [False, True])
def test_normal_gamma_regression(inverse):
    rng = np.random.default_rng(0)
    design, y = rng.normal(1, 1, (7, 2)), rng.normal(2, 1, 7)
    sd = precision_and_sd(inverse)
    pm.Normal("y", design @ pm.Normal("b", 0, 2 * sd, shape=2), sd, observed=y)
    shape, rate, mean, scale, evidence = normal_gamma(design, y, 5, 2, 0.25)
    weights = stats.t(2 * shape, mean, scale)
    truth = known(evidence, v=spread_of(inverse, shape, rate), b=weights)
    posterior = assert_right(truth, exact=True, precision=1e-8)
    assert posterior["b"].quantile(0.99) == pytest.approx(weights.ppf(0.99))
    draws = drawn()
    precision = 1 / draws["v"] if inverse else draws["v"]
    assert np.corrcoef(precision, (draws["b"][:, 0] - mean[0]) ** 2)[0, 1] < -0.1


@pytest.mark.parametrize("inverse", [False, True])
def test_normal_gamma_for_each_group(inverse):
    group, y = np.array([0, 0, 0, 2, 2]), np.array([1.0, 2.0, 4.0, -1.0, -1.5])
    sd = precision_and_sd(inverse, 3)
    pm.Normal("y", pm.Normal("m", 0, 2 * sd)[group], sd[group], observed=y)
    updates = [
        normal_gamma(np.ones(((group == g).sum(), 1)), y[group == g], 5, 2, 0.25) for g in range(3)
    ]
    shape, rate, mean, scale, evidence = (np.hstack(each) for each in zip(*updates, strict=True))
    truth = known(
        evidence.sum(), v=spread_of(inverse, shape, rate), m=stats.t(2 * shape, mean, scale)
    )
    assert_right(truth, exact=True, precision=1e-8)


def test_linear_function_of_normal_gamma_weights():
    rng = np.random.default_rng(0)
    design, y = rng.normal(1, 1, (7, 2)), rng.normal(2, 1, 7)
    sd = precision_and_sd(inverse=False)
    weights = pm.Normal("b", 0, 2 * sd, shape=2)
    pm.Normal("y", design @ weights, sd, observed=y)
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    pm.Deterministic("turned", turn @ weights + 1)
    # The prior is round, so these are the weights of the same regression on turned columns.
    shape, _, mean, scale, _ = normal_gamma(design @ turn.T, y, 5, 2, 0.25)
    turned = mb.infer()["turned"]
    assert turned.mean() == pytest.approx(mean + 1)
    assert turned.std() == pytest.approx(stats.t(2 * shape, scale=scale).std())


def test_precision_shared_with_other_children():
    t = pm.Gamma("t", 5, 2)
    pm.Normal("y", pm.Normal("m", 1, tau=t), tau=3 * t, observed=2.5)
    pm.Poisson("k", t, observed=4)
    truth = on_grid(
        lambda t: (
            stats.gamma.logpdf(t, 5, 0, 0.5)
            + stats.norm.logpdf(2.5, 1, np.sqrt(4 / 3 / t))
            + stats.poisson.logpmf(4, t)
        ),
        {"m": lambda t: (8.5 / 4, 1 / (4 * t))},
        t=POSITIVE,
    )
    assert_right(truth, exact=True, precision=1e-6)


def test_row_of_known_precision_breaks_the_normal_gamma_form():
    t = pm.Gamma("t", 20, 10)
    m = pm.Normal("m", 0, tau=t)
    pm.Normal("y", m, tau=t, observed=1)
    pm.Normal("other", m, 1, observed=2)
    truth = on_grid(
        lambda t, m: (
            stats.gamma.logpdf(t, 20, 0, 0.1)
            + stats.norm.logpdf(m, 0, t**-0.5)
            + stats.norm.logpdf(1, m, t**-0.5)
            + stats.norm.logpdf(2, m)
        ),
        t=between(0.2, 7, 200),
        m=between(-5, 7, 200),
    )
    assert not assert_right(truth).exact
