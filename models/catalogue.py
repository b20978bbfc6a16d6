"""A small simulated instance of every model, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pymc as pm

from models import (
    clinical_trial,
    crowd_labelling,
    mixture,
    murder_mystery,
    regression,
    time_series,
    trueskill,
)
from models.simulation import Simulation
from models.skills import book, diagnosis, extensions, scoring


@dataclass(frozen=True)
class Example:
    """A model paired with its simulator. Calling it builds the model on simulated data."""

    build: Callable[..., pm.Model]
    simulate: Callable[..., Simulation]

    def __call__(self) -> pm.Model:
        return self.build(**self.simulate().data)


_small_quiz = partial(book.simulate_skills, people=12, questions=12, topics=3)

CASES: dict[str, Example] = {
    "skills_fixed_guess": Example(book.fixed_guess_model, partial(_small_quiz, guess=book.P_GUESS)),
    "skills_learned_guess": Example(book.learned_guess_model, _small_quiz),
    "skills_unanswered": Example(book.learned_guess_model, partial(_small_quiz, unanswered=0.1)),
    "skills_scoring": Example(
        scoring.scoring_model, partial(_small_quiz, guess=book.P_GUESS, unanswered=0.1)
    ),
    "learned_mistakes": Example(
        extensions.learned_mistakes_model, extensions.simulate_learned_mistakes
    ),
    "nida": Example(extensions.nida_model, extensions.simulate_nida),
    "correlated_skills": Example(
        extensions.correlated_skills_model, extensions.simulate_correlated_skills
    ),
    "continuous_skills": Example(
        extensions.continuous_skills_model, extensions.simulate_continuous_skills
    ),
    "dina": Example(diagnosis.dina_model, diagnosis.simulate_dina),
    "gdina": Example(diagnosis.gdina_model, diagnosis.simulate_gdina),
    "murder_mystery": Example(
        murder_mystery.murder_mystery_model, murder_mystery.simulate_murder_mystery
    ),
    "trueskill_head_to_head": Example(
        trueskill.head_to_head_model, trueskill.simulate_head_to_head
    ),
    "trueskill_teams": Example(trueskill.teams_model, trueskill.simulate_teams),
    "trueskill_draws": Example(trueskill.draws_model, trueskill.simulate_draws),
    "trueskill_drift": Example(trueskill.drift_model, trueskill.simulate_drift),
    "crowd_labelling": Example(
        crowd_labelling.crowd_labelling_model, crowd_labelling.simulate_crowd_labelling
    ),
    "clinical_trial": Example(
        clinical_trial.clinical_trial_model, clinical_trial.simulate_clinical_trial
    ),
    "linear_regression": Example(regression.linear_model, regression.simulate_linear),
    "probit_regression": Example(regression.probit_model, regression.simulate_probit),
    "logistic_regression": Example(regression.logistic_model, regression.simulate_logistic),
    "hierarchical_regression": Example(
        regression.hierarchical_model, regression.simulate_hierarchical
    ),
    "state_space": Example(time_series.state_space_model, time_series.simulate_state_space),
    "hidden_markov": Example(time_series.hidden_markov_model, time_series.simulate_hidden_markov),
    "gaussian_mixture": Example(mixture.gaussian_mixture_model, mixture.simulate_gaussian_mixture),
}

EXAMPLES: dict[str, Callable[[], pm.Model]] = dict(CASES)
