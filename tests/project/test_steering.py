import json
import re
import signal
from pathlib import Path

import pytest
from projects import PATCH, ROLLOUT, SKILLS, curricle, lines_of, make_project, start, wait_until

import curricle as library

NO_WRITER = {"function": None}
CURED = f"Mind {', '.join(SKILLS)}."


def command(*words):
    return json.loads(curricle(*words, "--json"))


def patch(config, write=None, note=""):
    """Answers the next brief, by default with its cure. Gives the verdict."""
    asked = command("ask", config)
    prompt, skill = Path(asked["folder"], "prompt.md"), asked["brief"]["examples"][0]["task"]["skill"]
    prompt.write_text((write or "{old}Mind {skill}.\n").format(old=prompt.read_text(), skill=skill))
    return command("tell", config, "--note", note)


def run_of(config):
    return config.with_name("runs") / "curricle"


def status(config):
    return command("status", "--run", run_of(config))


def listed(config):
    return {one["id"]: one for one in command("candidates", "--run", run_of(config))["candidates"]}


def calls(config):
    return lines_of(config.with_name("calls.log"))


@pytest.fixture
def config(tmp_path):
    return make_project(tmp_path, patch=NO_WRITER, budget={"rollouts": 400})


@pytest.mark.parametrize("with_open_brief", [False, True])
def test_finish_hands_back_the_best_so_far_and_a_higher_budget_carries_on(config, with_open_brief, caplog):
    patch(config), patch(config)
    if with_open_brief:
        Path(command("ask", config)["folder"], "prompt.md").write_text("Never told.")
    done = command("finish", config)
    assert (done["done"], done["seed_won"], done["test"]["gain"]["mean"]) == (True, False, 0.5)
    assert done["rollouts"] < 200 and status(config)["state"] == "finished"
    assert ("never told" in caplog.text) == with_open_brief
    paid = calls(config)
    assert command("finish", config) == command("ask", config) == done
    assert "No brief is open" in curricle("tell", config, refused=True)
    assert calls(config) == paid
    make_project(config.parent, patch=NO_WRITER, budget={"rollouts": 500})
    assert patch(config)["accepted"]
    assert command("finish", config)["test"]["best"]["mean"] == 1


def test_finish_holds_after_an_edit_that_the_search_has_not_taken_up(config):
    patch(config)
    curricle("exclude", "train-1", "--run", run_of(config))
    command("finish", config)
    assert command("ask", config)["done"]


def test_after_ctrl_c_run_names_finish_and_finish_works(tmp_path):
    slow = (
        "brief):\n    if len(harness['prompt.md'].splitlines()) > 2: open('stuck', 'w'), __import__('time').sleep(60)\n"
    )
    (tmp_path / "patch.py").write_text(PATCH.replace("brief):\n", slow))
    config = make_project(tmp_path)
    process = start("run", config)
    wait_until((tmp_path / "stuck").exists)
    process.send_signal(signal.SIGINT)
    assert "curricle finish" in process.communicate()[1]
    assert status(config)["state"] == "interrupted"
    assert command("finish", config)["test"]["gain"]["mean"] == 0.5


@pytest.mark.parametrize("words", [["finish"], ["keep", "seed"], ["drop", "c-1"], ["pin", "train-1"], ["failures"]])
def test_steering_starts_no_run(config, words):
    assert "curricle ask" in curricle(*words, config, refused=True)
    assert not calls(config) and not run_of(config).exists()


def test_any_candidate_is_listed_shown_and_exported_for_nothing(config, tmp_path):
    good, bad = patch(config, note="A cure."), patch(config, "Forget it all.\n")
    paid, run, found = calls(config), run_of(config), listed(config)
    assert [(one["verdict"], one["parent"], one["is_best"]) for one in found.values()] == [
        ("seed", None, False),
        ("accepted", "seed", True),
        ("rejected", good["candidate"], False),
    ]
    assert found[good["candidate"]]["better"] >= 3 and found[good["candidate"]]["worse"] == 0
    assert "A cure." in curricle("candidates", "--run", run)
    assert "+Forget it all." in curricle("candidates", bad["candidate"][2:8], "--run", run)
    assert command("export", "harness", "--run", run, "--output", tmp_path / "best")["candidate"] == good["candidate"]
    curricle("export", "harness", bad["candidate"], "--run", run, "--output", tmp_path / "new/bad")
    assert (tmp_path / "new/bad/prompt.md").read_text() == "Forget it all.\n"
    assert "exists already" in curricle("export", "harness", "--run", run, "--output", tmp_path / "new", refused=True)
    assert "no candidate" in curricle("export", "harness", "x", "--run", run, "--output", tmp_path / "x", refused=True)
    assert "2 candidates" in curricle("candidates", "c-", "--run", run, refused=True)
    assert calls(config) == paid


