"""Batches in turn, against formulas for all the data at once."""

import gc
import pickle
import weakref

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import pymc_mbml as mb
from pymc_mbml.families import Beta, Dirichlet, Gamma, InverseGamma
from pymc_mbml.streaming.prior import prior_from

STORES = {
    "itself": lambda posterior: posterior,
    "pickled": lambda posterior: pickle.loads(pickle.dumps(posterior)),
    "dataset": lambda posterior: posterior.to_xarray(),
}
stores = pytest.mark.parametrize("store", STORES.values(), ids=STORES)


def streamed(model, batches, carry, store=STORES["itself"], **options):
    plan, prior = mb.plan(model), None
    for batch in batches:
        pm.set_data(batch, model=model)
        posterior = plan.infer(prior=prior, carry=carry, **options)
        prior = store(posterior)
    return posterior


def in_batches(count, /, **columns):
    pieces = zip(*(np.array_split(values, count) for values in columns.values()), strict=True)
    return [dict(zip(columns, piece, strict=True)) for piece in pieces]


def data(name, dtype=float, ndim=1):
    return pm.Data(name, np.zeros((1,) * ndim, dtype))


@stores
def test_conjugate_variables_gather_their_counts(store):
    rng = np.random.default_rng(0)
    toss, face, count = rng.integers(2, size=12), rng.integers(3, size=12), rng.poisson(3, 12)
    noise = rng.normal(size=12)
    with pm.Model() as model:
        pm.Bernoulli("a", pm.Beta("bias", 2, 3), observed=data("toss", int))
        pm.Categorical("b", pm.Dirichlet("die", np.ones(3)), observed=data("face", int))
        pm.Poisson("c", pm.Gamma("rate", 2, 1), observed=data("count", int))
        pm.Normal("d", 0, pt.sqrt(pm.InverseGamma("spread", 3, 2)), observed=data("noise"))
    batches = in_batches(3, toss=toss, face=face, count=count, noise=noise)
    found = streamed(model, batches, ["bias", "die", "rate", "spread"], store)
    expected = {
        "bias": Beta(2 + toss.sum(), 15 - toss.sum()),
        "die": Dirichlet(1 + np.bincount(face)),
        "rate": Gamma(2 + count.sum(), 13),
        "spread": InverseGamma(9, 2 + noise @ noise / 2),
    }
    for name, family in expected.items():
        np.testing.assert_allclose(found[name].natural, family.natural)
    pm.set_data({"toss": toss, "face": face, "count": count, "noise": noise}, model=model)
    assert (found.exact, found.method) == (True, "exact")
    assert found.log_evidence == pytest.approx(mb.infer(model).log_evidence)


def assert_linear_gaussian(found, names, covariance, design, y, sd):
    """Compare with the posterior of a zero-mean Gaussian seen through `design`."""
    marginal = design @ covariance @ design.T + sd**2 * np.eye(len(y))
    gain = covariance @ design.T @ np.linalg.inv(marginal)
    mean, variance = (
        np.concatenate([np.ravel(getattr(found[name], moment)()) for name in names])
        for moment in ("mean", "var")
    )
    np.testing.assert_allclose(mean, gain @ y, atol=1e-8)
    np.testing.assert_allclose(variance, np.diag(covariance - gain @ design @ covariance), 1e-7)
    assert found.exact
    assert found.log_evidence == pytest.approx(stats.multivariate_normal(cov=marginal).logpdf(y))


@stores
def test_a_gaussian_stays_joint_across_variables(store):
    rng = np.random.default_rng(1)
    x, y = rng.normal(3, 1, (12, 2)), rng.normal(size=12)
    with pm.Model() as model:
        fitted = pm.Normal("a", 0, 2) + pm.Data("x", x) @ pm.Normal("b", shape=2)
        pm.Normal("seen", fitted, 0.5, observed=data("y"))
    found = streamed(model, in_batches(4, x=x, y=y), ["b", "a"], store)
    assert_linear_gaussian(found, "ab", np.diag([4.0, 1, 1]), np.c_[np.ones(12), x], y, 0.5)


def test_what_is_not_carried_starts_afresh_in_each_batch():
    y = np.random.default_rng(2).normal(size=9)
    with pm.Model() as model:
        pm.Normal("seen", pm.Normal("day", pm.Normal("mean"), 2), 0.5, observed=data("y"))
    found = streamed(model, in_batches(3, y=y), "mean")
    design = np.c_[np.ones(9), np.repeat(np.eye(3), 3, axis=0)]
    marginal = design @ np.diag([1.0, 4, 4, 4]) @ design.T + 0.25 * np.eye(9)
    assert found["mean"].mean() == pytest.approx(np.linalg.solve(marginal, y).sum())
    assert found.log_evidence == pytest.approx(stats.multivariate_normal(cov=marginal).logpdf(y))


