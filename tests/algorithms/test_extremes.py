"""Skew, several modes, tiny concentrations, extreme magnitudes and unbounded integers."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special
from scipy.stats import beta, binom, cauchy, gamma, geom, halfcauchy, halfnorm, norm, poisson

import pymc_mbml as mb
from tests.algorithms.truth import (
    Truth,
    assert_inferred,
    assert_right,
    between,
    decades,
    integers,
    known,
    linear_gaussian,
    on_grid,
    right_or_refused,
)

DATA = np.array([0.3, 1.9, -0.4, 1.1, 0.8, 2.2, 0.1, 1.4])
MAGNITUDES = pytest.mark.parametrize("unit", [1e-8, 1e9])


def normal_data(mean, sd):
    return sum(norm.logpdf(y, mean, sd) for y in DATA)


def in_units(truth, offset=0.0, rows=0, **units):
    moments = {
        name: (
            truth.moments[name][0] * unit + offset * (name == "m"),
            truth.moments[name][1] * unit,
        )
        for name, unit in units.items()
    }
    return Truth(moments, truth.log_evidence - rows * np.log(units["m"]))


def mean_and_scale(prior):
    return on_grid(
        lambda m, s: norm.logpdf(m, 0, 3) + prior(s) + normal_data(m, s),
        m=between(-6, 8, 300),
        s=decades(0.1, 30, 200),
    )


@MAGNITUDES
def test_normal_mean_in_any_unit(unit):
    pm.Normal("y", pm.Normal("m", 0, 3 * unit), unit, observed=DATA * unit)
    truth = on_grid(lambda m: norm.logpdf(m, 0, 3) + normal_data(m, 1), m=between(-6, 8))
    assert_right(in_units(truth, rows=8, m=unit), exact=True)


@MAGNITUDES
def test_unknown_scale_in_any_unit(unit):
    pm.Normal("y", pm.Normal("m", 0, 3 * unit), pm.HalfNormal("s", 2 * unit), observed=DATA * unit)
    truth = mean_and_scale(halfnorm(0, 2).logpdf)
    assert_right(in_units(truth, rows=8, m=unit, s=unit))


@MAGNITUDES
@pytest.mark.parametrize("method", ["auto", "vmp", "ep"])
def test_unknown_precision_in_any_unit(unit, method):
    precision = pm.Gamma("t", 20, 20 * unit**2)
    pm.Normal("y", pm.Normal("m", 0, 3 * unit), tau=precision, observed=DATA * unit)
    truth = on_grid(
        lambda m, t: norm.logpdf(m, 0, 3) + gamma.logpdf(t, 20, 0, 0.05) + normal_data(m, t**-0.5),
        m=between(-3, 5, 200),
        t=decades(0.1, 5, 200),
    )
    assert_inferred(in_units(truth, rows=8, m=unit, t=unit**-2), method=method)


@MAGNITUDES
def test_logistic_slope_in_any_unit(unit):
    won = DATA[::-1] > 0.5
    pm.Bernoulli("y", logit_p=pm.Normal("m", 0, 3 * unit) * DATA / unit, observed=won)
    truth = on_grid(
        lambda m: (
            norm.logpdf(m, 0, 3) + sum(special.log_expit(m * x) for x in DATA * (2 * won - 1))
        ),
        m=between(-15, 15),
    )
    assert_right(in_units(truth, m=unit))
    assert_inferred(in_units(truth, m=unit), method="ep")


@MAGNITUDES
def test_robust_location_in_any_unit(unit):
    pm.Cauchy("y", pm.Laplace("m", 0, unit), unit, observed=DATA * unit)
    truth = on_grid(
        lambda m: -abs(m) - np.log(2) + sum(cauchy.logpdf(y, m) for y in DATA), m=between(-8, 8)
    )
    assert_right(in_units(truth, rows=8, m=unit))


def test_unknown_scale_far_from_the_origin():
    pm.Normal("y", pm.Normal("m", 1e9, 3), pm.HalfNormal("s", 2), observed=DATA + 1e9)
    posterior, truth = mb.infer(), mean_and_scale(halfnorm(0, 2).logpdf).moments
    assert posterior["m"].mean() - 1e9 == pytest.approx(truth["m"][0], abs=0.03)
    assert posterior["m"].std() == pytest.approx(truth["m"][1], rel=0.1)
    assert posterior["s"].mean() == pytest.approx(truth["s"][0], abs=0.03)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_scale_far_from_its_prior(unit):
    pm.Normal("y", 0, pm.HalfCauchy("s", 1), observed=DATA * unit)
    assert_right(
        on_grid(
            lambda s: halfcauchy.logpdf(s) + normal_data(0, s / unit) - 8 * np.log(unit),
            s=decades(0.1 * unit, 100 * unit),
        )
    )


def test_count_of_a_billion_with_a_log_link():
    pm.Poisson("k", pt.exp(pm.Normal("x", 0, 10)), observed=10**9)
    truth = known(x=norm(np.log(1e9), 1e9**-0.5))
    assert_right(truth)
    assert_inferred(truth, method="ep")


def test_rare_event_in_a_billion_trials():
    pm.Binomial("k", 10**9, pm.Beta("p", 1, 1), observed=10)
    assert_right(known(-np.log(1e9 + 1), p=beta(11, 1e9 - 9)), exact=True)


def test_vague_prior_beside_precise_data():
    x = pm.Normal("x", 0, 1e3, shape=2)
    pm.Normal("y", x[0] - x[1], 1e-3, observed=1)
    assert_right(known(x=norm([0.5, -0.5], 1e3 / np.sqrt(2))), precision=0.02)


def test_tiny_concentrations_stay_exact():
    pm.Categorical("k", pm.Dirichlet("w", np.full(3, 1e-8)), observed=[0, 0, 1])
    pm.Poisson("n", pm.Gamma("r", 1e-8, 1e-8), observed=[0, 0])
    posterior = mb.infer(method="exact")
    assert posterior["w"].mean() == pytest.approx([2 / 3, 1 / 3, 1e-8 / 3], rel=1e-5)
    assert posterior["r"].mean() == pytest.approx(5e-9, rel=1e-5)


@pytest.mark.parametrize("count", [6, 40])
def test_tiny_concentration_behind_hidden_labels(count):
    """The weight sits at 0 or at 1, and single labels cannot carry it across."""
    y = np.arange(count) <= count / 2
    z = pm.Bernoulli("z", pm.Beta("p", 1e-3, 1e-3), shape=count)
    pm.Bernoulli("y", 0.4 + 0.2 * z, observed=y)
    ones = [1.0]
    for seen in y:
        ones = np.convolve(ones, [0.4, 0.6] if seen else [0.6, 0.4])
    truth = on_grid(
        lambda k: np.log(ones) + special.betaln(1e-3 + k, 1e-3 + count - k),
        {"p": lambda k: beta.stats(1e-3 + k, 1e-3 + count - k)},
        k=integers(0, count),
    )
    assert_right(Truth({"p": truth.moments["p"]}))


def test_vague_gamma_on_a_precision():
    pm.Normal("y", pm.Normal("m", 0, 3), tau=pm.Gamma("t", 1e-3, 1e-3), observed=DATA)
    assert_right(
        on_grid(
            lambda m, t: (
                norm.logpdf(m, 0, 3) + gamma.logpdf(t, 1e-3, 0, 1e3) + normal_data(m, t**-0.5)
            ),
            m=between(-6, 8, 300),
            t=decades(1e-3, 30, 200),
        )
    )


def test_separable_logistic():
    pm.Bernoulli("y", logit_p=pm.Normal("x", 0, 50) * np.ones(5), observed=np.ones(5))
    assert_right(
        on_grid(
            lambda x: norm.logpdf(x, 0, 50) + 5 * special.log_expit(x), x=between(-20, 400, 4000)
        )
    )


def test_no_events_under_a_vague_log_rate():
    pm.Poisson("k", pt.exp(pm.Normal("x", 0, 100)), observed=[0, 0])
    assert_right(
        on_grid(lambda x: norm.logpdf(x, 0, 100) - 2 * np.exp(x), x=between(-700, 10, 7000))
    )


@pytest.mark.parametrize("lean", [0.0, 0.2, 0.6])
@pytest.mark.parametrize("noise", [0.5, 0.01])
def test_two_roots_of_a_square(lean, noise):
    pm.Normal("y", pm.Normal("x", lean, 1) ** 2, noise, observed=4)
    assert_inferred(
        on_grid(
            lambda x: norm.logpdf(x, lean) + norm.logpdf(4, x**2, noise), x=between(-4, 4, 8000)
        )
    )


@pytest.mark.parametrize("size", [3, 12])
@pytest.mark.slow
def test_many_independent_pairs_of_roots(size):
    pm.Normal("y", pm.Normal("x", 0.3, 1, shape=size) ** 2, 0.3, observed=np.full(size, 4))
    truth = on_grid(lambda x: norm.logpdf(x, 0.3) + norm.logpdf(4, x**2, 0.3), x=between(-4, 4))
    right_or_refused(Truth(truth.moments))


@pytest.mark.parametrize("place", [8, 12, 30])
def test_outlier_at_odds_with_the_prior(place):
    """One mode believes the prior and the other the datum."""
    noise = np.exp(-(place**2) / 18) * place**2 / 3
    pm.Cauchy("y", pm.Normal("x", 0, 3), max(noise, 1e-3), observed=place)
    near = np.sinh(np.linspace(-12, 12, 20001)) * 1e-3 + place
    right_or_refused(
        on_grid(
            lambda x: norm.logpdf(x, 0, 3) + cauchy.logpdf(place, x, max(noise, 1e-3)),
            x=(near, np.gradient(near)),
        )
    )


def test_second_mode_in_the_tail_of_the_prior():
    """Heavy-tailed data agree on a place five prior sds out, which holds half of the mass."""
    pm.StudentT("y", nu=1, mu=pm.Normal("x", 0, 1), sigma=0.05, observed=[6.0, 6.0])
    right_or_refused(
        on_grid(lambda x: norm.logpdf(x) + 2 * cauchy.logpdf(6, x, 0.05), x=between(-8, 10, 8000))
    )


def test_frequency_of_a_wave():
    times = np.arange(12.0)
    y = np.sin(2.2 * times)
    pm.Normal("y", pt.sin(pm.Uniform("f", 0, 10) * times), 0.3, observed=y)
    right_or_refused(
        on_grid(
            lambda f: norm.logpdf(y, np.sin(f[:, None] * times), 0.3).sum(axis=1) - np.log(10),
            f=between(0, 10, 8000),
        )
    )


def test_product_of_two_normals():
    pm.Normal("y", pm.Normal("a", 0.3, 1) * pm.Normal("b", 0, 1), 0.3, observed=4)
    axis = between(-7, 7, 600)
    assert_inferred(
        on_grid(
            lambda a, b: norm.logpdf(a, 0.3) + norm.logpdf(b) + norm.logpdf(4, a * b, 0.3),
            a=axis,
            b=axis,
        )
    )


@pytest.mark.parametrize("weights", [[0.5, 0.5], [0.52, 0.48]])
def test_labels_that_can_switch(weights):
    y = np.r_[np.linspace(-4, -2, 20), np.linspace(2, 4, 10)]
    pm.NormalMixture("y", weights, pm.Normal("m", 0, 5, shape=2), 1, observed=y)
    axis = between(-5, 5, 160)
    truth = on_grid(
        lambda a, b: (
            norm.logpdf(a, 0, 5)
            + norm.logpdf(b, 0, 5)
            + sum(np.log(weights[0] * norm.pdf(v, a) + weights[1] * norm.pdf(v, b)) for v in y)
        ),
        a=axis,
        b=axis,
    )
    moments = np.transpose(list(truth.moments.values()))
    right_or_refused(Truth({"m": moments}, truth.log_evidence))


@pytest.mark.parametrize("mean", [6, 400, 50_000])
def test_latent_poisson_count(mean):
    """What a Poisson count leaves unseen is Poisson again."""
    seen = mean // 2
    pm.Binomial("k", pm.Poisson("n", mean), 0.4, observed=seen)
    assert_right(known(poisson.logpmf(seen, 0.4 * mean), n=poisson(0.6 * mean, loc=seen)))


def test_latent_count_far_above_its_prior():
    pm.Binomial("k", pm.Poisson("n", 3), 0.5, observed=60)
    assert_right(known(poisson.logpmf(60, 1.5), n=poisson(1.5, loc=60)))


def test_latent_count_pulled_far_by_a_measurement():
    pm.Normal("y", pm.Geometric("n", 0.5), 2, observed=300)
    assert_right(
        on_grid(lambda n: geom.logpmf(n, 0.5) + norm.logpdf(300, n, 2), n=integers(1, 400))
    )


def test_population_size_and_detection():
    pm.Binomial("k", pm.Poisson("n", 30), pm.Beta("p", 2, 2), observed=[12, 15, 9])
    assert_right(
        on_grid(
            lambda n, p: (
                poisson.logpmf(n, 30)
                + beta.logpdf(p, 2, 2)
                + sum(binom.logpmf(k, n, p) for k in (12, 15, 9))
            ),
            n=integers(15, 100),
            p=between(0, 1, 300),
        )
    )


@pytest.mark.slow
def test_two_counts_with_a_fixed_total():
    total = pm.Poisson("a", 3) + pm.Poisson("b", 6)
    pm.Potential("sum", pt.switch(pt.eq(total, 12), 0, -np.inf))
    right_or_refused(known(poisson.logpmf(12, 9), a=binom(12, 1 / 3), b=binom(12, 2 / 3)))


@pytest.mark.slow
def test_two_counts_with_a_fixed_total_beside_another_variable():
    total = pm.Poisson("a", 3) + pm.Poisson("b", 6)
    pm.Potential("sum", pt.switch(pt.eq(total, 9), 0, -np.inf))
    pm.Normal("y", pm.Normal("x", 0, 1), 1, observed=1)
    right_or_refused(known(a=binom(9, 1 / 3), b=binom(9, 2 / 3)))


def test_million_possible_serial_numbers():
    pm.DiscreteUniform("seen", 1, pm.DiscreteUniform("n", 1, 10**6), observed=[7e5, 2e5, 3e5])
    truth = on_grid(lambda n: -3 * np.log(n) - np.log(1e6), n=integers(700_000, 10**6))
    assert_right(truth)


@pytest.mark.parametrize("size", [4, 11])
@pytest.mark.parametrize("form", ["product", "narrow spike"])
@pytest.mark.slow
def test_spike_and_slab(size, form):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(25, size))
    x[:, 1] = x[:, 0] + 0.2 * x[:, 1]
    y = x[:, 0] + 0.5 * x[:, 2] + rng.normal(size=25)
    used = pm.Bernoulli("used", 0.3, shape=size)
    if form == "product":
        spike, effect = 0, used * pm.Normal("b", 0, 3, shape=size)
    else:
        spike, effect = 0.01, pm.Normal("b", 0, pt.switch(used, 3, 0.01), shape=size)
    pm.Normal("y", pt.dot(x, effect), 1, observed=y)
    states = np.array(list(itertools.product([0, 1], repeat=size)))
    logs = [
        linear_gaussian(np.zeros(size), np.diag(np.where(s, 9, spike**2)), x, np.eye(25), y)[2]
        + binom.logpmf(s, 1, 0.3).sum()
        for s in states
    ]
    assert mb.infer()["used"].mean() == pytest.approx(special.softmax(logs) @ states, abs=0.035)


@pytest.mark.parametrize("centred", [True, False])
def test_funnel_of_group_effects(centred):
    spread = pm.HalfCauchy("s", 1)
    effects = pm.Normal("e", 0, spread, shape=8) if centred else spread * pm.Normal("e", shape=8)
    pm.Normal("y", effects, 1, observed=DATA)
    assert_right(
        on_grid(
            lambda s: halfcauchy.logpdf(s) + normal_data(0, np.hypot(s, 1)), s=decades(1e-6, 99)
        )
    )


def test_gate_between_two_submodels():
    fair = pm.Bernoulli("fair", 0.5)
    pm.Binomial("k", 100, pt.switch(fair, 0.5, pm.Beta("p", 1, 1)), observed=61)
    evidences = np.array([1 / 101, binom.pmf(61, 100, 0.5)])
    truth = known(np.log(evidences.mean()), fair=binom(1, evidences[1] / evidences.sum()))
    assert_right(truth, exact=True)


@pytest.mark.parametrize("width", [3, 1000])
def test_gate_between_two_logistic_models(width):
    wins = 66 if width == 3 else 71
    biased = pm.Bernoulli("biased", 0.5)
    pm.Binomial("k", 100, logit_p=biased * pm.Normal("x", 0, width), observed=wins)
    slab = on_grid(
        lambda x: norm.logpdf(x, 0, width) + binom.logpmf(wins, 100, special.expit(x)),
        x=between(-2, 4),
    )
    chance = special.expit(slab.log_evidence - binom.logpmf(wins, 100, 0.5))
    right_or_refused(known(biased=binom(1, chance)))
