"""Which variables are better left to PyMC's samplers."""

from functools import reduce
from operator import or_

import numpy as np

from pymc_mbml.blocks.structure import Structure, mask_of_variables
from pymc_mbml.errors import quoted
from pymc_mbml.expressions import algebra
from pymc_mbml.expressions.nodes import Affine, Expression, Mapped, Sum
from pymc_mbml.expressions.operations import EXP, POWER, PRODUCT
from pymc_mbml.factors.part import reading
from pymc_mbml.graph import ContinuousVariable

MOST_HYPERPARAMETERS = 12
FEW_ELEMENTS = 30
"""Discrete elements that PyMC's compiled density tries one by one before a black box runs once."""
CHANCES = "unit", "simplex"


def left_to_pymc(structure: Structure) -> tuple[list[str], str]:
    """The names, and the reason. We keep a few hyperparameters of our own blocks, and no others."""
    others = [v for v in structure.others if v.segment.support != "integer" or v.foreign]
    if not others:
        slow = _behind_black_boxes(structure) if structure.given else []
        return slow, f"the density of {quoted(slow)} cannot be read" if slow else ""
    mask = mask_of_variables(others)
    # Chances in the tables of discrete elements are best moved with those elements summed out.
    gated = structure.gated
    rest = [v for v in others if not (v.segment.bit & gated and v.segment.support in CHANCES)]
    foreign = next((variable for variable in others if variable.foreign), None)
    if foreign is not None:
        reason = f"'{foreign.name}' is read with {foreign.foreign}"
    elif bent := _in_curves(structure, mask_of_variables(rest)):
        reason = f"no block has {quoted(structure.graph.names_in(bent))} as a member or a scale"
    elif _size(rest) > MOST_HYPERPARAMETERS + _multipliers(structure, rest):
        reason = f"too many elements of {quoted([v.name for v in others])} are not conjugate"
    else:
        return [], ""
    return structure.graph.names_in(_with_dependants(structure, mask)), reason


def _behind_black_boxes(structure: Structure) -> list[str]:
    """The discrete variables for which a step beside PyMC's would cost more than it saves."""
    parts = [part for part in structure.parts if not part.differentiable]
    mask = reduce(or_, (part.variables for part in parts), 0)
    names = [variable.name for variable in structure.others if variable.segment.bit & mask]
    read = np.zeros(structure.graph.sizes.size + 1, bool)
    for part in parts:
        if part.factor.scope:
            read[part.factor.scope.ports] = True
    if read[:-1].sum() <= FEW_ELEMENTS:
        names += [v.name for v in structure.graph.discrete if not v.hidden and read[v.rows].any()]
    return names


def _size(variables: list[ContinuousVariable]) -> int:
    return sum(variable.segment.size for variable in variables)


def _multipliers(structure: Structure, others: list[ContinuousVariable]) -> int:
    """Elements that only multiply a Gaussian, such as the discriminations of test items."""
    scales = 0
    for site in structure.gaussian.sites if structure.gaussian else []:
        scales |= site.jacobian.scales.variables if site.jacobian.scales else 0
    return _size([variable for variable in others if variable.segment.bit & scales])


def _is_scale(node: Expression, variables: int) -> bool:
    """Whether it reads the variables only through sums, products and powers of single numbers."""
    if isinstance(node, Affine) or not node.variables & variables:
        return True
    if algebra.is_call(node, EXP) or algebra.is_call(node, POWER):
        single = len(set(node.fingerprint[:1000].tolist())) <= MOST_HYPERPARAMETERS // 2
        return single and isinstance(node.children[0], Affine)
    plain = isinstance(node, Sum | Mapped) or algebra.is_call(node, PRODUCT)
    return plain and all(_is_scale(child, variables) for child in node.children)


def _in_curves(structure: Structure, others: int) -> int:
    """The variables that shape the data by themselves, or bend a Gaussian's predictor."""
    blocks, gaussian = sum(block.mask for block in structure.blocks), structure.gaussian
    bent, attached = 0, 0
    for factor in structure.graph.factors:
        variables = factor.expression.variables
        if variables & blocks:
            attached |= variables
        elif factor.sources[0].is_data or factor.scope:
            bent |= variables & others
    for piece in gaussian.pieces if gaussian else []:
        if not _is_scale(piece.predictor, others):
            bent |= piece.predictor.variables & others
    return bent or (0 if attached & others else others)


def _with_dependants(structure: Structure, mask: int) -> int:
    """Add the variables that would mix badly if they took turns with those of `mask`."""
    while True:
        wider = mask
        for part in reading(structure.parts, mask):
            wider |= part.variables if part.expression.children else 0
        wider &= ~structure.graph.space.integers | mask
        if structure.gaussian and wider & structure.gaussian.mask:
            wider |= structure.gaussian.mask
        if wider == mask:
            return mask
        mask = wider