def differences(size):
    with pm.Model() as model:
        level = pm.Normal("level", shape=size)
        pm.Normal("seen", level[data("i", int)] - level[data("j", int)], 0.5, observed=data("y"))
    return model


def test_a_sparse_joint_is_right_and_gains_no_entries():
    rng = np.random.default_rng(3)
    i, y = np.tile(np.arange(30), 4), rng.normal(size=120)
    j = (i + 1) % 30  # a ring, whose Cholesky factor fills in
    found = streamed(differences(30), in_batches(12, i=i, j=j, y=y), "level")
    assert_linear_gaussian(found, ["level"], np.eye(30), np.eye(30)[i] - np.eye(30)[j], y, 0.5)
    assert found.to_xarray().sizes["joint_entry"] == 3 * 30


@stores
def test_the_steps_of_a_long_walk_stay_joint(store):
    rng = np.random.default_rng(4)
    when, y = rng.integers(80, size=15), rng.normal(size=15)
    with pm.Model() as model:
        walk = pt.cumsum(pm.Normal("step", shape=80))
        pm.Normal("seen", walk[data("when", int)], 0.5, observed=data("y"))
    found = streamed(model, in_batches(3, when=when, y=y), "step", store)
    assert_linear_gaussian(found, ["step"], np.eye(80), np.tri(80)[when], y, 0.5)


def test_earlier_posteriors_are_released():
    model = differences(4)
    plan, posterior, earlier = mb.plan(model), mb.infer(model), []
    for game in range(5):
        pm.set_data({"i": [game % 4], "j": [(game + 1) % 4]}, model=model)
        posterior = plan.infer(prior=posterior, carry="level")
        earlier.append([weakref.ref(each) for each in (posterior, posterior.lowered.graph)])
    gc.collect()
    assert all(reference() is None for batch in earlier[:-1] for reference in batch)


def normal_gamma(x, as_variance=False):
    with pm.Model() as model:
        tau = 1 / pm.InverseGamma("scale", 3, 2) if as_variance else pm.Gamma("scale", 3, 2)
        weight = pm.Normal("weight", 0, tau=tau, shape=x.shape[1])
        pm.Normal("seen", pm.Data("x", x) @ weight, tau=tau, observed=data("y"))
    return model


@pytest.mark.parametrize("as_variance", [False, True])
@pytest.mark.parametrize("width", [1, 3, 12])
@stores
def test_a_normal_gamma_pair_stays_tied(width, store, as_variance):
    rng = np.random.default_rng(5)
    x, y = rng.normal(1, 1, (12, width)), rng.normal(size=12)
    x *= np.eye(12) + np.eye(12, k=1) if width == 12 else 1
    model = normal_gamma(x, as_variance)
    found = streamed(model, in_batches(3, x=x, y=y), ["weight", "scale"], store)
    precision = np.eye(width) + x.T @ x
    mean = np.linalg.solve(precision, x.T @ y)
    rate = 2 + (y @ y - mean @ precision @ mean) / 2
    assert found.exact
    assert (found["scale"].alpha, found["scale"].beta) == pytest.approx((9, rate))
    np.testing.assert_allclose(found["weight"].mean(), mean, atol=1e-10)
    np.testing.assert_allclose(found["weight"].var(), np.diag(np.linalg.inv(precision)) * rate / 8)
    marginal = stats.multivariate_t(shape=(np.eye(12) + x @ x.T) * 2 / 3, df=6)
    assert found.log_evidence == pytest.approx(marginal.logpdf(y))


@stores
def test_means_carried_without_their_precision_keep_their_student_t_covariance(store):
    x, y = np.array([[1.0, 2], [1, 3], [1, 1]]), np.array([1.0, 2, 0])
    model = normal_gamma(x)
    pm.set_data({"y": y}, model=model)
    prior = prior_from(store(mb.infer(model)), ["weight"])
    precision = np.eye(2) + x.T @ x
    rate = 2 + (y @ y - y @ x @ np.linalg.solve(precision, x.T @ y)) / 2
    np.testing.assert_allclose(prior.joint.precision.toarray(), precision * 3.5 / rate)
    assert not prior.exact


@stores
def test_a_zero_sum_does_not_stop_a_posterior_from_being_kept(store):
    with pm.Model() as model:
        level = pm.Normal("level")
        pm.Normal("seen", level + pm.ZeroSumNormal("effect", shape=2), observed=[1.0, 2.0])
    prior = prior_from(store(mb.infer(model)), ["level"])
    np.testing.assert_allclose([prior.joint.mean[0], prior.joint.precision[0, 0]], [1, 3])


