"""The launcher, against a stand-in for AutoSaddler whose optimizer is simulated."""

import json
import random
import shutil
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean

import autosaddler_stand_in as stand_in
import pytest
import yaml
from recorded_runs import autosaddler_registry, write
from typer.testing import CliRunner

from curricle.autosaddler import run
from curricle.cli.main import build_app
from curricle.core.errors import CurricleError, InputError

EXAMPLE = Path(__file__).parents[2] / "examples/autosaddler/config.yaml"
FAULTS = [
    "The date was computed in the wrong time zone",
    "KeyError: the tool was called without its required argument",
    "It never asked the user which contact was meant",
    "Only the first page of search results got read",
    "Arithmetic slip beyond repair",
]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    stand_in.install(monkeypatch, tmp_path / "site")


def write_config(folder, *, seed=0, iterations=14, policies=None, **settings):
    """A config that names only AutoSaddler's own policies, unless `policies` says otherwise."""
    train, development = [f"t{n}" for n in range(36)], [f"d{n}" for n in range(40)]
    rng = random.Random(seed)
    faults = {case: rng.choice([*FAULTS, None, None, None]) for case in train + development}
    config = yaml.safe_load(EXAMPLE.read_text())
    config["scenario"]["settings"] = {"train_case_ids": train, "development_case_ids": development, **settings}
    config["scenario"]["settings"]["faults"] = faults | settings.get("faults", {})
    config["optimization"]["budget"]["max_iterations"] = iterations
    own = {"task_selection": "fixed", "development": "full_on_accept", "ranking": "mean_development_score"}
    for policy, name in (own | (policies or {})).items():
        config["optimization"][policy]["type"] = name
    path = folder / f"config-{seed}.yaml"
    path.write_text(yaml.safe_dump(config))
    return path


def launch(config, run_id="a", **options):
    return run(config, run_id=run_id, **{"embedder": "text", **options})


def events(run_dir, kind=None):
    rows = map(json.loads, (run_dir / "events.jsonl").read_text().splitlines())
    return [row["payload"] for row in rows if kind in (None, row["event_type"])]


def development_rollouts(run_dir):
    attempts = events(run_dir, "EvaluationAttemptCompleted")
    return Counter((one["candidate_id"], one["case_id"]) for one in attempts if one["case_id"].startswith("d"))


def true_score(config, run_dir, candidate):
    faults = yaml.safe_load(config.read_text())["scenario"]["settings"]["faults"]
    cured = stand_in.RunState.replay(stand_in.LocalRunStore(run_dir).events()).candidates[candidate].cured
    return fmean(fault in (None, *cured) for case, fault in faults.items() if case.startswith("d"))


def test_the_example_runs_and_its_run_folder_can_be_ingested(installed, tmp_path):
    config = shutil.copy(EXAMPLE, tmp_path)
    shown = CliRunner().invoke(build_app(), ["autosaddler", config, "--run-id", "first", "--embedder", "text"])
    assert shown.exit_code == 0, shown.exception
    assert stand_in.sha256_digest(repr(("Wrong answer",))) in shown.output
    assert "optimistic" in shown.output
    ingest = ["patterns", "ingest", f"{tmp_path}/runs/first", "--run", f"{tmp_path}/p", "--embedder", "text", "--json"]
    tally = json.loads(CliRunner().invoke(build_app(), ingest).stdout)
    assert (tally["passes"], tally["failures"], tally["unreadable"]) == (3, 3, 0)


