import json

import pytest
from projects import curricle, make_project
from report_runs import INCURABLE, ingest, report, search, status

from curricle.core.errors import Outage, Paused
from curricle.core.records import Event
from curricle.curriculum.interface import Patch
from curricle.store.database import Database
from curricle.store.events import add_event


def told(folder):
    """What the terminal says. The page must say the same."""
    text = curricle("status", "--run", folder)
    page = report(folder).read_text()
    for line in text.splitlines():
        if line.startswith(("Did the harness", "How sure", "What did", "What is still")):
            assert f"<strong>{line.partition('? ')[2][:-1]}</strong>" in page
    return text


def after(count, error, split=None):
    calls = []

    def before_rollout(running):
        calls.extend([running] * (split in (None, running)))
        if len(calls) > count:
            raise error

    return before_rollout


def test_the_figures_are_those_that_the_search_returned(finished):
    folder, result = finished
    found = status(folder)
    assert (found["state"], found["reason"], found["best"]) == ("finished", result.stopped, result.best_id)
    assert (found["rollouts"], found["patches"], found["accepted"]) == (
        result.rollouts,
        result.patches,
        result.accepted,
    )
    assert found["usd"] == pytest.approx(result.usd) == pytest.approx(0.01 * result.rollouts + 0.1 * result.patches)
    assert sum(found["rollouts_by_purpose"].values()) == result.rollouts
    assert (found["test_rollouts"], found["test_usd"]) == (80, pytest.approx(0.8))
    assert found["test"]["gain"] == vars(result.test.gain)
    assert found["validation"]["best"] == pytest.approx(vars(result.validation), abs=1e-6)
    assert found["validation"]["seed"] == pytest.approx(vars(result.seed_validation), abs=1e-6)


def test_it_names_the_gain_and_what_nothing_cured(finished):
    text = told(finished[0])
    assert "Yes: +50.0 points" in text
    assert "From 25.0% to 75.0% on 40 held-out test tasks" in text
    worst = status(finished[0])["patterns"][0]
    assert INCURABLE in worst["label"]
    assert worst["failing"] == 6
    assert worst["id"] in text
    assert "still broken? 25% of test tasks" in text
    assert 0.15 < worst["share"] < sum(pattern["share"] for pattern in status(finished[0])["patterns"]) < 0.25


def test_without_a_test_set_the_gain_is_called_optimistic(tmp_path):
    search(tmp_path / "run", rollouts=100, test=0)
    text = told(tmp_path / "run")
    assert "Perhaps: +" in text
    assert "optimistic" in text
    assert "no test tasks" in text
    assert status(tmp_path / "run")["test"] is None


def test_a_gain_on_few_tasks_could_be_chance(tmp_path):
    search(tmp_path / "run", test=4)
    text = told(tmp_path / "run")
    assert "Perhaps: +50.0 points" in text
    assert "could be chance" in text


def test_tasks_that_the_search_used_are_not_called_held_out(tmp_path):
    search(tmp_path / "run", test=24, overlapping=True)
    text = told(tmp_path / "run")
    assert "Perhaps: +50.0 points" in text
    assert "held-out" not in text
    assert "optimistic" in text


def test_a_winner_that_tests_worse_is_called_worse(tmp_path):
    result = search(tmp_path / "run", rollouts=100, test=4)
    scores = {"seed": (0.6, 0.5, 0.7), "best": (0.4, 0.3, 0.5), "gain": (-0.2, -0.3, -0.1)}
    data = {name: dict(zip(("mean", "low", "high"), score, strict=True)) for name, score in scores.items()}
    with Database.write(tmp_path / "run", "search") as database:
        step = status(tmp_path / "run")["step"]
        add_event(database, Event(step, "test", {"candidate": result.best_id, "tasks": 90, "scored": 88, **data}))
    text = told(tmp_path / "run")
    assert "No, worse: -20.0 points" in text
    assert "Outages took 2 tasks" in text


def test_a_seed_that_nothing_beat(tmp_path):
    search(tmp_path / "run", rollouts=60, propose=lambda brief, journal: Patch(None))
    text = told(tmp_path / "run")
    assert "better? No." in text
    assert "still the seed" in text


def test_a_live_run_can_be_read_at_every_event(tmp_path):
    seen = []

    def look(event):
        if event.kind != "progress":
            seen.append((event.rollouts, status(tmp_path / "run")))
        if event.kind == "verdict" and not (tmp_path / "run.html").exists():
            assert "snapshot" in report(tmp_path / "run").read_text()

    watched = search(tmp_path / "run", rollouts=100, on_event=look)
    assert {found["state"] for _, found in seen} == {"running"}
    assert all(found["rollouts"] == rollouts for rollouts, found in seen)
    assert watched == search(None, rollouts=100)


