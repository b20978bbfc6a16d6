"""Write results into a folder, without harm to the quiz's files or to a spreadsheet."""

import csv
from pathlib import Path

import pandas as pd

from comparisons.skills.sheet import QuizError

FORMULA_STARTS = ("=", "+", "-", "@")


class Output:
    """A folder for results, which refuses to write over any of `inputs`, even through a link."""

    def __init__(self, folder: Path, inputs: list[Path]) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise QuizError(folder, f"cannot be the output folder: {error.strerror}") from None
        self.folder, self.inputs = folder, inputs
        self.written: set[str] = set()

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        safe = table.map(_as_text).rename(index=_as_text, columns=_as_text)
        # Quotes keep a label in one cell, whichever separator a spreadsheet expects, and the
        # byte-order mark tells it the encoding.
        text = safe.to_csv(quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        self.write(name, "\ufeff" + text)

    def write(self, name: str, text: str) -> None:
        path = self.folder / name
        try:
            if path.exists() and any(path.samefile(source) for source in self.inputs):
                raise QuizError(path, "is one of the quiz's own files; choose another --out")
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise QuizError(path, f"cannot be written: {error.strerror}") from None
        self.written.add(name)


def _as_text(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running a label as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
