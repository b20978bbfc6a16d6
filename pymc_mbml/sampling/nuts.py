"""PyMC's NUTS as a move on a batch of walkers."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_mbml.arrays import Array
from pymc_mbml.graph import State
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.step.transforms import Transforms

ARVIZ_NAMES = {"mean_tree_accept": "acceptance_rate", "depth": "tree_depth", "tree_size": "n_steps"}
LEFT_OUT = {"model_logp", "tune", "warning"}


def blank_statistics(chains: int, draws: int) -> dict[str, Array]:
    """Room for what NUTS reports, under the names that `pm.sample` gives it."""
    return {
        ARVIZ_NAMES.get(name, name): np.zeros((chains, draws), kind)
        for name, (kind, _) in pm.NUTS.stats_dtypes_shapes.items()
        if name not in LEFT_OUT
    }


class Nuts:
    """Moves the variables `names` of each walker in turn. The walkers share its tuning."""

    def __init__(
        self,
        lowered: Lowered,
        names: list[str],
        state: State,
        rng: np.random.Generator,
        arguments: dict[str, Any],
    ) -> None:
        self.lowered, self.rng, self.transforms = lowered, rng, Transforms(lowered).of
        self.moved = [self.transforms[name] for name in names]
        self.step = pm.NUTS(
            [each.value for each in self.moved],
            model=lowered.outline.model,
            rng=rng.spawn(1)[0],
            initial_point=self._points(state)[0],
            **arguments,
        )

    def _points(self, state: State) -> list[dict[str, Array]]:
        evaluator = self.lowered.evaluator(state, self.rng)
        values = {
            each.key: np.array(each.forward(evaluator), each.dtype, order="C")
            for each in self.transforms.values()
        }
        return [{key: v[member, ...] for key, v in values.items()} for member in range(state.batch)]

    def move(self, state: State) -> dict[str, Array]:
        """Change the state in place. Returns each walker's statistics."""
        points, reports = zip(*map(self.step.step, self._points(state)), strict=True)
        evaluator = self.lowered.evaluator(state, self.rng)
        values = {
            each.name: each.backward(evaluator, np.array([point[each.key] for point in points]))
            for each in self.moved
        }
        self.lowered.graph.assign(state, values)
        return {
            ARVIZ_NAMES.get(name, name): np.array([report[0][name] for report in reports])
            for name in reports[0][0].keys() - LEFT_OUT
        }
