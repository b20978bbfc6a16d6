"""The results as tables, for the CSV files and the report."""

from typing import Any

import numpy as np
import pandas as pd

from comparisons.skills.fitting import Fit
from comparisons.skills.quiz import Quiz
from models.skills.diagnosis import skill_profiles

INTERVAL = {"2.5%": 0.025, "97.5%": 0.975}
GAIN_DRAWS = 2000


def tables_of(fit: Fit, quiz: Quiz) -> dict[str, pd.DataFrame]:
    """Every table that a fit gives, by name."""
    posterior, tables = fit.posterior, {"skills": fit.skills}
    if "guess" in posterior:
        tables["questions"] = question_table(posterior, quiz.needed.index)
    if "profile" in posterior:
        tables["people"] = likeliest_profiles(posterior["profile"].probs, fit.skills)
        tables["profiles"] = profile_frequencies(posterior, quiz.needed.columns)
        tables["mastery"] = mastery_rates(posterior, fit.skills)
    return tables


def question_table(posterior: Any, questions: pd.Index) -> pd.DataFrame:
    """Each question's guess probability and, where it was learned, its slip and gain.

    The gain is what the skills add to the chance of a right answer. A question is flagged if
    the interval of its gain reaches zero.
    """
    columns = _interval("guess", posterior["guess"])
    if "slip" in posterior:
        # Guess and slip are correlated, so their marginals do not give the gain's interval.
        draws = posterior.sample(GAIN_DRAWS, var_names=["guess", "slip"])["posterior"]
        gains = (1 - draws["slip"] - draws["guess"]).to_numpy()[0]
        columns |= _interval("slip", posterior["slip"])
        columns["gain"] = 1 - columns["slip"] - columns["guess"]
        columns |= {f"gain {end}": np.quantile(gains, q, axis=0) for end, q in INTERVAL.items()}
        columns["flag"] = np.where(columns["gain 2.5%"] > 0, "", "may be no easier with the skills")
    return pd.DataFrame(columns, index=questions)


def likeliest_profiles(probabilities: np.ndarray, skills: pd.DataFrame) -> pd.DataFrame:
    """Each person's likeliest set of skills, from the probabilities of people by profiles."""
    names = _profile_names(skills.columns)
    columns = {
        "likeliest profile": names[probabilities.argmax(axis=1)],
        "probability": probabilities.max(axis=1),
    }
    return pd.DataFrame(columns, index=skills.index)


def profile_frequencies(posterior: Any, topics: pd.Index) -> pd.DataFrame:
    """How common each set of skills is, commonest first."""
    table = pd.DataFrame(_interval("frequency", posterior["frequency"]), _profile_names(topics))
    return table.sort_values("frequency", ascending=False, kind="stable")


def mastery_rates(posterior: Any, skills: pd.DataFrame) -> pd.DataFrame:
    """The share who have each skill: of the population that the people came from, and of them.

    The two differ where there are few people for each profile, as the prior then pulls the
    population's rate towards a half.
    """
    columns = _interval("population", posterior["mastery"]) | {"these people": skills.mean()}
    return pd.DataFrame(columns, index=skills.columns)


def _interval(name: str, marginal: Any) -> dict[str, np.ndarray]:
    ends = {f"{name} {end}": marginal.quantile(q) for end, q in INTERVAL.items()}
    return {name: marginal.mean()} | ends


def _profile_names(topics: pd.Index) -> pd.Index:
    # A spreadsheet would read the model's own labels, such as 011, as numbers.
    held = skill_profiles(len(topics)).astype(bool)
    return pd.Index([" & ".join(topics[row]) or "(no skills)" for row in held], name="profile")
