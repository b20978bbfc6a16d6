"""Gather the figures and tables in one HTML page that needs no other file."""

from base64 import b64encode
from collections.abc import Iterator
from html import escape
from shutil import which
from typing import Any

import pandas as pd

import pymc_mbml as mb
from comparisons.skills import figures, scores
from comparisons.skills.cross_check import CrossCheck
from comparisons.skills.fitting import LEARNED_GUESS, Fit
from comparisons.skills.quiz import Quiz

MOST_PEOPLE_DRAWN = 40
MOST_PROFILES_LISTED = 10
NO_DOT = (
    "The factor graph is left out, because Graphviz's dot program is not installed. Get it with "
    "'apt install graphviz', 'brew install graphviz' or 'conda install graphviz'."
)
MASTERY = (
    "Mastery rates: the share who have each skill. With few people for each profile, the "
    "prior pulls the population's rate towards a half."
)
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Assessing people's skills</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #222; background: white;
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }}
h2 {{ margin-top: 2.5rem; border-bottom: 1px solid #ddd; }}
figure {{ margin: 1.5rem 0; overflow-x: auto; }}
figcaption {{ color: #555; font-size: 0.9rem; margin-top: 0.4rem; }}
img {{ max-width: 100%; }}
table {{ border-collapse: collapse; font-size: 0.85rem; font-variant-numeric: tabular-nums; }}
th, td {{ padding: 0.15rem 0.55rem; text-align: right; border-bottom: 1px solid #e5e5e5; }}
tbody th {{ text-align: left; font-weight: normal; }}
th[colspan] {{ text-align: center; }}
</style>
</head>
<body>
<h1>Assessing people's skills</h1>
{body}
</body>
</html>
"""


def page(*sections: str) -> str:
    return PAGE.format(body="\n".join(sections))


def has_dot() -> bool:
    return which("dot") is not None


def findings(summary: str, quiz: Quiz, fits: list[Fit], tables: dict[str, pd.DataFrame]) -> str:
    """All but the cross-check. `tables` are those of the last fit."""
    with figures.styled():
        parts = [
            _paragraph(summary),
            *(
                _paragraph(f"Method for the {fit.title} model: {fit.posterior.method}.")
                for fit in fits
            ),
            *_model(quiz, fits[-1]),
            *_questions(fits[-1].posterior, tables["questions"]),
            *_skills(quiz, fits, tables),
            *_scores(quiz, fits),
        ]
    return "\n".join(parts)


def cross_check_section(check: CrossCheck | None) -> str:
    heading = "<h2>Cross-check against PyMC</h2>"
    if check is None:
        return heading + _paragraph("The cross-check was not run.")
    return "\n".join(
        [
            heading,
            f"<p><b>{escape(check.report.verdict)}</b></p>",
            _paragraph(check.scope),
            _table(check.brief_table(), check.caption),
            _table(check.report.timing, "Whole calls, with any compiling and tuning."),
        ]
    )


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.3f}"


def _model(quiz: Quiz, fit: Fit) -> Iterator[str]:
    yield "<h2>The model</h2>"
    if has_dot():
        # Blanks would split the answers into two variables, which hides the model's shape.
        model = fit.candidate.build(quiz.responses.fillna(0), quiz.needed)
        yield _image(
            mb.plan(model).to_graphviz().pipe(format="svg"),
            f"The factor graph of the {fit.title} model. Round nodes are variables, shaded if "
            "observed. Squares are factors, and each box repeats what it holds.",
        )
    else:
        yield _paragraph(NO_DOT)
    if fit.candidate is LEARNED_GUESS:
        yield _figure(
            figures.beta_densities(),
            "A Beta density describes an unknown probability. Larger parameters make it narrower.",
        )


def _questions(posterior: Any, table: pd.DataFrame) -> Iterator[str]:
    questions, spacing = table.index, figures.curve_spacing(len(table))
    yield "<h2>The questions</h2>"
    yield _figure(
        figures.guess_densities(posterior["guess"].matched(), questions),
        f"The chance of a right answer without the skills, for one question in every {spacing}. "
        "Each curve is the Beta density with the posterior's mean and variance.",
    )
    yield _figure(
        figures.question_bars(posterior["guess"], questions, "Guess"),
        "The same for all questions. A tall bar marks one that can be answered without its skills.",
    )
    if "slip" in posterior:
        yield _figure(
            figures.question_bars(posterior["slip"], questions, "Slip"),
            "The chance of a wrong answer from someone who has the skills.",
        )
        yield _table(
            table,
            "Means and 95% intervals. The gain is what the skills add to the chance of a right "
            "answer. A question is flagged if the interval of its gain reaches zero.",
        )


def _skills(quiz: Quiz, fits: list[Fit], tables: dict[str, pd.DataFrame]) -> Iterator[str]:
    maps = {fit.title: fit.skills for fit in fits}
    if quiz.known_skills is not None:
        maps[str(quiz.known_skills_kind).capitalize()] = quiz.known_skills
    people = len(quiz.responses)
    who = "each person" if people <= MOST_PEOPLE_DRAWN else f"the first {MOST_PEOPLE_DRAWN} people"
    yield "<h2>The skills</h2>"
    yield _figure(
        figures.skill_maps({title: each.head(MOST_PEOPLE_DRAWN) for title, each in maps.items()}),
        f"The skills of {who}.",
    )
    if "mastery" in tables:
        yield _table(tables["mastery"], MASTERY)
        yield _table(tables["profiles"].head(MOST_PROFILES_LISTED), "The commonest skill profiles.")
        yield _table(tables["people"].head(MOST_PEOPLE_DRAWN), f"The likeliest profile of {who}.")


def _scores(quiz: Quiz, fits: list[Fit]) -> Iterator[str]:
    inferred, known = {fit.title: fit.skills for fit in fits}, quiz.known_skills
    yield "<h2>How good are the inferred skills?</h2>"
    if known is None:
        yield _paragraph("There is nothing to score them against. Add a self_assessed.csv.")
        return
    against = f"the {quiz.known_skills_kind} skills"
    yield _table(scores.score_table(inferred, known), f"Scores against {against}.")
    yield _figure(
        figures.surprise_bars(inferred, known),
        f"The surprise at {against}, averaged over people. Lower is better, and a confident "
        "mistake costs a lot.",
    )
    if scores.has_both_outcomes(known):
        yield _figure(
            figures.roc_curves(inferred, known),
            "ROC curves: the skills found against the false alarms, as the threshold is lowered.",
        )
    else:
        yield _paragraph(f"There is no ROC curve, because {against} are all alike.")
    yield _figure(
        figures.calibration_plot(inferred, known),
        f"Calibration, in {scores.CALIBRATION_BINS} bins of probability. A larger dot holds more "
        "cases. Of the skills given 70%, about 70% should be held.",
    )


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _captioned(content: str, caption: str) -> str:
    return f"<figure>{content}<figcaption>{escape(caption)}</figcaption></figure>"


def _table(table: pd.DataFrame, caption: str) -> str:
    html = table.to_html(float_format=rounded, na_rep="", border=0, index_names=False)
    return _captioned(html, caption)


def _figure(figure: Any, caption: str) -> str:
    return _image(figures.as_svg(figure), caption)


def _image(svg: bytes, caption: str) -> str:
    source = f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
    return _captioned(f'<img alt="{escape(caption)}" src="{source}">', caption)
