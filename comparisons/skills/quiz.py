"""A quiz, read from a folder of CSV files or simulated."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd

from comparisons.skills.marking import mark_against_key, read_flags, read_marks, refuse_summary_rows
from comparisons.skills.sheet import QuizError, Sheet, read_sheet
from models.skills.book import simulate_skills

__all__ = ["Quiz", "QuizError", "quiz_files", "read_quiz", "simulate_quiz"]

FILE_NAMES = "responses.csv", "skills_needed.csv", "self_assessed.csv", "key.csv"


@dataclass(frozen=True, eq=False)
class Quiz:
    """Marked answers, and the skills that each question needs, in tables whose labels line up.

    Attributes:
        responses: People by questions: 1 for right, 0 for wrong and NaN for unanswered.
        needed: Questions by topics: 1 where the question needs the skill.
        blank: People by questions: true where no answer was given, however that was counted.
        known_skills: People by topics: 1 where the person has the skill, if anything says so.
        known_skills_kind: Where `known_skills` comes from.
    """

    responses: pd.DataFrame
    needed: pd.DataFrame
    blank: pd.DataFrame
    known_skills: pd.DataFrame | None = None
    known_skills_kind: Literal["true", "self-assessed"] | None = None

    @property
    def blank_count(self) -> int:
        """How many answers were left blank."""
        return int(self.blank.to_numpy().sum())

    def subsample(self, people: int, *, seed: int = 0) -> Self:
        """A random choice of people, in their original order, or this quiz if it has no more."""
        if people >= len(self.responses):
            return self
        rng = np.random.default_rng(seed)
        rows = np.sort(rng.choice(len(self.responses), people, replace=False))
        return replace(
            self,
            responses=self.responses.iloc[rows],
            blank=self.blank.iloc[rows],
            known_skills=None if self.known_skills is None else self.known_skills.iloc[rows],
        )


def simulate_quiz(
    people: int = 22,
    questions: int = 48,
    topics: int = 7,
    *,
    unanswered: float = 0.0,
    seed: int = 0,
) -> Quiz:
    """Simulate the learned-guess model, by default at the book's size, keeping the true skills."""
    simulation = simulate_skills(people, questions, topics, unanswered=unanswered, seed=seed)
    responses, needed = simulation.data["responses"], simulation.data["needed"]
    skills = pd.DataFrame(simulation.truth["skill"], index=responses.index, columns=needed.columns)
    return Quiz(responses, needed, responses.isna(), skills, "true")


def read_quiz(
    folder: str | Path,
    blank: Literal["unanswered", "wrong"] = "unanswered",
    *,
    encoding: str = "utf-8-sig",
) -> Quiz:
    """Read a quiz from a folder of CSV files, each with a header row and a column of labels.

    | file | rows | columns | cells |
    | --- | --- | --- | --- |
    | `responses.csv` | people | questions | 1, 0 or blank; with a key, the chosen option |
    | `skills_needed.csv` | questions | topics | 1 or 0 |
    | `self_assessed.csv` (optional) | people | topics | 1 or 0 |
    | `key.csv` (optional) | questions | one, of any name | the right option |

    Rows and columns are matched by label, whatever their order and letter case.

    Args:
        folder: Where the files are.
        blank: What a blank answer counts as.
        encoding: The files' encoding. The default is UTF-8, with or without a byte-order mark.

    Raises:
        QuizError: If a file is missing, cannot be read, or disagrees with another.
    """
    if blank not in ("unanswered", "wrong"):
        raise ValueError(f"blank must be 'unanswered' or 'wrong', not {blank!r}")
    folder = Path(folder)

    design = read_sheet(_require(folder, "skills_needed.csv"), "question", encoding)
    needed = read_flags(design).rename_axis(columns="topic")

    answers = read_sheet(_require(folder, "responses.csv"), "person", encoding)
    answers = answers.matched("columns", needed.index, design.path)
    refuse_summary_rows(answers)
    if key_path := _find(folder, "key.csv"):
        key = _read_key(key_path, encoding).matched("index", needed.index, design.path)
        marks = mark_against_key(answers, key)
    else:
        marks = read_marks(answers)
    if marks.isna().all(axis=None):
        raise QuizError(answers.path, "has no answers: every cell is blank")
    quiz = Quiz(marks.fillna(0.0) if blank == "wrong" else marks, needed, marks.isna())

    if assessed_path := _find(folder, "self_assessed.csv"):
        assessed = read_sheet(assessed_path, "person", encoding)
        assessed = assessed.matched("columns", needed.columns, design.path)
        assessed = assessed.matched("index", marks.index, answers.path)
        return replace(quiz, known_skills=read_flags(assessed), known_skills_kind="self-assessed")
    return quiz


def quiz_files(folder: Path) -> list[Path]:
    """The files in a folder that `read_quiz` reads."""
    return [path for name in FILE_NAMES if (path := _find(folder, name))]


def _read_key(path: Path, encoding: str) -> Sheet:
    key = read_sheet(path, "question", encoding)
    if key.cells.shape[1] != 1:
        raise QuizError(
            path,
            f"has {key.cells.shape[1] + 1} columns; it needs two: a question and its right option",
        )
    return key


def _find(folder: Path, name: str) -> Path | None:
    """The file of that name in any letter case, as on Windows and macOS."""
    try:
        found = sorted(path for path in folder.iterdir() if path.name.lower() == name)
    except OSError as error:
        raise QuizError(folder, f"cannot be opened as a folder: {error.strerror}") from None
    if len(found) > 1:
        raise QuizError(found[0], f"has the same name as {found[1].name}; remove one of them")
    return found[0] if found else None


def _require(folder: Path, name: str) -> Path:
    if path := _find(folder, name):
        return path
    raise QuizError(folder / name, "is missing")
