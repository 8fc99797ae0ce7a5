import json
import re
from pathlib import Path

import pytest
from projects import ROLLOUT, SKILLS, curricle, decisions, lines_of, make_project, start

NO_WRITER = {"function": None}
CURED = f"Mind {', '.join(SKILLS)}."


def ask(config):
    return json.loads(curricle("ask", config, "--json"))


def tell(config, *options):
    return json.loads(curricle("tell", config, "--json", *options))


def mend(asked):
    """The edit that the project's own patch function would make."""
    failed = [example["task"]["skill"] for example in asked["brief"]["examples"] if example["score"] < 1]
    with Path(asked["folder"], "prompt.md").open("a") as prompt:
        prompt.write(f"Mind {failed[0]}.\n")


def calls(config):
    return lines_of(config.with_name("calls.log"))


@pytest.fixture
def config(tmp_path):
    return make_project(tmp_path, patch=NO_WRITER)


def finish(config):
    while not (asked := ask(config))["done"]:
        mend(asked)
        tell(config)
    return asked


def test_a_search_at_the_shell_is_the_one_that_run_makes(tmp_path):
    config, other = make_project(tmp_path / "shell", patch=NO_WRITER), make_project(tmp_path / "run")
    done = finish(config)
    curricle("run", other)
    assert decisions(Path(done["run"])) == decisions(other.parent / "runs/curricle")
    assert Path(done["best"], "prompt.md").read_text() == (other.parent / "harness.best/prompt.md").read_text()
    assert done["test"]["gain"]["mean"] == 0.75
    assert ask(config) == done
    assert calls(config) == calls(other)
    assert "Best harness" in curricle("ask", config)


def test_several_proposals_a_step_are_asked_for_one_by_one(tmp_path):
    done = finish(make_project(tmp_path, patch=NO_WRITER, search={"proposals": 2}))
    assert done["test"]["best"]["mean"] == 1


def test_asking_again_is_free_and_keeps_the_edit(config):
    asked, paid = ask(config), calls(config)
    prompt = Path(asked["folder"], "prompt.md")
    mend(asked)
    edited = prompt.read_text()
    assert ask(config) == asked
    assert asked["brief"]["examples"][0]["feedback"] in curricle("ask", config)
    assert (prompt.read_text(), calls(config)) == (edited, paid)
    assert tell(config, "--note", "A reminder.")["accepted"]


def test_a_tell_with_no_brief_open_is_refused(config):
    assert "No brief is open" in curricle("tell", config, refused=True)
    assert not config.with_name("runs").exists()
    mend(ask(config))
    tell(config)
    paid = calls(config)
    assert "No brief is open" in curricle("tell", config, refused=True)
    assert calls(config) == paid


def test_a_brief_that_run_has_answered_is_closed(tmp_path):
    config = make_project(tmp_path)
    mend(ask(config))
    curricle("run", config)
    assert "moved on" in curricle("tell", config, refused=True)


def test_declining_records_the_reason_and_keeps_the_abandoned_edit(config):
    asked = ask(config)
    Path(asked["folder"], "draft.md").write_text("Half an idea.")
    assert not tell(config, "--decline", "The label is wrong.")["accepted"]
    assert "The label is wrong." in curricle("status", "--run", asked["run"])
    folder = Path(ask(config)["folder"])
    assert [path.name for path in folder.iterdir()] == ["prompt.md"]
    assert folder.with_name("previous").joinpath("draft.md").read_text() == "Half an idea."


def test_a_slip_in_the_folder_leaves_the_brief_open(tmp_path):
    config = make_project(tmp_path, patch=NO_WRITER | {"files": ["prompt.md"], "rules": "Be brief."})
    asked = ask(config)
    assert (asked["brief"]["files"], asked["brief"]["rules"]) == (["prompt.md"], "Be brief.")
    folder = Path(asked["folder"])
    folder.rename(tmp_path / "elsewhere")
    assert "is gone" in curricle("tell", config, refused=True)
    assert ask(config) == asked
    mend(asked)
    for name, content, problem in (
        ("notes.md", b"Notes.", "patch.files"),
        ("a.png", b"\0", "not a text file"),
        (".env.example", b"", "'.env.example'"),
    ):
        (folder / name).write_bytes(content)
        assert problem in curricle("tell", config, refused=True)
        (folder / name).unlink()
    assert tell(config)["accepted"]


@pytest.mark.parametrize("command", ["tell", "ask"])
def test_a_tell_that_an_outage_paused_is_finished_by_either_command(tmp_path, command):
    down = 'task):\n    if os.path.exists("down"): raise Outage("503")\n'
    (tmp_path / "rollout.py").write_text("import os\nfrom curricle import Outage\n" + ROLLOUT.replace("task):\n", down))
    config = make_project(tmp_path, patch=NO_WRITER)
    asked = ask(config)
    mend(asked)
    (tmp_path / "down").touch()
    assert "outages" in curricle("tell", config, refused=True)
    (tmp_path / "down").unlink()
    curricle(command, config)
    assert json.loads(curricle("status", "--run", asked["run"], "--json"))["accepted"] == 1


