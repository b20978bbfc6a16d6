"""Spots components of a mixture that the priors do not tell apart."""

import numpy as np

from pymc_mbml.arrays import Array, is_impossible
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.expressions.linear import take
from pymc_mbml.graph import Factor


def has_alike_outcomes(factor: Factor, table: Array) -> bool:
    """Whether two outcomes of some data read different variables, yet agree up to a constant."""
    if not (factor.sources[0].is_data and factor.expression.variables and factor.outcomes > 1):
        return False
    kinds = np.arange(0, factor.kinds, 1 + factor.kinds // 1000)
    entries = kinds[:, None] * factor.outcomes + np.arange(factor.outcomes)
    values = np.where(is_impossible(table[entries, 0]), 0, table[entries, 0])
    signature = np.cos(kinds) @ (values - values[:1])
    ranked = np.argsort(signature)
    close = np.diff(signature[ranked]) <= 1e-9 * (1 + abs(values).sum())
    if not close.any():
        return False
    hashes = np.resize(take(factor.expression, entries.ravel()).fingerprint, entries.shape)[
        :, ranked
    ]
    return bool((close & (hashes[:, 1:] != hashes[:, :-1]).any(axis=0)).any())


def has_alike_components(structure: Structure, rng: np.random.Generator) -> bool:
    """The same question at PyMC's initial point, for a whole model."""
    if not (structure.scoped and structure.moving):
        return False
    graph = structure.graph
    state = graph.blank_state(1)
    with np.errstate(all="ignore"):
        graph.assign(state, graph.starts(1, rng, 0))
    return any(map(has_alike_outcomes, structure.scoped, structure.tables(state.features)))
