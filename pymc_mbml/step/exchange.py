"""Keeps one chain's state and PyMC's point alike. This runs at every step, so it does little."""

import numpy as np
from pymc.logprob.transforms import LogOddsTransform, LogTransform

from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.arrays import Array
from pymc_mbml.graph import ContinuousVariable, DiscreteVariable, State
from pymc_mbml.lowering.evaluator import Evaluator
from pymc_mbml.lowering.numpy_forms import Batch
from pymc_mbml.lowering.symbols import typed
from pymc_mbml.planning import Share
from pymc_mbml.step.transforms import Transform, Transforms

Point = dict[str, Array]  # transformed values, under the names of PyMC's value variables

SAME_COORDINATES = {(type(None), "real"), (LogTransform, "positive"), (LogOddsTransform, "unit")}
"""The transforms that are the chain's own coordinates on a support."""


class Exchange:
    def __init__(self, share: Share, transforms: Transforms, rng: np.random.Generator) -> None:
        self.lowered, self.rng, graph = share.lowered, rng, share.lowered.graph
        self.variables = {variable.name: variable for variable in graph.variables}
        everything, ours = list(transforms.of.values()), set(share.ours)
        # Moving what a transform reads changes what its value means, so that is written anew.
        self.written = [each for each in everything if each.name in ours or each.reads_variables]
        self.entangled = any(
            t.reads_variables or t.name not in self.variables for t in self.written
        )
        needed = set(self.variables) if self.entangled else _neighbours(share)
        self.watched = [each for each in everything if each.name in needed]
        self.maps = {
            each.name: Coordinates([variable]).maps[0]
            for each in self.watched
            if isinstance(variable := self.variables[each.name], ContinuousVariable)
            and (type(each.link), variable.segment.support) in SAME_COORDINATES
            and not (variable.rebased or self.entangled)
        }
        self.known = self.lowered.evaluator(graph.blank_state(1)).known
        self.last: dict[str, bytes] = {}

    def remember(self, point: Point) -> None:
        # Copies, since PyMC's worker processes overwrite a point's arrays in place.
        self.last = {each.key: _bytes(point[each.key]) for each in self.watched}

    def read(self, point: Point, state: State) -> None:
        """Take in what other steps have changed."""
        changed = [t for t in self.watched if _bytes(point[t.key]) != self.last[t.key]]
        if changed and self.entangled:
            changed = [t for t in self.watched if t in changed or t.reads_variables]
        for each in changed:
            if each.name in self.maps:
                column = np.asarray(point[each.key], float).reshape(-1, 1)
                self.maps[each.name].write(state.features, column)
        if rest := [each for each in changed if each.name not in self.maps]:
            evaluator = self._evaluator(state)
            values = {t.name: t.backward(evaluator, np.asarray(point[t.key])[None]) for t in rest}
            self.lowered.graph.assign(state, values)

    def write(self, state: State, point: Point) -> None:
        """Put our variables in the point."""
        evaluator = None
        for each in self.written:
            variable = self.variables.get(each.name)
            if isinstance(variable, DiscreteVariable):
                values = variable.read(state).reshape(variable.shape)
            else:
                evaluator = evaluator or self._evaluator(state)
                values = self._transformed(each, state, evaluator)
            point[each.key] = np.array(values, each.dtype, order="C")
        self.remember(point)

    def _evaluator(self, state: State) -> Evaluator:
        """It knows the state only if some transform or prediction reads other variables."""
        if self.entangled:
            return self.lowered.evaluator(state, self.rng)
        return Evaluator(self.known, self.rng, 1)

    def _transformed(self, transform: Transform, state: State, evaluator: Evaluator) -> Array:
        if not self.entangled:
            variable = self.variables[transform.name]
            values = variable.read(state).reshape(1, *variable.shape)
            evaluator.known[transform.rv] = Batch(typed(values, transform.rv))
        return transform.forward(evaluator)[0]


def _bytes(values: Array) -> bytes:
    return np.asarray(values).tobytes()


def _neighbours(share: Share) -> set[str]:
    """Our variables, and those that share a factor with them."""
    graph = share.lowered.graph
    moving = sum(variable.segment.bit for variable in share.structure.moving)
    mask = moving
    for factor in graph.factors:
        if factor.scope or factor.expression.variables & moving:
            mask |= factor.expression.variables
    # A variable in other coordinates is spread over several segments.
    for variable in graph.continuous:
        if variable.rebased:
            mask |= variable.segment.bit | variable.expression.variables
    return {*graph.names_in(mask), *(variable.name for variable in graph.discrete)}
