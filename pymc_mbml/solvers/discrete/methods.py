"""Chooses a method for each connected component."""

import numpy as np

from pymc_mbml import limits
from pymc_mbml.arrays import Array
from pymc_mbml.solvers.discrete.components import Components, grouped
from pymc_mbml.solvers.discrete.enumeration import Enumeration, enumeration
from pymc_mbml.solvers.discrete.junction_tree import JunctionTree, junction_tree
from pymc_mbml.solvers.discrete.loopy import Loopy
from pymc_mbml.solvers.discrete.parts import Part
from pymc_mbml.solvers.discrete.stationary import StationaryChain, stationary_chain
from pymc_mbml.solvers.discrete.wiring import Wiring

ALWAYS_ENUMERATED = 256
"""Joint states up to which matrix products beat a junction tree, however sparse the component."""

MOST_SHAPES = 16
"""Shapes that are enumerated. Each costs some Python calls, so rarer ones share a junction tree."""

PART_SIZE = 2**22
"""Joint states and rows of one enumerated part, which bounds the memory of its work."""


def parts_of(components: Components, factorized: bool) -> list[Part]:
    """Parts that between them hold every element and every row."""
    used = (components.lengths > 0) | (components.row_counts > 0)
    loopy = ~components.is_tree & (components.lengths > 0) if factorized else np.zeros_like(used)
    left = used & ~loopy
    parts: list[Part] = []
    groups = _small_groups(components, left)
    for chosen, rows in zip(groups, components.rows_of(groups), strict=True):
        if part := enumeration(components, chosen, rows):
            parts.append(part)
            left[chosen] = False
    while left.any():
        tangled = left & ~components.is_tree
        wired = _wired(components, left)
        chain = None if tangled.any() else stationary_chain(*wired, components.scopes)
        if tree := chain or junction_tree(*wired, is_forest=not tangled.any()):
            parts.append(tree)
            break
        # Give up on the largest components first, so that they do not take the rest with them.
        suspects = tangled if tangled.any() else left
        largest = suspects & (4 * components.lengths > components.lengths[suspects].max())
        loopy |= largest
        left &= ~largest
    if loopy.any():
        parts.append(Loopy(*_wired(components, loopy)))
    return parts


def _wired(components: Components, chosen: Array) -> tuple[Array, Array, Wiring]:
    elements = np.flatnonzero(chosen[components.of_element])
    (rows,) = components.rows_of([np.flatnonzero(chosen)])
    wiring = Wiring(components.scopes, rows, elements, components.sizes.size)
    return elements, components.sizes[elements], wiring


def _small_groups(components: Components, allowed: Array) -> list[Array]:
    """Groups of components of one shape, for which enumeration is the cheapest method."""
    states = np.exp2(np.minimum(components.log_states, 62)).round()
    # A junction tree visits every entry of every row's table, at several times the price.
    bound = np.clip(4 * components.table_sizes, ALWAYS_ENUMERATED, limits.STATES_PER_ROW)
    small = np.flatnonzero(allowed & ((states <= bound) | (components.lengths <= 1)))
    if not small.size:
        return []
    shapes, shape = np.unique(components.shapes()[small], return_inverse=True)
    order, starts = grouped(shape, shapes.size)
    work = states + components.row_counts
    totals = np.bincount(shape, np.where(components.lengths[small] > 0, work[small], np.inf))
    groups = []
    for number in np.argsort(-totals, kind="stable")[:MOST_SHAPES]:
        alike = small[order[starts[number] : starts[number + 1]]]
        piece = np.cumsum(work[alike]) // PART_SIZE
        groups += np.split(alike, np.flatnonzero(np.diff(piece)) + 1)
    return groups


def description_of(parts: list[Part]) -> str:
    """What is done, in a user's terms."""
    phrases = []
    if small := [part for part in parts if isinstance(part, Enumeration) and part.sizes]:
        count, states = sum(part.components for part in small), max(part.states for part in small)
        noun = "component of" if count == 1 else "components of up to"
        phrases.append(f"{count:,} {noun} {states:,} states")
    for part in parts:
        if isinstance(part, JunctionTree | StationaryChain):
            size = f"{part.sizes.size:,} elements"
            phrases.append(
                f"a junction tree over {size} with cliques of up to {part.largest:,} states"
            )
        elif isinstance(part, Loopy):
            phrases.append(f"loopy belief propagation over {part.starts.size - 1:,} elements")
    return ", ".join(["exact" if all(part.exact for part in parts) else "approximate", *phrases])
