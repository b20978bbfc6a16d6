"""Metropolis updates of single elements, done at once for all that share no row.

They serve integers with too many values to tabulate, and variables behind hard constraints.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.walkers import Move, StepSize, Walkers, accepts
from pymc_mbml.arrays import Array, Sparse, floored, row_numbers, scaled_rows
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.nodes import Affine, Expression, Mapped, Opaque, Sum
from pymc_mbml.factors.part import Part, reading


def _reads(expression: Expression, elements: Sparse, variables: int) -> Sparse:
    """Which elements each row depends on. `elements` maps features to them."""
    found: dict[Expression, Sparse] = {}
    for node in expression.nodes:
        if not node.variables & variables:
            continue
        if isinstance(node, Affine):
            found[node] = abs(node.matrix).sign() @ elements
            continue
        weights = [np.ones(1), *(w for w, _ in node.terms)] if isinstance(node, Sum) else None
        total = sparse.csr_array((node.size, elements.shape[1]))
        for place, child in enumerate(node.children):
            if (own := found.get(child)) is None:
                continue
            if isinstance(node, Mapped) and child.size == node.matrix.shape[1]:
                own = abs(node.matrix).sign() @ own
            elif isinstance(node, Opaque) or child.size != node.size:
                own = sparse.csr_array(own.sum(axis=0)[None])[np.zeros(node.size, int)]
            total = total + (
                own if weights is None else scaled_rows(own, 1.0 * (weights[place] != 0))
            )
        found[node] = total.sign()
    return found[expression]


def colour_classes(reads: Sparse) -> list[Array]:
    """Sets of columns of which no two meet in a row, by Luby's rounds."""
    rows, columns, size = row_numbers(reads), reads.indices, reads.shape[1]
    priority, left, classes = (
        np.random.default_rng(0).permutation(size) + 1,
        np.ones(size, bool),
        [],
    )
    while left.any():
        chosen, open_ = np.zeros(size, bool), left.copy()
        while open_.any():
            best = np.zeros(reads.shape[0], int)
            np.maximum.at(best, rows, (priority * open_)[columns])
            beaten = np.bincount(columns, best[rows] > priority[columns], size) > 0
            chosen |= open_ & ~beaten
            open_ &= ~chosen & (reads.T @ (reads @ chosen) == 0)
        classes.append(chosen)
        left &= ~chosen
    return classes


class ElementMetropolis(Move):
    description = "Metropolis, element by element"

    def __init__(self, coordinates: Coordinates, parts: list[Part]) -> None:
        self.coordinates, self.parts = coordinates, reading(parts, coordinates.mask)
        pairs = list(zip(coordinates.maps, coordinates.spans, strict=True))
        owner = np.concatenate(
            [np.resize(np.r_[span], m.segment.stop - m.segment.start) for m, span in pairs]
        )
        width = (
            self.parts[0].expression.space.size if self.parts else coordinates.features.max() + 1
        )
        entries = np.ones(owner.size), (coordinates.features, owner)
        elements = sparse.csr_array(entries, shape=(width, coordinates.size))
        reads = [_reads(part.expression, elements, coordinates.mask).sign() for part in self.parts]
        self.reads = sparse.csr_array(
            sparse.vstack([sparse.csr_array((0, coordinates.size)), *reads])
        )
        self.passes = 1 + np.diff(self.reads.indptr).max(initial=1)  # the fewest classes possible
        segments = [each.segment for each in coordinates.maps]
        self.integer = np.concatenate([np.full(s.size, s.support == "integer") for s in segments])[
            :, None
        ]
        self.lower, self.upper = (
            np.where(
                self.integer,
                np.concatenate([np.broadcast_to(getattr(s, end), s.size) for s in segments])[
                    :, None
                ],
                far,
            )
            for end, far in (("lower", -np.inf), ("upper", np.inf))
        )
        self.step = StepSize(1.0, 0.4)

    @cached_property
    def classes(self) -> list[Array]:
        return colour_classes(self.reads)

    def _rows(self, walkers: Walkers, features: Array) -> Array:
        rows = [
            np.broadcast_to(
                part.weights(walkers.weights) * floored(evaluate(part.expression, features)),
                (part.expression.size, features.shape[1]),
            )
            for part in self.parts
        ]
        return np.vstack([np.zeros((0, features.shape[1])), *rows])

    def __call__(self, walkers: Walkers, rng: np.random.Generator) -> None:
        features = walkers.features
        z = self.coordinates.read(features)
        log_jacobian, rows = self.coordinates.write(features, z), self._rows(walkers, features)
        shift = self.step(walkers) * rng.standard_normal(z.shape)
        shift *= np.where(rng.random(z.shape) < 0.2, 30 ** rng.uniform(-1, 1, z.shape), 1)
        shift = np.where(self.integer, np.sign(shift) * np.ceil(abs(shift)), shift)
        inside = (z + shift >= self.lower) & (z + shift <= self.upper)
        ratios = np.zeros(z.shape)
        for chosen in self.classes:
            trying = chosen[:, None] & inside
            new_jacobian = self.coordinates.write(features, z + trying * shift)
            new_rows = self._rows(walkers, features)
            log_ratio = self.reads.T @ (new_rows - rows) + new_jacobian - log_jacobian
            accepted = trying & accepts(log_ratio, rng)
            z, log_jacobian = z + accepted * shift, np.where(accepted, new_jacobian, log_jacobian)
            rows = np.where(self.reads @ accepted > 0, new_rows, rows)
            ratios[chosen] = np.where(trying, log_ratio, -np.inf)[chosen]
        self.coordinates.write(features, z)
        self.step.adapt(walkers, ratios)

    def refit(self, walkers: Walkers, rng: np.random.Generator) -> None:
        self.step.settle()
        self.step.shared = np.where(
            self.integer, np.maximum(self.step.shared, 0.7), self.step.shared
        )