def test_an_exported_harness_keeps_bytes_and_modes_and_names_a_missing_key(config, tmp_path, caplog):
    script, key = config.with_name("harness") / "go.sh", "sk-" + "inseed12" * 3
    script.write_bytes(b"\xef\xbb\xbfa\r\n")
    script.chmod(0o755)
    script.with_name("key.md").write_text(f"Use {key}.")
    patch(config)
    curricle("export", "harness", "--run", run_of(config), "--output", tmp_path / "out")
    assert (tmp_path / "out/go.sh").read_bytes() == script.read_bytes()
    assert (tmp_path / "out/go.sh").stat().st_mode & 0o100
    assert key not in (tmp_path / "out/key.md").read_text() and "in: key.md" in caplog.text


def test_a_dropped_patch_and_its_heirs_are_neither_built_on_nor_returned(config):
    first, second = patch(config, "{old}Mind {skill}. Be rude.\n"), patch(config)
    command("ask", config)
    paid = calls(config)
    dropped = command("drop", first["candidate"], config, "--reason", "It is rude.")
    assert (dropped["affected"], dropped["best"]) == ([first["candidate"], second["candidate"]], "seed")
    assert calls(config) == paid
    assert {one["status"] for one in status(config)["patterns"]} == {"active"}
    assert "moved on" in curricle("tell", config, refused=True)
    assert "Keep that one first" in curricle("keep", second["candidate"], config, refused=True)
    assert [(one["verdict"], one["decided_by"]) for one in listed(config).values()][1:] == [("dropped", "person")] * 2
    brief = command("ask", config)["brief"]
    assert brief["parent"] == "seed" and "It is rude." in brief["kept_patches"][0]
    assert patch(config)["accepted"]
    done = command("finish", config)
    assert not done["seed_won"] and "rude" not in Path(done["best"], "prompt.md").read_text()
    assert done["accepted"] == status(config)["accepted"] == 1
    curricle("report", "--run", run_of(config), "--output", page := config.with_name("page.html"))
    assert "dropped by hand (It is rude.)" in page.read_text()


def test_the_winner_can_be_dropped_after_the_end(config):
    good, bad = patch(config), patch(config)
    command("finish", config)
    command("drop", bad["candidate"], config)
    assert command("finish", config)["test"]["gain"]["mean"] == 0.25
    assert status(config)["best"] == good["candidate"]


def test_a_rejected_patch_can_be_built_on_but_does_not_win_for_that(config):
    _, bad = patch(config), patch(config, "Start again.\n")
    assert not bad["accepted"]
    kept = command("keep", bad["candidate"], config, "--reason", "A clean slate.")
    assert kept["builds_on"] == bad["candidate"] != kept["best"]
    assert re.search(r"broke [1-9]", kept["reason"])
    assert listed(config)[bad["candidate"]]["decided_by"] == "person"
    for _ in range(2):
        assert command("ask", config)["brief"]["parent"] == bad["candidate"]
        command("tell", config, "--decline", "Not yet.")
    assert command("finish", config)["test"]["gain"]["mean"] == 0.25


def test_a_patch_on_one_that_was_kept_by_hand_can_win(config):
    command("keep", patch(config, "{old}Be tidy.\n")["candidate"], config)
    assert patch(config, "{old}" + CURED)["accepted"]
    assert "Be tidy." in Path(command("finish", config)["best"], "prompt.md").read_text()


def test_a_scenario_pinned_in_mid_run_blocks_a_patch_until_it_is_let_go(tmp_path):
    brittle = 'task):\n    if task["id"] == "train-0" and "!" in harness["prompt.md"]: return {"score": 0}\n'
    (tmp_path / "rollout.py").write_text(ROLLOUT.replace("task):\n", brittle))
    config = make_project(tmp_path, patch=NO_WRITER, budget={"rollouts": 400})
    command("ask", config)
    assert "no training scenario" in curricle("pin", "validation-0", config, refused=True)
    command("pin", "train-0", config)
    assert "broke the pinned scenario 'train-0'" in patch(config, "{old}Mind {skill}!\n")["reason"]
    command("pin", "train-0", config, "--undo")
    assert patch(config, CURED + "!")["accepted"]


