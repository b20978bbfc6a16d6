import logging

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.compile.ops import wrap_py
from scipy import stats

import pymc_mbml as mb
from pymc_mbml import compat, limits
from pymc_mbml.algorithms import drawing

QUICK = {"draws": 20, "chains": 2, "random_seed": 0, "progressbar": False}


def coins():
    with pm.Model(coords={"coin": ["penny", "dime"]}) as model:
        tosses, _ = pm.Data("tosses", np.array([10, 20]), dims="coin"), pm.Data("year", 1990)
        bias = pm.Beta("bias", 2, 3, dims="coin")
        pm.Bernoulli("spare", 0.3)
        pm.Binomial("heads", tosses, bias, observed=[7, 4], dims="coin")
        pm.Deterministic("odds", bias / (1 - bias))
    return model


def quiz():
    with pm.Model() as model:
        guess = pm.Beta("guess", 2, 6, shape=3)
        skill = pm.Bernoulli("skill", 0.5, shape=(4, 1))
        answers = [[1, 1, 1], [0, 1, 0], [0, 0, 0], [1, 0, 1]]
        pm.Bernoulli("correct", pt.switch(skill, 0.9, guess), observed=answers)
    return model


def group_names(idata):
    return sorted(idata.children if compat.PYMC_6 else idata.groups())


def test_the_result_has_the_form_of_pymcs():
    model = coins()
    ours = mb.sample(model=model, **QUICK)
    theirs = pm.sample(model=model, tune=5, cores=1, compute_convergence_checks=False, **QUICK)
    assert (type(ours), group_names(ours)) == (type(theirs), group_names(theirs))
    for name in group_names(ours):
        mine, other = compat.group(ours, name), compat.group(theirs, name)
        assert set(mine.attrs) == set(other.attrs)
        if name == "sample_stats":
            other = other[["lp"]]
        assert mine.dtypes == other.dtypes and list(mine) == list(other)
        if name.endswith("_data"):
            xr.testing.assert_equal(mine, other)
        xr.testing.assert_equal(xr.zeros_like(mine), xr.zeros_like(other))


def test_draws_follow_the_conjugate_posterior():
    posterior = mb.sample(model=coins(), random_seed=0, progressbar=False).posterior
    assert posterior["bias"].shape == (4, 1000, 2)
    for coin, law in ("penny", stats.beta(9, 6)), ("dime", stats.beta(6, 19)):
        assert stats.kstest(posterior["bias"].sel(coin=coin).values.ravel(), law.cdf).pvalue > 1e-3
    np.testing.assert_allclose(posterior["odds"], posterior["bias"] / (1 - posterior["bias"]))


def test_lp_is_pymcs_density_with_jacobians_and_predictions():
    with pm.Model() as model:
        weights, rate = pm.Dirichlet("weights", [1.0, 2, 3]), pm.Gamma("rate", 2, 1)
        pm.Categorical("seen", weights, observed=[0, 2, 2])
        pm.Poisson("count", rate, observed=[3, 5])
        pm.Uniform("wait", 0, rate, shape=2)
        pm.ZeroSumNormal("effects", shape=3)
    idata = mb.sample(model=model, **QUICK)
    values = {rv: idata.posterior[rv.name].values[1, 7] for rv in model.free_RVs}
    point = pm.initial_point.make_initial_point_fn(model=model, overrides=values)(0)
    assert idata.sample_stats["lp"].values[1, 7] == pytest.approx(model.compile_logp()(point))


def test_nothing_is_compiled(monkeypatch):
    model, compiled = quiz(), []
    with model:
        pm.Normal("later", model["guess"])
    monkeypatch.setattr(
        pytensor.compile.FunctionMaker, "create", lambda *a, **k: compiled.append(a)
    )
    assert "later" in mb.sample(model=model, **QUICK).posterior
    assert not compiled


def test_what_var_names_leaves_out_is_neither_stored_nor_computed():
    calls = []

    @wrap_py([pt.dvector], [pt.dvector])
    def costly(x):
        calls.append(x)
        return x

    with coins() as model:
        pm.Deterministic("costly", costly(model["bias"]))
        pm.Gamma("later", 2, model["bias"])
    few = mb.sample(model=model, var_names=["odds"], **QUICK).posterior
    assert list(few.data_vars) == ["odds"] and not calls
    np.testing.assert_array_equal(few["odds"], mb.sample(model=model, **QUICK).posterior["odds"])


