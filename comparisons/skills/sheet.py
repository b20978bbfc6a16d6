"""Read one CSV file, as a spreadsheet saved it or a person typed it, into labelled text cells."""

import csv
import io
import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

SEPARATORS = "\t;|,"


class QuizError(ValueError):
    """A quiz file cannot be used. The message is one line that names the file and the cause."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def fold(text: str) -> str:
    """The form in which text is compared, where case, spacing and Unicode form do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@dataclass(frozen=True)
class Sheet:
    """A file's text cells under their row and column labels."""

    path: Path
    cells: pd.DataFrame

    def matched(self, axis: str, labels: pd.Index, source: Path) -> Self:
        """Put the "index" or the "columns" in the order and spelling of another file's labels."""
        own = getattr(self.cells, axis)
        part = "row" if axis == "index" else "column"
        position = own.map(fold).get_indexer(labels.map(fold))
        causes = []
        if len(missing := labels[position < 0]):
            causes.append(f"no {part} for {some_labels(missing)}, which {source.name} lists")
        if len(unknown := own.delete(position[position >= 0])):
            causes.append(f"a {part} for {some_labels(unknown)}, which {source.name} does not list")
        if causes:
            raise QuizError(self.path, "has " + ", and ".join(causes))
        return replace(self, cells=self.cells.take(position, axis=axis).set_axis(labels, axis=axis))

    def refuse_cells(self, bad: np.ndarray, advice: str) -> None:
        """Raise an error that shows the first of the `bad` cells, if there are any."""
        if not bad.any():
            return
        row, column = np.argwhere(bad)[0]
        text = self.cells.iat[row, column]
        place = f"row {self.cells.index[row]!r}, column {self.cells.columns[column]!r}"
        problem = f"holds {text!r}" if text else "is empty"
        count = f" (the first of {bad.sum()} such cells)" if bad.sum() > 1 else ""
        raise QuizError(self.path, f"{place} {problem}{count}; {advice}")


def read_sheet(path: Path, row_kind: str, encoding: str) -> Sheet:
    """Read a table whose rows are labelled in the column headed `row_kind`, or else the first."""
    grid = _from_header_down(path, _read_grid(path, encoding))
    header, body = grid.iloc[0], grid.iloc[1:]
    label_column = next((key for key in grid if fold(header[key]) == row_kind), grid.columns[0])
    row_labels, column_labels = body[label_column], header.drop(label_column)

    if (row_labels == "").any():
        raise QuizError(path, f"row {row_labels.eq('').idxmax()} has no {row_kind} label")
    if (column_labels == "").any():
        column = column_labels.eq("").idxmax()
        raise QuizError(
            path,
            f"column {column} has a value in row {body[column].ne('').idxmax()} "
            f"but no name in the header (row {header.name})",
        )
    _refuse_repeats(path, row_labels, "rows")
    _refuse_repeats(path, column_labels, f"the header (row {header.name}), columns")

    cells = body.drop(columns=label_column).set_axis(pd.Index(row_labels.tolist(), name=row_kind))
    return Sheet(path, cells.set_axis(column_labels.tolist(), axis="columns"))


def _read_grid(path: Path, encoding: str) -> pd.DataFrame:
    """All cells as text, numbered from 1 as in a spreadsheet, and NaN past the end of a row."""
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError:
        raise QuizError(
            path,
            f"is not {encoding.removesuffix('-sig')} text; "
            'save it as "CSV UTF-8", or give its encoding',
        ) from None
    except LookupError:
        raise QuizError(path, f"cannot be read in the unknown encoding {encoding!r}") from None
    except OSError as error:
        raise QuizError(path, f"cannot be read: {error.strerror}") from None
    if not text.strip():
        raise QuizError(path, "is empty")

    try:
        separator = max(SEPARATORS, key=lambda candidate: _regularity(text, candidate))
        grid = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            header=None,
            names=range(1, max(_row_widths(text, separator)) + 1),
            dtype=object,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            engine="python",  # the C engine pads short rows, so that they look like blank answers
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise QuizError(path, f"is not valid CSV ({error}); check its quotation marks") from None
    grid.index += 1
    return grid.map(str.strip, na_action="ignore").astype(object)


def _row_widths(text: str, separator: str) -> Iterator[int]:
    return map(len, csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many of the first rows the separator splits alike, and into how many cells."""
    widths = Counter(itertools.islice(_row_widths(text, separator), 100))
    return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))


def _from_header_down(path: Path, grid: pd.DataFrame) -> pd.DataFrame:
    """Drop whatever stands above the header, and all empty rows and columns."""
    filled = grid.fillna("") != ""
    fullest = filled.sum(axis="columns").max()
    if fullest < 2:
        raise QuizError(path, "has no table: separate its columns by commas, semicolons or tabs")
    # A title or a note fills few cells. The header fills all, except perhaps its corner.
    named = filled.loc[:, filled.any()].iloc[:, 1:].sum(axis="columns")
    header_row = (named > named.max() / 2).idxmax()
    filled = filled.loc[header_row:]
    grid = grid.loc[filled.index[filled.any(axis="columns")], filled.any()]
    if len(grid) < 2:
        raise QuizError(path, "has a header but no rows below it")

    # In a short row, nothing tells which cell was left out.
    short = grid.loc[:, filled.loc[header_row]].isna().any(axis="columns")
    if short.any():
        raise QuizError(
            path,
            f"row {short.idxmax()} has fewer cells than the header (row {header_row}); "
            "keep the separator for each blank cell",
        )
    return grid.fillna("")


def _refuse_repeats(path: Path, labels: pd.Series, where: str) -> None:
    folded = labels.map(fold)
    repeats = folded[folded.duplicated()]
    if len(repeats):
        first, second = labels.index[folded == repeats.iloc[0]][:2]
        raise QuizError(path, f"{labels[first]!r} appears twice, in {where} {first} and {second}")


def some_labels(labels: pd.Index) -> str:
    """The first few, quoted, for a message."""
    shown = ", ".join(repr(label) for label in labels[:3])
    return shown + (f" and {len(labels) - 3} more" if len(labels) > 3 else "")
