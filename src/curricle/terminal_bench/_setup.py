"""From a config's `[rollout.terminal_bench]` table to a problem that can be optimized."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from curricle.agent_benchmarks.options import existing_folder
from curricle.agent_benchmarks.splits import count_splits, read_splits, refuse_overlap, selections_in
from curricle.core.errors import InputError
from curricle.core.records import Setup
from curricle.execution.pool import PoolRunner
from curricle.store.splits import SPLITS
from curricle.terminal_bench._harbor import download_tasks, stock_template
from curricle.terminal_bench._harness import check_harness, from_harbor
from curricle.terminal_bench._options import DATASET, TerminalBenchOptions
from curricle.terminal_bench._rollout import RunTask
from curricle.terminal_bench._tasks import find_tasks, read_task


def setup(options: Mapping[str, Any], base: Path) -> Setup:
    """Terminus 2's own template, the splits and a runner. Paths in `options` are relative to `base`."""
    base, settings = Path(base).resolve(), _read(options)
    seed = from_harbor(stock_template())
    settings.model.check()
    paths = _tasks(settings, base)
    splits = read_splits(selections_in(settings), paths, base)
    if not settings.allow_overlap:
        refuse_overlap(splits)
    train, validation, test = ([read_task(paths[name]) for name in splits[split]] for split in SPLITS)
    run_task = RunTask(settings, paths, base)
    run_task.check(seed, train[0])
    return Setup(seed, train, validation, test, PoolRunner(run_task), check_harness, overlapping=settings.allow_overlap)


def split_sizes(options: Mapping[str, Any], base: Path) -> list[int]:
    """For a dry run, which has no Harbor, data or key."""
    settings = _read(options)
    return count_splits(selections_in(settings), lambda: _tasks(settings, base), base)


def _read(table: Mapping[str, Any]) -> TerminalBenchOptions:
    options = TerminalBenchOptions.parse(dict(table), "rollout.terminal_bench")
    if options.tasks is not None and (options.dataset or options.registry):
        raise InputError("rollout.terminal_bench has both tasks and a dataset or registry. Keep one source.")
    if options.agent.get("parser_name", "json") != "json":
        raise InputError("The template is written for Terminus 2's JSON parser. Remove agent.parser_name.")
    return options


def _tasks(options: TerminalBenchOptions, base: Path) -> dict[str, Path]:
    if options.tasks is not None:
        return find_tasks(existing_folder(base, options.tasks, "rollout.terminal_bench.tasks"))
    registry = (base / options.registry).resolve() if options.registry else None
    return find_tasks(download_tasks(options.dataset or DATASET, registry))
