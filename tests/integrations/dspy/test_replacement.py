"""What a user of dspy.GEPA expects to go on working."""

import json
import os
import re
import subprocess
import sys
import zlib
from pathlib import Path

import dspy
import pytest
from gepa.core.data_loader import ListDataLoader
from help_desk import (
    COMPLAINTS,
    KEY,
    QUEUES,
    TRAIN,
    VALIDATION,
    Router,
    answer,
    field,
    is_reflection,
    learnt,
    lm,
    metric,
    optimize,
    slow_learner,
    tickets,
)
from projects import query

import curricle
from curricle import CurricleError

ROOT = Path(__file__).parents[3]


def reflections(server):
    return [field(request, "examples_with_feedback") for request in server.requests if is_reflection(request)]


def test_the_same_arguments_serve_both_optimizers(server):
    student = Router()
    for optimizer in (dspy.GEPA, curricle.dspy.GEPA):
        with dspy.context(lm=lm(server.url)):
            arguments = {"metric": metric, "max_metric_calls": 200, "reflection_lm": lm(server.url), "use_merge": True}
            program = optimizer(**arguments).compile(student, trainset=TRAIN, valset=VALIDATION)
            assert program(ticket="Ticket 999 about a parcel").queue == "shipping"
        assert isinstance(program, Router)
    assert learnt(program) == list(QUEUES)
    assert learnt(student) == []


def test_the_program_is_our_winner_where_raw_subset_means_name_another(server, tmp_path):
    easy = [ticket for ticket in tickets(100, 50) if ticket.queue == "general"]
    program = optimize(server.url, log_dir=tmp_path, validation=easy)
    results = program.detailed_results
    [(finished,)] = query(tmp_path, "SELECT data FROM events WHERE kind = 'finished'")
    [(components,)] = query(tmp_path, f"SELECT components FROM candidates WHERE id = '{json.loads(finished)['best']}'")
    [(text,)] = query(tmp_path, f"SELECT text FROM texts WHERE hash = '{json.loads(components)['route']}'")
    assert program.route.signature.instructions == text == results.best_candidate.route.signature.instructions
    raw = [sum(scores.values()) / max(len(scores), 1) for scores in results.val_subscores]
    assert raw.index(max(raw)) == 0 != results.best_idx


def test_parents_do_not_fall_back_to_the_seed_and_nothing_is_merged(server):
    server.script = slow_learner
    results = optimize(server.url, track_best_outputs=True).detailed_results
    assert results.parents == [[None], *([index] for index in range(len(results.parents) - 1))]
    assert len(results.parents) > 2
    assert set(results.highest_score_achieved_per_val_task.values()) == {1}
    assert all(
        isinstance(output, dspy.Prediction) for best in results.best_outputs_valset.values() for _, output in best
    )


def test_instructions_edited_by_hand_join_the_run_and_win_on_their_scores(server):
    mine = "\n".join(f"{topic} => {queue}" for topic, queue in QUEUES.items())
    assert optimize(server.url, from_harness={"route": mine}, max_metric_calls=80).route.signature.instructions == mine
    with pytest.raises(CurricleError, match=r"'rout'.*'route'"):
        optimize(server.url, from_harness={"rout": mine})


def test_reflection_hears_of_the_pattern_and_never_of_validation(server):
    optimize(server.url)
    assert any("Recurring weakness" in shown for shown in reflections(server))
    assert not any(re.search(r"Ticket 1\d\d", shown) for shown in reflections(server))


@pytest.mark.parametrize("budget", [61, 100, 143])
def test_every_call_of_the_metric_is_billed_and_fits_the_budget(server, budget):
    calls = []

    def by_predictor(gold, pred, trace, pred_name, pred_trace):
        calls.append(pred_name)
        if pred_name is None:
            return pred.queue == gold.queue
        assert pred_trace == [trace[0]]
        assert pred_trace[0][0].signature.instructions.startswith("Route the ticket.")
        return dspy.Prediction(score=0.5, feedback=f"{pred_name} said {pred_trace[0][2].queue}")

    program = optimize(server.url, metric=by_predictor, max_metric_calls=budget)
    assert len(calls) == program.detailed_results.total_metric_calls <= budget
    assert calls.count(None) == len(server.requests) - len(reflections(server))
    assert "route said general" in reflections(server)[0]


def test_a_metric_that_ignores_the_predictor_is_called_once_for_each_rollout(server):
    calls = []

    def counted(gold, pred, trace=None, pred_name=None, pred_trace=None):
        calls.append(gold)
        return metric(gold, pred)

    program = optimize(server.url, metric=counted)
    assert len(calls) == program.detailed_results.total_metric_calls == len(server.requests) - len(reflections(server))
    assert any(complaint in reflections(server)[0] for complaint in COMPLAINTS.values())


