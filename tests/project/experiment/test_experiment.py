import json
import signal
from collections import Counter
from pathlib import Path

import pytest
from projects import ROLLOUT, curricle, lines_of, make_project, start, wait_until

from curricle.project.experiment.plan import read_plan

METHODS = """
[experiment]
seeds = 2
budgets = [70]
[experiment.methods.plain]
optimizer = "gepa"
[experiment.methods.default]
"""
EXAMPLE = Path(__file__).parents[3] / "examples" / "text_classification" / "experiment.toml"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    config = make_project(folder, tail=METHODS, test={"repeats": 2})
    return folder, json.loads(curricle("experiment", config, "--json")), lines_of(folder / "calls.log")


def test_every_method_and_seed_keeps_the_budget_and_the_counts_are_true(finished):
    _, results, calls = finished
    runs = results["runs"]
    assert [(run["method"], run["seed"]) for run in runs] == [(m, s) for s in (0, 1) for m in ("plain", "default")]
    assert all(run["account"]["rollouts"] <= 70 and run["gain"]["mean"] > 0 for run in runs)
    assert sum(run["account"]["rollouts"] for run in runs) == sum('"test-' not in call for call in calls)
    assert set(Counter(call for call in calls if '"test-' in call).values()) == {2}  # The seed's too.
    plain, default = results["methods"]
    assert default["versus_first"]["mean"] == pytest.approx(default["test"]["mean"] - plain["test"]["mean"])
    assert plain["unresolved_at_pulls"] is None and default["unresolved_at_pulls"] > 0
    assert all(0 < row["failure_hit_rate"] < 1 and 0 < row["conversion"] <= 1 for row in (plain, default))


def test_rerunning_costs_nothing_and_writes_the_table_and_the_plot(finished):
    folder, _, calls = finished
    results = folder / "runs" / "curricle" / "experiment"
    next(results.glob("plain/*/seed-0/outcome.json")).write_text("{")
    out = curricle("experiment", folder)
    assert lines_of(folder / "calls.log") == calls
    assert "Failure hit rate" in out and "Against plain" in out
    assert "| default | 70 | 2 |" in (results / "results.md").read_text()
    assert (results / "results.png").read_bytes().startswith(b"\x89PNG")


def test_a_kill_inside_plain_gepa_changes_no_result(finished, tmp_path):
    config = make_project(tmp_path, tail=METHODS, test={"repeats": 2})
    hang = "    if len(open('calls.log').readlines()) == 22:\n        open('hung', 'w'); time.sleep(600)\n"
    (tmp_path / "rollout.py").write_text("import time" + ROLLOUT.replace("    if task", hang + "    if task"))
    process = start("experiment", config)
    wait_until((tmp_path / "hung").exists)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert json.loads(curricle("experiment", config, "--json")) == finished[1]
    assert len(lines_of(tmp_path / "calls.log")) == len(finished[2]) + 1


def test_changed_settings_are_refused_rather_than_mixed_in(tmp_path):
    tail = "[experiment]\nseeds = 1\nbudgets = [30]\n[experiment.methods.mine]\n"
    assert "over the test tasks" in curricle("experiment", make_project(tmp_path, tail=tail))
    message = curricle("experiment", make_project(tmp_path, tail=tail + "batch_size = 2"), refused=True)
    assert message.startswith("mine, 30 rollouts, seed 0") and "batch_size was 3" in message


def test_a_dry_run_prices_everything_and_runs_nothing(tmp_path):
    config = make_project(tmp_path, tail=METHODS, rollout={"usd": 0.5}, patch={"usd": 3}, test={"repeats": 3})
    total = json.loads(curricle("experiment", config, "--dry-run", "--json"))["total"]
    assert (total["runs"], total["rollouts"], total["test_rollouts"]) == (4, 280, 5 * 60)
    assert total["usd"] == 0.5 * 580 + 3 * total["patches"]
    assert f"Expected cost: ${total['usd']:.2f}" in curricle("experiment", config, "--dry-run")
    assert not (tmp_path / "calls.log").exists() and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("", "has no [experiment]"),
        ("[experiment]\nseeds = 2", "methods is missing"),
        (METHODS + "priorty = 'ema'", "Did you mean 'priority'?"),
        (METHODS + "optimizer = 'gepa'\narms = 'scenario'", "no use for arms"),
        (METHODS + "arms = 'category'", "Method 'default': These settings group scenarios by category"),
        (METHODS + '[experiment.methods."../up"]', "also names a folder"),
        (METHODS.replace("[70]", "[70, 20]"), "Method 'plain': A budget of 20 rollouts is too small"),
        (METHODS.replace("seeds = 2", "seeds = [1, 1]"), "seeds repeats a value"),
    ],
)
def test_a_mistake_in_any_method_is_found_before_the_first_runs(tmp_path, tail, message):
    assert message in curricle("experiment", make_project(tmp_path, tail=tail), refused=True)
    assert not (tmp_path / "calls.log").exists()


def test_the_text_classification_comparison_runs_on_another_project(tmp_path):
    config = make_project(tmp_path)
    shipped = {
        (one.settings.validation, one.settings.validation_fraction) for one in read_plan(EXAMPLE, config).methods
    }
    assert shipped == {
        ("full", 0.2),
        *((name, share) for name in ("fixed", "hajek", "default") for share in (0.07, 0.2)),
    }
    (tmp_path / "small.toml").write_text(EXAMPLE.read_text().replace("[1400]", "[40]"))
    results = json.loads(curricle("experiment", tmp_path / "small.toml", "--project", tmp_path, "--seeds", 1, "--json"))
    patches = {row["method"]: row["patches"] for row in results["methods"]}
    assert patches["full"] < patches["fixed 7%"]
