"""Rate players as their games arrive, and see what that loses against rating from all at once.

Run with `python -m comparisons.streaming.ratings`.
"""

from typing import Any

import numpy as np
import pymc as pm

import pymc_mbml as mb
from models.trueskill import head_to_head_model, simulate_head_to_head

Games = dict[str, np.ndarray]
"""The arrays `first`, `second` and `first_won`."""


def some(games: Games, start: int, stop: int) -> Games:
    return {name: games[name][start:stop] for name in ("first", "second", "first_won")}


class League:
    """With `factorized`, each player has a mean and an sd of their own, as in TrueSkill."""

    def __init__(self, opening: Games, players: int, factorized: bool) -> None:
        self.model = head_to_head_model(**opening, players=players)
        self.plan = mb.plan(self.model)
        self.options: dict[str, Any] = {"method": "ep", "factorized": factorized}
        self.posterior = self.plan.infer(**self.options)

    def add(self, games: Games) -> None:
        pm.set_data(games, model=self.model)
        self.posterior = self.plan.infer(prior=self.posterior, carry=["skill"], **self.options)


def main(players: int = 20, count: int = 300) -> None:
    games = simulate_head_to_head(players, count).data
    together = League(some(games, 0, count), players, factorized=False).posterior["skill"]
    print(f"{count} games one at a time, against expectation propagation on all at once")
    for label, factorized in ("joint", False), ("factorised", True):
        league = League(some(games, 0, 1), players, factorized)
        for game in range(1, count):
            league.add(some(games, game, game + 1))
        skill = league.posterior["skill"]
        gap, ratio = (skill.mean() - together.mean()) / together.std(), skill.std() / together.std()
        print(
            f"{label}: means within {abs(gap).max():.2f} sd, "
            f"sds {ratio.min():.2f} to {ratio.max():.2f} times as large"
        )


if __name__ == "__main__":
    main()
