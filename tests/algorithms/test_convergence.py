"""The sweeps reach their fixed point, and the short cuts do not move it."""

import numpy as np
import pymc as pm
import pytest

import pymc_mbml as mb
from models import trueskill
from pymc_mbml.algorithms.propagation import acceleration, batches, factorised, leaps, links


def league():
    """Only the weak priors fix the common level, so plain sweeps are slow to settle it."""
    rng = np.random.default_rng(0)
    first = rng.integers(12, size=150)
    second = (first + rng.integers(1, 12, size=150)) % 12
    won = (first - second) / 4 > rng.normal(size=150)
    with pm.Model() as model:
        skill = pm.Normal("skill", 0, 2, shape=12)
        pm.Bernoulli("won", pm.math.invprobit(skill[first] - skill[second]), observed=won)
    return model


def seasons():
    return trueskill.drift_model(**trueskill.simulate_drift(8, 120, 5).data)


def sweeps(posterior):
    return posterior.contents.answer.iterations


def assert_same(found, wanted, name):
    assert found.converged and wanted.converged
    assert abs((found[name].mean() - wanted[name].mean()) / wanted[name].std()).max() < 1e-3
    assert found[name].std() == pytest.approx(wanted[name].std(), rel=1e-3)


def factorised_ep(model, tolerance=1e-4):
    return mb.infer(model, method="ep", factorized=True, tolerance=tolerance, max_iterations=5000)


def without_solves(monkeypatch):
    monkeypatch.setattr(factorised.Factorised, "solve_for_means", lambda self: False)
    monkeypatch.setattr(batches, "_along_chains", lambda *_: None)


def test_leaps_reach_the_same_fixed_point_in_fewer_sweeps(monkeypatch):
    without_solves(monkeypatch)
    model = league()
    quick = factorised_ep(model)
    monkeypatch.setattr(leaps, "MOST_SETBACKS", 0)
    plain = factorised_ep(model)
    assert sweeps(quick) < sweeps(plain) / 2
    assert_same(quick, plain, "skill")


@pytest.mark.parametrize("build", [league, seasons])
def test_solves_reach_the_same_fixed_point_in_fewer_sweeps(build, monkeypatch):
    model = build()
    quick = factorised_ep(model)
    without_solves(monkeypatch)
    monkeypatch.setattr(leaps, "MOST_SETBACKS", 0)
    plain = factorised_ep(model, 1e-5)
    assert sweeps(quick) < 15 and sweeps(plain) > 100
    assert_same(quick, plain, "skill")


def test_a_large_model_solves_for_its_means_once_sweeps_prove_slow(monkeypatch):
    model = league()
    early = factorised_ep(model)
    monkeypatch.setattr(factorised, "MANY_MESSAGES", 0)
    late = factorised_ep(model)
    assert late.contents.answer.loop.side.means is not None and sweeps(late) < 20
    assert_same(late, early, "skill")


@pytest.mark.parametrize("time_first", [False, True])
@pytest.mark.parametrize("start_sd", [3.0, np.inf])
def test_factorised_messages_cross_whole_chains_at_once(time_first, start_sd):
    """On a tree they give the true marginals, which here come from a dense inverse."""
    rng = np.random.default_rng(0)
    steps, seen = 60, np.array([7, 8, 30])
    y, sd = rng.normal(size=(3, seen.size)), rng.uniform(0.5, 1, steps - 1)
    x = pm.Flat("x", shape=(steps, 3) if time_first else (3, steps))
    paths = x.T if time_first else x
    if start_sd < np.inf:
        pm.Potential("start", pm.logp(pm.Normal.dist(0, start_sd), paths[:, 0]))
    pm.Potential("moves", pm.logp(pm.Normal.dist(0.95 * paths[:, :-1] + 0.1, sd), paths[:, 1:]))
    pm.Normal("y", paths[:, seen], 1, observed=y)
    moves, picks = (
        (np.eye(steps)[1:] - 0.95 * np.eye(steps)[:-1]) / sd[:, None],
        np.eye(steps)[seen],
    )
    precision = moves.T @ moves + picks.T @ picks
    precision[0, 0] += start_sd**-2
    covariance = np.linalg.inv(precision)
    mean = (y @ picks + (0.1 / sd) @ moves) @ covariance
    variance = np.tile(np.diag(covariance), (3, 1))
    posterior = factorised_ep(None)
    assert sweeps(posterior) <= 2
    assert posterior["x"].mean() == pytest.approx(mean.T if time_first else mean)
    assert posterior["x"].var() == pytest.approx(variance.T if time_first else variance)


def test_factorised_means_are_exact_with_correlated_columns():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(200, 6)) + 3
    y = rng.normal(design @ rng.normal(size=6))
    pm.Normal("y", design @ pm.Normal("weight", 0, 1, shape=6), 1, observed=y)
    posterior = factorised_ep(None)
    ridge = np.linalg.solve(design.T @ design + np.eye(6), design.T @ y)
    assert sweeps(posterior) < 15
    assert posterior["weight"].mean() == pytest.approx(ridge, abs=1e-5)


