"""Densities of priors, messages and marginals."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from scipy import special

from pymc_mbml.arrays import Array
from pymc_mbml.families import Beta, Dirichlet, Discrete, Family

MOST_ELEMENTS = 200
MOST_IN_LEGEND = 10


def pyplot() -> Any:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib. Install the plot extra: pip install "pymc_mbml[plot]"'
        ) from error
    return plt


def as_plain_text(label: Any) -> str:
    """A user's label, kept from being read as mathematics or hidden from the legend."""
    text = str(label).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def plot_density(subject: Any, ax: Any = None, label: str | None = None, **style: Any) -> Any:
    """Draw a family or a marginal, and return the axes. `style` goes to matplotlib.

    Each element gets a curve, or bars if it is discrete. A single three-way Dirichlet is drawn on
    its triangle.
    """
    distribution = getattr(subject, "distribution", subject)
    if isinstance(distribution, Dirichlet) and distribution.shape == (3,):
        return _triangle(subject, distribution, _axes(ax), label, style)
    return _drawn(_elements(subject, label), getattr(subject, "name", None), ax, style)


def plot_densities(subjects: Mapping[str, Any], ax: Any = None, **style: Any) -> Any:
    """Draw several families or marginals on one axis, each under its label."""
    elements = [each for label, one in subjects.items() for each in _elements(one, str(label))]
    return _drawn(elements, None, ax, style)


def _axes(ax: Any) -> Any:
    return pyplot().subplots(figsize=(6.4, 4), layout="constrained")[1] if ax is None else ax


def _elements(subject: Any, label: str | None) -> list[tuple[str, Any]]:
    """A label and a distribution for each element."""
    if (size := prod(subject.shape)) > MOST_ELEMENTS:
        raise ValueError(f"{size} elements are too many to draw. Pick some, as in x[:10].plot().")
    distribution = getattr(subject, "distribution", subject)
    if getattr(getattr(subject, "domain", None), "discrete", False) and hasattr(subject, "probs"):
        distribution = Discrete(subject.probs, subject.values)
    indices = list(np.ndindex(subject.shape))
    elements = [distribution[index] for index in indices]
    if hasattr(subject, "element_labels"):
        labels = subject.element_labels()
        if label is not None:
            labels = [label + each.removeprefix(subject.name) for each in labels]
    elif label is None and isinstance(distribution, Family):
        labels = [repr(element) for element in elements]
    else:
        labels = [f"{label or 'x'}{list(index) or ''}" for index in indices]
    return list(zip(map(as_plain_text, labels), elements, strict=True))


def _drawn(elements: list[tuple[str, Any]], name: str | None, ax: Any, style: Any) -> Any:
    discrete = {isinstance(element, Discrete) for _, element in elements}
    if len(discrete) != 1:
        raise ValueError("Give at least one distribution, and make all discrete or all continuous.")
    grids = [_grid(element) for _, element in elements] if discrete == {False} else []
    ax = _axes(ax)
    ax.set_xlabel(as_plain_text(name or "value"))
    ax.spines[["top", "right"]].set_visible(False)
    if grids:
        _finish(ax, "density", _curves(elements, grids, ax, style))
    elif len(elements) <= 6:
        _finish(ax, "probability", _bars(elements, ax, style))
    else:
        _stacked_bars(elements, ax, style)
    return ax


def _finish(ax: Any, quantity: str, tallest: float) -> None:
    """Label the axes, and leave room for the legend above all that is drawn."""
    entries = len(ax.get_legend_handles_labels()[0])
    if entries > MOST_IN_LEGEND:
        entries = 0
    top = (1.05 + 0.09 * min(entries, 5)) * tallest if 0 < tallest < np.inf else 1.0
    ax.set_ylim(0, top if ax.get_autoscaley_on() else max(top, ax.get_ylim()[1]))
    ax.set_ylabel(quantity)
    if entries:
        ax.legend(frameon=False, fontsize="small", ncols=1 + (entries > 5))
    elif ax.get_legend():
        ax.get_legend().remove()


def _grid(element: Any) -> Array:
    """Points across the bulk of one element."""
    low, first, third, high = element.quantile([0.0005, 0.25, 0.75, 0.9995])
    reach = 6 * (third - first) or np.inf  # a heavy tail would squeeze the bulk out of sight
    return np.linspace(max(low, first - reach), min(high, third + reach), 300)


