"""The dims and coords of a variable, as ArviZ would give them."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import product
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.errors import quoted

Axes = list[tuple[str, Array]]
"""The name and the labels of each axis."""


def flat_labels(labels: Any) -> Any:
    """Labels of several levels become text, which an axis of a Dataset can hold."""
    if len(labels) and isinstance(labels[0], tuple | np.ndarray):
        return np.array([f"({', '.join(map(str, levels))})" for levels in labels])
    return labels


def axes_of(
    name: str, shape: tuple[int, ...], coords: dict[str, Any], dims: dict[str, Any]
) -> Axes:
    named, axes = list(dims.get(name, ())), []
    for axis, length in enumerate(shape):
        dim = (named[axis] if axis < len(named) else None) or f"{name}_dim_{axis}"
        labels = coords.get(dim)
        axes.append((dim, np.arange(length) if labels is None or len(labels) != length else labels))
    return axes


def row_labels(name: str, axes: Axes) -> list[str]:
    """`name[a, b]` for each element."""
    if not axes:
        return [name]
    texts = ([str(label) for label in labels] for _, labels in axes)
    return [f"{name}[{joined}]" for joined in map(", ".join, product(*texts))]


def unknown_name(name: Any, names: list[str]) -> KeyError:
    near = get_close_matches(str(name), names)
    hint = f"Did you mean {quoted(near)}?" if near else f"It has {quoted(names) or 'nothing'}."
    return KeyError(f"The posterior has no free variable or Deterministic named {name!r}. {hint}")


def selected(var_names: str | Iterable[str] | None, names: list[str]) -> list[str]:
    """The names that `var_names` asks for. As in ArviZ, "~name" leaves one out."""
    if var_names is None:
        return names
    asked = [var_names] if isinstance(var_names, str) else list(dict.fromkeys(var_names))
    known = set(names)
    left_out = [name[1:] for name in asked if name not in known and str(name).startswith("~")]
    wanted = [name for name in asked if name in known or not str(name).startswith("~")]
    for name in wanted + left_out:
        if name not in known:
            raise unknown_name(name, names)
    return [name for name in (wanted or (names if left_out else [])) if name not in left_out]
