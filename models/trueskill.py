"""TrueSkill, from chapter 3 of *Model-Based Machine Learning*: rate players by their results.

In each game a player performs at their skill plus Gaussian noise, and the better performance
wins. The models integrate the performances out, which leaves a probit on the gap in skill.
`first` and `second` hold the player numbers on each side of each game.
"""

import numpy as np
import pymc as pm

from models.simulation import Simulation

SKILL_MEAN = 25.0
SKILL_SD = 25 / 3
PERFORMANCE_SD = 25 / 6
GAP_SD = np.sqrt(2) * PERFORMANCE_SD
DRAW_MARGIN = 2.0
DRIFT_SD = 1.5


def head_to_head_model(
    first: np.ndarray, second: np.ndarray, first_won: np.ndarray, players: int
) -> pm.Model:
    """Games between two players, held in `pm.Data` so that other games can be swapped in."""
    with pm.Model(coords={"player": range(players)}) as model:
        first_player = pm.Data("first", first, dims="game")
        second_player = pm.Data("second", second, dims="game")
        outcome = pm.Data("first_won", first_won, dims="game")
        skill = pm.Normal("skill", SKILL_MEAN, SKILL_SD, dims="player")
        gap = skill[first_player] - skill[second_player]
        pm.Bernoulli("win", pm.math.invprobit(gap / GAP_SD), observed=outcome, dims="game")
    return model


def simulate_head_to_head(players: int = 8, games: int = 60, *, seed: int = 0) -> Simulation:
    """Simulate games between random pairs."""
    rng = np.random.default_rng(seed)
    skill = rng.normal(SKILL_MEAN, SKILL_SD, players)
    first, second = _draw_line_ups(players, games, 2, rng).T
    first_won = (rng.normal(skill[first] - skill[second], GAP_SD) > 0).astype(int)
    return Simulation(
        {"first": first, "second": second, "first_won": first_won, "players": players},
        {"skill": skill},
    )


def teams_model(
    first: np.ndarray, second: np.ndarray, first_won: np.ndarray, players: int
) -> pm.Model:
    """Games between teams, one per row, whose performance is the sum of their members'."""
    gap_sd = PERFORMANCE_SD * np.sqrt(first.shape[1] + second.shape[1])
    with pm.Model(coords={"player": range(players), "game": range(len(first))}) as model:
        skill = pm.Normal("skill", SKILL_MEAN, SKILL_SD, dims="player")
        gap = skill[first].sum(axis=1) - skill[second].sum(axis=1)
        pm.Bernoulli("win", pm.math.invprobit(gap / gap_sd), observed=first_won, dims="game")
    return model


def simulate_teams(
    players: int = 10, games: int = 60, team_size: int = 2, *, seed: int = 0
) -> Simulation:
    """Simulate games between teams picked afresh each time."""
    rng = np.random.default_rng(seed)
    skill = rng.normal(SKILL_MEAN, SKILL_SD, players)
    first, second = np.hsplit(_draw_line_ups(players, games, 2 * team_size, rng), 2)
    gap = rng.normal(skill[first] - skill[second], GAP_SD).sum(axis=1)
    return Simulation(
        {"first": first, "second": second, "first_won": (gap > 0).astype(int), "players": players},
        {"skill": skill},
    )


def draws_model(
    first: np.ndarray, second: np.ndarray, outcome: np.ndarray, players: int
) -> pm.Model:
    """Close games are drawn. `outcome` is 0, 1 or 2 as the first player loses, draws or wins."""
    with pm.Model(coords={"player": range(players), "game": range(len(first))}) as model:
        skill = pm.Normal("skill", SKILL_MEAN, SKILL_SD, dims="player")
        pm.OrderedProbit(
            "outcome",
            eta=(skill[first] - skill[second]) / GAP_SD,
            cutpoints=np.array([-DRAW_MARGIN, DRAW_MARGIN]) / GAP_SD,
            compute_p=False,
            observed=outcome,
            dims="game",
        )
    return model


def simulate_draws(players: int = 8, games: int = 60, *, seed: int = 0) -> Simulation:
    """Simulate games that are drawn when the performances fall within the margin."""
    rng = np.random.default_rng(seed)
    skill = rng.normal(SKILL_MEAN, SKILL_SD, players)
    first, second = _draw_line_ups(players, games, 2, rng).T
    gap = rng.normal(skill[first] - skill[second], GAP_SD)
    outcome = np.digitize(gap, [-DRAW_MARGIN, DRAW_MARGIN])
    return Simulation(
        {"first": first, "second": second, "outcome": outcome, "players": players},
        {"skill": skill},
    )


def drift_model(
    first: np.ndarray,
    second: np.ndarray,
    first_won: np.ndarray,
    season: np.ndarray,
    players: int,
    seasons: int,
) -> pm.Model:
    """Each player's skill takes a random step between one season and the next."""
    coords = {"player": range(players), "season": range(seasons), "game": range(len(first))}
    with pm.Model(coords=coords) as model:
        skill = pm.GaussianRandomWalk(
            "skill",
            sigma=DRIFT_SD,
            init_dist=pm.Normal.dist(SKILL_MEAN, SKILL_SD),
            dims=("player", "season"),
        )
        first_player = pm.Data("first", first, dims="game")
        second_player = pm.Data("second", second, dims="game")
        played_in = pm.Data("played_in", season, dims="game")
        gap = skill[first_player, played_in] - skill[second_player, played_in]
        pm.Bernoulli("win", pm.math.invprobit(gap / GAP_SD), observed=first_won, dims="game")
    return model


def simulate_drift(
    players: int = 6, games: int = 80, seasons: int = 4, *, seed: int = 0
) -> Simulation:
    """Simulate games spread evenly over the seasons."""
    rng = np.random.default_rng(seed)
    start = rng.normal(SKILL_MEAN, SKILL_SD, (players, 1))
    skill = np.hstack([start, rng.normal(0, DRIFT_SD, (players, seasons - 1))]).cumsum(axis=1)
    first, second = _draw_line_ups(players, games, 2, rng).T
    season = np.arange(games) * seasons // games
    gap = rng.normal(skill[first, season] - skill[second, season], GAP_SD)
    data = {"first": first, "second": second, "first_won": (gap > 0).astype(int), "season": season}
    return Simulation(data | {"players": players, "seasons": seasons}, {"skill": skill})


def _draw_line_ups(players: int, games: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Pick `size` different players for each game."""
    return np.array([rng.choice(players, size, replace=False) for _ in range(games)])
