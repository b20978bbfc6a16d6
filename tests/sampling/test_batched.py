"""Small hybrids, in which walkers take turns with NUTS outside PyMC's loop."""

import logging
from functools import wraps

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import pymc_mbml as mb
from pymc_mbml.algorithms.chain.chain import Chain
from pymc_mbml.sampling import batched, hybrid, nuts

QUICK = {"draws": 30, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
QUICK["compute_convergence_checks"] = False
TIMES, SEEN = np.array([0.5, 1.0, 2.0]), np.array([0.9, 0.3, 0.6])


@pytest.fixture(autouse=True)
def short_tuning(monkeypatch):
    monkeypatch.setattr(batched, "NUTS_TUNE", 40)


@pytest.fixture
def loops(monkeypatch):
    """The calls of `pm.sample`, which is not run."""
    seen = []
    stand_in = wraps(pm.sample)(lambda draws, **options: seen.append(options))
    monkeypatch.setattr(pm, "sample", stand_in)
    return seen


def decay():
    with pm.Model() as model:
        rate, lifted = pm.HalfNormal("rate"), pm.Bernoulli("lifted", 0.3)
        pm.Normal("seen", pt.exp(-rate * TIMES) + 0.4 * lifted, 0.3, observed=SEEN)
        pm.Deterministic("half_life", np.log(2) / rate)
    return model


def log_joint(rate, lifted):
    mean = np.exp(-np.multiply.outer(rate, TIMES)) + 0.4 * np.asarray(lifted)[..., None]
    prior = stats.halfnorm.logpdf(rate) + stats.bernoulli.logpmf(lifted, 0.3)
    return prior + stats.norm.logpdf(SEEN, mean, 0.3).sum(axis=-1)


def test_draws_are_right_and_carry_the_statistics_of_nuts(caplog):
    with caplog.at_level(logging.INFO, "pymc"):
        idata = mb.sample(model=decay(), **QUICK | {"draws": 401})
    assert "Left to PyMC: [rate]" in caplog.text and "NUTS: [rate], in turns" in caplog.text
    rate, lifted = (idata.posterior[name].values for name in ("rate", "lifted"))
    grid = np.linspace(0, 6, 3001)
    density = np.exp([log_joint(grid, 0), log_joint(grid, 1)])
    density /= integrate.trapezoid(density.sum(axis=0), grid)
    for state in 0, 1:
        chance, moment = integrate.trapezoid([density[state], grid * density[state]], grid)
        assert (lifted == state).mean() == pytest.approx(chance, abs=0.06)
        assert rate[lifted == state].mean() == pytest.approx(moment / chance, abs=0.09)
    np.testing.assert_allclose(idata.posterior["half_life"], np.log(2) / rate, rtol=1e-6)
    statistics = idata.sample_stats
    np.testing.assert_allclose(statistics["lp"], log_joint(rate, lifted) + np.log(rate), atol=1e-5)
    assert (statistics["n_steps"] >= 1).all() and np.unique(statistics["step_size"]).size == 1
    # The energy is the kinetic energy less the log density, at the very draw that was kept.
    assert (statistics["energy"] + statistics["lp"] > -1e-5).all()


def test_components_are_redrawn_after_nuts_has_summed_them_out():
    """NUTS is made to flip the curve, after which every point belongs to the other component."""

    def flip(self, state):
        state.features[level.segment.rows()] *= -1
        return {}

    with pm.Model() as model:
        curve = pm.Normal("level") * np.ones(2)
        pm.NormalMixture("seen", [0.5, 0.5], curve * [1, -1], 0.1, observed=np.ones(20))
    structure, rng = mb.plan(model).analysis()[1], np.random.default_rng(0)
    (level,), chain = structure.moving, Chain(structure, 8, rng)
    batched._turn(chain, chain.walkers, type("Flip", (), {"move": flip})(), rng)
    negative = level.read(chain.walkers.state) < 0
    assert (chain.walkers.state.states == negative).all()


def test_statistics_are_those_of_pymcs_loop():
    ours = mb.sample(model=decay(), **QUICK).sample_stats
    theirs = mb.sample(model=decay(), tune=2, init="adapt_diag", **QUICK).sample_stats
    assert {n: v.dtype for n, v in ours.items()} == {n: v.dtype for n, v in theirs.items()}


def test_the_plan_tells_of_the_turns():
    assert "in turns with PyMC's NUTS for 'rate'" in str(mb.plan(decay()))


def test_a_seed_fixes_the_draws():
    first, again, other = (
        mb.sample(model=decay(), **QUICK | {"random_seed": seed}).posterior["rate"].values
        for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert (first != other).all()


def test_arguments_reach_nuts_and_its_divergences_are_reported(caplog):
    options = QUICK | {"compute_convergence_checks": True}
    statistics = mb.sample(model=decay(), max_treedepth=1, Emax=1e-3, **options).sample_stats
    assert (statistics["n_steps"] == 1).all()
    count = int(statistics["diverging"].sum())
    assert count > 1 and statistics["divergences"][:, -1].sum() == count
    assert f"There were {count} divergences" in caplog.text


def test_an_interrupt_keeps_draws_and_statistics_together(monkeypatch):
    move, calls = nuts.Nuts.move, iter(range(20))

    def interrupted(self, state):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return move(self, state)

    monkeypatch.setattr(nuts.Nuts, "move", interrupted)
    idata = mb.sample(model=decay(), **QUICK | {"draws": 100})
    assert 0 < idata.posterior.sizes["draw"] == idata.sample_stats.sizes["draw"] < 100
    assert (idata.sample_stats["n_steps"] >= 1).all()


def test_walkers_that_stay_apart_give_way_to_pymcs_loop(loops, monkeypatch):
    monkeypatch.setattr(batched, "MOST_SWEEPS", 1)
    mb.sample(model=decay(), **QUICK)
    assert [value.name for value in loops[0]["step"][0].vars] == ["lifted"]


def test_walkers_that_stay_apart_give_way_to_nutpie_where_it_can_run(loops, monkeypatch):
    monkeypatch.setattr(batched, "MOST_SWEEPS", 1)
    monkeypatch.setattr(hybrid, "NUTPIE_BY_DEFAULT", True)
    with pm.Model():
        pm.Binomial("hits", 9, pm.Beta("chance", 1, 1), observed=3)
        pm.Normal("seen", pt.exp(-pm.HalfNormal("rate") * TIMES), 0.3, observed=SEEN)
        assert "walkers" in str(mb.plan())
        mb.sample(**QUICK)
    assert "step" not in loops[0]


@pytest.mark.parametrize(
    "option", [{"init": "adapt_diag"}, {"callback": print}, {"compile_kwargs": {"mode": "C"}}]
)
def test_options_for_pymcs_loop_get_it(option, loops):
    mb.sample(model=decay(), **QUICK | option)
    assert len(loops) == 1


def test_a_hierarchy_with_arguments_for_nuts_gets_pymcs_loop(loops):
    with pm.Model():
        rate = pm.HalfNormal("rate", pm.HalfNormal("scale"), shape=3)
        lift = 0.4 * pm.Binomial("lifted", 2, 0.3)
        pm.Normal("seen", pt.exp(-rate * TIMES) + lift, 0.3, observed=SEEN)
        mb.sample(target_accept=0.99, **QUICK)
    assert loops[0]["nuts"] == {"target_accept": 0.99}
