import numpy as np
import pandas as pd
import pytest

from comparisons.skills.quiz import QuizError, read_quiz, simulate_quiz

RESPONSES = "person,Q1,Q2,Q3\nZoë,1,0,1\nBo,0,,1\n"
NEEDED = "question,C#,SQL\nQ1,1,0\nQ2,0,1\nQ3,1,1\n"
ASSESSED = "person,C#,SQL\nZoë,1,0\nBo,0,1\n"
OPTIONS = "person,Q1,Q2,Q3\nZoë,a,C,2.0\nBo,B,,2.00E+00\n"
KEY = "question,answer\nQ3,2\nQ1,A\nQ2,B\n"
MARKS = [[1, 0, 1], [0, np.nan, 1]]


@pytest.fixture
def write(tmp_path):
    def write_files(**files):
        for name, content in ({"responses": RESPONSES, "skills_needed": NEEDED} | files).items():
            if content is not None:
                data = content if isinstance(content, bytes) else content.encode()
                (tmp_path / f"{name}.csv").write_bytes(data)
        return tmp_path

    return write_files


def contents(table):
    return list(table.index), list(table.columns), table.fillna(-1).to_numpy().tolist()


SAME_RESPONSES = {
    "clean": RESPONSES,
    "semicolons": RESPONSES.replace(",", ";"),
    "tabs": RESPONSES.replace(",", "\t"),
    "spaces": RESPONSES.replace(",", " , "),
    "windows line ends": RESPONSES.replace("\n", "\r\n"),
    "old mac line ends": RESPONSES.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + RESPONSES,
    "letter case": RESPONSES.replace("Q", "q"),
    "empty rows": "\n" + RESPONSES.replace("\n", "\n\n  \n,,,\n"),
    "empty columns": ",person,Q1,Q2,Q3,\n,Zoë,1,0,1,\n,Bo,0,,1,\n",
    "title": "Spring quiz\n\n" + RESPONSES,
    "padded title": "Spring quiz,,,\n" + RESPONSES,
    "title with a comma": "Quiz, spring\n" + RESPONSES.replace(",", ";"),
    "export details": "Exported by,Sam\n" + RESPONSES,
    "separator hint": "sep=;\n" + RESPONSES.replace(",", ";"),
    "empty corner": RESPONSES.removeprefix("person"),
    "column order": "Q3,Q1,Person,Q2\n1,1,Zoë,0\n1,0,Bo,\n",
    "decimal commas": "person;Q1;Q2;Q3\nZoë;1,0;0,0;1,0\nBo;0,0;;1,0\n",
    "words": "person,Q1,Q2,Q3\nZoë,TRUE,false,Yes\nBo,no,NA,1.0\n",
}


@pytest.mark.parametrize("text", SAME_RESPONSES.values(), ids=SAME_RESPONSES)
def test_responses_read_alike_however_they_were_saved(write, text):
    responses = read_quiz(write(responses=text)).responses
    assert contents(responses) == (["Zoë", "Bo"], ["Q1", "Q2", "Q3"], [[1, 0, 1], [0, -1, 1]])


def test_needed_skills_keep_their_labels(write):
    needed = read_quiz(write()).needed
    assert contents(needed) == (["Q1", "Q2", "Q3"], ["C#", "SQL"], [[1, 0], [0, 1], [1, 1]])


def test_self_assessments_are_matched_by_label(write):
    quiz = read_quiz(write(self_assessed="name,sql,c#\nBO,1,0\nZoe\u0308,1,1\n"))
    assert contents(quiz.known_skills) == (["Zoë", "Bo"], ["C#", "SQL"], [[1, 1], [0, 1]])
    assert quiz.known_skills_kind == "self-assessed"


def test_self_assessments_are_optional(write):
    assert read_quiz(write()).known_skills is None


def test_labels_that_look_like_numbers_or_blanks_stay_text(write):
    folder = write(
        responses="person,01,1\nNA,1,0\n007,0,1\n7,1,1\n",
        skills_needed="question,None\n1,1\n01,1\n",
    )
    responses = read_quiz(folder).responses
    assert contents(responses) == (["NA", "007", "7"], ["1", "01"], [[0, 1], [1, 0], [1, 1]])


def test_file_names_may_be_in_any_case(write):
    folder = write()
    (folder / "responses.csv").rename(folder / "Responses.CSV")
    np.testing.assert_array_equal(read_quiz(folder).responses, MARKS)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_can_be_given(write, encoding):
    folder = write(responses=RESPONSES.encode(encoding), skills_needed=NEEDED.encode(encoding))
    assert list(read_quiz(folder, encoding=encoding).responses.index) == ["Zoë", "Bo"]


def test_chosen_options_are_marked_against_the_key(write):
    np.testing.assert_array_equal(read_quiz(write(responses=OPTIONS, key=KEY)).responses, MARKS)


def test_not_applicable_is_an_option_when_the_key_uses_it(write):
    folder = write(responses="person,Q1,Q2,Q3\nBo,N/A,N/A,\n", key=KEY.replace(",A", ",n/a"))
    np.testing.assert_array_equal(read_quiz(folder).responses, [[1, 0, np.nan]])


@pytest.mark.parametrize(("blank", "mark"), [("unanswered", np.nan), ("wrong", 0)])
def test_blanks_are_counted_however_they_are_marked(write, blank, mark):
    quiz = read_quiz(write(), blank=blank)
    np.testing.assert_equal(quiz.responses.loc["Bo", "Q2"], mark)
    assert quiz.blank_count == 1


