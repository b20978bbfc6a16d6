"""Measure pymc_mbml beside its peers, which `pip install -e ".[bench]"` installs.

Each contender runs in a fresh process, with imports untimed and compiled code already on disk.
Samplers are compared by least bulk ESS per second, and the rest by time. The largest gap between
two answers is in posterior sds, or in probability for discrete variables.
"""

import argparse
from pathlib import Path

from comparisons.benchmarks import approximations, draws, networks, smoothing
from comparisons.benchmarks.harness import Setup, run_job
from comparisons.benchmarks.isolation import ROOT
from comparisons.benchmarks.table import as_markdown, draw_chart, split_page, update_page

JOBS = {job.name: job for each in (draws, networks, smoothing, approximations) for job in each.JOBS}
PAGE, IMAGE = ROOT / "docs" / "performance.md", ROOT / "docs" / "images" / "performance.png"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m comparisons.benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="update these jobs' rows in the docs")
    mode.add_argument("--quick", action="store_true", help="tiny sizes, to see that all runs")
    parser.add_argument("--quiz", type=Path, help="a quiz folder, in place of a simulated quiz")
    parser.add_argument("--games", type=Path, help="a CSV of player1, player2, score1 and score2")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.jobs if name not in JOBS]:
        parser.error(f"no job is called {unknown[0]}. Choose from {', '.join(JOBS)}.")
    setup = Setup(options.quick, options.quiz, options.games)
    jobs = [JOBS[name] for name in dict.fromkeys(options.jobs or JOBS)]
    try:  # now, not after minutes of measuring
        problems = [job.pose(setup) for job in jobs]
        if options.write:
            split_page(PAGE)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    rows = []
    for job, problem in zip(jobs, problems, strict=True):
        found = run_job(job, problem, rehearse=not options.quick)
        rows += found
        if options.write:
            draw_chart(update_page(PAGE, found, list(JOBS)), IMAGE)
    print(as_markdown(rows))


if __name__ == "__main__":
    main()
