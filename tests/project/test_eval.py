import csv
import json
import signal
import time

import pytest
from projects import ROLLOUT, curricle, decisions, lines_of, make_project, query, start, wait_until

CATEGORIES = {"category_column": "skill"}


def evaluate(config, *options):
    return json.loads(curricle("eval", config, "--json", *options))


def edited(folder, text="Mind dates and paging."):
    (folder / "edited").mkdir(exist_ok=True)
    (folder / "edited" / "prompt.md").write_text(text)
    return folder / "edited"


def calls(folder):
    return len(lines_of(folder / "calls.log"))


def scores_in(path):
    with path.open(newline="") as file:
        return {row["task"]: row["score"] and float(row["score"]) for row in csv.DictReader(file)}


def with_rollout(folder, first_lines, **changes):
    (folder / "rollout.py").write_text(
        "import os, time\nfrom curricle import Outage\n" + ROLLOUT.replace("task):\n", f"task):\n    {first_lines}\n")
    )
    return make_project(folder, **changes)


def test_a_harness_is_scored_with_no_run_and_no_patch_writer(tmp_path):
    config = make_project(tmp_path, tasks=CATEGORIES, patch={"function": None}, budget={"rollouts": None})
    said = curricle("eval", config, "--harness", edited(tmp_path), "--output", tmp_path / "new.csv")
    assert "20 test tasks, with its 95% interval: 50.0% [27.2%, 72.8%]" in said
    assert said.index("units") < said.index("paging")
    assert scores_in(tmp_path / "new.csv") == {f"test-{n}": n % 4 < 2 for n in range(20)}
    curricle("eval", config, "--output", tmp_path / "old.csv")
    assert "+0.250" in curricle("compare", tmp_path / "old.csv", tmp_path / "new.csv", "--allow-undecided")
    assert "curricle ask" in curricle("run", config, "--rollouts", 100, refused=True)


def test_every_evaluation_is_paid_for_afresh(tmp_path):
    config = with_rollout(tmp_path, 'return int(open("remote-model").read())', rollout={"usd": 0.5})
    for score in (1, 0):
        (tmp_path / "remote-model").write_text(str(score))
        found = evaluate(config)
        assert (found["score"]["mean"], found["usd"], found["reused"]) == (score, 10, 0)


def test_when_asked_to_reuse_only_what_is_missing_is_paid_for(tmp_path):
    config = make_project(tmp_path, rollout={"usd": 0.5})
    assert [evaluate(config, "--reuse")["usd"] for _ in range(2)] == [10, 0]
    found = evaluate(config, "--reuse", "--repeats", 3, "--concurrency", 2)
    assert (found["rollouts"], found["reused"], calls(tmp_path)) == (40, 20, 60)
    tasks = tmp_path / "test.csv"
    tasks.write_text(tasks.read_text().replace("1 of test,paging", "1 of test,dates") + "extra,More,dates\n")
    found = evaluate(config, "--reuse")
    assert (found["rollouts"], found["score"]["mean"]) == (2, pytest.approx(7 / 21))
    (tmp_path / "harness" / "prompt.md").chmod(0o755)
    assert evaluate(config, "--reuse")["reused"] == 0
    with_rollout(tmp_path, "return 0")
    assert evaluate(config, "--reuse")["score"]["mean"] == 0


@pytest.mark.parametrize(("later", "rollouts", "score"), [("1", 8, 1), ("0", 8 + 8 + 20, 0)])
def test_scores_that_are_hours_old_are_checked_before_they_are_reused(tmp_path, monkeypatch, later, rollouts, score):
    config = with_rollout(tmp_path, 'return int(open("remote-model").read())')
    (tmp_path / "remote-model").write_text("1")
    evaluate(config)
    (tmp_path / "remote-model").write_text(later)
    monkeypatch.setattr("time.time", lambda now=time.time: now() + 7200)
    found = evaluate(config, "--reuse")
    assert (found["rollouts"], found["score"]["mean"]) == (rollouts, score)


@pytest.mark.parametrize("name", ["scores.csv", "scores.json", "scores.jsonl"])
def test_the_output_can_say_what_each_task_did(tmp_path, name):
    config = with_rollout(tmp_path, 'return {"score": 0, "output": {"said": task["skill"]}, "feedback": "No,\\nnever"}')
    evaluate(config, "--output", tmp_path / name, "--details")
    with (tmp_path / name).open(newline="") as file:
        read = {"csv": csv.DictReader, "json": json.load, "jsonl": lambda lines: map(json.loads, lines)}
        first, *others = read[name.partition(".")[2]](file)
    said = {"task": "test-0", "input": "Request 0 of test", "output": '{"said": "dates"}', "feedback": "No,\nnever"}
    assert float(first.pop("score")) == 0 and first == said and len(others) == 19


def test_a_task_that_the_run_trained_on_is_no_test_task(tmp_path):
    config = make_project(tmp_path)
    curricle("run", config, "--rollouts", 40)
    train, test = tmp_path / "train.csv", tmp_path / "test.csv"
    train.write_text(train.read_text().replace("train-3,Request 3 of train,quoting\n", ""))
    test.write_text(test.read_text() + "moved,Request 3 of train,quoting\n")
    assert evaluate(config)["tasks"] == 20