@pytest.mark.parametrize(
    "seed",
    [
        int,
        np.int32,
        np.random.default_rng,
        np.random.SeedSequence,
        np.random.PCG64,
        lambda n: [n, 5],
    ],
)
def test_the_seed_decides_the_draws(seed):
    plan = mb.plan(coins())
    first, again, other = (
        plan.sample(**QUICK | {"random_seed": seed(n)}).posterior["bias"].values for n in (1, 1, 2)
    )
    assert (first == again).all() and (first != other).all() and (first[0] != first[1]).all()


def test_initvals_of_every_form_reach_the_chains(monkeypatch):
    model, draw_chains, seen = quiz(), drawing.draw_chains, []

    def watched(structure, chains, draws, rng, starts=None, tune=0):
        seen.extend([starts, tune])
        return draw_chains(structure, chains, draws, rng, starts, tune)

    monkeypatch.setattr(drawing, "draw_chains", watched)
    model.set_initval(model["skill"], np.ones((4, 1), int))
    initvals = [{"guess": 0.4}, {"guess_logodds__": np.zeros(3)}, {model["guess"]: "support_point"}]
    mb.sample(model=model, initvals=initvals, tune=7, **QUICK | {"chains": 3})
    starts, tune = seen
    np.testing.assert_allclose([s["guess"] for s in starts], [[0.4] * 3, [0.5] * 3, [0.25] * 3])
    assert all(start["skill"].all() for start in starts) and tune == 7


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"draws": -1}, ValueError, "`draws` must be a whole number"),
        ({"chains": 0}, ValueError, "`chains` must be a whole number"),
        ({"tunes": 5}, TypeError, "does not take 'tunes'"),
        ({"random_seed": -1}, ValueError, "random_seed=-1"),
        ({"var_names": ["gues"]}, ValueError, "`var_names` has 'gues'"),
        ({"initvals": {"gues": 0.1}}, ValueError, "`initvals` names 'gues'"),
        ({"initvals": {"guess": 2.0}}, ValueError, "'guess' lies outside its support"),
        ({"initvals": {"skill": 2}}, ValueError, "'skill' lies outside its support"),
        ({"initvals": {"guess": [0.1, 0.2]}}, ValueError, r"'guess' has shape \(2,\)"),
        ({"initvals": [{}]}, ValueError, "1 entries, but there are 2 chains"),
        ({"target_accept": 0.9, "nuts": {"target_accept": 0.8}}, ValueError, "given twice"),
        (
            {"var_names": ["skill"], "idata_kwargs": {"log_prior": True}},
            ValueError,
            "needs 'guess'",
        ),
    ],
)
def test_bad_arguments_are_named(options, error, words):
    with pytest.raises(error, match=words):
        mb.sample(model=quiz(), **QUICK | options)


