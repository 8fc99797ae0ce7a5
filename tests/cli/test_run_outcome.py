"""What `curricle run` says of its winner, and a harness that a person enters."""

import re

import pytest
from projects import ROLLOUT, SKILLS, curricle, lines_of, make_project
from typer.testing import CliRunner

from curricle.cli.main import build_app

SEED_WON = "No candidate was shown to be better than the seed"
WORSE = "The test shows the winner to be worse than the seed."
USELESS = "def propose(harness, brief): return {'prompt.md': harness['prompt.md'] + 'Try harder.'}"
SMALL = {"rollouts": 80}


def requiring_gain(config):
    result = CliRunner().invoke(build_app(), ["run", str(config), "--require-gain"], catch_exceptions=False)
    return result.exit_code, result.stdout


def winner(project):
    return (project / "harness.best" / "prompt.md").read_text()


def by_hand(project, text):
    (project / "mine").mkdir()
    (project / "mine" / "prompt.md").write_text(text)
    return project / "mine"


def test_a_shown_gain_is_met_and_progress_calls_it_an_estimate(tmp_path, monkeypatch):
    monkeypatch.setattr("curricle.cli.progress._QUIET_SECONDS", 0)
    status, out = requiring_gain(make_project(tmp_path))
    assert status == 0 and not any(line in out for line in (SEED_WON, WORSE, "is not met"))
    gains = re.findall(r"\d+/150 rollouts; estimated gain (\S+) points \[(\S+), (\S+)\]", out)
    assert gains and all(float(low) < float(mean) < float(high) and float(mean) > 0 for mean, low, high in gains)


def test_a_run_with_too_few_items_to_hold_back_says_so(tmp_path):
    for split in ("train", "validation"):
        rows = "".join(f"{split}-{n},Request {n} of {split},{SKILLS[n % 4]}\n" for n in range(6))
        (tmp_path / f"{split}.csv").write_text("id,input,skill\n" + rows)
    assert "too few items to hold any back" in curricle("run", make_project(tmp_path, budget=SMALL))


def test_a_seed_that_wins_is_named_and_is_no_gain(tmp_path):
    config = make_project(tmp_path, budget=SMALL)
    (tmp_path / "patch.py").write_text(USELESS)
    status, out = requiring_gain(config)
    assert status == 1 and SEED_WON in out and "is not met: the seed won" in out
    assert winner(tmp_path) == (tmp_path / "harness" / "prompt.md").read_text()
    assert SEED_WON in curricle("run", config)


def test_a_winner_that_tests_worse_is_called_worse(tmp_path):
    config = make_project(tmp_path, budget=SMALL)
    seed_only = "    if 'test' in task['id']: return int(harness['prompt.md'].count('Mind') == 1)\n"
    (tmp_path / "rollout.py").write_text(ROLLOUT.replace("    if task", seed_only + "    if task"))
    status, out = requiring_gain(config)
    assert status == 1 and WORSE in out and "is not above zero" in out and SEED_WON not in out


def test_validation_alone_shows_no_gain(tmp_path):
    status, out = requiring_gain(make_project(tmp_path, tasks={"test": None}, budget=SMALL))
    assert status == 1 and "optimistic" in out and "only held-out test tasks can show a gain" in out


def test_a_better_harness_by_hand_wins_and_entering_it_again_is_free(tmp_path):
    config, cured = make_project(tmp_path, budget=SMALL), " ".join(SKILLS)
    (tmp_path / "patch.py").write_text(USELESS)
    curricle("run", config)
    arguments = ("run", config, "--from", by_hand(tmp_path, cured), "--rollouts", 140)
    assert "edited by hand" in curricle(*arguments) and winner(tmp_path) == cured
    calls = lines_of(tmp_path / "calls.log")
    assert "edited by hand" not in curricle(*arguments) and winner(tmp_path) == cured
    assert lines_of(tmp_path / "calls.log") == calls


def test_a_worse_harness_by_hand_loses(tmp_path):
    config = make_project(tmp_path, budget=SMALL)
    curricle("run", config)
    before = winner(tmp_path)
    (tmp_path / "patch.py").write_text(USELESS)
    assert "edited by hand" in curricle("run", config, "--from", by_hand(tmp_path, "Guess."), "--rollouts", 140)
    assert winner(tmp_path) == before


def test_a_spent_budget_must_be_raised_for_a_harness_by_hand(tmp_path):
    config, mine = make_project(tmp_path, budget={"rollouts": 30}), by_hand(tmp_path, " ".join(SKILLS))
    curricle("run", config)
    calls = lines_of(tmp_path / "calls.log")
    message = curricle("run", config, "--from", mine, "--rollouts", 20, refused=True)
    assert lines_of(tmp_path / "calls.log") == calls
    least = re.search(r"Raise the budget to at least (\d+)", message)[1]
    assert "edited by hand" in curricle("run", config, "--from", mine, "--rollouts", least)


@pytest.mark.parametrize("exists", [False, True], ids=["missing", "empty"])
def test_a_folder_without_a_harness_is_refused_before_any_rollout(tmp_path, exists):
    config, mine = make_project(tmp_path), tmp_path / "mine"
    if exists:
        mine.mkdir()
    assert str(mine) in curricle("run", config, "--from", mine, refused=True)
    assert not lines_of(tmp_path / "calls.log")
