"""The study from start to finish: fit, score, save, draw and cross-check."""

import sys
from textwrap import fill

import pandas as pd

from comparisons.skills import cross_check, report, scores
from comparisons.skills.fitting import DINA, Candidate, Fit, fit
from comparisons.skills.output import Output
from comparisons.skills.progress import working
from comparisons.skills.quiz import Quiz
from comparisons.skills.tables import tables_of

REPORT = "report.html"


def run_study(
    summary: str,
    quiz: Quiz,
    candidates: tuple[Candidate, ...],
    output: Output,
    *,
    method: str,
    check: bool,
    seed: int,
) -> bool:
    """Do it all, and say whether the cross-check found a disagreement."""
    _say(summary)
    fits = []
    for candidate in candidates:
        hint = " (--method ep is quicker)" if candidate is DINA and method == "auto" else ""
        with working(f"Fitting the {candidate.title} model{hint}"):
            fits.append(fit(candidate, quiz, seed, method))
            print(f"  method: {fits[-1].posterior.method}")
            tables = tables_of(fits[-1], quiz)
        for name, table in tables.items():
            output.write_table(f"{candidate.file_prefix}_{name}.csv", table)
    _print_findings(quiz, fits, tables)

    # The report is saved before the slow part, so that stopping that loses nothing else.
    with working(f"Drawing {output.folder / REPORT}"):
        findings = report.findings(summary, quiz, fits, tables)
        output.write(REPORT, report.page(findings, report.cross_check_section(None)))
    print()
    if not report.has_dot():
        _say(report.NO_DOT)

    disagrees = False
    if check:
        result = _cross_check(candidates[-1], quiz, seed, method)
        output.write_table("cross_check.csv", result.flat_table())
        output.write(REPORT, report.page(findings, report.cross_check_section(result)))
        disagrees = result.report.agrees is False
    print(f"Saved in {output.folder}:", *sorted(output.written), sep="\n  ")
    return disagrees


def _print_findings(quiz: Quiz, fits: list[Fit], tables: dict[str, pd.DataFrame]) -> None:
    print()
    if quiz.known_skills is not None:
        table = scores.score_table({each.title: each.skills for each in fits}, quiz.known_skills)
        _show(f"Scores against the {quiz.known_skills_kind} skills:", table)
    if "mastery" in tables:
        _show(report.MASTERY, tables["mastery"])
        flagged = tables["questions"].query("flag != ''").index
        _say(f"Questions that may be no easier with the skills: {', '.join(flagged) or 'none'}.")


def _cross_check(
    candidate: Candidate, quiz: Quiz, seed: int, method: str
) -> cross_check.CrossCheck:
    part = cross_check.affordable_part(quiz, seed)
    scope = cross_check.scope_of(candidate, quiz, part, seed)
    bars = sys.stdout.isatty()
    with working("Cross-checking against PyMC's samplers (--no-check skips this)", signs=not bars):
        print(f"  {scope}", flush=True)
        comparison = cross_check.compare(candidate, part, seed, method, progressbar=bars)
    result = cross_check.CrossCheck(scope, comparison)
    print()
    _show(result.caption, result.brief_table())
    _show("Whole calls, with any compiling and tuning:", comparison.timing)
    _say(comparison.verdict)
    return result


def _say(text: str) -> None:
    print(fill(text, 100, break_long_words=False, break_on_hyphens=False), end="\n\n", flush=True)


def _show(title: str, table: pd.DataFrame) -> None:
    text = table.to_string(float_format=report.rounded, na_rep="", index_names=False)
    print(fill(title, 100), text, sep="\n", end="\n\n", flush=True)
