"""Chains in time: a linear-Gaussian state-space model and a hidden Markov model."""

import numpy as np
import pymc as pm

from models.simulation import Simulation

VELOCITY_STEP_SD = 0.1
POSITION_STEP_SD = 0.2
READING_SD = 1.0
EMISSION_SD = 0.8


def state_space_model(readings: np.ndarray) -> pm.Model:
    """Track an object whose velocity wanders, from noisy readings of its position."""
    with pm.Model(coords={"time": range(len(readings))}) as model:
        velocity = pm.GaussianRandomWalk(
            "velocity", sigma=VELOCITY_STEP_SD, init_dist=pm.Normal.dist(0, 1), dims="time"
        )
        start = pm.Normal("start", 0, 5)
        jolt = pm.Normal("jolt", 0, POSITION_STEP_SD, dims="time")
        position = pm.Deterministic("position", start + (velocity + jolt).cumsum(), dims="time")
        pm.Normal("reading", position, READING_SD, observed=readings, dims="time")
    return model


def simulate_state_space(steps: int = 40, *, seed: int = 0) -> Simulation:
    """Simulate from the prior of `state_space_model`."""
    rng = np.random.default_rng(seed)
    velocity = np.r_[rng.normal(), rng.normal(0, VELOCITY_STEP_SD, steps - 1)].cumsum()
    start = rng.normal(0, 5)
    jolt = rng.normal(0, POSITION_STEP_SD, steps)
    position = start + (velocity + jolt).cumsum()
    return Simulation(
        {"readings": rng.normal(position, READING_SD)},
        {"velocity": velocity, "start": start, "jolt": jolt, "position": position},
    )


def hidden_markov_model(readings: np.ndarray, regimes: int) -> pm.Model:
    """Learn the transitions between regimes, and the level that each one emits."""
    coords = {
        "time": range(len(readings)),
        "regime": range(regimes),
        "next_regime": range(regimes),
    }
    with pm.Model(coords=coords) as model:
        transition = pm.Dirichlet(
            "transition", _transition_prior(regimes), dims=("regime", "next_regime")
        )
        level = pm.Normal("level", _expected_levels(regimes), 0.5, dims="regime")
        state = pm.Categorical("state", np.full(regimes, 1 / regimes), dims="time")
        # The factor `regimes` cancels the uniform prior on every state but the first.
        pm.Potential("chain", pm.math.log(regimes * transition[state[:-1], state[1:]]))
        pm.Normal("reading", level[state], EMISSION_SD, observed=readings, dims="time")
    return model


def simulate_hidden_markov(steps: int = 80, regimes: int = 2, *, seed: int = 0) -> Simulation:
    """Simulate from the prior of `hidden_markov_model`."""
    rng = np.random.default_rng(seed)
    transition = np.array([rng.dirichlet(row) for row in _transition_prior(regimes)])
    level = rng.normal(_expected_levels(regimes), 0.5)
    state = np.full(steps, rng.integers(regimes))
    for time in range(1, steps):
        state[time] = rng.choice(regimes, p=transition[state[time - 1]])
    return Simulation(
        {"readings": rng.normal(level[state], EMISSION_SD), "regimes": regimes},
        {"transition": transition, "level": level, "state": state},
    )


def _transition_prior(regimes: int) -> np.ndarray:
    return 2 + 8 * np.eye(regimes)


def _expected_levels(regimes: int) -> np.ndarray:
    # Far enough apart, for their prior sd, that the regimes cannot swap names.
    return 3.0 * np.arange(regimes)
