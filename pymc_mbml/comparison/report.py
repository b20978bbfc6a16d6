"""The report that `compare` returns."""

from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from pymc_mbml.comparison.estimates import Estimates
from pymc_mbml.comparison.judging import difference, flaw, least_ess
from pymc_mbml.errors import quoted

ROWS_SHOWN = 12


class Comparison:
    """Message passing beside PyMC's own samplers.

    Attributes:
        agrees: True if no difference is beyond Monte Carlo error, and False if one is. None if
            PyMC's own chains are too poor to judge by.
        verdict: The same in words, with the reasons.
        table: A row for each element, and a group of columns for each method. `z` is the
            difference from PyMC's mean in Monte Carlo standard errors.
        timing: A row for each method: the seconds of the whole call, the least ESS and ESS per
            second, and the largest difference from PyMC's means in posterior sds.
    """

    def __init__(
        self,
        elements: pd.DataFrame,
        reference: Estimates,
        judged: list[Estimates],
        shown: list[Estimates],
        notes: list[str],
    ) -> None:
        self._elements, self._reference, self._judged = elements, reference, judged
        self._methods = [*judged, *shown, reference]
        tests = 2 * len(elements) * len(judged)
        self._differences = {
            e.label: difference(e, reference, elements, tests) for e in judged + shown
        }
        self._excess = np.max([self._differences[each.label].excess for each in judged], axis=0)
        self.table = pd.concat({e.label: self._columns(e) for e in self._methods}, axis=1)
        self.timing = pd.DataFrame({e.label: self._timing(e) for e in self._methods}).T
        self.agrees, verdict = self._judge()
        self.verdict = " ".join([verdict, *notes])

    def _columns(self, method: Estimates) -> pd.DataFrame:
        columns = method.summary.set_axis(self._elements.index)
        if method is not self._reference:
            columns = columns.assign(z=self._differences[method.label].z)
        return columns

    def _timing(self, method: Estimates) -> dict[str, float]:
        ess = least_ess(method, self._elements) if method.is_sampled else np.nan
        gaps = np.nan if method is self._reference else abs(self._differences[method.label].sds)
        return {
            "seconds": method.seconds,
            "least ESS": ess,
            "ESS per second": ess / method.seconds,
            "largest difference (sd)": pd.Series(gaps).max(),
        }

    def _judge(self) -> tuple[bool | None, str]:
        if cause := flaw(self._reference, self._judged, self._elements):
            return None, f"No verdict. PyMC's own chains are too poor to judge by: {cause}."
        faults = []
        for method in self._judged:
            excess, differs = (
                getattr(self._differences[method.label], n) for n in ("excess", "differs")
            )
            if differs.any():
                faults.append(
                    f"{method.label} differs from PyMC in {differs.sum()} of {differs.size} "
                    f"quantities, most in {self._elements.index[excess.argmax()]}."
                )
            elif method.is_sampled and (cause := flaw(method, [self._reference], self._elements)):
                faults.append(f"The chains of {method.label} are too poor to agree: {cause}.")
        if faults:
            return False, " ".join(["Disagreement.", *faults])
        labels = " and ".join(method.label for method in self._judged)
        return True, (
            f"Agreement. The means and sds from {labels} match PyMC's for all "
            f"{len(self._elements)} quantities, allowing for Monte Carlo error, the number of "
            "comparisons and the accuracy that an inexact answer promises."
        )

    def _largest(self, count: int) -> np.ndarray:
        """The rows that differ most, in the table's order."""
        return np.sort(np.argsort(-self._excess, kind="stable")[:count])

    def _brief(self) -> tuple[str, pd.DataFrame]:
        left_out = ["mcse_mean", "mcse_sd"]
        table = self.table.iloc[self._largest(ROWS_SHOWN)].drop(columns=left_out, level=1)
        if len(table) == len(self.table):
            return "", table
        return f"The {len(table)} of {len(self.table)} rows of `.table` that differ most:", table

    def __repr__(self) -> str:
        title, table = self._brief()
        tables = [each.to_string(float_format=_number, na_rep="") for each in (table, self.timing)]
        return "\n\n".join(part for part in [title, *tables, fill(self.verdict, 100)] if part)

    def _repr_html_(self) -> str:
        title, table = self._brief()
        tables = [each.to_html(float_format=_number, na_rep="") for each in (table, self.timing)]
        heading = f"<p><b>{escape(self.verdict)}</b></p><p>{escape(title)}</p>"
        return f"<div>{heading}{''.join(tables)}</div>"

    def plot(self, var_names: list[str] | str | None = None, *, panels: int = 12) -> Any:
        """Draw message passing's densities over histograms of the samplers' draws.

        Args:
            var_names: Variables, or labels of the table's rows. By default, all.
            panels: The most elements to draw. Each variable gets its turn, with the elements
                that differ most first.

        Returns:
            The Matplotlib figure.
        """
        from pymc_mbml.plots.comparison import plot_comparison

        elements = self._elements.assign(excess=self._excess, row=np.arange(len(self._excess)))
        if var_names is not None:
            wanted = [var_names] if isinstance(var_names, str) else list(var_names)
            known = {*elements.index, *elements["variable"]}
            if unknown := [name for name in wanted if name not in known]:
                raise ValueError(f"The comparison does not include {quoted(unknown)}.")
            elements = elements[elements["variable"].isin(wanted) | elements.index.isin(wanted)]
        elements = elements.sort_values("excess", ascending=False, kind="stable")
        turns = np.argsort(elements.groupby("variable").cumcount().to_numpy(), kind="stable")
        chosen = elements.iloc[turns[:panels]].sort_values("row")
        sampled = {e.label: e.source for e in reversed(self._methods) if e.is_sampled}
        posteriors = {e.label: e.source for e in self._methods if not e.is_sampled}
        return plot_comparison(chosen, sampled, posteriors)


def _number(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
