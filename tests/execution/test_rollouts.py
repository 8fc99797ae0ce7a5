import json
import sys
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle import Rollout
from curricle.core.errors import InputError
from curricle.core.records import Item, texts
from curricle.execution.answers import Unfinished
from curricle.execution.calls import Command, Function
from curricle.execution.cluster import Shipped
from curricle.execution.folders import read_harness, scratch_copy, unwritable
from curricle.execution.process import interrupt_all
from curricle.execution.rollouts import UserRollout

HARNESS = {
    "prompt.md": "Be brief.\n",
    "tools/run.sh": "#!/bin/sh\necho 0.25\n",
    "tools/run.sh//mode": '{"executable": true}',
}
ITEM = Item("t1", {"question": "$(touch pwned); {harness}"})


@pytest.fixture(autouse=True)
def no_workers_left():
    yield
    interrupt_all()


def function(folder, body, timeout=60, head="def run(harness, task):", **blame):
    (folder / "rollout.py").write_text(f"import os, time, curricle\n{head}\n{textwrap.indent(body, '    ')}\n")
    return UserRollout(Function("rollout.py:run", ("harness", "task"), folder, timeout), **blame)


def command(folder, script, timeout=60, **blame):
    return UserRollout(Command(("sh", "-c", script), folder, timeout), **blame)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return True", Rollout(1.0)),
        ("print('noise'); return 0.5", Rollout(0.5)),
        ("return curricle.Rollout(0, harness['prompt.md'], usd=2)", Rollout(0.0, "Be brief.\n", usd=2)),
        ("return {'score': 1, 'answer': 4}", Rollout(1.0, output={"answer": 4})),
        ("return {'score': 0, 'tags': ['time zone', ' time zone', 'DST']}", Rollout(0.0, tags=("time zone", "DST"))),
        ("return curricle.Rollout(0, tags={'b', 'a'})", Rollout(0.0, tags=("a", "b"))),
        ("import decimal; return {'score': decimal.Decimal('0.5'), 'trace': [1]}", Rollout(0.5, trace=[1])),
    ],
)
def test_a_function_may_answer_in_several_ways(tmp_path, body, expected):
    assert function(tmp_path, body)(HARNESS, ITEM) == expected


@pytest.mark.parametrize("tags", ["'time zone'", "[3]", "['']", "{'cause': 'x'}"])
def test_tags_that_are_not_a_list_of_names_are_refused(tmp_path, tags):
    with pytest.raises(InputError, match=r"'t1' has the tags .* Give a list of names"):
        function(tmp_path, f"return {{'score': 0, 'tags': {tags}}}")(HARNESS, ITEM)


def test_an_async_function_is_awaited(tmp_path):
    assert function(tmp_path, "return 1", head="async def run(harness, task):")(HARNESS, ITEM).score == 1


@pytest.mark.parametrize(
    ("body", "score", "feedback"),
    [
        ("return task['missing']", 0, "KeyError: 'missing' (rollout.py, line 3)"),
        ("os._exit(9)", 0, "status 9"),
        ("os.kill(os.getpid(), 9)", 0, "SIGKILL"),
        ("raise ConnectionResetError('peer')", None, "peer"),
        ("raise curricle.Outage('quota')", None, "quota"),
        ("pass", None, "no score"),
    ],
)
def test_a_functions_errors_are_failures_or_outages(tmp_path, body, score, feedback):
    rollout = function(tmp_path, body)(HARNESS, ITEM)
    assert rollout.score == score
    assert feedback in rollout.feedback


def test_a_function_that_hangs_fails_and_the_next_call_works(tmp_path):
    run = function(tmp_path, "time.sleep(600 * len(harness)); return 1", timeout=1)
    assert run(HARNESS, ITEM) == Unfinished(0, "Timed out after 1 s.")
    assert run({}, ITEM).score == 1


def test_a_rollout_killed_once_from_outside_is_not_a_failure(tmp_path):
    assert command(tmp_path, "test -f once || { touch once; kill -9 $$; }; echo 1")(HARNESS, ITEM).score == 1


def test_a_function_is_imported_once(tmp_path):
    run = function(tmp_path, "return {'score': 1, 'output': os.getpid()}")
    assert run(HARNESS, ITEM).output == run(HARNESS, ITEM).output


