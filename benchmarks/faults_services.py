"""The campaign's faults in what `curricle run` calls: the evaluator and the model's endpoint."""

import json
import re
import sys
import threading

import projects
import skills
from scripted_server import Reply, ScriptedServer, judge

BUDGET = 120

UNRULY = """
import json, os, random, subprocess, sys, time

request = json.load(sys.stdin)
prompt, task = request["harness"]["prompt.md"], request["task"]
fault = random.Random(f"{sys.argv[1]}{prompt}{task['id']}").choice(
    ["hang", "garbage", "garbage", "chatter", "chatter", "child", "child"] + ["none"] * 13
)
pids = [os.getpid()]
if fault in ("hang", "child"):
    pids.append(subprocess.Popen(["sleep", "600"]).pid)
with open("faults.log", "a") as log:
    log.write(json.dumps([fault, pids]) + "\\n")
if fault == "hang":
    time.sleep(600)
if fault in ("garbage", "chatter"):
    sys.stdout.buffer.write(b"\\xff\\x1b[2J{" + random.Random(0).randbytes(50_000) + b"\\n")
if fault != "garbage":
    passed = task["skill"] in prompt
    print(json.dumps({"score": passed, "feedback": "Passed." if passed else f"The agent mishandled {task['skill']}."}))
"""

CALLING = """
import json, urllib.request

def run(harness, task):
    body = json.dumps({"model": "agent", "messages": []}).encode()
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open("URL/chat/completions", body).read()
    passed = task["skill"] in harness["prompt.md"]
    return {"score": passed, "feedback": "Passed." if passed else f"The agent mishandled {task['skill']}."}
"""


def finish(config):
    """Run a project, and then again. Returns a way to count its rollouts."""
    run = config.parent / "runs" / "curricle"
    projects.curricle("run", config)
    record = skills.rows(run, "SELECT * FROM rollouts")
    projects.curricle("run", config)
    assert skills.rows(run, "SELECT * FROM rollouts") == record, "a finished run was paid for again"
    assert skills.recorded(run) <= BUDGET, "budget passed"
    return lambda where: skills.rows(run, f"SELECT count(*) FROM rollouts WHERE {where}")[0][0]


def unruly_evaluator(folder, chance):
    (folder / "agent.py").write_text(UNRULY)
    command = [sys.executable, "-S", "agent.py", str(chance.random())]
    rollout = {"function": None, "command": command, "timeout": 3, "concurrency": 6}
    count = finish(projects.make_project(folder, rollout=rollout, budget={"rollouts": BUDGET}, tasks={"test": None}))
    log = [json.loads(line) for line in projects.lines_of(folder / "faults.log")]
    faults = {name: sum(fault == name for fault, _ in log) for name in ("hang", "garbage", "chatter", "child")}
    projects.wait_until(lambda: not any(projects.is_running(pid) for _, pids in log for pid in pids), 20)
    # It takes a probe to tell a crash from an outage, and the last batch of a spent budget cannot pay for one.
    unprobed = f"({len(log) == BUDGET} AND id > (SELECT max(id) FROM rollouts WHERE score IS NOT NULL))"
    assert count(f"score IS NULL AND NOT {unprobed}") == 0 and count("true") == len(log), "a rollout was lost"
    failed = f"(score = 0 OR {unprobed})"
    assert count(f"{failed} AND feedback LIKE '%timed out%'") == faults["hang"], "a hang was not a failure"
    assert count(f"{failed} AND feedback LIKE '%no JSON%'") == faults["garbage"], "garbage was not a failure"
    return {**faults, "rollouts": len(log)}


def flaky_endpoint(folder, chance):
    """One endpoint serves the agent, the reflection and the judge."""
    failures = [Reply(status=429), Reply(status=500), Reply(status=503), Reply(hang_up=True)]
    failed, mutex = [], threading.Lock()

    def answer(request):
        with mutex:
            if chance.random() < 0.3:
                failed.append(request["model"])
                return chance.choice(failures)
        if request["model"] == "reflection":
            prompt = request["messages"][-1]["content"]
            current = re.search(r"```\n(.*?)```", prompt, re.DOTALL)[1]
            return f"```\n{current.strip()} Mind {re.search(r'mishandled ([a-z]+)', prompt)[1]}.\n```"
        return judge(request) if request["model"] == "judge" else "ok"

    with ScriptedServer(answer) as server:
        (folder / "rollout.py").write_text(CALLING.replace("URL", server.url))
        model = {"base_url": server.url, "api_key_env": "SCRIPTED_API_KEY"}
        tables = {
            "patch": {"function": None, "model": {"name": "reflection", **model}},
            "search": {"judge": {"name": "judge", **model}, "outage_retries": 10},
            "budget": {"rollouts": BUDGET},
        }
        count = finish(projects.make_project(folder, **tables))
    assert count("true") == sum(request["model"] == "agent" for request in server.requests), "a rollout was lost"
    assert count("score IS NULL") == failed.count("agent"), "an outage was scored"
    assert count("score = 0 AND feedback NOT LIKE 'The agent mishandled%'") == 0, "an outage became a failure"
    assert (folder / "harness.best" / "prompt.md").read_text().count("Mind") > 1, "nothing improved"
    return {"calls": len(server.requests), "failed calls": len(failed)}
