import json
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt
from report_runs import search

from curricle.cli.main import main
from curricle.report.export import as_csv, as_json_lines
from curricle.store.database import Database


@pytest.fixture
def curricle(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, **files):
        for name, lines in files.items():
            (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n")
        monkeypatch.setattr(sys, "argv", ["curricle", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        return stop.value.code, printed.out + printed.err

    return run


def scores(values):
    return ["task,score", *(f"t{task},{value}" for task, value in enumerate(values))]


WEAK, STRONG = scores([0] * 12 + [1] * 18), scores([1] * 30)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "code", "lenient_code"),
    [(WEAK, STRONG, "accept", 0, 0), (STRONG, WEAK, "reject", 1, 1), (WEAK, WEAK, "undecided", 3, 0)],
)
def test_compare_has_an_exit_code_for_each_verdict(curricle, old, new, verdict, code, lenient_code):
    status, printed = curricle("compare old.csv new.csv --json", old=old, new=new)
    result = json.loads(printed)
    assert (status, result["verdict"]) == (code, verdict)
    assert result["low"] < result["difference"] < result["high"]
    status, printed = curricle("compare old.csv new.csv --allow-undecided")
    assert (status, printed.split(":")[0]) == (lenient_code, verdict)


def test_compare_pairs_rows_by_task(curricle):
    in_order = curricle("compare old.csv new.csv --json", old=STRONG, new=WEAK)
    assert curricle("compare old.csv new.csv --json", new=[WEAK[0], *WEAK[:0:-1]]) == in_order


def test_compare_shows_what_blanks_could_hide(curricle):
    status, printed = curricle("compare old.csv new.csv", old=WEAK, new=scores([1] * 12 + [""] * 18))
    assert status == 3
    assert "12 of 30 tasks" in printed
    assert "-0.200, best case +0.400" in printed


def test_allow_undecided_does_not_pass_a_run_that_lost_its_scores(curricle):
    status, printed = curricle("compare old.csv new.csv --allow-undecided", old=WEAK, new=scores([""] * 30))
    assert status == 3
    assert "could hide a regression" in printed
    assert curricle("compare old.csv new.csv --allow-undecided", new=WEAK[:-1])[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("absent.csv", "absent.csv"), ("other.csv", "no task in common"), ("old.csv --alpha 95", "alpha is 95")],
)
def test_compare_keeps_bad_input_apart_from_a_verdict(curricle, arguments, message):
    status, printed = curricle(f"compare old.csv {arguments}", old=WEAK, other=["task,score", "x,1"])
    assert status == 2
    assert message in printed


def test_max_broken_stops_a_change_that_only_breaks_tasks(curricle):
    files = {"old": scores([1] * 99 + [0]), "new": scores([0] * 5 + [1] * 95)}
    assert curricle("compare old.csv new.csv --allow-undecided --max-broken 5", **files)[0] == 0
    status, printed = curricle("compare old.csv new.csv --allow-undecided --final --max-broken 4 --json")
    result = json.loads(printed)
    assert (status, result["broken"], result["fixed"]) == (1, ["t0", "t1", "t2", "t3", "t4"], ["t99"])
    assert "5: t0, t1" in curricle("compare old.csv new.csv")[1]


def test_max_broken_does_not_pass_a_task_that_could_not_be_checked(curricle):
    status, printed = curricle(
        "compare old.csv new.csv --allow-undecided --max-broken 0", old=WEAK, new=scores([1] * 29 + [""])
    )
    assert status == 3
    assert "Unchecked   1: t29" in printed
    assert curricle("compare old.csv new.csv --max-broken 1")[0] == 0


def test_an_undecided_default_points_to_final_which_decides(curricle):
    status, printed = curricle("compare old.csv new.csv", old=scores([0] * 5 + [1] * 25), new=STRONG)
    assert status == 3
    assert "--final" in printed
    assert curricle("compare old.csv new.csv --final")[0] == 0