@pytest.mark.parametrize(
    ("source", "reference", "message"),
    [
        ("def run(harness, task): ...", "rollout.py:rum", "Did you mean 'run'"),
        ("def run(task): ...", "rollout:run", r"must take these arguments: \(harness, task\)"),
        ("import absent_package", "rollout.py:run", "No module named 'absent_package'"),
        ("def run(:", "rollout.py:run", "SyntaxError"),
        ("", "other.py:run", "does not exist"),
        ("", "rollout.py", "file.py:function"),
    ],
)
def test_a_function_that_cannot_work_is_found_before_any_call(tmp_path, source, reference, message):
    (tmp_path / "rollout.py").write_text(source)
    with pytest.raises(InputError, match=message):
        Function(reference, ("harness", "task"), tmp_path).check()


def test_a_command_gets_the_task_as_data_and_a_private_copy_of_the_harness(tmp_path):
    rollout = command(tmp_path, 'cat > request.json; "$CURRICLE_HARNESS/tools/run.sh"')(HARNESS, ITEM)
    request = json.loads((tmp_path / "request.json").read_text())
    assert rollout.score == 0.25
    assert (request["id"], request["task"], request["harness"]) == ("t1", ITEM.data, texts(HARNESS))
    assert [path.name for path in tmp_path.iterdir()] == ["request.json"]


@pytest.mark.parametrize(
    ("script", "score", "feedback"),
    [
        ("""echo log; printf '{\\n "score": 1,\\n "feedback": "fine"\\n}\\n{"log": 2}\\nbye'""", 1, "fine"),
        ("echo hello", 0, "printed no JSON"),
        ("echo broke >&2; exit 1", 0, "broke"),
        ("sleep 600", 0, "Timed out"),
        ("exit 75", None, "75"),
        ("echo 'openai.RateLimitError: slow down' >&2; exit 1", None, "slow down"),
        ("echo 'ConnectionRefusedError: [Errno 111]' >&2; exit 1", None, "111"),
        ("""echo '{"score": null, "feedback": "judge down"}'""", None, "judge down"),
    ],
)
def test_a_commands_endings(tmp_path, script, score, feedback):
    rollout = command(tmp_path, script, timeout=1 if "sleep" in script else 60)(HARNESS, ITEM)
    assert rollout.score == score
    assert feedback in rollout.feedback


def test_users_say_which_errors_are_outages(tmp_path):
    blame = {"outages": ("Timed out", "status 7\\."), "failures": ("my own port",)}
    assert command(tmp_path, "sleep 600", timeout=0.1, **blame)(HARNESS, ITEM).score is None
    assert command(tmp_path, "exit 7", **blame)(HARNESS, ITEM).score is None
    assert function(tmp_path, "raise ConnectionError('my own port')", **blame)(HARNESS, ITEM).score == 0


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("NaN", "score NaN"),
        ('{"score": "high"}', "'high'"),
        ('{"reward": 1}', "reward"),
        ('{"score":1,"usd":-1}', "usd"),
    ],
)
def test_an_unusable_score_names_the_task(tmp_path, output, message):
    with pytest.raises(InputError, match=f"'t1'.*{message}"):
        command(tmp_path, f"echo '{output}'")(HARNESS, ITEM)


def test_a_shipped_rollout_runs_where_the_project_is_absent_or_stale(tmp_path):
    (tmp_path / "helper.py").write_text("print(0.75)")
    rollout = UserRollout(Command((sys.executable, "helper.py"), tmp_path))
    shipped = Shipped.pack(rollout, ["helper.py"])
    (tmp_path / "helper.py").write_text("print(0)")
    assert shipped(HARNESS, ITEM).score == 0.75


@settings(deadline=None, max_examples=150)
@given(st.dictionaries(st.text("ab./\\ ~", max_size=5), st.text("é \n#", max_size=5), max_size=3))
def test_a_harness_is_refused_or_comes_back_from_its_folder_unchanged(harness):
    if unwritable(harness) is None:
        with scratch_copy(harness) as folder:
            assert read_harness(folder) == harness
            assert list(folder.parent.iterdir()) == [folder]
