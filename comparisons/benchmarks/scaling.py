"""How each call's time and memory grow from n rows to 10n, on several spellings of the models.

Run with `python -m comparisons.benchmarks.scaling [CASE ...]`. Times are processor seconds, after
the same calls on a smaller model. Memory is the process's peak so far, imports included.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

import pymc_mbml as mb
from comparisons.benchmarks.isolation import in_fresh_process
from models import crowd_labelling, mixture, regression, time_series, trueskill
from models.skills import book
from models.skills.design import blanks_expected

DRAWS, CHAINS = 100, 2
GROWTH = 10


def skills(people: int, unanswered: float = 0.0) -> pm.Model:
    with blanks_expected():
        return book.learned_guess_model(**book.simulate_skills(people, unanswered=unanswered).data)


def skills_in_long_format(people: int) -> pm.Model:
    """A row for each answer, in no order, with one answer in ten left out."""
    quiz = book.simulate_skills(people, unanswered=0.1).data
    responses, needed = quiz["responses"].to_numpy(), quiz["needed"].to_numpy()
    person, question = np.random.default_rng(0).permutation(np.argwhere(~np.isnan(responses))).T
    with pm.Model() as model:
        guess = pm.Beta("guess", *book.GUESS_PRIOR, shape=len(needed))
        skill = pm.Bernoulli("skill", book.P_SKILL, shape=(people, needed.shape[1]))
        able = (skill[person] >= needed[question]).all(axis=1)
        chance = pm.math.switch(able, book.P_NO_MISTAKE, guess[question])
        pm.Bernoulli("correct", chance, observed=responses[person, question])
    return model


def walk(steps: int, missing: float = 0.0) -> pm.Model:
    rng = np.random.default_rng(0)
    readings = rng.normal(rng.normal(size=steps).cumsum())
    readings[rng.random(steps) < missing] = np.nan
    with pm.Model() as model, blanks_expected():
        level = pm.GaussianRandomWalk("level", init_dist=pm.Normal.dist(), shape=steps)
        pm.Normal("reading", level, observed=readings)
    return model


def walk_in_a_loop(steps: int) -> pm.Model:
    rng, level = np.random.default_rng(0), 0.0
    with pm.Model() as model:
        for step, reading in enumerate(rng.normal(rng.normal(size=steps).cumsum())):
            level = pm.Normal(f"level_{step}", level)
            pm.Normal(f"reading_{step}", level, observed=reading)
    return model


def rates_in_a_loop(count: int) -> pm.Model:
    with pm.Model() as model:
        for number, hits in enumerate(np.random.default_rng(0).binomial(20, 0.3, count)):
            pm.Binomial(f"hits_{number}", 20, pm.Beta(f"rate_{number}", 1, 1), observed=hits)
    return model


def ratings(games: int) -> pm.Model:
    return trueskill.head_to_head_model(**trueskill.simulate_head_to_head(games // 10, games).data)


def crowd(items: int) -> pm.Model:
    data = crowd_labelling.simulate_crowd_labelling(items, workers=21).data
    return crowd_labelling.crowd_labelling_model(**data)


def gaussian_mixture(points: int) -> pm.Model:
    return mixture.gaussian_mixture_model(**mixture.simulate_gaussian_mixture(points, 3).data)


def hidden_markov(steps: int) -> pm.Model:
    return time_series.hidden_markov_model(**time_series.simulate_hidden_markov(steps, 3).data)


def hierarchical(rows: int) -> pm.Model:
    return regression.hierarchical_model(
        **regression.simulate_hierarchical(rows, 5, rows // 20).data
    )


def probit(rows: int) -> pm.Model:
    return regression.probit_model(**regression.simulate_probit(rows, 10).data)


@dataclass(frozen=True)
class Case:
    build: Callable[[int], pm.Model]
    size: int
    variable: str
    """The one whose quantiles are asked for, and of which a Deterministic is made."""


CASES = {
    "skills": Case(skills, 1000, "guess"),
    "skills-long": Case(skills_in_long_format, 300, "guess"),
    "skills-missing": Case(partial(skills, unanswered=0.1), 300, "guess"),
    "walk": Case(walk, 10_000, "level"),
    "walk-missing": Case(partial(walk, missing=0.1), 10_000, "level"),
    "walk-loop": Case(walk_in_a_loop, 100, "level_0"),
    "rates-loop": Case(rates_in_a_loop, 100, "rate_0"),
    "ratings": Case(ratings, 1000, "skill"),
    "crowd": Case(crowd, 1000, "confusion"),
    "mixture": Case(gaussian_mixture, 3000, "mean"),
    "hmm": Case(hidden_markov, 3000, "level"),
    "hierarchical": Case(hierarchical, 2000, "offset"),
    "probit": Case(probit, 2000, "weight"),
}


def calls(case: Case, size: int) -> dict[str, Callable[[], Any]]:
    """In the order in which to make them, since some read the result of `infer`."""
    with case.build(size) as model:
        pm.Deterministic("derived", pm.math.tanh(model[case.variable]))
    latest: dict[str, Any] = {}
    options = {"chains": CHAINS, "model": model, "random_seed": 0, "progressbar": False}
    options |= {"cores": 1, "compute_convergence_checks": False}
    return {
        "plan": lambda: repr(mb.plan(model)),
        "infer": lambda: latest.update(posterior=mb.infer(model)),
        "posterior.sample": lambda: latest["posterior"].sample(DRAWS),
        "sample": lambda: mb.sample(DRAWS, **options),
        "step": lambda: pm.sample(
            DRAWS, tune=DRAWS, step=mb.MessagePassing(model=model), **options
        ),
        "quantile": lambda: latest["posterior"][case.variable].quantile([0.05, 0.95]),
        "Deterministic": lambda: latest["posterior"]["derived"].mean(),
        "summary": lambda: latest["posterior"].summary(),
    }


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def timings(name: str, size: int, wanted: list[str]) -> Iterator[tuple[str, float, float]]:
    """Each call, with its seconds and the peak memory after it."""
    case = CASES[name]
    for warming, rows in (True, case.size // GROWTH), (False, size):
        for label, call in calls(case, rows).items():
            if label == "infer" or label in wanted:
                start = time.process_time()
                call()
                if not warming:
                    yield label, time.process_time() - start, peak_megabytes()


def measure(name: str, scale: float, wanted: list[str], limit: float) -> str:
    small = round(CASES[name].size * scale)
    tables, notes = [], []
    for size in small, GROWTH * small:
        rows, failure = in_fresh_process(partial(timings, name, size, wanted), limit)
        columns = ["call", f"s at {size:,}", f"MB at {size:,}"]
        tables.append(pd.DataFrame(rows, columns=columns).set_index("call").astype(float))
        notes += [f"At {size:,} it {failure}"] if failure else []
    table = pd.concat(tables, axis=1).rename_axis(name)
    table["time grew by"] = table.iloc[:, 2] / table.iloc[:, 0]
    digits = dict(zip(table.columns, [3, 0, 3, 0, 1], strict=True))
    return "\n".join([table.round(digits).reset_index().to_string(index=False), *notes])


def main() -> None:
    labels = list(calls(CASES["walk"], 2))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--calls", nargs="+", choices=labels, default=labels)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every n")
    parser.add_argument("--limit", type=float, default=120, help="seconds for each process")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"no case is called {unknown[0]}. Choose from {', '.join(CASES)}.")
    for name in options.cases or CASES:
        print(measure(name, options.scale, options.calls, options.limit), end="\n\n", flush=True)


if __name__ == "__main__":
    # Under its own name, so that the other process can unpickle its functions.
    from comparisons.benchmarks import scaling

    scaling.main()
