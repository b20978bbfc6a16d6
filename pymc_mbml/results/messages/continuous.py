"""The natural parameters of the messages to conjugate and Gaussian variables.

The engine adds up what all rows send. Here the same terms are kept apart, by sender.

In a joint Gaussian, the slope of a log message at x is that of the log factor, averaged over the
posterior of the other elements given x. These slopes add up to that of the log marginal, loops or
not, and without loops they are the sum-product messages.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.algorithms.propagation.factorised import Factorised
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.arrays import Array, Sparse, row_numbers, with_data
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.blocks.gaussian import IndependentBelief, Piece
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.factors.part import Part, reading
from pymc_mbml.factors.quadratic import Quadratic
from pymc_mbml.graph import ContinuousVariable, Factor
from pymc_mbml.results.messages.slopes import slopes
from pymc_mbml.results.messages.wiring import Edges, Wiring

PAIRS_AT_ONCE = 2_000_000
ROUNDING = 1e-11
"""The share of its terms below which a sum is taken to cancel, so that a flat message is flat."""


class ContinuousMessages:
    def __init__(self, wiring: Wiring, answer: Solved) -> None:
        self.wiring, self.structure, self.solutions = wiring, answer.structure, answer.solutions
        self.loop: Any = getattr(answer, "loop", None)
        self._counts: dict[Factor, Sparse] = {}

    def natural(self, variable: ContinuousVariable) -> Array:
        """As (edges, parameters)."""
        block, edges = self.structure.block_of[variable], self.wiring.edges(variable.name)
        if isinstance(block, ConjugateBlock):
            return self._conjugate(variable, block, edges)
        return self._gaussian(variable, edges)

    def _rows(self, part: Part) -> Sparse:
        """How many rows each sender has in each of a part's entries."""
        factor = part.factor
        if factor not in self._counts:
            weights = 1.0
            if factor.scope:
                place = self.structure.scoped.index(factor)
                weights = self.solutions.discrete.outcome_probabilities(place)[..., 0]
            counts = self.wiring.by_sender(factor, weights)
            if factor.scope:  # the discrete elements have moved once since their counts were sent
                counts = _fractions(counts).multiply(self.loop.weights[factor].T).tocsr()
            self._counts[factor] = counts
        return self._counts[factor][:, part.positions]

    def _by_link(self, sites: Any, targets: Array, values: Array, count: int) -> Sparse:
        """The values of some sites' links, as (senders, targets)."""
        links, rows = sites.links, np.empty(targets.size, int)
        rows[slice(None) if links.link is None else links.link] = (
            links.slot % sites.factor.kind.size
        )
        senders = self.wiring.senders(sites.factor)[rows]
        return sparse.csr_array((values, (senders, targets)), (self.wiring.starts[-1], count))

    def _conjugate(self, variable: ContinuousVariable, block: Any, edges: Edges) -> Array:
        bit, columns = variable.segment.bit, block.family.columns(variable.segment)
        natural, features = np.zeros((edges.codes.size, len(columns))), self.solutions.features
        sites = [s for s in getattr(self.loop, "conjugate_sites", []) if s.block is block]
        terms: list[tuple[Part, Array]] = [
            (part, 1.0) for part in reading(block.parts, bit) if not (sites and part.factor.scope)
        ]
        for quadratic in self.structure.gaussian.quadratics if self.structure.gaussian else []:
            if quadratic.precision.variables & bit:
                variances = self.solutions.gaussian.predictor_variances(quadratic, features)
                terms.append((quadratic.precision, -0.5 * variances))
        for part, scale in terms:
            by_entry = slopes(part.expression, bit, columns.ravel(), features).multiply(scale)
            _add(natural, edges, self._rows(part) @ by_entry)
        stop = block.ends[block.variables.index(variable)]
        for each in sites:
            for place, values in enumerate(block.family.increments(each.messages.values)):
                sent = self._by_link(each, each.unit, values, block.ends[-1])
                _add(natural[:, place:], edges, sent[:, stop - edges.units : stop])
        return natural

    def _gaussian(self, variable: ContinuousVariable, edges: Edges) -> Array:
        belief, bit = self.solutions.gaussian, variable.segment.bit
        block = belief.block
        side: Any = getattr(self.loop, "side", None)
        own, features = block.elements(variable), self.solutions.features.copy()
        precision, shift = np.zeros((2, edges.codes.size, 1))
        if factorised := isinstance(side, Factorised):
            features[block.columns] = 0
        standins = list(self._standins(side))
        replaced = {piece.part for piece, _, _ in standins} | {site.part for site in block.sites}
        for part in reading(block.parts, bit):
            if part not in replaced:
                by_entry = slopes(part.expression, bit, block.columns[own], features)
                _add(shift, edges, self._rows(part) @ by_entry)
        squares = [q for q in block.quadratics if q.part not in replaced]
        for piece, tightness, pull in [*standins, *map(self._square, squares)]:
            if not piece.predictor.variables & bit:
                continue
            matrix = slopes(piece.predictor, block.mask, block.columns, features)
            if factorised:  # longer rows have messages of their own
                longer = matrix.multiply(np.diff(matrix.indptr)[:, None] > 1).tocsr()
                linear = tightness.multiply(evaluate(piece.predictor, features).T)
                _add(shift, edges, linear @ longer[:, own])
                matrix = matrix - longer
            _add(precision, edges, tightness @ self._leverages(matrix, own))
            if pull is not None:
                pull = pull - tightness.multiply(evaluate(piece.predictor, features).T)
                _add(shift, edges, pull @ matrix[:, own])
        shift += precision * features[block.columns[own]][edges.unit]
        for batch in side.batches if factorised else []:
            for total, sent in zip((precision, shift), self._batch(batch), strict=True):
                _add(total, edges, sent[:, own])
        spread = np.sqrt(belief.variances()[own])[edges.unit]
        shift[(precision == 0) & (abs(shift) * spread < ROUNDING)] = 0
        return np.hstack([shift, -precision / 2])

    def _square(self, quadratic: Quadratic) -> tuple[Piece, Sparse, None]:
        part = quadratic.precision
        precisions = evaluate(part.expression, self.solutions.features).T
        return quadratic, self._rows(part).multiply(precisions).tocsr(), None

    def _standins(self, side: Any) -> Iterator[tuple[Piece, Sparse, Sparse]]:
        """The precisions and shifts, as (senders, predictors), that stand in for each piece."""
        for sites in getattr(side, "sites", []):
            rows = self._rows(sites.site.part)
            precision, shift = (rows.multiply(v[None]).tocsr() for v in sites.messages.values)
            yield sites.site, precision, shift
        for squares in getattr(self.loop, "gated_squares", []):
            precision, shift = (
                self._by_link(squares, squares.links.leader, values, squares.ends[-1])
                for values in squares.messages.values
            )
            for quadratic, stop in zip(squares.quadratics, squares.ends, strict=True):
                own = slice(stop - quadratic.predictor.size, stop)
                yield quadratic, precision[:, own], shift[:, own]

    def _batch(self, batch: Any) -> Iterator[Sparse]:
        """The precisions and shifts of factorised messages, as (senders, elements)."""
        is_square = isinstance(batch.piece, Quadratic)
        rows = self._rows(batch.piece.precision if is_square else batch.piece.part)
        places = np.broadcast_to(batch.rows, batch.elements.shape).ravel(), batch.elements.ravel()
        shape = rows.shape[1], self.solutions.gaussian.block.size
        for values in batch.messages.values:  # the equal rows of a square share one message
            yield (_fractions(rows) if is_square else rows) @ sparse.csr_array(
                (values, places), shape
            )

    @cached_property
    def _covariances(self) -> Sparse:
        """Between the elements that some row reads together."""
        belief = self.solutions.gaussian
        size, (rows, columns) = belief.block.size, belief.block.positions
        low, high = np.minimum(rows, columns).astype(np.int64), np.maximum(rows, columns)
        _, first = np.unique(low * size + high, return_index=True)
        low, high = low[first], high[first]
        half = belief.factorisation.covariances()[first, 0] * np.where(low == high, 0.5, 1)
        matrix = sparse.csr_array((half, (low, high)), shape=(size, size))
        return matrix + matrix.T

    def _leverages(self, matrix: Sparse, own: slice) -> Sparse:
        """Each coefficient, times how far its predictor moves with its element in the posterior."""
        belief, chosen = self.solutions.gaussian, matrix[:, own]
        if isinstance(belief, IndependentBelief) or np.diff(matrix.indptr).max() <= 1:
            return chosen.power(2)
        rows, elements = row_numbers(chosen), chosen.indices + own.start
        moves, step = np.empty(chosen.nnz), 1 + PAIRS_AT_ONCE // np.diff(matrix.indptr).max()
        for start in range(0, chosen.nnz, step):
            chunk = slice(start, start + step)
            read = matrix[rows[chunk]]
            place = row_numbers(read)
            terms = read.data * self._covariances[elements[chunk][place], read.indices]
            total = np.bincount(place, terms)
            moves[chunk] = total * (abs(total) > ROUNDING * np.bincount(place, abs(terms)))
        return with_data(chosen, chosen.data * moves / belief.variances()[elements, 0])


def _fractions(counts: Sparse) -> Sparse:
    """Each sender's share of the rows in each entry."""
    return counts.multiply(1 / np.maximum(counts.sum(axis=0), 1e-300)[None]).tocsr()


def _add(natural: Array, edges: Edges, sent: Sparse) -> None:
    """Add values (senders, parameters * units) to the edges that carry them."""
    sent = sparse.coo_array(sent)
    sent.eliminate_zeros()
    parameter, unit = np.divmod(sent.col, edges.units)
    np.add.at(natural, (edges.find(sent.row, unit), parameter), sent.data)
