"""The config file's patch writers, when they decline, fail, overflow or meet a key."""

import re

import pytest
from projects import SKILLS, curricle, make_project, query
from scripted_server import Reply, ScriptedServer

from curricle import Model, Rollout
from curricle.core.records import Item
from curricle.curriculum.interface import Brief, Example
from curricle.execution.calls import Command
from curricle.llm.tokens import count_tokens
from curricle.project.proposers import CommandPatch, Reflection
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

KEY = "madeup12" * 3
SEED = "Do the task. Mind dates."
CURED = f"Mind {', '.join(SKILLS)}."
TOO_LONG = Reply("This model's maximum context length is 2048 tokens.", status=400)


def run_dir(folder):
    return folder / "runs" / "curricle"


def best(folder):
    return (folder / "harness.best" / "prompt.md").read_text()


def with_model(folder, server, **tables):
    model = {"name": "scripted", "base_url": server.url, "usd_per_million_input": 1e4}
    return make_project(folder, patch={"function": None, "model": model}, budget={"rollouts": 60}, **tables)


def with_command(folder, script, **patch):
    config = make_project(folder, patch={"function": None, "command": "sh edit.sh", **patch}, budget={"rollouts": 60})
    (folder / "edit.sh").write_text(script)
    return config


def reasons(folder):
    return " ".join(data for (data,) in query(run_dir(folder), "SELECT data FROM events WHERE kind = 'verdict'"))


def paid(folder):
    return query(run_dir(folder), "SELECT total(usd) FROM journal")[0][0]


def test_a_function_declines_with_a_reason(tmp_path):
    config = make_project(tmp_path, budget={"rollouts": 40})
    (tmp_path / "patch.py").write_text("def propose(harness, brief): return 'The label is wrong.'")
    assert "The label is wrong." in curricle("run", config)


@pytest.mark.parametrize(
    "script",
    [
        "echo The label is wrong.",
        """echo The label is wrong.; echo '{"usd": 0}'""",
        """echo '{"result": "The label is wrong.", "total_cost_usd": 0}'""",
    ],
)
def test_a_command_declines_with_a_reason(tmp_path, script):
    curricle("run", with_command(tmp_path, script))
    assert '"note": "The label is wrong."' in reasons(tmp_path)


@pytest.mark.parametrize("reply", ["NO EDIT: The label is wrong.", f"The label is wrong.\n```\n{SEED}\n```"])
def test_a_model_declines_with_a_reason(tmp_path, reply):
    with ScriptedServer([reply]) as server:
        assert "The label is wrong." in curricle("run", with_model(tmp_path, server))


def test_a_model_may_reply_with_additions_alone(tmp_path):
    with ScriptedServer([f"```\nFrom Example 1: {CURED}\n```"]) as server:
        curricle("run", with_model(tmp_path, server))
    assert best(tmp_path).splitlines() == [SEED, f"- {CURED}"]


@pytest.mark.parametrize(("name", "is_prose"), [("prompt.md", True), ("tools.py", False), ("tools.json", False)])
def test_rules_to_add_are_asked_for_only_in_prose(name, is_prose):
    brief = Brief(1, "seed", {name: "1"}, [Item("a", "a", "a")], [Rollout(0, "Wrong.")], "")
    with ScriptedServer(["```\n2\n```"]) as server, Database.write(None, "search") as database:
        assert Reflection(server.model(), ["*"], None)(brief, StoredJournal(database)).harness == {name: "2"}
    assert ("From Example 1:" in str(server.requests)) == is_prose


@pytest.mark.parametrize("cut", [Reply("```\nMind pag", finish_reason="length"), Reply("```\nMind pag")])
def test_a_cut_off_reply_is_paid_for_and_never_run(tmp_path, cut):
    def script(request):
        is_first = request["messages"][0] == server.requests[0]["messages"][0] and len(server.requests) <= 3
        return cut if is_first else f"```\n{CURED}\n```"

    with ScriptedServer(script) as server:
        curricle("run", with_model(tmp_path, server))
    assert "cut off" in reasons(tmp_path)
    assert "Mind pag" not in (tmp_path / "calls.log").read_text()
    assert paid(tmp_path) == pytest.approx(len(server.requests))


def test_records_shrink_until_the_server_takes_them(tmp_path):
    def script(request):
        return TOO_LONG if len(request["messages"][0]["content"]) > 2200 else f"```\n{CURED}\n```"

    with ScriptedServer(script) as server:
        config = with_model(tmp_path, server)
        rollout = (tmp_path / "rollout.py").read_text()
        (tmp_path / "rollout.py").write_text(rollout.replace('"score": 0,', '"score": 0, "trace": "step " * 5000,'))
        curricle("run", config)
    assert best(tmp_path) == f"{CURED}\n"
    assert len(server.requests) > 2 and "mishandled" in server.requests[-1]["messages"][0]["content"]


def test_a_server_that_takes_no_records_at_all_stops_the_run(tmp_path):
    with ScriptedServer([TOO_LONG]) as server:
        assert "3 patches in a row failed" in curricle("run", with_model(tmp_path, server), refused=True)


@pytest.mark.parametrize("status", [1, 75])
def test_a_command_that_fails_is_charged_what_it_printed(tmp_path, status):
    script = f"""echo . >> "$CURRICLE_PROJECT/asked"; echo '{{"usd": 2}}'; echo Broken >&2; exit {status}"""
    curricle("run", with_command(tmp_path, script), refused=True)
    assert paid(tmp_path) == 2 * len((tmp_path / "asked").read_text().split())


