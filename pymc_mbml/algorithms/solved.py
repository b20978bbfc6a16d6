"""Answers that are a product of block distributions, or a weighted sum of such products."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml import families
from pymc_mbml.algorithms.collapse import Solutions
from pymc_mbml.answer import Answer, JointGaussian, Moments
from pymc_mbml.arrays import Array, Sparse
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.expressions.nodes import Affine, Constant, Expression
from pymc_mbml.graph import ContinuousVariable, DiscreteVariable, Factor, State, Variable
from pymc_mbml.solvers.conjugate import DIRICHLET


def discrete_marginal(variable: DiscreteVariable, probabilities: Array, exact: bool = False) -> Any:
    """From probabilities of shape (states, elements). Exact ones need no check."""
    table = probabilities.reshape(variable.states, *variable.shape)
    table = table.transpose(*range(1, table.ndim), 0)
    table.flags.writeable = False
    return (families.Discrete.unchecked if exact else families.Discrete)(table, variable.values)


def indicators(values: Array, count: int) -> Array:
    return values == np.arange(count).reshape(-1, *[1] * values.ndim)


class Solved(Answer):
    """Independent blocks, with a batch of one."""

    def __init__(
        self,
        structure: Structure,
        solutions: Solutions,
        method: str,
        exact: bool,
        evidence: Callable[[], float | None],
    ) -> None:
        self.structure, self.solutions, self._evidence = structure, solutions, evidence
        self.method, self.exact = method, exact

    @cached_property
    def draw_budget(self) -> int:  # type: ignore[override]
        size = self.structure.graph.sizes.size + self.structure.graph.space.size + 1
        return int(min(max(200_000_000 // size, 4000), 20_000))

    @property
    def log_evidence(self) -> float | None:
        return self._evidence()

    def _over_batch(self, make: Callable[[Any], Any]) -> Any:
        """A distribution from `make`, which picks the batch axis of its parameters by a key."""
        return make(0)

    def _normal(self, mean: Array, variance: Array, shape: tuple[int, ...]) -> Any:
        mean, variance = np.broadcast_arrays(mean, variance)

        def make(key: Any) -> Any:
            mu, spread = (
                a[:, key].T.reshape(a[:, key].shape[1:] + shape) for a in (mean, variance)
            )
            return families.Gaussian(mu, np.sqrt(spread))

        return self._over_batch(make)

    def probabilities(self, variable: DiscreteVariable) -> Array:
        return self.solutions.discrete.marginals(variable.rows)[..., 0]

    def distribution(self, variable: Variable) -> Any:
        if isinstance(variable, DiscreteVariable):
            if 0 in variable.shape:
                return discrete_marginal(variable, np.zeros((variable.states, 0)))
            return discrete_marginal(variable, self.probabilities(variable), self.exact)
        block = self.structure.block_of.get(variable)
        if isinstance(block, ConjugateBlock):
            parameters = self.solutions.conjugates[block]
            return self._over_batch(lambda key: block.distribution(variable, parameters[..., key]))
        if block is None or variable.rebased:
            return self._linear(variable.expression, variable.shape)
        return self._gaussian(variable)

    def _gaussian(self, variable: ContinuousVariable) -> Any:
        belief = self.solutions.gaussian
        elements = belief.block.elements(variable)
        return self._normal(belief.mean[elements], belief.variances()[elements], variable.shape)

    def linear(self, table: Factor) -> Any:
        found = None if table.scope else self._linear(table.expression, (table.expression.size,))
        if found is None:
            return None
        if isinstance(found, families.Gaussian):
            return found[table.kind]
        if not isinstance(found, Moments):
            found = Moments(found.mean(), found.var())
        return Moments(found.mean[table.kind], found.variance[table.kind])

    def _linear(self, expression: Expression, shape: tuple[int, ...]) -> Any:
        found, belief = self._linear_moments(expression), self.solutions.gaussian
        if found is None:
            return None
        if belief and not expression.variables & ~belief.block.mask and (found[1] > 0).all():
            return self._normal(*found, shape)
        return self._moments(*found, shape)

    def _linear_moments(self, expression: Expression) -> tuple[Array, Array] | None:
        """The mean and variance of each row, for each member of the batch."""
        if not isinstance(expression, Affine | Constant):
            return None
        mean, belief = expression.offset[:, None], self.solutions.gaussian
        variance, unread = np.zeros((expression.size, 1)), 0
        if isinstance(expression, Affine):
            matrix, unread = expression.matrix, expression.matrix.nnz
            if belief is not None and expression.variables & belief.block.mask:
                own = matrix[:, belief.block.columns]
                mean, variance = mean + own @ belief.mean, belief.linear_variances(own)
                unread -= own.nnz
            for block, parameters in self.solutions.conjugates.items():
                if expression.variables & block.mask:
                    own = matrix[:, block.values]
                    own_mean, own_variance = _conjugate_sums(block, parameters, own)
                    mean, variance = mean + own_mean, variance + own_variance
                    unread -= own.nnz
        mean, variance = np.broadcast_arrays(mean, variance)
        return None if unread else (mean, variance)

    def _moments(self, mean: Array, variance: Array, shape: tuple[int, ...]) -> Moments:
        return Moments(mean[:, 0].reshape(shape), variance[:, 0].reshape(shape))

    def outcomes(self, table: Factor) -> Array | None:
        found = self.solutions.discrete.query(table.scope)
        return None if found is None else found[..., 0]

    def joint_gaussian(self, names: list[str]) -> JointGaussian | None:
        belief = self.solutions.gaussian
        if belief is None or belief.mean.shape[1] > 1:
            return None
        variables = {variable.name: variable for variable in belief.block.variables}
        if set(names) != set(variables) or any(v.rebased for v in variables.values()):
            return None
        order = np.r_[tuple(belief.block.elements(variables[name]) for name in names)]
        return JointGaussian(belief.mean[order, 0], belief.precision_matrix()[order][:, order])

    def draw(self, count: int, rng: np.random.Generator) -> State:
        members, solutions = np.zeros(count, int), self.solutions
        state = State(solutions.features[:, members], np.zeros((0, count), np.int32))
        if solutions.discrete is not None:
            state.states = solutions.discrete.draw(rng, members)
        draw_continuous(solutions, state.features, rng)
        return state


def draw_continuous(solutions: Solutions, features: Array, rng: np.random.Generator) -> None:
    """Fill in the blocks, from solutions whose batch is 1 or that of `features`."""
    count = features.shape[1]
    for block, parameters in solutions.conjugates.items():
        block.draw(features, np.broadcast_to(parameters, (*parameters.shape[:2], count)), rng)
    if solutions.gaussian is not None:
        features[solutions.gaussian.block.columns] = solutions.gaussian.draw(count, rng)


def _conjugate_sums(
    block: ConjugateBlock, parameters: Array, matrix: Sparse
) -> tuple[Array, Array]:
    """The mean and variance of `matrix @ values`."""
    mean, variance = block.family.moments(parameters)
    if block.family is not DIRICHLET:
        return matrix @ mean, matrix.power(2) @ variance
    # Within one simplex the covariance is (diag(mean) - mean mean') / (total + 1).
    width, units, _ = parameters.shape
    shrink = np.repeat(1 / (parameters.sum(axis=0) + 1), width, axis=0)
    simplexes = sparse.kron(sparse.eye_array(units), np.ones((width, 1)), "csr")
    shared = [
        (matrix @ sparse.diags_array(column) @ simplexes).power(2).sum(axis=1)
        for column in (mean * np.sqrt(shrink)).T
    ]
    return matrix @ mean, np.maximum(matrix.power(2) @ (mean * shrink) - np.transpose(shared), 0)
