"""Carries out an experiment's runs, each in a store of its own, and writes the results."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from curricle.core.errors import InputError
from curricle.core.items import fingerprint, splits
from curricle.core.records import SEED, Event, Harness, Setup, digest
from curricle.curriculum.held_out import paired_test
from curricle.curriculum.identity import check_search
from curricle.curriculum.loop import optimize
from curricle.curriculum.patches import candidate_id
from curricle.curriculum.recheck import WRITTEN_AT
from curricle.execution.budget import Limits
from curricle.execution.folders import unwritable, write_harness
from curricle.execution.ledger import Ledger
from curricle.gepa import optimize as on_gepa
from curricle.project.config import errors_begin
from curricle.project.experiment import plain_gepa, plot
from curricle.project.experiment.plan import Plan, Run
from curricle.project.experiment.problem import Problem
from curricle.project.experiment.summary import Outcome, Row
from curricle.project.experiment.tables import diagnostic_sheet, score_sheet
from curricle.project.run import OnEvent, has_begun, stopping_if_broken
from curricle.report.account import Account, Estimate
from curricle.store.database import Database

_OUTCOME = TypeAdapter(Outcome)


def check(plan: Plan, problem: Problem) -> None:
    """So that the last method's mistake does not wait for the first one's money."""
    if not problem.setup.test and problem.test_score is None:
        raise InputError("An experiment compares test scores, and there are no test tasks. Add some.")
    for method in plan.methods:
        rollouts = None if method.plain_gepa else max(plan.budgets)  # The forecast holds plain GEPA to its own least.
        with errors_begin(f"Method {method.name!r}:"):
            check_search(problem.setup, method.settings.resolved(), Limits(rollouts, plan.max_usd))


def carry_out(plan: Plan, run: Run, problem: Problem, on_event: OnEvent) -> Outcome:
    """Resumes the run, and does nothing if it has finished."""
    setup = problem.setup
    items = {split: [(item.id, fingerprint(item)) for item in members] for split, members in splits(setup).items()}
    limits = [run.method.plain_gepa, plan.max_usd, plan.test_repeats]
    # A JSON file may be the rollouts' own cache.
    code = sorted((name, part) for name, part in setup.evaluator.items() if WRITTEN_AT not in part)
    identity = digest([setup.seed, items, run.settings.resolved().deciding(), limits, *code])
    file = run.folder / "outcome.json"
    with suppress(OSError, ValidationError):  # Without the file, opening the run again gives the same outcome.
        if (saved := _OUTCOME.validate_json(file.read_bytes())).fingerprint == identity:
            return replace(saved, method=run.method.name)
    with errors_begin(f"{run}:"):
        best = _search(plan, run, problem, on_event)
    with Database.read(run.folder) as database:
        account = Account(database).totals
    if plan.config and not unwritable(best):
        shutil.rmtree(run.folder / "best", ignore_errors=True)
        write_harness(best, run.folder / "best")
    # One store for each test set and evaluator, so that the seed, or a winner that two runs share, is tested once.
    store = digest([setup.seed, items["test"], run.settings.score_range, plan.factory and run.seed, *code])
    test, gain, repeats = _test(problem, best, run, plan.folder / ".tests" / store, plan.test_repeats, on_event)
    outcome = Outcome(run.method.name, run.budget, run.seed, test, gain, repeats, account, identity)
    file.write_bytes(_OUTCOME.dump_json(outcome))
    return outcome


def _search(plan: Plan, run: Run, problem: Problem, on_event: OnEvent) -> Harness:
    if problem.gepa_arguments and not run.method.plain_gepa:
        limits: dict[str, Any] = {"max_metric_calls": run.budget, "max_usd": plan.max_usd}
        own: dict[str, Any] = {"settings": run.settings, "run_dir": str(run.folder), "logger": plain_gepa.Silent()}
        result = on_gepa(**problem.gepa_arguments, **limits, **own)
        return result.candidates[result.best_idx]
    watched = bool(plan.config and plan.config.rollout.stop_if_broken) and not has_begun(run.folder)
    with stopping_if_broken(replace(problem.setup, test=[]), run.folder, watched) as setup:
        if run.method.plain_gepa:
            ceilings = Limits(run.budget, plan.max_usd)
            return plain_gepa.search(replace(problem, setup=setup), run.settings, ceilings, run.folder, on_event)
        return optimize(
            setup,
            problem.propose,
            settings=run.settings,
            max_rollouts=run.budget,
            max_usd=plan.max_usd,
            run_dir=run.folder,
            on_event=on_event,
        ).best


def _test(
    problem: Problem, best: Harness, run: Run, store: Path, repeats: int, on_event: OnEvent
) -> tuple[Estimate, Estimate, list[float]]:
    setup: Setup = problem.setup
    if problem.test_score is not None:
        score = problem.test_score(best)
        return Estimate(score), Estimate(score - problem.test_score(setup.seed)), [score]
    name = SEED if best == setup.seed else candidate_id(best)
    with Database.write(store, "search") as database:
        ledger = Ledger(database, setup.runner, run.settings, Limits(), problem.chunk_size)
        ledger.on_progress = lambda request: on_event(Event(0, "progress", {"purpose": request.purpose}))
        ledger.register(SEED, setup.seed)
        ledger.register(name, best)
        outcome = paired_test(ledger, name, replace(setup, test_repeats=repeats))
    assert outcome is not None
    return Estimate(**asdict(outcome.best)), Estimate(**asdict(outcome.gain)), list(outcome.best_runs)


def results_as_json(outcomes: Sequence[Outcome], rows: Sequence[Row]) -> dict[str, object]:
    runs = [{key: value for key, value in asdict(one).items() if key != "fingerprint"} for one in outcomes]
    return {"methods": [asdict(row) for row in rows], "runs": runs}


def write_results(outcomes: Sequence[Outcome], rows: Sequence[Row], folder: Path) -> list[Path]:
    table, data, picture = (folder / f"results.{suffix}" for suffix in ("md", "json", "png"))
    sheets = [sheet(rows).as_markdown() for sheet in (score_sheet, diagnostic_sheet)]
    table.write_text("\n".join([*sheets, f"![Score against rollouts]({picture.name})\n"]), encoding="utf-8")
    data.write_text(json.dumps(results_as_json(outcomes, rows)), encoding="utf-8")
    plot.draw(outcomes, rows, picture)
    return [table, data, picture]
