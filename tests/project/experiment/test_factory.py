import json

import pytest
from projects import curricle, lines_of

PROBLEM = """
from pathlib import Path
from gepa.core.adapter import EvaluationBatch

SKILLS = ("dates", "paging", "units", "quoting")

class Adapter:
    def evaluate(self, batch, candidate, capture_traces=False):
        with Path(__file__).with_name("calls.log").open("a") as log:
            log.writelines(task["id"] + "\\n" for task in batch)
        scores = [float(task["skill"] in candidate["prompt"]) for task in batch]
        traces = [{"feedback": f"Mishandled {t['skill']}.", "score": s} for t, s in zip(batch, scores)]
        return EvaluationBatch(scores, scores, traces if capture_traces else None)

    def make_reflective_dataset(self, candidate, evaluation, components):
        return {"prompt": [trace for trace in evaluation.trajectories if not trace["score"]]}

    def propose_new_texts(self, candidate, dataset, components):
        return {"prompt": candidate["prompt"] + dataset["prompt"][0]["feedback"]}

def test_score(candidate):
    return sum(skill in candidate["prompt"] for skill in SKILLS) / 4

def make(seed):
    tasks = [{"id": f"{seed}-{n}", "skill": SKILLS[n % 4]} for n in range(40)]
    problem = {"seed_candidate": {"prompt": "dates"}, "trainset": tasks[:20], "valset": tasks[20:32]}
    return {**problem, "adapter": Adapter(), LAST}
"""
CONFIG = """
[experiment]
problem = "problem.py:make"
seeds = [3, 5]
budgets = [60]
[experiment.methods.gepa]
optimizer = "gepa"
[experiment.methods.default]
embedder = "text"
"""


def config_with(folder, last):
    (folder / "problem.py").write_text(PROBLEM.replace("LAST", last))
    (folder / "experiment.toml").write_text(CONFIG)
    return folder / "experiment.toml"


@pytest.mark.parametrize(("last", "tested"), [("'test_score': test_score", False), ("'testset': tasks[32:]", True)])
def test_a_factory_makes_each_seeds_problem_and_replays_for_free(tmp_path, last, tested):
    config = config_with(tmp_path, last)
    results = json.loads(curricle("experiment", config, "--json"))
    calls = lines_of(tmp_path / "calls.log")
    searched = [call for call in calls if int(call[2:]) < 32]
    assert {call[0] for call in calls} == {"3", "5"} and (searched != calls) == tested
    assert len(searched) == sum(run["account"]["rollouts"] for run in results["runs"])
    assert all(run["gain"]["mean"] == run["test"]["mean"] - 0.25 > 0 for run in results["runs"])

    for shortcut in tmp_path.rglob("outcome.json"):
        shortcut.unlink()
    assert json.loads(curricle("experiment", config, "--json")) == results
    assert lines_of(tmp_path / "calls.log") == calls


@pytest.mark.parametrize(
    ("last", "message"),
    [("", "either a testset"), ("'test_set': []", "Did you mean 'testset'?"), ("'x': 1 / 0", "ZeroDivisionError")],
)
def test_a_faulty_factory_is_named(tmp_path, last, message):
    assert message in curricle("experiment", config_with(tmp_path, last), refused=True)
