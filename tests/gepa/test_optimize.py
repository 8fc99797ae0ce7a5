"""The swap for gepa.optimize."""

import json
import logging
import random
import re

import gepa
import pytest
from gepa.adapters.default_adapter.default_adapter import EvaluationResult
from gepa.core.data_loader import ListDataLoader
from gepa.proposer.reflective_mutation.reflection_lm import ReflectionProposal
from skills import MISTAKES, SEED, TRAIN, VALIDATION, Agent, Lines, failing, on_gepa, rows, settings, skills_in, tasks

import curricle
from curricle.curriculum.patches import candidate_id
from curricle.gepa._records import CONTEXT_KEY


class Mute(Agent):
    propose_new_texts = None


class Heard:
    def __init__(self):
        self.events = []

    def __getattr__(self, name):
        return lambda event: self.events.append((name, event))

    def of(self, name):
        return [event for heard, event in self.events if heard == name]


def reflect(prompt):
    """A reflection model that names the first mistake it is shown."""
    current = re.search(r"```\n(.*?)\n```", prompt, re.DOTALL)[1]
    shown = sorted((prompt.find(mistake), skill) for skill, mistake in MISTAKES.items() if mistake in prompt)
    return f"```\n{current} Mind {shown[0][1]}.\n```"


def test_it_returns_gepas_result_with_a_better_harness():
    agent = Agent()
    result = on_gepa(agent)
    assert isinstance(result, gepa.GEPAResult)
    assert len(skills_in(result.best_candidate)) >= 4
    assert result.candidates[0] == SEED and result.total_metric_calls == agent.rollouts <= 150
    assert all(parent < child for child, (parent,) in enumerate(result.parents) if child)
    assert result.discovery_eval_counts == sorted(result.discovery_eval_counts)
    assert gepa.GEPAResult.from_dict(json.loads(json.dumps(result.to_dict()))).best_candidate == result.best_candidate


