"""Real ARE, its default agent and its judge, on the smoke run's scenarios and scripted models."""

import json
import os
import pickle
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_server import Reply, ScriptedServer

from curricle import gaia2
from curricle.core.errors import InputError
from curricle.gaia2._are import ARE

SMOKE = Path(__file__).parents[3] / "examples" / "gaia2" / "smoke"
scenarios = runpy.run_path(SMOKE / "scenarios.py")
models = runpy.run_path(SMOKE / "scripted_models.py")
PROMPT, TOOLS = "system_prompt.md", "tool_descriptions.md"


@pytest.fixture
def folder(tmp_path):
    scenarios["write_scenarios"](tmp_path / "scenarios")
    return tmp_path


@pytest.fixture
def url():
    with ScriptedServer(models["reply"]) as server:
        yield server.url


def set_up(folder, url, model=(), judge=(), **options):
    endpoints = {
        "model": {"name": "agent", "base_url": url, **dict(model)},
        "judge": {"name": "judge", "base_url": url, **dict(judge)},
    }
    splits = {"train": "*_universe_1_*", "validation": "*_universe_2_*"}
    options = {"scenarios": "scenarios", "retries": 0, **splits, **endpoints, **options}
    return gaia2.setup({key: value for key, value in options.items() if value is not None}, folder)


def run(setup, capability, patch=()):
    item = next(item for item in setup.train if item.category == capability)
    return pickle.loads(pickle.dumps(setup.runner.run_one))({**setup.seed, **dict(patch)}, item)


def except_for(name, reply):
    return lambda request: reply if request["model"] == name else models["reply"](request)


def edit(folder, capability, change):
    path = folder / "scenarios" / capability / f"scenario_universe_1_{capability}.json"
    scenario = json.loads(path.read_text())
    change(scenario)
    path.write_text(json.dumps(scenario))


def test_the_smoke_run_turns_failures_into_passes(tmp_path):
    command = [sys.executable, SMOKE / "run.py", tmp_path]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "seed  60.0%" in printed
    assert "best  100.0%" in printed
    best = "".join(path.read_text() for path in (tmp_path / "best").iterdir())
    assert models["ASK"] in best
    assert models["WAIT"] in best


