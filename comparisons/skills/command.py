"""The command line of `python -m comparisons.skills`."""

import argparse
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import pymc_mbml as mb
from comparisons.skills.fitting import STUDIES
from comparisons.skills.output import Output
from comparisons.skills.quiz import Quiz, QuizError, quiz_files, read_quiz, simulate_quiz
from comparisons.skills.sheet import some_labels
from models.skills.design import blanks_expected

MOST_DINA_TOPICS = 10
PLOT_EXTRA = "matplotlib", "graphviz", "sklearn"
FILES = """\
FOLDER holds CSV files, each with a header row and a first column of labels:
  responses.csv      people by questions: 1, 0 or blank; with a key, the chosen option
  skills_needed.csv  questions by skills: 1 where the question needs the skill, else 0
  self_assessed.csv  optional; people by skills: 1 or 0
  key.csv            optional; each question and its right option

The exit status is 1 if the cross-check disagrees, and 2 if the input cannot be used.
"""


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    if missing := [name for name in PLOT_EXTRA if find_spec(name) is None]:
        return _fail(f'The study needs {", ".join(missing)}. Run: pip install -e ".[plot]"')
    from comparisons.skills.study import run_study

    try:
        quiz = _load(options)
        output = Output(options.out, quiz_files(options.folder) if options.folder else [])
        with blanks_expected():
            disagrees = run_study(
                _summary(quiz, options),
                quiz,
                STUDIES[options.model],
                output,
                method=options.method,
                check=not options.no_check,
                seed=options.seed,
            )
    except QuizError as error:
        return _fail(str(error))
    except mb.UnsupportedModelError as error:
        return _fail(f"{error} (Here: --method ep)" if '"ep"' in str(error) else str(error))
    return int(disagrees)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m comparisons.skills",
        description="Infer people's skills from their answers to a quiz, by message passing.",
        epilog=FILES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="FOLDER", help="the quiz (default: simulate one)")
    add(
        "--model",
        choices=STUDIES,
        default="book",
        help="book: fixed and learned guess probabilities (the default); "
        "dina: guess and slip for each question, and the frequencies of skill profiles",
    )
    add(
        "--method",
        choices=["auto", "ep"],
        default="auto",
        help="auto: check the answer and correct it (the default); "
        "ep: expectation propagation unchecked, which is far quicker for dina with many skills",
    )
    add(
        "--blank",
        choices=["unanswered", "wrong"],
        default="unanswered",
        help="what a blank answer counts as (default: unanswered)",
    )
    add("--encoding", default="utf-8-sig", help="of the files, such as cp1252 (default: UTF-8)")
    add(
        "--out",
        type=Path,
        default=Path("results/skills"),
        help="the folder for the results (default: %(default)s)",
    )
    add("--seed", type=int, default=0, help="seeds everything that is random (default: 0)")
    add("--no-check", action="store_true", help="skip the cross-check against PyMC's samplers")
    options = parser.parse_args(arguments)
    if options.seed < 0:
        parser.error("--seed cannot be negative")
    return options


def _load(options: argparse.Namespace) -> Quiz:
    if options.folder is None:
        return simulate_quiz(seed=options.seed)
    quiz = read_quiz(options.folder, options.blank, encoding=options.encoding)
    topics = quiz.needed.shape[1]
    if options.model == "dina" and topics > MOST_DINA_TOPICS:
        raise QuizError(
            options.folder / "skills_needed.csv",
            f"has {topics} skills, and --model dina takes at most {MOST_DINA_TOPICS}, "
            "since it learns the frequency of every combination",
        )
    return quiz


def _summary(quiz: Quiz, options: argparse.Namespace) -> str:
    source = options.folder or f"A simulated quiz (seed {options.seed})"
    people, (questions, topics) = len(quiz.responses), quiz.needed.shape
    counted = f", counted as {options.blank}" if quiz.blank_count else ""
    summary = (
        f"{source}: {people:,} people, {questions:,} questions and {topics} skills. "
        f"Blank answers: {quiz.blank_count:,}{counted}."
    )
    # That is how a mistake in the key, or an empty column, shows itself.
    if len(unsolved := quiz.needed.index[quiz.responses.sum() == 0]):
        summary += f" Nobody got {some_labels(unsolved)} right."
    return summary


def _fail(message: str) -> int:
    print(message, file=sys.stderr)
    return 2