def test_all_of_a_patterns_failures_are_free_and_then_test_no_patch(tmp_path):
    rows = "".join(f"train-{n},Request {n},{SKILLS[n % 2]}\n" for n in range(200))
    (tmp_path / "train.csv").write_text("id,input,skill\n" + rows)
    (tmp_path / "validation.csv").write_text("id,input,skill\n" + "".join(f"v{n},Task {n},dates\n" for n in range(12)))
    config = make_project(tmp_path, patch=NO_WRITER, budget={"rollouts": 600})
    asked, paid = command("ask", config), calls(config)
    failures = command("failures", config)["failures"]
    failed = {task for task, _ in map(json.loads, paid) if task.startswith("train") and int(task[6:]) % 2}
    assert {one["id"] for one in failures} == failed and len(failed) > 20
    assert all(one["still_failing"] for one in failures)
    assert failures[-1]["input"] in curricle("failures", config, "--pattern", asked["brief"]["pattern_id"])
    assert "names no single pattern" in curricle("failures", config, "--pattern", "nothing", refused=True)
    assert (command("ask", config), calls(config)) == (asked, paid)
    assert "not shown" not in patch(config)["reason"]


def test_status_says_what_the_search_is_waiting_for_and_counts_only_patches(config):
    left = command("ask", config)["briefs_left"]
    assert f"about {left} more briefs" in curricle("ask", config)
    assert "Waiting. A brief is open, and the search is waiting for an edit" in curricle(
        "status", "--run", run_of(config)
    )
    command("tell", config, "--decline", "No idea.")
    assert (status(config)["state"], status(config)["patches"]) == ("waiting", 0)
    patch(config)
    done = command("finish", config)
    assert (done["patches"], done["declined"], status(config)["patches"]) == (1, 1, 1)


def test_what_status_calls_validation_was_measured(config):
    patch(config), patch(config)
    for finished in (False, True):
        found, rows = status(config), curricle("export", "rollouts", "--run", run_of(config)).splitlines()
        ran = [
            row for row in map(json.loads, rows) if (row["split"], row["candidate"]) == ("validation", found["best"])
        ]
        assert found["estimate"]["gain"]["mean"] > 0
        if measured := found["validation"]["best"]:
            assert any(abs(measured["mean"] * n - round(measured["mean"] * n)) < 1e-9 for n in range(1, len(ran) + 1))
        assert measured or not finished
        command("finish", config)


def test_python_steers_in_the_same_ways_and_the_record_outlives_it(tmp_path):
    tasks = [{"id": n, "skill": SKILLS[n % 4]} for n in range(80)]

    def evaluate(harness, batch):
        return [library.Rollout(float(one["skill"] in harness["prompt"]), f"Needs {one['skill']}.") for one in batch]

    def opened():
        options = {"max_rollouts": 400, "run_dir": tmp_path, "settings": library.Settings(embedder="text")}
        return library.Curriculum({"prompt": "dates"}, tasks[:50], tasks[50:], evaluate, **options)

    with opened() as curriculum:
        curriculum.ask()
        assert curriculum.briefs_left > 3 and len(curriculum.failures()) >= 3
        curriculum.pin(0)
        broken = curriculum.tell({"prompt": "paging units quoting"})
        assert "pinned" in broken.reason
        curriculum.ask()
        curriculum.keep(broken.candidate)
        with pytest.raises(ValueError, match="No brief"):
            curriculum.tell(None)
    with opened() as curriculum:
        assert curriculum.ask().parent_id == broken.candidate
        cured = curriculum.tell({"prompt": CURED})
        assert curriculum.harness() == curriculum.harness(cured.candidate) == {"prompt": CURED}
        curriculum.drop(cured.candidate)
        assert [one.verdict for one in curriculum.candidates()] == ["seed", "accepted", "dropped"]
        assert curriculum.finish().best_id == broken.candidate
    with opened() as curriculum:
        assert curriculum.ask() is None
