"""The joint of some Gaussian variables, where a posterior holds no precision matrix for them."""

import warnings
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_mbml import limits
from pymc_mbml.algorithms.normal_gamma import NormalGamma
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.answer import JointGaussian
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.gaussian import Belief
from pymc_mbml.errors import quoted
from pymc_mbml.families import Gamma, InverseGamma, Message, StudentT

Scaled = tuple[JointGaussian, list[str], Array]
"""A joint at precision 1, the names of the precisions, and which one scales each element."""

DRAWS = 4000
MOST_CORRELATED = 500
"""Elements past which so many draws say too little of their correlations."""


def _solved(source: Any) -> Solved | None:
    """The answer, if it is at hand and has one joint Gaussian."""
    answer = getattr(source, "answer", None)
    answer = getattr(answer, "batch_answer", answer)
    answer = getattr(answer, "kept", None) or answer
    if not isinstance(answer, Solved):
        return None
    belief = answer.solutions.gaussian
    return answer if isinstance(belief, Belief) and belief.mean.shape[1] == 1 else None


def from_solver(source: Any, names: list[str]) -> JointGaussian | None:
    """For variables that the solver holds in other coordinates, such as the steps of a walk."""
    answer = _solved(source)
    return None if answer is None or isinstance(answer, NormalGamma) else _joint(answer, names)


def _joint(answer: Solved, names: list[str]) -> JointGaussian | None:
    if (direct := Solved.joint_gaussian(answer, names)) is not None:
        return direct
    belief = answer.solutions.gaussian
    held: dict[str, Any] = {v.name: v.expression for v in belief.block.variables}
    if any(name not in held or held[name].variables & ~belief.block.mask for name in names):
        return None
    matrix = sparse.vstack([held[name].matrix for name in names]).tocsr()[:, belief.block.columns]
    if prod(matrix.shape) > limits.DENSE_GAUSSIAN**2:
        return None
    root = belief.factorisation.pull_back(matrix.toarray().T)
    return JointGaussian(matrix @ belief.mean[:, 0], _inverse(root.T @ root))


def _inverse(covariance: Array) -> Any:
    precision = np.linalg.inv(covariance)
    return sparse.csr_array((precision + precision.T) / 2)


def normal_gamma(source: Any, names: list[str], families: dict[str, Message]) -> Scaled | None:
    """None unless the Gaussians are scaled by conjugate precisions, all of them in `families`."""
    answer = _solved(source)
    if answer is None:
        return _from_student_t(source, names, families)
    if not isinstance(answer, NormalGamma) or (joint := _joint(answer, names)) is None:
        return None
    block = answer.solutions.gaussian.block
    variables = {variable.name: variable for variable in block.variables}
    if any(variables[name].rebased for name in names):
        return None
    owner = np.concatenate([answer.owner[block.elements(variables[name])] for name in names])
    scales = answer.block.variables
    carried = np.repeat([v.name in families for v in scales], [v.segment.size for v in scales])
    if not carried[owner[owner >= 0]].all():
        return None
    scaled_by = np.where(owner >= 0, np.cumsum(carried)[owner] - 1, -1)
    return joint, [v.name for v in scales if v.name in families], scaled_by


def _from_student_t(source: Any, names: list[str], families: dict[str, Message]) -> Scaled | None:
    """A stored posterior has only the marginals, which tell the joint of one mean and precision."""
    if isinstance(source, xr.Dataset):
        mean = _stored_student_t(source, names[0]) if source.attrs["exact"] else None
    else:
        mean = source[names[0]].distribution if source.exact else None
    if not isinstance(mean, StudentT):
        return None
    scales = {name: f for name, f in families.items() if isinstance(f, Gamma | InverseGamma)}
    if len(names) == len(scales) == prod(mean.shape) == 1:
        (scale,) = scales.values()
        if prod(scale.shape) == 1 and np.allclose(mean.nu, 2 * scale.alpha, rtol=1e-12):
            precision = np.reshape(scale.beta / scale.alpha / mean.sigma**2, (1, 1))
            joint = JointGaussian(np.ravel(mean.mu), sparse.csr_array(precision))
            return joint, list(scales), np.zeros(1, int)
    raise ValueError(
        f"A stored posterior does not record how {quoted(names)} depends on its precision. "
        "Pass the posterior as mb.infer returned it, or infer from all the data at once."
    )


def _stored_student_t(dataset: xr.Dataset, name: str) -> StudentT | None:
    parameters = {
        array.attrs["parameter"]: array.to_numpy()
        for array in dataset.data_vars.values()
        if (array.attrs.get("variable"), array.attrs.get("family")) == (name, "StudentT")
    }
    return StudentT(**parameters) if parameters else None


def from_draws(source: Any, names: list[str], marginals: JointGaussian) -> JointGaussian:
    """The marginals, with the correlations of joint draws where there are enough of those."""
    size = marginals.mean.size
    if size <= 1:
        return marginals
    if isinstance(source, xr.Dataset) or size > MOST_CORRELATED:
        advice = "the posterior itself" if size <= MOST_CORRELATED else 'one from method="ep"'
        warnings.warn(
            f"The prior does not tell how the elements of {quoted(names)} are correlated, so they "
            f"are carried one by one. To keep them joint, pass {advice}.",
            stacklevel=5,
        )
        return marginals
    contents = source.contents
    count = getattr(contents, "record", {}).get("draw_count", DRAWS)
    draws = contents.joint_draws(names, count, None)
    rows = np.hstack([draws[name].reshape(count, -1) for name in names])
    apart = np.corrcoef(rows, rowvar=False) - np.eye(size)
    # Shrinking by the share that is sampling noise keeps that noise from building up over batches.
    noise = (((1 - apart**2) ** 2).sum() - size) / count
    correlation = np.eye(size) + apart * max(1 - noise / (apart**2).sum(), 0)
    sd = marginals.precision.diagonal() ** -0.5
    return JointGaussian(marginals.mean, _inverse(correlation * np.outer(sd, sd)))
