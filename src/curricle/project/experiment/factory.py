"""A problem that a user's function makes for each seed, given as the arguments of `gepa.optimize`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from curricle.core.arguments import check_number
from curricle.core.errors import InputError, suggest
from curricle.core.items import as_items
from curricle.core.records import Harness, Journal, Setup
from curricle.curriculum.interface import Brief, Patch
from curricle.curriculum.settings import Settings
from curricle.execution.loading import describe, load_callable
from curricle.gepa._arguments import adapter_from, data_from
from curricle.gepa._components import least_tried
from curricle.gepa._records import reflective_dataset
from curricle.gepa._reflection import Reflection
from curricle.gepa._rollouts import AdapterRunner
from curricle.project.experiment.problem import Problem

_REQUIRED = ("seed_candidate", "trainset", "valset")
_OPTIONAL = (
    *("adapter", "task_lm", "evaluator", "testset", "test_score"),
    *("reflection_lm", "reflection_lm_kwargs", "reflection_prompt_template", "custom_candidate_proposer"),
)


def make_problem(reference: str, folder: Path, settings: Settings) -> Problem:
    given = _arguments(reference, folder, settings.seed)
    test, test_score = given.pop("testset", ()), given.pop("test_score", None)
    adapter, data = adapter_from(given), data_from(given, settings)
    runner = AdapterRunner(adapter, settings)
    setup = Setup(given["seed_candidate"], data.train, data.validation, as_items(test, "test"), runner)
    reflection = Reflection(adapter, given, settings)

    def propose(brief: Brief, journal: Journal) -> Patch:
        aim = least_tried(adapter, brief, settings, turn=brief.step - 1)
        records = reflective_dataset(adapter, brief, aim.components, settings)
        return aim.noted_on(reflection.patch(brief, records, aim.components))

    return Problem(setup, propose, test_score and _normalized(test_score, settings), gepa_arguments=given)


def _arguments(reference: str, folder: Path, seed: int) -> dict[str, Any]:
    make = load_callable(reference, folder)
    try:
        given = make(seed)
    except Exception as error:
        raise InputError(f"{reference} failed for seed {seed} with {describe(error)}") from None
    if not isinstance(given, Mapping):
        raise InputError(f"{reference} returned a {type(given).__name__}. Return a dict of gepa.optimize's arguments.")
    for name in given:
        if name not in (*_REQUIRED, *_OPTIONAL):
            raise InputError(
                f"{reference} returned the unknown key {name!r}. {suggest(str(name), _REQUIRED + _OPTIONAL)}"
            )
    if missing := [name for name in _REQUIRED if given.get(name) is None]:
        raise InputError(f"{reference} returned no {missing[0]}. Add it.")
    if ("testset" in given) == callable(given.get("test_score")):
        raise InputError(
            f"{reference} must return either a testset, or test_score: a function from a candidate to its score."
        )
    return dict(given)


def _normalized(test_score: Callable[[Harness], float], settings: Settings) -> Callable[[Harness], float]:
    low, high = settings.score_range

    def score(harness: Harness) -> float:
        check_number("The result of test_score", value := test_score(dict(harness)), low, high)
        return (float(value) - low) / (high - low)

    return score
