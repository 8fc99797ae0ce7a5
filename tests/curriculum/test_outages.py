"""Outages are retried and never scored. What the candidate caused is a failure."""

import errno
import random
import subprocess
import urllib.error

import pytest
from skills import (
    SEED,
    TEST,
    VALIDATION,
    Agent,
    ask_and_tell,
    failing,
    on_gepa,
    recorded,
    rows,
    settings,
    skills_in,
)

import curricle
from curricle.core.outages import is_outage

FOREVER = 10**6
PATIENT = settings(outage_retries=100)


def gepa_winner(agent, max_rollouts=150, **changes):
    return on_gepa(agent, max_metric_calls=max_rollouts, **changes).best_candidate


def ask_tell_winner(agent, **changes):
    return ask_and_tell(agent, **changes).best


both = pytest.mark.parametrize("winner", [gepa_winner, ask_tell_winner])


def answered(status):
    error = RuntimeError(f"Status {status}")
    error.status_code = status
    return error


def wrapped(error):
    outer = RuntimeError("The agent stopped.")
    outer.__cause__ = error
    return outer


def returned_as_an_answer(error):
    with pytest.raises(AttributeError) as raised:
        _ = error.choices
    return raised.value


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (curricle.Outage(), True),
        (ConnectionRefusedError(), True),
        (OSError(errno.ENETUNREACH, ""), True),
        (type("ConnectTimeout", (Exception,), {})(), True),
        (urllib.error.HTTPError("", 503, "", None, None), True),
        (answered(429), True),
        (answered(401), True),
        (wrapped(answered(502)), True),
        (returned_as_an_answer(answered(429)), True),
        (answered(400), False),
        (TimeoutError(), False),
        (subprocess.TimeoutExpired("agent", 1), False),
        (wrapped(KeyError("rate limit")), False),
    ],
    ids=repr,
)
def test_errors_are_told_apart(error, expected):
    assert is_outage(error) is expected
    assert is_outage(error, lambda _: not expected) is not expected
    assert is_outage(error, lambda _: None) is expected


class Flaky(Agent):
    """Three calls in ten fail, and take their batch with them, or else answer None."""

    def __init__(self, raises):
        super().__init__()
        self.raises, self.chance = raises, random.Random(0)

    def run(self, harness, batch):
        rollouts = [curricle.Rollout(None) if self.chance.random() < 0.3 else r for r in super().run(harness, batch)]
        if self.raises and any(rollout.score is None for rollout in rollouts):
            raise ConnectionResetError("The endpoint hung up.")
        return rollouts


@both
@pytest.mark.parametrize("raises", [True, False])
def test_a_flaky_endpoint_is_retried_within_the_budget_and_never_scored(winner, raises, tmp_path):
    best = winner(agent := Flaky(raises), run_dir=tmp_path, max_rollouts=220, settings=settings(outage_retries=12))
    assert len(skills_in(best)) >= 4 and agent.rollouts == recorded(tmp_path) <= 220
    [(lost,)] = rows(tmp_path, "SELECT count(*) FROM rollouts WHERE score IS NULL")
    assert 0.15 < lost / agent.rollouts < 0.45
    for sql in ("SELECT feedback FROM rollouts WHERE score = 0 AND split = 'train'", "SELECT feedback FROM failures"):
        assert all(feedback.startswith("The agent") for (feedback,) in rows(tmp_path, sql))
    assert winner(agent, run_dir=tmp_path, max_rollouts=220) == best and agent.rollouts == recorded(tmp_path)


