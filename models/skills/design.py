"""The parts of a quiz that all the skills models and their simulators share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from pymc.exceptions import ImputationWarning


@contextmanager
def blanks_expected() -> Iterator[None]:
    """Silence what PyMC says of unanswered questions while a model is built."""
    with warnings.catch_warnings(action="ignore", category=ImputationWarning):
        warnings.filterwarnings("ignore", "invalid value encountered in cast", RuntimeWarning)
        yield


def quiz_coords(responses: pd.DataFrame, needed: pd.DataFrame) -> dict[str, pd.Index]:
    """The person, question and topic labels of a quiz."""
    if not responses.columns.equals(needed.index):
        raise ValueError("The columns of `responses` must be the rows of `needed`, in order.")
    return {"person": responses.index, "question": needed.index, "topic": needed.columns}


def has_all_needed(skill: np.ndarray, needed: pd.DataFrame) -> np.ndarray:
    """For each row of `skill` and each question, whether no needed skill is lacking."""
    return (1 - skill) @ needed.to_numpy().T == 0


def draw_needed(questions: int, topics: int, rng: np.random.Generator) -> pd.DataFrame:
    """Design a quiz in which each question needs one or two skills."""
    number = np.arange(questions)
    needed = np.zeros((questions, topics), dtype=int)
    needed[number, number % topics] = 1
    # The first two rounds test each skill alone, which keeps the skills distinguishable.
    combined = number[(number >= 2 * topics) & (rng.random(questions) < 0.7)]
    needed[combined, rng.integers(topics, size=len(combined))] = 1
    return pd.DataFrame(
        needed, index=_labels("question", "Q", questions), columns=_labels("topic", "S", topics)
    )


def draw_responses(
    p_correct: np.ndarray, needed: pd.DataFrame, rng: np.random.Generator, unanswered: float = 0.0
) -> pd.DataFrame:
    """Draw marked answers, leaving each one blank with probability `unanswered`."""
    correct = rng.binomial(1, p_correct).astype(float)
    correct[rng.random(correct.shape) < unanswered] = np.nan
    return pd.DataFrame(correct, index=_labels("person", "P", len(correct)), columns=needed.index)


def _labels(name: str, prefix: str, count: int) -> pd.Index:
    return pd.Index([f"{prefix}{number + 1}" for number in range(count)], name=name)
