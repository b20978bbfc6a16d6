"""Time one update, from `pm.set_data` to the means.

Run with `python -m comparisons.streaming.latency`.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from comparisons.streaming.candidates import Scorer
from comparisons.streaming.ratings import League, some
from models.skills.book import simulate_skills
from models.trueskill import simulate_head_to_head

Update = Callable[[int], object]

WARM_UP = 3
PLAYERS = 1653
"""As many as in the Halo 2 head-to-head games of *Model-Based Machine Learning*."""


def scoring(count: int, method: str) -> Update:
    data = simulate_skills(200 + count, unanswered=0.2).data
    scorer = Scorer(data["responses"][count:], data["needed"])
    people = [data["responses"][k : k + 1] for k in range(count)]
    return lambda k: scorer.score(people[k], method)


def rating(count: int) -> Update:
    games = simulate_head_to_head(PLAYERS, 6000 + count).data
    league = League(some(games, count, 6000 + count), PLAYERS, factorized=True)

    def update(k: int) -> np.ndarray:
        league.add(some(games, k, k + 1))
        return league.posterior["skill"].mean()

    return update


CASES: dict[str, Callable[[int], Update]] = {
    "score one candidate": partial(scoring, method="auto"),
    'score one candidate, method="ep"': partial(scoring, method="ep"),
    f"add one game to {PLAYERS:,} factorised ratings": rating,
}


def measure(updates: int = 200) -> pd.DataFrame:
    """Milliseconds of processor time for each update."""
    rows = {}
    for label, prepare in CASES.items():
        update, times = prepare(WARM_UP + updates), []
        for k in range(WARM_UP + updates):
            start = time.process_time()
            update(k)
            times.append(1000 * (time.process_time() - start))
        rows[label] = np.percentile(times[WARM_UP:], [50, 95])
    return pd.DataFrame.from_dict(rows, orient="index", columns=["median ms", "95% ms"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=200)
    print(measure(parser.parse_args().updates).round(1).to_string())
