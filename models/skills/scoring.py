"""The book's model with one row per answer, built once and reused for new candidates."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from models.skills.book import P_GUESS, P_NO_MISTAKE, P_SKILL
from models.skills.design import quiz_coords


def scoring_model(
    responses: pd.DataFrame, needed: pd.DataFrame, guess: float | np.ndarray = P_GUESS
) -> pm.Model:
    """Score candidates on a quiz whose guess probabilities are already known.

    Unanswered questions have no row. Use `set_candidates` to swap in other people.
    """
    rows = _long_form(responses)
    with pm.Model(coords=quiz_coords(responses, needed)) as model:
        person = pm.Data("person_index", rows["person_index"], dims="answer")
        question = pm.Data("question_index", rows["question_index"], dims="answer")
        mark = pm.Data("mark", rows["mark"], dims="answer")
        p_guess = pm.Data("guess", np.full(len(needed), guess), dims="question")

        skill = pm.Bernoulli("skill", P_SKILL, dims=("person", "topic"))
        has_skills = pt.all(skill[person] >= pt.as_tensor(needed.to_numpy())[question], axis=-1)
        p_correct = pt.switch(has_skills, P_NO_MISTAKE, p_guess[question])
        pm.Bernoulli("correct", p_correct, observed=mark, dims="answer")
    return model


def set_candidates(model: pm.Model, responses: pd.DataFrame) -> None:
    """Point a `scoring_model` at other people's answers to the same questions."""
    rows = _long_form(responses[list(model.coords["question"])])
    model.set_dim("person", len(responses), coord_values=responses.index)
    pm.set_data(rows, model=model)


def _long_form(responses: pd.DataFrame) -> dict[str, np.ndarray]:
    marks = responses.to_numpy(dtype=float)
    person, question = np.nonzero(~np.isnan(marks))
    return {
        "person_index": person,
        "question_index": question,
        "mark": marks[person, question].astype(int),
    }
