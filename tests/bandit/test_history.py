"""A search keeps its view of the parent up to date, and a resumed one builds it at once. They must agree."""

from hypothesis import given, settings
from hypothesis import strategies as st

from curricle.bandit.history import History
from curricle.core.lineage import Lineage
from curricle.core.records import SEED, Scored

PARENTS = {"child": SEED, "grandchild": "child", "sibling": SEED}
PATTERNS = ("dates", "units")

candidates = st.sampled_from([SEED, *PARENTS])
patterns = st.lists(st.sampled_from(PATTERNS), min_size=1, unique=True)
steps = st.tuples(
    candidates, st.sampled_from("abcd"), st.booleans(), patterns, st.integers(0, 30), patterns, candidates
)


def empty_history():
    lineage = Lineage()
    for child, parent in PARENTS.items():
        lineage.add(child, parent, ())
    return History(lineage, 0.5)


def view(history, parent):
    standing = history.standing(parent)
    by_pattern = [
        (list(standing.failing[name].items()), list(history.scenarios(name)), list(history.by_pattern[name]))
        for name in PATTERNS
    ]
    return list(standing.latest.items()), list(standing.passing), standing.relapsed, by_pattern


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(steps, min_size=6, max_size=20))
def test_a_resumed_search_sees_the_same_failures_in_the_same_order(taken):
    live, results, filed = empty_history(), [], {}
    for step, (candidate, scenario, passed, found, to_regroup, regrouped, parent) in enumerate(taken):
        results.append(Scored(candidate, "train", scenario, f"slot-{step}", float(passed), step))
        live.add(results[-1])
        tags = [] if passed else [(results[-1].slot, found)]
        for slot, names in [*tags, *((slot, regrouped) for slot in list(filed)[to_regroup:][:1])]:
            filed[slot] = names
            live.tag(slot, names)

        resumed = empty_history()
        for scored in results:
            resumed.add(scored)
        for slot, names in filed.items():
            resumed.tag(slot, names)
        assert view(live, parent) == view(resumed, parent)
