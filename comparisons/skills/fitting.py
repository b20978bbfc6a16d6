"""Fit a skills model to a quiz, and read the results off its posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import pymc as pm

import pymc_mbml as mb
from comparisons.skills.quiz import Quiz
from models.skills import book, diagnosis


@dataclass(frozen=True)
class Candidate:
    """A model to fit. `checked` names the variables that the cross-check compares."""

    title: str
    build: Callable[[pd.DataFrame, pd.DataFrame], pm.Model]
    checked: tuple[str, ...]

    @property
    def file_prefix(self) -> str:
        return self.title.lower().replace(" ", "_")

    def model(self, quiz: Quiz) -> pm.Model:
        return self.build(quiz.responses, quiz.needed)


FIXED_GUESS = Candidate("Fixed guess", book.fixed_guess_model, ("skill",))
LEARNED_GUESS = Candidate(
    "Learned guess", partial(book.learned_guess_model, record_has_skills=True), ("skill", "guess")
)
DINA = Candidate("DINA", diagnosis.dina_model, ("skill", "guess", "slip", "mastery"))

# The last model of a study is the one that is drawn and cross-checked.
STUDIES = {"book": (FIXED_GUESS, LEARNED_GUESS), "dina": (DINA,)}


@dataclass(frozen=True, eq=False)
class Fit:
    """A model's posterior, and from it the probability of each skill, as people by topics."""

    candidate: Candidate
    posterior: Any
    skills: pd.DataFrame

    @property
    def title(self) -> str:
        return self.candidate.title


def fit(candidate: Candidate, quiz: Quiz, seed: int, method: str = "auto") -> Fit:
    posterior = mb.infer(candidate.model(quiz), method=method, random_seed=seed)
    topics = quiz.needed.columns
    if "profile" in posterior:
        # There `skill` is a Deterministic, whose draws would round small probabilities to zero.
        skills = (posterior["profile"].probs @ diagnosis.skill_profiles(len(topics))).clip(0, 1)
    else:
        skills = posterior["skill"].mean()
    return Fit(candidate, posterior, pd.DataFrame(skills, quiz.responses.index, topics))
