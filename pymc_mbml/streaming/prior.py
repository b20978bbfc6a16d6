"""What an earlier posterior hands on, as plain arrays that do not keep it alive."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_mbml.answer import JointGaussian
from pymc_mbml.arrays import Array
from pymc_mbml.families import Gaussian, Message
from pymc_mbml.results.labels import Axes
from pymc_mbml.results.stored import Beliefs, beliefs_from
from pymc_mbml.streaming import joints


@dataclass(eq=False)
class Prior:
    """A product of `families` and one `joint`, which covers `gaussian_names` end to end.

    In a Normal-Gamma prior, the precision of the joint's element i is multiplied by element
    `scaled_by[i]` of `scale_names`, or by nothing where that is -1. `exact` says that this is the
    true posterior of these variables, and only then is `log_evidence` known.
    """

    axes: dict[str, Axes]
    families: dict[str, Message]
    gaussian_names: list[str] = field(default_factory=list)
    joint: JointGaussian | None = None
    scale_names: list[str] = field(default_factory=list)
    scaled_by: Array = None
    exact: bool = False
    converged: bool = True
    log_evidence: float | None = None


def prior_from(source: Any, names: list[str], factorized: bool = False) -> Prior:
    """From a posterior or its Dataset. `factorized` keeps only the marginals of the Gaussians."""
    beliefs = beliefs_from(source, names)
    gaussians = [name for name in names if isinstance(beliefs.families[name], Gaussian)]
    others = {name: beliefs.families[name] for name in names if name not in gaussians}
    stored = isinstance(source, xr.Dataset)
    converged = bool(source.attrs["converged"] if stored else source.converged)
    prior = Prior(beliefs.axes, others, gaussians, exact=beliefs.exact, converged=converged)
    if gaussians and factorized:
        prior.joint, prior.exact = _independent(beliefs, gaussians), False
    elif gaussians:
        _join(prior, source, beliefs)
    if prior.exact:
        evidence = source.attrs["log_evidence"] if stored else source.log_evidence
        prior.log_evidence = None if evidence is None or np.isnan(evidence) else float(evidence)
    return prior


def _join(prior: Prior, source: Any, beliefs: Beliefs) -> None:
    """Give the prior the best joint Gaussian that the source can tell."""
    names = prior.gaussian_names
    if beliefs.joint_names == names:
        prior.joint = beliefs.joint
        return
    others_exact = beliefs_from(source, list(prior.families)).exact
    if scaled := joints.normal_gamma(source, names, prior.families):
        prior.joint, prior.scale_names, prior.scaled_by = scaled
        prior.exact = others_exact
    elif solved := joints.from_solver(source, names):
        prior.joint, prior.exact = solved, others_exact
    else:
        marginals = _independent(beliefs, names)
        prior.joint = joints.from_draws(source, names, marginals)
        prior.exact &= marginals.mean.size <= 1


def _independent(beliefs: Beliefs, names: list[str]) -> JointGaussian:
    for name in names:
        if not np.all((variance := beliefs.families[name].var()) > 0) or np.isinf(variance).any():
            raise ValueError(f"'{name}' cannot be carried, since its variance is 0 or infinite.")
    mean = np.concatenate([np.ravel(beliefs.families[name].mean()) for name in names])
    variance = np.concatenate([np.ravel(beliefs.families[name].var()) for name in names])
    return JointGaussian(mean, sparse.diags_array(1 / variance, format="csr"))
