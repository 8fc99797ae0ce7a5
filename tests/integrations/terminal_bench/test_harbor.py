"""Real Harbor and its Terminus 2 agent, with a scripted model and a local folder for a container."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_server import Reply, ScriptedServer

from curricle import terminal_bench
from curricle.core.errors import InputError
from curricle.terminal_bench._rollout import RunTask

TEMPLATE = "prompt_template.txt"
RULE = 'Write text in capitals, as in {"file": {"text": "${NAME}"}}.'
WORDS = ("apple", "birch", "cedar", "daisy", "elder", "fern")


def write_task(folder, word, *, test=None, agent_seconds=300):
    test = test or (
        f'if [ "$(cat /app/out.txt)" = {word.upper()} ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n'
        'echo "out.txt should be in capitals, and holds: $(cat /app/out.txt)"'
    )
    for name, text in {
        "task.toml": f'[metadata]\ncategory = "files"\n[agent]\ntimeout_sec = {agent_seconds}\n',
        "instruction.md": f"Write the word {word} to out.txt.\n",
        "environment/Dockerfile": "FROM debian:bookworm-slim\n",
        "tests/test.sh": f"#!/bin/bash\n{test}\n",
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def model(request):
    prompt = request["messages"][0]["content"]
    if request["model"] == "reflection":
        return f"```\n{RULE}\n{prompt.split('```')[1].strip()}\n```"
    word = re.search(r"Write the word (\w+)", prompt)[1]
    command = f"echo {word.upper() if RULE in prompt else word} > out.txt; echo written-$?\n"
    done = any("written-0" in message["content"] for message in request["messages"])
    commands = [] if done else [{"keystrokes": command if len(request["messages"]) == 1 else "", "duration": 0.5}]
    return {"analysis": "", "plan": "", "commands": commands, "task_complete": done}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harbor")
    shutil.copy(Path(__file__).with_name("local_environment.py"), folder)
    for word in WORDS:
        write_task(folder / "tasks" / word, word)
    write_task(folder / "tasks" / "[odd] name, longer than Harbor's folders", "gorse")
    write_task(folder / "tasks" / "no-reward", "holly", test="true")
    write_task(folder / "tasks" / "slow", "ivy", test="echo 1 > /logs/verifier/reward.txt", agent_seconds=2)
    write_task(folder / "tasks" / "no-image", "juniper")
    (folder / "tasks" / "no-image" / "environment" / "broken").touch()
    return folder


@pytest.fixture
def server():
    with ScriptedServer(model) as server:
        yield server


def set_up(project, server, task="apple", model=(), **options):
    defaults = {"tasks": "tasks", "train": [task], "validation": ["birch"]}
    defaults["environment"] = "local_environment:LocalEnvironment"
    defaults["model"] = {"name": "agent", "base_url": server.url, **dict(model)}
    return terminal_bench.setup({k: v for k, v in (defaults | options).items() if v is not None}, project)


def run(setup, harness=None):
    return pickle.loads(pickle.dumps(setup.runner.run_one))(harness or setup.seed, setup.train[0])


@pytest.fixture
def attempt(project, monkeypatch):
    """One rollout without Harbor's dry run before it, which would take as long again."""
    monkeypatch.setattr(RunTask, "check", lambda *arguments: None)
    return lambda server, *arguments, **options: run(set_up(project, server, *arguments, **options))


def test_curricle_run_finds_the_better_template(project, server):
    (project / "curricle.toml").write_text(f"""
        output = "best"
        [rollout]
        concurrency = 2
        [rollout.terminal_bench]
        model = {{ name = "agent", base_url = "{server.url}" }}
        environment = "local_environment:LocalEnvironment"
        tasks = "tasks"
        train = ["apple", "birch"]
        validation = ["cedar", "daisy"]
        test = ["elder"]
        [patch]
        model = {{ name = "reflection", base_url = "{server.url}" }}
        [budget]
        rollouts = 14
        [search]
        embedder = "text"
    """)
    subprocess.run([sys.executable, "-m", "curricle", "run", "curricle.toml"], cwd=project, check=True)
    assert RULE in (project / "best" / TEMPLATE).read_text()