def test_too_many_draws_are_refused_before_any_is_made(monkeypatch):
    monkeypatch.setattr(drawing, "draw_chains", None)
    with pytest.raises(mb.UnsupportedModelError, match=r"'skill' takes the most.*var_names"):
        mb.sample(limits.DRAW_BYTES // 100, model=quiz())


def test_the_log_says_who_got_what_and_which_options_are_idle(caplog):
    with caplog.at_level(logging.INFO, "pymc"):
        mb.sample(model=quiz(), target_accept=0.95, init="adapt_diag", **QUICK)
    assert "skill" in caplog.text and "guess" in caplog.text
    assert "No effect from 'init', 'target_accept'" in caplog.text


def test_quiet_silences_the_log_and_the_progress_bar(caplog, capfd):
    with caplog.at_level(logging.INFO, "pymc"):
        mb.sample(20, model=quiz(), quiet=True, target_accept=0.95)
    assert not caplog.messages and capfd.readouterr() == ("", "")


def interrupt_after(monkeypatch, places):
    draw_chains = drawing.draw_chains

    def interrupted(*arguments):
        for chain, draw, state in draw_chains(*arguments):
            kept = np.flatnonzero([pair in places for pair in zip(chain, draw, strict=True)])
            yield chain[kept], draw[kept], state.members(kept)
        raise KeyboardInterrupt

    monkeypatch.setattr(drawing, "draw_chains", interrupted)


def test_ctrl_c_keeps_the_draws_made_so_far(monkeypatch):
    options = QUICK | {"model": coins(), "chains": 3}
    whole = mb.sample(**options).posterior["bias"].values
    interrupt_after(monkeypatch, {(0, 2), (0, 9), (0, 4), (2, 0), (2, 1), (2, 5), (2, 6), (1, 0)})
    kept = mb.sample(**options)
    np.testing.assert_array_equal(
        kept.posterior["bias"], [whole[0, [2, 4, 9]], whole[2, [0, 1, 5]]]
    )
    assert kept.sample_stats["lp"].shape == (2, 3)


def test_ctrl_c_before_any_draw_is_raised(monkeypatch):
    interrupt_after(monkeypatch, set())
    with pytest.raises(KeyboardInterrupt):
        mb.sample(model=coins(), **QUICK)


def test_float32_is_kept_and_edges_have_a_finite_density():
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        pm.Beta("edge", 0.002, 0.002)
        pm.Categorical("seen", pm.Dirichlet("weights", np.full(3, 0.001)), observed=[0])
        idata = mb.sample(**QUICK)
    assert idata.posterior["edge"].dtype == idata.posterior["weights"].dtype == np.float32
    assert (abs(idata.sample_stats["lp"]) < 100).all()


def test_idata_kwargs_add_densities_and_labels():
    conversion = {"log_likelihood": True, "dims": {"odds": ["side"]}, "coords": {"side": [5, 6]}}
    idata = mb.sample(model=coins(), idata_kwargs=conversion, **QUICK)
    expected = stats.binom.logpmf([7, 4], [10, 20], idata.posterior["bias"])
    np.testing.assert_allclose(idata.log_likelihood["heads"], expected)
    assert list(idata.posterior["odds"]["side"]) == [5, 6]


def flips(prior):
    with pm.Model() as model:
        pm.Bernoulli("flip", pm.Beta("bias", *prior), observed=np.arange(20) < 16)
    return model


@pytest.mark.filterwarnings("ignore")
def test_arviz_compares_models_by_our_draws():
    fits = {}
    for name, prior in {"open": (1, 1), "sure of tails": (10, 40)}.items():
        with flips(prior):
            fits[name] = mb.sample(250, random_seed=0, progressbar=False)
            pm.stats.compute_log_likelihood(fits[name], progressbar=False)
    loo = az.loo(fits["open"])
    left_out = 16 * np.log(16 / 21) + 4 * np.log(4 / 21)  # the rule of succession on the other 19
    assert (loo.elpd if compat.PYMC_6 else loo.elpd_loo) == pytest.approx(left_out, abs=0.2)
    assert list(az.compare(fits).index) == ["open", "sure of tails"]


def classes():
    with pm.Model(coords={"person": range(3)}) as model:
        dose = pm.Data("dose", np.array([1.0, 2, 3]), dims="person")
        rate = pm.Gamma("rate", 200, 100)
        ill = pm.Bernoulli("ill", 0.25, dims="person")
        pm.Normal("test", ill, 0.01, observed=[1, 1, 0], dims="person")
        pm.Poisson("count", rate * dose, observed=[2, 4, 6], dims="person")
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rows", [3, 5])
def test_predictions_for_new_rows_draw_their_latents_afresh(rows):
    with classes():
        idata = mb.sample(250, random_seed=0, progressbar=False)
        pm.set_data({"dose": np.full(rows, 10.0)}, coords={"person": 10 + np.arange(rows)})
        options = {"sample_vars": ["ill", "test", "count"]} if compat.PYMC_6 else {}
        new = pm.sample_posterior_predictive(
            idata, predictions=True, random_seed=0, progressbar=False, **options
        ).predictions
    assert idata.posterior["ill"].mean(["chain", "draw"]).values.tolist() == [1, 1, 0]
    np.testing.assert_allclose(new["test"].mean(["chain", "draw"]), np.full(rows, 0.25), atol=0.06)
    assert float(new["count"].mean()) == pytest.approx(10 * 212 / 106, abs=0.4)


def test_each_of_a_few_short_chains_stays_in_the_mode_of_its_initial_values():
    """More walkers are warmed than these chains need. No move crosses between the modes."""
    with pm.Model():
        root = pm.Normal("root", 0, 5, shape=10)
        pm.Normal("square", root**2, 0.5, observed=np.full(10, 25.0))
        starts = [{"root": np.full(10, 5.0)}, {"root": np.full(10, -5.0)}]
        idata = mb.sample(20, chains=2, initvals=starts, random_seed=0, progressbar=False)
    first, second = idata.posterior["root"].values
    assert (first > 0).all() and (second < 0).all()
