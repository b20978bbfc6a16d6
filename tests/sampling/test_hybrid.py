import logging
from functools import wraps

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.logprob.transforms import Transform
from scipy import stats

import pymc_mbml as mb
from pymc_mbml.sampling import hybrid

QUICK = {"draws": 5, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
QUICK["compute_convergence_checks"] = False


class Halved(Transform):
    """A transform that message passing does not know, so that its variable goes to PyMC."""

    name, ndim_supp = "halved", 0

    def forward(self, value, *inputs):
        return value / 2

    def backward(self, value, *inputs):
        return value * 2

    def log_jac_det(self, value, *inputs):
        return pt.full_like(value, np.log(2))


def switched():
    """A Binomial, for which PyMC has no step as good as ours."""
    with pm.Model() as model:
        level = pm.Normal("level", pm.Binomial("on", 1, 0.3), transform=Halved())
        pm.Normal("seen", level, observed=2.0)
    return model


def coin():
    with pm.Model() as model:
        pm.Binomial("heads", 10, pm.Beta("bias", 1, 1), observed=7)
    return model


@pytest.fixture
def calls(monkeypatch):
    """What `pm.sample` is called with, without running it."""
    seen = []
    stand_in = wraps(pm.sample)(lambda draws, **options: seen.append(options) or "result")
    monkeypatch.setattr(pm, "sample", stand_in)
    return seen


def test_a_hybrid_has_the_right_posterior_and_nuts_statistics(caplog):
    with caplog.at_level(logging.INFO, "pymc"):
        idata = mb.sample(model=switched(), tune=100, **QUICK | {"draws": 400})
    weights = np.array([0.7, 0.3]) * stats.norm.pdf(2, [0, 1], np.sqrt(2))
    on, level = (idata.posterior[name].values for name in ("on", "level"))
    assert on.mean() == pytest.approx(weights[1] / weights.sum(), abs=0.08)
    assert (level - on / 2).mean() == pytest.approx(1, abs=0.15)
    lp = stats.bernoulli.logpmf(on, 0.3) + stats.norm.logpdf([level - on, 2 - level]).sum(axis=0)
    np.testing.assert_allclose(idata.sample_stats["lp"], lp + np.log(2), rtol=1e-6)
    assert "Left to PyMC: [level]" in caplog.text and "NUTS: [level]" in caplog.text


@pytest.mark.filterwarnings("ignore:QuadPotentialFullAdapt")
@pytest.mark.parametrize(
    ("init", "potential"),
    [
        ("adapt_diag", "QuadPotentialDiagAdapt"),
        ("jitter+adapt_full", "QuadPotentialFullAdapt"),
        ("jitter+adapt_diag_grad", "QuadPotentialDiagAdaptExp"),
    ],
)
def test_options_reach_nuts(init, potential, monkeypatch):
    astep, seen = pm.NUTS.astep, []
    monkeypatch.setattr(pm.NUTS, "astep", lambda s, q: seen.append((s, q.data[0])) or astep(s, q))
    mb.sample(model=switched(), tune=2, target_accept=0.93, max_treedepth=4, init=init, **QUICK)
    (nuts, first), (_, second) = seen[0], seen[7]
    assert (nuts.target_accept, nuts.max_treedepth) == (0.93, 4)
    assert type(nuts.potential).__name__ == potential
    assert (first != second) == init.startswith("jitter")


@pytest.mark.parametrize("option", [{"nuts_sampler": "nutpie"}, {"init": "advi"}])
def test_options_that_need_nuts_alone_get_it_or_an_error(option, calls):
    with pytest.raises(ValueError, match="needs NUTS to sample every variable"):
        mb.sample(model=switched(), **option)
    with coin() as model:
        pm.Normal("seen", pm.Normal("level", transform=Halved()), observed=2.0)
    assert mb.sample(model=model, **option) == "result"
    assert calls == [option | {"model": model, "chains": 4, "random_seed": None}]


def test_a_model_with_nothing_for_us_goes_to_pymc_unchanged(calls):
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(2)}) as model:
        pmd.Normal("x", dims="row")
    options = {"model": model, "chains": 3, "random_seed": 1, "init": "map", "target_accept": 0.9}
    assert mb.sample(**options) == "result"
    assert calls == [options]


@pytest.mark.parametrize(
    ("model", "options", "whole"),
    [
        ("smooth", {}, True),
        ("smooth", {"target_accept": 0.9}, True),
        ("smooth", {"init": "adapt_diag"}, False),
        ("smooth", {"max_treedepth": 4}, False),
        ("smooth", {"metropolis": {"scaling": 2}}, False),
        ("smooth", {"idata_kwargs": {"include_transformed": True}}, False),
        ("switched", {}, False),
    ],
)
def test_nutpie_is_not_given_up_for_a_small_block(model, options, whole, calls, monkeypatch):
    monkeypatch.setattr(hybrid, "NUTPIE_BY_DEFAULT", True)
    with coin() as smooth:
        pm.Normal("seen", pm.Normal("level", transform=Halved()), observed=2.0)
    model = smooth if model == "smooth" else switched()
    mb.sample(model=model, **options)
    assert ("step" not in calls[0]) == whole
    assert ("nutpie" in str(mb.plan(model))) == (model is smooth)


@pytest.mark.parametrize(
    ("count", "tied", "whole"), [(1, False, True), (2, True, False), (20, False, False)]
)
def test_a_few_lone_switches_are_left_to_pymc_as_the_plan_says(count, tied, whole, calls):
    with pm.Model():
        on, level = pm.Bernoulli("on", 0.3, shape=count), pm.Normal("level", transform=Halved())
        pm.Normal("seen", level + (on.prod() if tied else on), observed=np.ones(count))
        mb.sample()
        text = str(mb.plan())
    assert ("step" not in calls[0]) == whole == ("sample: PyMC draws everything" in text)
    assert ("sample: a step in pm.sample draws 'on'" in text) != whole


def test_one_name_to_store_is_not_read_as_letters_by_pymc(calls):
    with pm.Model():
        pm.Normal("seen", pm.Normal("level", transform=Halved()), observed=2.0)
        mb.sample(var_names="level")
    assert calls[0]["var_names"] == ["level"]


def test_arguments_reach_nuts_when_pymc_takes_the_discrete_variables_too():
    with pm.Model():
        root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("seen", np.ones(2) * pm.Bernoulli("on", 0.5), chol=root, observed=np.eye(2))
        assert not mb.MessagePassing().vars
        idata = mb.sample(tune=0, max_treedepth=1, **QUICK | {"draws": 2})
    assert (idata.sample_stats["n_steps"] == 1).all()


def test_a_given_step_keeps_its_variables():
    with switched() as model:
        idata = mb.sample(step=pm.Metropolis([model["level"]]), tune=2, target_accept=0.9, **QUICK)
    assert "accepted" in idata.sample_stats and "tree_depth" not in idata.sample_stats


def test_options_that_need_pymcs_loop_are_honoured():
    seen = []
    idata = mb.sample(
        model=coin(),
        tune=3,
        discard_tuned_samples=False,
        callback=lambda trace, draw: seen.append(draw.tuning),
        idata_kwargs={"include_transformed": True},
        **QUICK,
    )
    assert seen == 2 * ([True] * 3 + [False] * 5)
    assert idata.warmup_posterior["bias"].shape == (2, 3)
    bias = idata.posterior["bias"]
    np.testing.assert_allclose(idata.posterior["bias_logodds__"], np.log(bias / (1 - bias)))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_multitrace_is_returned_on_request():
    assert mb.sample(model=coin(), return_inferencedata=False, **QUICK)["bias"].shape == (10,)
