import re
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import curricle, make_project

from curricle.core.errors import InputError
from curricle.project.config import TasksTable
from curricle.project.splits import read_splits
from curricle.store.database import Database


def places(folder, rows, header="id", run_dirs=(), **table):
    (folder / "all.csv").write_text("\n".join([header, *map(str, rows)]))
    splits = read_splits(TasksTable(file="all.csv", **table), folder, run_dirs)
    return {item.id: split for split, items in splits.items() for item in items}


@settings(max_examples=25, deadline=None)
@given(
    extra=st.lists(st.text("ab019", min_size=1, max_size=4), unique=True, max_size=20),
    header=st.sampled_from(["id", "input"]),
    shares=st.sampled_from([[0.5, 0.25, 0.25], [6, 4, 0], [60, 30, 10]]),
    seed=st.integers(0, 3),
)
def test_adding_or_removing_rows_moves_no_other(extra, header, shares, seed):
    rows = [f"row {number}" for number in range(50)]
    with tempfile.TemporaryDirectory() as folder:
        before = places(Path(folder), rows, header, shares=shares, seed=seed)
        after = places(Path(folder), extra + rows[::-1], header, shares=shares, seed=seed)
    assert before.items() <= after.items()


@pytest.mark.parametrize("name", ["{}", "case-{}", "{}x"])
@pytest.mark.parametrize("shares", [[0.7, 0.2, 0.1], [3, 1, 0]])
def test_the_shares_are_met_within_sampling_error(tmp_path, name, shares):
    sizes = Counter(places(tmp_path, map(name.format, range(2000)), shares=shares).values())
    for split, share in zip(("train", "validation", "test"), shares, strict=True):
        assert sizes[split] / 2000 == pytest.approx(share / sum(shares), abs=0.03 * bool(share))


def test_numbered_rows_fill_the_splits_of_a_small_file_and_kinds_that_alternate_are_mixed(tmp_path):
    for seed in range(10):
        assert Counter(places(tmp_path, range(8), seed=seed).values()) == {"train": 4, "validation": 2, "test": 2}
    assert len({(int(name) % 4, split) for name, split in places(tmp_path, range(200)).items()}) == 12


def test_an_empty_split_comes_with_a_seed_that_fills_it(tmp_path, caplog):
    advice = []
    for seed in range(12):
        try:
            places(tmp_path, "abcd", seed=seed)
        except InputError as error:
            advice.append(str(error))
    assert advice and "no test score" in caplog.text
    for seed in re.findall(r"seed = (\d+)", " ".join(advice) + caplog.text):
        assert len(set(places(tmp_path, "abcd", seed=int(seed)).values())) == 3
    with pytest.raises(InputError, match="add rows"):
        places(tmp_path, "a")


def test_rows_keep_the_split_that_the_run_recorded(tmp_path, caplog):
    recorded = {str(number): ("train", "validation", "test")[number % 3] for number in range(20)}
    fresh = places(tmp_path, range(30))
    with Database.write(tmp_path / "run", "search") as database:
        database.many(
            "INSERT INTO items (id, split, position, fingerprint, input) VALUES (?, ?, 0, '', '')", recorded.items()
        )
        assert places(tmp_path, range(30), run_dirs=[tmp_path / "run"]) == fresh
        database.query(
            "INSERT INTO rollouts (slot, candidate, split, item, purpose, step, score, usd, feedback, output, time)"
            " VALUES ('', 'seed', 'train', '0', '', 0, 1, 0, '', 'null', 0)"
        )
    assert places(tmp_path, range(30), run_dirs=[tmp_path / "none", tmp_path / "run"]) == fresh | recorded
    assert "stay in the split that this run recorded" in caplog.text


def places_by(column, folder, header, rows, run_dirs=()):
    (folder / "all.csv").write_text("\n".join([header, *rows]))
    splits = read_splits(TasksTable(file="all.csv"), folder, run_dirs)
    return {(item.data[column], split) for split, items in splits.items() for item in items}


@pytest.mark.parametrize("column", ["question", "address"])
def test_rows_with_no_id_keep_their_split_when_columns_change(tmp_path, column):
    before = places_by(column, tmp_path, f"{column},answer", [f"{n} Long Street,{n % 3}" for n in range(60)])
    rows = [f"{n},misc,{n} Long Street" for n in reversed(range(60))]
    assert places_by(column, tmp_path, f"line,category,{column}", rows) == before


def test_one_input_has_one_split_under_any_id(tmp_path):
    before = places_by("input", tmp_path, "id,input", [f"{n},Question {n}" for n in range(40)])
    assert places_by("input", tmp_path, "id,input", [f"{n},Question {n % 40}" for n in range(120)]) == before


def test_an_input_that_every_row_shares_does_not_join_them(tmp_path):
    assert len(set(places(tmp_path, [f"{n},Summarise it" for n in range(12)], "id,input").values())) == 3


def test_a_run_keeps_an_inputs_split_when_its_id_changes(tmp_path):
    config = make_project(tmp_path, tasks={"file": "all.csv", "train": None, "validation": None, "test": None})
    (tmp_path / "rollout.py").write_text("def run(harness, task): return 1")
    before = places_by("input", tmp_path, "input", [f"Request {n}." for n in range(40)])
    curricle("run", config, "--rollouts", 30)
    rows = [f"{n},Request {n}." for n in range(40)]
    assert places_by("input", tmp_path, "id,input", rows, [tmp_path / "runs/curricle"]) == before


def test_a_run_refuses_changed_rows_that_it_cannot_recognise(tmp_path):
    config = make_project(tmp_path, tasks={"file": "all.csv", "train": None, "validation": None, "test": None})
    (tmp_path / "rollout.py").write_text("def run(harness, task): return 1")
    places(tmp_path, [f"{n} Long Street" for n in range(40)], "address")
    curricle("run", config, "--rollouts", 30)
    places(tmp_path, [f"{n} Long Street,York" for n in range(40)], "address,town")
    assert "input_column" in curricle("run", config, refused=True)


def test_an_input_from_an_earlier_split_is_left_out_of_a_later_one(tmp_path):
    for split, inputs in {"train": "A b,C", "validation": "a  B,D", "test": "C,D,E"}.items():
        rows = [f"{split}{n},{text}" for n, text in enumerate(inputs.split(","))]
        (tmp_path / f"{split}.csv").write_text("\n".join(["id,input", *rows]))
    splits = read_splits(TasksTable(train="train.csv", validation="validation.csv", test="test.csv"), tmp_path)
    assert [[item.input for item in items] for items in splits.values()] == [["A b", "C"], ["D"], ["E"]]


@pytest.mark.parametrize("named", [{}, {"split_column": "split"}])
def test_a_split_column_and_shares_are_refused_together(tmp_path, named):
    tasks = {"file": "all.csv", "train": None, "validation": None, "test": None, "shares": [2, 1, 1], **named}
    (tmp_path / "all.csv").write_text("id,split\n1,train\n2,validation\n3,test")
    assert "both decide the split" in curricle("eval", make_project(tmp_path, tasks=tasks), refused=True)