def test_failures_under_a_bare_score_are_described_by_their_labels(server, tmp_path):
    program = optimize(server.url, metric=lambda gold, pred, *_: gold.queue == pred.queue, log_dir=tmp_path)
    assert ("Expected queue billing, got general.",) in query(tmp_path, "SELECT feedback FROM rollouts")
    assert learnt(program)


@pytest.mark.parametrize("budget", [{"auto": "light"}, {"max_full_evals": 2}])
def test_budgets_in_dspys_terms(server, budget, tmp_path):
    optimize(server.url, max_metric_calls=None, log_dir=tmp_path, **budget)
    theirs = dspy.GEPA(metric, reflection_lm=lm(server.url), **budget)
    expected = theirs.auto_budget(1, 6, len(VALIDATION)) if "auto" in budget else 80
    [(started,)] = query(tmp_path, "SELECT data FROM events WHERE kind = 'started'")
    assert json.loads(started)["max_rollouts"] == expected


def test_a_dollar_ceiling_uses_dspys_prices_for_rollouts_and_patches(server, tmp_path):
    task, reflection = lm(server.url, "gpt-4o-mini"), lm(server.url, "gpt-4o")
    options = {"task_lm": task, "reflection_lm": reflection, "log_dir": tmp_path}
    program = optimize(server.url, max_metric_calls=None, max_usd=0.003, **options)
    spent = sum(entry["cost"] for entry in task.history + reflection.history)
    assert 0.0015 < spent <= 0.003
    assert query(tmp_path, "SELECT max(usd) FROM events")[0][0] == pytest.approx(spent)
    assert reflection.history and learnt(program)


def test_a_dollar_ceiling_needs_a_price(server):
    with pytest.raises(CurricleError, match="usd_per_rollout"):
        optimize(server.url, max_usd=1)
    assert len(server.requests) == 1


@pytest.mark.parametrize("own_model", [False, True])
def test_a_repeat_is_a_new_sample_though_the_model_caches(server, tmp_path, own_model):
    task, program = lm(server.url, cache=True), Router()
    if own_model:
        program.set_lm(task)
    optimize(server.url, program, task_lm=task, log_dir=tmp_path, settings={"order": "shuffled"})  # Each pass repeats.
    [(rollouts, pairs)] = query(tmp_path, "SELECT count(*), count(DISTINCT candidate || item) FROM rollouts")
    assert pairs < rollouts == len(server.requests) - len(reflections(server))
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir() if path.is_file())
    packed = query(tmp_path, "SELECT native FROM rollouts WHERE native IS NOT NULL")
    assert len(packed) == rollouts
    assert KEY.encode() not in stored + b"".join(zlib.decompress(native) for (native,) in packed)


def test_gepas_cache_never_serves_training_for_validation(server):
    unfixable = [ticket.copy(queue="nowhere").with_inputs("ticket") for ticket in VALIDATION]
    options = {"metric": lambda gold, pred, *_: gold.queue == pred.queue, "validation": unfixable}
    results = optimize(server.url, gepa_kwargs={"cache_evaluation": True}, **options).detailed_results
    assert len(results.candidates) > 1
    assert {score for scores in results.val_subscores for score in scores.values()} == {0}


def test_two_predictors_parallel_proposals_and_a_proposer_of_ones_own(server):
    class Checked(Router):
        def __init__(self):
            super().__init__()
            self.check = dspy.Predict(dspy.Signature("ticket -> queue", "Check the ticket."))

        def forward(self, ticket):
            self.check(ticket=ticket)
            return self.route(ticket=ticket)

    seen = []

    def proposer(candidate, reflective_dataset, components_to_update):
        seen.append((components_to_update, dspy.settings.lm))
        topics = sorted({record["Inputs"]["ticket"].split()[-1] for record in reflective_dataset["route"]} & {*QUEUES})
        return {"route": candidate["route"] + "".join(f"\n{topic} => {QUEUES[topic]}" for topic in topics)}

    task = lm(server.url)
    options = {"instruction_proposer": proposer, "reflection_lm": None, "component_selector": "all", "task_lm": task}
    program = optimize(server.url, Checked(), settings={"proposals": 2}, **options)
    assert learnt(program) == list(QUEUES)
    assert all(components == ["route", "check"] and used is task for components, used in seen)


def test_a_predictor_that_never_runs_costs_no_reflection(server):
    program = Router()
    program.spare = dspy.Predict("text -> summary")
    assert learnt(optimize(server.url, program))
    assert all("Route" in field(request, "current_instruction") for request in filter(is_reflection, server.requests))