def test_a_later_search_is_as_it_would_have_been(tmp_path):
    def record(name, *, with_evals):
        config = make_project(tmp_path / name)
        for budget in (40, 100):
            for split in ("train", "validation", "test") * with_evals:
                evaluate(config, "--split", split, *["--patterns"] * (split == "train"))
            curricle("run", config, "--rollouts", budget)
        run = tmp_path / name / "runs/curricle"
        rollouts = query(run, "SELECT candidate, split, item, purpose, score FROM rollouts")
        return decisions(run), rollouts, query(run, "SELECT * FROM evidence")

    assert record("evaluated", with_evals=True) == record("plain", with_evals=False)


def test_training_failures_go_to_patterns_and_no_others_do(tmp_path):
    config = make_project(tmp_path)
    assert "--split train" in curricle("eval", config, "--patterns", refused=True)
    folder = evaluate(config, "--split", "train", "--patterns")["patterns"]
    assert "Failure patterns" in curricle("eval", config, "--split", "train", "--patterns")
    found = json.loads(curricle("status", "--run", folder, "--json"))
    assert [(one["passes"], one["failures"]) for one in found["ingested"]] == [(6, 18)]
    assert found["patterns"]


def test_an_outage_pauses_and_is_never_a_score(tmp_path):
    down = 'if os.path.exists("down") and int(task["id"][5:]) >= 8: open("dead", "w")\n    '
    config = with_rollout(tmp_path, down + 'if os.path.exists("dead"): raise Outage("503")')
    (tmp_path / "down").touch()
    assert "outages" in curricle("eval", config, "--output", tmp_path / "scores.csv", refused=True)
    assert not (tmp_path / "scores.csv").exists()
    for name in ("down", "dead"):
        (tmp_path / name).unlink()
    assert evaluate(config)["score"]["mean"] == 0.25
    assert calls(tmp_path) == 20


@pytest.mark.parametrize("change", ["imported module", "variable", "--fresh"])
def test_a_paused_evaluation_starts_again_after_a_change(tmp_path, monkeypatch, change):
    down = 'if os.path.exists("down") and os.path.getsize("down") > 7: raise Outage("503")\n    '
    config = with_rollout(tmp_path, down + 'import helper; os.path.exists("down") and open("down", "a").write("x")')
    (tmp_path / "helper.py").write_text('import os\nLEVEL = os.environ.get("AGENT_LEVEL")')
    (tmp_path / "down").touch()
    curricle("eval", config, refused=True)
    (tmp_path / "down").unlink()
    if change == "variable":
        monkeypatch.setenv("AGENT_LEVEL", "2")
    elif change == "imported module":
        (tmp_path / "helper.py").write_text("LEVEL = 2")
    assert calls(tmp_path) == 8 and evaluate(config, *["--fresh"] * (change == "--fresh"))["reused"] == 0


def test_a_task_that_cannot_be_run_has_no_score_and_is_tried_again(tmp_path):
    config = with_rollout(tmp_path, 'if task["id"] == "test-4" and os.path.exists("down"): raise Outage("503")')
    (tmp_path / "down").touch()
    for _ in range(2):
        assert evaluate(config, "--reuse", "--output", tmp_path / "scores.csv")["unscored"] == ["test-4"]
        assert scores_in(tmp_path / "scores.csv")["test-4"] == ""
    (tmp_path / "down").unlink()
    assert evaluate(config, "--reuse")["unscored"] == []
    found = evaluate(config, "--reuse")
    assert (found["unscored"], found["rollouts"]) == ([], 0)


def test_crashes_on_every_task_are_not_kept_as_a_score(tmp_path):
    config = with_rollout(tmp_path, 'open("settings.txt")')
    assert "crashed" in curricle("eval", config, refused=True)
    (tmp_path / "settings.txt").touch()
    assert evaluate(config)["score"]["mean"] == 0.25


def test_a_killed_evaluation_carries_on(tmp_path):
    config = with_rollout(
        tmp_path, 'while task["id"] == "test-9" and os.path.exists("hold"): open("held", "w"); time.sleep(0.01)'
    )
    (tmp_path / "hold").touch()
    process = start("eval", config)
    wait_until((tmp_path / "held").exists)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    (tmp_path / "hold").unlink()
    assert evaluate(config)["reused"] == 9
    assert calls(tmp_path) == 20


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["--harness", "absent"], "does not exist"),
        (["--harness", "."], "inside the harness"),
        (["--details"], "--output"),
        (["--reuse", "--fresh"], "opposites"),
        (["--output", "scores.csv.gz"], "cannot write"),
        (["--output", "test.csv"], "task files"),
        (["--output", "harness/scores.csv"], "part of the harness"),
    ],
)
def test_mistakes_cost_nothing(tmp_path, monkeypatch, options, problem):
    monkeypatch.chdir(make_project(tmp_path).parent)
    assert problem in curricle("eval", *options, refused=True)
    assert calls(tmp_path) == 0


def test_a_project_without_test_tasks(tmp_path):
    assert "--split validation" in curricle("eval", make_project(tmp_path, tasks={"test": None}), refused=True)
