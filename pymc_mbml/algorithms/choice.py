"""Picks the algorithm for a model and a method, and runs it."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_mbml.algorithms.check import checked
from pymc_mbml.algorithms.enumeration import Enumerated, enumerable
from pymc_mbml.algorithms.exact import independent_blocks, solve_once
from pymc_mbml.algorithms.normal_gamma import NormalGamma, scaling_block
from pymc_mbml.algorithms.propagation.run import Propagated, Settings, obstacle, propagate
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.answer import Answer
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.errors import (
    ConvergenceWarning,
    ImproperPosteriorError,
    UnsupportedModelError,
    quoted,
)

METHODS = "auto", "exact", "ep", "vmp"
GUESS_ITERATIONS = 60


def exact_solver(structure: Structure, enumerates: bool = True) -> Callable[[], Solved] | None:
    if collapse := independent_blocks(structure):
        return lambda: solve_once(collapse)
    if scaling := scaling_block(structure):
        return lambda: NormalGamma(structure, *scaling)
    if enumerates and (listed := enumerable(structure)):
        return lambda: Enumerated(listed)
    return None


def guess_settings(structure: Structure) -> Settings | None:
    """How to approximate a model before checking it. None if message passing cannot."""
    gaussian = structure.gaussian
    tied = any(block.coupled for block in structure.conjugates) or (gaussian and gaussian.gated)
    settings = Settings(
        variational=bool(tied and not (gaussian and gaussian.sites)),
        max_iterations=GUESS_ITERATIONS,
    )
    return None if obstacle(structure, settings) else settings


def guess_at(structure: Structure, rng: np.random.Generator, tolerance: float) -> Propagated | None:
    if (settings := guess_settings(structure)) is None:
        return None
    try:
        return propagate(structure, replace(settings, tolerance=tolerance), rng)
    except (UnsupportedModelError, ImproperPosteriorError):
        return None  # too large, or only the approximation is improper: the chain will tell


def require_movable(structure: Structure) -> None:
    for variable in structure.others:
        if variable.foreign:
            raise UnsupportedModelError(
                f"Message passing cannot move '{variable.name}', because of {variable.foreign}. "
                "Use mb.sample, which hands it to PyMC."
            )


def answer(
    structure: Structure, method: str, settings: Settings, rng: np.random.Generator
) -> Answer:
    if method not in METHODS:
        raise ValueError(f"method must be one of {quoted(METHODS)}, not {method!r}")
    if method == "exact" and settings.factorized:
        raise ValueError('factorized=True is an approximation, so it cannot go with method="exact"')
    require_movable(structure)
    structure.require_possible_constants()
    if not settings.factorized:
        solver = exact_solver(structure, enumerates=method in ("auto", "exact"))
        if solver is not None and not (method == "vmp" and scaling_block(structure)):
            found = solver()
            found.bounds = (found.log_evidence or 0.0,) if method == "vmp" else ()
            return found
        if method == "exact":
            raise UnsupportedModelError(
                f"There is no exact answer: {why_inexact(structure)}. "
                'Use method="auto" for a checked approximation, or mb.sample.'
            )
        if method == "auto":
            return checked(structure, guess_at(structure, rng, 0.01), rng)
    approximate = propagate(structure, replace(settings, variational=method == "vmp"), rng)
    if not approximate.converged:
        warnings.warn(
            f"The messages had not settled after {approximate.iterations} sweeps. "
            'Raise max_iterations, or use method="auto", which checks and corrects its answer.',
            ConvergenceWarning,
            stacklevel=4,
        )
    return approximate


def why_inexact(structure: Structure) -> str:
    gaussian, graph = structure.gaussian, structure.graph
    if structure.others:
        return str(obstacle(structure, Settings()))
    if gaussian and gaussian.sites:
        part = gaussian.sites[0].part
        names = quoted(graph.names_in(part.variables & gaussian.mask))
        return f"the density of {quoted(part.factor.names)} is not Gaussian in {names}"
    if gaussian and gaussian.solver is None:
        return f"the joint Gaussian of {quoted([v.name for v in gaussian.variables])} is too large"
    discrete = quoted([v.name.partition("::")[0] for v in graph.discrete])
    for block in structure.blocks:
        names = quoted([variable.name for variable in block.variables])
        if block.gated:
            return (
                f"{names} depends on the discrete choices in {discrete}, which are too many to list"
            )
        if block.coupled:
            return f"{names} and {quoted(graph.names_in(block.coupled))} multiply each other"
    return f"the loops among {discrete} need too large a table"
