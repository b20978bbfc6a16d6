"""Jobs for samplers: four chains of 1,000 draws, with each sampler's own defaults otherwise.

The clock covers the whole call on a model already built, compilation and tuning included. The ESS
is the least over the continuous variables, which are all that a marginalised model has.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

import pymc_mbml as mb
from comparisons.benchmarks import marginalised
from comparisons.benchmarks.harness import Answer, Contender, Job, Problem, Race, Setup
from comparisons.benchmarks.smoothing import random_walk_model, simulate_walks
from comparisons.skills.quiz import read_quiz, simulate_quiz
from models import crowd_labelling, mixture, regression, time_series, trueskill
from models.skills.book import learned_guess_model
from pymc_mbml.comparison.estimates import of_draws

CHAINS, SEED = 4, 1
REHEARSAL = 10
"""Draws enough for a slow sampler to compile all that it needs."""

Build = Callable[..., pm.Model]


def _options(model: pm.Model) -> dict[str, Any]:
    return {"chains": CHAINS, "random_seed": SEED, "progressbar": False, "model": model}


def _tuning(draws: int) -> dict[str, int]:
    """Only a shortened run departs from the sampler's default."""
    return {"tune": draws} if draws < Problem.draws else {}


def by_message_passing(model: pm.Model, draws: int) -> Any:
    return mb.sample(draws, **_options(model))


def by_pymc(model: pm.Model, draws: int) -> Any:
    return pm.sample(draws, cores=_cores(), **_options(model), **_tuning(draws))


def by_step(model: pm.Model, draws: int) -> Any:
    step = mb.MessagePassing(model=model)
    return pm.sample(draws, step=step, cores=_cores(), **_options(model), **_tuning(draws))


def by_nutpie(model: pm.Model, draws: int) -> Any:
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    options = {"chains": CHAINS, "seed": SEED, "progress_bar": False, "save_warmup": False}
    return nutpie.sample(compiled, draws=draws, **options, **_tuning(draws))


def _cores() -> int:
    """PyMC's default takes half the processors for hyperthreads, where nutpie uses them all."""
    return min(CHAINS, os.cpu_count() or 1)


def prepare(sampler: Callable[[pm.Model, int], Any], build: Build, problem: Problem) -> Any:
    model = build(**problem.data)
    return lambda run: sampler(model, problem.draws)


def read_draws(names: list[str], idata: Any) -> Answer:
    summary = of_draws("", idata, names, np.nan).summary
    values, errors = (
        summary[each].to_numpy().T for each in (["mean", "sd"], ["mcse_mean", "mcse_sd"])
    )
    return Answer(values, values[1], errors, summary["ess_bulk"].min(skipna=False))


def pose_skills(setup: Setup) -> Problem:
    quiz = read_quiz(setup.quiz) if setup.quiz else simulate_quiz(setup.size(22, 4))
    people, questions = quiz.responses.shape
    description = f"{people} people, {questions} questions{', real' if setup.quiz else ''}"
    return _problem(setup, description, {"responses": quiz.responses, "needed": quiz.needed})


def pose_crowd(setup: Setup) -> Problem:
    items = setup.size(200, 20)
    data = crowd_labelling.simulate_crowd_labelling(items, workers=10).data
    return _problem(setup, f"{items} items, 10 workers, 3 classes", data)


def pose_mixture(setup: Setup) -> Problem:
    points = setup.size(300, 30)
    data = mixture.simulate_gaussian_mixture(points, 3).data
    return _problem(setup, f"{points} points, 3 components", data)


def pose_hidden_markov(setup: Setup) -> Problem:
    steps = setup.size(300, 30)
    data = time_series.simulate_hidden_markov(steps, 3).data
    return _problem(setup, f"{steps} steps, 3 states", data)


def pose_hierarchical(setup: Setup) -> Problem:
    rows = setup.size(2000, 200)
    data = regression.simulate_hierarchical(rows, 5, rows // 20).data
    return _problem(setup, f"{rows:,} rows, {rows // 20} groups, 5 features", data)


def pose_walk(setup: Setup) -> Problem:
    steps = setup.size(1000, 50)
    return _problem(setup, f"{steps:,} steps", {"readings": simulate_walks(1, steps)[0]})


def pose_ratings(setup: Setup) -> Problem:
    if setup.games:
        data = read_games(setup.games)
    else:
        data = trueskill.simulate_head_to_head(setup.size(1650, 20), setup.size(5700, 70)).data
    description = f"{len(data['first']):,} games, {data['players']:,} players"
    return _problem(setup, description + (", real" if setup.games else ""), data)


def read_games(file: Path) -> dict[str, Any]:
    """The games that were not drawn."""
    games = pd.read_csv(file, usecols=["player1", "player2", "score1", "score2"])
    games = games[games["score1"] != games["score2"]]
    players, numbers = np.unique(games[["player1", "player2"]].to_numpy(str), return_inverse=True)
    first, second = numbers.reshape(-1, 2).T
    first_won = (games["score1"] > games["score2"]).to_numpy(int)
    return {"first": first, "second": second, "first_won": first_won, "players": len(players)}


def _problem(setup: Setup, description: str, data: dict[str, Any]) -> Problem:
    return Problem(description, data, setup.size(Problem.draws, 200))


def _job(
    name: str,
    pose: Callable[[Setup], Problem],
    build: Build,
    names: list[str],
    summed_out: Build | None = None,
    nutpie_target: float = 10,
    step_target: float | None = None,
) -> Job:
    ours = Contender("`mb.sample`", partial(prepare, by_message_passing, build), (), Problem.draws)
    label = "nutpie, marginalised" if summed_out else "nutpie"
    nuts = Contender(
        label, partial(prepare, by_nutpie, summed_out or build), ("nutpie",), REHEARSAL
    )
    pymc = Contender("`pm.sample`", partial(prepare, by_pymc, build), ("pymc",), REHEARSAL)
    races = [Race(ours, pymc, 100)] if summed_out else []
    races.append(Race(ours, nuts, nutpie_target))
    if step_target:
        step = Contender("`mb.MessagePassing`", partial(prepare, by_step, build), (), Problem.draws)
        races.append(Race(step, pymc, step_target))
    return Job(name, pose, tuple(races), tolerance=0, read=partial(read_draws, names))


JOBS = [
    _job(
        "skills", pose_skills, learned_guess_model, ["guess"], marginalised.skills, step_target=20
    ),
    _job(
        "crowd",
        pose_crowd,
        crowd_labelling.crowd_labelling_model,
        ["prevalence", "confusion"],
        marginalised.crowd,
    ),
    _job(
        "mixture",
        pose_mixture,
        mixture.gaussian_mixture_model,
        ["weight", "mean", "precision"],
        marginalised.mixture,
    ),
    _job(
        "hmm",
        pose_hidden_markov,
        time_series.hidden_markov_model,
        ["transition", "level"],
        marginalised.hidden_markov,
    ),
    _job(
        "hierarchical",
        pose_hierarchical,
        regression.hierarchical_model,
        ["group_sd", "offset", "sigma", "intercept", "weight"],
        nutpie_target=5,
    ),
    _job("walk", pose_walk, random_walk_model, ["level"]),
    _job("ratings", pose_ratings, trueskill.head_to_head_model, ["skill"]),
]
