"""Draws from the chain: on two threads, relaxed, and thinned by their autocorrelation time."""

import threading
from itertools import pairwise

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_mbml as mb
from pymc_mbml.algorithms.chain import chain as chains
from tests.algorithms.truth import assert_moments, between, on_grid

WALKERS = 33  # halves of unequal size


@pytest.fixture(scope="module")
def chain():
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Normal("x", 0, 2)), observed=1)
        return chains.Chain(mb.plan().analysis()[1], WALKERS, np.random.default_rng(0))


@pytest.fixture(autouse=True)
def always_on_threads(monkeypatch):
    monkeypatch.setattr(chains, "WORTH_A_THREAD", 0)


def draws(chain, count, seed):
    """As (time, walker), and the walkers afterwards."""
    walkers, (x,) = chain.walkers.members(np.arange(WALKERS)), chain.structure.graph.variables
    states = chain.draws(walkers, count, np.random.default_rng(seed))
    return x.read(states).reshape(count, WALKERS), x.read(walkers.state).ravel()


def test_halves_run_side_by_side(chain, monkeypatch):
    meeting, run, sizes = threading.Barrier(2, timeout=30), chain._run, []

    def meet_and_run(walkers, *rest):
        meeting.wait()
        sizes.append(walkers.state.batch)
        return run(walkers, *rest)

    monkeypatch.setattr(chain, "_run", meet_and_run)
    draws(chain, 1, 0)
    assert sorted(sizes) == [16, 17]


def test_seed_decides_the_draws(chain):
    first, again, other = (draws(chain, 30, seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert (first[-1] != other[-1]).all()


def test_walkers_are_left_at_their_last_draw(chain):
    values, left = draws(chain, 3, 0)
    assert np.array_equal(values[-1], left)


def test_each_half_has_the_true_moments(chain):
    truth = on_grid(lambda x: stats.norm.logpdf(x, 0, 2) + x - np.exp(x), x=between(-12, 5))
    for half in np.array_split(draws(chain, 300, 0)[0], 2, axis=1):
        assert_moments("x", half.mean(), half.std(), truth, 0.07, 0.07)


def autoregression(correlation, rng):
    trace = rng.standard_normal((400, 2000))
    for before, after in pairwise(trace):
        after[:] = correlation * before + np.sqrt(1 - correlation**2) * after
    return trace.T


@pytest.mark.parametrize(("slow", "quick"), [(0.7, 0.7), (0.7, -0.8), (0, 0)])
def test_autocorrelation_time_of_a_sum_of_autoregressions(slow, quick):
    rng = np.random.default_rng(0)
    trace = autoregression(slow, rng) + autoregression(quick, rng)
    expected = np.mean([(1 + each) / (1 - each) for each in (slow, quick)])
    assert chains.autocorrelation_time(trace[None], 0) == pytest.approx(expected, rel=0.1)


def test_blocks_that_hold_each_other_back_are_relaxed_and_stay_right():
    """The data say nothing, so each rate keeps its prior, but its ten coins tether it."""
    with pm.Model():
        coins = pm.Bernoulli("coin", pm.Beta("rate", 2, 3, shape=12), shape=(10, 12))
        pm.Normal("y", 1e-3 * coins, 1, observed=np.zeros((10, 12)))
        chain = chains.Chain(mb.plan().analysis()[1], 64, np.random.default_rng(0))
    assert chain.kernel.relaxation > 0.4
    assert chain.thinning % 2 == 1
    (rate,) = chain.structure.graph.continuous
    rates = rate.read(chain.draws(chain.walkers, 60, np.random.default_rng(1)))
    assert (rates.mean(), rates.std()) == pytest.approx((0.4, 0.2), abs=0.005)


def misreported_coins(flipped, rng, heads=470, tosses=1000):
    """Each coin is reported wrongly with a known chance. The noisier, the slower is Gibbs."""
    with pm.Model():
        rate = pm.Beta("rate", 2, 2, shape=9)
        coins = pm.Bernoulli("coin", rate, shape=(tosses, 9))
        reports = np.broadcast_to(np.arange(tosses)[:, None] < heads, (tosses, 9))
        pm.Bernoulli("y", pm.math.switch(coins, 1 - flipped, flipped), observed=reports)
        return chains.Chain(mb.plan().analysis()[1], 4, rng)


def test_gibbs_is_not_chosen_for_being_cheap_when_no_thinning_would_mix_it():
    rng = np.random.default_rng(0)
    chain = misreported_coins(0.499, rng)
    chain.time = 2 * chains.LONGEST_THINNING  # as if the summed steps were slow too
    chain.try_gibbs_alone(rng)
    assert chain.kernel.sums_discrete


def test_a_remembered_density_is_dropped_once_other_moves_join_in():
    rng = np.random.default_rng(0)
    chain = misreported_coins(0.45, rng)
    summed = chain.kernel.moves[0]
    chain._window(2, rng)
    assert summed.alone and chain.walkers.memo is not None
    summed.alone = False
    chain._window(2, rng)
    assert chain.walkers.memo is None


@pytest.mark.parametrize(("flipped", "keeps_summing"), [(0.02, False), (0.45, True)])
def test_draws_sum_the_discrete_elements_out_only_where_gibbs_creeps(flipped, keeps_summing):
    heads, tosses, rng = 470, 1000, np.random.default_rng(0)
    chain = misreported_coins(flipped, rng, heads, tosses)
    assert chain.kernel.sums_discrete
    assert chain.walkers.memo is None  # one from before a change of moves would be stale
    chain.try_gibbs_alone(rng)
    assert chain.kernel.sums_discrete == keeps_summing

    def log_density(rate):
        chance = flipped + rate * (1 - 2 * flipped)
        return stats.beta.logpdf(rate, 2, 2) + stats.binom.logpmf(heads, tosses, chance)

    rates = chain.structure.graph.continuous[0].read(chain.draws(chain.walkers, 100, rng))
    truth = on_grid(log_density, rate=between(0, 1))
    assert_moments("rate", rates.mean(), rates.std(), truth, 0.07, 0.07)