def _curves(elements: list[tuple[str, Any]], grids: list[Array], ax: Any, style: Any) -> float:
    """Returns the height that must be in view."""
    span = min(grid[0] for grid in grids), max(grid[-1] for grid in grids)
    proportions = all(isinstance(element, Beta) for _, element in elements)
    if proportions and span[1] - span[0] > 0.25:
        span = 0.0, 1.0
    tallest = ax.get_ylim()[1] if ax.has_data() and ax.get_autoscaley_on() else 0.0
    for (label, element), grid in zip(elements, grids, strict=True):
        if grid[0] == grid[-1]:  # a point mass
            colour = ax.plot([], [], **{"label": label, **style})[0].get_color()
            ax.axvline(grid[0], color=colour)
            continue
        x = np.union1d(grid, np.linspace(*span, 300))
        density = element.pdf(x)
        ax.plot(x, density, **{"label": label, **style})
        inner = (x >= grid[3]) & (x <= grid[-4])  # a density may be infinite at its edge
        tallest = max(tallest, min(density.max(), 1.3 * density[inner].max()))
    ax.margins(x=0)
    return tallest


def _bars(elements: list[tuple[str, Any]], ax: Any, style: Any) -> float:
    values = np.unique(np.concatenate([element.values for _, element in elements]))
    width = 0.8 * (np.diff(values).min() if values.size > 1 else 1) / len(elements)
    for place, (label, element) in enumerate(elements):
        centres = element.values + (place - (len(elements) - 1) / 2) * width
        ax.bar(centres, element.p, **{"width": width, "label": label, **style})
    if values.size <= 15:
        ax.set_xticks(values)
    return max(element.p.max() for _, element in elements)


def _stacked_bars(elements: list[tuple[str, Any]], ax: Any, style: Any) -> None:
    values = np.unique(np.concatenate([element.values for _, element in elements]))
    heights = np.array([element.pdf(values) for _, element in elements]).T
    colours = pyplot().get_cmap("Blues")(np.linspace(0.2, 0.85, values.size))
    places, bottoms = np.arange(len(elements)), 1 - heights.cumsum(axis=0)
    for value, height, bottom, colour in zip(values, heights, bottoms, colours, strict=True):
        ax.bar(places, height, bottom=bottom, **{"label": f"{value:g}", "color": colour, **style})
    step = -(-len(elements) // 30)
    ax.set_xticks(places[::step], [label for label, _ in elements[::step]], rotation=90, size=8)
    ax.set(xlabel="", ylabel="probability", ylim=(0, 1))
    handles = ax.containers[-values.size :][:: -(-values.size // MOST_IN_LEGEND)]
    ax.legend(handles=handles, title="value", frameon=False, loc=(1.01, 0.3))


def _triangle(subject: Any, dirichlet: Dirichlet, ax: Any, label: str | None, style: Any) -> Any:
    corners = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
    # The grid covers only where the mass is, so that a sharp posterior is still resolved.
    lowest = dirichlet.quantile(1e-6)
    steps = 120
    first, second = (index.ravel() for index in np.indices((steps + 1, steps + 1)))
    counts = np.c_[first, second, steps - first - second][first + second <= steps]
    points = lowest + (1 - lowest.sum()) * (counts + 0.2) / (steps + 0.6)
    log_normaliser = special.gammaln(dirichlet.a).sum() - special.gammaln(dirichlet.a.sum())
    density = np.exp(np.log(points) @ (dirichlet.a - 1) - log_normaliser)
    top = density.max() if (dirichlet.a >= 1).all() else np.quantile(density, 0.97)
    levels = pyplot().MaxNLocator(10).tick_values(0, top * 1.001)
    options = {
        "levels": levels,
        "cmap": "Blues",
        "extend": "max" if top < density.max() else "neither",
    }
    ax.fill(*corners.T, color=pyplot().get_cmap("Blues")(0.05), zorder=0)
    filled = ax.tricontourf(*(points @ corners).T, density, **options | style)
    ax.figure.colorbar(filled, ax=ax, label="density", shrink=0.7)
    ax.fill(*corners.T, fill=False, edgecolor="black", linewidth=0.8)
    names = subject.element_labels() if subject is not dirichlet else ["x[0]", "x[1]", "x[2]"]
    for corner, name, rise in zip(corners, names, (-0.06, -0.06, 0.04), strict=True):
        ax.text(corner[0], corner[1] + rise, f"{as_plain_text(name)} = 1", ha="center", va="center")
    ax.set(aspect="equal", xlim=(-0.15, 1.15), ylim=(-0.1, 0.97))
    ax.set_title(as_plain_text(repr(dirichlet) if label is None else label))
    ax.set_axis_off()
    return ax