def test_an_experiment_runs_plain_gepa_and_repeats_the_test(folder, url):
    (folder / "experiment.toml").write_text(f"""
        [rollout]
        concurrency = 2
        [rollout.gaia2]
        model = {{ name = "agent", base_url = "{url}" }}
        judge = {{ name = "judge", base_url = "{url}" }}
        scenarios = "scenarios"
        train = "scenario_universe_1_ambiguity"
        validation = "scenario_universe_2_ambiguity"
        test = "scenario_universe_3_ambiguity"
        [patch]
        model = {{ name = "reflection", base_url = "{url}" }}
        [test]
        repeats = 2
        [experiment]
        seeds = 1
        budgets = [5]
        methods.gepa = {{ optimizer = "gepa", batch_size = 1 }}
    """)
    command = [sys.executable, "-m", "curricle", "experiment", folder / "experiment.toml"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert re.search(r"^gepa .* 100\.0 \[.*\] +0\.0 +\+100\.0 ", printed, re.MULTILINE)  # Pass@1, deviation, gain.


@pytest.mark.parametrize("component", [PROMPT, TOOLS])
def test_a_second_harness_gets_its_own_result(folder, component):
    with ScriptedServer(models["reply"]) as server:
        setup = set_up(folder, server.url)
        failed = run(setup, "ambiguity")
        assert failed.score == 0
        assert "'ContactsApp__delete_contact': Agent count 1, Oracle count 0" in failed.feedback
        assert [message["role"] for message in failed.trace[:3]] == ["user", "assistant", "tool"]
        stock = server.requests[0]["messages"][0]["content"]
        assert "<<" not in stock

        texts = {PROMPT: setup.seed[PROMPT] + models["ASK"], TOOLS: f"## ContactsApp__delete_contact\n{models['ASK']}"}
        assert run(setup, "ambiguity", {component: texts[component]}).score == 1
    patched = next(r for r in reversed(server.requests) if r["model"] == "agent")["messages"][0]["content"]
    assert "Adds a new contact" in patched


def test_each_model_gets_its_own_key_and_parameters_and_is_metered(folder, monkeypatch):
    monkeypatch.setenv("AGENT_KEY", "a-key-for-the-agent")
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-the-judge")
    agent = {"api_key_env": "AGENT_KEY", "usd_per_million_input": 2, "usd_per_million_output": 10}
    agent["parameters"] = {"temperature": 0.25, "max_completion_tokens": 900}
    with ScriptedServer(models["reply"]) as server:
        setup = set_up(folder, server.url, model=agent, judge={"usd_per_million_input": 1})
        assert not server.requests
        rollout = run(setup, "adaptability")
    assert rollout.score == 1
    calls = {name: [request for request in server.requests if request["model"] == name] for name in ("agent", "judge")}
    for name, requests in calls.items():
        count = len(requests)
        assert rollout.output["usage"][name] == {
            "calls": count,
            "input_tokens": 100 * count,
            "output_tokens": 10 * count,
        }
    assert rollout.usd == pytest.approx(len(calls["agent"]) * 300e-6 + len(calls["judge"]) * 100e-6)
    assert all((r["temperature"], r["max_completion_tokens"]) == (0.25, 900) for r in calls["agent"])
    assert not any("temperature" in request for request in calls["judge"])
    assert server.authorizations.count("Bearer a-key-for-the-agent") == len(calls["agent"])
    assert server.authorizations.count("Bearer a-key-for-the-judge") == len(calls["judge"])
    assert b"a-key-for" not in pickle.dumps(setup.runner.run_one)


@pytest.mark.parametrize(
    ("fixed", "verdict", "score"),
    [(True, "[[True]] [[Success]]", 1), (False, "[[True]] [[Success]]", 0), (True, "[[False]] [[Failure]]", 0)],
)
def test_the_judges_approval_counts_only_with_its_capitals(folder, fixed, verdict, score):
    with ScriptedServer(except_for("judge", verdict)) as server:
        assert run(set_up(folder, server.url, fix_judge_capitals=fixed), "search").score == score


@pytest.mark.parametrize(
    ("name", "status", "capability"),
    # Between the turns of a scenario, the judge runs on another thread.
    [("agent", 500, "search"), ("agent", 400, "search"), ("judge", 429, "search"), ("judge", 500, "adaptability")],
)
def test_a_model_that_is_down_is_an_outage_at_its_first_error(folder, name, status, capability):
    with ScriptedServer(except_for(name, Reply("the cause", status))) as server:
        rollout = run(set_up(folder, server.url), capability)
    assert rollout.score is None
    assert f"{name}'s model" in rollout.feedback
    assert "the cause" in rollout.feedback
    assert sum(request["model"] == name for request in server.requests) == 1


def test_a_passing_error_is_retried_within_the_rollout(folder):
    errors = [Reply(status=429), Reply(status=503)]
    with ScriptedServer(lambda request: errors.pop() if errors else models["reply"](request)) as server:
        assert run(set_up(folder, server.url, retries=2), "search").score == 1


def test_a_conversation_that_outgrows_the_model_is_a_failure(folder):
    with ScriptedServer([Reply("This model's maximum context length is 8192 tokens.", 400)]) as server:
        assert run(set_up(folder, server.url), "search").score == 0


def test_reasoning_that_only_the_total_counts_is_paid_for(folder):
    with ScriptedServer([Reply("Hello!", usage=(100, 10, 500))]) as server:
        rollout = run(set_up(folder, server.url, max_calls=1), "search")
    assert rollout.output["usage"]["agent"] == {"calls": 1, "input_tokens": 100, "output_tokens": 510}


def test_an_empty_balance_is_named(folder):
    with ScriptedServer([Reply("Your credit balance is too low.", 400)]) as server:
        rollout = run(set_up(folder, server.url), "search")
    assert rollout.score is None and rollout.feedback.startswith("The provider refused the account")


def test_unparseable_replies_are_capped(folder):
    with ScriptedServer(["Hello!"]) as server:
        rollout = run(set_up(folder, server.url), "search")
    assert (rollout.score, len(server.requests)) == (0, 120)
    assert "not formatted correctly" in rollout.trace[-1]["content"]


def test_the_step_limit_holds_although_are_overwrites_its_own(folder):
    with ScriptedServer(except_for("agent", models["action"]("SystemApp__get_current_time"))) as server:
        rollout = run(set_up(folder, server.url, max_steps=3), "execution")
    assert (rollout.score, rollout.output["usage"]["agent"]["calls"]) == (0, 3)


@pytest.mark.parametrize(("delay", "score"), [(0.3, 0), (60, None)])
def test_running_out_of_time_is_a_failure_unless_the_endpoint_hung(folder, delay, score):
    with ScriptedServer([Reply(models["action"]("SystemApp__get_current_time"), delay=delay)]) as server:
        rollout = run(set_up(folder, server.url, timeout=10), "search")
    assert rollout.score == score
    assert "seconds" in rollout.feedback


def test_scenarios_that_are_would_lose_are_refused_at_the_start(folder, url):
    edit(folder, "search", lambda scenario: scenario.pop("version"))
    edit(folder, "time", lambda scenario: scenario["events"][1]["action"].update(function="shred_contact"))
    edit(folder, "ambiguity", lambda scenario: scenario["events"].pop())
    with pytest.raises(InputError, match="cannot load 3 of") as refusal:
        set_up(folder, url)
    assert all(word in str(refusal.value) for word in ("1_search.json", "1_time.json", "no oracle events"))


def test_an_app_that_are_drops_is_named(folder, url, caplog):
    edit(folder, "search", lambda scenario: scenario["apps"].append({"name": "Fax", "class_name": "Fax"}))
    set_up(folder, url)
    assert "without them: Fax." in caplog.text


def test_a_scenario_that_vanishes_later_is_an_outage(folder, url):
    setup = set_up(folder, url)
    shutil.rmtree(folder / "scenarios" / "search")
    rollout = run(setup, "search")
    assert rollout.score is None
    assert "scenario_universe_1_search" in rollout.feedback


def test_files_are_read_from_a_folder_and_only_under_a_name_that_are_keeps(folder):
    tree = {"name": "", "type": "directory", "children": [{"name": "note.txt", "type": "file"}]}
    apps = [
        {"name": name, "class_name": "SandboxLocalFileSystem", "app_state": {"files": tree}}
        for name in ("Files", "SandboxLocalFileSystem")
    ]
    edit(folder, "search", lambda scenario: scenario["apps"].extend(apps))
    (folder / "files").mkdir()
    (folder / "files" / "note.txt").write_text("Buy oat milk.")
    with ScriptedServer([models["action"]("Files__cat", path="note.txt"), models["tell"]("Read.")]) as server:
        setup = set_up(folder, server.url, files="files")
        assert "Buy oat milk." in run(setup, "search").trace[2]["content"]
    assert "SandboxLocalFileSystem__" not in setup.seed[TOOLS]


def test_scenarios_come_from_a_data_set_in_the_hubs_layout(folder, url, monkeypatch):
    """A copy of such a repository, read by the `datasets` library that also reads the Hub."""
    script = """
import json, pathlib, pyarrow, pyarrow.parquet
configs = []
for source in pathlib.Path("scenarios").iterdir():
    rows = [{"scenario_id": path.stem, "data": path.read_text()} for path in source.iterdir()]
    pathlib.Path("hub", source.name).mkdir(parents=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), f"hub/{source.name}/validation-0.parquet")
    configs.append({"config_name": source.name, "data_files": [{"split": "validation", "path": f"{source.name}/*"}]})
pathlib.Path("hub/README.md").write_text(f"---\\nconfigs: {json.dumps(configs)}\\n---\\n")
"""
    subprocess.run([ARE.python(), "-c", script], cwd=folder, check=True)
    (folder / "cache").mkdir()
    (folder / "cache" / "environments").symlink_to(Path(os.environ["CURRICLE_CACHE"], "environments"))
    monkeypatch.setenv("CURRICLE_CACHE", str(folder / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    seeded = {"train": None, "validation": None, "split_sizes": [5, 5, 10]}
    fetched, local = set_up(folder, url, scenarios=None, dataset="hub", **seeded), set_up(folder, url, **seeded)
    assert (fetched.train, fetched.test) == (local.train, local.test)
    with pytest.raises(InputError, match="Could not fetch nobody/nothing"):
        set_up(folder, url, scenarios=None, dataset="nobody/nothing")
