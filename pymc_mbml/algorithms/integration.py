"""Numerical integration over the few variables that make the rest of a model exact."""

from dataclasses import dataclass

import numpy as np

from pymc_mbml.algorithms.chain.chain import Chain
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.kernel import widest_collapse
from pymc_mbml.algorithms.chain.marginal import MarginalMetropolis
from pymc_mbml.algorithms.collapse import Collapse, Solutions, leftover
from pymc_mbml.algorithms.notes import Notes
from pymc_mbml.algorithms.statistics import Statistics
from pymc_mbml.arrays import Array, normalise
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.graph import State

POINTS = {1: 129, 2: 41, 3: 25}
"""Grid points along each axis, by the number of dimensions."""
FEWEST_POINTS, WORK = 17, 3e7
STRETCH, SPAN, FINE_SPAN = 2.5, 2.3, 3.2
"""The points are STRETCH * sinh(u) sds from the centre, for evenly spaced u within the span.

A grid with many points takes the wider span, for heavy tails."""
AGREEMENT = 0.03


@dataclass
class Integral:
    statistics: Statistics
    vector: Array
    log_evidence: float


def integrable(structure: Structure) -> tuple[Collapse, Coordinates, int] | None:
    """The collapse, the variables to integrate over, and the points along each axis."""
    collapse = widest_collapse(structure, whole=True)
    coordinates = Coordinates(leftover(collapse))
    if coordinates.size not in POINTS or (structure.discrete_solver() and not collapse.solver):
        return None
    if coordinates.mask & structure.graph.space.integers:
        return None
    points = min(POINTS[coordinates.size], int((WORK / structure.cost) ** (1 / coordinates.size)))
    if points < FEWEST_POINTS and coordinates.size > 2:
        return None
    return collapse, coordinates, max(points, FEWEST_POINTS) // 4 * 4 + 1


def integrate(chain: Chain) -> Integral | None:
    """The chain says where the mass is. None unless a grid of twice the spacing agrees."""
    structure, moves = chain.structure, chain.kernel.moves
    if (plan := integrable(structure)) is None:
        return None
    collapse, coordinates, points = plan
    jumps = (
        m
        for m in moves
        if isinstance(m, MarginalMetropolis) and m.coordinates.mask == coordinates.mask
    )
    proposal = next(
        (move.proposal for move in jumps if move.coordinates.variables == coordinates.variables),
        None,
    )
    if proposal is None:
        return None
    span = FINE_SPAN if points > POINTS[2] else SPAN
    u, root = np.linspace(-span, span, points), np.linalg.cholesky(proposal.covariance)
    index = np.indices([points] * coordinates.size).reshape(coordinates.size, -1)
    grid = proposal.mean + root @ (STRETCH * np.sinh(u))[index]
    log_volumes = (
        np.log(STRETCH * np.cosh(u) * (u[1] - u[0]))[index].sum(axis=0)
        + np.log(np.diag(root)).sum()
    )
    base, step = chain.walkers.features[:, :1], max(1, int(1e6 / structure.cost))

    def solve(z: Array) -> Solutions:
        features = np.repeat(base, z.shape[1], axis=1)
        log_jacobian = coordinates.write(features, z).sum(axis=0)
        found = collapse(features, structure.fixed_weights)
        found.log_density += log_jacobian
        return found

    def chunks(members: Array) -> list[Array]:
        return np.array_split(members, -(-members.size // step))

    with np.errstate(all="ignore"):
        values, shares = [], []
        columns = np.concatenate([variable.segment.columns() for variable in coordinates.variables])
        for members in chunks(np.arange(grid.shape[1])):
            found = solve(grid[:, members])
            values.append(found.features[columns])
            shares.append(found.log_density + log_volumes[members])
        shares = np.concatenate(shares)
        densities = shares - log_volumes
        log_evidence = float(normalise(shares)) + structure.graph.log_volume
        if not _is_resolved(np.vstack([grid, np.hstack(values)]), shares, index, points):
            return None
        visited = [
            solve(coordinates.read(chain.walkers.features[:, m])).log_density
            for m in chunks(np.arange(chain.walkers.state.batch))
        ]
        if not _is_typical(np.concatenate(visited), densities, shares):
            return None
        statistics = Statistics(structure, np.median(chain.walkers.features, axis=1, keepdims=True))
        vector, relevant = np.zeros(statistics.size), np.flatnonzero(shares > 1e-12)
        for members in chunks(relevant):
            vector += _statistics_of(statistics, solve(grid[:, members])) @ shares[members]
    return Integral(statistics, vector / shares[relevant].sum(), log_evidence)


def _statistics_of(statistics: Statistics, solutions: Solutions) -> Array:
    batch = solutions.features.shape[1]
    total = np.zeros((statistics.size, batch))
    statistics.add(total, State(solutions.features, np.zeros((0, batch))), Notes.of(solutions))
    return total


def _is_typical(visited: Array, densities: Array, shares: Array) -> bool:
    """Whether the walkers meet the log densities that the grid expects. A narrow peak between its
    points would show here."""
    densities = np.where(shares > 0, densities, 0)
    mean = densities @ shares
    error = np.sqrt((densities - mean) ** 2 @ shares / visited.size)
    highest = densities[shares > 0].max()
    return bool(visited.max() < highest + 1.5 and abs(visited.mean() - mean) < 5 * error + 0.1)


def _is_resolved(values: Array, shares: Array, index: Array, points: int) -> bool:
    """Whether every other point gives the same moments, and the edges hold next to none of them."""
    values = np.where(shares > 0, values, 0)
    gaps = values - (values @ shares)[:, None]
    gaps /= np.sqrt(gaps**2 @ shares)[:, None]
    coarse = shares * (index % 2 == 0).all(axis=0) * 2 ** len(index)
    edge = shares * ((index == 0) | (index == points - 1)).any(axis=0)
    differences = np.r_[coarse.sum() - 1, gaps @ coarse, (gaps**2 @ coarse - 1) / 2]
    return bool((abs(differences) < AGREEMENT).all() and (gaps**2 @ edge < 2e-3).all())
