"""Between the values of variables and PyMC's transformed points, in NumPy and for a batch."""

from typing import Any

import numpy as np
from pymc.logprob.transforms import SimplexTransform

from pymc_mbml.arrays import Array
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.graph import State
from pymc_mbml.lowering.evaluator import Evaluator
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.lowering.numpy_forms import Batch
from pymc_mbml.lowering.symbols import Symbol, typed


class Transform:
    """The transform of one free variable, which may be none.

    It may read other variables, such as bounds, so each method takes an evaluator that knows those.
    """

    def __init__(self, rv: Symbol, lowered: Lowered) -> None:
        outline = lowered.outline
        self.rv, self.value = rv, outline.model.rvs_to_values[rv]
        self.name, self.key = rv.name, self.value.name
        self.dtype = np.dtype(self.value.dtype)
        self.link = outline.model.rvs_to_transforms[rv]
        self.reads_variables = False
        if self.link is None:
            return
        self._constraints, self._inside = outline.constraints[rv], rv.type()
        self._forward = self.link.forward(self._inside, *rv.owner.inputs)
        self._backward = self.link.backward(self.value, *rv.owner.inputs)
        self._log_jacobian = self.link.log_jac_det(self.value, *rv.owner.inputs)
        self.reads_variables = bool(outline.parents([self._backward]))

    def inside(self, evaluator: Evaluator) -> Array:
        """The variable's values, moved off any edge of the support that rounding put them on."""
        values = evaluator.batched(self.rv)
        if self.link is None:
            return values
        precision = np.finfo(self.dtype)
        if self._constraints.simplex:
            return np.maximum(values, precision.tiny)
        if self._constraints.foreign:
            return values
        for ends in self._constraints.limits:
            for end, sign, clip in zip(ends, (1, -1), (np.fmax, np.fmin), strict=True):
                if end is not None:
                    edge: Array = end if np.isscalar(end) else _aligned(evaluator(end), values.ndim)
                    gap = np.where(np.isfinite(edge), abs(edge) * precision.eps, 0)
                    values = clip(values, edge + sign * np.maximum(gap, precision.tiny))
        return values

    def forward(self, evaluator: Evaluator) -> Array:
        """Transformed values, which are finite. The evaluator knows them afterwards."""
        values = self.inside(evaluator)
        if self.link is not None:
            evaluator.known[self._inside] = Batch(values)
            far = -float(np.log(np.finfo(self.dtype).tiny))
            values = evaluator.batched(self._forward)
            if np.isinf(values).any():
                values = np.nan_to_num(values, nan=np.nan, posinf=far, neginf=-far)
        evaluator.known[self.value] = Batch(values)
        return values

    def backward(self, evaluator: Evaluator, transformed: Array) -> Array:
        """The variable's values. The evaluator knows them afterwards."""
        values = typed(transformed, self.value)
        if self.link is not None:
            evaluator.known[self.value] = Batch(values)
            values = evaluator.batched(self._backward)
        evaluator.known[self.rv] = Batch(values)
        return values

    def log_jacobian(self, evaluator: Evaluator) -> Array:
        """One total for each member of the batch. `forward` must have run."""
        if self.link is None:
            return 0.0
        if type(self.link) is SimplexTransform:  # PyMC's formula overflows until it is compiled
            values = evaluator.batched(self._inside)
            return _totals(np.log(values) + np.log(values.shape[-1]) / values.shape[-1])
        return _totals(evaluator.batched(self._log_jacobian))


class Transforms:
    """The transforms of all free variables, by name and in the model's order."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self.of = {rv.name: Transform(rv, lowered) for rv in lowered.outline.free}
        self._densities: dict[tuple[str, ...], list[Symbol]] = {}

    def log_density(self, structure: Structure, state: State, evaluator: Evaluator) -> Array:
        """PyMC's `lp`: the model's log density on the transformed space.

        Variables outside the graph count if the evaluator has drawn them. The others are
        integrated out, so that nothing is drawn only for this.
        """
        present = [each for each in self.of.values() if each.rv in evaluator.known]
        total, moved = np.zeros(state.batch), {}
        for each in present:
            if each.link is not None:
                # A state's logs reach past the smallest float, and must match the Jacobian's.
                inside = each.inside(evaluator)
                if (inside != evaluator.batched(each.rv)).any():
                    moved[each.name] = inside
            each.forward(evaluator)
            total += each.log_jacobian(evaluator)
        if moved:
            state = state.members(np.arange(state.batch))
            self.lowered.graph.assign(state, moved)
        outside = set(self.lowered.forward_names)
        for density in self._densities_of(tuple(t.name for t in present if t.name in outside)):
            total += _totals(evaluator.batched(density))
        return total + structure.log_density(state)

    def _densities_of(self, names: tuple[str, ...]) -> list[Symbol]:
        if names and names not in self._densities:
            variables, model = [self.of[name].rv for name in names], self.lowered.outline.model
            self._densities[names] = model.logp(variables, jacobian=False, sum=False)
        return self._densities.get(names, [])


def _aligned(value: Any, ndim: int) -> Array:
    """A value that broadcasts against a batch of `ndim` axes."""
    if not isinstance(value, Batch):
        return value
    return value.array.reshape(len(value.array), *[1] * (ndim - value.array.ndim), *value.shape)


def _totals(values: Array) -> Array:
    return values.sum(axis=tuple(range(1, values.ndim)))
