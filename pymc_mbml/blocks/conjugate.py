"""Variables of one conjugate family that are independent given all the others."""

from typing import Any

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.errors import ImproperPosteriorError
from pymc_mbml.expressions.space import FEATURES, Segment, mask_of
from pymc_mbml.factors.part import Part, Weights, gradient, reading
from pymc_mbml.graph import ContinuousVariable
from pymc_mbml.solvers.conjugate import Family


class ConjugateBlock:
    """The log density is linear in this block's statistics, so its slope is the message to them.

    `coupled` holds the continuous variables that multiply those statistics.
    """

    def __init__(
        self, family: Family, variables: list[ContinuousVariable], parts: list[Part], coupled: int
    ) -> None:
        self.family, self.variables, self.coupled = family, variables, coupled
        segments = [variable.segment for variable in variables]
        self.mask = mask_of(segments)
        self.parts = reading(parts, self.mask)
        self.gated = any(part.factor.scope for part in self.parts)
        statistics = [family.columns(segment) for segment in segments]
        self.columns = np.hstack(statistics)
        self.ends = np.cumsum([each.shape[1] for each in statistics])
        # Values are made in one segment of their own, then copied to those of the variables.
        first, size = segments[0], sum(segment.size for segment in segments)
        self._joined = Segment(0, first.support, size, 0, first.lower, first.upper, first.width)
        self._features = np.concatenate(
            [s.columns(f) for f in FEATURES[first.support] for s in segments]
        )
        self.values = self._features[:size]

    def parameters(self, features: Array, weights: Weights) -> Array:
        """Those of the block's distribution given all else, as (width, units, batch)."""
        slope = gradient(self.parts, features, weights, self.mask)
        return self.family.parameters(slope[self.columns])

    def draw(
        self, features: Array, parameters: Array, rng: np.random.Generator, relaxation: float = 0
    ) -> None:
        """Without `relaxation`, the draw is independent of the values that it replaces."""
        parameters = np.fmax(parameters, 1e-300)
        if relaxation:
            logs = self.family.relax(parameters, features[self.columns], relaxation, rng)
        else:
            logs = self.family.draw(parameters, rng)
        drawn = np.empty((self._features.size, features.shape[1]))
        self._joined.write_logs(drawn, *logs)
        features[self._features] = drawn

    def distribution(self, variable: ContinuousVariable, parameters: Array) -> Any:
        """Parameters with a batch axis give a distribution with that axis first."""
        place = self.variables.index(variable)
        start = self.ends[place - 1] if place else 0
        return self.family.distribution(parameters[:, start : self.ends[place]], variable.shape)

    def require_proper(self, parameters: Array) -> None:
        faulty = np.flatnonzero(~(parameters > 0).all(axis=(0, 2)))
        if faulty.size:
            raise improper(self.variables[np.searchsorted(self.ends, faulty[0], "right")].name)


def improper(name: str) -> ImproperPosteriorError:
    return ImproperPosteriorError(
        f"The posterior of '{name}' is improper: neither its prior nor the data bound it, "
        "or they do so only beyond floating-point precision. Give it a proper, narrower prior."
    )
