"""The harness's logic, with made-up timings and no peers."""

from functools import partial

import numpy as np
import pytest

from comparisons.benchmarks import harness, networks, table
from comparisons.benchmarks.__main__ import main
from comparisons.benchmarks.harness import Answer, Contender, Job, Problem, Race, Setup, Timing
from comparisons.benchmarks.isolation import in_fresh_process
from comparisons.benchmarks.table import Row

OURS, PEER = Contender("ours", print), Contender("peer", print)
PROBLEM = Problem("ten rows", {})
JOB = Job("job", lambda setup: PROBLEM, (Race(OURS, PEER, 10),), tolerance=0.1)


def row_for(ours, theirs):
    return harness.judge(JOB, JOB.races[0], PROBLEM, {OURS: ours, PEER: theirs})


def timing(seconds, mean=0.0, ess=None, error=0.0):
    return Timing(seconds, Answer(np.array([mean]), 2.0, error, ess))


@pytest.mark.parametrize(
    ("ours", "theirs", "ratio", "target"),
    [
        (timing(2), timing(30), "15", "10, met"),
        (timing(2), timing(1), "0.5", "10, missed"),
        (timing(2, ess=1000), timing(30, ess=3000), "5", "10, missed"),
        (timing(2, mean=0.19), timing(30), "15", "10, met"),
        (timing(2, mean=0.5, error=0.1), timing(30), "15", "10, met"),
    ],
)
def test_speed_up_is_judged_against_the_target(ours, theirs, ratio, target):
    row = row_for(ours, theirs)
    assert (row.ratio, row.target) == (ratio, target)


@pytest.mark.parametrize("mean", [0.21, np.nan])
def test_answers_that_disagree_earn_no_speed_up(mean):
    row = row_for(timing(1, mean), timing(100))
    assert "DISAGREE" in row.gap
    assert row.ratio == row.target == ""


def test_missing_peer_gives_a_row_that_says_so():
    absent = Contender("absent", print, ("a_package_that_is_absent",))
    row = row_for(timing(1), harness.measure(JOB, absent, PROBLEM, rehearse=True))
    assert (row.theirs, row.ratio) == ("not installed", "")


def test_fresh_process_returns_what_came_before_a_failure():
    found, failure = in_fresh_process(partial(map, int, ["1", "2", "three"]))
    assert found == [1, 2]
    assert "ValueError" in failure


def test_writing_replaces_only_the_rows_of_jobs_that_ran(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"Before\n{table.START}\n{table.END}\nAfter\n")
    a, b = (Row(job, "data", "call", "1 s", "peer", "2 s", "0", "2", "2, met") for job in "ab")
    table.update_page(page, [b, b], ["a", "b"])
    table.update_page(page, [a], ["a", "b"])
    failed = Row("b", "data", "call", "failed")
    table.update_page(page, [failed], ["a", "b"])
    assert table.split_page(page) == ("Before\n", [a, failed], "\nAfter\n")


def test_page_without_markers_is_left_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Prose")
    with pytest.raises(ValueError, match="around its table"):
        table.update_page(page, [], [])
    assert page.read_text() == "Prose"


def test_both_spellings_of_the_network_agree():
    problem = networks.pose(Setup(quick=True))
    one_by_one = networks.prepare_loop(networks.our_query, problem)(0)
    np.testing.assert_allclose(networks.prepare_plate(problem)(0).values, one_by_one.values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonsense"], "no job is called nonsense"),
        (["--quick", "--write"], "not allowed"),
        (["ratings", "--games", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_arguments_are_refused_before_measuring(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err