def test_it_needs_no_further_argument_and_takes_positional_ones(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    result = curricle.gepa.optimize(SEED, TRAIN, VALIDATION, Agent(), max_metric_calls=100, settings=settings())
    assert result.best_candidate != SEED
    assert "curricle: step 1 is a draw: " in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_the_winner_is_ours_though_raw_subset_means_favour_another(tmp_path):
    class EasyValidation(Agent):
        def attempt(self, harness, task):
            return (1.0, "Passed.") if "held" in task["id"] else super().attempt(harness, task)

    result = on_gepa(EasyValidation(), trainset=tasks("train", 120), run_dir=tmp_path, max_metric_calls=250)
    [(finished,)] = rows(tmp_path, "SELECT data FROM events WHERE kind = 'finished'")
    assert candidate_id(result.best_candidate) == json.loads(finished)["best"]
    assert result.val_aggregate_scores[result.best_idx] == result.val_aggregate_scores[0] == 1
    raw = [sum(scores.values()) / max(len(scores), 1) for scores in result.val_subscores]
    assert raw.index(max(raw)) == 0 != result.best_idx


def test_children_build_on_each_other_rather_than_on_the_seed():
    result = on_gepa(Agent())
    assert len(result.candidates) >= 4 and result.parents.count([0]) == 1


def test_task_lm_and_reflection_lm_work_through_the_default_adapter():
    def as_questions(items):
        return [{"input": f"{t['input']}: {t['skill']}", "answer": "done", "additional_context": {}} for t in items]

    def task_lm(messages):
        asked.append(messages)
        skill = messages[1]["content"].split()[-1]
        return "done" if skill in messages[0]["content"] else f"I {MISTAKES[skill]}"

    def evaluator(data, response):
        return EvaluationResult(float(response == "done"), f"It said: {response}", {"brevity": 1 / len(response)})

    for extra in ({}, {"evaluator": evaluator}):
        asked, prompts = [], []
        result = on_gepa(
            None,
            trainset=as_questions(TRAIN),
            valset=as_questions(VALIDATION),
            task_lm=task_lm,
            reflection_lm=lambda prompt, prompts=prompts: prompts.append(prompt) or reflect(prompt),
            **extra,
        )
        assert len(skills_in(result.best_candidate)) >= 3 and len(asked) == result.total_metric_calls
        assert all(CONTEXT_KEY in prompt and "of held" not in prompt for prompt in prompts)


def test_a_writer_that_gives_only_new_rules_keeps_the_seeds_text_and_repeats_nothing():
    def add_rules(prompt):
        assert '"From Example 1:' in prompt
        shown = [skill for skill, mistake in MISTAKES.items() if mistake in prompt]
        return f"```\nFrom Example 1: Mind {shown[0]}.\nFrom Example 2: Be brief.\n```"

    best = on_gepa(Mute(), reflection_lm=add_rules).best_candidate
    first, *rules = best["prompt"].splitlines()
    assert first == SEED["prompt"] and len(skills_in(best)) >= 4
    assert rules.count("- Be brief.") == 1 and all(rule.startswith("- ") for rule in rules)


@pytest.mark.parametrize(
    ("name", "text"),
    [("solver", "def solve(task):\n    pass"), ("tools", '{"search": "Finds pages."}'), ("agent.yaml", "steps: 3")],
)
def test_code_and_data_are_rewritten_and_never_given_a_list_of_rules(name, text):
    class Whole(Mute):
        def make_reflective_dataset(self, candidate, evaluation, components):
            return dict.fromkeys(
                components, super().make_reflective_dataset(candidate, evaluation, ["prompt"])["prompt"]
            )

    def model(prompt):
        prompts.append(prompt)
        return f"```\n{text}\n```" if text in prompt else reflect(prompt)

    prompts = []
    on_gepa(Whole(), seed_candidate={**SEED, name: text}, reflection_lm=model)
    assert {(text in prompt, "From Example 1:" in prompt) for prompt in prompts} == {(True, False), (False, True)}


def test_a_prompt_template_a_custom_proposer_and_a_strategy_are_each_used():
    prompts = []
    template = "Mine:\n```\n<curr_param>\n```\n<side_info>"
    on_gepa(Mute(), reflection_lm=lambda p: prompts.append(p) or reflect(p), reflection_prompt_template=template)
    assert prompts and all(prompt.startswith("Mine:") for prompt in prompts)

    assert on_gepa(Mute(), custom_candidate_proposer=Agent().propose_new_texts).best_candidate != SEED

    class Strategy:
        def __init__(self, generation):
            self.generation = generation

        def reflect(self, *job):
            generations.append(self.generation)
            return ReflectionProposal(Agent().propose_new_texts(*job)), Strategy(self.generation + 1)

    generations = []
    on_gepa(Mute(), reflection_strategy=Strategy(0))
    assert generations[:3] == [0, 1, 2]


def test_an_adapter_without_the_propose_attribute_still_gets_patches():
    class Bare:
        evaluate, make_reflective_dataset = Agent().evaluate, Agent().make_reflective_dataset

    assert on_gepa(Bare(), reflection_lm=reflect).best_candidate != SEED


@pytest.mark.parametrize(("selector", "first"), [("round_robin", ["a"]), ("all", ["a", "b"])])
def test_the_module_selector_chooses_components(selector, first):
    agent = Agent()
    on_gepa(agent, seed_candidate={"a": "One.", "b": "Two."}, module_selector=selector)
    assert list(agent.datasets[0]) == first and "b" in agent.datasets[1]


def test_callbacks_hear_a_coherent_run():
    agent, heard = Agent(duds=0.4), Heard()
    result = on_gepa(agent, callbacks=[heard])
    assert [heard.events[0][0], heard.events[-1][0]] == ["on_optimization_start", "on_optimization_end"]
    assert len(heard.of("on_iteration_start")) == len(heard.of("on_iteration_end")) >= len(agent.datasets)
    assert len(heard.of("on_proposal_start")) == len(agent.datasets)
    assert [e["new_candidate_idx"] for e in heard.of("on_candidate_accepted")] == [*range(1, len(result.candidates))]
    assert heard.of("on_candidate_rejected") and all(e["reason"] for e in heard.of("on_candidate_rejected"))
    used = [event["metric_calls_used"] for event in heard.of("on_budget_updated")]
    assert used == sorted(used) and used[-1] == agent.rollouts
    assert heard.of("on_budget_updated")[-1]["metric_calls_remaining"] == 150 - agent.rollouts
    assert heard.of("on_optimization_end")[0]["best_candidate_idx"] == result.best_idx
    batches = [[TRAIN[n]["id"] for n in event["minibatch_ids"]] for event in heard.of("on_minibatch_sampled")]
    for batch, dataset in zip(batches, agent.datasets, strict=True):
        assert batch == [record["id"] for record in dataset["prompt"][: len(batch)]]


def test_a_failing_callback_is_a_warning_as_in_gepa():
    class Broken:
        def on_iteration_end(self, event):
            raise RuntimeError("mine")

    assert on_gepa(Agent(), callbacks=[Broken()]).best_candidate != SEED


def test_loaders_keep_their_own_ids():
    class ByName:
        def __init__(self, items):
            self.items = {task["id"].upper(): task for task in items}

        def all_ids(self):
            return list(self.items)

        def fetch(self, ids):
            return [self.items[name] for name in ids]

        def __len__(self):
            return len(self.items)

    result = on_gepa(Agent(), trainset=ListDataLoader(TRAIN), valset=ByName(VALIDATION))
    assert result.best_candidate == on_gepa(Agent()).best_candidate
    assert all(name.startswith("HELD-") for scores in result.val_subscores for name in scores)


def test_the_cache_never_serves_a_training_score_for_validation():
    class HardValidation(Agent):
        def attempt(self, harness, task):
            return (0.25, "Held.") if "held" in task["id"] else super().attempt(harness, task)

    result = on_gepa(HardValidation(), cache_evaluation=True)
    assert len(result.candidates) > 1
    assert {score for scores in result.val_subscores for score in scores.values()} == {0.25}


def test_without_a_valset_it_makes_a_seeded_split_and_says_so(caplog, tmp_path):
    def held(seed, name):
        on_gepa(agent := Agent(), valset=None, seed=seed, run_dir=tmp_path / name, max_metric_calls=50)
        ids = {row[0] for row in rows(tmp_path / name, "SELECT id FROM items WHERE split = 'validation'")}
        assert not ids & {record["id"] for dataset in agent.datasets for record in dataset["prompt"]}
        return ids

    assert held(1, "a") == held(1, "b") != held(2, "c")
    assert "seeded split (seed 2): 24 items for training and 12 for validation" in caplog.text


def test_without_a_valset_the_held_out_tasks_are_the_whole_validation_set():
    result = on_gepa(Agent(), valset=None, settings=settings(validation="full"))
    assert (result.num_val_instances, result.num_full_val_evals) == (12, len(result.candidates))


def test_ten_rows_are_not_split_and_still_teach_it(caplog):
    result = on_gepa(Agent(), trainset=TRAIN[:10], valset=None, max_metric_calls=100)
    assert "10 items are too few to hold any back" in caplog.text
    assert len(skills_in(result.best_candidate)) >= 3


@pytest.mark.parametrize(
    ("valset", "sizes"),
    [(TRAIN, (24, 12)), (TRAIN[:5], (31, 5)), ([*VALIDATION, TRAIN[0]], (36, 18)), (VALIDATION, (36, 18))],
    ids=["the same", "a part", "one in both", "apart"],
)
def test_swapped_in_it_answers_for_gepa_and_keeps_shared_items_on_one_side(valset, sizes, tmp_path):
    theirs = gepa.optimize
    with curricle.gepa.swapped_in(settings=settings(), run_dir=tmp_path):
        gepa.api.optimize(SEED, TRAIN, valset, agent := Agent(), max_metric_calls=60, logger=Lines(), run_dir=None)
    assert gepa.optimize is gepa.api.optimize is theirs
    items = rows(tmp_path, "SELECT split, id FROM items")
    train, held = ({name for split, name in items if split == side} for side in ("train", "validation"))
    assert (len(train), len(held)) == sizes and not train & held and 0 < agent.rollouts <= 60


def test_a_block_that_never_reaches_gepa_says_so(caplog):
    with curricle.gepa.swapped_in():
        pass
    assert "curricle was not used" in caplog.text


def test_failures_are_described_by_the_reasons_of_the_scorers_that_failed(tmp_path):
    class Reasons(Agent):
        def evaluate(self, batch, candidate, capture_traces=False):
            done = super().evaluate(batch, candidate, capture_traces)
            done.objective_scores = [{"right": score, "tone": 1.0} for score in done.scores]
            return done

        def trajectory(self, task, rollout):
            return {"rationales": {"tone": "Polite.", "right": rollout.feedback}}

        def make_reflective_dataset(self, candidate, evaluation, components):
            return dict.fromkeys(components, evaluation.trajectories)

        propose_new_texts = None

    on_gepa(Reasons(), reflection_lm=reflect, run_dir=tmp_path, max_metric_calls=60)
    said = {text for (text,) in rows(tmp_path, "SELECT feedback FROM rollouts WHERE split = 'train' AND score = 0")}
    assert said and said <= {f"right: The agent {mistake}." for mistake in MISTAKES.values()}


def test_the_adapter_gets_sixteen_items_at_a_time_and_traces_only_for_training():
    class Watching(Agent):
        def evaluate(self, batch, candidate, capture_traces=False):
            assert capture_traces == ("train" in batch[0]["id"])
            return super().evaluate(batch, candidate, capture_traces)

    for chunk, most in (({}, 16), ({"chunk_size": 5}, 5)):
        on_gepa(agent := Watching(), valset=tasks("held", 40), settings=settings(validation="full"), **chunk)
        assert max(len(ids) for _, ids in agent.batches) == most


def test_parallel_proposals_stay_aligned_even_when_identical():
    class Repetitive(Agent):
        def edit(self, text, ids, feedback):
            return f"{text} Mind {', '.join(MISTAKES)}."

    for agent in (Agent(duds=0.3), Repetitive()):
        heard = Heard()
        result = on_gepa(agent, max_metric_calls=600, settings=settings(proposals=3), callbacks=[heard])
        assert len(heard.of("on_proposal_start")) > len({e["iteration"] for e in heard.of("on_proposal_start")})
        assert len({candidate["prompt"] for candidate in result.candidates}) == len(result.candidates) > 1
        assert result.total_metric_calls == agent.rollouts <= 600
        for candidate, scores in zip(result.candidates, result.val_subscores, strict=True):
            assert scores == {n: agent.attempt(candidate, VALIDATION[n])[0] for n in scores}


class Scaled(Agent):
    def __init__(self, fail, succeed):
        super().__init__()
        self.scale = {0.0: fail, 1.0: succeed}

    def attempt(self, harness, task):
        score, feedback = super().attempt(harness, task)
        return self.scale[score], feedback


@pytest.mark.parametrize(
    ("scores", "declared"),
    [
        ((0, 100), {"settings": settings(score_range=(0, 100))}),
        ((0, 100), {"perfect_score": 100}),
        ((-5.0, -1.0), {"settings": settings(score_range=(-5, -1))}),
        ((False, True), {}),
    ],
)
def test_a_declared_range_decides_as_zero_to_one_would(scores, declared):
    plain, scaled = on_gepa(Agent()), on_gepa(Scaled(*scores), **declared)
    low, high = scores
    assert scaled.candidates == plain.candidates
    assert scaled.val_aggregate_scores == pytest.approx([low + s * (high - low) for s in plain.val_aggregate_scores])


def test_a_range_can_be_declared_in_the_folder_that_asked_for_it(tmp_path):
    with pytest.raises(curricle.CurricleError, match=r"is 90, outside \[0, 1\].*score_range"):
        on_gepa(Scaled(0.5, 90), run_dir=tmp_path)
    assert rows(tmp_path, "SELECT DISTINCT score FROM rollouts") == [(0.5,)]
    assert on_gepa(Scaled(0.5, 90), run_dir=tmp_path, settings=settings(score_range=(0, 100))).best_candidate != SEED
    assert rows(tmp_path, "SELECT DISTINCT round(score, 6) FROM rollouts ORDER BY 1") == [(0.005,), (0.9,)]


def test_the_pass_mark_says_what_fails():
    assert on_gepa(lenient := Scaled(0.6, 0.9), settings=settings(pass_mark=0.55)).best_candidate == SEED
    assert not lenient.datasets
    assert on_gepa(Scaled(0.6, 0.9), settings=settings(pass_mark=0.8)).best_candidate != SEED


def test_graded_scores_above_the_middle_still_improve_with_no_mark():
    assert on_gepa(Scaled(0.7, 1.0)).best_candidate != SEED


def test_a_noisy_run_is_billed_exactly():
    class Noisy(Agent):
        chance = random.Random(0)

        def attempt(self, harness, task):
            return (0.0, "Unlucky.") if self.chance.random() < 0.2 else super().attempt(harness, task)

    result = on_gepa(agent := Noisy(), max_metric_calls=250)
    assert result.total_metric_calls == agent.rollouts <= 250


def test_a_broken_reflection_stops_the_run_at_its_first_call():
    with pytest.raises(KeyError):
        on_gepa(agent := failing(Agent(), KeyError, range(99), ["patch"]))
    assert agent.rollouts < 75


def test_a_stray_reflection_failure_costs_one_attempt_but_three_in_a_row_stop_the_run(caplog):
    with caplog.at_level(logging.WARNING):
        assert len(on_gepa(failing(Agent(), KeyError, [1], ["patch"])).candidates) > 2
    assert "The reflection failed (KeyError" in caplog.text
    with pytest.raises(KeyError):
        on_gepa(failing(Agent(), KeyError, range(1, 99), ["patch"]))


@pytest.mark.parametrize("dataset", [lambda *_: 1 / 0, lambda *_: {"prompt": [7]}])
def test_a_broken_reflective_dataset_stops_the_run(dataset):
    agent = Agent()
    agent.make_reflective_dataset = dataset
    with pytest.raises((ZeroDivisionError, TypeError)):
        on_gepa(agent, raise_on_exception=False, settings=settings(order="shuffled"))
    assert not agent.datasets


@pytest.mark.parametrize(
    "hook",
    [
        "curricle.curriculum.patches.Patches.is_recorded",
        "curricle.curriculum.patches.Patches.get",
        "curricle.curriculum.search.Search.step",
        "curricle.curriculum.search.Search.conclude",
    ],
)
def test_an_error_in_the_search_stops_the_run(hook, monkeypatch):
    monkeypatch.setattr(hook, lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        on_gepa(Agent(), raise_on_exception=False)


def test_a_nan_in_a_child_is_one_message_and_no_traceback():
    class Unsound(Agent):
        def attempt(self, harness, task):
            return super().attempt(harness, task) if harness == SEED else (float("nan"), "")

    with pytest.raises(ValueError, match=r"The score on 'train-\d+' is NaN"):
        on_gepa(Unsound(), logger=(lines := Lines()))
    assert not any("Traceback" in line for line in lines)