def test_a_patched_template_turns_a_failure_into_a_pass(project, server, monkeypatch):
    monkeypatch.setenv("AGENT_KEY", "a-key-for-the-agent")
    prices = {"usd_per_million_input": 2, "usd_per_million_output": 10}
    name = "[odd] name, longer than Harbor's folders"
    setup = set_up(project, server, name, {**prices, "api_key_env": "AGENT_KEY", "parameters": {"seed": 7}})
    assert not server.requests

    failed = run(setup)
    calls = len(server.requests)
    assert (failed.score, failed.feedback) == (0, "out.txt should be in capitals, and holds: gorse")
    assert "echo gorse > out.txt" in json.dumps(failed.trace)
    assert failed.output["usage"] == {"input_tokens": 100 * calls, "cached_tokens": 0, "output_tokens": 10 * calls}
    assert failed.usd == pytest.approx(calls * 300e-6)
    assert server.requests[0]["messages"][0]["content"].startswith(setup.seed[TEMPLATE].split("{instruction}")[0])
    assert server.requests[0]["seed"] == 7
    assert set(server.authorizations) == {"Bearer a-key-for-the-agent"}

    assert run(setup, {TEMPLATE: f"{RULE}\n{setup.seed[TEMPLATE]}"}).score == 1


def test_harbors_own_price_is_read_for_a_model_that_it_knows(attempt, server):
    assert attempt(server, model={"name": "gpt-4o"}).usd > 0


def test_a_model_that_is_down_is_an_outage_although_the_verifier_says_zero(attempt):
    with ScriptedServer([Reply(status=500)]) as server:
        rollout = attempt(server)
    assert rollout.score is None
    assert "InternalServerError" in rollout.feedback


def test_an_environment_that_cannot_start_is_an_outage(attempt, server):
    rollout = attempt(server, "no-image")
    assert rollout.score is None
    assert "could not be built" in rollout.feedback


@pytest.mark.parametrize(("failures", "score"), [([], None), (["RewardFileNotFoundError"], 0)])
def test_a_missing_reward_is_an_outage_unless_the_user_calls_it_a_failure(attempt, server, failures, score):
    rollout = attempt(server, "no-reward", failures=failures)
    assert rollout.score == score
    assert "RewardFileNotFoundError" in rollout.feedback
    assert rollout.usd is None


def test_a_reward_stands_after_the_agent_ran_out_of_time(attempt):
    with ScriptedServer([Reply(delay=60)]) as server:
        rollout = attempt(server, "slow")
    assert rollout.score == 1
    assert "AgentTimeoutError" in rollout.feedback


def test_a_task_gets_the_hosts_variables_only_with_consent(project, attempt, server, monkeypatch):
    monkeypatch.setenv("GREETING", "hello")
    task = project / "tasks" / "greedy"
    write_task(task, "kale", test='[ "$GREETING" = hello ] && echo 1 > /logs/verifier/reward.txt')
    (task / "task.toml").write_text('[verifier.env]\nGREETING = "${GREETING}"\n')
    with pytest.raises(InputError, match="allow_host_env"):
        attempt(server, "greedy")
    assert not server.requests
    assert attempt(server, "greedy", allow_host_env=True).score == 1


def test_a_misspelt_name_is_refused_although_another_matches(project, server):
    with pytest.raises(InputError, match="Did you mean 'cedar'"):
        set_up(project, server, train=["apple", "cedarr"])


@pytest.mark.parametrize(
    ("options", "named"), [({"agent": {"max_turnz": 3}}, "max_turnz"), ({"environment": "absent:Box"}, "absent")]
)
def test_what_harbor_cannot_run_is_refused_at_the_start(project, server, options, named):
    with pytest.raises(InputError, match=named):
        set_up(project, server, **options)


def test_splits_may_share_tasks_only_when_asked_to(project, server):
    with pytest.raises(InputError, match="both train and validation"):
        set_up(project, server, "birch")
    setup = set_up(project, server, "birch", test="birch", allow_overlap=True)
    assert setup.overlapping
    assert setup.train == setup.validation == setup.test


def test_a_dataset_is_fetched_from_a_registry(project, server, tmp_path):
    repository = shutil.copytree(project / "tasks", tmp_path / "repository")
    for command in ("init -q", "add .", "-c user.name=T -c user.email=t@example.com commit -qm tasks"):
        subprocess.run(["git", *command.split()], cwd=repository, check=True)
    tasks = [{"name": word, "path": word, "git_url": repository.as_uri()} for word in WORDS[:2]]
    registry = tmp_path / "registry.json"
    registry.write_text(json.dumps([{"name": "plants", "version": "1.0", "description": "", "tasks": tasks}]))
    setup = set_up(project, server, tasks=None, dataset="plants@1.0", registry=str(registry))
    assert setup.train[0].input == "Write the word apple to out.txt."
    with pytest.raises(InputError, match="could not fetch trees"):
        set_up(project, server, tasks=None, dataset="trees@1.0", registry=str(registry))
