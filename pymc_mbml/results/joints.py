"""The joint of a posterior's Gaussian variables: as the answer holds it, or as draws tell it."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml import limits
from pymc_mbml.algorithms.normal_gamma import NormalGamma
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.answer import JointGaussian
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.gaussian import Belief
from pymc_mbml.families import Message

DRAWS = 4000
MOST_CORRELATED = 500
"""Elements past which so many draws say too little of their correlations."""

MOST_STORED = 2000
"""Elements past which a dense joint is too large to work out just in case it is wanted."""


@dataclass
class Joint:
    """A Gaussian, and where the elements of each variable lie in it.

    In a Normal-Gamma it is the Gaussian at precision 1. The precision of element i is then
    multiplied by the scale numbered `scaled_by[i]` in `scale_places`, or by nothing if that is -1.
    """

    gaussian: JointGaussian
    places: dict[str, Array]
    scaled_by: Array = None
    scale_places: dict[str, Array] = field(default_factory=dict)
    estimated: bool = False


def laid_out(contents: Any, names: list[str]) -> dict[str, Array]:
    """Numbers for the elements of some variables, end to end."""
    places, start = {}, 0
    for name in names:
        shape = contents.shape(name)
        places[name] = start + np.arange(prod(shape)).reshape(shape)
        start += prod(shape)
    return places


def held(contents: Any) -> Joint | None:
    """The joint that the answer has at hand."""
    answer = _solved(contents)
    if not isinstance(answer, NormalGamma):
        names = [v.name for v in contents.lowered.graph.continuous if v.normal_prior]
        gaussian = contents.answer.joint_gaussian(names) if names else None
        return Joint(gaussian, laid_out(contents, names)) if gaussian else None
    block = answer.solutions.gaussian.block
    variables = [variable for variable in block.variables if not variable.rebased]
    names = [variable.name for variable in variables]
    if not names or (gaussian := _projected(answer, names)) is None:
        return None
    scaled_by = np.concatenate([answer.owner[block.elements(v)] for v in variables])
    scales = laid_out(contents, [variable.name for variable in answer.block.variables])
    return Joint(gaussian, laid_out(contents, names), scaled_by, scales)


def _solved(contents: Any) -> Solved | None:
    """The answer, if it is at hand and has one joint Gaussian."""
    answer = getattr(contents, "answer", None)
    answer = getattr(answer, "batch_answer", answer)
    answer = getattr(answer, "kept", None) or answer
    if not isinstance(answer, Solved):
        return None
    belief = answer.solutions.gaussian
    return answer if isinstance(belief, Belief) and belief.mean.shape[1] == 1 else None


def from_solver(contents: Any, names: list[str]) -> Joint | None:
    """For variables that the solver holds in other coordinates, such as the steps of a walk."""
    answer = _solved(contents)
    if answer is None or isinstance(answer, NormalGamma) or not names:
        return None
    gaussian = _projected(answer, names)
    return Joint(gaussian, laid_out(contents, names)) if gaussian else None


def _projected(answer: Solved, names: list[str]) -> JointGaussian | None:
    if (direct := Solved.joint_gaussian(answer, names)) is not None:
        return direct
    belief = answer.solutions.gaussian
    forms: dict[str, Any] = {v.name: v.expression for v in belief.block.variables}
    if any(name not in forms or forms[name].variables & ~belief.block.mask for name in names):
        return None
    matrix = sparse.vstack([forms[name].matrix for name in names]).tocsr()[:, belief.block.columns]
    if prod(matrix.shape) > limits.DENSE_GAUSSIAN**2:
        return None
    root = belief.factorisation.pull_back(matrix.toarray().T)
    return _from_moments(matrix @ belief.mean[:, 0], root.T @ root)


def _from_moments(mean: Array, covariance: Array) -> JointGaussian | None:
    """None where some elements fix another, as in a zero sum."""
    try:
        precision = np.linalg.inv(covariance)
    except np.linalg.LinAlgError:
        return None
    inflation = precision.diagonal() * covariance.diagonal()
    if not np.all((inflation > 0) & (inflation < 1e12)):
        return None
    return JointGaussian(mean, sparse.csr_array((precision + precision.T) / 2))


def from_solver_to_store(contents: Any, names: list[str]) -> Joint | None:
    """The joint of those names that have Normal priors and no constraint, unless it is large."""
    if _solved(contents) is None:
        return None
    sizes = {
        v.name: prod(v.shape)
        for v in contents.lowered.graph.continuous
        if v.normal_prior and v.name in names and v.segment.size == prod(v.shape)
    }
    return from_solver(contents, list(sizes)) if sum(sizes.values()) <= MOST_STORED else None


def has_spread(marginal: Message) -> bool:
    variance = marginal.var()
    return bool(np.all((variance > 0) & np.isfinite(variance)))


def flat_moments(marginals: dict[str, Message]) -> tuple[Array, Array]:
    mean = np.concatenate([np.ravel(marginal.mean()) for marginal in marginals.values()])
    return mean, np.concatenate([np.ravel(marginal.var()) for marginal in marginals.values()])


def from_draws(contents: Any, marginals: dict[str, Message]) -> Joint | None:
    """The marginals with the correlations of joint draws, if those can tell them."""
    names, size = list(marginals), sum(prod(marginal.shape) for marginal in marginals.values())
    if not 1 < size <= MOST_CORRELATED:
        return None
    count = getattr(contents, "record", {}).get("draw_count", DRAWS)
    draws = contents.joint_draws(names, count, None)
    rows = np.hstack([draws[name].reshape(count, -1) for name in names])
    apart = np.corrcoef(rows, rowvar=False) - np.eye(size)
    # Shrinking by the share that is sampling noise keeps that noise from building up over batches.
    noise = (((1 - apart**2) ** 2).sum() - size) / count
    correlation = np.eye(size) + apart * max(1 - noise / (apart**2).sum(), 0)
    mean, variance = flat_moments(marginals)
    gaussian = _from_moments(mean, correlation * np.sqrt(np.outer(variance, variance)))
    return Joint(gaussian, laid_out(contents, names), estimated=True) if gaussian else None
