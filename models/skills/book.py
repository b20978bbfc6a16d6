"""The skills models of chapter 2 of *Model-Based Machine Learning* (Winn and others)."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from models.simulation import Simulation
from models.skills.design import draw_needed, draw_responses, has_all_needed, quiz_coords

P_SKILL = 0.5
P_NO_MISTAKE = 0.9
P_GUESS = 0.2
GUESS_PRIOR = (2.5, 7.5)


def fixed_guess_model(responses: pd.DataFrame, needed: pd.DataFrame) -> pm.Model:
    """The book's first model: a guess succeeds one time in five, whatever the question."""
    with pm.Model(coords=quiz_coords(responses, needed)) as model:
        _observe_answers(responses, needed, P_GUESS)
    return model


def learned_guess_model(
    responses: pd.DataFrame, needed: pd.DataFrame, *, record_has_skills: bool = False
) -> pm.Model:
    """The book's improved model: each question has its own unknown guess probability.

    `record_has_skills` makes that step a Deterministic, so that drawings and traces show it.
    """
    with pm.Model(coords=quiz_coords(responses, needed)) as model:
        guess = pm.Beta("guess", *GUESS_PRIOR, dims="question")
        _observe_answers(responses, needed, guess, record_has_skills)
    return model


def _observe_answers(
    responses: pd.DataFrame,
    needed: pd.DataFrame,
    guess: float | pt.TensorVariable,
    record_has_skills: bool = False,
) -> None:
    skill = pm.Bernoulli("skill", P_SKILL, dims=("person", "topic"))
    has_skills = pt.all(skill[:, None, :] >= needed.to_numpy(), axis=-1)
    if record_has_skills:
        has_skills = pm.Deterministic("has_skills", has_skills, dims=("person", "question"))
    p_correct = pt.switch(has_skills, P_NO_MISTAKE, guess)
    pm.Bernoulli("correct", p_correct, observed=responses, dims=("person", "question"))


def simulate_skills(
    people: int = 22,
    questions: int = 48,
    topics: int = 7,
    *,
    guess: float | None = None,
    unanswered: float = 0.0,
    seed: int = 0,
) -> Simulation:
    """Simulate a quiz, by default of the book's size.

    Each question's guess probability comes from the book's prior, unless `guess` fixes it.
    """
    rng = np.random.default_rng(seed)
    needed = draw_needed(questions, topics, rng)
    truth: dict[str, np.ndarray] = {"skill": rng.binomial(1, P_SKILL, (people, topics))}
    if guess is None:
        truth["guess"] = rng.beta(*GUESS_PRIOR, questions)
    p_guess = truth["guess"] if guess is None else guess
    p_correct = np.where(has_all_needed(truth["skill"], needed), P_NO_MISTAKE, p_guess)
    responses = draw_responses(p_correct, needed, rng, unanswered)
    return Simulation({"responses": responses, "needed": needed}, truth)
