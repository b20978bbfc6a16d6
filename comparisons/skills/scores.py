"""How well inferred skills match the known ones."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

CALIBRATION_BINS = 5


def negative_log_probability(inferred: pd.DataFrame, known: pd.DataFrame) -> pd.Series:
    """The surprise at each topic's known skills, averaged over people."""
    of_known = inferred.where(known == 1, 1 - inferred)
    # A probability that was rounded to 1 leaves none for the opposite, which is not impossible.
    return -np.log(of_known.clip(lower=np.finfo(float).epsneg)).mean()


def roc_area(inferred: pd.DataFrame, known: pd.DataFrame) -> float:
    """The area under the ROC curve. NaN unless some skills are held and some are not."""
    if not has_both_outcomes(known):
        return np.nan
    return roc_auc_score(known.to_numpy().ravel(), inferred.to_numpy().ravel())


def has_both_outcomes(known: pd.DataFrame) -> bool:
    return len(np.unique(known)) == 2


def score_table(inferred: dict[str, pd.DataFrame], known: pd.DataFrame) -> pd.DataFrame:
    """A row for each model."""
    rows = {
        title: {
            "negative log probability": negative_log_probability(skills, known).mean(),
            "ROC area": roc_area(skills, known),
        }
        for title, skills in inferred.items()
    }
    return pd.DataFrame(rows).T


def calibration(inferred: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """In each bin of probability that is used: its mean, the share of skills held, the count."""
    pairs = pd.DataFrame(
        {"inferred": inferred.to_numpy().ravel(), "held": known.to_numpy().ravel()}
    )
    bins = pairs.groupby(
        np.minimum(pairs["inferred"] * CALIBRATION_BINS // 1, CALIBRATION_BINS - 1)
    )
    return bins.mean().assign(count=bins.size())