def test_factorised_counts_settle_with_many_correlated_columns():
    rng = np.random.default_rng(0)
    design, truth = rng.normal(size=(200, 30)) + 1, rng.normal(0, 0.2, 30)
    counts = rng.poisson(np.exp(design @ (truth - truth.mean())))
    pm.Poisson("y", pm.math.exp(design @ pm.Normal("weight", shape=30)), observed=counts)
    posterior, mode = factorised_ep(None), np.zeros(30)
    for _ in range(30):
        rate = np.exp(design @ mode)
        covariance = np.linalg.inv(design.T * rate @ design + np.eye(30))
        mode += covariance @ (design.T @ (counts - rate) - mode)
    assert posterior.converged and sweeps(posterior) < 30
    assert abs((posterior["weight"].mean() - mode) / np.sqrt(np.diag(covariance))).max() < 0.2


def test_narrow_indices_give_the_same_answer(monkeypatch):
    model = overlapping_clusters()
    wide = mb.infer(model, method="ep")
    monkeypatch.setattr(links, "MANY_USES", 0)
    narrow = mb.infer(model, method="ep")
    assert narrow.contents.answer.loop.conjugate_sites[0].links.slot.dtype == np.int32
    for name in "share", "mean", "tau":
        assert np.array_equal(narrow[name].mean(), wide[name].mean())


def overlapping_clusters():
    y = np.random.default_rng(0).normal(np.repeat([-1.2, 1.2], 500))
    with pm.Model() as model:
        kind = pm.Categorical("kind", pm.Dirichlet("share", np.ones(2)), shape=y.size)
        mean, tau = pm.Normal("mean", [-2, 2], shape=2), pm.Gamma("tau", 2, 2, shape=2)
        pm.Normal("y", mean[kind], tau=tau[kind], observed=y)
    return model


def faint_groups():
    rng, group = np.random.default_rng(0), np.arange(300) % 100
    y = rng.normal(rng.normal(0, 0.4, 100)[group])
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mean"), tau=pm.Gamma("tau", 1, 0.1), shape=100)
        pm.Normal("y", effect[group], observed=y)
    return model


@pytest.mark.parametrize("factorized", [False, True])
@pytest.mark.parametrize("build", [overlapping_clusters, faint_groups])
def test_variational_leaps_keep_the_fixed_point_and_a_rising_bound(build, factorized, monkeypatch):
    options = {"model": build(), "method": "vmp", "factorized": factorized}
    quick, rough = mb.infer(**options, tolerance=1e-4), mb.infer(**options)
    monkeypatch.setattr(acceleration, "DEPTH", 1)
    plain = mb.infer(**options, tolerance=1e-4)
    assert sweeps(quick) < sweeps(plain) / 3
    assert len(quick.bounds) == sweeps(quick) and np.diff(quick.bounds).min() > -1e-9
    assert quick.bounds[-1] == pytest.approx(plain.bounds[-1], abs=1e-6)
    for name in "mean", "tau":
        assert_same(quick, plain, name)
        assert abs((rough[name].mean() - plain[name].mean()) / plain[name].std()).max() < 0.01


def test_factorised_ep_with_no_messages_to_keep_is_variational():
    y = np.random.default_rng(0).normal(np.repeat([-1.2, 1.2], 50))
    pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mean", [-2, 2], shape=2), observed=y)
    assert_same(factorised_ep(None), mb.infer(method="vmp", tolerance=1e-4), "mean")


def test_a_leap_that_lowers_the_bound_is_undone(monkeypatch):
    model = overlapping_clusters()
    monkeypatch.setattr(acceleration, "DEPTH", 1)
    plain = mb.infer(model, method="vmp")
    monkeypatch.undo()
    monkeypatch.setattr(acceleration.Acceleration, "leap", lambda *_: np.full(12, 1e-12))
    monkeypatch.setattr(
        acceleration.Acceleration, "blend", lambda self, _: [np.ones(s) for s in self.shapes]
    )
    spoilt = mb.infer(model, method="vmp")
    assert np.diff(spoilt.bounds).min() > 0
    assert_same(spoilt, plain, "mean")


def test_factorised_regression_with_a_shared_variance_finds_the_exact_means():
    design = np.c_[np.ones(9), np.linspace(0.5, 4.5, 9)]
    y = design @ [1, 1.2] + np.random.default_rng(0).normal(0, 0.3, 9)
    with pm.Model() as model:
        sigma = pm.math.sqrt(pm.InverseGamma("variance", 3, 1))
        weight = pm.Normal("weight", 0, 3 * sigma, shape=2)
        pm.Normal("y", design @ weight, sigma, observed=y)
    posterior = mb.infer(model, method="ep", factorized=True, tolerance=1e-4)
    ridge = np.linalg.solve(design.T @ design + np.eye(2) / 9, design.T @ y)
    assert posterior.converged and posterior["weight"].mean() == pytest.approx(ridge, abs=1e-3)


@pytest.mark.parametrize("likelihood", [[0.9, 0.2, 0.4], [0.05, 0.05, 1.0]])
def test_one_hidden_count_gives_the_mean_and_total_variance_of_the_mixture(likelihood):
    prior = np.array([0.5, 2.0, 3.5])
    with pm.Model() as model:
        kind = pm.Categorical("kind", pm.Dirichlet("share", prior))
        pm.Bernoulli("seen", pm.math.constant(likelihood)[kind], observed=1)
    chances, total = prior * likelihood / (prior @ likelihood), prior.sum() + 1
    means = (prior + np.eye(3)) / total
    mean = chances @ means
    variance = chances @ (means * (1 - means) / (total + 1) + (means - mean) ** 2)
    share = mb.infer(model, method="ep", tolerance=1e-8)["share"]
    assert share.mean() == pytest.approx(mean)
    assert share.var().sum() == pytest.approx(variance.sum())