def test_compare_takes_both_sides_from_one_file(curricle):
    rows = [f"{row},{name}" for name, lines in (("a", WEAK), ("b", STRONG)) for row in lines[1:]]
    command = "compare both.csv --column score=reward --old-where model=a --new-where model=b"
    assert curricle(command, both=["task,reward,model", *rows])[0] == 0
    status, printed = curricle("compare old.csv", old=WEAK)
    assert status == 2
    assert "Give NEW" in printed


def test_lower_is_better_mirrors_the_verdict_and_keeps_the_figures(curricle):
    files = {"old": scores([0.1] * 30), "new": scores([0.6] * 29 + [""])}
    status, printed = curricle("compare old.csv new.csv --lower-is-better --json", **files)
    result = json.loads(printed)
    assert (status, len(result["broken"]), result["unchecked"]) == (1, 29, ["t29"])
    assert [result["old_mean"], result["new_mean"], result["difference"]] == pytest.approx([0.1, 0.6, 0.5])
    assert 0 < result["low"] < result["best_case"] < 0.5 < result["worst_case"] < result["high"]
    assert curricle("compare new.csv old.csv --lower-is-better")[0] == 0
    for mark, broken in ((0.1, 29), (0.6, 0)):
        _, printed = curricle(f"compare old.csv new.csv --lower-is-better --pass-mark {mark} --json")
        assert len(json.loads(printed)["broken"]) == broken


@pytest.mark.parametrize("header", ["task_id,task,score", "id,task,score", "name,scenario,score"])
def test_a_column_for_the_kind_of_task_is_not_taken_for_the_task(curricle, header):
    old, new = ([header, *(f"t{n},kind {n % 2},{int((n < 4) == side)}" for n in range(8))] for side in (True, False))
    status, printed = curricle("compare old.csv new.csv --max-broken 0 --allow-undecided", old=old, new=new)
    assert status == 2
    assert (advice := f"--column task={header.partition(',')[0]}") in printed
    assert len(json.loads(curricle(f"compare old.csv new.csv {advice} --json")[1])["broken"]) == 4


def test_beside_a_scenario_an_id_names_the_run(curricle):
    rows = ["id,scenario,score", "r1,a,1", "r2,a,0"]
    assert json.loads(curricle("compare a.csv a.csv --json", a=rows)[1]).items() >= {"tasks": 1, "rollouts": 4}.items()


def test_two_measures_are_not_compared_unless_the_user_says_that_they_are_one(curricle):
    status, printed = curricle("compare old.csv new.csv", old=WEAK, new=["task,passed", *STRONG[1:]])
    assert status == 2
    assert "by 'score', and new.csv by 'passed'" in printed
    assert curricle("compare old.csv new.csv --new-column score=passed")[0] == 0
    assert "disagree" in curricle("compare a.csv a.csv", a=["task,score,reward", "a,0.6,0.9"])[1]


@pytest.mark.parametrize(
    ("old", "new", "tasks", "broken"),
    [
        ("a,1 b,0.5 Total,1.5 Average,75%", "a,1 b,0 Total,1 Average,50%", 2, ["b"]),
        ("a,1 b,1 Mean,1", "a,1 b,0 Mean,0.5", 2, ["b"]),
        ("a,1 b,1 sum,1", "a,1 b,1 sum,0", 3, ["sum"]),
        ("a,1 b,1 mean,1", "a,1 b,1 mean,0", 3, ["mean"]),
        ("a,1 b,0 mean,0.5", "a,1 b,0 mean,0", 3, ["mean"]),
        ("a,1 b,0 total,1", "a,0 b,0 total,0", 3, ["a", "total"]),
        ("a,1 b,0 mean,0.5 c,1", "a,1 b,0 mean,0.5 c,1", 4, []),
    ],
)
def test_a_row_is_a_total_only_if_the_sums_bear_that_out(curricle, old, new, tasks, broken):
    files = {"old": ["task,score", *old.split()], "new": ["task,score", *new.split()]}
    result, _ = json.JSONDecoder().raw_decode(curricle("compare old.csv new.csv --json", **files)[1])
    assert (result["tasks"], result["broken"], result["coverage"]) == (tasks, broken, 1)


