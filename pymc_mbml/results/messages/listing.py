"""Long numbered lists as text and as HTML. Only the rows that are shown are made."""

from abc import ABC, abstractmethod
from html import escape

import numpy as np

from pymc_mbml.arrays import Array

FIRST_SHOWN, LAST_SHOWN, WIDEST = 16, 4, 110


class Listing(ABC):
    columns: tuple[str, ...]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _cells(self, place: int) -> tuple[str, ...]: ...

    def _shown(self) -> list[tuple[str, ...]]:
        count = len(self)
        if count <= FIRST_SHOWN + LAST_SHOWN + 1:
            rows = list(map(self._cells, range(count)))
        else:
            ends = range(FIRST_SHOWN), range(count - LAST_SHOWN, count)
            first, last = (list(map(self._cells, places)) for places in ends)
            rows = [*first, ("...", *[""] * (len(self.columns) - 1)), *last]
        return [tuple(map(_fitted, row)) for row in rows]

    def __repr__(self) -> str:
        rows = [self.columns, *self._shown()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([self._title(), *lines])

    def _repr_html_(self) -> str:
        return html_table(self._title(), self.columns, self._shown())


def html_table(title: str, columns: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    def line(tag: str, cells: tuple[str, ...]) -> str:
        inner = (f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(inner)}</tr>"

    head, body = line("th", columns), "".join(line("td", row) for row in rows)
    return (
        f"<div><p><strong>{escape(title)}</strong></p>"
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Text on one line, with control characters spelt out as Python spells them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _fitted(cell: str) -> str:
    cell = printable(cell)
    return cell if len(cell) <= WIDEST else cell[: WIDEST - 3] + "..."


def number_ranges(numbers: Array, most: int = 3) -> str:
    """Increasing numbers as "1, 4-6", with the middle of a long list left out."""
    breaks = np.flatnonzero(np.diff(numbers) != 1)
    firsts, lasts = numbers[np.r_[0, breaks + 1]], numbers[np.r_[breaks, -1]]

    def run(place: int) -> str:
        first, last = firsts[place], lasts[place]
        return f"{first}" if first == last else f"{first}-{last}"

    if firsts.size <= most:
        return ", ".join(map(run, range(firsts.size)))
    return ", ".join([*map(run, range(most - 1)), "...", run(-1)])
