"""Normal-Gamma models: a conjugate precision that scales the whole of a Gaussian.

Each Gaussian element belongs to one unit of the precision (or to none), and every square that
reads it has that unit as a factor. Then the Gaussian's mean does not depend on the precision, and
integrating it out takes half a count per element from the unit's shape.
"""

from typing import Any

import numpy as np

from pymc_mbml import families
from pymc_mbml.algorithms.collapse import collapse_around, leftover
from pymc_mbml.algorithms.exact import origin, require_posterior
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.answer import JointGaussian, Moments
from pymc_mbml.arrays import Array, row_numbers
from pymc_mbml.blocks.conjugate import ConjugateBlock
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.expressions.nodes import Affine, Constant, Expression
from pymc_mbml.graph import ContinuousVariable, State
from pymc_mbml.solvers.conjugate import GammaFamily


def scaling_block(structure: Structure) -> tuple[ConjugateBlock, Array] | None:
    """The precision, and the unit (or -1) of each Gaussian element, if the model has this form."""
    gaussian, solver = structure.gaussian, structure.discrete_solver()
    if not gaussian or structure.others or gaussian.sites or (solver and not solver.exact):
        return None
    tied = [block for block in structure.conjugates if block.coupled]
    if len(tied) != 1 or any(block.gated for block in structure.blocks) or not gaussian.solver:
        return None
    (block,) = tied
    squares = {quadratic.part for quadratic in gaussian.quadratics if quadratic.whole}
    if not isinstance(block.family, GammaFamily) or not squares.issuperset(gaussian.parts):
        return None
    unit_of = np.full(structure.graph.space.size, -2)
    unit_of[block.columns[1]] = np.arange(block.columns.shape[1])
    elements, units = [], []
    for quadratic in gaussian.quadratics:
        row_unit = _units(quadratic.precision.expression, unit_of)
        if row_unit is None or quadratic.predictor.variables & ~gaussian.mask:
            return None
        matrix = quadratic.jacobian.matrix
        elements.append(quadratic.jacobian.elements[matrix.indices])
        units.append(row_unit[row_numbers(matrix)])
    owner = np.full(gaussian.size, -1)
    owner[np.concatenate(elements)] = np.concatenate(units)
    return (
        (block, owner) if (owner[np.concatenate(elements)] == np.concatenate(units)).all() else None
    )


def _units(precision: Expression, unit_of: Array) -> Array | None:
    units = np.full(precision.size, -1)
    if isinstance(precision, Constant):
        return units
    if not isinstance(precision, Affine) or (precision.counts + (precision.offset != 0) > 1).any():
        return None
    units[precision.counts == 1] = unit_of[precision.matrix.indices]
    return None if (units == -2).any() else units


class NormalGamma(Solved):
    """The Gaussian's belief is the one at precision 1."""

    def __init__(self, structure: Structure, block: ConjugateBlock, owner: Array) -> None:
        collapse = collapse_around(structure, block.mask, sums_discrete=True, whole=True)
        assert leftover(collapse) == block.variables
        features = origin(structure)
        features[block.columns[0]], features[block.columns[1]] = 0, 1
        solutions = collapse(features, structure.fixed_weights)
        require_posterior(structure, solutions)
        parameters = block.parameters(solutions.features, structure.fixed_weights)
        parameters[0, :, 0] -= np.bincount(owner + 1, minlength=parameters.shape[1] + 1)[1:] / 2
        block.require_proper(parameters)
        solutions.conjugates[block] = parameters
        # The collapsed density at precision 1 holds exp(-rate), which the normaliser replaces.
        rest = (parameters[1] + block.family.log_normaliser(parameters)).sum()
        evidence = float(solutions.log_density[0] + rest + structure.graph.log_volume)
        super().__init__(structure, solutions, "exact", True, lambda: evidence)
        self.block, self.owner = block, owner

    def _by_element(self, values: Array, unowned: float) -> Array:
        return np.vstack([values, np.full((1, values.shape[1]), unowned)])[self.owner]

    def _gaussian(self, variable: ContinuousVariable) -> Any:
        belief = self.solutions.gaussian
        elements = belief.block.elements(variable)
        if (self.owner[elements] < 0).all():
            return super()._gaussian(variable)
        if (self.owner[elements] < 0).any():
            return self._linear(variable.expression, variable.shape)
        shape, rate = (
            self._by_element(each, 1)[elements] for each in self.solutions.conjugates[self.block]
        )
        scale = np.sqrt(belief.variances()[elements] * rate / shape)
        return families.StudentT(
            *(a.reshape(variable.shape) for a in (2 * shape, belief.mean[elements], scale))
        )

    def _linear(self, expression: Expression, shape: tuple[int, ...]) -> Any:
        belief = self.solutions.gaussian
        if not expression.variables & belief.block.mask:
            return super()._linear(expression, shape)
        if not isinstance(expression, Affine) or expression.variables & ~belief.block.mask:
            return None
        count, rate = self.solutions.conjugates[self.block]
        if (count <= 1).any():
            return None
        matrix = expression.matrix[:, belief.block.columns]
        spread = matrix.multiply(np.sqrt(self._by_element(rate / (count - 1), 1)).T).tocsr()
        mean = matrix @ belief.mean[:, 0] + expression.offset
        return Moments(mean.reshape(shape), belief.linear_variances(spread).reshape(shape))

    def joint_gaussian(self, names: list[str]) -> JointGaussian | None:
        return None

    def draw(self, count: int, rng: np.random.Generator) -> State:
        state, belief = super().draw(count, rng), self.solutions.gaussian
        precision = self._by_element(state.features[self.block.columns[1]], 1)
        noise = state.features[belief.block.columns] - belief.mean
        state.features[belief.block.columns] = belief.mean + noise / np.sqrt(precision)
        return state