@stores
def test_one_discrete_element_is_exact(store):
    toss, chance = np.array([1, 1, 0, 1, 1, 1]), np.array([0.1, 0.5, 0.8])
    with pm.Model() as model:
        coin = pm.DiscreteUniform("coin", 1, 3)
        pm.Bernoulli("seen", pt.as_tensor(chance)[coin - 1], observed=data("toss", int))
    found = streamed(model, in_batches(3, toss=toss), "coin", store)
    joint = chance**5 * (1 - chance) / 3
    np.testing.assert_allclose(found["coin"].probs, joint / joint.sum())
    assert found.exact
    assert found.log_evidence == pytest.approx(np.log(joint.sum()))


def test_dropping_a_dependence_is_not_exact_then_or_later():
    with pm.Model() as model:
        skill = pm.Bernoulli("skill", 0.5, shape=2)
        pm.Bernoulli("seen", pt.switch(pt.all(skill), 0.9, 0.2), observed=[0])
    first = mb.infer(model)
    second = mb.infer(model, prior=first, carry="skill")
    margin = np.array([1.6, 0.9]) / 2.5
    joint = np.outer(margin, margin) * [[0.8, 0.8], [0.8, 0.1]]
    np.testing.assert_allclose(second["skill"].probs[0], joint.sum(axis=1) / joint.sum())
    assert first.exact
    for posterior in second, mb.infer(model, prior=second.to_xarray(), carry="skill"):
        assert (posterior.exact, posterior.log_evidence) == (False, None)
        assert posterior.method == "assumed-density filtering"
    with pytest.raises(mb.UnsupportedModelError, match="prior of 'skill' only approximates"):
        mb.infer(model, prior=first, carry="skill", method="exact")


@stores
def test_a_child_carried_beside_its_parent_is_not_exact(store):
    with pm.Model() as model:
        bias = pm.Beta("bias", 1, 1)
        pm.Bernoulli("next", bias)
        pm.Bernoulli("seen", bias, observed=[1])
    assert not mb.infer(model, prior=store(mb.infer(model)), carry=["bias", "next"]).exact


def test_an_approximate_normal_gamma_stays_approximate():
    model = normal_gamma(np.ones((1, 1)))
    kept = mb.infer(model).to_xarray()
    with model:
        pm.Bernoulli("seen_too", 0.2 + 0.7 * pt.all(pm.Bernoulli("z", 0.5, shape=2)), observed=1)
    assert mb.infer(model, prior=kept, carry=["weight", "scale"]).exact
    filtered = mb.infer(model, prior=mb.infer(model), carry=["weight", "scale", "z"])
    assert not mb.infer(model, prior=filtered, carry=["weight", "scale"]).exact


def test_losing_correlations_is_announced():
    model = differences(2)
    kept = mb.infer(model).to_xarray().drop_vars("level_place")
    with pytest.warns(UserWarning, match="carried one by one"):
        assert not mb.infer(model, prior=kept, carry="level").exact


def test_games_in_turn_follow_the_trueskill_update():
    with pm.Model() as model:
        skill = pm.Normal("skill", 0, 2, shape=3)
        gap = skill[data("winner", int)] - skill[data("loser", int)]
        pm.Bernoulli("won", pm.math.invprobit(gap), observed=[1])
    games = np.array([[0, 1], [1, 2], [2, 0], [0, 2]])
    mean, variance = np.zeros(3), np.full(3, 4.0)
    for pair in games:
        sd = np.sqrt(1 + variance[pair].sum())
        z = (mean[pair[0]] - mean[pair[1]]) / sd
        pull = stats.norm.pdf(z) / special.ndtr(z)
        mean[pair] += [1, -1] * variance[pair] * pull / sd
        variance[pair] *= 1 - variance[pair] / sd**2 * pull * (pull + z)
    batches = in_batches(4, winner=games[:, 0], loser=games[:, 1])
    found = streamed(model, batches, "skill", factorized=True)
    np.testing.assert_allclose(found["skill"].mean(), mean, atol=1e-8)
    np.testing.assert_allclose(found["skill"].var(), variance)
    assert not found.exact


@stores
@pytest.mark.filterwarnings("error:The prior does not tell")
def test_a_corrected_posterior_hands_on_its_correlations(store):
    rng = np.random.default_rng(6)
    x = np.r_[rng.normal(5, 1, 60), rng.normal(-5, 1, 60)]
    y = rng.normal(1 + 0.5 * x)
    with pm.Model() as model:
        fitted = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * data("x")
        pm.Normal("seen", fitted, pm.HalfNormal("sd", 2), observed=data("y"))
    found = streamed(model, in_batches(2, x=x, y=y), ["a", "b", "sd"], store)
    fit = stats.linregress(x, y)
    for name, value, error in (
        ("a", fit.intercept, fit.intercept_stderr),
        ("b", fit.slope, fit.stderr),
    ):
        assert found[name].mean() == pytest.approx(value, abs=0.25 * error)
        assert found[name].std() == pytest.approx(error, rel=0.15)
    assert not found.exact


