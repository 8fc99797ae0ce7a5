"""Where an experiment's problem comes from: a project, or a factory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

from curricle.core.records import Item, Setup
from curricle.project.config import check_models, check_prices
from curricle.project.experiment.factory import make_problem
from curricle.project.experiment.plan import Plan, Run
from curricle.project.experiment.problem import Problem
from curricle.project.project import open_project
from curricle.project.splits import read_splits


@contextmanager
def open_problems(plan: Plan) -> Iterator[Callable[[Run], Problem]]:
    """Gives the problem for a run. A factory's is made afresh each time, since it may keep state."""
    for method in plan.methods:
        check_models(plan.config, method.settings)
        check_prices(plan.config, method.settings, plan.max_usd)
    if plan.config is None:
        yield lambda run: make_problem(str(plan.factory), plan.home, run.settings)
        return
    run_dirs = [run.folder for run in plan.runs]
    with open_project(plan.config, plan.home, plan.methods[0].settings.score_range[0], run_dirs) as project:
        problem = Problem(project.setup, project.propose)
        yield lambda run: problem


def outline(plan: Plan) -> Setup:
    """Splits of the right sizes, found without a benchmark's tool, its data or any key. It cannot be run."""
    config = plan.config
    if config is None:
        return make_problem(str(plan.factory), plan.home, plan.runs[0].settings).setup
    if name := config.rollout.benchmark:
        sizes = import_module(f"curricle.{name}._setup").split_sizes(getattr(config.rollout, name), plan.home)
        train, validation, test = ([Item(str(number), None) for number in range(size)] for size in sizes)
    else:
        assert config.tasks is not None
        train, validation, test = read_splits(config.tasks, plan.home).values()
    return Setup({}, train, validation, test, runner=lambda harness, items, split: iter(()))
