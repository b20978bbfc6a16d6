"""Run PyMC's slow samplers for no longer than a verdict needs."""

from typing import Any

import pymc_mbml as mb

LONGER = 4


def compare_until_judged(model: Any, draws: int, **options: Any) -> Any:
    """`mb.compare`, repeated once with longer chains if PyMC's were too poor to judge by."""
    report = mb.compare(model, draws=draws, tune=draws // 2, **options)
    if report.agrees is None:
        print(f"{report.verdict} Trying {LONGER * draws:,} draws in each chain.", flush=True)
        report = mb.compare(model, draws=LONGER * draws, tune=draws, **options)
    return report
