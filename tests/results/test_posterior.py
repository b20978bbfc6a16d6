import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_mbml as mb
from pymc_mbml.families import Beta, Gamma
from pymc_mbml.results import draws


def test_a_marginal_is_its_family(coins):
    bias = mb.infer(coins)["bias"]
    assert repr(bias) == "Beta(alpha=[4, 3], beta=[3, 4])"
    np.testing.assert_allclose(bias.params["alpha"], [4, 3])
    np.testing.assert_allclose((bias / Beta(3, 2)).beta, [2, 3])
    assert bias.to_xarray()["mean"].sel(coin="tin") == pytest.approx(3 / 7)


def test_it_maps_free_variables_and_deterministics(line):
    posterior = mb.infer(line[0])
    assert list(posterior) == ["intercept", "slopes", "fitted", "growth", "rises"]
    assert "y" not in posterior
    with pytest.raises(KeyError, match="Did you mean 'slopes'"):
        posterior["slope"]


def test_what_a_marginal_lacks_is_explained(line):
    growth = mb.infer(line[0])["growth"]
    with pytest.raises(AttributeError, match="matched"):
        _ = growth.params
    with pytest.raises(AttributeError, match="continuous"):
        _ = growth.probs


def test_a_linear_deterministic_is_exact(line):
    model, design, mean, covariance = line
    fitted = mb.infer(model)["fitted"]
    np.testing.assert_allclose(fitted.params["mu"], design @ mean)
    np.testing.assert_allclose(fitted.var(), np.diag(design @ covariance @ design.T))


def test_a_nonlinear_deterministic_comes_from_draws(line):
    model, _, mean, covariance = line
    growth = mb.infer(model)["growth"]
    truth = stats.lognorm(np.sqrt(covariance[0, 0]), scale=np.exp(mean[0]))
    assert (growth.mean(), growth.std()) == pytest.approx((truth.mean(), truth.std()), rel=0.04)
    levels = [0.05, 0.5, 0.95]
    np.testing.assert_allclose(growth.quantile(levels), truth.ppf(levels), rtol=0.04)
    np.testing.assert_allclose(growth.pdf(truth.ppf(levels)), truth.pdf(truth.ppf(levels)), 0.1)
    assert isinstance(growth.matched(), Gamma)


def test_a_comparison_has_probabilities(line):
    model, _, mean, covariance = line
    expected = stats.norm.cdf(mean / np.sqrt(np.diag(covariance)))[1:]
    np.testing.assert_allclose(mb.infer(model)["rises"].probs[:, 1], expected, atol=0.015)


def test_discrete_deterministics_are_exact(quiz):
    model, joint = quiz
    posterior = mb.infer(model)
    has = np.array([joint[1].sum(), joint[:, 1].sum(), joint[1, 1]])
    np.testing.assert_allclose(posterior["has"].probs[:, 1], has)
    np.testing.assert_allclose(posterior["chance"].values, [0.2, 0.9])
    np.testing.assert_allclose(posterior["chance"].mean(), 0.2 + 0.7 * has)
    totals = [joint[0, 0], joint[0, 1] + joint[1, 0], joint[1, 1]]
    np.testing.assert_allclose(posterior["total"].probs, totals)


@pytest.mark.parametrize("kept", [0, 10**6])
def test_the_order_of_access_changes_nothing(line, monkeypatch, kept):
    monkeypatch.setattr(draws, "CHUNK", 9000)
    first = mb.infer(line[0]).summary()
    monkeypatch.setattr(draws, "KEPT_STATES", kept)
    posterior = mb.infer(line[0])
    posterior.sample(10)
    posterior["rises"].mean()
    posterior["growth"].quantile(0.3)
    assert posterior.summary().equals(first)


def test_summary_has_arviz_row_labels(line):
    import arviz as az

    posterior = mb.infer(line[0])
    names = ["intercept", "slopes", "fitted"]
    theirs = az.summary(posterior.sample(20), var_names=names, kind="stats")
    assert list(posterior.summary(names).index) == list(theirs.index)
    assert posterior.summary(["~growth", "~rises"]).equals(posterior.summary(names))


def test_summary_values(coins):
    truth = stats.beta(3, 4)
    row = mb.infer(coins).summary("bias").loc["bias[tin]"]
    np.testing.assert_allclose(row, [truth.mean(), truth.std(), *truth.ppf([0.025, 0.5, 0.975])])


def test_draws_are_joint(line):
    model, design, _, covariance = line
    drawn = mb.infer(model).sample(4000, random_seed=1).posterior
    coefficients = np.c_[drawn["intercept"][0], drawn["slopes"][0]]
    np.testing.assert_allclose(np.cov(coefficients.T), covariance, atol=0.03)
    np.testing.assert_allclose(drawn["fitted"][0], coefficients @ design.T, atol=1e-12)
    assert drawn["rises"].dtype == bool


def test_draws_of_a_product_of_families():
    with pm.Model():
        pm.Categorical("face", pm.Dirichlet("die", [1, 3, 2]), observed=[1, 2])
        pm.Poisson("count", pm.Gamma("rate", 2, 1), observed=[3, 0])
        drawn = mb.infer().sample(4000).posterior
    for values, truth in [
        (drawn["die"][0, :, 1], stats.beta(4, 4)),
        (drawn["rate"][0], stats.gamma(5, scale=1 / 3)),
    ]:
        assert stats.kstest(values.to_numpy(), truth.cdf).pvalue > 1e-3


@pytest.mark.parametrize("count", [0, 2.5, 10**12])
def test_a_bad_number_of_draws_is_refused(coins, count):
    with pytest.raises(ValueError, match="draws"):
        mb.infer(coins).sample(count)


def test_views_show_the_marginals_and_escape_labels():
    with pm.Model():
        pm.Bernoulli("toss", pm.Beta("<i>", 3, 2), observed=[1, 0])
        posterior = mb.infer()
    assert "<i>  Beta(alpha=4, beta=3)" in repr(posterior)
    assert "&lt;i&gt;" in posterior._repr_html_()
    assert "<i>" not in posterior._repr_html_()


def test_new_data_do_not_reach_an_earlier_posterior():
    with pm.Model():
        x = pm.Data("x", [1.0, 1.0])
        fitted = pm.Deterministic("fitted", pm.Normal("slope") * x)
        pm.Normal("y", fitted, observed=[3, 3])
        plan = mb.plan()
        earlier = plan.infer()
        pm.set_data({"x": [5.0, 7.0]})
        plan.infer()
    np.testing.assert_allclose(earlier["fitted"].mean(), [2, 2])


def test_empty_variables_and_labels_of_several_levels():
    with pm.Model(coords={"cell": [("a", 1), ("b", 2)]}):
        pm.Normal("nothing", shape=0)
        pm.Bernoulli("y", pm.Beta("bias", 1, 1, dims="cell"), observed=[1, 0])
        posterior = mb.infer()
    assert list(posterior.summary().index) == ["bias[(a, 1)]", "bias[(b, 2)]"]
    assert posterior.sample(5).posterior["bias"].shape == (1, 5, 2)


def test_draws_that_the_memory_cannot_hold_are_refused(monkeypatch):
    with pm.Model():
        pm.Normal("seen", pm.Normal("level", shape=100), observed=np.zeros(100))
        posterior = mb.infer()
    monkeypatch.setattr("pymc_mbml.results.draws.DRAW_BYTES", 2**70)
    with pytest.raises(ValueError, match="memory is not free"):
        posterior.sample(10**15)
