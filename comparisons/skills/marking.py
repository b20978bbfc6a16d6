"""Turn a sheet's text cells into ones, zeros and blanks."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from comparisons.skills.sheet import QuizError, Sheet, fold

# What R, pandas and spreadsheets write for a missing value.
BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan"})
WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
SUMMARY_LABEL = re.compile(r"((grand |sub)?totals?|sum|mean|average|count|(answer )?key):?")
SPREADSHEET_ERROR = re.compile(r"#(div/0|ref|value|num|null|spill)!|#name\?")
MOST_OPTIONS = 10
FEWEST_TO_SHOW_THE_OPTIONS = 5


def read_flags(sheet: Sheet) -> pd.DataFrame:
    """A table in which every cell must be 1 or 0."""
    flags = _convert(sheet, _zero_or_one)
    sheet.refuse_cells(flags.isna().to_numpy(), "write 1 or 0")
    return flags.astype(int)


def read_marks(responses: Sheet) -> pd.DataFrame:
    """Answers that are already marked: 1 for right, 0 for wrong and NaN for blank."""
    marks = _convert(responses, _zero_or_one)
    blank = _convert(responses, lambda text: fold(text) in BLANKS)
    responses.refuse_cells(
        (marks.isna() & ~blank).to_numpy(),
        "write 1, 0 or nothing, or add a key.csv if these are the chosen options",
    )
    return marks


def refuse_summary_rows(responses: Sheet) -> None:
    """A row of totals or of right answers may hold valid cells, and so pass for a person."""
    for label in responses.cells.index:
        if SUMMARY_LABEL.fullmatch(fold(label)):
            raise QuizError(
                responses.path,
                f"row {label!r} looks like a summary; delete it, or rename it if it is a person",
            )


def mark_against_key(responses: Sheet, key: Sheet) -> pd.DataFrame:
    """Mark chosen options. The key's rows must be in the order of the responses' columns."""
    key.refuse_cells((key.cells == "").to_numpy(), "give the right option")
    for sheet in key, responses:
        errors = _convert(sheet, lambda text: bool(SPREADSHEET_ERROR.fullmatch(fold(text))))
        sheet.refuse_cells(errors.to_numpy(), "mend the formula in the spreadsheet")
    right = _convert(key, _option).iloc[:, 0]
    chosen = _convert(responses, _option)
    # "N/A" is an option like any other in a quiz where it can be the right one.
    blank = chosen.isin(BLANKS - set(right))
    correct = chosen.eq(right, axis="columns")
    if not blank.all(axis=None) and not chosen.isin(set(right)).any(axis=None):
        raise QuizError(
            key.path,
            f"none of its options appears in {responses.path.name}; "
            "spell them alike, or remove the key if the answers are already marked",
        )
    _refuse_foreign_last_row(responses, chosen.mask(blank), set(right))
    return correct.astype(float).mask(blank)


def _refuse_foreign_last_row(responses: Sheet, chosen: pd.DataFrame, right: set[str]) -> None:
    """Catch totals under any label, where the other rows show what the options are."""
    others, last = chosen.iloc[:-1], chosen.iloc[-1].dropna()
    options = right | set(filter(pd.notna, pd.unique(others.to_numpy().ravel())))
    is_multiple_choice = len(others) >= FEWEST_TO_SHOW_THE_OPTIONS and len(options) <= MOST_OPTIONS
    if is_multiple_choice and (~last.isin(options)).sum() > len(chosen.columns) / 2:
        raise QuizError(
            responses.path,
            f"row {last.name!r} holds mostly options that nobody else chose; "
            "delete it if it is a row of totals",
        )


def _convert(sheet: Sheet, parse: Callable[[str], object]) -> pd.DataFrame:
    # A large quiz has millions of cells, but only a few different ones.
    cells = sheet.cells
    codes, texts = pd.factorize(cells.to_numpy().ravel())
    values = np.array([parse(text) for text in texts])[codes]
    return pd.DataFrame(values.reshape(cells.shape), index=cells.index, columns=cells.columns)


def _zero_or_one(text: str) -> float:
    text = fold(text)
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return WORDS.get(text, np.nan)
    return number if number in (0, 1) else np.nan


def _option(text: str) -> str:
    text = fold(text)
    if re.fullmatch(r"\d(\.\d+)?e\+\d+", text):  # how NumPy and some spreadsheets save a number
        text = f"{float(text):.15g}"
    # A column of numbered options that has blanks is often saved as 1.0, 2.0 and so on.
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)
