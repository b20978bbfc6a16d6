"""A message-passing backend for PyMC: exact where possible, and checked where not."""

from pymc_mbml import families
from pymc_mbml.comparison import compare
from pymc_mbml.errors import (
    ConvergenceWarning,
    ImpossibleDataError,
    ImproperPosteriorError,
    UnsupportedModelError,
)
from pymc_mbml.log_likelihood import compute_log_likelihood
from pymc_mbml.planning import Plan, infer, plan
from pymc_mbml.results.posterior import Posterior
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
