"""Exact answers: one solve of independent blocks, and why a model may have none."""

import numpy as np

from pymc_mbml.algorithms.collapse import Collapse, Solutions, collapse_around, leftover
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.arrays import is_impossible
from pymc_mbml.blocks.structure import Structure, impossible
from pymc_mbml.expressions.evaluation import evaluate


def independent_blocks(structure: Structure) -> Collapse | None:
    """The collapse of the whole model, if its blocks are independent and each is exact."""
    if structure.others or any(block.gated for block in structure.blocks):
        return None
    collapse = collapse_around(structure, 0, sums_discrete=True, whole=True)
    if leftover(collapse) or (collapse.solver and not collapse.solver.exact):
        return None
    return collapse


def origin(structure: Structure) -> np.ndarray:
    """Features at which to read the blocks' messages."""
    features = structure.graph.space.probe.copy()
    if structure.gaussian:
        features[structure.gaussian.columns] = 0
    return features


def solve_once(collapse: Collapse) -> Solved:
    structure = collapse.structure
    solutions = collapse(origin(structure), structure.fixed_weights)
    require_posterior(structure, solutions)
    evidence = float(solutions.log_density[0] + structure.graph.log_volume)
    return Solved(structure, solutions, "exact", True, lambda: evidence)


def require_posterior(structure: Structure, solutions: Solutions) -> None:
    """Say why a collapse gave no distribution, if it gave none."""
    if not is_impossible(solutions.log_density).all():
        return
    if solutions.discrete is not None and is_impossible(solutions.discrete.log_normaliser).all():
        raise structure.blame(structure.tables(solutions.features))
    for block, parameters in solutions.conjugates.items():
        block.require_proper(parameters)
    if solutions.gaussian is not None:
        solutions.gaussian.require_proper()
    raise blame_point(
        structure, solutions.features[:, :1], np.zeros((structure.graph.sizes.size, 1), int)
    )


def blame_point(structure: Structure, features: np.ndarray, states: np.ndarray) -> Exception:
    """The error for a point of probability zero. Data are blamed before priors."""
    factors = sorted(structure.graph.factors, key=lambda factor: not factor.sources[0].is_data)
    for factor in factors:
        values = evaluate(factor.expression, features)[factor.entries(states)[:, 0], 0]
        if (faulty := is_impossible(values) | (values == np.inf)).any():
            return impossible(factor, int(np.argmax(faulty)))
    return impossible(factors[0], 0)
