"""Rows that send factorised Gaussian messages together.

A row acts on its linear predictor as a Gaussian with some precision and shift. So it pulls on the
predictor with the force `shift - precision * predictor`. At a fixed point, the slope of its log
message to an element, at that element's mean, is the force times the element's coefficient.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from pymc_mbml.algorithms.propagation.updates import WEAKEST_CAVITY, Damped, cavity_of, message_from
from pymc_mbml.arrays import Array, Sparse
from pymc_mbml.blocks.gaussian import Piece
from pymc_mbml.factors.part import Weights
from pymc_mbml.factors.quadratic import Quadratic, tilted_by_square
from pymc_mbml.factors.site import Site

BATCH = 8_192
"""Messages updated at once. Later batches see the earlier ones, which speeds convergence."""
ROUNDING = 1e-13


@dataclass(eq=False)
class Batch:
    """Rows that read equally many elements. Arrays are (elements in a row, rows)."""

    piece: Piece
    rows: Array
    elements: Array
    coefficients: Array
    messages: Damped
    offset: Array = 0.0
    likelihood: Any = None
    on_predictors: Array = None
    """Each row's precision and shift on its predictor less the offset. Sites keep it if asked."""

    @cached_property
    def squares(self) -> Array:
        return self.coefficients**2

    def copies(self, weights: Weights) -> Array:
        """A square takes its rows' count into its precision. A site sends a message for each."""
        if isinstance(self.piece, Quadratic):
            return np.ones(1)
        copies = self.piece.part.weights(weights)[:, 0]
        return copies if copies.size == 1 else copies[self.rows]

    def proposed(self, natural: Array, keep: bool) -> Array:
        """New messages, from the precisions and shifts of all the marginals."""
        own = self.messages.values.reshape(2, *self.elements.shape)
        precision, shift = natural.take(self.elements, axis=1)
        mean, variance = cavity_of(precision, shift, own)
        reach = np.einsum("ij,ij->j", self.coefficients, mean)
        spread = np.einsum("ij,ij->j", self.squares, variance)
        centre = reach + self.offset
        if self.likelihood is None:
            _, slope, curvature = tilted_by_square(self.on_predictors[0], centre, spread)
        else:
            _, slope, curvature = self.likelihood.tilted(centre, spread, (centre, spread))
            if keep:
                self.on_predictors = message_from(reach, spread, slope, curvature)
        return message_from(mean, variance, self.coefficients * slope, self.squares * curvature)

    def shifts(self, precisions: Array, mean: Array) -> Array:
        """For messages of these precisions, which agree with the rows' forces at `mean`."""
        tightness, shift = self.on_predictors
        force = shift - tightness * np.einsum("ij,ij->j", self.coefficients, mean)
        return precisions * mean + self.coefficients * force


class Chains(Batch):
    """Squares that link elements in series, and so can send all their messages exactly at once.

    The rows run along each chain in turn. Otherwise news would travel one link in a sweep.
    """

    @cached_property
    def places(self) -> Array:
        """Those of `elements`, when the chains lie end to end."""
        earlier, later = self.elements
        first = np.r_[0, np.cumsum(1 + (later[:-1] != earlier[1:]))]
        return np.stack([first, first + 1])

    @cached_property
    def order(self) -> Array:
        order = np.empty(self.places[1, -1] + 1, np.intp)
        order[self.places] = self.elements
        return order

    def band(self) -> Array:
        """What the rows put beside the diagonal of the precision matrix, in that order."""
        band = np.zeros(self.order.size - 1)
        band[self.places[0]] = self.on_predictors[0] * self.coefficients[0] * self.coefficients[1]
        return band

    def proposed(self, natural: Array, keep: bool) -> Array:
        places, (tightness, pull) = self.places, self.on_predictors
        alone, band = self.squares * tightness, self.band()
        diagonal, shift = natural.take(self.order, axis=1)
        np.add.at(diagonal, places.ravel(), alone.ravel() - self.messages.values[0])
        np.add.at(
            shift, places.ravel(), (self.coefficients * pull).ravel() - self.messages.values[1]
        )
        # A pivot is an element's precision once those on one side of it are integrated out.
        forward, slopes, failed = lapack.dpttrf(diagonal, band)
        backward = lapack.dpttrf(diagonal[::-1], band[::-1])[0][::-1]
        if failed or not (forward + backward > (1 + WEAKEST_CAVITY) * diagonal).all():
            return super().proposed(natural, keep)
        kept = 1 - alone[::-1] / np.stack([backward[places[1]], forward[places[0]]])
        precisions = alone * kept * (abs(kept) > ROUNDING)
        mean = lapack.dpttrs(forward, slopes, shift)[0].take(places)
        return np.stack([precisions, self.shifts(precisions, mean)])


def batches_of(piece: Piece, matrix: Sparse, size: int) -> list[Batch]:
    """`matrix` has the piece's coefficients on all `size` elements, in canonical form."""

    def batch(kind: type[Batch], rows: Array, count: int) -> Batch:
        places = matrix.indptr[rows] + np.arange(count)[:, None]
        elements, messages = matrix.indices[places].astype(np.intp), np.zeros((2, places.size))
        return kind(piece, rows, elements, matrix.data[places], Damped(messages))

    shortest = 1 if isinstance(piece, Site) else 2
    counts, found = np.diff(matrix.indptr), []
    for count in np.flatnonzero(np.bincount(counts)[shortest:])[::-1] + shortest:
        alike = np.flatnonzero(counts == count)
        if count == 2 and isinstance(piece, Quadratic):
            starts = matrix.indptr[alike]
            order = _along_chains(matrix.indices[starts], matrix.indices[starts + 1], size)
            if order is not None:
                found.append(batch(Chains, alike[order], count))
                continue
        splits = min(alike.size, 1 + alike.size * count // max(BATCH, size))
        found += [batch(Batch, rows, count) for rows in np.array_split(alike, splits)]
    return found


def _along_chains(earlier: Array, later: Array, size: int) -> Array | None:
    """An order of some links that follows each chain. None if they branch, or never meet."""
    if max(np.bincount(earlier).max(), np.bincount(later).max()) > 1:
        return None
    head = np.arange(size)
    head[later] = earlier
    if (head[earlier] == earlier).all():
        return None
    while not np.array_equal(further := head[head], head):
        head = further
    return np.lexsort((earlier, head[earlier]))
