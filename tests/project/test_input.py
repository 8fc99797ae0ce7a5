"""Bad input gets one message before anything is paid for, and untidy input reads like clean input."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import curricle, make_project

from curricle.core.errors import InputError
from curricle.project.config import Config, TasksTable, read_config, read_settings
from curricle.project.splits import read_splits


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budget": {"rolouts": 5}}, "in [budget], unknown key 'rolouts'. Did you mean 'rollouts'?"),
        ({"serach": {}}, "Did you mean 'search'?"),
        ({"search": {"batchsize": 0}}, "batch_size is 0"),
        ({"search": {"priority": "emma"}}, "Did you mean 'ema'?"),
        ({"search": {"validation": "hajec"}}, "Did you mean 'hajek'?"),
        ({"search": {"noisy": "no"}}, "true or false"),
        ({"search": {"pinned_tasks": ["absent"]}}, "'absent'"),
        ({"budget": {"rollouts": "many"}}, "budget.rollouts is 'many'. Give a whole number."),
        ({"budget": {"rollouts": 4}}, "too small for one candidate"),
        ({"budget": {"rollouts": None}}, "no budget"),
        ({"rollout": {"concurrency": 0}}, "rollout.concurrency is 0"),
        ({"rollout": {"command": "true"}}, "both function and command"),
        ({"rollout": {"function": None, "command": "no-such-program"}}, "'no-such-program'"),
        ({"rollout": {"function": None, "command": "a | b"}}, "without a shell"),
        ({"rollout": {"outages": ["("]}}, "not a regular expression"),
        ({"rollout": {"executor": "os:getcwd"}}, "Return a concurrent.futures.Executor"),
        ({"patch": {"function": "patch.py:propse"}}, "Did you mean 'propose'?"),
        ({"patch": {"files": ["*.txt"]}}, "matches none"),
        ({"patch": {"function": None, "model": {"name": "m", "api_key": "x"}}}, "Did you mean 'api_key_env'?"),
        ({"patch": {"function": None, "model": {"name": "m", "api_key_env": "UNSET_KEY"}}}, "Set UNSET_KEY"),
        ({"patch": {"function": None, "model": {"name": "m", "api_key_env": ["A"]}}}, "environment variable"),
        (
            {
                "patch": {"function": None, "model": {"name": "m", "base_url": "http://127.0.0.1:1"}},
                "budget": {"usd": 9},
            },
            "needs the price of 'm'",
        ),
        ({"tasks": {"test": "absent.csv"}}, "absent.csv"),
        ({"tasks": {"test": "train.csv"}}, "'train-0' ('Request 0 of train') is in both train and test"),
        ({"tasks": {"validation": None}}, "name the train, validation and test files"),
        ({"tasks": {"input_column": "question"}}, "question"),
        ({"top": ""}, "harness is missing"),
        ({"top": 'harness = "absent"'}, "does not exist"),
        ({"top": 'harness = "."'}, "inside the harness"),
        ({"top": 'harness = "harness"\noutput = "harness"'}, "would replace the harness"),
        ({"top": 'harness = "harness"\noutput = "train.csv/best"'}, "Cannot write"),
        ({"top": 'harness = "harness"\nrun_dir = "train.csv/run"'}, "Cannot write"),
    ],
)
def test_a_bad_config_is_refused_before_any_rollout(tmp_path, monkeypatch, changes, message):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert message in curricle("run", make_project(tmp_path, **changes), refused=True)
    assert not (tmp_path / "calls.log").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("validation.csv", b"id,input,skill\n", "validation.csv"),
        ("train.csv", b"id,input,skill\na,x,dates\na,y,units\n", "the id 'a' is also at"),
        ("harness/logo.bin", b"\x01\x00\x02", "logo.bin is not a text file"),
        ("curricle.toml", b"harness = \n", "line 1"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    config = make_project(tmp_path)
    (tmp_path / name).write_bytes(content)
    assert message in curricle("run", config, refused=True)
    assert not (tmp_path / "calls.log").exists()


def test_a_nan_score_stops_the_run_with_one_line_and_no_traceback(tmp_path):
    config = make_project(tmp_path)
    (tmp_path / "rollout.py").write_text("def run(harness, task): return float('nan')")
    end = subprocess.run([sys.executable, "-m", "curricle", "run", config], capture_output=True, text=True)
    assert end.returncode == 2
    assert len(end.stderr.splitlines()) == 1 and "NaN" in end.stderr


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    config = make_project(tmp_path)
    clean = read_config(config)
    untidy = config.read_text().replace("[budget]\nrollouts", "[Budget]\nMax_Rollouts").replace("\n", "\r\n")
    config.write_bytes(untidy.encode("utf-8-sig"))
    assert read_config(config) == clean


def test_one_file_is_split_by_its_column(tmp_path):
    (tmp_path / "all.csv").write_text("id,Split\na,Train\nb,dev\nc,test\nd,train\n")
    splits = read_splits(TasksTable(file="all.csv"), tmp_path)
    assert [[item.id for item in items] for items in splits.values()] == [["a", "d"], ["b"], ["c"]]
    (tmp_path / "all.csv").write_text("id,split\na,train\nc,test\n")
    with pytest.raises(InputError, match=r"validation split of all\.csv is empty"):
        read_splits(TasksTable(file="all.csv"), tmp_path)


def test_a_seeded_split_ignores_row_order_and_keeps_copies_together(tmp_path):
    rows = [f"question {number % 40}" for number in range(60)]

    def split(ordered, seed=0):
        (tmp_path / "all.csv").write_text("input,answer\n" + "".join(f"{row},yes\n" for row in ordered))
        return [
            {item.input for item in items}
            for items in read_splits(TasksTable(file="all.csv", seed=seed), tmp_path).values()
        ]

    assert sum(len(part) for part in split(rows)) == 40
    assert split(rows) == split(rows[::-1]) != split(rows, seed=1)


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text("a'", max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "x"]), inner, max_size=2),
    max_leaves=3,
)


@settings(deadline=None, max_examples=400)
@given(st.data(), VALUES)
def test_any_value_for_any_key_is_taken_or_refused_in_words(tmp_path_factory, data, value):
    from curricle.project import config

    document = {"harness": "h", "tasks": {"file": "f"}, "rollout": {"function": "f"}, "patch": {"function": "f"}}
    keys = {"tasks": config.TasksTable, "rollout": config.RolloutTable, "patch": config.PatchTable}
    keys = {name: list(table.model_fields) for name, table in keys.items()} | {"search": config.SEARCH_KEYS}
    table = data.draw(st.sampled_from(sorted(keys)))
    document.setdefault(table, {})[data.draw(st.sampled_from(keys[table]))] = value
    try:
        parsed = Config.parse(document, "curricle.toml")
        config.check_models(parsed, read_settings(parsed.search, tmp_path_factory.getbasetemp(), "curricle.toml"))
    except InputError as error:
        assert "\n" not in str(error) and "pydantic" not in str(error)


def test_help_imports_nothing_heavy():
    code = "import sys; from curricle.cli.main import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pydantic", "openai", "gepa", "matplotlib", "rich.console", "jinja2"}.intersection(loaded)


def test_every_key_is_documented():
    from curricle.project import config
    from curricle.project.experiment.plan import ExperimentTable

    docs = Path(__file__).parents[2] / "docs"
    text = "".join((docs / f"{page}.md").read_text() for page in ("configuration", "experiments"))
    tables = (config.TasksTable, config.RolloutTable, config.PatchTable, config.BudgetTable, ExperimentTable)
    keys = {*config.SEARCH_KEYS, *(key for table in tables for key in table.model_fields)}
    assert [key for key in sorted(keys) if f"`{key}" not in text and f".{key}`" not in text] == []