def test_a_batch_without_data_changes_nothing():
    with pm.Model() as first:
        pm.Poisson("seen", pm.Gamma("rate", 2, 1), observed=[3, 4])
    with pm.Model() as second:
        pm.Poisson("next", pm.HalfNormal("rate", 100))
    found = mb.infer(second, prior=mb.infer(first), carry="rate")
    assert found["rate"] == Gamma(9, 3)
    assert found["next"].mean() == pytest.approx(3)


def test_a_prior_comes_back_from_netcdf(tmp_path):
    model = differences(3)
    pm.set_data({"j": [1], "y": [1.0]}, model=model)
    mb.infer(model).to_xarray().to_netcdf(tmp_path / "kept.nc", engine="h5netcdf")
    kept = xr.load_dataset(tmp_path / "kept.nc", engine="h5netcdf")
    found = mb.infer(model, prior=kept, carry="level")
    design = np.array([[1.0, -1, 0]] * 2)
    assert_linear_gaussian(found, ["level"], np.eye(3), design, np.ones(2), 0.5)


def labelled(write, labels, seen, value):
    with pm.Model(coords={"group": list(labels), "face": range(3)}) as model:
        write(np.array([labels.index(label) for label in seen]), np.array(value))
    return model


def rates(group, value):
    pm.Bernoulli("y", pm.Beta("x", 2, 3, dims="group")[group], observed=value)


def dice(group, value):
    die = pm.Dirichlet("x", np.ones(3), dims=("group", "face"))
    pm.Categorical("y", die[group], observed=value)


def means(group, value):
    pm.Normal("y", pm.Normal("x", pm.Normal("centre"), dims="group")[group], observed=value)


def skills(group, value):
    pm.Bernoulli("y", 0.2 + 0.7 * pm.Bernoulli("x", 0.3, dims="group")[group], observed=value)


@pytest.mark.parametrize("labels", ["ba", "cbda"])
@pytest.mark.parametrize("write", [rates, dice, means, skills])
def test_labels_may_be_reordered_and_added(write, labels):
    first, second = (
        labelled(write, "ab", "aab", [1, 1, 0]),
        labelled(write, labels, labels[:2], [1, 1]),
    )
    found = mb.infer(second, prior=mb.infer(first), carry=second.free_RVs)
    whole = mb.infer(labelled(write, labels, "aab" + labels[:2], [1, 1, 0, 1, 1]))
    np.testing.assert_allclose(found.summary(), whole.summary(), atol=1e-10)


def only(write, **coords):
    with pm.Model(coords=coords) as model:
        write()
    return model


def pair(**options):
    return pm.Normal("x", **({"shape": 2} | options))


@pytest.mark.parametrize(
    ("write", "carry", "message"),
    [
        (pair, "xx", "names 'xx', no free variable of the model. Did you mean 'x'"),
        (pair, None, "'carry' must name"),
        (pair, [], "'carry' must name"),
        (lambda: pair(shape=3), "x", r"shape \(3,\) here, but \(2,\) in the prior"),
        (lambda: pair(shape=(2, 1)), "x", r"shape \(2, 1\) here"),
        (lambda: pair(mu=pm.Normal("centre")), "x", "prior of 'x' reads 'centre'"),
        (lambda: pair(dims="other"), "x", "has 'b' along 'other', which the model lacks"),
        (lambda: pm.Beta("x", 1, 1, shape=2), "x", "is a Normal, which does not fit"),
        (lambda: pm.Uniform("x", 2, 5, shape=2), "x", "its bounds"),
        (lambda: pm.ZeroSumNormal("x", shape=2), "x", "sum to zero"),
        (lambda: pair(transform=pm.distributions.transforms.ordered), "x", "transform"),
        (lambda: pm.MvNormal("x", 0, np.eye(3), dims="more"), "x", "ties together"),
    ],
)
def test_what_cannot_be_carried_is_refused(write, carry, message):
    prior = mb.infer(only(lambda: pair(dims="group"), group=["a", "b"]))
    with pytest.raises(ValueError, match=message):
        mb.infer(only(write, other=["a", "c"], more=list("abc")), prior=prior, carry=carry)


def test_the_prior_must_be_a_posterior_that_has_the_variable():
    model = only(pair)
    with pytest.raises(TypeError, match="must be a posterior"):
        mb.infer(model, prior={"x": 1}, carry="x")
    with pytest.raises(KeyError, match="named 'x'"):
        mb.infer(model, prior=mb.infer(only(lambda: pm.Normal("z"))), carry="x")
