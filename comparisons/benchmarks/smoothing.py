"""Jobs that smooth a new series with known parameters, after a first series off the clock."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

import pymc_mbml as mb
from comparisons.benchmarks.harness import Answer, Contender, Job, Problem, Race, Setup
from models.time_series import EMISSION_SD, READING_SD

RUNS = 15
STEP_SD, START_SD = 0.3, 5.0
LEVELS = np.array([0.0, 1.5, 3.0, 4.5])
START = np.full(4, 0.25)
TRANSITION = 0.025 + 0.9 * np.eye(4)

Smoother = Callable[[np.ndarray], Answer]


def random_walk_model(readings: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        start = pm.Normal.dist(0, START_SD)
        level = pm.GaussianRandomWalk("level", sigma=STEP_SD, init_dist=start, shape=len(readings))
        pm.Normal("reading", level, READING_SD, observed=pm.Data("readings", readings))
    return model


def known_markov_model(readings: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        state = pm.Categorical("state", START, shape=len(readings))
        pm.Potential("chain", pm.math.constant(np.log(TRANSITION / START))[state[:-1], state[1:]])
        level = pm.math.constant(LEVELS)[state]
        pm.Normal("reading", level, EMISSION_SD, observed=pm.Data("readings", readings))
    return model


def simulate_walks(count: int, steps: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.normal(rng.normal(0, STEP_SD, (count, steps)).cumsum(axis=1), READING_SD)


def pose_walks(setup: Setup) -> Problem:
    steps = setup.size(100_000, 500)
    return Problem(f"{steps:,} steps", {"series": simulate_walks(RUNS + 1, steps)})


def pose_regimes(setup: Setup) -> Problem:
    steps, rng = setup.size(100_000, 500), np.random.default_rng(0)
    # Each row of the transition matrix is the first one rotated, so the moves are independent.
    moves = rng.choice(len(LEVELS), (RUNS + 1, steps), p=TRANSITION[0])
    series = rng.normal(LEVELS[moves.cumsum(axis=1) % len(LEVELS)], EMISSION_SD)
    return Problem(f"{steps:,} steps, {len(LEVELS)} states", {"series": series})


def _rerunner(model: pm.Model) -> Callable[[np.ndarray], Any]:
    plan = mb.plan(model)

    def rerun(readings: np.ndarray) -> Any:
        pm.set_data({"readings": readings}, model=model)
        return plan.infer()

    return rerun


def our_states(first: np.ndarray) -> Smoother:
    rerun = _rerunner(known_markov_model(first))
    return lambda readings: Answer(rerun(readings)["state"].probs)


def our_levels(first: np.ndarray) -> Smoother:
    rerun = _rerunner(random_walk_model(first))

    def smooth(readings: np.ndarray) -> Answer:
        level = rerun(readings)["level"]
        return Answer.of_moments(level.mean(), level.std())

    return smooth


def hmmlearn_states(first: np.ndarray) -> Smoother:
    from hmmlearn.hmm import GaussianHMM

    model = GaussianHMM(len(LEVELS), implementation="scaling")  # faster than its default
    model.startprob_, model.transmat_, model.means_ = START, TRANSITION, LEVELS[:, None]
    model.covars_ = np.full((len(LEVELS), 1), EMISSION_SD**2)
    return lambda readings: Answer(model.predict_proba(readings[:, None]))


def statsmodels_levels(first: np.ndarray) -> Smoother:
    """Its lowest public layer, asked for the states and their variances alone."""
    from statsmodels.tsa.statespace import kalman_smoother as kalman

    def smooth(readings: np.ndarray) -> Answer:
        model = kalman.KalmanSmoother(1, 1, design=[[1]], transition=[[1]], selection=[[1]])
        model["obs_cov"], model["state_cov"] = [[READING_SD**2]], [[STEP_SD**2]]
        model.bind(readings)
        model.initialize_known([0], [[START_SD**2]])
        found = model.smooth(smoother_output=kalman.SMOOTHER_STATE | kalman.SMOOTHER_STATE_COV)
        return Answer.of_moments(found.smoothed_state, np.sqrt(found.smoothed_state_cov))

    return smooth


def prepare(build: Callable[[np.ndarray], Smoother], problem: Problem) -> Callable[[int], Answer]:
    first, *later = problem.data["series"]
    smooth = build(first)
    smooth(first)
    return lambda run: smooth(later[run])


def _job(name: str, pose: Any, ours: Any, peer: str, theirs: Any) -> Job:
    rerun = Contender("`plan.infer`", partial(prepare, ours))
    race = Race(rerun, Contender(peer, partial(prepare, theirs), (peer,)), 2)
    return Job(name, pose, (race,), tolerance=1e-6, runs=RUNS)


JOBS = [
    _job("hmm-smoothing", pose_regimes, our_states, "hmmlearn", hmmlearn_states),
    _job("kalman", pose_walks, our_levels, "statsmodels", statsmodels_levels),
]
