"""Message passing's densities over histograms of samplers' draws."""

from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_mbml.arrays import Array

COLUMNS = 4
BINS = 40
CURVE_POINTS = 120
LINES, MARKERS = ("-", "--", ":"), ("o", "x", "+")  # so that curves that coincide all show


def plot_comparison(
    elements: pd.DataFrame, sampled: dict[str, xr.Dataset], posteriors: dict[str, Any]
) -> Any:
    """A panel for each row of `elements`. The first sampler is the one drawn solid."""
    import matplotlib.pyplot as plt

    columns = min(COLUMNS, len(elements))
    rows = ceil(len(elements) / columns)
    size = max(3.0 * columns, 5), 2.1 * rows + 0.5
    figure, axes = plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    for ax, (label, element) in zip(axes.flat, elements.iterrows(), strict=False):
        name, position = element["variable"], element["position"]
        draws = {method: _draws_of(each[name], position) for method, each in sampled.items()}
        points = _histograms(ax, draws, element["discrete"])
        for number, (method, posterior) in enumerate(posteriors.items()):
            marginal = posterior[name]
            heights = marginal[np.unravel_index(position, marginal.shape)].pdf(points)
            style = (MARKERS if element["discrete"] else LINES)[number % len(LINES)]
            ax.plot(points, heights, style, color=f"C{number + 1}", label=method)
        ax.set(title=label, ylim=(0, None))
        ax.spines[["right", "top"]].set_visible(False)
    for ax in axes.flat[len(elements) :]:
        ax.remove()
    handles, labels = axes[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    return figure


def _draws_of(values: xr.DataArray, position: int) -> Array:
    draws = values.to_numpy()[(..., *np.unravel_index(position, values.shape[2:]))]
    return draws[np.isfinite(draws)].astype(float)


def _histograms(ax: Any, draws: dict[str, Array], discrete: bool) -> Array:
    """Draw them on common bins, and return the points at which to show a density."""
    everything = np.concatenate(list(draws.values()))
    low, high = np.quantile(everything, [0.002, 0.998], method="nearest")
    if discrete:
        low, high = (0, 1) if 0 <= low <= high <= 1 else (low, high)
        width = ceil((high - low + 1) / BINS)
        edges = np.arange(low - 0.5, high + width, width)
        points = edges[:-1] + 0.5 + width // 2
        ax.xaxis.get_major_locator().set_params(integer=True)
    else:
        edges = np.histogram_bin_edges(everything, BINS, (low, high))
        points = np.linspace(edges[0], edges[-1], CURVE_POINTS)
    for number, (method, values) in enumerate(draws.items()):
        heights = np.histogram(values, edges)[0] / (values.size * np.diff(edges))
        ax.stairs(heights, edges, fill=not number, color="C0" if number else "0.82", label=method)
    return points
