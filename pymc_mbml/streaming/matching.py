"""Finds the elements of an earlier variable among those of the present one."""

from math import prod

import numpy as np
import pandas as pd

from pymc_mbml.arrays import Array
from pymc_mbml.errors import quoted
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.results.labels import Axes, flat_labels


def places_of(name: str, earlier: Axes, shape: tuple[int, ...], lowered: Lowered) -> Array:
    """The flat index now of each earlier element, in the earlier shape.

    Axes with coords are matched by label, and may have gained some. Others go by position.
    """
    before = tuple(len(labels) for _, labels in earlier)
    if len(before) != len(shape):
        raise _misshapen(name, before, shape)
    dims = [*lowered.dims.get(name, ()), *[None] * len(shape)][: len(shape)]
    earlier_dims, indices = [dim for dim, _ in earlier], []
    for (old_dim, old), dim, length in zip(earlier, dims, shape, strict=True):
        if dim != old_dim and dim in earlier_dims:
            raise ValueError(
                f"'{name}' has the dims {tuple(dims)} here, but {tuple(earlier_dims)} in the "
                "prior. Give them in the same order."
            )
        labels = lowered.coords.get(dim)
        if labels is not None and len(labels) == length:
            indices.append(_by_label(name, str(dim), old, flat_labels(labels)))
        elif len(old) == length:
            indices.append(np.arange(length))
        else:
            raise _misshapen(name, before, shape)
    return np.asarray(np.arange(prod(shape)).reshape(shape)[np.ix_(*indices)])


def _by_label(name: str, dim: str, old: Array, new: Array) -> Array:
    if np.array_equal(old, new):
        return np.arange(len(old))
    before, now = pd.Index(old), pd.Index(new)
    if not (before.is_unique and now.is_unique):
        raise ValueError(f"The labels of '{dim}' repeat, so '{name}' cannot be matched by them.")
    index = now.get_indexer(before)
    if (index < 0).any():
        raise ValueError(
            f"The prior of '{name}' has {quoted(list(map(str, before[index < 0])))} along '{dim}', "
            "which the model lacks. Keep the earlier labels in the coords, even without data, so "
            "that what is known of them is not lost."
        )
    return index


def _misshapen(name: str, before: tuple[int, ...], shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"'{name}' has the shape {shape} here, but {before} in the prior. "
        "A carried variable can grow only along dims with coords, which are matched by label."
    )