def test_an_unchanged_config_gets_every_policy_and_is_left_as_it_was(installed, tmp_path):
    config = write_config(tmp_path)
    config.write_bytes(saved := config.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    result = launch(config)
    assert {batch["provenance"]["policy"] for batch in events(result.run_dir, "BatchSampled")} == {"curricle"}
    assert result.interval[0] <= result.development_score <= result.interval[1]
    assert config.read_bytes() == saved
    assert sorted(path.name for path in tmp_path.iterdir()) == [config.name, "runs", "site"]


def test_more_is_fixed_on_fewer_development_rollouts_than_with_the_fixed_order(installed, tmp_path):
    ours, theirs = [], []
    for seed in range(5):
        config = write_config(tmp_path, seed=seed)
        result = launch(config, f"ours-{seed}")
        ours.append(true_score(config, result.run_dir, result.selected_candidate_id))
        runtime = stand_in.build_runtime(config, run_id=f"theirs-{seed}")
        theirs.append(true_score(config, runtime.store.run_dir, runtime.engine.run().selected_candidate_id))
        accepted = sum(one["outcome"] == "accepted" for one in events(result.run_dir, "IterationCompleted"))
        rollouts = development_rollouts(result.run_dir)
        assert 40 < len(rollouts) <= 40 + 8 * accepted
        assert set(rollouts.values()) == {1}
    assert fmean(ours) > fmean(theirs) + 0.05


def test_a_pull_aims_at_one_fault_and_one_that_resists_is_left(installed, tmp_path):
    config = write_config(tmp_path, iterations=44)
    faults = yaml.safe_load(config.read_text())["scenario"]["settings"]["faults"]
    batches = [batch["provenance"] for batch in events(launch(config).run_dir, "BatchSampled")]
    aims = [{faults[case] for case in batch["targets"]} for batch in batches if batch["action"] == "pull"]
    assert all(len(aim) == 1 for aim in aims)
    assert {FAULTS[-1]} in aims and {batch["action"] for batch in batches[-12:]} == {"draw"}


def test_autosaddler_sees_the_estimate_and_the_real_scores_are_kept(installed, tmp_path):
    result = launch(write_config(tmp_path))
    real = {(a["candidate_id"], a["case_id"]): a for a in events(result.run_dir, "EvaluationAttemptCompleted")}
    evaluations = [event["evaluation"] for event in events(result.run_dir, "EvaluationCompleted")]
    seed, *children = (evaluation for evaluation in evaluations if evaluation["split"] == "development")
    assert {one["score"] for one in seed["observations"]} == {0, 1}
    for one in (one for child in children for one in child["observations"]):
        observed = real[one["candidate_id"], one["case_id"]]["observation"]["score"]
        assert one["metadata"]["curricle_observed_score"] == observed != one["score"]
    assert children


def test_development_cases_never_steer_the_batches(installed, tmp_path):
    def batches(run_id, **settings):
        return events(launch(write_config(tmp_path, **settings), run_id).run_dir, "BatchSampled")

    assert batches("a") == batches("b", faults={f"d{n}": "Something else" for n in range(40)})


def test_a_run_stopped_at_any_event_resumes_to_the_same_log(installed, tmp_path, monkeypatch):
    config = write_config(tmp_path, iterations=8)
    unbroken = launch(config, "unbroken")
    assert len(development_rollouts(unbroken.run_dir)) > 40

    def stop(row):
        # After every kind of event, but not after each one of the many rollouts.
        if row["event_type"] != "EvaluationAttemptCompleted" or next(count) % 5 == 0:
            raise RuntimeError("the machine went down")

    count, resumed = iter(range(10_000)), None
    monkeypatch.setattr(stand_in.LocalRunStore, "after_append", staticmethod(stop))
    while resumed is None:
        try:
            resumed = launch(config, "broken")
        except CurricleError as error:
            assert "went down. The same command resumes" in str(error)
    assert events(resumed.run_dir) == events(unbroken.run_dir)
    assert (resumed.development_score, resumed.interval) == (unbroken.development_score, unbroken.interval)


def test_an_interrupt_during_a_development_round_ends_the_run(installed, tmp_path, monkeypatch):
    def interrupt(row):
        if row["event_type"] == "EvaluationAttemptCompleted":
            raise KeyboardInterrupt

    monkeypatch.setattr(stand_in.LocalRunStore, "after_append", staticmethod(interrupt))
    with pytest.raises(KeyboardInterrupt):
        launch(write_config(tmp_path))
    assert len(development_rollouts(tmp_path / "runs/a")) == 1


def test_the_same_harness_written_again_costs_no_development_rollout(installed, tmp_path, monkeypatch):
    monkeypatch.setattr(stand_in.AutoSaddlerEngine, "choose_parent", lambda self, accepted: accepted[0][0])
    result = launch(write_config(tmp_path, iterations=4, faults={f"t{n}": FAULTS[0] for n in range(36)}))
    assert [one["outcome"] for one in events(result.run_dir, "IterationCompleted")] == ["accepted"] * 4
    assert development_rollouts(result.run_dir).total() <= 48


def test_outages_are_neither_zeros_nor_patterns(installed, tmp_path):
    faults = {f"{split}{n}": "outage" if n % 2 else None for split in "td" for n in range(40)}
    result = launch(write_config(tmp_path, faults=faults))
    assert result.development_score > 0.9
    assert {batch["provenance"]["action"] for batch in events(result.run_dir, "BatchSampled")} == {"draw"}


def test_policies_can_be_taken_one_at_a_time(installed, tmp_path):
    selection = launch(write_config(tmp_path, policies={"task_selection": "curricle"}, top_score=100), "a")
    assert selection.interval is None
    assert len(development_rollouts(selection.run_dir)) % 40 == 0
    sampling = launch(write_config(tmp_path, policies={"development": "curricle", "ranking": "curricle"}), "b")
    assert {batch["provenance"]["policy"] for batch in events(sampling.run_dir, "BatchSampled")} == {"fixed"}


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"policies": {"development": "curricle"}}, {}, "work as a pair"),
        ({"policies": {"task_selection": "curricle", "ranking": "best"}}, {}, "Unknown registry name ranking.best"),
        ({"top_score": 100}, {}, "scores from 0 to 1"),
        ({}, {"fraction": 20}, "fraction is 20"),
    ],
)
def test_refusals(installed, tmp_path, settings, options, message):
    with pytest.raises(InputError, match=message):
        launch(write_config(tmp_path, **settings), **options)


