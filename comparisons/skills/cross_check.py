"""Check message passing against PyMC's own samplers, on a quiz small enough for them."""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import pandas as pd

import pymc_mbml as mb
from comparisons.skills.fitting import Candidate
from comparisons.skills.quiz import Quiz
from comparisons.verdicts import compare_until_judged

DRAWS = 500
BOOK_ALGORITHM = "book's EP"
ROWS_PER_VARIABLE = 5
FEWEST_PEOPLE = 12
MOST_WORK = 200_000
"""Discrete unknowns times answers: PyMC's Gibbs step reads every answer for each unknown."""


@dataclass(frozen=True, eq=False)
class CrossCheck:
    """What was compared, in words, and the report of `mb.compare`."""

    scope: str
    report: Any

    @property
    def caption(self) -> str:
        return (
            f"For each variable, up to {ROWS_PER_VARIABLE} rows in which mb.infer is furthest from "
            f"PyMC; z is that distance in Monte Carlo standard errors. The {BOOK_ALGORITHM} is "
            'method="ep", factorized=True: an unchecked approximation, with no say in the verdict.'
        )

    def flat_table(self) -> pd.DataFrame:
        """The whole table under one header row."""
        table = self.report.table
        return table.set_axis(table.columns.map(" ".join), axis=1).rename_axis("quantity")

    def brief_table(self) -> pd.DataFrame:
        table = self.report.table
        table = table.loc[:, table.columns.get_level_values(1).isin(["mean", "sd"])].join(
            table[[("pm.sample", "ess_bulk"), ("pm.sample", "r_hat")]]
        )
        z = self.report.table["mb.infer", "z"]
        table.insert(2, ("mb.infer", "z"), z)
        variable = table.index.str.partition("[").get_level_values(0)
        rank = z.abs().groupby(variable).rank(method="first", ascending=False)
        return table[rank <= ROWS_PER_VARIABLE]


def affordable_part(quiz: Quiz, seed: int) -> Quiz:
    """The quiz, or as many of its people as PyMC can sample in about a minute."""
    questions, topics = quiz.needed.shape
    unknowns = topics + quiz.responses.isna().sum(axis=1).mean()
    people = isqrt(int(MOST_WORK / (unknowns * questions)))
    return quiz.subsample(max(people, FEWEST_PEOPLE), seed=seed)


def scope_of(candidate: Candidate, quiz: Quiz, part: Quiz, seed: int) -> str:
    people, taken = len(quiz.responses), len(part.responses)
    who = (
        "the whole quiz"
        if taken == people
        else f"a subsample of {taken} of the {people:,} people (seed {seed}), since PyMC is slow"
    )
    return f"Both engines fit the {candidate.title} model to {who}."


def compare(candidate: Candidate, quiz: Quiz, seed: int, method: str, *, progressbar: bool) -> Any:
    model = candidate.model(quiz)
    return compare_until_judged(
        model,
        DRAWS,
        posterior=None if method == "auto" else mb.infer(model, method=method, random_seed=seed),
        var_names=list(candidate.checked),
        others={BOOK_ALGORITHM: mb.infer(model, method="ep", factorized=True, random_seed=seed)},
        random_seed=seed,
        progressbar=progressbar,
    )