def test_a_total_that_the_rows_contradict_is_refused(curricle):
    status, printed = curricle("compare a.csv a.csv", a=["task,score", "a,1", "b,1", "Total,3"])
    assert status == 2
    assert "'Total' is 3" in printed and "add up to 2" in printed


def test_ids_pair_across_the_formats_that_eval_writes(curricle, tmp_path):
    names = ["-a", "'-a", "=b", "+1", "@c", "d;=e", "# f", "task", "007", "it's", "mean"]
    rows = [{"task": name, "score": 1, "output": "x\ntask,id,name,score,input\ny"} for name in names]
    (tmp_path / "a.csv").write_text("".join(as_csv(rows, list(rows[0]))), newline="")
    (tmp_path / "a.jsonl").write_text("".join(as_json_lines({**row, "score": 0} for row in rows)))
    assert json.loads(curricle("compare a.csv a.jsonl --json")[1])["broken"] == sorted(names)


def with_details(tmp_path, name, outputs, feedback):
    rows = [
        {"task": task, "score": int(output == "Oslo"), "input": f"Question {task}", "output": output}
        | {"feedback": "" if output == "Oslo" else feedback}
        for task, output in outputs.items()
    ]
    (tmp_path / name).write_text("".join(as_json_lines(rows)))


def test_broken_and_fixed_tasks_are_shown_old_beside_new(curricle, tmp_path):
    with_details(tmp_path, "old.jsonl", {"a": "Oslo", "b": "Rome", "c": "Oslo"}, "Wrong country")
    with_details(tmp_path, "new.jsonl", {"a": "[red]Bergen\x1b[2J", "b": "Oslo", "c": "Oslo"}, "Wrong city")
    broken, fixed = curricle("compare old.jsonl new.jsonl")[1].split("\nBroken\n")[1].split("\nFixed\n")
    assert ["Input:", "Question", "a", "Output:", "Oslo", "Output:", r"[red]Bergen\x1b[2J"] in map(
        str.split, broken.split("\n")
    )
    assert "Wrong city" in broken and "Wrong country" in fixed and "Question c" not in broken + fixed


def test_users_text_stays_text_in_markdown(curricle, tmp_path):
    hostile = ["a | b \\| c", "`` `x` @team #1", "<img src=x> [a](b) **c**", "# Title", "ends in \\"]
    with_details(tmp_path, "old.jsonl", {"`|<b>": "Oslo"}, "")
    with_details(tmp_path, "new.jsonl", {"`|<b>": "\n\n".join(hostile[:3])}, "\n".join(hostile[3:]))
    status, printed = curricle("compare old.jsonl new.jsonl --markdown --max-broken 0")
    blocks = MarkdownIt().enable("table").parse(printed)
    parts = [part for block in blocks for part in block.children or ()]
    assert (status, [block.type for block in blocks].count("td_open")) == (1, 3)
    assert {part.content for part in parts if part.type == "code_inline"} >= {"`|<b>", *hostile}
    assert {part.content for part in parts if part.type == "html_inline"} == {"<br>"}


def test_long_outputs_are_shown_where_they_differ_and_fit_in_a_comment(curricle, tmp_path):
    for name, score, end in (("old", 1, "right"), ("new", 0, "wrong")):
        texts = {"input": "i" * 9000, "output": "o" * 2000 + end, "feedback": "f" * 9000}
        rows = ({"task": f"{n}" + "t" * 500, "score": (score + n) % 2, **texts} for n in range(200))
        (tmp_path / f"{name}.jsonl").write_text("".join(as_json_lines(rows)))
    _, printed = curricle("compare old.jsonl new.jsonl --markdown")
    assert "oright" in printed and "owrong" in printed and "of 100" in printed
    assert len(printed) < 65_536


