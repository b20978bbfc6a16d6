"""Numerical integration over the few variables that make the rest of a model exact."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_mbml.algorithms.chain.chain import Chain
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.kernel import widest_collapse
from pymc_mbml.algorithms.collapse import Collapse, Solutions, leftover
from pymc_mbml.algorithms.notes import Notes
from pymc_mbml.algorithms.statistics import Statistics
from pymc_mbml.answer import Moments
from pymc_mbml.arrays import Array, normalise
from pymc_mbml.blocks.gaussian import columns_of
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.graph import Factor, State

POINTS = {1: 129, 2: 41, 3: 25}
"""Points along each axis of a grid, by the number of dimensions."""
FEWEST_POINTS, GRID_WORK, CHEAP_WORK = 17, 3e7, 1e7
STRETCH, SPAN, FINE_SPAN = 2.5, 2.3, 3.2
"""The points are STRETCH * sinh(u) sds from the centre, for evenly spaced u within the span.

A grid with many points takes the wider span, for heavy tails."""
VISITED_WORK = 5e5
HERMITE_ORDERS = 4, 5, 7
GRID_AGREEMENT, HERMITE_AGREEMENT = 0.03, 0.015
"""In sds, between a rule and a coarser one."""


@dataclass
class Integral:
    statistics: Statistics
    vector: Array
    log_evidence: float
    integrand: "Integrand"
    nodes: "Nodes"

    def moments(self, table: Factor) -> Moments | None:
        """A grid serves for smooth functions of the variables on it, and reaches tails that draws
        would not."""
        expression, nodes, integrand = table.expression, self.nodes, self.integrand
        is_grid = nodes.points.size > max(HERMITE_ORDERS)
        if (
            table.scope
            or not expression.variables
            or expression.variables & ~integrand.coordinates.mask
        ):
            return None
        if not (is_grid and expression.smooth) or expression.size * nodes.shares.size > GRID_WORK:
            return None
        shares = nodes.shares[nodes.shares > 0]
        z = nodes.values[: integrand.coordinates.size, nodes.shares > 0]
        with np.errstate(all="ignore"):
            values = integrand.values(z, lambda features: evaluate(expression, features))
            mean = values @ shares
            variance = (values - mean[:, None]) ** 2 @ shares
        return (
            Moments(mean[table.kind], variance[table.kind]) if np.isfinite(variance).all() else None
        )


@dataclass
class Nodes:
    """A product rule, weighed by the density. `values` are the coordinates, then the variables."""

    mean: Array
    root: Array
    points: Array
    index: Array
    values: Array
    densities: Array
    shares: Array
    log_total: float

    def standardised(self, values: Array) -> Array:
        own = np.where(self.shares > 0, self.values, 0)
        mean = (own @ self.shares)[:, None]
        return np.nan_to_num((values - mean) / np.sqrt((own - mean) ** 2 @ self.shares)[:, None])

    def differences(self, values: Array, shares: Array) -> Array:
        """How another rule's total, means and sds differ from this one's."""
        gaps = np.where(shares > 0, self.standardised(values), 0)
        total = shares.sum()
        return abs(np.r_[total - 1, gaps @ shares / total, (gaps**2 @ shares / total - 1) / 2])


def integrable(structure: Structure) -> tuple[Collapse, Coordinates] | None:
    """The collapse, and the variables to integrate over."""
    collapse = widest_collapse(structure, whole=True)
    coordinates = Coordinates(leftover(collapse))
    if coordinates.size not in POINTS or (structure.discrete_solver() and not collapse.solver):
        return None
    return None if coordinates.mask & structure.graph.space.integers else (collapse, coordinates)


class Integrand:
    def __init__(self, collapse: Collapse, coordinates: Coordinates, base: Array) -> None:
        self.collapse, self.coordinates, self.base = collapse, coordinates, base
        self.structure = collapse.structure

    def chunks(self, count: int) -> list[Array]:
        return np.array_split(
            np.arange(count), min(count, 1 + int(count * self.structure.cost / 1e6))
        )

    def solve(self, z: Array) -> Solutions:
        features = np.repeat(self.base, z.shape[1], axis=1)
        log_jacobian = self.coordinates.write(features, z).sum(axis=0)
        found = self.collapse(features, self.structure.fixed_weights)
        found.log_density += log_jacobian
        return found

    def densities(self, z: Array) -> Array:
        return np.concatenate([self.solve(z[:, c]).log_density for c in self.chunks(z.shape[1])])

    def nodes(self, mean: Array, covariance: Array, points: Array, weights: Array) -> Nodes:
        """Apply a rule for the real line along each axis of a Gaussian."""
        size, root = len(mean), np.linalg.cholesky(covariance)
        index = np.indices([points.size] * size).reshape(size, -1)
        z = mean + root @ points[index]
        densities = self.densities(z)
        shares = densities + np.log(weights)[index].sum(axis=0) + np.log(np.diag(root)).sum()
        log_total = float(normalise(shares))
        columns = columns_of(self.coordinates.variables)
        values = self.values(z, lambda features: features[columns])
        return Nodes(
            mean, root, points, index, np.vstack([z, values]), densities, shares, log_total
        )

    def values(self, z: Array, read: Callable[[Array], Array]) -> Array:
        """What `read` makes of the features at each point."""
        values = []
        for chunk in self.chunks(z.shape[1]):
            features = np.repeat(self.base, chunk.size, axis=1)
            self.coordinates.write(features, z[:, chunk])
            values.append(read(features))
        return np.hstack(values)

    def by_hermite(self, mean: Array, covariance: Array) -> Nodes | None:
        """A few Gauss-Hermite points, which do for the nearly Gaussian posterior of much data."""

        def rule(order: int) -> Nodes:
            points, weights = np.polynomial.hermite_e.hermegauss(order)
            return self.nodes(mean, covariance, points, weights * np.exp(points**2 / 2))

        coarse = rule(HERMITE_ORDERS[0])
        for order in HERMITE_ORDERS[1:]:  # each rule sits on the moments that the last one found
            z = coarse.values[: len(mean)]
            mean = (z @ coarse.shares)[:, None]
            covariance = (z - mean) * coarse.shares @ (z - mean).T + 0.01 * covariance
            fine = rule(order)
            shares = coarse.shares * np.exp(coarse.log_total - fine.log_total)
            if (fine.differences(coarse.values, shares) < HERMITE_AGREEMENT).all():
                return fine
            coarse = fine
        return None

    def by_grid(self, mean: Array, covariance: Array) -> Nodes | None:
        """None unless every other point gives the same, and the edges hold next to nothing."""
        size = len(mean)
        count = min(POINTS[size], int((GRID_WORK / self.structure.cost) ** (1 / size)))
        if count < FEWEST_POINTS and size > 2:
            return None
        count = max(count, FEWEST_POINTS) // 4 * 4 + 1
        span = FINE_SPAN if count > POINTS[2] else SPAN
        u = np.linspace(-span, span, count)
        nodes = self.nodes(
            mean, covariance, STRETCH * np.sinh(u), STRETCH * np.cosh(u) * (u[1] - u[0])
        )
        coarse = nodes.shares * (nodes.index % 2 == 0).all(axis=0) * 2**size
        edge = nodes.shares * ((nodes.index == 0) | (nodes.index == count - 1)).any(axis=0)
        at_edges = np.where(edge > 0, nodes.standardised(nodes.values), 0) ** 2 @ edge
        resolved = (nodes.differences(nodes.values, coarse) < GRID_AGREEMENT).all()
        return nodes if resolved and (at_edges < 2e-3).all() else None

    def integral(self, nodes: Nodes, centre: Array) -> Integral:
        statistics, relevant = Statistics(self.structure, centre), nodes.shares > 1e-10
        z, shares = nodes.values[: self.coordinates.size, relevant], nodes.shares[relevant]
        vector, mass = np.zeros(statistics.size), 0.0
        for chunk in self.chunks(shares.size):
            found, total = self.solve(z[:, chunk]), np.zeros((statistics.size, chunk.size))
            statistics.add(total, State(found.features, np.zeros((0, chunk.size))), Notes.of(found))
            # Both sums round alike, so that a certain event gets a chance of exactly one.
            vector += (total * shares[chunk]).sum(axis=1)
            mass += shares[chunk].sum()
        log_evidence = nodes.log_total + self.structure.graph.log_volume
        return Integral(statistics, vector / mass, log_evidence, self, nodes)


def integrate(chain: Chain) -> Integral | None:
    """The chain says where the mass is. None unless two rules agree with each other and with it."""
    structure, jump, features = chain.structure, chain.kernel.jump, chain.walkers.features
    if not (found := integrable(structure)) or not jump or not jump.proposal:
        return None
    integrand, size = Integrand(*found, features[:, :1]), found[1].size
    methods = [integrand.by_grid]
    if structure.cost * POINTS[size] ** size > CHEAP_WORK:
        methods.insert(0, integrand.by_hermite)
    with np.errstate(all="ignore"):
        walkers = integrand.coordinates.read(features)
        visited = np.hstack([walkers, jump.visited[:, : int(VISITED_WORK / structure.cost)]])
        densities = integrand.densities(visited)
        for method in methods:
            nodes = method(*(jump.summit or (jump.proposal.mean, jump.proposal.covariance)))
            if nodes is None or _hides_a_peak(nodes, visited, densities):
                continue
            if _is_typical(densities[: walkers.shape[1]], nodes):
                return integrand.integral(nodes, np.median(features, axis=1, keepdims=True))
    return None


def _hides_a_peak(nodes: Nodes, visited: Array, densities: Array) -> bool:
    """Whether the chain has been somewhere much denser than all the nodes around it."""
    size, count = nodes.index.shape[0], nodes.points.size
    above = np.searchsorted(nodes.points, np.linalg.solve(nodes.root, visited - nodes.mean))
    corners = np.clip(above[:, None] - np.indices([2] * size).reshape(size, -1, 1), 0, count - 1)
    around = nodes.densities.reshape([count] * size)[tuple(corners)]
    return bool((densities > around.max(axis=0) + 1).any())


def _is_typical(densities: Array, nodes: Nodes) -> bool:
    """Whether the walkers' mean log density is the one that the rule expects."""
    own = np.where(nodes.shares > 0, nodes.densities, 0)
    mean = own @ nodes.shares
    error = np.sqrt((own - mean) ** 2 @ nodes.shares / densities.size)
    return bool(abs(densities.mean() - mean) < 5 * error + 0.1)
