"""Several messages and their product in one figure."""

from typing import Any

from pymc_mbml.families import Dirichlet, Message
from pymc_mbml.plots.densities import as_plain_text, plot_densities, pyplot
from pymc_mbml.results.messages.listing import counted

TRIANGLES_IN_A_ROW = 2
EMPHASIS = {"color": "black", "linewidth": 2.2}


def plot_messages(every: dict[str, Message], target: str, ax: Any, style: dict[str, Any]) -> Any:
    """`every` ends with the product."""
    *_, product = every.values()
    drawn = {label: each for label, each in every.items() if each.proper}
    if not drawn:
        raise ValueError("These messages are improper, so they have no densities to draw.")
    if isinstance(product, Dirichlet):
        if product.shape[-1] != 3 or ax is not None:
            raise ValueError(
                "Dirichlet messages are drawn together only if they have three categories, and "
                "then on axes of their own. Draw one at a time, as in messages[1].plot()."
            )
        return _triangles(drawn, style)
    ax = plot_densities({label: each.reshape(()) for label, each in drawn.items()}, ax, **style)
    if product.proper and ax.lines:
        ax.lines[-1].set(**EMPHASIS)
        if legend := ax.get_legend():
            legend.get_lines()[-1].set(**EMPHASIS)
    ax.set_xlabel(as_plain_text(target))
    if left_out := len(every) - len(drawn):
        ax.set_title(f"{counted(left_out, 'improper message')} not drawn", size="medium")
    return ax


def _triangles(drawn: dict[str, Message], style: dict[str, Any]) -> Any:
    rows = -(-len(drawn) // TRIANGLES_IN_A_ROW)
    size = 4.2 * TRIANGLES_IN_A_ROW, 3.2 * rows
    axes = (
        pyplot().subplots(rows, TRIANGLES_IN_A_ROW, figsize=size, layout="constrained")[1].ravel()
    )
    for ax in axes:
        ax.set_axis_off()
    for ax, (label, each) in zip(axes, drawn.items(), strict=False):
        each.reshape((3,)).plot(ax, label=f"{label}: {each!r}", **style)
    return axes[: len(drawn)]
