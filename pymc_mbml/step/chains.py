"""One chain of the step method: alone with every variable, or beside other step methods."""

from typing import Any

import numpy as np

from pymc_mbml.algorithms import drawing
from pymc_mbml.arrays import is_impossible
from pymc_mbml.graph import State
from pymc_mbml.lowering.evaluator import Evaluator
from pymc_mbml.planning import Share
from pymc_mbml.step.batches import batch_size, regrouped
from pymc_mbml.step.exchange import Exchange, Point
from pymc_mbml.step.starts import Values, chosen_among
from pymc_mbml.step.transforms import Transform, Transforms

BUFFER_BYTES = 2**28
USUAL_LENGTH = 2000
"""The iterations to expect where PyMC does not say: its default tuning and draws."""


class Chain:
    def __init__(self, share: Share, rng: np.random.Generator) -> None:
        self.share, self.lowered, self.rng = share, share.lowered, rng
        self.transforms = Transforms(self.lowered)
        self.state = self.lowered.graph.blank_state(1)

    def step(self, point: Point, tuning: bool) -> tuple[Point, dict[str, Any]]:
        raise NotImplementedError

    def read(self, point: Point, transforms: list[Transform]) -> Values:
        """Some variables' values at a point. The state supplies what else transforms read."""
        evaluator = self.lowered.evaluator(self.state, self.rng)
        return {
            t.name: t.backward(evaluator, np.asarray(point[t.key])[None])[0] for t in transforms
        }


class WholeChain(Chain):
    """Has every variable, so it can draw far ahead and hand the draws out one at a time."""

    def __init__(self, share: Share, rng: np.random.Generator, point: Point, length: int | None):
        super().__init__(share, rng)
        self.start = chosen_among(
            self.lowered, self.read(point, [*self.transforms.of.values()]), rng
        )
        self.remaining = length or 0
        self.buffer: Point = {}
        self.log_densities: list[float] = []  # plain floats pass between processes sooner
        self.position = 0

    def step(self, point: Point, tuning: bool) -> tuple[Point, dict[str, Any]]:
        if self.position == len(self.log_densities):
            self._fill(point)
        place = self.position
        self.position += 1
        point = {key: self.buffer[key][place, ...] for key in point}
        return point, {"model_logp": self.log_densities[place]}

    def _fill(self, point: Point) -> None:
        transforms = self.transforms.of.values()
        room = BUFFER_BYTES // max(1, sum(np.asarray(value).nbytes for value in point.values()))
        count = max(1, min(room, self.remaining if self.remaining > 0 else USUAL_LENGTH))
        buffer = {t.key: np.empty((count, *np.shape(point[t.key])), t.dtype) for t in transforms}
        log_densities = np.empty(count)
        starts = [self.start] if self.start else None
        pieces = drawing.draw_chains(self.share.structure, 1, count, self.rng, starts=starts)
        size = batch_size(self.lowered.graph, map(np.shape, point.values()))
        for _, draw, state in regrouped(pieces, size):
            evaluator = self.lowered.evaluator(state, self.rng)
            for each in transforms:
                buffer[each.key][draw] = each.forward(evaluator)
            log_densities[draw] = self.transforms.log_density(
                self.share.structure, state, evaluator
            )
            if draw.max() == count - 1:
                self.start = self._values(evaluator, draw.argmax())
        self.buffer, self.log_densities, self.position = buffer, log_densities.tolist(), 0
        self.remaining -= count

    def _values(self, evaluator: Evaluator, member: int) -> Values:
        kept = [
            t for name, t in self.transforms.of.items() if name not in self.lowered.forward_names
        ]
        return {each.name: each.inside(evaluator)[member] for each in kept}


class SharedChain(Chain):
    """Moves our variables given the others, which other step methods move in turn."""

    def __init__(self, share: Share, rng: np.random.Generator, point: Point, jitter_tries: int):
        super().__init__(share, rng)
        self.kernel = drawing.Conditional(share.structure)
        self.graph, outside = self.lowered.graph, self.lowered.forward_names
        self.in_graph = [t for t in self.transforms.of.values() if t.name not in outside]
        self.exchange = Exchange(share, self.transforms, rng)
        self._begin(point, jitter_tries)

    def _begin(self, point: Point, jitter_tries: int) -> None:
        values = self.read(point, self.in_graph)
        chosen = chosen_among(self.lowered, values, self.rng)
        self._assign(self.state, values)
        movable = [
            each
            for each in self.in_graph
            if each.name in self.share.theirs and each.name not in chosen and each.dtype.kind == "f"
        ]
        self.jittered = self._jitter(point, movable, jitter_tries) if movable else {}
        self.kernel.disperse(self.state, self.rng)
        self._assign(self.state, chosen)
        self.exchange.remember(point | self.jittered)

    def _jitter(self, point: Point, movable: list[Transform], tries: int) -> Point:
        """Spread PyMC's variables as it does itself unless it is given a step method."""
        for _ in range(tries):
            moved = {
                t.key: np.array(point[t.key] + self.rng.uniform(-1, 1, point[t.key].shape), t.dtype)
                for t in movable
            }
            trial = self.graph.blank_state(1)
            self._assign(trial, self.read(point | moved, self.in_graph))
            if not is_impossible(self.graph.log_density(trial)).any():
                self.state = trial
                return moved
        return {}

    def step(self, point: Point, tuning: bool) -> tuple[Point, dict[str, Any]]:
        point, self.jittered = point | self.jittered, {}
        self.exchange.read(point, self.state)
        self.kernel.update(self.state, self.rng, tuning)
        self.exchange.write(self.state, point)
        return point, {}

    def _assign(self, state: State, values: Values) -> None:
        self.graph.assign(state, {name: np.asarray(value)[None] for name, value in values.items()})