@both
@pytest.mark.parametrize("dies_at", [0, 9])
def test_a_dead_endpoint_is_backed_off_from_and_pauses_the_run(winner, dies_at, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", (waits := []).append)
    agent = failing(Agent(), lambda: answered(503), range(dies_at, FOREVER), ["rollouts"])
    with pytest.raises(curricle.Paused, match="run the same command"):
        winner(agent, run_dir=tmp_path, settings=settings(outage_wait=10))
    assert waits == [10, 20, 40, 60, 60]
    assert rows(tmp_path, "SELECT kind FROM events ORDER BY id DESC LIMIT 1") == [("paused",)]
    assert recorded(tmp_path) - agent.rollouts <= 12
    assert len(skills_in(winner(Agent(), run_dir=tmp_path))) >= 4 and recorded(tmp_path) <= 150


@both
def test_outages_that_use_up_the_budget_are_a_pause_not_a_result(winner, tmp_path):
    with pytest.raises(curricle.Paused, match="raise the budget"):
        winner(failing(Agent(), curricle.Outage, range(FOREVER)), run_dir=tmp_path, max_rollouts=20, settings=PATIENT)
    assert recorded(tmp_path) == 20
    assert winner(Agent(), run_dir=tmp_path) != SEED


def test_the_optimizers_outages_are_retried_and_then_pause_the_run(tmp_path):
    whole = on_gepa(Agent()).candidates
    assert on_gepa(failing(Agent(), lambda: answered(429), [0, 1, 4], ["patch"])).candidates == whole
    with pytest.raises(curricle.Paused, match="The optimizer keeps ending in outages"):
        on_gepa(failing(Agent(), lambda: answered(429), range(2, FOREVER), ["patch"]), run_dir=tmp_path)
    assert on_gepa(Agent(), run_dir=tmp_path).candidates == whole


@pytest.mark.parametrize("method", ["default", "activesaddler"])
def test_items_that_never_run_do_not_hold_up_the_rest(method, tmp_path):
    class Partial(Agent):
        def attempt(self, harness, task):
            return (None, "No sandbox.") if task["id"].endswith("-1") else super().attempt(harness, task)

    arguments = {"validation": VALIDATION[:5], "test": TEST, "settings": settings(method=method), "run_dir": tmp_path}
    result = ask_and_tell(Partial(), **arguments)
    assert result.best != SEED and result.test.scored == len(TEST) - 1
    again = Partial()
    assert ask_and_tell(again, **arguments) == result and not again.batches


def test_an_outage_that_ends_just_in_time_drops_no_item(tmp_path):
    ask_and_tell(
        failing(Agent(), curricle.Outage, [3], ["rollouts"]), run_dir=tmp_path, settings=settings(outage_retries=0)
    )
    assert not rows(tmp_path, "SELECT 1 FROM journal WHERE kind = 'unavailable'")


class Brittle(Agent):
    """Raises on some tasks under the harnesses that `broken` picks out."""

    def __init__(self, broken, error=ZeroDivisionError):
        super().__init__()
        self.broken, self.error = broken, error

    def run(self, harness, batch):
        rollouts = super().run(harness, batch)
        if any(self.broken(harness, task) for task in batch):
            raise self.error("in the harness")
        return rollouts


def is_odd(harness, task):
    return int(task["id"].partition("-")[2]) % 12 == 1


@both
def test_a_candidates_crash_fails_only_the_items_that_it_crashes_on(winner, tmp_path):
    agent = Brittle(lambda harness, task: harness != SEED and is_odd(harness, task))
    assert winner(agent, run_dir=tmp_path, settings=settings(method="activesaddler"), max_rollouts=250) != SEED
    crashes = rows(tmp_path, "SELECT DISTINCT item, score FROM rollouts WHERE feedback LIKE '%ZeroDivisionError%'")
    scored = [(item, score) for item, score in crashes if score is not None]
    assert scored and all(is_odd(None, {"id": item}) and score == 0 for item, score in scored)


@both
def test_a_patch_that_always_crashes_is_turned_down_and_the_search_goes_on(winner):
    best = winner(Brittle(lambda harness, task: "paging" in harness["prompt"]), max_rollouts=250)
    assert "paging" not in skills_in(best) and len(skills_in(best)) >= 3


@both
@pytest.mark.parametrize("breaks_at", [0, 14])
def test_a_bug_in_the_evaluator_stops_the_run_and_scores_nothing(winner, breaks_at, tmp_path):
    with pytest.raises(KeyError):
        winner(failing(Agent(), KeyError, range(breaks_at, FOREVER), ["rollouts"]), run_dir=tmp_path)
    assert not rows(tmp_path, "SELECT 1 FROM rollouts WHERE feedback LIKE '%KeyError%'")
    assert winner(Agent(), run_dir=tmp_path) == winner(Agent())


@pytest.mark.parametrize(
    ("error", "changes"),
    [
        (TimeoutError, {}),
        (KeyError, {"raise_on_exception": False}),
        (ConnectionError, {"settings": settings(is_outage=lambda error: False)}),
    ],
)
def test_the_seed_can_fail_by_timeout_or_by_the_users_word(error, changes, tmp_path):
    on_gepa(Brittle(lambda harness, task: task["id"] == "train-7", error), run_dir=tmp_path, **changes)
    assert (0.0,) in rows(tmp_path, "SELECT score FROM rollouts WHERE item = 'train-7' AND feedback LIKE '%crashed%'")


@both
def test_users_can_call_their_own_errors_outages(winner, tmp_path):
    chosen = settings(is_outage=lambda error: isinstance(error, LookupError) or None)
    assert winner(failing(Agent(), KeyError, [0, 5], ["rollouts"]), run_dir=tmp_path, settings=chosen) != SEED
    assert rows(tmp_path, "SELECT DISTINCT score FROM rollouts WHERE feedback LIKE 'KeyError%'") == [(None,)]
