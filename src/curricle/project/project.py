"""Turns a config into a problem to optimize and a source of patches."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from curricle.core.errors import InputError
from curricle.core.records import Harness, Setup, texts
from curricle.curriculum.interface import Patch
from curricle.curriculum.patches import Propose
from curricle.execution.calls import Command, Function
from curricle.execution.cluster import Shipped, dask_runner
from curricle.execution.folders import is_clutter, read_harness, unwritable
from curricle.execution.loading import describe, load_callable
from curricle.execution.pool import PoolRunner, RunOne
from curricle.execution.process import interrupt_all
from curricle.execution.rollouts import UserRollout
from curricle.project.config import Config, PatchTable, RolloutTable
from curricle.project.evaluator import evaluator_parts
from curricle.project.proposers import CommandPatch, FunctionPatch, Reflection, Watched, editable
from curricle.project.splits import read_splits

DEFAULT_CONCURRENCY = 4
Call = TypeVar("Call", bound=Function | Command)


@dataclass(frozen=True)
class Project:
    setup: Setup
    propose: Propose


@contextmanager
def open_project(
    config: Config, folder: Path, lowest_score: float, run_dirs: Sequence[Path] = (), *, patches: bool = True
) -> Iterator[Project]:
    """Checks all that can be checked without a rollout. Every process it starts ends with the block.

    Without `patches`, the config's patch writer is neither needed nor started.
    """
    rollout = config.rollout
    seed = None if config.harness is None else read_harness_folder(folder / config.harness)
    with ExitStack() as stack:
        stack.callback(interrupt_all)
        if rollout.benchmark:
            setup = import_module(f"curricle.{rollout.benchmark}").setup(getattr(rollout, rollout.benchmark), folder)
            if seed and setup.check and (problem := setup.check(texts(seed))):
                raise InputError(f"The harness in {config.harness} cannot be run: {problem}")
            setup = replace(setup, seed=seed or setup.seed)
        else:
            assert seed is not None and config.tasks is not None
            splits = read_splits(config.tasks, folder, run_dirs)
            call = _rollout_call(rollout, folder, stack)
            run_one = UserRollout(call, lowest_score, tuple(rollout.outages), tuple(rollout.failures))
            setup = Setup(
                seed, splits["train"], splits["validation"], splits["test"], PoolRunner(run_one, DEFAULT_CONCURRENCY)
            )
        propose = _proposer(config.patch, setup.seed, folder, stack) if patches else lambda brief, journal: Patch(None)
        runner, check = _runner(setup, rollout, folder, stack), partial(_check_patch, setup.check)
        known_apart = [folder / name for name in (config.harness, config.output, *config.task_files) if name]
        evaluator = evaluator_parts(rollout, folder, [*known_apart, *run_dirs])
        setup = replace(setup, runner=runner, check=check, evaluator=evaluator, test_repeats=config.test.repeats)
        try:
            yield Project(setup, propose)
        except BaseException:
            interrupt_all()  # Before the executor is closed, which would wait for the running rollouts.
            raise


def read_harness_folder(path: Path) -> Harness:
    if not path.is_dir():
        state = "is a file. Put it in a folder, and name that" if path.exists() else "does not exist. Check the path"
        raise InputError(f"The harness {path} {state}.")
    seed = read_harness(path)
    if problem := unwritable(seed):
        raise InputError(f"The harness {path} cannot be used: {problem}. It should hold the text files to optimize.")
    return seed


def _ready(call: Call, stack: ExitStack, *, check: bool = True) -> Call:
    stack.callback(call.close)
    if check:
        call.check()
    return call


def _rollout_call(table: RolloutTable, folder: Path, stack: ExitStack) -> Function | Command:
    call: Function | Command = Command(tuple(table.command or ()), folder, table.timeout)
    if table.function:
        call = Function(table.function, ("harness", "task"), folder, table.timeout)
    # What a cluster's rollouts need may be installed only on its workers.
    return _ready(call, stack, check=table.dask in (None, "local"))


def _proposer(table: PatchTable, seed: Harness, folder: Path, stack: ExitStack) -> Propose:
    if not editable(files := sorted(texts(seed)), table.files):
        raise InputError(f"patch.files matches none of the harness's files: {', '.join(files[:10])}.")
    propose: Propose
    if table.model:
        propose = Reflection(table.model, table.files, table.rules)
    elif table.function:
        propose = FunctionPatch(_ready(Function(table.function, ("harness", "brief"), folder, table.timeout), stack))
    elif table.command:
        command = Command(tuple(table.command), folder, table.timeout)
        propose = CommandPatch(_ready(command, stack), table.files, table.rules)
    else:
        raise InputError(
            "Nothing writes the patches. Under [patch], set one of: model, function, command. "
            "To write them yourself, use `curricle ask` and `curricle tell`."
        )
    return Watched(propose, table.files)


def _check_patch(own_check: Callable[[Harness], str | None] | None, harness: Harness) -> str | None:
    return unwritable(harness) or (own_check(texts(harness)) if own_check else None)


def _runner(setup: Setup, table: RolloutTable, folder: Path, stack: ExitStack) -> PoolRunner:
    assert isinstance(setup.runner, PoolRunner)
    run_one: RunOne = setup.runner.run_one
    if table.dask:
        if isinstance(run_one, UserRollout):
            run_one = Shipped.pack(run_one, _shipped_files(table, folder))
        return stack.enter_context(dask_runner(run_one, table.dask, table.concurrency, folder))
    executor = _executor(table.executor, folder, stack) if table.executor else None
    slots = table.concurrency or getattr(executor, "_max_workers", setup.runner.slots)
    return PoolRunner(run_one, slots, executor)


def _executor(reference: str, folder: Path, stack: ExitStack) -> Executor:
    make = load_callable(reference, folder)
    try:
        executor = make()
    except Exception as error:
        raise InputError(f"{reference} failed with {describe(error)}. It is called with no arguments.") from None
    if not isinstance(executor, Executor):
        raise InputError(f"{reference} returned a {type(executor).__name__}. Return a concurrent.futures.Executor.")
    return stack.enter_context(executor)


def _shipped_files(table: RolloutTable, folder: Path) -> list[str]:
    names = []
    for root, folders, files in os.walk(folder):
        skipped = {name for name in folders if is_clutter(name) or Path(root, name, "pyvenv.cfg").exists()}
        folders[:] = [name for name in folders if name not in skipped and not name.startswith(".")]
        paths = (Path(root, name) for name in files if not is_clutter(name))
        names += [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    for glob in table.ship if "ship" in table.model_fields_set else ():
        if not editable(names, [glob]):
            raise InputError(f"rollout.ship has {glob!r}, which matches no file in {folder}.")
    named = {os.path.normpath(word) for word in table.command or [str(table.function).rpartition(":")[0]]}
    return sorted({*editable(names, table.ship), *named.intersection(names)})
