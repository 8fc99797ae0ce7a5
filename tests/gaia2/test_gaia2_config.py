import json
import subprocess
import sys
from pathlib import Path

import pytest

from curricle import gaia2
from curricle.agent_benchmarks.tools import Tool, fetched_once
from curricle.core.errors import CurricleError, InputError
from curricle.gaia2._are import download_files

EXAMPLES = Path(__file__).parents[2] / "examples" / "gaia2"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CURRICLE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Run: curricle gaia2 setup"),
        ({"scenario": "data"}, "Did you mean 'scenarios'"),
        ({"model": {"name": "m", "base_uri": "x"}}, "Did you mean 'base_url'"),
        ({"max_calls": 0}, "max_calls is 0"),
        ({"timeout": float("nan")}, "timeout is nan"),
        ({"train": 3, "validation": "v"}, "train is 3"),
        ({"train": "a.json"}, "both train and validation"),
        ({"train": "a", "validation": "b", "split_seed": 1}, "both train and split_seed"),
        ({"scenarios": "data", "dataset": "a/b"}, "both scenarios and dataset"),
        ({"split_sizes": [0, 5, 5]}, "empty"),
    ],
)
def test_bad_options_are_refused_by_name(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        gaia2.setup({"model": "m", **options}, tmp_path)


@pytest.mark.parametrize(("name", "runs"), [("curricula", 6), ("ablations", 9)])
def test_a_dry_run_needs_no_tool_data_or_key(name, runs):
    command = [sys.executable, "-m", "curricle", "experiment", EXAMPLES / f"{name}.toml", "--dry-run", "--json"]
    total = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["total"]
    assert (total["runs"], total["rollouts"], total["test_rollouts"]) == (runs, runs * 1400, (runs + 1) * 3 * 300)
    assert total["usd"] > total["rollouts"] + total["test_rollouts"]


def test_a_download_that_was_cut_short_is_done_again_and_a_whole_one_is_not():
    def cut_short(folder):
        (folder / "half").mkdir(parents=True)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetched_once("a/b", None, cut_short)
    folder = fetched_once("a/b", None, lambda folder: (folder / "whole").mkdir(parents=True))
    assert [path.name for path in fetched_once("a/b", None, cut_short).iterdir()] == ["whole"]
    assert folder != fetched_once("a/b", "another revision", Path.mkdir)


def test_files_that_cannot_be_fetched_are_not_taken_for_empty(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="set `files`"):
        download_files()


def test_a_failed_install_is_reported_and_not_taken_for_done(tmp_path):
    tool = Tool("Tool", "tool", "1.0", pythons=("3.11",), command="gaia2")
    with pytest.raises(CurricleError, match=r"--python PATH|needs uv"):
        tool.install(python=str(tmp_path / "no-python"))
    assert not tool.is_installed


@pytest.mark.parametrize("judge", [{}, {"judge": "j"}])
def test_an_agent_that_judges_its_own_work_is_warned_of(tmp_path, caplog, judge):
    with pytest.raises(InputError, match="gaia2 setup"):
        gaia2.setup({"model": "m", **judge}, tmp_path)
    assert ("judges its own work" in caplog.text) is not bool(judge)
