"""The figures of chapter 2 of the book, drawn for any quiz."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import roc_curve

from comparisons.skills import scores
from models.skills.book import GUESS_PRIOR

EXAMPLE_BETAS = (1, 1), (2, 2), (2, 5), (4, 10), (8, 20)
GRID = np.linspace(0, 1, 1001)
LONGEST_LABEL = 24
MOST_TICKS = 60
MOST_CURVES = 10
GUIDE = {"color": "0.45", "linewidth": 1, "zorder": 1}
STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a label is a dollar sign
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser draws the text, so labels may be in any script
    "svg.hashsalt": "skills",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextmanager
def styled() -> Iterator[None]:
    """The settings under which figures must be both drawn and saved."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def as_svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def beta_densities() -> Figure:
    figure = Figure((9, 3.2))
    examples, prior = figure.subplots(1, 2, sharey=True)
    for alpha, beta in EXAMPLE_BETAS:
        examples.plot(GRID, stats.beta.pdf(GRID, alpha, beta), label=f"Beta({alpha}, {beta})")
    examples.set(title="Examples", xlabel="Probability", ylabel="Density", xlim=(0, 1), ylim=0)
    examples.legend()
    density = stats.beta.pdf(GRID, *GUESS_PRIOR)
    prior.fill_between(GRID, density, facecolor="0.88", edgecolor="black")
    prior.set(title=f"The book's prior, Beta{GUESS_PRIOR}", xlabel="Guess probability", xlim=(0, 1))
    return figure


def curve_spacing(questions: int) -> int:
    """The book draws every fifth question. A longer quiz needs a wider spacing."""
    return max(5, ceil(questions / MOST_CURVES))


def guess_densities(guess: Any, questions: pd.Index) -> Figure:
    figure = Figure((9, 3.6))
    ax = figure.subplots()
    shown = range(0, len(questions), curve_spacing(len(questions)))
    curves = [ax.plot(GRID, guess[number].pdf(GRID))[0] for number in shown]
    # Labels given to `plot` would be left out if they began with an underscore.
    figure.legend(curves, _short(questions[shown]), loc="outside right upper", title="Question")
    ax.set(xlabel="Guess probability", ylabel="Posterior density", xlim=(0, 1), ylim=0)
    return figure


def question_bars(marginal: Any, questions: pd.Index, name: str) -> Figure:
    figure = Figure((9, 3.6))
    ax, places = figure.subplots(), np.arange(len(questions))
    ax.bar(places, marginal.mean(), color="#9ecae1", label="Posterior mean")
    ax.vlines(places, *marginal.quantile([0.25, 0.75]), color="black", label="25% to 75%")
    step = ceil(len(questions) / MOST_TICKS)
    ax.set_xticks(places[::step], _short(questions[::step]), rotation=90, fontsize=8)
    ax.set(xlabel="Question", ylabel=f"{name} probability", xlim=(-1, len(questions)), ylim=(0, 1))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def skill_maps(maps: dict[str, pd.DataFrame]) -> Figure:
    """Tables of people by topics, side by side."""
    people, topics = next(iter(maps.values())).axes
    width = 2 + len(maps) * max(1.6, 0.3 * len(topics))
    figure = Figure((width, max(3, 1.7 + 0.17 * len(people))))
    axes = figure.subplots(1, len(maps), sharey=True, squeeze=False, gridspec_kw={"wspace": 0.1})[0]
    for ax, (title, skills) in zip(axes, maps.items(), strict=True):
        mesh = ax.pcolormesh(skills, cmap="Blues", vmin=0, vmax=1, edgecolor="white", linewidth=0.6)
        ax.set_xticks(np.arange(len(topics)) + 0.5, _short(topics), rotation=90, fontsize=8)
        ax.set_title(title)
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
    axes[0].set_yticks(np.arange(len(people)) + 0.5, _short(people), fontsize=8)
    axes[0].set(ylabel="Person", ylim=(len(people), 0))
    figure.colorbar(mesh, ax=axes, label="Probability of having the skill", aspect=30)
    return figure


def surprise_bars(inferred: dict[str, pd.DataFrame], known: pd.DataFrame) -> Figure:
    figure = Figure((9, 3.8))
    ax, width = figure.subplots(), 0.8 / len(inferred)
    places = np.array([-0.5, *range(1, known.shape[1] + 1)])
    for number, (title, skills) in enumerate(inferred.items()):
        by_topic = scores.negative_log_probability(skills, known)
        offset = (number - (len(inferred) - 1) / 2) * width
        bars = ax.bar(places + offset, [by_topic.mean(), *by_topic], width, label=title)
        ax.bar_label(bars, fmt="%.2f", fontsize=8)
    ax.axhline(np.log(2), linestyle="--", label="Always saying 50%", **GUIDE | {"zorder": 0})
    labels = ["Overall", *_short(known.columns)]
    ax.set_xticks(places, labels, rotation=25, ha="right", rotation_mode="anchor")
    ax.set_ylabel("Negative log probability")
    figure.legend(loc="outside upper right", ncols=len(inferred) + 1)
    return figure


def roc_curves(inferred: dict[str, pd.DataFrame], known: pd.DataFrame) -> Figure:
    figure = Figure((5, 4.8))
    ax = figure.subplots()
    for title, skills in inferred.items():
        false, true, _ = roc_curve(known.to_numpy().ravel(), skills.to_numpy().ravel())
        ax.plot(false, true, label=f"{title} (area {scores.roc_area(skills, known):.3f})")
    ax.plot([0, 0, 1], [0, 1, 1], ":", label="Perfect (area 1)", **GUIDE)
    ax.plot([0, 1], [0, 1], "--", label="Random (area 0.5)", **GUIDE)
    ax.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
    ax.legend(loc="lower right")
    return figure


def calibration_plot(inferred: dict[str, pd.DataFrame], known: pd.DataFrame) -> Figure:
    figure = Figure((5, 5.2))
    ax = figure.subplots()
    for title, skills in inferred.items():
        bins = scores.calibration(skills, known)
        (line,) = ax.plot(bins["inferred"], bins["held"], linewidth=1, label=title)
        sizes = 10 + 400 * bins["count"] / known.size
        ax.scatter(bins["inferred"], bins["held"], sizes, color=line.get_color(), alpha=0.7)
    ax.plot([0, 1], [0, 1], "--", label="Calibrated", **GUIDE)
    ax.set(xlabel="Inferred probability", ylabel="Share who have the skill", aspect="equal")
    figure.legend(loc="outside upper center", ncols=len(inferred) + 1)
    return figure


def _short(labels: pd.Index) -> list[str]:
    """Labels on one line, without the control characters that SVG forbids."""
    lines = ["".join(c if c.isprintable() else " " for c in str(label)) for label in labels]
    # Long labels often differ only at the end, so it is the middle that goes.
    half = LONGEST_LABEL // 2
    return [s if len(s) <= LONGEST_LABEL else f"{s[:half]}…{s[1 - half :]}" for s in lines]
