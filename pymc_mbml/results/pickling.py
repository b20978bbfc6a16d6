"""A posterior as plain data, which a later release can open without the model.

The record holds only dictionaries, lists, strings, numbers and arrays. Marginals are kept whole.
Joint draws cannot be made without the model, so a bounded number are kept, unless the posterior
is a product of named families.
"""

from dataclasses import asdict
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

from pymc_mbml.answer import Moments
from pymc_mbml.arrays import Array
from pymc_mbml.families import Beta, Dirichlet, Discrete, Distribution, Gamma, InverseGamma, Mixture
from pymc_mbml.results import joints, stored
from pymc_mbml.results.draws import room_for
from pymc_mbml.results.estimates import Domain, Estimate
from pymc_mbml.results.smoothed import Smoothed

KEPT_DRAWS = 1000, 3000
"""The draws of a default call of `sample`, and more for longer calls."""

KEPT_NUMBERS = 8_000_000
"""Numbers in the kept draws, past which there are fewer of them."""


class Restored:
    """The contents of a posterior that has been unpickled."""

    def __init__(self, record: dict[str, Any]) -> None:
        stored.require_known_format(record["format"])
        self.record, self.answer = record, SimpleNamespace(**record["answer"])
        self.names, self.free_names = list(record["marginals"]), record["free_names"]
        self.coords, self.dims, self.seed = record["coords"], record["dims"], record["seed"]
        self.joint = record["joint"] and _opened_joint(record["joint"])
        self.is_product = record["draws"] is None

    def marginal(self, name: str) -> tuple[Distribution, Domain]:
        return _opened(self.record["marginals"][name]), Domain(**self.record["domains"][name])

    def is_at_hand(self, name: str) -> bool:
        return True

    def shape(self, name: str) -> tuple[int, ...]:
        return self.record["domains"][name]["shape"]

    def joint_draws(self, names: list[str], count: int, seed: Any) -> dict[str, Array]:
        kept = self.record["draw_count"]
        if count > kept:
            raise ValueError(
                f"This posterior was pickled with {kept} joint draws, so it cannot give {count}. "
                "Ask for fewer, or call mb.infer on the model."
            )
        order = np.arange(kept) if seed is None else np.random.default_rng(seed).permutation(kept)
        draws, dtypes = self.record["draws"], self.record["dtypes"]
        return {name: draws[name][order[:count]].astype(dtypes[name]) for name in names}


def record_of(contents: Any) -> dict[str, Any]:
    if isinstance(contents, Restored):
        return contents.record
    answer = contents.answer
    marginals = {name: contents.marginal(name) for name in contents.names}
    joint = contents.joint or joints.from_solver_to_store(contents, contents.free_names)
    return {
        "format": stored.FORMAT_VERSION,
        "answer": {
            "method": str(answer.method),
            "exact": bool(answer.exact),
            "converged": bool(answer.converged),
            "log_evidence": None if answer.log_evidence is None else float(answer.log_evidence),
            "bounds": [float(bound) for bound in answer.bounds],
        },
        "seed": contents.seed,
        "free_names": list(contents.free_names),
        "coords": {dim: np.asarray(labels) for dim, labels in contents.coords.items()},
        "dims": {name: list(dims) for name, dims in contents.dims.items()},
        "marginals": {name: _plain(distribution) for name, (distribution, _) in marginals.items()},
        "domains": {name: asdict(domain) for name, (_, domain) in marginals.items()},
        "joint": None if joint is None else _plain_joint(joint),
    } | _kept_draws(contents)


def _plain_joint(joint: joints.Joint) -> dict[str, Any]:
    return vars(joint) | {"gaussian": stored.joint_parts(joint.gaussian)}


def _opened_joint(plain: dict[str, Any]) -> joints.Joint:
    fields: dict[str, Any] = plain | {"gaussian": stored.joint_from(plain["gaussian"])}
    return joints.Joint(**fields)


def _kept_draws(contents: Any) -> dict[str, Any]:
    if product_draws(contents, contents.names, 1, None) is not None:
        return {"draws": None}
    room = max(1, KEPT_NUMBERS // max(1, sum(prod(contents.shape(n)) for n in contents.names)))
    counts = min(KEPT_DRAWS[0], room), min(KEPT_DRAWS[1], room - KEPT_DRAWS[0])
    batches = [
        contents.joint_draws(contents.names, count, seed)
        for count, seed in zip(counts, (None, [contents.seed, 3]), strict=True)
        if count > 0
    ]
    draws = {name: np.concatenate([batch[name] for batch in batches]) for name in contents.names}
    return {
        "draws": {name: _compact(values) for name, values in draws.items()},
        "dtypes": {name: values.dtype.name for name, values in draws.items()},
        "draw_count": min(room, sum(KEPT_DRAWS)),
    }


def _compact(values: Array) -> Array:
    small = values.dtype.kind == "i" and np.abs(values).max(initial=0) < 128
    return values.astype(np.int8) if small else values


def _plain(distribution: Any) -> dict[str, Any]:
    if isinstance(distribution, Estimate):
        moments = {"mean": distribution.mean(), "variance": distribution.var()}
        return {"kind": "Estimate", "form": _plain(distribution.form), **moments}
    if isinstance(distribution, Smoothed):
        fields = "knots", "count", "lower", "upper"
        return {"kind": "Smoothed", **{field: getattr(distribution, field) for field in fields}}
    if isinstance(distribution, Mixture):
        components = _plain(distribution.components)
        return {"kind": "Mixture", "weights": distribution.weights, "components": components}
    values = {"values": distribution.values} if isinstance(distribution, Discrete) else {}
    return {"kind": distribution.family, **distribution._arrays, **values}


def _opened(plain: dict[str, Any]) -> Any:
    fields = {field: value for field, value in plain.items() if field != "kind"}
    if plain["kind"] == "Estimate":
        moments = Moments(plain["mean"], plain["variance"])
        return Estimate(np.shape(moments.mean), lambda: moments, lambda: _opened(plain["form"]))
    if plain["kind"] == "Smoothed":
        return Smoothed(**fields)
    if plain["kind"] == "Mixture":
        return Mixture(plain["weights"], _opened(plain["components"]))
    return stored.family_from(plain["kind"], fields)


def product_draws(
    contents: Any, names: list[str], count: int, seed: Any
) -> dict[str, Array] | None:
    """Joint draws from the families alone, or None if they do not tell the whole posterior."""
    if not contents.is_product:
        return None
    members = {name: contents.marginal(name)[0] for name in names}
    if not all(isinstance(m, Beta | Dirichlet | Gamma | InverseGamma) for m in members.values()):
        return None
    rng = np.random.default_rng(contents.seed if seed is None else seed)
    with room_for(8 * count * sum(prod(member.shape) for member in members.values())):
        return {
            name: _drawn(member, (count, *member.shape), rng) for name, member in members.items()
        }


def _drawn(member: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    if isinstance(member, Beta):
        return rng.beta(member.alpha, member.beta, shape)
    # A Gamma with a small shape underflows, so it is drawn in logs.
    logs = (
        np.log(rng.gamma(member.alpha + 1, size=shape)) - rng.exponential(size=shape) / member.alpha
    )
    if isinstance(member, Dirichlet):
        return special.softmax(logs, axis=-1)
    logs = logs - np.log(member.beta)
    return np.exp(np.clip(logs if isinstance(member, Gamma) else -logs, -700, 700))
