"""Exact answers: one solve of independent blocks, and why a model may have none."""

from functools import cache

import numpy as np

from pymc_mbml.algorithms.collapse import Collapse, Solutions, collapse_around, leftover
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.arrays import Array, is_impossible
from pymc_mbml.blocks.structure import Structure, impossible
from pymc_mbml.expressions.algebra import is_call
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.nodes import Affine, Constant, Sum
from pymc_mbml.expressions.operations import SQUARE
from pymc_mbml.factors.part import Part, log_density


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
    weights, waits = structure.fixed_weights, all(map(_is_finite, collapse.parts))
    solutions = collapse(origin(structure), weights, blocks_only=waits)
    require_posterior(structure, solutions)

    @cache
    def evidence() -> float:
        rest = log_density(collapse.parts if waits else [], solutions.features, weights)
        return float(solutions.log_density[0] + rest[0] + structure.graph.log_volume)

    return Solved(structure, solutions, "exact", True, evidence)


def _is_finite(part: Part) -> bool:
    """Whether it plainly cannot make the data impossible, so that its value can wait."""
    for node in part.expression.nodes:
        if isinstance(node, Affine | Constant):
            numbers = [node.offset]
        elif isinstance(node, Sum):
            numbers = [weight for weight, _ in node.terms]
        elif is_call(node, SQUARE):
            numbers = []
        else:
            return False
        with np.errstate(over="ignore"):
            if not all(each @ each < 1e100 for each in numbers):
                return False
    return True


def require_posterior(structure: Structure, solutions: Solutions, states: Array = None) -> None:
    """Say why a collapse gave no distribution, if it gave none."""
    if not is_impossible(solutions.log_density).all():
        return
    if solutions.discrete is not None and is_impossible(solutions.discrete.log_normaliser).all():
        raise structure.blame(structure.tables(solutions.features))
    for block, parameters in solutions.conjugates.items():
        block.require_proper(parameters)
    if solutions.gaussian is not None:
        solutions.gaussian.require_proper()
    if states is None:
        states = np.zeros((structure.graph.sizes.size, 1), int)
    raise blame_point(structure, solutions.features[:, :1], states)


def blame_point(structure: Structure, features: np.ndarray, states: np.ndarray) -> Exception:
    """The error for a point of probability zero. Data are blamed before priors."""
    factors = sorted(structure.graph.factors, key=lambda factor: not factor.sources[0].is_data)
    for factor in factors:
        values = evaluate(factor.expression, features)[factor.entries(states)[:, 0], 0]
        if (faulty := is_impossible(values) | (values == np.inf)).any():
            return impossible(factor, int(np.argmax(faulty)))
    return impossible(factors[0], 0)