def test_loaders_callbacks_stoppers_and_objectives(server):
    class Listener:
        def __init__(self):
            self.accepted = 0

        def on_candidate_accepted(self, event):
            self.accepted += 1

    def with_objectives(gold, pred, *_):
        return dspy.Prediction(**metric(gold, pred), objective_scores={"brevity": 1 / len(pred.queue)})

    listener = Listener()
    hooks = {"callbacks": [listener], "stop_callbacks": lambda state: listener.accepted == 1}
    data = {"train": ListDataLoader(TRAIN), "validation": ListDataLoader(VALIDATION)}
    results = optimize(
        server.url, metric=with_objectives, gepa_kwargs=hooks, settings={"validation": "full"}, **data
    ).detailed_results
    assert len(results.candidates) == 2
    assert results.objective_pareto_front["brevity"] > 0


def test_without_a_valset_it_splits_and_says_so(server, caplog):
    assert learnt(optimize(server.url, train=TRAIN + VALIDATION, validation=None))
    assert "seeded split" in caplog.text


def test_settings_are_not_overridden_by_dspys_defaults(server, tmp_path):
    options = {"perfect_score": 10, "failure_score": -5, "settings": {"seed": 7, "batch_size": 2}, "log_dir": tmp_path}
    assert learnt(optimize(server.url, metric=lambda gold, pred, *_: 10 * (gold.queue == pred.queue), **options))
    kept = json.loads(query(tmp_path, "SELECT value FROM meta WHERE key = 'settings'")[0][0])
    assert [kept[name] for name in ("seed", "batch_size", "score_range", "pass_mark")] == [7, 2, [-5, 10], 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidate_selection_strategy": "current_best"}, "curricle chooses parents"),
        ({"gepa_kwargs": {"batch_sampler": object()}}, "curricle chooses each batch"),
        ({"gepa_kwargs": {"val_evaluation_policy": object()}}, "chooses the validation tasks"),
        ({"gepa_kwargs": {"use_merge": True}}, "merged candidate"),
        ({"gepa_kwargs": {"adapter": object()}}, "adapter cannot be in gepa_kwargs"),
        ({"gepa_kwargs": {"calbacks": []}}, "Did you mean 'callbacks'"),
        ({"pass_mark": 0.8}, "is a setting"),
        ({"auto": "light"}, "Give one of"),
        ({"auto": "lite", "max_metric_calls": None}, "Choose from"),
        ({"max_metric_calls": 5}, "budget"),
        ({"reflection_lm": None}, "Nothing would write"),
        ({"train": [dspy.Example(ticket="Hello")]}, "with_inputs"),
        ({"train": []}, "empty"),
        ({"validation": TRAIN[:5]}, "overlap"),
        ({"program": dspy.Module()}, "no predictors"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(server, options, message):
    with pytest.raises(CurricleError, match=message):
        optimize(server.url, **options)
    assert not server.requests


def test_the_example_runs(server, tmp_path):
    def script(request):
        if is_reflection(request):
            hints = re.findall(r"Write dates .*?\.|Name .*?\.|Give .*?\.", field(request, "examples_with_feedback"))
            return {"new_instruction": " ".join([field(request, "current_instruction"), *sorted(set(hints))])}
        instructions, message = request["messages"][0]["content"], field(request, "message")
        amount, day, month = re.search(r"(\d+\.\d\d).*?(\d+)/(\d+)/2025", message).groups()
        entry = {
            "date": f"2025-{month}-{day}" if "Write dates" in instructions else f"2025-{day}-{month}",
            "amount": amount.replace(".", "") if "Give" in instructions else amount,
        }
        return answer(**entry)

    server.script = script
    command = [sys.executable, ROOT / "examples/dspy/expenses.py", "openai/scripted", "--api-base", server.url]
    environment = {**os.environ, "OPENAI_API_KEY": KEY}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "Test score: 0% before, 100% after" in done.stdout


def test_the_manuals_code_runs(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {
        "program": Router(),
        "metric": metric,
        "trainset": TRAIN,
        "valset": VALIDATION,
        "strong_lm": lm(server.url),
    }
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/dspy.md").read_text(), re.S)
    with dspy.context(lm=lm(server.url)):
        exec("\n".join(blocks), names)
    assert learnt(names["optimized"]) == list(QUEUES)


def test_without_dspy_the_import_names_the_extra():
    code = "import sys; sys.modules['dspy'] = None; import curricle.dspy"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert 'pip install ".[dspy]"' in done.stderr
