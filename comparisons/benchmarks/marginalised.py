"""The models with their discrete variables summed out by hand, as NUTS needs them."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

from models.crowd_labelling import _confusion_prior
from models.mixture import _expected_means
from models.skills.book import GUESS_PRIOR, P_NO_MISTAKE, P_SKILL
from models.skills.design import has_all_needed
from models.time_series import EMISSION_SD, _expected_levels, _transition_prior


def skills(responses: pd.DataFrame, needed: pd.DataFrame) -> pm.Model:
    profiles = np.array(list(product([0, 1], repeat=needed.shape[1])))
    log_prior = np.log(np.where(profiles, P_SKILL, 1 - P_SKILL)).sum(axis=1)
    able = has_all_needed(profiles, needed).T.astype(float)
    right, wrong = ((responses == mark).to_numpy(float) for mark in (1, 0))
    fixed = log_prior + (right * np.log(P_NO_MISTAKE) + wrong * np.log1p(-P_NO_MISTAKE)) @ able
    with pm.Model() as model:
        guess = pm.Beta("guess", *GUESS_PRIOR, shape=len(needed))
        guessed = (right * pt.log(guess) + wrong * pt.log1p(-guess)) @ (1 - able)
        pm.Potential("answers", pt.logsumexp(fixed + guessed, axis=1))
    return model


def crowd(item: np.ndarray, worker: np.ndarray, label: np.ndarray, classes: int) -> pm.Model:
    with pm.Model() as model:
        prevalence = pm.Dirichlet("prevalence", np.ones(classes))
        shape = worker.max() + 1, classes, classes
        confusion = pm.Dirichlet("confusion", _confusion_prior(classes), shape=shape)
        by_label = pt.log(confusion).transpose(0, 2, 1).reshape((-1, classes))
        by_item = pt.zeros((item.max() + 1, classes))[item].inc(by_label[worker * classes + label])
        pm.Potential("labels", pt.logsumexp(pt.log(prevalence) + by_item, axis=1))
    return model


def mixture(points: np.ndarray, components: int) -> pm.Model:
    with pm.Model() as model:
        weight = pm.Dirichlet("weight", np.full(components, 5.0))
        mean = pm.Normal("mean", _expected_means(components), 1)
        precision = pm.Gamma("precision", 5, 5, shape=components)
        pm.NormalMixture("value", weight, mean, tau=precision, observed=points)
    return model


def hidden_markov(readings: np.ndarray, regimes: int) -> pm.Model:
    """The forward algorithm, rescaled at each step, which is cheaper than working in logs."""

    def advance(emitted: Any, last: Any, moves: Any) -> Any:
        return (last[:, None] * moves).sum(axis=0) * emitted / last.sum()

    with pm.Model() as model:
        transition = pm.Dirichlet("transition", _transition_prior(regimes))
        level = pm.Normal("level", _expected_levels(regimes), 0.5)
        emitted = pt.exp(pm.logp(pm.Normal.dist(level, EMISSION_SD), readings[:, None]))
        first = emitted[0] / regimes
        later = pytensor.scan(advance, emitted[1:], first, transition, return_updates=False)
        pm.Potential("readings", pt.log(first.sum()) + pt.log(later.sum(axis=1)).sum())
    return model