def test_the_skills_project_works_in_processes_of_its_own(tmp_path):
    page = (Path(__file__).parents[2] / "skills/curricle/SKILL.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    agent = "def my_agent(prompt, text):\n    return 'refund' if 'refund' in prompt else 'unknown'\n"
    (tmp_path / "harness").mkdir()
    (tmp_path / "harness/prompt.md").write_text("Route the request.")
    (tmp_path / "rollout.py").write_text(agent + blocks["python"])
    (tmp_path / "curricle.toml").write_text(blocks["toml"] + '[search]\nembedder = "text"')
    (tmp_path / "tasks.csv").write_text("text,label\n" + "".join(f"Order {n} never came,refund\n" for n in range(60)))
    asked = json.loads(start("ask", "--json", cwd=tmp_path).communicate()[0])
    assert {"pattern", "examples", "failed_attempts", "files", "rules"} <= asked["brief"].keys()
    Path(asked["folder"], "prompt.md").write_text("A lost order means a refund.")
    told = json.loads(start("tell", "--note", "Names the label.", "--json", cwd=tmp_path).communicate()[0])
    assert told["accepted"] and {example["score"] for example in told["examples"]} == {1}


def files(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), bool(path.stat().st_mode & 0o100)) for path in paths}


def test_the_winner_is_the_folder_that_was_told_byte_for_byte(config):
    seed = config.with_name("harness")
    (seed / ".claude").mkdir()
    saved = {
        ".claude/a.md": b"A skill.",
        "run.bat": b"a\r\n",
        "fix.sh": b"a\r\n",
        "old.sh": b"50%\r100%\n",
        "off.sh": b"",
    }
    for name, data in (saved | {"tool.ps1": "hi\n".encode("utf-16")}).items():
        (seed / name).write_bytes(data)
        (seed / name).chmod(0o755 if name in ("old.sh", "off.sh") else 0o644)
    folder = Path(ask(config)["folder"])
    assert files(folder) == files(seed)
    (folder / "prompt.md").write_text(CURED)
    (folder / ".claude/a.md").rename(folder / ".claude/b.md")
    (folder / "old.sh").rename(folder / "new.sh")
    (folder / ".mcp.json").write_bytes(b"\xef\xbb\xbf{}\r\n")
    (folder / "fix.sh").write_bytes(b"a\n")
    (folder / "fix.sh").chmod(0o755)
    (folder / "off.sh").chmod(0o644)
    told = files(folder)
    assert tell(config)["accepted"]
    assert files(finish(config)["best"]) == told
    assert not any("//" in line for line in calls(config))


def test_patch_files_judges_only_this_edit(config):
    asked = ask(config)
    mend(asked)
    Path(asked["folder"], "notes.md").write_text("Notes.")
    assert tell(config)["accepted"]
    make_project(config.parent, patch=NO_WRITER | {"files": ["prompt.md"]})
    mend(asked := ask(config))
    Path(asked["folder"], "notes.md").chmod(0o755)
    assert "it changes notes.md" in curricle("tell", config, refused=True)
    Path(asked["folder"], "notes.md").chmod(0o644)
    assert tell(config)["accepted"]


def test_a_hand_edit_joins_while_a_brief_is_open(config):
    Path(ask(config)["folder"], "draft.md").write_text("Half an idea.")
    (edited := config.with_name("edited")).mkdir()
    (edited / "prompt.md").write_text(CURED)
    asked = json.loads(curricle("ask", config, "--from", edited, "--json"))
    assert asked["hand_edit"]["accepted"] and Path(asked["folder"], "draft.md").exists()
    paid = calls(config)
    assert "has that harness already" in curricle("ask", config, "--from", edited)
    assert calls(config) == paid
    tell(config, "--decline", "The hand edit covers it.")
    assert files(finish(config)["best"]) == files(edited)


@pytest.mark.parametrize("start", ["hf_gsm8k_", "sk-3f2b8c1e7a4d4e9bb1c2", "/doc?token=a1b2c3d4"])
def test_ids_that_look_like_keys_are_ids(config, monkeypatch, start):
    monkeypatch.setattr("curricle.core.secrets._in_ids", set())
    for path in config.parent.glob("*.csv"):
        path.write_text(path.read_text().replace(f"\n{path.stem}-", f"\n{start}{path.stem}_sample_000"))
    assert json.loads(curricle("eval", config, "--json"))["unscored"] == []
    mend(asked := ask(config))
    assert asked["brief"]["examples"][0]["id"].startswith(start)
    assert tell(config)["accepted"]


def test_an_id_that_holds_a_known_key_is_refused(config, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "train-12")
    assert "The id '[secret:MY_API_KEY]' holds the value of MY_API_KEY" in curricle("ask", config, refused=True)


def test_ask_shows_no_key_and_the_winner_keeps_the_seeds(config):
    in_seed, in_task = "sk-" + "inseed12" * 3, "sk-" + "intask12" * 3
    config.with_name("harness").joinpath("prompt.md").write_text(f"Use {in_seed}. Mind dates.\n")
    train = config.with_name("train.csv")
    train.write_text(train.read_text().replace("Request", in_task))
    asked = ask(config)
    shown = f"{asked} {curricle('ask', config)} {files(asked['run'])}"
    assert in_seed not in shown and in_task not in shown
    assert Path(finish(config)["best"], "prompt.md").read_text().startswith(f"Use {in_seed}. Mind dates.\nMind")
