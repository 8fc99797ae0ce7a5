import json
import re
import runpy
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle.agent_benchmarks.options import read_splits, refuse_overlap
from curricle.core.errors import InputError
from curricle.gaia2._scenarios import CAPABILITIES, Scenario, find_scenarios, split_by_universe

write_scenarios = runpy.run_path(Path(__file__).parents[2] / "examples/gaia2/smoke/scenarios.py")["write_scenarios"]

# Ten uneven universes that hold 160 scenarios of each capability, as GAIA2 does.
SHARES = (25, 22, 20, 16, 15, 14, 13, 13, 11, 11)
POOL = {
    (name := f"scenario_universe_{21 + universe}_{capability}{n}"): Scenario(name, Path(), capability, "", "", False)
    for shift, capability in enumerate(CAPABILITIES)
    for universe in range(10)
    for n in range(SHARES[(universe + shift % 2) % 10])
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CURRICLE_CACHE", str(tmp_path / "cache"))
    write_scenarios(tmp_path / "data")
    return tmp_path / "data"


@settings(deadline=None, max_examples=25)
@given(st.integers(), st.sampled_from([(75, 65, 300), (7, 3, 0), (31, 22, 104)]))
def test_splits_have_their_sizes_are_balanced_and_share_no_universe(seed, sizes):
    splits = split_by_universe(POOL.values(), sizes, seed)
    assert tuple(len(set(names)) for names in splits.values()) == sizes
    for names in splits.values():
        counts = Counter(POOL[name].capability for name in names)
        assert max(counts[c] for c in CAPABILITIES) - min(counts[c] for c in CAPABILITIES) <= 1
    universes = [{re.search(r"universe_\d+", name)[0] for name in names} for names in splits.values()]
    assert len(set().union(*universes)) == sum(map(len, universes))


def test_the_seed_alone_decides_the_split():
    split = split_by_universe(POOL.values(), (75, 65, 300), 1)
    assert split == split_by_universe(reversed(POOL.values()), (75, 65, 300), 1)
    assert split != split_by_universe(POOL.values(), (75, 65, 300), 2)


@pytest.mark.parametrize("sizes", [(10**12, 1, 1), (399, 399, 2)])
def test_impossible_sizes_are_refused(sizes):
    with pytest.raises(InputError, match=r"10 universes .*Lower split_sizes"):
        split_by_universe(POOL.values(), sizes, 0)


def test_scenarios_are_known_by_their_content_wherever_they_lie(folder):
    before = find_scenarios(folder)
    old = before["scenario_universe_1_time"].path
    text = old.read_text().replace("\n", "\r\n")
    old.unlink()
    (folder / "0007_renamed.JSON").write_text(text, encoding="utf-8-sig")
    (folder / "copy.json").write_text(text)
    (folder / "train.json").write_text('{"time": ["scenario_universe_1_time"]}')
    (folder / "._resource_fork.json").write_bytes(b"\0\5\26\7")
    after = find_scenarios(folder)
    assert after.keys() == before.keys()
    found = after["scenario_universe_1_time"]
    assert (found.capability, found.task) == ("time", "Delete Wei Zhang in 120 seconds.")
    assert found.checksum == before[found.id].checksum


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: text.replace('"definition"', '"other"'), "not a whole scenario"),
        (lambda text: text.replace("Wei", "Li"), "different scenarios"),
    ],
)
def test_a_damaged_or_clashing_scenario_is_named(folder, damage, message):
    (folder / "bad.json").write_text(damage(find_scenarios(folder)["scenario_universe_1_time"].path.read_text()))
    with pytest.raises(InputError, match=rf"bad\.json.*{message}"):
        find_scenarios(folder)


def test_manifests_names_and_patterns_can_be_mixed(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"search": ["s1", "s2"], "time": ["t1"]}))
    (tmp_path / "b.json").write_text(json.dumps({"time": ["t2"]}), encoding="utf-8-sig")
    selections = {"train": ["a.json"], "validation": ["b.json", "u[1]"], "test": ["v*"]}
    splits = read_splits(selections, {"s1", "s2", "t1", "t2", "u[1]", "u1", "v2", "v1"}, tmp_path)
    assert splits == {"train": ["s1", "s2", "t1"], "validation": ["t2", "u[1]"], "test": ["v1", "v2"]}


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ('{"time": ["t1", "lost"]}', "1 that the data does not hold: lost"),
        ('{"time": "t1"}', "not a split manifest"),
        ("{}", "train split is empty"),
        ('{"time": ["t2"]}', "'t2' is in both train and validation"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, manifest, message):
    (tmp_path / "a.json").write_text(manifest)
    with pytest.raises(InputError, match=message):
        refuse_overlap(read_splits({"train": ["a.json"], "validation": ["t2"]}, {"t1", "t2"}, tmp_path))
