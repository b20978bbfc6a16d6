import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_mbml as mb
from models.catalogue import EXAMPLES


def moments(message):
    return message.mean(), message.var()


def test_a_chain_passes_the_sum_product_messages():
    with pm.Model():
        first = pm.Normal("first", 1, 2)
        second = pm.Normal("second", 3 * first + 1, 1)
        pm.Normal("y", second, 0.5, observed=7)
        pm.Normal("unseen", second, 1)
        messages = mb.infer().messages
    assert moments(messages.sent("second", to="second")) == pytest.approx((4, 9 * 4 + 1))
    assert moments(messages.sent("second", to="first")) == pytest.approx((2, 1.25 / 9))
    assert not messages.sent("unseen", to="second").natural.any()


def test_vectors_on_loops(line, multiplies_to_marginals):
    model, _, mean, covariance = line
    posterior = mb.infer(model)
    multiplies_to_marginals(posterior, ["intercept", "slopes"])
    incoming = posterior.messages.to("slopes")
    assert len(incoming) == 1 + 6
    np.testing.assert_allclose(moments(incoming[0]), [[0, 0], [1, 1]], atol=1e-12)
    np.testing.assert_allclose(moments(incoming.product()), [mean[1:], np.diag(covariance)[1:]])


def test_a_correlated_prior_sends_its_own_marginal_times_what_it_has_heard():
    with pm.Model():
        x = pm.MvNormal("x", [0, 0], [[1, 0.8], [0.8, 1]])
        pm.Normal("y", x[0], 1, observed=2)
        messages = mb.infer().messages
    assert moments(messages.to("x", 0)[0]) == pytest.approx((0, 1))
    assert moments(messages.to("x", 1)[0]) == pytest.approx((0.8, 1 - 0.64 / 2))


@pytest.mark.parametrize("factorized", [False, True])
def test_a_win_sends_the_trueskill_update(factorized):
    with pm.Model():
        skill = pm.Normal("skill", [1, 0], [1, 2])
        pm.Bernoulli("win", pm.math.invprobit(skill[0] - skill[1]), observed=1)
        prior, win = mb.infer(method="ep", factorized=factorized, tolerance=1e-10).messages.to(
            skill
        )
    scale, variance = np.sqrt(1 + 1 + 4), np.array([1, 4])
    v = stats.norm.pdf(1 / scale) / stats.norm.cdf(1 / scale)
    mean = np.array([1, 0]) + np.array([1, -1]) * variance / scale * v
    shrunk = variance * (1 - variance / scale**2 * v * (v + 1 / scale))
    np.testing.assert_allclose(moments(prior), [[1, 0], variance], atol=1e-9)
    np.testing.assert_allclose(win.precision, 1 / shrunk - 1 / variance)
    np.testing.assert_allclose((prior * win).mean(), mean)


def test_variational_messages_hold_expectations():
    y = np.array([1.0, 2.5, 2.5])
    with pm.Model():
        mu, tau = pm.Normal("mu", 0, 10), pm.Gamma("tau", 2, 3)
        pm.Normal("y", mu, tau=tau, observed=y)
        posterior = mb.infer(method="vmp", tolerance=1e-10)
    mean, variance = moments(posterior["mu"])
    for place, value in enumerate(y, 1):
        to_mu, to_tau = (posterior.messages.to(name)[place] for name in ("mu", "tau"))
        assert moments(to_mu) == pytest.approx((value, 1 / posterior["tau"].mean()))
        assert (to_tau.alpha, to_tau.beta) == pytest.approx(
            (1.5, ((value - mean) ** 2 + variance) / 2)
        )


@pytest.mark.parametrize(
    ("example", "method", "factorized"),
    [
        ("state_space", "exact", False),
        ("trueskill_draws", "ep", False),
        ("trueskill_teams", "ep", True),
        ("trueskill_drift", "ep", True),
        ("logistic_regression", "ep", False),
        ("skills_learned_guess", "ep", False),
        ("skills_learned_guess", "ep", True),
        ("skills_learned_guess", "vmp", False),
        ("crowd_labelling", "ep", False),
        ("crowd_labelling", "vmp", False),
        ("gaussian_mixture", "ep", False),
        ("gaussian_mixture", "vmp", False),
        ("gaussian_mixture", "vmp", True),
    ],
)
def test_messages_multiply_to_marginals(example, method, factorized, multiplies_to_marginals):
    model = EXAMPLES[example]()
    posterior = mb.infer(model, method=method, factorized=factorized, tolerance=1e-7)
    multiplies_to_marginals(posterior, posterior.messages.schedule.names, 1e-5)


def test_a_variable_in_other_coordinates_is_refused():
    with pm.Model():
        pm.Normal("y", pm.ZeroSumNormal("effect", shape=3), observed=[1, 0, 2])
        messages = mb.infer().messages
    with pytest.raises(ValueError, match="other coordinates"):
        messages.to("effect")
