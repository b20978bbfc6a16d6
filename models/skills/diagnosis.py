"""Cognitive diagnosis models, which learn how common each combination of skills is."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from models.simulation import Simulation
from models.skills.design import draw_needed, draw_responses, has_all_needed, quiz_coords


def skill_profiles(topics: int) -> np.ndarray:
    """Every combination of skills, as rows of 0 and 1 in binary counting order."""
    return np.array(list(itertools.product([0, 1], repeat=topics)), dtype=int)


def dina_model(responses: pd.DataFrame, needed: pd.DataFrame) -> pm.Model:
    """DINA: a guess and a slip probability per question, and a frequency per skill profile.

    Profiles are labelled by their digits, so "101" has the first and third topics.
    """
    able = has_all_needed(skill_profiles(needed.shape[1]), needed)
    with pm.Model(coords=quiz_coords(responses, needed)) as model:
        profile = _add_profiles(needed)
        guess = pm.Beta("guess", 1, 2, dims="question")
        slip = pm.Beta("slip", 1, 4, dims="question")
        p_correct = pt.switch(pt.as_tensor(able)[profile], 1 - slip, guess)
        pm.Bernoulli("correct", p_correct, observed=responses, dims=("person", "question"))
    return model


def simulate_dina(
    people: int = 60, questions: int = 12, topics: int = 2, *, seed: int = 0
) -> Simulation:
    """Simulate an exam whose questions are all easier with the skills than without."""
    rng = np.random.default_rng(seed)
    needed = draw_needed(questions, topics, rng)
    frequency, profile = _draw_profiles(people, topics, rng)
    guess = rng.uniform(0.1, 0.35, questions)
    slip = rng.uniform(0.05, 0.2, questions)
    able = has_all_needed(skill_profiles(topics)[profile], needed)
    responses = draw_responses(np.where(able, 1 - slip, guess), needed, rng)
    return Simulation(
        {"responses": responses, "needed": needed},
        {"frequency": frequency, "profile": profile, "guess": guess, "slip": slip},
    )


def gdina_model(responses: pd.DataFrame, needed: pd.DataFrame) -> pm.Model:
    """G-DINA: a success probability for each question and each subset of the skills it needs.

    Groups are labelled by question and subset, so "Q7:10" has the first of Q7's two skills.
    """
    labels, share_held, group = _question_groups(needed)
    with pm.Model(coords=quiz_coords(responses, needed) | {"group": labels}) as model:
        profile = _add_profiles(needed)
        success = pm.Beta("success", *_success_prior(share_held), dims="group")
        p_correct = success[pt.as_tensor(group)[profile]]
        pm.Bernoulli("correct", p_correct, observed=responses, dims=("person", "question"))
    return model


def simulate_gdina(
    people: int = 60, questions: int = 12, topics: int = 2, *, seed: int = 0
) -> Simulation:
    """Simulate an exam in which having some of the needed skills helps."""
    rng = np.random.default_rng(seed)
    needed = draw_needed(questions, topics, rng)
    frequency, profile = _draw_profiles(people, topics, rng)
    _, share_held, group = _question_groups(needed)
    success = rng.beta(*_success_prior(share_held))
    return Simulation(
        {"responses": draw_responses(success[group[profile]], needed, rng), "needed": needed},
        {"frequency": frequency, "profile": profile, "success": success},
    )


def _add_profiles(needed: pd.DataFrame) -> pt.TensorVariable:
    profiles = skill_profiles(needed.shape[1])
    pm.modelcontext(None).add_coord("pattern", [_digits(row) for row in profiles])
    frequency = pm.Dirichlet("frequency", np.ones(len(profiles)), dims="pattern")
    profile = pm.Categorical("profile", frequency, dims="person")
    pm.Deterministic("skill", pt.as_tensor(profiles)[profile], dims=("person", "topic"))
    pm.Deterministic("mastery", frequency @ profiles, dims="topic")
    return profile


def _draw_profiles(
    people: int, topics: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    frequency = rng.dirichlet(np.full(2**topics, 4.0))
    return frequency, rng.choice(len(frequency), size=people, p=frequency)


def _question_groups(needed: pd.DataFrame) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Split the profiles, question by question, into the groups that it can tell apart.

    Returns each group's label, the share of the needed skills that it holds, and the group
    of every profile (rows) on every question (columns).
    """
    profiles = skill_profiles(needed.shape[1])
    labels: list[str] = []
    share_held: list[float] = []
    columns = []
    for question, needs in needed.iterrows():
        subsets, group = np.unique(profiles[:, needs.to_numpy(bool)], axis=0, return_inverse=True)
        columns.append(len(labels) + group.ravel())
        labels += [f"{question}:{_digits(subset)}" for subset in subsets]
        share_held += [subset.mean() if subset.size else 1.0 for subset in subsets]
    return labels, np.array(share_held), np.column_stack(columns)


def _success_prior(share_held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Success is likelier with more skills. Otherwise having and lacking one could swap names.
    return 2 + 6 * share_held, 8 - 6 * share_held


def _digits(skills: np.ndarray) -> str:
    return "".join(map(str, skills))
