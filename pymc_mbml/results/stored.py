"""A posterior as an xarray Dataset of parameters, and the beliefs that a later prior is made of.

Parameter `alpha` of variable `guess` is the array `guess_alpha`, whose attrs name the variable,
the parameter and the family. The joint of the Gaussian variables is `joint_mean` and the entries
of a sparse precision matrix, and `slope_place` says where each element of `slope` lies in it.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_mbml import families
from pymc_mbml.answer import JointGaussian
from pymc_mbml.arrays import Array
from pymc_mbml.families import Discrete, Family, Gaussian, Message, StudentT
from pymc_mbml.results.labels import Axes, unknown_name

FORMAT_VERSION = 1
JOINT_PARTS = "mean", "row", "column", "precision"


@dataclass
class Beliefs:
    """What a posterior says of some variables.

    `families` has every name. `joint` covers `joint_names`, end to end in the order asked for.
    `exact` is whether they are known to lose nothing of an exact posterior on those variables.
    """

    families: dict[str, Message]
    joint: JointGaussian | None
    joint_names: list[str]
    axes: dict[str, Axes]
    exact: bool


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


def _places(contents: Any) -> dict[str, Array]:
    """Where the elements of each Gaussian variable lie in the joint."""
    places, start = {}, 0
    for name in contents.gaussian_names if contents.joint is not None else []:
        shape = contents.shape(name)
        places[name] = start + np.arange(prod(shape)).reshape(shape)
        start += prod(shape)
    return places


def _marginalised(joint: JointGaussian, places: list[Array]) -> JointGaussian:
    """The joint of some elements. Its precision is a Schur complement."""
    kept = np.concatenate([np.ravel(each) for each in places]).astype(int)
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


def dataset_of(posterior: Any, names: list[str]) -> xr.Dataset:
    arrays, places = {}, _places(posterior.contents)
    if not places.keys().isdisjoint(names):
        for part, values in joint_parts(posterior.contents.joint).items():
            dim = "joint_element" if part == "mean" else "joint_entry"
            arrays[f"joint_{part}"] = xr.DataArray(values, dims=dim)
    for name in names:
        marginal = posterior[name]
        is_named = isinstance(marginal.distribution, Message | StudentT)
        family = marginal.distribution if is_named else marginal.matched()
        attrs = {"variable": name, "family": family.family, "matched": int(not is_named)}
        parameters = marginal.labelled_parameters(family)
        if name in places:
            parameters["place"] = marginal.labelled(places[name])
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
    places = _places(source.contents)
    joined = [name for name in names if name in places]
    return Beliefs(
        {name: marginal.matched() for name, marginal in marginals.items()},
        _marginalised(source.contents.joint, [places[name] for name in joined]) if joined else None,
        joined,
        {name: marginal.axes for name, marginal in marginals.items()},
        source.exact and all(isinstance(m.distribution, Message) for m in marginals.values()),
    )


def _dataset_beliefs(dataset: xr.Dataset, names: list[str]) -> Beliefs:
    require_known_format(dataset.attrs.get("pymc_mbml_format"))
    held: dict[str, list[xr.DataArray]] = {}
    for array in dataset.data_vars.values():
        if "variable" in array.attrs:
            held.setdefault(array.attrs["variable"], []).append(array)
    beliefs, places = Beliefs({}, None, [], {}, bool(dataset.attrs["exact"])), []
    for name in names:
        if name not in held:
            raise unknown_name(name, list(held))
        first = held[name][0]
        axes: Axes = [(str(dim), first[dim].to_numpy()) for dim in first.dims]
        parameters = {array.attrs["parameter"]: array.to_numpy() for array in held[name]}
        if first.attrs["family"] == Discrete.__name__:
            parameters["values"] = axes.pop()[1]
        if "place" in parameters:
            beliefs.joint_names.append(name)
            places.append(parameters.pop("place"))
        family = family_from(first.attrs["family"], parameters)
        beliefs.exact &= isinstance(family, Message) and not first.attrs["matched"]
        if not isinstance(family, Message):
            family = Gaussian.from_moments(family.mean(), family.var())
        beliefs.families[name], beliefs.axes[name] = family, axes
    if places:
        parts = {part: dataset[f"joint_{part}"].to_numpy() for part in JOINT_PARTS}
        beliefs.joint = _marginalised(joint_from(parts), places)
    return beliefs