def test_an_unknown_way_to_count_blanks_is_refused(write):
    with pytest.raises(ValueError, match="'unanswered' or 'wrong'"):
        read_quiz(write(), blank="right")


BAD_FILES = [
    ("responses", None, "is missing"),
    ("responses", "", "is empty"),
    ("responses", ",,\n,,\n", "has no table"),
    ("responses", RESPONSES.replace(",", " "), "has no table"),
    ("responses", RESPONSES.encode("cp1252"), "is not utf-8 text"),
    ("responses", RESPONSES.encode("utf-16"), "is not utf-8 text"),
    ("responses", "person,Q1,Q2,Q3\n", "no rows below it"),
    ("responses", "person,Q1,Q2,Q3\nBo,,,\n", "has no answers"),
    ("responses", RESPONSES + 'Cy,"1,0,1\n', "quotation marks"),
    ("responses", RESPONSES + "\nCy,1,0\n", "row 5 has fewer cells"),
    ("responses", RESPONSES + "Cy,1,0,1,1\n", "column 5 has a value in row 4"),
    ("responses", RESPONSES + ",1,0,1\n", "row 4 has no person label"),
    ("responses", RESPONSES + "bo,1,0,1\n", "'Bo' appears twice, in rows 3 and 4"),
    ("responses", RESPONSES + "Cy,1,0,2\n", "row 'Cy', column 'Q3' holds '2'"),
    ("responses", RESPONSES + "Total,1,0,1\n", "row 'Total' looks like a summary"),
    ("responses", RESPONSES.replace("Q2", "Q1"), "'Q1' appears twice"),
    ("responses", RESPONSES.replace("Q2", "Q9"), "no column for 'Q2'.* a column for 'Q9'"),
    ("responses", OPTIONS, "add a key.csv"),
    ("skills_needed", None, "is missing"),
    ("skills_needed", NEEDED.replace("Q2,0", "Q2,"), "row 'Q2', column 'C#' is empty"),
    ("skills_needed", NEEDED.replace("Q2,0", "Q2,0.5"), "holds '0.5'"),
    ("self_assessed", ASSESSED.replace("Bo,0,1\n", ""), "no row for 'Bo'"),
    ("self_assessed", ASSESSED + "Cy,1,1\n", "a row for 'Cy'"),
    ("self_assessed", ASSESSED.replace("SQL", '"My\nSQL"'), "no column for 'SQL'"),
    ("key", KEY.replace("Q2,B\n", ""), "no row for 'Q2'"),
    ("key", KEY.replace("Q2,B", "Q2,"), "row 'Q2', column 'answer' is empty"),
    ("key", KEY.replace("Q2,B", "Q2,#REF!"), "holds '#REF!'; mend the formula"),
    ("key", "Q1,Q2,Q3\nA,B,2\n", "it needs two"),
    ("key", KEY, "none of its options appears in responses.csv"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES, ids=[row[2] for row in BAD_FILES])
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(write, name, content, cause):
    folder = write(**{name: content})
    with pytest.raises(QuizError, match=cause) as error:
        read_quiz(folder)
    assert str(error.value).startswith(f"{folder / name}.csv: ")
    assert "\n" not in str(error.value)


CLASS_OPTIONS = "person,Q1,Q2,Q3\n" + "".join(f"P{n},{'ABC'[n % 3]},B,2\n" for n in range(6))


@pytest.mark.parametrize("label", ["Total:", "Answer key", "Gesamt"])
def test_a_row_of_totals_does_not_pass_for_chosen_options(write, label):
    with pytest.raises(QuizError, match=f"responses.csv: row '{label}'"):
        read_quiz(write(responses=f"{CLASS_OPTIONS}{label},4,6,6\n", key=KEY))


def test_a_last_person_may_choose_an_option_that_nobody_else_did(write):
    quiz = read_quiz(write(responses=f"{CLASS_OPTIONS}Cy,D,B,\n", key=KEY))
    assert quiz.responses.loc["Cy"].fillna(-1).tolist() == [0, 1, -1]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(QuizError, match="absent: cannot be opened as a folder"):
        read_quiz(tmp_path / "absent")


def test_a_simulated_quiz_survives_saving_and_reading(write):
    quiz = simulate_quiz(unanswered=0.1)
    folder = write(
        responses=quiz.responses.to_csv(),
        skills_needed=quiz.needed.to_csv(),
        self_assessed=quiz.known_skills.to_csv(),
    )
    read = read_quiz(folder)
    assert read.responses.shape == (22, 48)
    for table in ("responses", "needed", "blank", "known_skills"):
        pd.testing.assert_frame_equal(getattr(read, table), getattr(quiz, table))


def test_a_subsample_keeps_each_persons_rows_together():
    quiz = simulate_quiz(people=100, unanswered=0.1)
    small = quiz.subsample(10)
    people = small.responses.index
    assert people.nunique() == 10
    for table in ("responses", "blank", "known_skills"):
        pd.testing.assert_frame_equal(getattr(small, table), getattr(quiz, table).loc[people])


def test_the_seed_decides_the_subsample():
    quiz = simulate_quiz(people=100)
    first, again, other = (list(quiz.subsample(10, seed=s).responses.index) for s in (1, 1, 2))
    assert first == again != other


def test_a_small_quiz_is_its_own_subsample():
    quiz = simulate_quiz()
    assert quiz.subsample(50) is quiz
