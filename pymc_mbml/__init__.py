"""A message-passing backend for PyMC: exact where possible, and checked where not."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Loading modules leaves little garbage, but can set off a search for it through all of PyMC's
# objects, which takes half as long again as the import.
_was_collecting = gc.isenabled()
gc.disable()
try:
    from pymc_mbml import families
    from pymc_mbml.errors import (
        ConvergenceWarning,
        ImpossibleDataError,
        ImproperPosteriorError,
        UnsupportedModelError,
    )
    from pymc_mbml.planning import Plan, infer, plan
    from pymc_mbml.results.posterior import Posterior
finally:
    if not gc.get_freeze_count():  # together, these pass all objects to the oldest generation
        gc.freeze()
        gc.unfreeze()
    if _was_collecting:
        gc.enable()

if TYPE_CHECKING:
    from pymc_mbml.comparison import compare
    from pymc_mbml.log_likelihood import compute_log_likelihood
    from pymc_mbml.sampling import sample
    from pymc_mbml.step import MessagePassing
    from pymc_mbml.streaming.shards import infer_shards

__all__ = [
    "ConvergenceWarning",
    "ImpossibleDataError",
    "ImproperPosteriorError",
    "MessagePassing",
    "Plan",
    "Posterior",
    "UnsupportedModelError",
    "compare",
    "compute_log_likelihood",
    "families",
    "infer",
    "infer_shards",
    "plan",
    "sample",
]

_LOADED_ON_USE = {
    "compare": "comparison",
    "compute_log_likelihood": "log_likelihood",
    "sample": "sampling",
    "MessagePassing": "step",
    "infer_shards": "streaming.shards",
}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LOADED_ON_USE[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
