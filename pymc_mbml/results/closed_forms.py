"""The marginals of Deterministics and of variables drawn last, where no draws are needed.

Each function gives flat rows: a family, `Moments`, or None if there is no closed form.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_mbml.answer import Answer, Moments
from pymc_mbml.arrays import Array
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.linear import take
from pymc_mbml.expressions.nodes import Affine, Constant, Expression, Mapped
from pymc_mbml.families import Discrete, Gamma, Gaussian, InverseGamma, Mixture
from pymc_mbml.graph import Factor, FactorGraph
from pymc_mbml.lowering.predictions import Prediction
from pymc_mbml.results.estimates import fits_table

NORMAL_SCORES = np.linspace(-16, 16, 801)
"""A trapezoid rule on these is exact to rounding for a sigmoid or an exp of a wide Gaussian."""


def moments_of(rows: Any) -> Moments:
    return rows if isinstance(rows, Moments) else Moments(rows.mean(), rows.var())


class ClosedForms:
    def __init__(self, graph: FactorGraph, answer: Answer) -> None:
        self.graph, self.answer = graph, answer

    def deterministic(self, table: Factor, dtype: np.dtype) -> Any:
        if not isinstance(table.expression, Constant) or (dtype.kind == "f" and not table.scope):
            return self._rows(table, integrate=dtype.kind == "f")
        weights, entries = self._outcomes(table), table.expression.offset
        if weights is None or not np.isfinite(entries).all():
            return None
        values = np.array([0, 1]) if dtype.kind == "b" else np.unique(entries)
        if not fits_table(values.size, table.kind.size):
            return self._rows(table, integrate=False)
        places = np.searchsorted(values, entries).reshape(table.kinds, table.outcomes)
        if places.shape[1] == values.size and (places == np.arange(values.size)).all():
            p = weights
        else:
            p, rows = np.zeros((values.size, table.kind.size)), np.arange(table.kind.size)
            for place, weight in zip(places.T, weights, strict=True):
                p[place[table.kind], rows] += weight
        return Discrete(p.T, values if dtype.kind == "f" else values.astype(int))

    def predicted(self, prediction: Prediction, size: int) -> Any:
        location = self._rows(prediction.mean, integrate=True)
        if location is None:
            return None
        moments = moments_of(location)
        if prediction.noise is None:
            return Discrete(np.maximum(moments.mean, 0).reshape(size, -1))
        if prediction.distribution == "bernoulli":
            p = np.clip(moments.mean, 0, 1)
            return Discrete(np.stack([1 - p, p]).T)
        noise = self._rows(prediction.noise, integrate=True)
        if noise is None:
            return None
        variance = moments.variance + moments_of(noise).mean
        is_fixed = isinstance(prediction.noise.expression, Constant) and not prediction.noise.scope
        if prediction.distribution == "normal" and is_fixed:
            if isinstance(location, Gaussian):
                return Gaussian(moments.mean, variance=variance)
            if isinstance(location, Mixture) and isinstance(location.components, Gaussian):
                parts = location.components
                widened = Gaussian(parts.mean(), variance=parts.var() + noise.mean())
                return Mixture(location.weights, widened)
        if np.any(prediction.curvature):
            variance = variance + prediction.curvature * (moments.variance + moments.mean**2)
        return Moments(moments.mean, np.maximum(variance, 0))

    def _outcomes(self, table: Factor) -> Array | None:
        return self.answer.outcomes(table) if table.scope else np.ones((1, table.kind.size))

    def _rows(self, table: Factor, integrate: bool) -> Any:
        if table.scope is None:
            return self._continuous(table, integrate)
        if table.expression.variables and not self._discrete_part_is_independent():
            return self.answer.linear(table)
        entries = self._continuous(_plain_table(table, table.expression), integrate)
        weights = None if entries is None else self.answer.outcomes(table)
        if weights is None:
            return None
        chosen = table.kind * table.outcomes + np.arange(table.outcomes)[:, None]
        moments = moments_of(entries)
        mixture = Mixture(weights, Gaussian(moments.mean, variance=moments.variance)[chosen])
        return mixture if isinstance(entries, Gaussian) else moments_of(mixture)

    def _discrete_part_is_independent(self) -> bool:
        """Exactness is not enough: rates still depend on a switchpoint that was summed out."""
        joined = any(factor.scope and factor.expression.variables for factor in self.graph.factors)
        return self.answer.exact and not joined

    def _continuous(self, table: Factor, integrate: bool) -> Any:
        expression = table.expression
        if isinstance(expression, Constant):
            values = expression.offset[table.kind]
            return None if np.isnan(values).any() else Gaussian(values, 0.0)
        if isinstance(expression, Affine) and not (varies := expression.counts > 0).all():
            # Asked apart from the constants, the other rows may be seen to be Gaussian.
            part = self._continuous(
                _plain_table(table, take(expression, np.flatnonzero(varies))), False
            )
            places = np.where(varies, np.cumsum(varies) - 1, -1)[table.kind]
            constants = np.broadcast_to(expression.offset, expression.size)[table.kind]
            return part and with_constants(part, places, constants)
        rows = self.answer.linear(table) or self._reciprocals(table)
        return self._integrated(table) if rows is None and integrate else rows

    def _reciprocals(self, table: Factor) -> Moments | None:
        """The moments of rows `a / x + b`, such as the variance that goes with a precision."""
        expression = table.expression
        if not isinstance(expression, Affine) or expression.counts.max() > 1:
            return None
        segment = self.graph.space.within(expression.variables)[0]
        if segment.support != "positive":
            return None
        matrix = expression.matrix[:, segment.rows("reciprocal")]
        inverse = _reciprocal(self.answer.distribution(self.graph.continuous[segment.number]))
        if matrix.nnz != expression.matrix.nnz or inverse is None:
            return None
        mean = matrix @ np.ravel(inverse.mean()) + expression.offset
        return Moments(mean[table.kind], (matrix.power(2) @ np.ravel(inverse.var()))[table.kind])

    def _integrated(self, table: Factor) -> Moments | None:
        """The moments of a smooth function of one Gaussian predictor."""
        expression = table.expression
        predictors = [node for node in expression.nodes if isinstance(node, Affine)]
        mixes_rows = any(isinstance(node, Mapped) for node in expression.nodes)
        if len(predictors) != 1 or mixes_rows or not expression.smooth:
            return None
        belief = self.answer.linear(_plain_table(table, predictors[0]))
        if not isinstance(belief, Gaussian):
            return None
        mean, sd = belief.mean()[:, None], belief.std()[:, None]
        centre = evaluate(expression, np.empty((0, 1)), {predictors[0]: mean})
        first, second, total = 0.0, 0.0, np.exp(-(NORMAL_SCORES**2) / 2).sum()
        for scores in np.array_split(NORMAL_SCORES, 50):
            known: Any = {predictors[0]: mean + sd * scores}
            gaps = evaluate(expression, np.empty((0, scores.size)), known) - centre
            weights = np.exp(-(scores**2) / 2) / total
            first, second = first + gaps @ weights, second + gaps**2 @ weights
        if not np.isfinite(second).all():
            return None
        return Moments(
            (centre[:, 0] + first)[table.kind], np.maximum(second - first**2, 0)[table.kind]
        )


def _reciprocal(belief: Any) -> Any:
    if isinstance(belief, Mixture):
        components = _reciprocal(belief.components)
        return components and Mixture(belief.weights, components)
    if isinstance(belief, Gamma | InverseGamma):
        return (InverseGamma if isinstance(belief, Gamma) else Gamma)(belief.alpha, belief.beta)
    return None


def _plain_table(table: Factor, expression: Expression) -> Factor:
    """An expression as a table with a row for each of its elements."""
    source = replace(table.sources[0], shape=(expression.size,))
    return Factor([source], np.arange(expression.size), expression.size, expression)


def with_constants(part: Any, places: Array, constants: Array) -> Any:
    """Rows that are `part[places]` where `places` is not negative, and `constants` elsewhere."""
    varies = places >= 0
    if isinstance(part, Discrete):
        values = np.union1d(part.values, constants[~varies])
        if fits_table(values.size, places.size):
            p = ((values[:, None] == constants) & ~varies).astype(float)
            cells = np.ix_(np.searchsorted(values, part.values), varies)
            p[cells] = part.p.reshape(-1, part.values.size)[places[varies]].T
            return Discrete(p.T, values)
    moments = moments_of(part)
    mean = np.where(varies, np.ravel(moments.mean)[places], constants)
    variance = np.where(varies, np.ravel(moments.variance)[places], 0.0)
    if isinstance(part, Gaussian):
        return Gaussian(mean, variance=variance)
    return Moments(mean, variance)
