"""The table of results, kept between two marker comments in a page, and the chart of it."""

from pathlib import Path
from typing import NamedTuple

START, END = "<!-- benchmarks:start -->", "<!-- benchmarks:end -->"
HEADINGS = "job", "data", "our call", "ours", "peer", "theirs", "largest gap", "speed-up", "target"


class Row(NamedTuple):
    job: str
    data: str
    call: str
    ours: str
    peer: str = ""
    theirs: str = ""
    gap: str = ""
    ratio: str = ""
    target: str = ""


def as_markdown(rows: list[Row]) -> str:
    lines = [HEADINGS, *([cell.replace("|", "/") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def split_page(page: Path) -> tuple[str, list[Row], str]:
    """The text before the table, its rows, and the text after it."""
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    table, closed, after = rest.partition(END)
    if not closed:
        raise ValueError(f"{page} needs the lines {START} and {END} around its table.")
    lines = table.strip().splitlines()[2:]
    return before, [Row(*map(str.strip, line.split("|")[1:-1])) for line in lines], after


def update_page(page: Path, rows: list[Row], jobs: list[str]) -> list[Row]:
    """Replace the rows of the jobs that were run. Returns all rows, in the order of `jobs`."""
    before, old, after = split_page(page)
    rerun = {row.job for row in rows}
    kept = [row for row in old if row.job in jobs and row.job not in rerun]
    merged = sorted(kept + rows, key=lambda row: jobs.index(row.job))
    page.write_text(f"{before}{START}\n\n{as_markdown(merged)}\n\n{END}{after}", encoding="utf-8")
    return merged


def draw_chart(rows: list[Row], image: Path) -> None:
    """A bar for each speed-up, from 1 on a log scale, with a tick at its target."""
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.ratio]
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        ratio, target = float(row.ratio), float(row.target.partition(",")[0] or "nan")
        colour = "tab:orange" if row.target.endswith("missed") else "tab:blue"
        axes.barh(place, ratio - 1, left=1, height=0.6, color=colour)
        axes.plot(target, place, "k|", markersize=14)
        axes.text(1.01, place, row.ratio, va="center", transform=axes.get_yaxis_transform())
    labels = [f"{row.job}: {row.call} against {row.peer.partition(' (')[0]}" for row in rows]
    axes.set_yticks(range(len(rows)), [label.replace("`", "") for label in labels])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.set(xscale="log", xlabel="times as fast (ticks are targets; orange misses)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    image.parent.mkdir(exist_ok=True)
    figure.savefig(image, dpi=110)
