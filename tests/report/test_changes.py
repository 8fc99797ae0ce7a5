import html
import shutil

import pytest
from projects import curricle
from report_runs import FEEDBACK, ingest, report, search, status

from curricle.curriculum.interface import Patch


def section(folder, name):
    page = report(folder).read_text()
    return html.unescape(page.partition(f'<section id="{name}"')[2].partition("</section>")[0])


def ids(split, count, *remainders):
    return {f"{split}-{n}" for n in range(count) if n % 4 in remainders}


def test_a_winner_that_fixes_some_tasks_and_breaks_others(tmp_path):
    search(tmp_path / "run", brittle="dates")
    changes = status(tmp_path / "run")["changes"]
    assert (changes["split"], changes["tasks"]) == ("test", 40)
    assert (set(changes["broken"]), set(changes["fixed"])) == (ids("test", 40, 0), ids("test", 40, 1, 2))
    assert [(one["name"], one["tasks"], one["before"], one["after"]) for one in changes["categories"]] == [
        ("dates", 10, 1, 0),
        ("paging", 10, 0, 1),
        ("units", 10, 0, 1),
        ("quoting", 10, 0, 0),
    ]
    assert "It fixed 20 and broke 10." in curricle("status", "--run", tmp_path / "run")
    broken, _, fixed = section(tmp_path / "run", "changes").partition('id="broken"')[2].partition('id="fixed"')
    assert FEEDBACK["dates"] in broken and FEEDBACK["dates"] not in fixed
    assert FEEDBACK["units"] in fixed
    whole = section(tmp_path / "run", "whole")
    assert all(line in whole for line in ("<div>Mind dates.", "<ins>Mind paging", "<ins>Mind units"))


def test_without_a_test_the_comparison_is_on_validation_and_says_so(tmp_path):
    search(tmp_path / "run", test=0)
    changes = status(tmp_path / "run")["changes"]
    assert changes["split"] == "validation"
    assert changes["fixed"] and set(changes["fixed"]) <= ids("validation", 12, 1, 2)
    assert "optimistic" in section(tmp_path / "run", "changes")


def test_a_reason_for_declining_is_shown(tmp_path):
    search(tmp_path / "run", rollouts=60, propose=lambda brief, journal: Patch(None, note="The label is <wrong>."))
    found = status(tmp_path / "run")
    assert {one["reason"] for one in found["declined"]} == {"The label is <wrong>."}
    assert found["changes"] is None
    assert "The label is <wrong>." in curricle("status", "--run", tmp_path / "run")
    assert "The label is <wrong>." in section(tmp_path / "run", "decisions")


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def test_scenarios_are_excluded_and_let_back_in(run):
    curricle("exclude", "train-3", "train-7", "--reason", "Mislabelled", "--run", run)
    curricle("include", "train-3", "--run", run)
    assert status(run)["excluded"] == [{"id": "train-7", "input": "Request 7", "reason": "Mislabelled"}]
    assert "train-7: Mislabelled" in curricle("status", "--run", run)
    assert "train-7" in section(run, "excluded") and "train-3" not in section(run, "excluded")
    assert "exclude: 'train-3', 'train-7': Mislabelled" in section(run, "decisions")


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (["exclude", "train-3", "train-99"], "no training scenario 'train-99'"),
        (["exclude", "validation-1"], "is a validation task"),
        (["exclude", *(f"train-{n}" for n in range(24))], "leave no training scenario"),
        (["include", "train-3"], "Not excluded: 'train-3'"),
    ],
)
def test_a_refused_exclusion_changes_nothing(run, command, problem):
    assert problem in curricle(*command, "--run", run, refused=True)
    assert status(run)["excluded"] == []


def test_an_ingest_has_no_scenarios_to_exclude(tmp_path):
    ingest(tmp_path / "run")
    assert "ingested results" in curricle("exclude", "case-1", "--run", tmp_path / "run", refused=True)


def test_a_run_whose_test_tasks_have_changed_is_told_of_as_it_is_now(tmp_path):
    search(tmp_path / "run", rollouts=100)
    search(tmp_path / "run", rollouts=100, test=20)
    found = status(tmp_path / "run")
    assert (found["state"], found["test"]["tasks"], found["changes"]["tasks"]) == ("finished", 20, 20)
    assert "removed: 20 in test" in section(tmp_path / "run", "decisions")
