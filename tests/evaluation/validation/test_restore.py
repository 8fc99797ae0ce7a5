"""A preset Validator rebuilt from its recorded rounds."""

import pytest
from score_tables import lineage

from curricle import Validator
from curricle.evaluation.validation.presets import PRESETS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SEARCH = lineage(0, candidates=6, tasks=40, graded=True)


def start(method, tasks=SEARCH.tasks, **options):
    """A Validator, and the list in which its rounds are recorded. Every seventh task is an outage."""
    rounds = []

    def evaluate(candidate, asked):
        scores = [score if int(t[1:]) % 7 else None for t, score in zip(asked, SEARCH(candidate, asked), strict=True)]
        rounds.append((candidate, dict(zip(asked, scores, strict=True))))
        return scores

    return Validator(tasks, evaluate, method=method, **options), rounds


def restore(validator, rounds):
    for candidate, scores in rounds:
        validator._restore(candidate, None, scores, full=candidate == "c0")


@pytest.mark.parametrize("method", PRESETS)
@pytest.mark.parametrize("options", [{}, {"pinned": ["t3", "t30"]}, {"fraction": 1}])
def test_it_carries_on_as_the_unbroken_one(method, options):
    unbroken, rounds = start(method, **options)
    SEARCH.play(unbroken)
    resumed, later = start(method, **options)
    restore(resumed, rounds[:4])
    assert not later

    for name in SEARCH.names[4:]:
        resumed.score(name)
    assert later == rounds[4:]
    assert [resumed.estimate(name) for name in SEARCH.names] == [unbroken.estimate(name) for name in SEARCH.names]
    assert (resumed.scores, resumed.spent) == (unbroken.scores, unbroken.spent)


@pytest.mark.parametrize("method", PRESETS)
def test_the_record_stands_after_tasks_are_added_and_removed(method):
    before, rounds = start(method, SEARCH.tasks[:30], fraction=0.5)
    SEARCH.play(before)
    after, later = start(method, SEARCH.tasks[5:], fraction=0.5, pinned=["t39"], seed=1)
    restore(after, [*rounds, ("gone", {"t1": 1.0})])

    assert not later
    for name in SEARCH.names:
        assert after.scores[name] == {t: s for t, s in before.scores[name].items() if t in SEARCH.tasks[5:]}
        assert after.estimate(name).mean == pytest.approx(SEARCH.truth[name], abs=0.3)
    after.score("c1")
    assert "t39" in later[0][1]
    assert method != "fixed" or set(after.scores["c2"]) <= set(later[0][1])
