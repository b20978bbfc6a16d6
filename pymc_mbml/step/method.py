"""The step method that `pm.sample` drives."""

from typing import Any

import numpy as np
from pymc.step_methods.compound import StepMethodState

from pymc_mbml.compat import ChainStep
from pymc_mbml.errors import quoted
from pymc_mbml.planning import Plan, Share
from pymc_mbml.step.chains import Chain, SharedChain, WholeChain
from pymc_mbml.step.exchange import Point


class MessagePassing(ChainStep):
    """A PyMC step method that draws whole blocks of variables by message passing.

    ```python
    with model:
        idata = pm.sample(step=mb.MessagePassing())
    ```

    PyMC assigns its own samplers to the variables that the step leaves. Chains start apart,
    except in variables that were given initial values. The model's data are read when a chain
    begins, so the step follows `pm.set_data`.

    Args:
        vars: The free variables to sample, or their names. By default, all that message passing
            can handle, which may be none.
        model: The model. By default, that of the enclosing `with` block.

    Attributes:
        vars: The value variables that the step samples.
        jitter_tries: How often to try for a random start of PyMC's continuous variables at which
            the density is finite. With 0 they start at PyMC's initial point.

    Raises:
        UnsupportedModelError: If message passing cannot sample one of `vars`.
    """

    name = "message_passing"
    _state_class = StepMethodState

    def __new__(cls, *args: Any, **kwargs: Any) -> "MessagePassing":
        return object.__new__(cls)  # PyMC's own refuses a step without variables

    def __init__(self, vars: Any = None, model: Any = None) -> None:
        plan = Plan(model)
        self._take(plan, plan.share(None if vars is None else free_names(plan.model, vars)))

    @classmethod
    def for_share(cls, plan: Plan, share: Share) -> "MessagePassing":
        """The step for work that a plan has already divided."""
        step = cls.__new__(cls)
        step._take(plan, share)
        return step

    def _take(self, plan: Plan, share: Share) -> None:
        self._plan: Plan | None = plan
        self._model, self._names, ours = plan.model, list(share.ours), set(share.ours)
        self.vars = [plan.model.rvs_to_values[rv] for rv in plan.model.free_RVs if rv.name in ours]
        self.jitter_tries = 10
        self._alone = bool(ours) and not share.theirs
        # Beside other steps, the last of them reports the log density.
        self.stats_dtypes = [{"model_logp": np.float64} if self._alone else {}]
        self.stats_dtypes_shapes = {name: (kind, ()) for name, kind in self.stats_dtypes[0].items()}
        self.default_tune_steps = None if ours and share.theirs else 0
        self.begin_chain(np.random.default_rng(), None)

    def begin_chain(self, rng: np.random.Generator, length: int | None) -> None:
        self.rng, self.tune, self._length = rng, True, length
        self._chain: Chain | None = None

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        if not self.vars:
            return point, [{}]
        if self._chain is None:
            self._chain = self._new_chain(point)
        point, statistics = self._chain.step(point, self.tune)
        return point, [statistics]

    def _new_chain(self, point: Point) -> Chain:
        if self._plan is None:
            self._plan = Plan(self._model)
        share = self._plan.share(self._names)
        if self._alone and not share.theirs:
            return WholeChain(share, self.rng, point, self._length)
        return SharedChain(share, self.rng, point, self.jitter_tries if self.tune else 0)

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_plan": None, "_chain": None}  # made again from the model


def free_names(model: Any, variables: Any) -> list[str]:
    """The names of free variables given as variables, value variables or names."""
    if not isinstance(variables, list | tuple | set):
        variables = [variables]
    known: dict[Any, str] = {}
    for rv in model.free_RVs:
        known |= dict.fromkeys([rv, rv.name, model.rvs_to_values[rv]], rv.name)
    if unknown := [str(getattr(v, "name", v)) for v in variables if v not in known]:
        raise ValueError(
            f"Only the model's free variables can be sampled, and not {quoted(unknown)}."
        )
    return list(dict.fromkeys(known[variable] for variable in variables))
