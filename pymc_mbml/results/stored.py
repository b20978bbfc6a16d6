"""A posterior as an xarray Dataset of parameters, and the beliefs that a later prior is made of.

Parameter `alpha` of variable `guess` is the array `guess_alpha`, whose attrs name the variable,
the parameter and the family. The joint of the Gaussian variables is `joint_mean` and the entries
of a sparse precision matrix, and `slope_place` says where each element of `slope` lies in it.
A Normal-Gamma adds `joint_scaled_by`, whose numbers are those in `tau_scale_place`.
"""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_mbml import families
from pymc_mbml.answer import JointGaussian
from pymc_mbml.arrays import Array
from pymc_mbml.families import Discrete, Family, Gaussian, Message, StudentT
from pymc_mbml.results import joints
from pymc_mbml.results.labels import Axes, unknown_name

FORMAT_VERSION = 1
JOINT_PARTS = "mean", "row", "column", "precision"


@dataclass
class Beliefs:
    """What a posterior says of some variables.

    `families` has every name. `joint` covers `joint_names`, end to end in the order asked for.
    `exact` is whether they are known to lose nothing of an exact posterior on those variables.
    `scaled_by` and `scale_places` are set for a Normal-Gamma, as in `joints.Joint`.
    """

    families: dict[str, Message]
    joint: JointGaussian | None
    joint_names: list[str]
    axes: dict[str, Axes]
    exact: bool
    scaled_by: Array = None
    scale_places: dict[str, Array] = field(default_factory=dict)

    def join(self, joint: joints.Joint) -> None:
        """Take the part of a joint that covers these variables."""
        self.joint_names = [name for name in self.families if name in joint.places]
        if not self.joint_names:
            return
        kept = np.concatenate([np.ravel(joint.places[name]) for name in self.joint_names])
        self.joint = _marginalised(joint.gaussian, kept.astype(int))
        self.exact &= not joint.estimated
        if joint.scaled_by is not None:
            self.scaled_by = joint.scaled_by[kept.astype(int)].astype(int)
            self.scale_places = {n: p for n, p in joint.scale_places.items() if n in self.families}


def require_known_format(version: Any) -> None:
    if version is None:
        raise ValueError("This Dataset is not a posterior. Make one with posterior.to_xarray().")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This posterior was stored in format {version} by a later release. "
            "Upgrade pymc_mbml to open it."
        )


def family_from(name: str, parameters: dict[str, Array]) -> Family:
    if name not in ("Beta", "Dirichlet", "Discrete", "Gamma", "InverseGamma", "Normal", "StudentT"):
        raise ValueError(f"This posterior holds a family that is not known here: {name!r}.")
    return getattr(families, name)(**parameters)


def joint_parts(joint: JointGaussian) -> dict[str, Array]:
    entries = sparse.coo_array(joint.precision)
    parts = np.ravel(joint.mean), entries.row, entries.col, entries.data
    return dict(zip(JOINT_PARTS, map(np.array, parts), strict=True))


def joint_from(parts: dict[str, Array]) -> JointGaussian:
    size, cells = len(parts["mean"]), (parts["row"].astype(int), parts["column"].astype(int))
    precision = sparse.csr_array((parts["precision"], cells), shape=(size, size))
    return JointGaussian(parts["mean"], precision)


