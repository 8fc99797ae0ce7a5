import math
from dataclasses import replace

import pytest
from scripted_server import Reply, ScriptedServer, judge, shown

from curricle.bandit.arms import Arm, Attempt, Decision, Situation
from curricle.bandit.model_judges import model_explorer, model_priority, model_rater
from curricle.core.records import Rating
from curricle.llm.chat import ChatClient
from curricle.llm.tokens import count_tokens
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

SITUATION = Situation(4, [Arm("a", "live", ("s1",)), Arm("b", "quiet", ("s2",), observations=(0.0,))], 20, 6)
AXES = {"severity": 1, "fixability": 1, "breadth": 1, "side_effect": 0}


def client_of(server, **settings):
    return ChatClient(server.model(**settings), StoredJournal(Database.write(None, "search")))


def offline_ratings(situation):
    return {arm.id: Rating(0.2, 0.2, 0.2, 0.8, "by rule") for arm in situation.arms}


def priority_of(server, **settings):
    return model_priority(model_rater(client_of(server, **settings)), offline_ratings, 0.15, 0.0)


def test_odds_are_the_softmax_of_the_four_axes_and_every_step_rates_afresh():
    with ScriptedServer(judge) as server:
        priority = priority_of(server)
        odds = priority(SITUATION)
        priority(replace(SITUATION, step=5))
    assert odds["a"].rating == Rating(1.0, 0.5, 0.5, 0.5, "By activity.")
    assert odds["a"].probability == pytest.approx(1 / (1 + math.exp((0.4 - 0.625) / 0.15)))
    assert {value.judge for value in odds.values()} == {"model"}
    assert len(server.requests) == 2


@pytest.mark.parametrize(("ids", "told"), [("a", "exactly once: b"), ("abb", "exactly once: b"), ("abz", "list: z")])
def test_each_arm_is_rated_exactly_once(ids, told):
    script = [{"ratings": [{"id": name, **AXES} for name in names]} for names in (ids, "ab")]
    with ScriptedServer(script) as server:
        assert set(model_rater(client_of(server))(SITUATION)) == {"a", "b"}
    assert told in server.requests[1]["messages"][-1]["content"]


def test_only_the_arms_of_a_failed_call_fall_back_and_the_odds_say_why():
    with ScriptedServer(lambda r: Reply(status=503) if shown(r)["patterns"][0]["id"] == "b" else judge(r)) as server:
        odds = priority_of(server, max_output_tokens=200)(SITUATION)
    assert (odds["a"].judge, odds["b"].judge) == ("model", "offline")
    assert odds["b"].rating.priority == pytest.approx(0.2)
    assert "by rule" in odds["b"].reason
    assert "503" in odds["b"].reason


def test_the_controller_decides_and_nonsense_falls_back_for_that_step_alone():
    with ScriptedServer([{"action": "nap"}] * 3 + [{"action": "Draw", "reason": "Much is unseen."}]) as server:
        explorer = model_explorer(client_of(server), lambda situation: "pull")
        first, second = explorer(SITUATION), explorer(replace(SITUATION, step=5))
    assert (first.action, first.judge) == ("pull", "offline")
    assert "action" in first.reason
    assert second == Decision("draw", "Much is unseen.", "model")


def test_both_judges_see_the_registry_and_the_histories():
    drawn = Attempt(1, ("s1",), "accepted", (0.0,), (1.0,), diff="+Check the year.")
    pulled = Attempt(2, ("s1",), "rejected", (0.0,), (None,), "hurt validation", "+Page on.", 0.6, 0.5)
    arm = Arm("a", "stops early", ("s1",), ("s1",), attempts=(pulled,), observations=(0.5,), examples=("missed 3",))
    arm = replace(arm, causes=("reads one page",), rating=Rating(1, 1, 1, 0, "worth it"))
    with ScriptedServer(judge) as server:
        situation = Situation(3, [arm], 20, 6, epoch=1, lineage=[drawn], history=[drawn, pulled])
        priority_of(server)(situation)
        model_explorer(client_of(server), None)(situation)
    rated, explored = map(shown, server.requests)
    assert rated == explored
    assert (rated["pattern_count"], rated["unseen_scenarios"], rated["draw_epoch"]) == (1, 20, 1)
    assert rated["harness_lineage"][0]["diff"] == "+Check the year."
    (pattern,) = rated["patterns"]
    assert (pattern["activity"], pattern["observations"], pattern["root_causes"]) == (0.55, [0.5], ["reads one page"])
    assert pattern["latest_rating"]["reason"] == "worth it"
    assert pattern["scenarios"][0]["history"] == [{"step": 1, "before": 0, "after": 1}, {"step": 2, "before": 0}]
    assert pattern["pulls"] == [
        {
            "step": 2,
            "outcome": "rejected",
            "reason": "hurt validation",
            "diff": "+Page on.",
            "results": [{"scenario": "s1", "before": 0}],
            "parent_validation": 0.6,
            "child_validation": 0.5,
        }
    ]


@pytest.mark.parametrize("budget", [1500, 8000])
def test_a_long_run_stays_in_the_token_budget_and_every_arm_is_rated(budget):
    attempts = (Attempt(1, ("s1", "s2"), "rejected", (0, 0), (0, 1), "why " * 500, "+line\n" * 2000),) * 30
    scenarios = tuple(f"s{i}" for i in range(100))
    arms = [
        Arm(f"p{i}", "label " * 50, scenarios, attempts=attempts, observations=(float(i == 59),)) for i in range(60)
    ]
    situation = Situation(99, arms, 0, 100, lineage=attempts, history=attempts)
    with ScriptedServer(judge) as server:
        client = client_of(server, max_prompt_tokens=budget)
        assert set(model_rater(client)(situation)) == {arm.id for arm in arms}
        assert model_explorer(client, None)(situation).judge == "model"
    assert max(sum(count_tokens(m["content"]) for m in r["messages"]) for r in server.requests) <= budget
    assert shown(server.requests[-1])["patterns"][0]["id"] == "p59"
