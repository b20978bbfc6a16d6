"""Reads a factor as quadratics and sites on a Gaussian block, and parts that need neither."""

from dataclasses import dataclass, field

import numpy as np

from pymc_mbml.arrays import Array, distinct_rows
from pymc_mbml.expressions import linear
from pymc_mbml.factors.linearity import is_linear
from pymc_mbml.factors.part import Part, parts_of, whole
from pymc_mbml.factors.quadratic import Quadratic, quadratics_of, squares_in
from pymc_mbml.factors.site import Site, site_of
from pymc_mbml.graph import Factor


@dataclass
class Reading:
    """`parts` add up to the factor. Those of `sites` are among them."""

    parts: list[Part]
    quadratics: list[Quadratic] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)


def read(factor: Factor, variables: int, columns: Array) -> Reading | None:
    """None if the Gaussian variables cannot all be Gaussian in this factor."""
    if not factor.expression.variables & variables:
        return Reading(parts_of(factor))
    key = "reading", variables
    if key not in factor.derived:
        factor.derived[key] = _read(factor, variables, columns)
    return factor.derived[key]


def _read(factor: Factor, variables: int, columns: Array) -> Reading | None:
    parts = parts_of(factor)
    squares = [squares_in(part, variables) for part in parts]
    harder = [part for part, found in zip(parts, squares, strict=True) if found is None]
    sites = []
    if harder:
        everything = whole(factor)
        present = np.zeros((factor.expression.size, len(harder)), int)
        for place, part in enumerate(harder):
            present[part.positions, place] = 1
        for rows in _alike(present):
            site = site_of(everything.taken(rows), variables, columns)
            if site is None:
                return None
            sites.append(site)
        rest = np.flatnonzero(~present.any(axis=1))
        parts = everything.taken(rest).split() if rest.size else []
        squares = [squares_in(part, variables) for part in parts]
    quadratics = [
        quadratic
        for part, found in zip(parts, squares, strict=True)
        for quadratic in quadratics_of(part, found or [], variables, columns)
    ]
    return Reading(parts + [site.part for site in sites], quadratics, sites)


def _alike(present: Array) -> list[Array]:
    """The entries that have any of some terms, grouped by which they have."""
    if present.all():
        return [np.arange(len(present))]
    first, kind = distinct_rows(present)
    return [np.flatnonzero(kind == k) for k, row in enumerate(first) if present[row].any()]


def beyond_linear(factor: Factor, variables: int) -> int:
    """Those of the variables that are in a factor's nonlinear terms."""
    mask = 0
    for _, node in linear.parts(factor.expression)[1]:
        if not is_linear(node, variables):
            mask |= node.variables & variables
    return mask
