"""Jobs that time a first call, with the building of the model, since the peers do both at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

import pymc_mbml as mb
from comparisons.benchmarks.harness import Answer, Contender, Job, Problem, Race, Setup
from models import mixture, trueskill

SEASONS, COMPONENTS = 10, 3


def pose_seasons(setup: Setup) -> Problem:
    players, games = setup.size(300, 20), setup.size(5000, 200)
    data = trueskill.simulate_drift(players, games, SEASONS).data
    return Problem(f"{games:,} games, {players} players, {SEASONS} seasons", data)


def _appearances(data: dict[str, Any]) -> np.ndarray:
    """Each player and season in which they played, in order."""
    played = np.zeros((data["players"], data["seasons"]), bool)
    played[[data["first"], data["second"]], data["season"]] = True
    return np.argwhere(played)


def our_ratings(data: dict[str, Any]) -> Answer:
    """Factorised, which is the approximation that TrueSkill Through Time makes."""
    skill = mb.infer(trueskill.drift_model(**data), method="ep", factorized=True)["skill"]
    played = tuple(_appearances(data).T)
    return Answer.of_moments(skill.mean()[played], skill.std()[played])


def peer_ratings(data: dict[str, Any]) -> Answer:
    import trueskillthroughtime as ttt

    priors = {}
    for player, season in _appearances(data)[::-1].tolist():
        # Its prior applies at a player's first game, and the model's at the first season.
        sd = float(np.sqrt(trueskill.SKILL_SD**2 + season * trueskill.DRIFT_SD**2))
        skill = ttt.Gaussian(trueskill.SKILL_MEAN, sd)
        priors[player] = ttt.Player(skill, trueskill.PERFORMANCE_SD, trueskill.DRIFT_SD)
    pairs = np.column_stack([data["first"], data["second"]])
    winner_first = np.where(data["first_won"][:, None], pairs, pairs[:, ::-1])
    history = ttt.History(winner_first[..., None].tolist(), [], data["season"].tolist(), priors)
    history.convergence(epsilon=0.01, iterations=200, verbose=False)
    curves = history.learning_curves()
    skills = [skill for player in sorted(curves) for _, skill in curves[player]]
    return Answer.of_moments([each.mu for each in skills], [each.sigma for each in skills])


def pose_points(setup: Setup) -> Problem:
    points = setup.size(100_000, 500)
    data = mixture.simulate_gaussian_mixture(points, COMPONENTS).data
    return Problem(f"{points:,} points, {COMPONENTS} components", data)


def our_mixture(data: dict[str, Any]) -> Answer:
    mean = mb.infer(mixture.gaussian_mixture_model(**data), method="vmp")["mean"]
    return Answer.of_moments(mean.mean(), mean.std())


def peer_mixture(data: dict[str, Any]) -> Answer:
    from bayespy import nodes
    from bayespy.inference import VB

    points, components = data["points"], data["components"]
    weight = nodes.Dirichlet(np.full(components, 5.0))
    mean = nodes.GaussianARD(mixture._expected_means(components), 1, shape=(), plates=(components,))
    precision = nodes.Gamma(5, 5, plates=(components,))
    assignment = nodes.Categorical(weight, plates=points.shape)
    value = nodes.Mixture(assignment, nodes.GaussianARD, mean, precision)
    value.observe(points)
    engine = VB(value, assignment, mean, precision, weight)
    # This stops 0.03 sd from the fixed point. At 1e-9 it would stop 0.1 sd away.
    engine.update(repeat=1000, tol=1e-10, verbose=False)
    first, second = mean.get_moments()
    return Answer.of_moments(first, np.sqrt(second - first**2))


def prepare(call: Callable[[dict[str, Any]], Answer], problem: Problem) -> Callable[[int], Answer]:
    return lambda run: call(problem.data)


def pose_coin(setup: Setup) -> Problem:
    return Problem("100 coin tosses", {"tosses": np.random.default_rng(0).binomial(1, 0.3, 100)})


def our_coin(data: dict[str, Any]) -> Answer:
    with pm.Model():
        pm.Bernoulli("toss", pm.Beta("bias", 2, 2), observed=data["tosses"])
        bias = mb.infer()["bias"]
    return Answer.of_moments(bias.mean(), bias.std())


def _ours(label: str, call: Callable[[dict[str, Any]], Answer]) -> Contender:
    return Contender(label, partial(prepare, call), warm_up_draws=0)


_RATINGS = Race(
    _ours("`mb.infer`, factorised EP", our_ratings),
    Contender("trueskillthroughtime", partial(prepare, peer_ratings), ("trueskillthroughtime",)),
    20,
)
_MIXTURE = Race(
    _ours("`mb.infer`, VMP", our_mixture),
    Contender("BayesPy", partial(prepare, peer_mixture), ("bayespy", "bayespy.inference")),
    5,
)
JOBS = [
    Job("ratings-over-time", pose_seasons, (_RATINGS,), tolerance=0.1),
    Job("vmp-mixture", pose_points, (_MIXTURE,), tolerance=0.1),
    Job("conjugate", pose_coin, (Race(_ours("`mb.infer`", our_coin), target=0.05),), tolerance=0),
]
