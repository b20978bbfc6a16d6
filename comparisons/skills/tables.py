"""The results as tables, for the CSV files and the report."""

from typing import Any

import numpy as np
import pandas as pd

from comparisons.skills.fitting import Fit
from comparisons.skills.quiz import Quiz
from models.skills.diagnosis import skill_profiles

INTERVAL = {"2.5%": 0.025, "97.5%": 0.975}
JOINT_DRAWS = 2000


def tables_of(fit: Fit, quiz: Quiz) -> dict[str, pd.DataFrame]:
    """Every table that a fit gives, by name."""
    posterior, tables = fit.posterior, {"skills": fit.skills}
    if "profile" in posterior:
        # Gains and mastery rates are sums of correlated terms, so their intervals need draws.
        draws = posterior.sample(JOINT_DRAWS, var_names=["guess", "slip", "mastery"])["posterior"]
        tables["questions"] = question_table(posterior, draws, quiz.needed.index)
        tables["people"] = likeliest_profiles(posterior["profile"].probs, fit.skills)
        tables["profiles"] = profile_frequencies(posterior, quiz.needed.columns)
        tables["mastery"] = mastery_rates(posterior, draws, fit.skills)
    elif "guess" in posterior:
        tables["questions"] = pd.DataFrame(
            _interval("guess", posterior["guess"]), quiz.needed.index
        )
    return tables


def question_table(posterior: Any, draws: Any, questions: pd.Index) -> pd.DataFrame:
    """Each question's guess, slip and gain.

    The gain is what the skills add to the chance of a right answer. A question is flagged if
    the interval of its gain reaches zero.
    """
    columns = _interval("guess", posterior["guess"]) | _interval("slip", posterior["slip"])
    columns["gain"] = 1 - columns["slip"] - columns["guess"]
    columns |= _ends_of_draws("gain", 1 - draws["slip"] - draws["guess"])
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


def mastery_rates(posterior: Any, draws: Any, skills: pd.DataFrame) -> pd.DataFrame:
    """The share who have each skill: of the population that the people came from, and of them.

    The two differ where there are few people for each profile, as the prior then pulls the
    population's rate towards a half.
    """
    columns = {"population": posterior["frequency"].mean() @ skill_profiles(skills.shape[1])}
    columns |= _ends_of_draws("population", draws["mastery"]) | {"these people": skills.mean()}
    return pd.DataFrame(columns, index=skills.columns)


def _interval(name: str, marginal: Any) -> dict[str, np.ndarray]:
    ends = {f"{name} {end}": marginal.quantile(q) for end, q in INTERVAL.items()}
    return {name: marginal.mean()} | ends


def _ends_of_draws(name: str, draws: Any) -> dict[str, np.ndarray]:
    return {f"{name} {end}": np.quantile(draws, q, axis=(0, 1)) for end, q in INTERVAL.items()}


def _profile_names(topics: pd.Index) -> pd.Index:
    # A spreadsheet would read the model's own labels, such as 011, as numbers.
    held = skill_profiles(len(topics)).astype(bool)
    return pd.Index([" & ".join(topics[row]) or "(no skills)" for row in held], name="profile")
