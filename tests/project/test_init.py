import csv
import re

import pytest
from projects import curricle


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_starter_routes_real_terms_and_its_test_score_rises(tmp_path):
    assert "22 labels" in curricle("init", tmp_path)
    texts = [row["text"].lower() for path in (tmp_path / "tasks").iterdir() for row in rows_of(path)]
    assert len(set(texts)) == len(texts)
    out = curricle("run", tmp_path, "--rollouts", 600)
    assert float(re.search(r"Test score on .*?gain [^[]*\[(\S+),", out, re.DOTALL)[1]) > 0


def test_a_labelled_file_takes_the_place_of_the_terms(tmp_path):
    rows = [f'"message, {number}";{("refund", "card")[number % 2]}' for number in range(40)]
    (tmp_path / "mine.csv").write_text("\n".join(["Body;Intent", *rows, rows[0], '"message, 1";refund']))
    curricle(
        "init", tmp_path / "p", "--data", tmp_path / "mine.csv", "--text-column", "Body", "--label-column", "Intent"
    )
    texts = [row["text"] for path in (tmp_path / "p" / "tasks").iterdir() for row in rows_of(path)]
    assert sorted(texts) == sorted(f"message, {number}" for number in range(40) if number != 1)
    assert re.findall("## (.*)", (tmp_path / "p" / "harness" / "guide.md").read_text()) == ["refund", "card"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,kind\na,b\n", "--label-column"),
        ("text,label\na,x\nb,y\n", "20 or more"),
        ("text,label\na,x\nb,\n", "Record 2"),
    ],
)
def test_unusable_data_is_refused_and_nothing_is_written(tmp_path, content, message):
    (tmp_path / "mine.csv").write_text(content)
    assert message in curricle("init", tmp_path / "p", "--data", tmp_path / "mine.csv", refused=True)
    assert not (tmp_path / "p").exists()


def test_a_label_in_several_letter_cases_is_one_heading(tmp_path):
    labels = ["Billing", "billing", "billing", "BILLING", "card"] * 8
    (tmp_path / "mine.csv").write_text("text,label\n" + "".join(f"t{n},{label}\n" for n, label in enumerate(labels)))
    curricle("init", tmp_path / "p", "--data", tmp_path / "mine.csv")
    assert re.findall("## (.*)", (tmp_path / "p" / "harness" / "guide.md").read_text()) == ["billing", "card"]


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "mine.csv").write_text("text,label\n" + "".join(f"t{n},l{n % 2}\n" for n in range(40)))
    (tmp_path / "rollout.py").write_text("mine")
    assert "rollout.py already exists" in curricle("init", tmp_path, "--data", tmp_path / "mine.csv", refused=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.csv", "rollout.py"]
