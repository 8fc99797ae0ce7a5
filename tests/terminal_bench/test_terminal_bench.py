import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle import terminal_bench
from curricle.core.errors import InputError
from curricle.terminal_bench._harbor import PLACEHOLDERS, TEMPLATE, check_harness, from_harbor, to_harbor
from curricle.terminal_bench._setup import find_tasks, read_task, split_sizes

EXAMPLES = Path(__file__).parents[2] / "examples" / "terminal_bench"
texts = st.lists(st.sampled_from([*"{}a \n:!$0", "{x}", "{0}", "{instruction.a}", "{instruction!r}"])).map("".join)


def render(text):
    return to_harbor({TEMPLATE: text}).format(instruction="TASK", terminal_state="SCREEN")


def write_task(folder, config=""):
    (folder / "tests").mkdir(parents=True)
    (folder / "task.toml").write_text(config)
    (folder / "instruction.md").write_text("Sort the file.\n")
    (folder / "tests" / "test.sh").write_text("true")
    return folder


@settings(deadline=None)
@given(texts, texts, texts)
def test_braces_reach_the_model_as_they_were_written(before, between, after):
    text = f'{{"a": 1}} {before}{{instruction}}{between}{{terminal_state}}{after}'
    assert render(text) == f'{{"a": 1}} {before}TASK{between}SCREEN{after}'


def test_a_template_in_harbors_own_form_means_the_same():
    template = 'Reply as {{"a": {{"b": 1}}}}.\n{instruction}\n{terminal_state}'
    assert render(template) == render(from_harbor(template)[TEMPLATE]) == 'Reply as {"a": {"b": 1}}.\nTASK\nSCREEN'


def test_a_harness_that_harbor_could_not_use_is_refused():
    whole = " ".join(PLACEHOLDERS)
    assert check_harness({TEMPLATE: whole}) is None
    for placeholder in PLACEHOLDERS:
        assert placeholder in check_harness({TEMPLATE: whole.replace(placeholder, "")})
    assert "notes.md" in check_harness({TEMPLATE: whole, "notes.md": ""})
    assert TEMPLATE in check_harness({"prompt.txt": whole})


def test_a_task_is_known_by_its_content(tmp_path):
    config = '[metadata]\ncategory = "files"\n'
    here, there = (write_task(tmp_path / place / "sort", config) for place in ("here", "there"))
    assert find_tasks(tmp_path / "here") == {"sort": here}
    assert read_task(here) == read_task(there)
    assert (read_task(here).input, read_task(here).category) == ("Sort the file.", "files")
    (there / "tests" / "test.sh").write_text("false")
    assert read_task(here) != read_task(there)
    with pytest.raises(InputError, match="two tasks of one name"):
        find_tasks(tmp_path)


def test_tasks_that_cannot_be_scored_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no task"):
        find_tasks(tmp_path)
    (write_task(tmp_path / "a") / "tests" / "test.sh").unlink()
    with pytest.raises(InputError, match="no tests"):
        read_task(tmp_path / "a")
    with pytest.raises(InputError, match="several steps"):
        read_task(write_task(tmp_path / "b", '[[steps]]\nname = "one"'))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Run: curricle terminal-bench setup"),
        ({"tasks": "here", "dataset": "a@1"}, "Keep one source"),
        ({"agent": {"parser_name": "xml"}}, "JSON parser"),
        ({"enviroment": "docker"}, "Did you mean 'environment'"),
    ],
)
def test_bad_options_are_refused_by_name(tmp_path, monkeypatch, options, message):
    monkeypatch.setenv("CURRICLE_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=message):
        terminal_bench.setup({"model": "m", "train": "a", "validation": "b", **options}, tmp_path)


def test_a_dry_run_matches_patterns_against_the_tasks(tmp_path):
    for name in ("a1", "a2", "b1"):
        write_task(tmp_path / name)
    assert split_sizes({"model": "m", "tasks": ".", "train": "a*", "validation": "b1"}, tmp_path) == [2, 1, 0]


def test_the_shipped_splits_part_89_tasks():
    splits = [
        json.loads((EXAMPLES / "splits" / f"{name}.json").read_text()) for name in ("train", "validation", "test")
    ]
    assert [len(split) for split in splits] == [30, 19, 40]
    assert len(set().union(*splits)) == 89


@pytest.mark.parametrize(("name", "budget", "tests"), [("activesaddler", 490, 3 * 40), ("task_coevolve", 330, 89)])
def test_a_dry_run_needs_no_tool_data_or_key(tmp_path, monkeypatch, name, budget, tests):
    monkeypatch.setenv("CURRICLE_CACHE", str(tmp_path))
    command = [sys.executable, "-m", "curricle", "experiment", EXAMPLES / f"{name}.toml", "--dry-run", "--json"]
    first = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["methods"][0]
    assert (first["budget"], first["test_rollouts"]) == (budget, tests)
