"""The extensions that section 2.6 of the book proposes. Each relaxes one assumption."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import ndtr

from models.simulation import Simulation
from models.skills.book import GUESS_PRIOR, P_GUESS, P_NO_MISTAKE, P_SKILL
from models.skills.design import draw_needed, draw_responses, has_all_needed, quiz_coords

MISTAKE_PRIOR = (1.5, 13.5)
# Novices, then experts. Priors that differ say which level is which.
MASTERY_ALPHA = np.array([[3.0], [9.0]])
MASTERY_BETA = np.array([[9.0], [3.0]])


def learned_mistakes_model(responses: pd.DataFrame, needed: pd.DataFrame) -> pm.Model:
    """Each question has its own chance of tripping up someone who has the skills."""
    with pm.Model(coords=quiz_coords(responses, needed)) as model:
        skill = pm.Bernoulli("skill", P_SKILL, dims=("person", "topic"))
        guess = pm.Beta("guess", *GUESS_PRIOR, dims="question")
        mistake = pm.Beta("mistake", *MISTAKE_PRIOR, dims="question")
        has_skills = pm.Deterministic(
            "has_skills",
            pt.all(skill[:, None, :] >= needed.to_numpy(), axis=-1),
            dims=("person", "question"),
        )
        p_correct = has_skills * (1 - mistake) + (1 - has_skills) * guess
        pm.Bernoulli("correct", p_correct, observed=responses, dims=("person", "question"))
    return model


def simulate_learned_mistakes(
    people: int = 30, questions: int = 12, topics: int = 3, *, seed: int = 0
) -> Simulation:
    """Simulate from the prior of `learned_mistakes_model`."""
    rng = np.random.default_rng(seed)
    needed = draw_needed(questions, topics, rng)
    skill = rng.binomial(1, P_SKILL, (people, topics))
    guess = rng.beta(*GUESS_PRIOR, questions)
    mistake = rng.beta(*MISTAKE_PRIOR, questions)
    responses = draw_responses(
        np.where(has_all_needed(skill, needed), 1 - mistake, guess), needed, rng
    )
    return Simulation(
        {"responses": responses, "needed": needed},
        {"skill": skill, "guess": guess, "mistake": mistake},
    )


def nida_model(responses: pd.DataFrame, needed: pd.DataFrame) -> pm.Model:
    """Guesses and mistakes happen per skill, and every needed skill must come off (NIDA)."""
    with pm.Model(coords=quiz_coords(responses, needed)) as model:
        skill = pm.Bernoulli("skill", P_SKILL, dims=("person", "topic"))
        guess = pm.Beta("guess", *GUESS_PRIOR, dims="topic")
        mistake = pm.Beta("mistake", *MISTAKE_PRIOR, dims="topic")
        p_applied = pt.switch(skill, 1 - mistake, guess)
        p_correct = pt.prod(p_applied[:, None, :] ** needed.to_numpy(), axis=-1)
        pm.Bernoulli("correct", p_correct, observed=responses, dims=("person", "question"))
    return model


def simulate_nida(
    people: int = 30, questions: int = 12, topics: int = 3, *, seed: int = 0
) -> Simulation:
    """Simulate from the prior of `nida_model`."""
    rng = np.random.default_rng(seed)
    needed = draw_needed(questions, topics, rng)
    skill = rng.binomial(1, P_SKILL, (people, topics))
    guess = rng.beta(*GUESS_PRIOR, topics)
    mistake = rng.beta(*MISTAKE_PRIOR, topics)
    p_correct = np.exp(np.log(np.where(skill, 1 - mistake, guess)) @ needed.to_numpy().T)
    return Simulation(
        {"responses": draw_responses(p_correct, needed, rng), "needed": needed},
        {"skill": skill, "guess": guess, "mistake": mistake},
    )


def correlated_skills_model(responses: pd.DataFrame, needed: pd.DataFrame) -> pm.Model:
    """Skills go together, because each person is a novice or an expert across all topics."""
    coords = quiz_coords(responses, needed) | {"level": ["novice", "expert"]}
    with pm.Model(coords=coords) as model:
        expert_share = pm.Beta("expert_share", 4, 4)
        mastery = pm.Beta("mastery", MASTERY_ALPHA, MASTERY_BETA, dims=("level", "topic"))
        is_expert = pm.Bernoulli("is_expert", expert_share, dims="person")
        skill = pm.Bernoulli("skill", mastery[is_expert], dims=("person", "topic"))
        has_skills = pt.all(skill[:, None, :] >= needed.to_numpy(), axis=-1)
        p_correct = pt.switch(has_skills, P_NO_MISTAKE, P_GUESS)
        pm.Bernoulli("correct", p_correct, observed=responses, dims=("person", "question"))
    return model


def simulate_correlated_skills(
    people: int = 30, questions: int = 12, topics: int = 3, *, seed: int = 0
) -> Simulation:
    """Simulate from the prior of `correlated_skills_model`."""
    rng = np.random.default_rng(seed)
    needed = draw_needed(questions, topics, rng)
    expert_share = rng.beta(4, 4)
    mastery = rng.beta(MASTERY_ALPHA, MASTERY_BETA, (2, topics))
    is_expert = rng.binomial(1, expert_share, people)
    skill = rng.binomial(1, mastery[is_expert])
    p_correct = np.where(has_all_needed(skill, needed), P_NO_MISTAKE, P_GUESS)
    return Simulation(
        {"responses": draw_responses(p_correct, needed, rng), "needed": needed},
        {"expert_share": expert_share, "mastery": mastery, "is_expert": is_expert, "skill": skill},
    )


def continuous_skills_model(responses: pd.DataFrame, needed: pd.DataFrame) -> pm.Model:
    """Skills come in degrees, and those that a question needs are set against its difficulty."""
    with pm.Model(coords=quiz_coords(responses, needed)) as model:
        skill = pm.Normal("skill", 0, 1, dims=("person", "topic"))
        difficulty = pm.Normal("difficulty", 0, 1, dims="question")
        p_correct = pm.math.invprobit(skill @ needed.to_numpy(dtype=float).T - difficulty)
        pm.Bernoulli("correct", p_correct, observed=responses, dims=("person", "question"))
    return model


def simulate_continuous_skills(
    people: int = 20, questions: int = 12, topics: int = 2, *, seed: int = 0
) -> Simulation:
    """Simulate from the prior of `continuous_skills_model`."""
    rng = np.random.default_rng(seed)
    needed = draw_needed(questions, topics, rng)
    skill = rng.normal(size=(people, topics))
    difficulty = rng.normal(size=questions)
    responses = draw_responses(ndtr(skill @ needed.to_numpy().T - difficulty), needed, rng)
    return Simulation(
        {"responses": responses, "needed": needed}, {"skill": skill, "difficulty": difficulty}
    )
