"""examples/local_model, against a script that plays all three of the model's parts."""

import csv
import re
import shutil
from pathlib import Path

import projects
from scripted_server import ScriptedServer, judge

EXAMPLE = Path(__file__).parents[2] / "examples" / "local_model"


def test_one_endpoint_is_agent_patch_writer_and_judge(tmp_path):
    with (EXAMPLE / "tasks.csv").open(encoding="utf-8", newline="") as file:
        tasks = {row["input"]: row for row in csv.DictReader(file)}
    parts = set()

    def script(request):
        first, last = request["messages"][0]["content"], request["messages"][-1]["content"]
        if "response_format" in request:
            parts.add("judge")
            return judge(request)
        if task := tasks.get(last):
            parts.add("agent")
            return task["desk"] if task["topic"] in first else "Workshop"
        parts.add("patch writer")
        rules = dict.fromkeys(re.findall(r"Messages about [\w ]+ go to \w+\.", last))
        return f"```\nName the desk. {' '.join(rules)}\n```"

    project = Path(shutil.copytree(EXAMPLE, tmp_path / "project", ignore=shutil.ignore_patterns("runs", "*.best")))
    config = project / "curricle.toml"
    with ScriptedServer(script) as server:
        text = config.read_text(encoding="utf-8").replace("http://localhost:8000/v1", server.url)
        config.write_text(text.replace("[search]\n", '[search]\nembedder = "text"\n'), encoding="utf-8")
        projects.curricle("run", config)
    assert parts == {"agent", "patch writer", "judge"}
    assert "Messages about" in (project / "harness.best" / "prompt.txt").read_text(encoding="utf-8")
