"""Geweke's test of each kind of move.

Each walker holds variables and data from their joint distribution. Sweeping the variables and
simulating new data, in turn, must keep that distribution. The walkers are independent, so they can
be compared with fresh draws from the joint by ordinary two-sample tests.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_mbml as mb
from pymc_mbml.algorithms.chain import (
    coordinates,
    elementwise,
    flips,
    gibbs,
    hamiltonian,
    learning,
    marginal,
    relabelling,
)
from pymc_mbml.algorithms.chain.kernel import Kernel
from pymc_mbml.algorithms.chain.proposal import Proposal
from pymc_mbml.algorithms.chain.walkers import Walkers
from pymc_mbml.algorithms.collapse import collapse_around
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.blocks.gaussian import Belief
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.solvers import conjugate

WALKERS, ROUNDS = 6000, 10


@dataclass
class Case:
    """The data "y" are a known function of the variables, plus Normal or logistic noise."""

    move: type
    declare: Callable
    prior: Callable
    signal: Callable
    sabotage: Callable
    logistic: bool = False
    moves: Callable | None = None  # for a move that the kernel takes up only later, if at all


def altered(owner, name, change):
    """A sabotage that passes the result of a method through `change`."""

    def sabotage(monkeypatch):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: change(original(*given, **named)))

    return sabotage


def lenient(module):
    def sabotage(monkeypatch):
        original = module.accepts
        monkeypatch.setattr(module, "accepts", lambda ratio, rng: original(ratio / 4, rng))

    return sabotage


def without_determinant(monkeypatch):
    monkeypatch.setattr(Belief, "log_normaliser", property(lambda _: 0.0))


def relaxed(structure):
    moves = Kernel(structure).moves
    for move in moves:
        move.relaxation = 0.8
    return moves


def relabelling_alone(structure):
    collapse = collapse_around(structure, 0, False, whole=True)
    return [relabelling.Relabel(collapse, [gibbs.GaussianDraw(structure.gaussian)], 3)]


def chosen_levels(values):
    return sum((values["z"] - k) ** 2 * values["x"][..., [k]] for k in range(3)) / 3


def scale_and_effects():
    return {"x": pm.Normal("x", 0, pm.HalfNormal("s", 2), shape=3)}


def draw_scale_and_effects(rng, n):
    s = abs(rng.normal(0, 2, (n, 1)))
    return {"s": s, "x": rng.normal(0, s, (n, 3))}


def draw_gated_rates(rng, n):
    p = rng.beta(2, 3, (n, 1))
    return {"p": p, "z": 1 * (rng.random((n, 3)) < p)}


def gated_effects():
    return {"z": pm.Bernoulli("z", 0.3, shape=3), "x": pm.Normal("x", 1, 2, shape=3)}


def draw_gated_effects(rng, n):
    return {"z": rng.binomial(1, 0.3, (n, 3)), "x": rng.normal(1, 2, (n, 3))}


def neighbours(x):
    return x + x[..., [1, 2, 0]]


CASES = {
    "discrete": Case(
        gibbs.DiscreteDraw,
        lambda: {"z": pm.Categorical("z", [0.2, 0.5, 0.3], shape=3)},
        lambda rng, n: {"z": rng.choice(3, (n, 3), p=[0.2, 0.5, 0.3])},
        lambda v: neighbours(v["z"]),
        altered(Structure, "tables", lambda tables: [0.7 * table for table in tables]),
    ),
    "conjugate": Case(
        gibbs.ConjugateDraw,
        lambda: {"z": pm.Bernoulli("z", pm.Beta("p", 2, 3), shape=3)},
        draw_gated_rates,
        lambda v: 2 * v["z"],
        altered(ConjugateBlock, "parameters", lambda parameters: parameters + 1),
    ),
    "Gaussian": Case(
        gibbs.GaussianDraw,
        lambda: {"x": pm.Normal("x", 1, 2, shape=3)},
        lambda rng, n: {"x": rng.normal(1, 2, (n, 3))},
        lambda v: neighbours(v["x"]),
        altered(Belief, "draw", lambda draws: 0.97 * draws),
    ),
    "relaxed conjugate": Case(
        gibbs.ConjugateDraw,
        lambda: {"z": pm.Bernoulli("z", pm.Beta("p", 2, 3), shape=3)},
        draw_gated_rates,
        lambda v: 2 * v["z"],
        altered(conjugate, "log_gamma_draws", lambda logs: logs - 2),
        moves=relaxed,
    ),
    "relaxed Gaussian": Case(
        gibbs.GaussianDraw,
        lambda: {"x": pm.Normal("x", 1, 2, shape=3)},
        lambda rng, n: {"x": rng.normal(1, 2, (n, 3))},
        lambda v: neighbours(v["x"]),
        altered(Belief, "draw", lambda draws: 0.9 * draws),
        moves=relaxed,
    ),
    "guided Hamiltonian": Case(
        hamiltonian.GuidedHamiltonian,
        lambda: {"x": pm.Normal("x", 1, 2, shape=3)},
        lambda rng, n: {"x": rng.normal(1, 2, (n, 3))},
        lambda v: neighbours(v["x"]),
        altered(hamiltonian.Hamiltonian, "density", lambda pair: (0.8 * pair[0], 0.8 * pair[1])),
        logistic=True,
    ),
    "learning Hamiltonian": Case(
        learning.LearningHamiltonian,
        lambda: {
            "r": pm.Weibull("r", 2, 1, shape=3),
            "u": pm.Uniform("u", -1, 2, shape=3),
            "w": pm.Dirichlet("w", [1, 2, 3]),
            "p": pm.Beta("p", 2, 1, shape=3),
        },
        lambda rng, n: {
            "r": rng.weibull(2, (n, 3)),
            "u": rng.uniform(-1, 2, (n, 3)),
            "w": rng.dirichlet([1, 2, 3], n),
            "p": rng.beta(2, 1, (n, 3)),
        },
        lambda v: v["r"] * v["u"] + 3 * v["w"] - v["p"],
        altered(coordinates.Coordinates, "write", np.zeros_like),
    ),
    "marginal Metropolis": Case(
        marginal.MarginalMetropolis,
        scale_and_effects,
        draw_scale_and_effects,
        lambda v: neighbours(v["x"]),
        altered(Proposal, "log_density", np.zeros_like),
    ),
    "marginal Metropolis with sites": Case(
        marginal.MarginalMetropolis,
        lambda: {"x": pm.Normal("x", 0, pm.HalfNormal("s", 2), shape=9)},
        lambda rng, n: {"s": (s := abs(rng.normal(0, 2, (n, 1)))), "x": rng.normal(0, s, (n, 9))},
        lambda v: v["x"],
        without_determinant,
        logistic=True,
    ),
    "elementwise Metropolis": Case(
        elementwise.ElementMetropolis,
        lambda: {"k": pm.Poisson("k", 4, shape=3), "u": pm.Laplace("u", 0, 1, shape=3)},
        lambda rng, n: {"k": rng.poisson(4, (n, 3)), "u": rng.laplace(0, 1, (n, 3))},
        lambda v: neighbours(v["k"]) + 2 * (v["u"] > 0.5),
        lenient(elementwise),
    ),
    "flips": Case(
        flips.FlipMetropolis,
        gated_effects,
        draw_gated_effects,
        lambda v: neighbours(v["z"] * v["x"]),
        lenient(flips),
    ),
    "flips with sites": Case(
        flips.FlipMetropolis,
        gated_effects,
        draw_gated_effects,
        lambda v: v["z"] * v["x"],
        lenient(flips),
        logistic=True,
    ),
    "relabelling": Case(
        relabelling.Relabel,
        lambda: {
            "z": pm.Categorical("z", [0.2, 0.5, 0.3], shape=3),
            "x": pm.Normal("x", [-1, 0, 2], 1),
        },
        lambda rng, n: {
            "z": rng.choice(3, (n, 3), p=[0.2, 0.5, 0.3]),
            "x": rng.normal([-1, 0, 2], 1, (n, 3)),
        },
        chosen_levels,
        lenient(relabelling),
        moves=relabelling_alone,
    ),
    "summed Hamiltonian": Case(
        learning.SummedHamiltonian,
        gated_effects,
        draw_gated_effects,
        lambda v: neighbours(v["z"] * v["x"]),
        altered(learning.SummedHamiltonian, "terms", lambda terms: (2 * terms[0], *terms[1:])),
        moves=lambda structure: [
            learning.SummedHamiltonian(structure),
            gibbs.DiscreteDraw(structure),
        ],
    ),
}


def smallest_p_value(case, monkeypatch=None):
    """Bonferroni-corrected. With `monkeypatch`, the move is sabotaged after tuning."""
    signal = pt.as_tensor(case.signal(case.declare()))
    (pm.Logistic if case.logistic else pm.Normal)("y", signal, 1)
    structure = mb.plan().analysis(frozenset({"y"}))[1]
    graph, kernel, rng = structure.graph, Kernel(structure), np.random.default_rng(0)
    if case.moves:
        kernel.moves = case.moves(structure)
    assert any(isinstance(move, case.move) for move in kernel.moves)

    def with_data(values):
        signal = case.signal(values)
        return values | {"y": (rng.logistic if case.logistic else rng.normal)(signal, 1)}

    def swept(values, tuning=False):
        state = graph.blank_state(len(values["y"]))
        graph.assign(state, values)
        walkers = Walkers(structure, state)
        if walkers.state.batch < WALKERS:
            kernel.refit(walkers, rng)
        walkers.tuning = tuning
        for _ in range(6 if tuning else 1):
            kernel.sweep(walkers, rng)
        return {variable.name: variable.read(state).T for variable in graph.variables}

    for tuning in True, True, True, False:
        swept(with_data(case.prior(rng, 100)), tuning)
    if monkeypatch:
        case.sabotage(monkeypatch)
    values = case.prior(rng, WALKERS)
    for _ in range(ROUNDS):
        values = swept(with_data(values))

    def statistics(values):
        residuals = values["y"] - case.signal(values)
        parts = [values[name] for name in sorted(values)]
        return np.hstack([*parts, residuals, (residuals**2).sum(axis=1, keepdims=True)])

    fresh = statistics(with_data(case.prior(rng, 4 * WALKERS)))
    p_values = stats.ks_2samp(statistics(values), fresh, method="asymp").pvalue
    return p_values.min() * p_values.size


@pytest.mark.parametrize("name", CASES)
def test_move_keeps_the_joint_distribution(name):
    assert smallest_p_value(CASES[name]) > 1e-3


@pytest.mark.parametrize("name", CASES)
def test_wrong_move_is_caught(name, monkeypatch):
    assert smallest_p_value(CASES[name], monkeypatch) < 1e-6
