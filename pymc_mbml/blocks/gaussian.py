"""All variables with Normal priors, held as one joint Gaussian."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml import limits
from pymc_mbml.arrays import Array, Sparse
from pymc_mbml.blocks.conjugate import improper
from pymc_mbml.expressions.evaluation import Values, add_gradient, evaluate
from pymc_mbml.expressions.nodes import Affine
from pymc_mbml.expressions.operations import LOG_SQRT_2PI
from pymc_mbml.expressions.space import mask_of
from pymc_mbml.factors.part import Weights, gradient, reading
from pymc_mbml.factors.quadratic import Quadratic
from pymc_mbml.factors.reading import Reading
from pymc_mbml.factors.site import Site
from pymc_mbml.graph import ContinuousVariable
from pymc_mbml.solvers.gaussian import Design, gaussian_solver

Piece = Quadratic | Site
Messages = dict[Piece, tuple[Array, Array]]
"""Precision, and precision times mean, that stand in for a piece on each of its predictors."""

CHUNK = 4_000_000


def columns_of(variables: list[ContinuousVariable]) -> Array:
    return np.concatenate([np.zeros(0, int), *(v.segment.columns() for v in variables)])


def _equal(a: Array, b: Array) -> bool:
    return a is b or np.array_equal(a, b)


class GaussianBlock:
    def __init__(self, variables: list[ContinuousVariable], readings: list[Reading]) -> None:
        self.variables, self.columns = variables, columns_of(variables)
        self.mask, self.size = mask_of([v.segment for v in variables]), self.columns.size
        self.quadratics = [quadratic for each in readings for quadratic in each.quadratics]
        self.sites = [site for each in readings for site in each.sites]
        self.pieces: list[Piece] = [*self.quadratics, *self.sites]
        self.parts = reading([part for each in readings for part in each.parts], self.mask)
        self.gated = any(part.factor.scope for part in self.parts)
        self.coupled = 0
        """The other continuous variables that its distribution depends on."""
        for part in self.parts:
            self.coupled |= part.variables & ~self.mask if part.expression.children else 0
        self.ends = np.cumsum([variable.segment.size for variable in variables])
        self._fixed: Any = None  # a precision that nothing latent moves, with its factorisation

    def elements(self, variable: ContinuousVariable) -> slice:
        end = self.ends[self.variables.index(variable)]
        return slice(end - variable.segment.size, end)

    @cached_property
    def bare_squares(self) -> list[Quadratic]:
        """Those that are a whole part, and square a finite predictor that only this block moves."""
        return [
            quadratic
            for quadratic in self.quadratics
            if quadratic.whole
            and isinstance(predictor := quadratic.predictor, Affine)
            and not predictor.variables & ~self.mask
            and np.isfinite(predictor.offset).all()
        ]

    @cached_property
    def positions(self) -> tuple[Array, Array]:
        pairs = [(np.zeros(0, int),) * 2] + [piece.jacobian.positions for piece in self.pieces]
        rows, columns = zip(*pairs, strict=True)
        return np.concatenate(rows), np.concatenate(columns)

    @cached_property
    def spans(self) -> dict[Piece, slice]:
        """Where each piece's values lie among `positions`."""
        ends = np.cumsum([0] + [piece.jacobian.positions[0].size for piece in self.pieces])
        return dict(zip(self.pieces, map(slice, ends[:-1], ends[1:]), strict=True))

    @cached_property
    def solver(self) -> Any:
        """None if the precision matrix would fill in past the limits."""
        if sum(piece.jacobian.design.pair_count for piece in self.pieces) > limits.GAUSSIAN_PAIRS:
            return None
        return gaussian_solver(self.size, *self.positions)

    def solve(
        self, features: Array, weights: Weights, messages: Messages, known: Values | None = None
    ) -> "Belief":
        """The block given all else. The mean is one Newton step from its values in `features`."""
        known, values = {} if known is None else known, []
        for square in self.bare_squares:
            if square.part.factor.scope and square not in messages:
                # The precision matrix needs these, and with them the slope is cheap.
                precisions = square.row_precisions(features, weights, known)
                messages = messages | {square: (precisions, 0.0)}
        for piece in self.pieces:
            if piece in messages:
                gram = piece.jacobian.design.gram(messages[piece][0])
                values.append(piece.jacobian.precision(gram, features))
            elif isinstance(piece, Quadratic):
                values.append(piece.precision_values(features, weights, known))
        if messages or self.coupled or self.gated:
            factorisation, stacked = self._factorised(values)
        else:
            if self._fixed is None or not all(map(_equal, values, self._fixed[0])):
                self._fixed = values, *self._factorised(values)
            _, factorisation, stacked = self._fixed
        step = factorisation.solve(self.slope(features, weights, messages, known))
        return Belief(self, features.take(self.columns, axis=0) + step, factorisation, stacked)

    def _factorised(self, values: list[Array]) -> tuple[Any, Array]:
        batch = max((each.shape[1] for each in values), default=1)
        stacked = np.empty((self.positions[0].size, batch))
        for span, each in zip(self.spans.values(), values, strict=True):
            stacked[span] = each
        return self.solver.factorise(stacked), stacked

    def borrow(self, old: "GaussianBlock") -> None:
        """Take over what still fits from the block of the same model with other data."""
        if "solver" not in vars(old) or old.size != self.size:
            return
        if [piece.jacobian for piece in old.pieces] == [piece.jacobian for piece in self.pieces]:
            self.solver, self._fixed = old.solver, old._fixed
            if old.solver is not None:
                self.positions = old.positions
        elif old.solver is not None and all(map(np.array_equal, old.positions, self.positions)):
            self.solver = old.solver

    def slope(
        self, features: Array, weights: Weights, messages: Messages, known: Values | None = None
    ) -> Array:
        replaced, known = {piece.part for piece in messages}, {} if known is None else known
        parts = [part for part in self.parts if part not in replaced]
        total = gradient(parts, features, weights, self.mask, known)
        for piece, (precision, shift) in messages.items():
            pull = shift - precision * evaluate(piece.predictor, features, known)
            add_gradient(piece.predictor, pull, known, self.mask, total)
        own = total.take(self.columns, axis=0)
        return own if np.isfinite(own).all() else np.nan_to_num(own, copy=False)

    def name_of(self, element: int) -> str:
        return self.variables[np.searchsorted(self.ends, element, "right")].name


