"""What an earlier posterior hands on, as plain arrays that do not keep it alive."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_mbml.answer import JointGaussian
from pymc_mbml.arrays import Array
from pymc_mbml.errors import quoted
from pymc_mbml.families import Gaussian, Message
from pymc_mbml.results import joints
from pymc_mbml.results.labels import Axes
from pymc_mbml.results.stored import Beliefs, beliefs_from
from pymc_mbml.streaming.factors import factorised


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
    if beliefs.joint_names == names and beliefs.joint is not None:
        prior.joint = beliefs.joint
        if beliefs.scaled_by is not None:
            _scale(prior, source, beliefs, beliefs.joint)
        return
    contents = None if isinstance(source, xr.Dataset) else source.contents
    if solved := joints.from_solver(contents, names):
        prior.joint, prior.exact = solved.gaussian, beliefs_from(source, list(prior.families)).exact
        return
    prior.joint = _independent(beliefs, names)
    size = prior.joint.mean.size
    prior.exact &= size <= 1
    if contents and (drawn := joints.from_draws(contents, {n: beliefs.families[n] for n in names})):
        prior.joint = drawn.gaussian
    elif size > 1:
        advice = (
            "the posterior itself" if size <= joints.MOST_CORRELATED else 'one from method="ep"'
        )
        warnings.warn(
            f"The prior does not tell how the elements of {quoted(names)} are correlated, so they "
            f"are carried one by one. To keep them joint, pass {advice}.",
            stacklevel=4,
        )


def _scale(prior: Prior, source: Any, beliefs: Beliefs, unit: JointGaussian) -> None:
    """Keep a Normal-Gamma whole if its precisions are carried, and else match its moments."""
    numbers = [number for places in beliefs.scale_places.values() for number in np.ravel(places)]
    renumbered = {number: place for place, number in enumerate(numbers)} | {-1: -1}
    if renumbered.keys() >= set(beliefs.scaled_by):
        prior.scale_names = list(beliefs.scale_places)
        prior.scaled_by = np.array([renumbered[number] for number in beliefs.scaled_by])
        prior.exact = beliefs_from(source, list(prior.families)).exact
        return
    # A multivariate Student-t has the correlations of its Gaussian.
    names = prior.gaussian_names
    variances = factorised(names[0], unit.precision).variances()[:, 0]
    ratio = sparse.diags_array(
        np.sqrt(variances * _independent(beliefs, names).precision.diagonal())
    )
    prior.joint = JointGaussian(unit.mean, sparse.csr_array(ratio @ unit.precision @ ratio))
    prior.exact = False


def _independent(beliefs: Beliefs, names: list[str]) -> JointGaussian:
    for name in names:
        if not joints.has_spread(beliefs.families[name]):
            raise ValueError(f"'{name}' cannot be carried, since its variance is 0 or infinite.")
    mean, variance = joints.flat_moments({name: beliefs.families[name] for name in names})
    return JointGaussian(mean, sparse.diags_array(1 / variance, format="csr"))
