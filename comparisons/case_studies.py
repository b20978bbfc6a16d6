"""Compare message passing with PyMC's own samplers on the models in `models.catalogue`.

Run `python -m comparisons.case_studies [NAME ...]`. It fails if any model disagrees.
"""

import argparse
import logging
from collections.abc import Sequence
from typing import Any

import pandas as pd

import pymc_mbml as mb
from comparisons.verdicts import compare_until_judged
from models.catalogue import CASES
from models.skills.design import blanks_expected

VERDICTS = {True: "agrees", False: "DIFFERS", None: "none"}


def compare_case(name: str, draws: int, seed: int) -> tuple[str, Any]:
    """How `infer` solves one model, and the comparison of its free variables."""
    with blanks_expected():
        model = CASES[name]()
    posterior = mb.infer(model, random_seed=seed)
    report = compare_until_judged(
        model,
        draws,
        posterior=posterior,
        var_names=[variable.name for variable in model.free_RVs],
        random_seed=seed,
        progressbar=False,
    )
    return posterior.method, report


def summary_row(method: str, report: Any) -> dict[str, str]:
    timing = report.timing
    return {
        "mb.infer": method,
        "largest difference (sd)": f"{timing.at['mb.infer', 'largest difference (sd)']:.2f}",
        "mb.sample ESS/s": f"{timing.at['mb.sample', 'ESS per second']:.0f}",
        "pm.sample ESS/s": f"{timing.at['pm.sample', 'ESS per second']:.0f}",
        "verdict": VERDICTS[report.agrees],
    }


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m comparisons.case_studies",
        description="Compare message passing with PyMC's own samplers, on simulated data.",
        epilog=f"models: {', '.join(CASES)}",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the models (default: all)")
    parser.add_argument("--draws", type=int, default=1000, help="per chain (default: 1000)")
    parser.add_argument("--seed", type=int, default=0, help="seeds the inference (default: 0)")
    parser.add_argument("--tables", action="store_true", help="print each model's whole report")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in CASES]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(CASES)}")
    if options.draws < 100 or options.seed < 0:
        parser.error("--draws must be at least 100, and --seed at least 0")

    names, rows = options.names or list(CASES), {}
    for number, name in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {name}", flush=True)
        method, report = compare_case(name, options.draws, options.seed)
        print(report if options.tables else report.verdict, end="\n\n", flush=True)
        rows[name] = summary_row(method, report)
    summary = pd.DataFrame(rows).T
    print(summary.to_string())
    return int((summary["verdict"] == VERDICTS[False]).any())


if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.WARNING)
    raise SystemExit(main())
