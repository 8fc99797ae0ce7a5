"""What the swap reports: each figure is right or left out, and the caller is told what they would want to know."""

import asyncio
import logging
import math
from statistics import fmean

import gepa
import pytest
from gepa.logging.experiment_tracker import ExperimentTracker
from skills import SEED, TRAIN, VALIDATION, Agent, Killed, Lines, ask_and_tell, curriculum, failing, on_gepa, settings


class TwoGoals(Agent):
    def evaluate(self, batch, candidate, capture_traces=False):
        done = super().evaluate(batch, candidate, capture_traces)
        done.objective_scores = [{"right": score, "short": 1 / len(candidate["prompt"])} for score in done.scores]
        return done


@pytest.mark.parametrize("validation", ["default", "full"])
def test_each_field_of_the_result_is_right_or_empty(validation):
    result = on_gepa(agent := TwoGoals(luck=0.1), settings=settings(validation=validation), max_metric_calls=200)
    truth = [[agent.attempt(candidate, task)[0] for task in VALIDATION] for candidate in result.candidates]
    full = [len(scores) == len(VALIDATION) for scores in result.val_subscores]
    assert len(full) > 2 and all(full) == (validation == "full")
    assert (result.num_val_instances, result.num_full_val_evals) == (len(VALIDATION), sum(full))
    for task, named in result.per_val_instance_best_candidates.items():
        best = {n for n, scores in enumerate(truth) if scores[task] == max(row[task] for row in truth)}
        assert named == best or (not named and not all(full))
        assert {n for n, _ in result.best_outputs_valset.get(task, ())} <= best
    for score, ran, scores in zip(result.val_aggregate_scores, result.val_subscores, truth, strict=True):
        assert score == -math.inf or score == pytest.approx(fmean(scores[task] for task in ran))
    assert result.val_aggregate_scores[result.best_idx] == max(result.val_aggregate_scores) > 0
    means = [fmean(scores) for scores in truth]
    told = [one.get("right") for one in result.val_aggregate_subscores or [{}] * len(full)]
    assert told == [mean if is_full else None for mean, is_full in zip(means, full, strict=True)]
    fronts = {"right": {n for n, mean in enumerate(means) if mean == max(means)}, "short": {0}}
    assert result.per_objective_best_candidates == (fronts if all(full) else None)
    assert "<html" in result.candidate_tree_html()


def test_callbacks_get_the_events_and_fields_that_gepa_gives_them():
    class Shapes(dict):
        def __getattr__(self, name):
            return lambda event: self.update({name: set(event)})

    ours, theirs = Shapes(), Shapes()
    on_gepa(Agent(duds=0.4), callbacks=[ours], settings=settings(method="activesaddler"), max_metric_calls=200)
    plain = {"adapter": Agent(duds=0.4), "logger": Lines(), "max_metric_calls": 200, "skip_perfect_score": False}
    gepa.optimize(SEED, TRAIN, VALIDATION, callbacks=[theirs], **plain)
    assert dict(ours) == dict(theirs)


def test_the_log_the_callbacks_and_the_trackers_give_only_measured_scores(monkeypatch):
    metrics, tables = [], set()
    for name in ("initialize", "start_run", "end_run", "log_config", "log_summary", "log_html"):
        monkeypatch.setattr(ExperimentTracker, name, lambda *_: None)
    monkeypatch.setattr(ExperimentTracker, "log_metrics", lambda _, values, step: metrics.append(values))
    monkeypatch.setattr(ExperimentTracker, "log_table", lambda _, name, **__: tables.add(name))

    class Told(list):
        on_valset_evaluated = list.append

    result = on_gepa(agent := Agent(), logger=(lines := Lines()), callbacks=[told := Told()], use_mlflow=True)
    assert not [line for line in lines if "full" in line or "pareto" in line.lower()]
    scored = [one for one in metrics if "val_program_average" in one]
    assert {0, result.best_idx} <= {event["candidate_idx"] for event in told}
    for event, logged in zip(told, scored, strict=True):
        true = [agent.attempt(event["candidate"], VALIDATION[task])[0] for task in event["scores_by_val_id"]]
        assert event["average_score"] == logged["val_program_average"] == pytest.approx(fmean(true))
        assert any(f"Program {event['candidate_idx']} scored {fmean(true):.4g} on {len(true)} of" in x for x in lines)
    assert tables == {"candidates", "proposals", "valset_scores"}


@pytest.mark.parametrize(
    "argument",
    [
        {"frontier_type": "objective"},
        {"skip_perfect_score": False},
        {"max_merge_invocations": 9},
        {"perfect_score": 0.8},
        {"reflection_lm_kwargs": {"temperature": 0}},
    ],
    ids=str,
)
def test_an_argument_without_effect_says_so(argument, caplog):
    on_gepa(Agent(), logger=(lines := Lines()), max_metric_calls=40, **argument)
    [name] = argument
    assert name in lines[0] and "has no effect" in lines[0] and caplog.text.count("has no effect") == 1


def through_gepa(agent, caplog, **changes):
    on_gepa(agent, logger=(lines := Lines()), **changes)
    return "\n".join(lines)


def through_curriculum(agent, caplog, **changes):
    caplog.clear()
    with caplog.at_level(logging.INFO, "curricle"):
        ask_and_tell(agent, **changes)
    return caplog.text


@pytest.mark.parametrize("run", [through_gepa, through_curriculum])
def test_the_caller_hears_the_forecast_and_of_resuming_and_of_a_run_without_patches(run, caplog, tmp_path):
    said = run(Agent(), caplog)
    assert said.count("150 rollouts buys roughly") == 1 and "Resuming" not in said and "No patch" not in said
    with pytest.raises(Killed):
        run(killed := failing(Agent(), Killed, [2], ["patch"]), caplog, run_dir=tmp_path)
    said = run(Agent(), caplog, run_dir=tmp_path)
    assert said.count(f"Resuming: {killed.rollouts} recorded rollouts") == 1 and "No patch" not in said
    perfect = Agent()
    perfect.attempt = lambda *_: (1.0, "")
    assert run(perfect, caplog).count("No patch was tried, so the seed is returned.") == 1


class Awaiting(Agent):
    async def evaluate(self, *args, **kwargs):
        return super().evaluate(*args, **kwargs)

    async def make_reflective_dataset(self, *args):
        return super().make_reflective_dataset(*args)

    async def propose_new_texts(self, *args):
        return super().propose_new_texts(*args)


def test_an_async_adapter_and_an_async_evaluate_are_awaited_inside_a_running_loop():
    async def evaluate(harness, batch):
        return Agent().run(harness, batch)

    async def notebook():
        with curriculum(Agent(), evaluate=evaluate) as search:
            return on_gepa(Awaiting()), search.ask()

    result, brief = asyncio.run(notebook())
    assert result.to_dict() == on_gepa(Agent()).to_dict()
    assert min(rollout.score for rollout in brief.rollouts) == 0