@pytest.mark.parametrize(
    ("count", "error", "raised", "state"),
    [
        (0, KeyboardInterrupt, KeyboardInterrupt, "interrupted"),
        (40, KeyboardInterrupt, KeyboardInterrupt, "interrupted"),
        (0, Outage("the endpoint is down"), Paused, "paused"),
        (40, Outage("the endpoint is down"), Paused, "paused"),
    ],
)
def test_a_run_that_stopped_short_and_was_resumed(tmp_path, count, error, raised, state):
    with pytest.raises(raised):
        search(tmp_path / "run", rollouts=100, before_rollout=after(count, error))
    text, found = told(tmp_path / "run"), status(tmp_path / "run")
    assert found["state"] == state
    assert found["rollouts"] - found["outages"] == count
    assert ("the endpoint is down" in text) == (state == "paused")
    assert ("Too early to say" in text) == (count == 0)
    search(tmp_path / "run", rollouts=100)
    assert status(tmp_path / "run")["state"] == "finished"


def test_a_run_stopped_during_its_test_is_not_finished(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        search(tmp_path / "run", rollouts=100, before_rollout=after(10, KeyboardInterrupt, "test"))
    assert "Not tested" in told(tmp_path / "run")
    assert status(tmp_path / "run")["state"] == "interrupted"


def test_after_a_raised_budget_an_earlier_winners_test_is_not_passed_off_as_the_new_ones(tmp_path):
    folder = tmp_path / "run"

    def mind_one_skill(brief, journal):
        skill = brief.scenarios[0].data[2]
        return Patch({"prompt": f"Mind dates. Mind {skill}.\n"})

    first = search(folder, rollouts=18, propose=mind_one_skill)

    def stop_at_a_new_best(event):
        if event.kind == "standing" and event.rollouts > first.rollouts and event.data["best"] != first.best_id:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(folder, rollouts=200, on_event=stop_at_a_new_best)
    assert (status(folder)["state"], status(folder)["test"]) == ("interrupted", None)
    assert "An earlier winner" in told(folder)
    second = search(folder, rollouts=200)
    found = status(folder)
    assert (found["state"], found["max_rollouts"], found["test"]["candidate"]) == ("finished", 200, second.best_id)
    exported = [json.loads(line) for line in curricle("export", "rollouts", "--run", folder).splitlines()]
    assert second.test.rollouts == found["test_rollouts"] == sum(row["split"] == "test" for row in exported)
    assert second.test.rollouts == first.test.rollouts + 2 * 40
    assert "the budget is now 200 rollouts" in report(folder).read_text()


@pytest.mark.parametrize("settings", [{"method": "activesaddler"}, {"order": "shuffled"}, {"proposals": 2}])
def test_other_methods(tmp_path, settings):
    result = search(tmp_path / "run", rollouts=100, **settings)
    assert f"{result.patches} patches tried, {result.accepted} accepted" in told(tmp_path / "run")


def test_a_run_of_plain_gepa_from_an_experiment(tmp_path):
    methods = '[experiment]\nseeds = 1\nbudgets = [60]\n[experiment.methods.plain]\noptimizer = "gepa"'
    curricle("experiment", make_project(tmp_path, tail=methods))
    found = {status(store.parent)["method"]: store.parent for store in tmp_path.rglob("run.sqlite")}
    assert status(found["gepa"])["state"] == "finished"
    assert "Plain GEPA does not group" in told(found["gepa"])
    assert all(told(folder) for folder in found.values())


def test_ingests(tmp_path):
    ingest(tmp_path / "run")
    text = told(tmp_path / "run")
    assert "50.0% pass" in text
    assert "10 passes, 10 failures, 0 outages" in text
    ingest(tmp_path / "run", candidate="v2", failing=["paging"])
    found = status(tmp_path / "run")
    assert [(one["candidate"], one["pass_rate"]["mean"]) for one in found["ingested"]] == [("v1", 0.5), ("v2", 0.75)]
    assert [(one["status"], one["failing"]) for one in found["patterns"]] == [("active", 5), ("resolved", 0)]
    assert "1 of 2 patterns" in told(tmp_path / "run")


def test_an_ingest_without_failures(tmp_path):
    ingest(tmp_path / "run", failing=[])
    assert "No pattern found" in told(tmp_path / "run")


def test_escape_codes_do_not_reach_the_terminal(planted):
    curricle("patterns", "rename", status(planted)["patterns"][0]["id"], "[bold]red\x1b[31m", "--run", planted)
    text = curricle("status", "--run", planted)
    assert "[bold]red" in text
    assert "\x1b" not in text
