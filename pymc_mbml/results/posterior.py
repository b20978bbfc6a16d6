"""What `infer` returns."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_mbml.answer import Answer
from pymc_mbml.compat import InferenceData, posterior_data
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.results import pickling, stored, views
from pymc_mbml.results.inferred import Inferred
from pymc_mbml.results.labels import axes_of, selected, unknown_name
from pymc_mbml.results.marginals import Marginal


def first_draw(random_seed: Any, bound: int) -> int:
    """A whole number below `bound`. Seeding a generator is slow beside a small rerun."""
    draw = _remembered_draw if type(random_seed) is int else _remembered_draw.__wrapped__
    return draw(random_seed, bound)


@lru_cache(maxsize=16)
def _remembered_draw(random_seed: Any, bound: int) -> int:
    return int(np.random.default_rng(random_seed).integers(bound))


class Posterior(Mapping[str, Marginal]):
    """The marginal of each free variable and Deterministic, computed when first asked for.

    `posterior["name"]` is a `Marginal`. A posterior pickles, without its model and its messages.
    """

    def __init__(self, lowered: Lowered, answer: Answer, random_seed: Any = None) -> None:
        seed = first_draw(0 if random_seed is None else random_seed, 2**63)
        self._open(Inferred(lowered, answer, seed))

    def _open(self, contents: Inferred | pickling.Restored) -> None:
        self.contents = contents
        self._marginals: dict[str, Marginal | None] = dict.fromkeys(contents.names)
        self._messages: Any = None

    @property
    def method(self) -> str:
        """What was done, such as "exact" or "ep, checked"."""
        return self.contents.answer.method

    @property
    def exact(self) -> bool:
        """Whether the free variables and the evidence are exact. Deterministics may need draws."""
        return bool(self.contents.answer.exact)

    @property
    def converged(self) -> bool:
        """False if an unchecked method stopped before its messages settled."""
        return bool(self.contents.answer.converged)

    @property
    def log_evidence(self) -> float | None:
        """The log probability of the data under the model, or None where it is not known.

        It is None after a check by a Markov chain. With `method="ep"` it is at best an estimate.
        """
        value = self.contents.answer.log_evidence
        return None if value is None else float(value)

    @property
    def bounds(self) -> tuple[float, ...]:
        """The lower bound on the log evidence after each sweep of `method="vmp"`."""
        return tuple(float(bound) for bound in self.contents.answer.bounds)

    @property
    def lowered(self) -> Lowered:
        return self._inferred().lowered

    @property
    def answer(self) -> Answer:
        return self._inferred().answer

    def _inferred(self) -> Inferred:
        if not isinstance(self.contents, Inferred):
            raise AttributeError(
                "A pickled posterior keeps its results, but not its model or its messages. "
                "Call mb.infer on the model for those."
            )
        return self.contents

    @property
    def messages(self) -> Any:
        """The messages that were passed, each as a distribution."""
        if self._messages is None:
            self._inferred()
            self._messages = import_module("pymc_mbml.results.messages").messages_of(self)
        return self._messages

    def __getitem__(self, name: Any) -> Marginal:
        name = getattr(name, "name", name)  # the model's own variable will do
        if name not in self:
            raise unknown_name(name, self.contents.names)
        marginal = self._marginals[name]
        if marginal is None:
            distribution, domain = self.contents.marginal(name)
            axes = axes_of(name, domain.shape, self.contents.coords, self.contents.dims)
            marginal = self._marginals[name] = Marginal(name, distribution, domain, axes)
        return marginal

    def __contains__(self, name: object) -> bool:
        name = getattr(name, "name", name)
        return isinstance(name, str) and name in self._marginals

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents.names)

    def __len__(self) -> int:
        return len(self.contents.names)

    # Comparing as a mapping would compute every marginal.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def summary(
        self,
        var_names: str | Iterable[str] | None = None,
        quantiles: Iterable[float] = (0.025, 0.5, 0.975),
    ) -> pd.DataFrame:
        """The mean, sd and quantiles of each element, under ArviZ's row labels."""
        levels = np.array(list(quantiles), float)
        columns = ["mean", "sd", *(f"{100 * level:g}%" for level in levels)]
        labels, blocks = [], [np.zeros((len(columns), 0))]
        for name in selected(var_names, self.contents.names):
            marginal = self[name]
            rows = [marginal.mean(), marginal.std()]
            rows += list(marginal.quantile(levels)) if levels.size else []
            labels += marginal.element_labels()
            blocks.append(np.stack([np.ravel(row) for row in rows]))
        return pd.DataFrame(np.hstack(blocks).T, index=labels, columns=columns)

    def sample(
        self,
        draws: int = 1000,
        random_seed: Any = None,
        var_names: str | Iterable[str] | None = None,
    ) -> InferenceData:
        """Joint draws from this posterior, as one chain in the form that `pm.sample` returns.

        Without `random_seed` they follow the seed of `infer`, so the same call repeats them.
        """
        if not isinstance(draws, Integral) or draws < 1:
            raise ValueError(f"'draws' must be a positive whole number, but got {draws!r}.")
        contents, names = self.contents, selected(var_names, self.contents.names)
        values = pickling.product_draws(contents, names, draws, random_seed)
        if values is None:
            values = contents.joint_draws(names, draws, random_seed)
        chain = {name: value[None] for name, value in values.items()}
        return posterior_data(chain, contents.coords, contents.dims)

    def to_xarray(self, var_names: str | Iterable[str] | None = None) -> xr.Dataset:
        """The parameters of the free variables, in a form that netCDF stores and `prior=` takes."""
        contents = self.contents
        names = contents.free_names if var_names is None else selected(var_names, contents.names)
        return stored.dataset_of(self, names)

    def __getstate__(self) -> dict[str, Any]:
        return pickling.record_of(self.contents)

    def __setstate__(self, record: dict[str, Any]) -> None:
        self._open(pickling.Restored(record))

    def __copy__(self) -> "Posterior":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Posterior":
        return self

    def __repr__(self) -> str:
        return views.as_text(self)

    def _repr_html_(self) -> str:
        return views.as_html(self)
