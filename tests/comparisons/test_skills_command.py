import base64
import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from comparisons.skills import report
from comparisons.skills.command import main
from comparisons.skills.quiz import simulate_quiz

PEOPLE = ["=1+1", "<script>alert(1)</script>", "山田", "bell\a", *"abcdefgh"]
QUESTIONS = ["_$x^$", *(f"Q{number}" for number in range(2, 9))]
TOPICS = ["$\\nope$", '"C#" <b>&']


def save_quiz(folder, quiz, people=None, questions=None, topics=None):
    folder.mkdir()
    for name, table, rows, columns in [
        ("responses", quiz.responses, people, questions),
        ("skills_needed", quiz.needed, questions, topics),
        ("self_assessed", quiz.known_skills, people, topics),
    ]:
        labelled = pd.DataFrame(table.to_numpy(), rows or table.index, columns or table.columns)
        labelled.to_csv(folder / f"{name}.csv")
    return str(folder)


def figure_texts(page):
    """The text in each embedded picture, which must be well-formed SVG."""
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    return [set(ElementTree.fromstring(base64.b64decode(each)).itertext()) for each in pictures]


@pytest.fixture(scope="module")
def quiz():
    return simulate_quiz(len(PEOPLE), len(QUESTIONS), len(TOPICS), unanswered=0.1)


@pytest.fixture(scope="module")
def results(tmp_path_factory, quiz):
    """A run on awkward labels, with its results saved beside the quiz's own files."""
    path = tmp_path_factory.mktemp("study") / "quiz"
    folder = save_quiz(path, quiz, PEOPLE, QUESTIONS, TOPICS)
    before = {file: file.read_bytes() for file in path.iterdir()}
    assert main([folder, "--no-check", "--out", folder]) == 0
    assert all(file.read_bytes() == content for file, content in before.items())
    return path


def test_saved_skills_match_a_sum_over_profiles(results, quiz):
    profiles = np.array(list(itertools.product([0, 1], repeat=2)))
    p_right = np.where((profiles[:, None] >= quiz.needed.to_numpy()).all(axis=-1), 0.9, 0.2)
    answers = quiz.responses.to_numpy()[:, None]
    weights = np.nanprod(answers * p_right + (1 - answers) * (1 - p_right), axis=-1)
    saved = pd.read_csv(results / "fixed_guess_skills.csv", index_col=0)
    assert saved.to_numpy() == pytest.approx(weights @ profiles / weights.sum(1, keepdims=True))
    assert (list(saved.index), list(saved.columns)) == (["'=1+1", *PEOPLE[1:]], TOPICS)


def test_each_guess_lies_in_its_interval(results):
    saved = pd.read_csv(results / "learned_guess_questions.csv", index_col=0)
    assert list(saved.index) == QUESTIONS
    assert saved["guess"].between(saved["guess 2.5%"], saved["guess 97.5%"]).all()


def test_the_report_holds_every_figure_and_needs_no_other_file(results):
    page = (results / "report.html").read_text(encoding="utf-8")
    assert len(figure_texts(page)) == 7 + report.has_dot()
    assert not re.search(r'href=|src="(?!data:)', page)


def test_labels_stay_text_in_the_figures(results):
    texts = figure_texts((results / "report.html").read_text(encoding="utf-8"))
    assert any({"=1+1", "山田", *TOPICS} <= text for text in texts)
    assert any({"Posterior density", QUESTIONS[0]} <= text for text in texts)


def test_dina_writes_the_analysts_tables_even_without_dot(tmp_path, quiz, monkeypatch, capsys):
    monkeypatch.setattr(report, "which", lambda program: None)
    folder = save_quiz(tmp_path / "quiz", quiz, PEOPLE, QUESTIONS, TOPICS)
    options = ["--model", "dina", "--blank", "wrong", "--no-check", "--out", str(tmp_path)]
    assert main([folder, *options]) == 0
    assert f"Blank answers: {quiz.blank_count}, counted as wrong" in capsys.readouterr().out

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "install graphviz" in page
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>&" not in page
    saved = {path.stem: pd.read_csv(path, index_col=0) for path in tmp_path.glob("*.csv")}
    lengths = {"skills": 12, "people": 12, "questions": 8, "profiles": 4, "mastery": 2}
    assert {name.removeprefix("dina_"): len(table) for name, table in saved.items()} == lengths
    # Under a flat Dirichlet over four profiles, two of which hold each skill.
    expected = (saved["dina_skills"].sum() + 2) / (12 + 4)
    assert list(saved["dina_mastery"]["population"]) == pytest.approx(list(expected), abs=0.02)


@pytest.mark.parametrize(
    ("topics", "options", "message"),
    [
        (2, ["--encoding", "utf-32"], "skills_needed.csv: is not utf-32 text"),
        (2, ["--out", "quiz/responses.csv"], "responses.csv: cannot be the output folder"),
        (11, ["--model", "dina"], "skills_needed.csv: has 11 skills"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, capsys, topics, options, message):
    monkeypatch.chdir(tmp_path)
    assert main([save_quiz(tmp_path / "quiz", simulate_quiz(topics=topics)), *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.slow
@pytest.mark.parametrize("model", ["book", "dina"])
def test_the_cross_check_agrees_and_shows_the_books_algorithm(tmp_path, quiz, capsys, model):
    folder = save_quiz(tmp_path / "quiz", quiz, PEOPLE, QUESTIONS, TOPICS)
    assert main([folder, "--model", model, "--out", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Agreement." in capsys.readouterr().out and "Agreement." in page
    assert "<script>" not in page
    assert "book's EP mean" in pd.read_csv(tmp_path / "cross_check.csv")
