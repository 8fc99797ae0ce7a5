"""Files that the tools really write are read as the tools themselves score them."""

import json
import os
import statistics
import subprocess
import sys

import dspy
import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import Score, accuracy, match, mean, scorer
from inspect_ai.solver import solver

from curricle.core.errors import InputError
from curricle.readers.scores import read_results


def task_means(path, **options):
    scores = read_results(path, options).scores.values()
    return [None if None in repeats else statistics.mean(repeats) for repeats in scores]


@solver
def right_on_some_epochs(crash_on=None):
    async def solve(state, generate):
        if state.sample_id == crash_on:
            raise KeyError("city")
        state.output = ModelOutput.from_content("m", "yes" if state.epoch < state.sample_id else "no")
        return state

    return solve


@scorer(metrics={"tone": [mean()], "facts": [accuracy()]})
def judge():
    async def score(state, target):
        return Score(value={"tone": 1, "facts": float(state.sample_id == 1)})

    return score


def inspect_log(folder, log_format="eval", crash_on=None, **settings):
    samples = [Sample(f"Question {n}", target="yes", id=n) for n in range(1, 5)]
    task = inspect_ai.Task(samples, solver=right_on_some_epochs(crash_on), **{"scorer": match(), **settings})
    (log,) = inspect_ai.eval(task, model="mockllm/model", log_dir=str(folder), log_format=log_format, display="none")
    return log


@pytest.mark.parametrize(
    ("reducer", "log_format"), [("mean", "eval"), ("max", "json"), ("at_least_3", "eval"), ("pass_at_2", "eval")]
)
def test_inspect_reducers(tmp_path, reducer, log_format):
    log = inspect_log(tmp_path, log_format, epochs=inspect_ai.Epochs(3, reducer))
    assert statistics.mean(task_means(tmp_path)) == pytest.approx(log.results.scores[0].metrics["accuracy"].value)


def test_inspect_headline_may_be_part_of_a_second_scorer(tmp_path):
    inspect_log(tmp_path, scorer=[match(), judge()], headline_metric="judge.facts")
    assert statistics.mean(task_means(tmp_path)) == 0.25
    assert statistics.mean(task_means(tmp_path, columns={"score": "judge.tone"})) == 1
    assert statistics.mean(task_means(tmp_path, columns={"score": "match"})) == 0.75


@pytest.mark.parametrize(("score_on_error", "score"), [(True, 0), (False, None)])
def test_inspect_samples_that_raised(tmp_path, score_on_error, score):
    inspect_log(tmp_path, crash_on=4, fail_on_error=False, score_on_error=score_on_error)
    assert sorted(task_means(tmp_path), key=str) == sorted([0, 1, 1, score], key=str)


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize("raises_on", ["0", "3", None])
def test_dspy_tables(tmp_path, form, raises_on):
    def program(context, claim):
        if claim == raises_on:
            raise KeyError(claim)
        return dspy.Prediction(reasoning=f"Step {claim}", answer="ab"[int(claim) % 2], score=0.9)

    def judged(example, prediction, trace=None):
        right = example.answer == prediction.answer
        return dspy.Prediction(feedback="It's wrong", score=float(right)) if form == "csv" else right

    examples = [dspy.Example(context="c", answer="a", claim=str(n)).with_inputs("context", "claim") for n in range(6)]
    path = tmp_path / f"a.{form}"
    stated = dspy.Evaluate(devset=examples, metric=judged, num_threads=1, **{f"save_as_{form}": str(path)})(program)
    assert len(means := task_means(path)) == 6
    assert 100 * statistics.mean(means) == pytest.approx(stated.score, abs=0.01)


DEEPEVAL_RUN = """
from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, ErrorConfig
from deepeval.metrics import ExactMatchMetric
from deepeval.test_case import LLMTestCase

class Judge(ExactMatchMetric):
    def measure(self, case, *arguments, **options):
        if case.input == "down":
            raise ConnectionError("The judge is down")
        return super().measure(case, *arguments, **options)

asked = [("same", "a"), ("same", "b"), ("down", "a")]
cases = [LLMTestCase(input=text, actual_output="a", expected_output=right) for text, right in asked]
evaluate(cases, [Judge()], async_config=AsyncConfig(run_async=False), error_config=ErrorConfig(ignore_errors=True))
"""


def test_deepeval_runs(tmp_path):
    settings = {**os.environ, "DEEPEVAL_RESULTS_FOLDER": "results"}
    subprocess.run([sys.executable, "-c", DEEPEVAL_RUN], cwd=tmp_path, env=settings, check=True)
    assert task_means(tmp_path / "results") == [1, 0, None]


def test_lm_eval_samples(tmp_path):
    (tmp_path / "data.jsonl").write_text("".join(json.dumps({"q": f"Q{n}", "a": n % 2}) + "\n" for n in range(9)))
    task = {
        "task": "pick",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "data.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "q",
        "doc_to_target": "a",
        "doc_to_choice": ["no", "surely yes"],
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    (tmp_path / "pick.yaml").write_text(json.dumps(task))
    command = ["-m", "lm_eval", "--model", "dummy", "--tasks", "pick.yaml", "--log_samples", "--output_path", "out"]
    subprocess.run([sys.executable, *command], cwd=tmp_path, env={**os.environ, "HF_HOME": "cache"}, check=True)
    stated = json.loads(next(tmp_path.glob("out/*/results*")).read_text())["results"]["pick"]
    for metric in ("acc", "acc_norm"):
        means = task_means(tmp_path / "out", columns={"score": metric})
        assert statistics.mean(means) == pytest.approx(stated[f"{metric},none"])
    samples = next(tmp_path.glob("out/*/samples*"))
    samples.write_text(samples.read_text().partition("\n")[2])
    with pytest.raises(InputError, match="number of runs is 9, but its records give 8"):
        task_means(tmp_path / "out")


SUITE = """
import pytest

@pytest.fixture
def leaky():
    yield
    raise KeyError

def test_passes(): pass
def test_fails_twice(leaky): assert False
def test_passes_but_leaks(leaky): pass
def test_subtests(subtests):
    for n in range(3):
        with subtests.test(n=n): assert n == 0
def test_provider(): raise ConnectionRefusedError
@pytest.mark.xfail
def test_known(): assert False
"""


def test_pytest_reports(tmp_path):
    (tmp_path / "test_a.py").write_text(SUITE)
    subprocess.run([sys.executable, "-m", "pytest", "--junitxml=a.xml"], cwd=tmp_path, capture_output=True, check=False)
    assert task_means(tmp_path / "a.xml") == [1, 0, 0, 0, None]