def _marginalised(joint: JointGaussian, kept: Array) -> JointGaussian:
    """The joint of some elements. Its precision is a Schur complement."""
    if np.array_equal(kept, np.arange(joint.mean.size)):
        return joint
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import splu

    whole = sparse.csr_array(joint.precision)
    component = connected_components(whole, directed=False)[1]
    others = np.setdiff1d(np.flatnonzero(np.isin(component, component[kept])), kept)
    precision = whole[kept][:, kept]
    if others.size:
        link = whole[others][:, kept].tocsc()
        inner = splu(whole[others][:, others].tocsc(), permc_spec="MMD_AT_PLUS_A")
        step = max(1, 4_000_000 // others.size)
        pieces = (link[:, start : start + step].toarray() for start in range(0, kept.size, step))
        lost = sparse.hstack([sparse.csr_array(link.T @ inner.solve(piece)) for piece in pieces])
        precision = precision - (lost + lost.T) / 2
    return JointGaussian(joint.mean[kept], sparse.csr_array(precision))


def _joint_to_store(posterior: Any, names: list[str]) -> joints.Joint | None:
    contents = posterior.contents
    if contents.joint is not None:
        return None if contents.joint.places.keys().isdisjoint(names) else contents.joint
    if solved := joints.from_solver_to_store(contents, names):
        return solved
    # A Deterministic would make the joint singular.
    matched = {name: posterior[name].matched() for name in names if name in contents.free_names}
    gaussians: dict[str, Message] = {
        name: family
        for name, family in matched.items()
        if isinstance(family, Gaussian) and 0 not in family.shape and joints.has_spread(family)
    }
    return joints.from_draws(contents, gaussians)


def _joint_arrays(joint: joints.Joint) -> dict[str, xr.DataArray]:
    arrays = {
        f"joint_{part}": xr.DataArray(
            values, dims="joint_element" if part == "mean" else "joint_entry"
        )
        for part, values in joint_parts(joint.gaussian).items()
    }
    arrays["joint_mean"].attrs["estimated"] = int(joint.estimated)
    if joint.scaled_by is not None:
        arrays["joint_scaled_by"] = xr.DataArray(joint.scaled_by, dims="joint_element")
    return arrays


def dataset_of(posterior: Any, names: list[str]) -> xr.Dataset:
    joint = _joint_to_store(posterior, names)
    arrays = _joint_arrays(joint) if joint else {}
    for name in names:
        marginal = posterior[name]
        is_named = isinstance(marginal.distribution, Message | StudentT)
        family = marginal.distribution if is_named else marginal.matched()
        attrs = {"variable": name, "family": family.family, "matched": int(not is_named)}
        parameters = marginal.labelled_parameters(family)
        if joint and name in joint.places:
            parameters["place"] = marginal.labelled(joint.places[name])
        if joint and name in joint.scale_places:
            parameters["scale_place"] = marginal.labelled(joint.scale_places[name])
        for key, array in parameters.items():
            arrays[f"{name}_{key}"] = array.assign_attrs(attrs, parameter=key)
    evidence = posterior.log_evidence
    attrs = {
        "pymc_mbml_format": FORMAT_VERSION,
        "method": posterior.method,
        "exact": int(posterior.exact),  # netCDF has neither booleans nor None
        "converged": int(posterior.converged),
        "log_evidence": np.nan if evidence is None else evidence,
    }
    return xr.Dataset(arrays, attrs=attrs)


def beliefs_from(source: Any, names: list[str]) -> Beliefs:
    """The beliefs of some variables, from a posterior or from the Dataset that one gave."""
    names = list(dict.fromkeys(names))
    if isinstance(source, xr.Dataset):
        beliefs = _dataset_beliefs(source, names)
    elif hasattr(source, "contents"):
        beliefs = _posterior_beliefs(source, names)
    else:
        raise TypeError(
            "A prior must be a posterior from mb.infer, or the Dataset from its .to_xarray(), "
            f"but got {type(source).__name__}."
        )
    # Elements of these families may depend on each other, which their marginals do not record.
    apart = [family for name, family in beliefs.families.items() if name not in beliefs.joint_names]
    loose = sum(prod(family.shape) for family in apart if isinstance(family, Discrete | Gaussian))
    beliefs.exact &= loose <= 1
    return beliefs


def _posterior_beliefs(source: Any, names: list[str]) -> Beliefs:
    marginals = {name: source[name] for name in names}
    beliefs = Beliefs(
        {name: marginal.matched() for name, marginal in marginals.items()},
        None,
        [],
        {name: marginal.axes for name, marginal in marginals.items()},
        source.exact and all(isinstance(m.distribution, Message) for m in marginals.values()),
    )
    if source.contents.joint is not None:
        beliefs.join(source.contents.joint)
    return beliefs


def _dataset_beliefs(dataset: xr.Dataset, names: list[str]) -> Beliefs:
    require_known_format(dataset.attrs.get("pymc_mbml_format"))
    held: dict[str, list[xr.DataArray]] = {}
    for array in dataset.data_vars.values():
        if "variable" in array.attrs:
            held.setdefault(array.attrs["variable"], []).append(array)
    beliefs = Beliefs({}, None, [], {}, bool(dataset.attrs["exact"]))
    places, scale_places = {}, {}
    for name in names:
        if name not in held:
            raise unknown_name(name, list(held))
        first = held[name][0]
        axes: Axes = [(str(dim), first[dim].to_numpy()) for dim in first.dims]
        parameters = {array.attrs["parameter"]: array.to_numpy() for array in held[name]}
        if first.attrs["family"] == Discrete.__name__:
            parameters["values"] = axes.pop()[1]
        if "place" in parameters:
            places[name] = parameters.pop("place")
        if "scale_place" in parameters:
            scale_places[name] = parameters.pop("scale_place")
        family = family_from(first.attrs["family"], parameters)
        beliefs.exact &= isinstance(family, Message) and not first.attrs["matched"]
        if not isinstance(family, Message):
            family = Gaussian.from_moments(family.mean(), family.var())
        beliefs.families[name], beliefs.axes[name] = family, axes
    if places:
        parts = {part: dataset[f"joint_{part}"].to_numpy() for part in JOINT_PARTS}
        scaled_by = dataset["joint_scaled_by"].to_numpy() if "joint_scaled_by" in dataset else None
        estimated = bool(dataset["joint_mean"].attrs.get("estimated"))
        beliefs.join(joints.Joint(joint_from(parts), places, scaled_by, scale_places, estimated))
    return beliefs
