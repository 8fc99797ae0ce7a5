"""MLflow's own `optimize_prompts`, with a real tracking store and a scripted reflection model."""

from statistics import fmean

import mlflow
import openai
import pytest
from mlflow.entities import Feedback
from mlflow.genai.optimize import GepaPromptOptimizer
from mlflow.genai.scorers import scorer
from reflection import reflect
from scripted_server import Reply, ScriptedServer
from skills import MISTAKES, SEED, rows, settings, tasks

import curricle


@pytest.fixture(scope="module", autouse=True)
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("prompts", str(folder / "artifacts")))


@scorer
def right(inputs, outputs):
    return Feedback(value=outputs == "done", rationale=f"The agent {MISTAKES[inputs['skill']]}.")


@scorer
def polite(outputs):
    return Feedback(value=True, rationale="Nothing rude was said.")


def optimize(server, count, before=lambda: None, **overrides):
    server.script, calls = reflect, []
    prompt = mlflow.genai.register_prompt("task", SEED["prompt"])

    def predict(request, skill):
        before()
        calls.append(request)
        return "done" if skill in prompt.format() else "failed"

    data = [
        {"inputs": {"request": one["input"], "skill": one["skill"]}, "outputs": "done"} for one in tasks("t", count)
    ]
    with mlflow.start_run() as run, curricle.gepa.swapped_in(settings=settings(), **overrides):
        result = mlflow.genai.optimize_prompts(
            predict_fn=predict,
            train_data=data,
            prompt_uris=[prompt.uri],
            optimizer=GepaPromptOptimizer("openai:/scripted"),
            scorers=[right, polite],
        )
    return result, run.info.run_id, calls


@pytest.mark.parametrize(("count", "said"), [(36, "24 items for training and 12"), (10, "too few to hold any back")])
def test_the_chart_the_candidates_and_the_scores_by_scorer_are_measured(server, caplog, tmp_path, count, said):
    result, run, _ = optimize(server, count, run_dir=tmp_path)
    assert said in caplog.text
    chart, charted = mlflow.MlflowClient().get_metric_history(run, "eval_score.right"), {}
    for point in chart:
        folder = f"runs:/{run}/prompt_candidates/iteration_{point.step}"
        text, table = (
            mlflow.artifacts.load_text(f"{folder}/task.txt"),
            mlflow.artifacts.load_dict(f"{folder}/eval_results.json"),
        )
        assert point.value == pytest.approx(fmean(row[0]["skill"] in text for row in table["data"]))
        charted[text] = point.value
    assert len(charted) == len(chart)
    first, last = charted[SEED["prompt"]], charted[result.optimized_prompts[0].template]
    assert first < last
    assert result.initial_eval_score_per_scorer == pytest.approx({"right": first, "polite": 1})
    assert result.final_eval_score_per_scorer == pytest.approx({"right": last, "polite": 1})
    assert (result.initial_eval_score, result.final_eval_score) == pytest.approx(((first + 1) / 2, (last + 1) / 2))
    failures = rows(tmp_path, "SELECT feedback FROM rollouts WHERE split = 'train' AND score < 1")
    assert failures and all(text.startswith("right: The agent") and "rude" not in text for (text,) in failures)


def test_an_outage_that_mlflow_hides_pauses_the_run_unscored_and_it_carries_on(server, tmp_path):
    with ScriptedServer(["ok"] * 25 + [Reply(hang_up=True)]) as provider:
        client = openai.OpenAI(base_url=provider.url, api_key="scripted", max_retries=0)

        def ask():
            client.chat.completions.create(model="scripted", messages=[{"role": "user", "content": "Go."}])

        with pytest.raises(curricle.Paused):
            optimize(server, 36, ask, run_dir=tmp_path)
    [(scored,)] = rows(tmp_path, "SELECT count(*) FROM rollouts WHERE score IS NOT NULL")
    assert 20 <= scored <= 25
    result, _, calls = optimize(server, 36, run_dir=tmp_path)
    assert result.final_eval_score > result.initial_eval_score
    assert len(calls) <= 100 - scored + 1  # MLflow tries the program once by itself.
