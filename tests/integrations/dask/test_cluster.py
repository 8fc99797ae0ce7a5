"""A real scheduler and real worker processes, on loopback."""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
from collections import Counter
from pathlib import Path

import pytest
from distributed import LocalCluster
from projects import ROLLOUT, decisions, lines_of, make_project, query, start, wait_until

from curricle.project.config import read_config
from curricle.project.project import open_project

EXAMPLE = Path(__file__).parents[3] / "examples" / "cluster"
AGENT = """
import json, sys
request = json.load(sys.stdin)
prompt = open(f"{request['harness_dir']}/{open('lib/name.txt').read()}").read()
print(int(request["task"]["skill"] in prompt))
"""
# The 30th call or so reports its worker and hangs, so the kill always lands on a rollout in flight.
HANGS_ONCE = """
import os, time
plain_run = run

def run(harness, task):
    result = plain_run(harness, task)
    if len(open("calls.log").readlines()) >= 30:
        try:
            os.symlink(str(os.getppid()), "victim")
        except FileExistsError:
            return result
        time.sleep(600)
    return result
"""


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as running:
        yield running


def finish(process):
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0, err
    return out


def on(cluster, **more):
    return {"dask": cluster.scheduler_address, "concurrency": None, **more}


def test_a_killed_worker_loses_nothing_and_changes_no_decision(cluster, tmp_path):
    serial, spread = tmp_path / "serial", tmp_path / "spread"
    finish(start("run", make_project(serial, search={"round_size": 2})))
    config = make_project(spread, rollout=on(cluster))
    (spread / "rollout.py").write_text(ROLLOUT + HANGS_ONCE)

    process = start("run", config)
    wait_until((spread / "victim").is_symlink, 300)
    worker = int(os.readlink(spread / "victim"))
    assert worker in [nanny.pid for nanny in cluster.workers.values()]
    os.kill(worker, signal.SIGKILL)
    finish(process)

    runs = [folder / "runs" / "curricle" for folder in (serial, spread)]
    assert json.loads(query(runs[1], "SELECT value FROM meta WHERE key = 'settings'")[0][0])["round_size"] == 2
    assert decisions(runs[1]) == decisions(runs[0])
    recorded = [query(run, "SELECT slot, score FROM rollouts ORDER BY slot") for run in runs]
    assert recorded[1] == recorded[0]
    needed, made = (Counter(lines_of(folder / "calls.log")) for folder in (serial, spread))
    assert not needed - made
    assert (made - needed).total() == 1  # The rollout that was in flight, which nothing had recorded.

    # Back on one machine, the finished run keeps its round size and costs nothing.
    finish(start("run", make_project(spread)))
    assert Counter(lines_of(spread / "calls.log")) == made


def test_workers_get_the_harness_and_the_rollouts_files(cluster, tmp_path):
    rollout = on(cluster, function=None, command=["python", "-S", "agent.py"], ship=["lib/*"])
    config = make_project(tmp_path, rollout=rollout)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "name.txt").write_text("prompt.md")
    (tmp_path / "agent.py").write_text(AGENT)
    with open_project(read_config(config), tmp_path, 0.0) as project:
        shutil.rmtree(tmp_path)  # As on a machine that shares no disk with us.
        setup = project.setup
        results = [one for done in setup.runner({"prompt.md": "units"}, setup.train, "train") for one in done.values()]
    assert sorted(one.score for one in results) == [0] * 18 + [1] * 6


def test_the_example_runs_on_a_cluster_of_its_own(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "cluster", ignore=shutil.ignore_patterns("runs", "*.best"))
    assert re.search(r"best +100.0%", finish(start("run", tmp_path / "cluster")))


def test_an_absent_scheduler_pauses_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "1s")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        process = start("run", make_project(tmp_path, rollout={"dask": f"tcp://127.0.0.1:{unused.getsockname()[1]}"}))
        message = process.communicate()[1]
    assert process.returncode == 75
    assert message.startswith("Paused: No Dask scheduler answers") and "Traceback" not in message


def test_a_result_that_cannot_be_fetched_is_an_outage(cluster, tmp_path, monkeypatch):
    gather, refused = cluster.scheduler.handlers["gather"], []

    async def refuse_once(keys, serializers=None):
        if not refused:
            refused.extend(keys)
            raise OSError("The connection was reset.")
        return await gather(keys, serializers)

    monkeypatch.setitem(cluster.scheduler.handlers, "gather", refuse_once)
    process = start("run", make_project(tmp_path, rollout=on(cluster)))
    out, err = process.communicate(timeout=120)
    assert refused
    assert process.returncode == 0 and "Traceback" not in err, err
    assert re.search(r"best +100.0%", out)


def hang_a_rollout(cluster, folder):
    (folder / "rollout.py").write_text(ROLLOUT + HANGS_ONCE)
    return (folder / "victim").is_symlink


def hang_a_fetch(cluster, folder):
    gather, asked = cluster.scheduler.handlers["gather"], []

    async def stall(keys, serializers=None):
        asked.extend(keys)
        if len(asked) >= 30:
            await asyncio.sleep(600)
        return await gather(keys, serializers)

    cluster.scheduler.handlers["gather"] = stall
    return lambda: len(asked) >= 30


@pytest.mark.parametrize("hang", [hang_a_rollout, hang_a_fetch])
def test_losing_the_scheduler_pauses_the_run_and_one_machine_finishes_it(hang, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "5s")
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as doomed:
        config = make_project(tmp_path, rollout=on(doomed))
        hung = hang(doomed, tmp_path)
        process = start("run", config)
        wait_until(hung, 300)
    message = process.communicate(timeout=90)[1]
    assert process.returncode == 75, message
    assert "Traceback" not in message, message
    assert "Resuming" in finish(start("run", make_project(tmp_path)))
    assert (
        query(
            tmp_path / "runs" / "curricle", "SELECT 1 FROM rollouts WHERE score = 0 AND feedback NOT LIKE 'The agent%'"
        )
        == []
    )