def test_a_command_that_fails_without_a_price_is_charged_the_usual_one(tmp_path):
    script = """echo . >> "$CURRICLE_PROJECT/asked"
    [ "$(grep -c . "$CURRICLE_PROJECT/asked")" = 2 ] && exit 1; echo '{"usd": 2}'"""
    curricle("run", with_command(tmp_path, script))
    asked = len((tmp_path / "asked").read_text().split())
    assert asked >= 2 and paid(tmp_path) == 2 * asked


def test_a_patch_that_brings_in_a_key_is_neither_run_nor_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    curricle("run", with_command(tmp_path, f"echo {CURED} $MY_API_KEY > prompt.md"))
    assert "holds the key MY_API_KEY" in reasons(tmp_path)
    assert KEY not in (tmp_path / "calls.log").read_text()
    assert KEY.encode() not in (run_dir(tmp_path) / "run.sqlite").read_bytes()


def test_the_seeds_key_stays_on_its_line_and_goes_nowhere_else(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("curricle.core.secrets._given", {})
    monkeypatch.setenv("MY_API_KEY", KEY)
    name = "[secret:MY_API_KEY]"
    with ScriptedServer([f"```\nNever print {name}.\nLog in with {name}. {CURED}\n```"]) as server:
        config = with_model(tmp_path, server)
        (tmp_path / "harness" / "prompt.md").write_text(f"Log in with {KEY}. Mind dates.")
        curricle("run", config)
        monkeypatch.delenv("MY_API_KEY")
        curricle("run", config)
    assert "holds the key MY_API_KEY" in caplog.text
    assert best(tmp_path) == f"Never print {name}.\nLog in with {KEY}. {CURED}"
    assert KEY not in f"{server.requests} {caplog.text}"
    assert KEY.encode() not in (run_dir(tmp_path) / "run.sqlite").read_bytes()


@pytest.mark.parametrize("writer", ["model", "function", "command"])
def test_no_writer_sees_a_key_from_a_task_or_the_seed(tmp_path, writer):
    in_seed, in_task = "sk-" + "inseed12" * 3, "sk-" + "intask12" * 3

    def script(request):
        return f"```\n{request['messages'][0]['content'].split('```')[1].strip()} {CURED}\n```"

    with ScriptedServer(script) as server:
        if writer == "model":
            config = with_model(tmp_path, server)
        elif writer == "command":
            config = with_command(
                tmp_path, f'cat - "$CURRICLE_BRIEF" prompt.md >> "$CURRICLE_PROJECT/seen"; echo {CURED} >> prompt.md'
            )
        else:
            (tmp_path / "patch.py").write_text(
                "def propose(harness, brief):\n    print(harness, brief, file=open('seen', 'a'), flush=True)\n"
                f"    return {{'prompt.md': harness['prompt.md'] + {CURED!r}}}"
            )
            config = make_project(tmp_path, budget={"rollouts": 60})
        (tmp_path / "harness" / "prompt.md").write_text(f"Use {in_seed}. Mind dates.")
        (tmp_path / "train.csv").write_text((tmp_path / "train.csv").read_text().replace("Request", in_task))
        curricle("run", config)
    seen = str(server.requests) if writer == "model" else (tmp_path / "seen").read_text()
    assert "[secret]" in seen and in_seed not in seen and in_task not in seen
    assert best(tmp_path).startswith(f"Use {in_seed}.") and CURED in best(tmp_path)


def wide_brief(parent):
    items = [Item(f"t{n}", {}, f"Request {n}.") for n in range(25)]
    rollouts = [Rollout(float(n >= 20), f"Fault {n}.\n```\n# Example 99", trace="step " * 3000) for n in range(25)]
    return Brief(
        *(1, "seed", parent, items[:20], rollouts[:20], ""),
        pattern="Dates, and paging.",
        failed_attempts=[f"Note {n}. " + "+a changed line\n" * 40 for n in range(4)],
        examples=list(map(Example, items[20:], rollouts[20:])),
    )


def test_a_wide_brief_fits_a_models_prompt_with_its_history_and_no_forged_example():
    with ScriptedServer([f"```\n{CURED}\n```"]) as server, Database.write(None, "search") as database:
        model = Model("scripted", server.url)
        Reflection(model, ["*"], None)(wide_brief({"prompt.md": SEED}), StoredJournal(database))
    prompt = server.requests[0]["messages"][0]["content"]
    assert count_tokens(prompt) <= model.max_prompt_tokens
    assert all(f"Fault {n}." in prompt for n in range(20)) and all(f"Note {n}." in prompt for n in range(4))
    assert "99" not in re.findall(r"^# Example (\d+)", prompt, re.MULTILINE) and prompt.count("```") == 5


def test_a_wide_brief_is_shortened_for_a_command_which_keeps_its_own_hidden_files(tmp_path, caplog):
    script = (
        'cat > "$CURRICLE_PROJECT/seen"; mkdir .agent .rules; echo a | tee .agent/log .claude/new.md .rules/new.md;'
        "mv notes.md .notes.md"
    )
    parent = {".claude/a.md": "A skill.", "notes.md": "Notes."}
    patch = CommandPatch(Command(("sh", "-c", script), tmp_path), ["*", ".rules/*"], None)(wide_brief(parent), None)
    assert sorted(patch.harness) == [".claude/a.md", ".claude/new.md", ".notes.md", ".rules/new.md"]
    assert ".agent/log" in caplog.text
    seen = (tmp_path / "seen").read_text()
    assert count_tokens(seen) < 30_000 and all(f"Fault {n}." in seen for n in range(25))