@pytest.mark.parametrize(("text", "message"), [("a: [", "not valid YAML"), ("", "AutoSaddler V2 config")])
def test_a_file_that_is_no_config(installed, tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        launch(tmp_path / "a.yaml")


def test_the_fraction_cannot_change_on_resume(installed, tmp_path):
    launch(config := write_config(tmp_path, iterations=1))
    with pytest.raises(InputError, match="fraction that the run began with"):
        launch(config, fraction=0.5)


def test_another_version_is_refused_at_start_up(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="not installed"):
        launch(EXAMPLE)
    stand_in.install(monkeypatch, tmp_path / "site", version="0.3.0")
    with pytest.raises(InputError, match=r"0\.3\.0 is installed, and curricle works only with 0\.2\.0"):
        launch(EXAMPLE)


@pytest.mark.parametrize(
    ("module", "name", "value", "message"),
    [
        ("config.registry", "build_runtime", lambda config_path, *, run_id: None, "build_runtime has no registry"),
        ("core.policies", "TaskSelection", stand_in.Case, "TaskSelection has no case_ids, provenance"),
        ("core.run_state", "RunState", None, "RunState cannot be imported"),
    ],
)
def test_a_changed_interface_is_refused_at_start_up(installed, tmp_path, module, name, value, message):
    members = vars(sys.modules[f"autosaddler.v2.{module}"])
    members.update({name: value}) if value else members.pop(name)
    with pytest.raises(InputError, match=message):
        launch(write_config(tmp_path))
    assert not (tmp_path / "runs").exists()


def test_task_selections_that_take_settings_are_refused_at_start_up(installed, tmp_path, monkeypatch):
    monkeypatch.setattr(stand_in, "fixed_selection", lambda *, batch_size, seed, settings: None)
    with pytest.raises(InputError, match="take batch_size, seed, settings"):
        launch(write_config(tmp_path))


def test_an_ingested_v1_registry_keeps_its_patterns(tmp_path):
    write(tmp_path / "session/pattern_registry.json", autosaddler_registry())
    app, folder = build_app(), ["--run", f"{tmp_path}/p"]
    CliRunner().invoke(app, ["patterns", "ingest", f"{tmp_path}/session", "--embedder", "text", *folder])
    exported = json.loads(CliRunner().invoke(app, ["patterns", "export", *folder]).stdout)
    labels = {pattern["id"]: pattern["label"] for pattern in exported["patterns"]}
    filed = {one["scenario"]: [labels[name] for name in one["patterns"]] for one in exported["failures"]}
    assert filed == {"a": ["Guesses dates"], "b": ["Guesses dates", "Stops early"]}
