"""On each model's own simulation, the truth looks like a draw from the inferred posterior."""

import numpy as np
import pymc as pm
import pytest

import pymc_mbml as mb
from models.catalogue import CASES

# Enough data for the posterior to be much narrower than the prior, and the variables to judge.
RECOVERABLE = {
    "skills_learned_guess": ({"people": 150, "questions": 24}, ["guess", "skill"]),
    "learned_mistakes": ({"people": 300, "questions": 24}, ["guess", "mistake", "skill"]),
    "nida": ({"people": 150, "questions": 30, "topics": 4}, ["guess", "mistake", "skill"]),
    "correlated_skills": ({"people": 300, "questions": 30, "topics": 6}, ["mastery", "skill"]),
    "continuous_skills": ({"people": 40, "questions": 24}, ["difficulty", "skill"]),
    "dina": ({"people": 1500, "questions": 16}, ["guess", "slip", "frequency"]),
    "gdina": ({"people": 1500, "questions": 16}, ["success", "frequency"]),
    "trueskill_head_to_head": ({"players": 30, "games": 400}, ["skill"]),
    "trueskill_teams": ({"players": 30, "games": 600}, ["skill"]),
    "trueskill_draws": ({"players": 30, "games": 400}, ["skill"]),
    "trueskill_drift": ({"players": 20, "games": 400}, ["skill"]),
    "crowd_labelling": ({"items": 400}, ["confusion", "true_label"]),
}


# NIDA multiplies unknown probabilities together, which only the default method can handle.
RUNS = [(name, "ep") for name in RECOVERABLE if name != "nida"]
RUNS += [pytest.param(name, "auto", marks=pytest.mark.slow) for name in RECOVERABLE]


@pytest.mark.parametrize(("name", "method"), RUNS)
def test_inference_recovers_the_truth(name, method):
    size, judged = RECOVERABLE[name]
    simulation = CASES[name].simulate(**size)
    model = CASES[name].build(**simulation.data)
    posterior = mb.infer(model, method=method)
    for variable in judged:
        truth, marginal = simulation.truth[variable], posterior[variable]
        if truth.dtype.kind == "i":
            assert np.mean(marginal.probs.argmax(axis=-1) == truth) > 0.85
        else:
            errors = marginal.mean() - truth
            assert np.abs(errors / marginal.std()).max() < 4
            # Staying at the prior would pass the first test, but not this one.
            assert np.mean(errors**2) < 0.6 * np.mean((truth - prior_mean(model[variable])) ** 2)


def prior_mean(variable):
    return pm.draw(variable, 200, random_seed=0, mode="FAST_COMPILE").mean(axis=0)
