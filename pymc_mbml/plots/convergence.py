"""How the marginals settled, sweep by sweep."""

from typing import Any

import numpy as np

from pymc_mbml.plots.densities import as_plain_text, pyplot

MOST_VARIABLES, MOST_ELEMENTS, MOST_IN_LEGEND = 8, 40, 6


def plot_convergence(history: Any, names: list[str]) -> Any:
    """One panel of means for each variable, and one of changes. Returns their axes."""
    if len(history) < 2:
        raise ValueError(
            "This answer took a single pass over its blocks, so there is no convergence to draw. "
            "Loopy belief propagation within the discrete block counts as one pass."
        )
    if len(names) > MOST_VARIABLES:
        raise ValueError(f"{len(names)} variables are too many to draw. Pick some with var_names.")
    plt, panels = pyplot(), len(names) + 1
    _, axes = plt.subplots(
        panels, sharex=True, squeeze=False, figsize=(7, 0.6 + 2 * panels), layout="constrained"
    )
    *tops, bottom = axes[:, 0]
    sweeps = np.arange(1, len(history) + 1)
    marker = "o" if len(history) <= 30 else None
    for name, ax in zip(names, tops, strict=True):
        means = np.array([np.ravel(marginal.mean()) for marginal in history[name]])
        count = means.shape[1]
        shown = np.unique(np.linspace(0, count - 1, MOST_ELEMENTS).astype(int))
        few = count <= MOST_IN_LEGEND
        style = {"marker": marker, "markersize": 3} if few else {"color": "C0", "alpha": 0.4}
        lines = ax.plot(sweeps, means[:, shown], **style)
        if few and count > 1:
            _legend(ax, lines, history.element_labels(name))
        some = f" ({shown.size} of {count:,} elements)" if shown.size < count else ""
        ax.set_title(as_plain_text(name) + some, loc="left", size="medium")
        ax.set_ylabel("mean")
        changes = history.changes(name)
        bottom.plot(sweeps[1:], np.where(changes > 0, changes, np.nan), marker=marker, markersize=3)
    if any(np.isfinite(line.get_ydata()).any() for line in bottom.lines):
        bottom.set_yscale("log")
    _legend(bottom, bottom.lines, names)
    bottom.set_title("Largest change in each sweep", loc="left", size="medium")
    bottom.set(xlabel="sweep", ylabel="sds, or probability\nif discrete")
    bottom.xaxis.set_major_locator(plt.MaxNLocator(integer=True))
    for ax in axes[:, 0]:
        ax.spines[["top", "right"]].set_visible(False)
    return axes[:, 0]


def _legend(ax: Any, lines: Any, labels: list[str]) -> None:
    texts = list(map(as_plain_text, labels))
    ax.legend(
        lines, texts, frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5)
    )
