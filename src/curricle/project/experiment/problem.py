"""What the methods of an experiment compete on: a project, or what a user's function makes for each seed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from curricle.core.arguments import check_number
from curricle.core.errors import InputError, suggest
from curricle.core.items import as_items
from curricle.core.records import Harness, Item, Journal, Setup
from curricle.curriculum.interface import Brief, Patch
from curricle.curriculum.settings import Settings
from curricle.execution.loading import describe, load_callable
from curricle.gepa._arguments import adapter_from, data_from
from curricle.gepa._components import least_tried
from curricle.gepa._records import reflective_dataset
from curricle.gepa._reflection import Reflection
from curricle.gepa._rollouts import AdapterRunner
from curricle.project.config import check_models
from curricle.project.experiment.plan import Plan, Run
from curricle.project.project import Project, open_project
from curricle.project.splits import read_splits

_ADAPTER_CHUNK = 16
_REQUIRED = ("seed_candidate", "trainset", "valset")
_OPTIONAL = (
    *("adapter", "task_lm", "evaluator", "testset", "test_score"),
    *("reflection_lm", "reflection_lm_kwargs", "reflection_prompt_template", "custom_candidate_proposer"),
)


@dataclass(frozen=True)
class Problem(Project):
    test_score: Callable[[Harness], float] | None = None
    """Stands in for rollouts on `setup.test`."""
    gepa_arguments: Mapping[str, Any] | None = None
    """If the problem came as these, our methods run on GEPA's engine."""

    @property
    def chunk_size(self) -> int | None:
        return _ADAPTER_CHUNK if self.gepa_arguments else None


@contextmanager
def open_problems(plan: Plan) -> Iterator[Callable[[Run], Problem]]:
    """Gives the problem for a run. A factory's is made afresh each time, since it may keep state."""
    for method in plan.methods:
        check_models(plan.config, method.settings, plan.max_usd)
    if plan.config is None:
        yield lambda run: _make_problem(plan, run.settings)
        return
    run_dirs = [run.folder for run in plan.runs]
    with open_project(plan.config, plan.home, plan.methods[0].settings.score_range[0], run_dirs) as project:
        problem = Problem(project.setup, project.propose)
        yield lambda run: problem


def outline(plan: Plan) -> Setup:
    """Splits of the right sizes, found without a benchmark's tool, its data or any key. It cannot be run."""
    config = plan.config
    if config is None:
        return _make_problem(plan, plan.runs[0].settings).setup
    if name := config.rollout.benchmark:
        sizes = import_module(f"curricle.{name}._setup").split_sizes(getattr(config.rollout, name), plan.home)
        train, validation, test = ([Item(str(number), None) for number in range(size)] for size in sizes)
    else:
        assert config.tasks is not None
        train, validation, test = read_splits(config.tasks, plan.home).values()
    return Setup({}, train, validation, test, runner=lambda harness, items, split: iter(()))


def _make_problem(plan: Plan, settings: Settings) -> Problem:
    given = _arguments(str(plan.factory), plan.home, settings.seed)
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