def test_a_run_or_its_export_compares_the_winner_with_the_seed(curricle, tmp_path):
    result = search(tmp_path / "run", brittle="dates")
    of_run = json.loads(curricle("compare run --final --json")[1])
    assert of_run["difference"] == pytest.approx(result.test.gain.mean)
    assert (of_run["split"], of_run["optimistic"], of_run["tasks"], len(of_run["broken"])) == ("test", False, 40, 10)
    assert result.best_id in of_run["note"]
    for name in ("export.csv", "export.jsonl"):
        curricle(f"export rollouts --run run --output {name}")
        assert json.loads(curricle(f"compare {name} --final --json")[1]) | {"note": ""} == of_run | {"note": ""}

    search(tmp_path / "sound")
    curricle("export rollouts --run sound --output sound.csv")
    for sides in ("run sound", "export.csv sound.csv", "run sound.csv"):
        status, printed = curricle(f"compare {sides} --json")
        assert (status, json.loads(printed)["fixed"]) == (0, of_run["broken"])


def test_a_run_with_no_test_says_that_its_scores_are_optimistic(curricle, tmp_path):
    search(tmp_path / "run", test=0, validation="full")
    assert "optimistic" in curricle("compare run")[1]
    result = json.loads(curricle("compare run --json")[1])
    assert (result["split"], result["optimistic"], result["tasks"], result["coverage"]) == ("validation", True, 12, 1)


def test_a_run_with_no_winner_is_refused(curricle, tmp_path):
    for kind, message in (("search", "has not finished"), ("ingest", "ingested results")):
        Database.write(tmp_path / kind, kind).close()
        status, printed = curricle(f"compare {kind}")
        assert status == 2
        assert message in printed


def table(rates, tasks=40):
    ease = np.random.default_rng(0).permutation(tasks) / tasks
    rows = [f"c{i},c{i - 1}," + ",".join(str(int(x < rate)) for x in ease) for i, rate in enumerate(rates)]
    return ["candidate,parent," + ",".join(f"t{task}" for task in range(tasks)), *rows]


def test_replay_reports_each_methods_spending_and_choice(curricle):
    from curricle.evaluation.validation.validator import METHODS

    status, printed = curricle("replay run.csv --seeds 3 --json", run=table([0.2, 0.3, 0.1, 0.9, 0.3, 0.2]))
    result = json.loads(printed)
    rows = {row["method"]: row for row in result["methods"]}
    assert (status, result["best"], result["best_score"], tuple(rows)) == (0, "c3", 0.9, tuple(METHODS))
    assert (rows["full"]["rollouts"], rows["full"]["regret"]) == (240, 0)
    assert rows["uniform"]["rollouts"] == 2 * 40 + 4 * 8 >= rows["default"]["rollouts"]
    assert rows["default"]["choices"] == {"c3": 3}
    assert curricle("replay run.csv --seeds 3 --json") == (status, printed)


def test_replay_measures_regret_against_the_record(curricle):
    rates = [0.5, 0.45, 0.55, 0.4, 0.6, 0.5]
    _, printed = curricle("replay run.csv --method uniform --fraction 0.05 --json", run=table(rates))
    (row,) = json.loads(printed)["methods"]
    lost = sum((0.6 - rates[int(name[1:])]) * times for name, times in row["choices"].items()) / 10
    assert 0 < row["regret"] == pytest.approx(lost)
    assert row["found_best"] == row["choices"].get("c4", 0) / 10


def test_replay_takes_blanks_and_repeats_and_keeps_names_as_text(curricle):
    rows = ["candidate,a,b,c", "seed#1,0,1,0", "seed#2,1,0,0", "lost,,,", "[red]\x1bx,1,,1", "last,0,,"]
    status, printed = curricle("replay run.csv --seeds 2", run=rows)
    assert status == 0
    assert "Best on record: [red]\\x1bx (1.000)" in printed
    assert "coverage is 66.7%" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("one.csv", "two or more candidates"),
        ("run.csv --method hajec", "Did you mean 'hajek'"),
        ("run.csv --fraction 20", "fraction"),
        ("run.csv --seeds 0", "seeds is 0"),
    ],
)
def test_replay_refuses_bad_input(curricle, arguments, message):
    status, printed = curricle(f"replay {arguments}", run=table([0.2, 0.3]), one=table([0.2]))
    assert status == 2
    assert message in printed