@dataclass(eq=False)
class Belief:
    """A batch of joint Gaussians. `values` are the precision's, at the block's positions."""

    block: GaussianBlock
    mean: Array
    factorisation: Any
    values: Array

    @property
    def valid(self) -> Array:
        return self.factorisation.valid & np.isfinite(self.mean.sum(axis=0))

    @property
    def log_normaliser(self) -> Array:
        """The log integral of the density, divided by its value at the mean."""
        return self.block.size * LOG_SQRT_2PI - 0.5 * self.factorisation.log_determinant

    def require_proper(self) -> None:
        if not self.factorisation.valid.all():
            raise improper(self.block.name_of(self.factorisation.singular_element()))

    def variances(self) -> Array:
        return self.factorisation.variances()

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.mean + self.factorisation.colour(rng.standard_normal((self.block.size, count)))

    def predictor_variances(self, piece: Piece, features: Array) -> Array:
        covariances = self.factorisation.covariances()[self.block.spans[piece]]
        return np.maximum(piece.jacobian.variances(covariances, features), 0)

    def precision_matrix(self) -> Sparse:
        (rows, columns), size = self.block.positions, self.block.size
        half = self.values[:, 0] * np.where(rows == columns, 0.5, 1)
        matrix = sparse.csr_array((half, (rows, columns)), shape=(size, size))
        return matrix + matrix.T

    def linear_variances(self, matrix: Sparse) -> Array:
        """The variance of each row of `matrix @ elements`, as (rows, batch)."""
        rows, size, batch = matrix.shape[0], self.block.size, self.values.shape[1]
        if np.diff(matrix.indptr).max(initial=0) <= 1:
            return matrix.power(2) @ self.variances()
        if (rows > 50 and rows * size > CHUNK) or batch > 1:
            variances = self._variances_by_pattern(Design(matrix))
            if variances is not None:
                return variances
        step = max(1, CHUNK // size) if batch == 1 else 1
        chunks = (matrix[start : start + step].toarray().T for start in range(0, rows, step))
        if batch > 1:
            chunks = (np.repeat(chunk, batch, axis=1) for chunk in chunks)
        sums = [(self.factorisation.pull_back(chunk) ** 2).sum(axis=0) for chunk in chunks]
        return np.concatenate(sums).reshape(rows, batch)

    def _variances_by_pattern(self, design: Design) -> Array | None:
        """Factorise again with the wanted pairs in the pattern, which makes them cheap."""
        if design.pair_count > limits.GAUSSIAN_PAIRS:
            return None
        pairs = zip(self.block.positions, design.pairs, strict=True)
        solver = gaussian_solver(self.block.size, *map(np.concatenate, pairs))
        if solver is None:
            return None
        values = np.pad(self.values, [(0, design.pairs[0].size), (0, 0)])
        covariances = solver.factorise(values).covariances()[len(self.values) :]
        return np.maximum(design.row_variances(covariances), 0)


@dataclass(eq=False)
class IndependentBelief:
    """The factorised stand-in for a `Belief`."""

    block: GaussianBlock
    mean: Array
    variance: Array

    @property
    def valid(self) -> Array:
        return ((self.variance > 0) & np.isfinite(self.variance + self.mean)).all(axis=0)

    @property
    def log_normaliser(self) -> Array:
        return self.block.size * LOG_SQRT_2PI + 0.5 * np.log(self.variance).sum(axis=0)

    def require_proper(self) -> None:
        if not self.valid.all():
            usable = (self.variance > 0) & np.isfinite(self.variance)
            raise improper(self.block.name_of(int(np.argmin(usable))))

    def variances(self) -> Array:
        return self.variance

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.mean + np.sqrt(self.variance) * rng.standard_normal((self.block.size, count))

    def predictor_variances(self, piece: Piece, features: Array) -> Array:
        return self.linear_variances(piece.jacobian.matrix)

    def precision_matrix(self) -> Sparse:
        return sparse.diags_array(1 / self.variance[:, 0], format="csr")

    def linear_variances(self, matrix: Sparse) -> Array:
        return matrix.power(2) @ self.variance
