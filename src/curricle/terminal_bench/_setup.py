"""From a config's `[rollout.terminal_bench]` table to a problem that can be optimized."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from curricle.agent_benchmarks.options import count_splits, existing_folder, read_splits, refuse_overlap, selections_in
from curricle.core.errors import InputError
from curricle.core.records import Item, Setup, digest
from curricle.execution.pool import PoolRunner
from curricle.readers.config import read_toml
from curricle.readers.text import read_text
from curricle.store.splits import SPLITS
from curricle.terminal_bench._harbor import check_harness, download_tasks, from_harbor, stock_template
from curricle.terminal_bench._rollout import RunTask, TerminalBenchOptions

DATASET = "terminal-bench@2.0"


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


def find_tasks(folder: Path) -> dict[str, Path]:
    """Every task at or under `folder`, by the name of its own folder."""
    tasks: dict[str, Path] = {}
    for parent, children, files in os.walk(folder, followlinks=True):
        path = Path(parent)
        children[:] = [] if "task.toml" in files else sorted(name for name in children if not name.startswith("."))
        if "task.toml" in files and tasks.setdefault(path.name, path).resolve() != path.resolve():
            raise InputError(f"{tasks[path.name]} and {path} are two tasks of one name. Rename or remove one.")
    if not tasks:
        raise InputError(f"{folder} holds no task. A task is a folder with task.toml, instruction.md and tests.")
    return tasks


def read_task(path: Path) -> Item:
    config = read_toml(path / "task.toml")
    if config.get("steps"):
        raise InputError(f"{path} is a task of several steps, which curricle cannot run. Take it out of the splits.")
    instruction = read_text(path / "instruction.md")
    tests = sorted(file for file in (path / "tests").rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    if not tests:
        raise InputError(f"{path} has no tests, so it cannot be scored. Add tests/test.sh, or leave the task out.")
    # The checksum and not the path, so that a run notices a changed task and survives a moved folder.
    checksum = digest([instruction, repr(config), [hashlib.sha256(file.read_bytes()).hexdigest() for file in tests]])
    metadata = config.get("metadata")
    category = str(metadata.get("category", "")) if isinstance(metadata, dict) else ""
    return Item(path.name, {"checksum": checksum}, instruction.strip(), category)
