import csv

import numpy as np
import pandas as pd
import pytest

import pymc_mbml as mb
from comparisons.skills import cross_check, scores, tables
from comparisons.skills.fitting import LEARNED_GUESS
from comparisons.skills.output import Output
from comparisons.skills.quiz import QuizError, simulate_quiz
from models.skills.diagnosis import dina_model, simulate_dina

INFERRED = pd.DataFrame({"a": [0.9, 0.5], "b": [0.1, 1.0]})
KNOWN = pd.DataFrame({"a": [0, 1], "b": [0, 1]})


def test_scores_match_a_count_by_hand():
    row = scores.score_table({"model": INFERRED}, KNOWN).loc["model"]
    assert row["negative log probability"] == pytest.approx(-np.log(0.1 * 0.5 * 0.9) / 4)
    assert row["ROC area"] == 3 / 4


def test_there_is_no_roc_area_if_everyone_has_every_skill():
    assert np.isnan(scores.roc_area(INFERRED, KNOWN * 0 + 1))


def test_calibration_puts_certainty_in_the_last_bin():
    expected = [[0.1, 0, 1], [0.5, 1, 1], [0.95, 0.5, 2]]
    assert scores.calibration(INFERRED, KNOWN).to_numpy() == pytest.approx(np.array(expected))


def test_the_likeliest_profile_is_joint_and_named_by_its_skills():
    # Each skill alone is likelier absent for the second person, yet one of them is held.
    probabilities = np.array([[0.7, 0.1, 0.1, 0.1], [0.2, 0.35, 0.45, 0.0]])
    table = tables.likeliest_profiles(probabilities, INFERRED)
    assert table.to_numpy().tolist() == [["(no skills)", 0.7], ["a", 0.45]]


def test_only_a_question_that_skills_do_not_help_is_flagged():
    data = simulate_dina(people=300).data
    data["responses"]["Q5"] = np.arange(300) % 2
    posterior = mb.infer(dina_model(**data), method="ep")
    table = tables.question_table(posterior, posterior.sample()["posterior"], data["needed"].index)
    assert list(table.index[table["flag"] != ""]) == ["Q5"]


def test_labels_cannot_become_formulas_but_numbers_stay_numbers(tmp_path):
    table = pd.DataFrame({"@x": ["+1", "a;=b"], "n": [-0.5, 1.0]}, index=["=A1", "-Zoë"])
    Output(tmp_path, []).write_table("out.csv", table)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert rows == [["", "'@x", "n"], ["'=A1", "'+1", -0.5], ["'-Zoë", "a;=b", 1.0]]


def test_an_input_is_not_overwritten_through_a_link(tmp_path):
    source = tmp_path / "responses.csv"
    source.write_text("answers")
    (tmp_path / "report.html").hardlink_to(source)
    with pytest.raises(QuizError, match="one of the quiz's own files"):
        Output(tmp_path, [source]).write("report.html", "results")
    assert source.read_text() == "answers"


@pytest.mark.parametrize(("people", "words"), [(22, "the whole quiz"), (3000, "of the 3,000")])
def test_only_a_big_quiz_is_subsampled_and_the_output_says_so(people, words):
    quiz = simulate_quiz(people)
    part = cross_check.affordable_part(quiz, seed=4)
    assert 22 <= len(part.responses) < 30
    assert words in cross_check.scope_of(LEARNED_GUESS, quiz, part, seed=4)
