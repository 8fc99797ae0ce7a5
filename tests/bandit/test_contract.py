"""What every curriculum owes its user, through the real search; then the rules of the ActiveSaddler preset."""

import json
from collections import Counter
from dataclasses import dataclass, field

import pytest
from scripted_server import Reply, ScriptedServer, judge

from curricle import Rollout, Settings
from curricle.core.records import Item, Setup
from curricle.curriculum import settings as names
from curricle.curriculum.interface import Patch
from curricle.curriculum.loop import optimize

FAULTS = ["stops at the first page", "ignores the time zone", "needs a missing permission", "", ""]
CURABLE = FAULTS[:2]
BUDGET = 130


def fault_of(name):
    return FAULTS[int(name.partition("-")[2]) % len(FAULTS)]


def most_failing(situation):
    return {arm.id: len(arm.failing) for arm in situation.arms}


def draw_first(situation):
    return "draw" if situation.unseen else "pull"


def hardest_first(scenarios, categories, scores):
    return sorted(scenarios, key=scores.get)


PARTS = {
    "arms": names.ARMS[1:],
    "priority": (*names.PRIORITIES, most_failing),
    "explorer": (*names.EXPLORERS, draw_first),
    "order": (*names.ORDERS, hardest_first),
}
CURRICULA = [
    pytest.param({"method": method, part: choice}, id=f"{method}-{part}-{getattr(choice, '__name__', choice)}")
    for method in names.METHODS
    for part, choices in PARTS.items()
    for choice in choices
]


@dataclass
class Search:
    """A harness cures a fault by naming it, and a patch names the batch's first fault if that can be cured."""

    ran: list = field(default_factory=list)
    briefs: list = field(default_factory=list)
    events: list = field(default_factory=list)

    def run(self, run_dir=None, budget=BUDGET, **settings):
        def items(name, count):
            return [Item(f"{name}-{i}", f"{name}-{i}", f"Do {name}-{i}", f"app {i % 2}") for i in range(count)]

        setup = Setup({"prompt": "Help."}, items("train", 20), items("secret", 5), [], self.runner)
        settings = Settings(embedder="text", noisy=False, **settings)
        self.result = optimize(
            setup, self.propose, settings=settings, max_rollouts=budget, run_dir=run_dir, on_event=self.events.append
        )
        return self

    def runner(self, harness, items, split):
        for position, item in enumerate(items):
            self.ran.append(item.id)
            passed = fault_of(item.id) in harness["prompt"]
            yield {position: Rollout(1.0) if passed else Rollout(0.0, f"{fault_of(item.id)}: in {item.id}")}

    def propose(self, brief, journal):
        self.briefs.append(brief)
        faults = [fault_of(item.id) for item, ran in zip(brief.scenarios, brief.rollouts, strict=True) if not ran.score]
        cure = next((fault for fault in faults if fault in CURABLE), f"Try harder ({brief.step}).")
        return Patch({"prompt": f"{brief.parent['prompt']}\n{cure}"})

    def told(self, kind):
        return [event.data for event in self.events if event.kind == kind]


@pytest.mark.parametrize("curriculum", CURRICULA)
def test_contract(curriculum, tmp_path):
    with ScriptedServer(judge) as server:
        model = server.model() if "model" in curriculum.values() else None
        search = Search().run(tmp_path, judge=model, **curriculum)
        asked = len(server.requests)
        replay = Search().run(tmp_path, judge=model, **curriculum)

    assert all(fault in search.result.best["prompt"] for fault in CURABLE)
    assert len(search.ran) == search.result.rollouts <= BUDGET
    for step in search.told("step"):
        assert step["action"] in ("draw", "pull")
        assert step["reason"] and step["unseen"] <= 20
        assert len(set(step["scenarios"])) == len(step["scenarios"])
        if step["action"] == "pull":
            odds = {arm["id"]: arm["probability"] for arm in step["arms"]}
            assert sum(odds.values()) == pytest.approx(1, abs=1e-4)
            assert odds[step["arm"]] > 0
    assert all(any(ran.score == 0 for ran in brief.rollouts) for brief in search.briefs)
    assert "secret" not in f"{search.briefs} {json.dumps(server.requests)}"
    assert bool(asked) == bool(model)

    assert (replay.ran, replay.briefs, len(server.requests)) == ([], [], asked)
    assert (replay.told("step"), replay.result) == ([], search.result)


@pytest.fixture(scope="module")
def published():
    with ScriptedServer(judge) as server:
        return Search().run(budget=200, method="activesaddler", judge=server.model())


def test_the_preset_asks_the_model_once_there_are_arms_and_retires_none(published):
    first, *later = published.told("step")
    assert (first["action"], first["judge"]) == ("draw", "offline")
    assert later[-1]["judge"] == "model"
    last_pull = [step for step in later if step["action"] == "pull"][-1]
    assert Counter(pattern["status"] for pattern in published.result.patterns)["resolved"] == 2
    assert [arm["judge"] for arm in last_pull["arms"]] == ["model"] * 3
    assert all(arm["probability"] > 0 for arm in last_pull["arms"])


def test_the_preset_pulls_only_an_arms_own_scenarios_and_validates_only_strict_gains(published):
    pulls = [step["scenarios"] for step in published.told("step") if step["action"] == "pull"]
    assert {len(scenarios) for scenarios in pulls} == {1, 2, 3}
    assert all(len({fault_of(name) for name in scenarios}) == 1 for scenarios in pulls)
    verdicts = published.told("verdict")
    assert all(verdict["accepted"] == (verdict["after"] > verdict["before"]) for verdict in verdicts)
    assert 0 < published.result.accepted < len(verdicts)
    assert sum(name.startswith("secret") for name in published.ran) == 5 * (1 + published.result.accepted)


@pytest.mark.parametrize("reply", ["I would rather not.", Reply(status=500)], ids=["nonsense", "down"])
def test_the_preset_finishes_on_offline_rules_when_the_model_is_no_use(reply):
    with ScriptedServer([reply]) as server:
        search = Search().run(budget=80, method="activesaddler", judge=server.model())
    assert all(fault in search.result.best["prompt"] for fault in CURABLE)
    assert {step["judge"] for step in search.told("step")} == {"offline"}
    assert "the model failed" in search.told("step")[-1]["reason"]
