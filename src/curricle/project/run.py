"""One search on a project, from its config file to the winner's folder."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from curricle.core.errors import InputError, StoreError
from curricle.core.records import Event, Harness, Item, Rollout, Setup, Split, digest
from curricle.curriculum.interface import Result
from curricle.curriculum.loop import run_to_end
from curricle.curriculum.patches import Propose
from curricle.curriculum.search import Search
from curricle.curriculum.settings import Settings
from curricle.execution.answers import Crashed
from curricle.execution.budget import Limits
from curricle.execution.folders import list_files, write_harness
from curricle.project.config import Config, check_models, read_config, read_settings
from curricle.project.project import open_project, read_harness_folder
from curricle.store.database import FILE_NAME, Database
from curricle.store.inputs import has_scores

_CRASHES_BEFORE_STOPPING = 6
_WRITTEN = "written"

OnEvent = Callable[[Event], None]


@dataclass(frozen=True)
class Finished:
    result: Result
    seed_won: bool
    output: Path
    run_dir: Path
    score_range: tuple[float, float]
    held_out: bool


class _Broken(InputError):
    """No rollout of a new run has given a score."""


@dataclass(frozen=True)
class OpenRun:
    """A checked project with its run folder, ready for a search."""

    config: Config
    propose: Propose
    setup: Setup
    settings: Settings
    limits: Limits
    run_dir: Path
    output: Path
    on_event: OnEvent

    def search(self) -> Search:
        return Search(self.setup, self.settings, self.limits, self.run_dir, self.on_event)

    def finish(self, result: Result) -> Finished:
        """Write the winner, once the search is closed."""
        output, setup = _write_winner(result.best, self.output, self.run_dir), self.setup
        return Finished(
            result, result.best == setup.seed, output, self.run_dir, self.settings.score_range, not setup.overlapping
        )


def run_project(
    path: Path, on_event: OnEvent, rollouts: int | None, usd: float | None, by_hand: Path | None
) -> Finished:
    """`by_hand` is the folder of a harness that joins the run as a candidate."""
    edited = read_harness_folder(by_hand) if by_hand else None
    with open_run(path, on_event, rollouts, usd) as run:
        with run.search() as search:
            result = run_to_end(search, run.propose, edited)
        return run.finish(result)


@contextmanager
def open_run(
    path: Path, on_event: OnEvent, rollouts: int | None, usd: float | None, *, patches: bool = True
) -> Iterator[OpenRun]:
    """`rollouts` and `usd` replace the config's ceilings. Without `patches`, its patch writer is not used."""
    config, folder = read_config(path), path.parent
    settings = read_settings(config.search, folder, f"{path}: in [search]", **config.prices())
    rollouts = config.budget.rollouts if rollouts is None else rollouts
    usd = config.budget.usd if usd is None else usd
    if rollouts is None and usd is None:
        raise InputError(f"{path} has no budget. Under [budget], set rollouts, usd or both.")
    limits = Limits(rollouts, usd)
    check_models(config if patches else None, settings, usd)
    run_dir = project_run_folder(path, config)
    output = _output_folder(config, folder, run_dir)

    def tell(event: Event) -> None:
        if event.kind in ("started", "resumed"):  # By now the search has accepted the tasks and the budget.
            tests = 2 * config.test.repeats * event.data["test"]
            on_event(replace(event, kind="forecast", data={**event.data, "test_rollouts": tests}))
        on_event(event)

    with (
        open_project(config, folder, settings.score_range[0], [run_dir], patches=patches) as project,
        stopping_if_broken(project.setup, run_dir, config.rollout.stop_if_broken and not has_begun(run_dir)) as setup,
    ):
        yield OpenRun(config, project.propose, setup, settings, limits, run_dir, output, tell)


def project_run_folder(path: Path, config: Config) -> Path:
    return run_folder(path.parent / (config.run_dir or f"runs/{path.stem}"), config, path.parent)


def run_folder(run_dir: Path, config: Config | None, folder: Path) -> Path:
    if config and config.harness and run_dir.resolve().is_relative_to((folder / config.harness).resolve()):
        raise InputError(f"The run folder {run_dir} is inside the harness. Give the harness a folder of its own.")
    return run_dir


@contextmanager
def stopping_if_broken(setup: Setup, run_dir: Path, wanted: bool) -> Iterator[Setup]:
    """A rollout that cannot run at all would otherwise spend the whole budget on failures. For new runs only."""
    try:
        yield replace(setup, runner=_Canary(setup)) if wanted else setup
    except _Broken:
        # The store holds only these crashes, which a corrected rollout must not inherit.
        (run_dir / FILE_NAME).unlink()
        raise


def has_begun(run_dir: Path) -> bool:
    """Whether any rollout has a score."""
    # A damaged run is reported by whatever opens it next.
    with suppress(StoreError), Database.read(run_dir) as database:
        return has_scores(database)
    return False


class _Canary:
    def __init__(self, setup: Setup) -> None:
        self.slots = getattr(setup.runner, "slots", 1)
        self._runner = setup.runner
        self._crashes = 0
        self._works = False

    def __call__(self, harness: Harness, items: Sequence[Item], split: Split) -> Iterator[dict[int, Rollout]]:
        crashes: list[Rollout] = []
        for finished in self._runner(harness, items, split):
            scored = [rollout for rollout in finished.values() if rollout.score is not None]
            crashes += [rollout for rollout in scored if isinstance(rollout, Crashed)]
            self._works |= any(not isinstance(rollout, Crashed) for rollout in scored)
            yield finished
            # Crashes tend to finish first, so wait for as many more as can be in flight.
            if self._crashes + len(crashes) >= _CRASHES_BEFORE_STOPPING + self.slots and not self._works:
                break
        self._crashes += len(crashes)
        if self._crashes >= _CRASHES_BEFORE_STOPPING and not self._works:
            raise _Broken(
                f"The first {self._crashes} rollouts all crashed, so the run was not kept. The last: "
                f"{crashes[-1].feedback}\nFix what [rollout] names and run again. If these crashes are the harness's "
                "own failures, set stop_if_broken = false under [rollout]."
            )


def _output_folder(config: Config, folder: Path, run_dir: Path) -> Path:
    harness = Path(os.path.abspath(folder / (config.harness or "harness")))
    output = folder / config.output if config.output else harness.with_name(f"{harness.name}.best")
    for name, other in (("harness", harness), ("project", folder), ("run", run_dir)):
        if other.resolve().is_relative_to(output.resolve()):
            raise InputError(f"output is {output}, which would replace the {name} folder. Name a new folder.")
    if output.resolve().is_relative_to(harness.resolve()):
        raise InputError(f"output is {output}, inside the harness, which must stay as it is. Name a folder beside it.")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        os.rmdir(tempfile.mkdtemp(dir=output.parent))
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Set output to a folder you can write to.") from None
    return output


def _write_winner(best: Harness, wanted: Path, run_dir: Path) -> Path:
    """Replaces only a folder that this run wrote and nobody has changed since; otherwise takes the next free name."""
    staging = wanted.with_name(f".{wanted.name}.partial")
    with Database.write(run_dir, "search") as database:
        shutil.rmtree(staging, ignore_errors=True)
        write_harness(best, staging)
        contents = _contents(staging)
        ours = sorted({*(database.meta(_WRITTEN) or []), contents})
        database.set_meta(_WRITTEN, ours)
        names = (wanted if number == 1 else wanted.with_name(f"{wanted.name}-{number}") for number in count(1))
        output = next(name for name in names if not os.path.lexists(name) or _contents(name) in (*ours, digest({})))
        if output.exists():
            _remove_stale(output, best)
        shutil.copytree(staging, output, dirs_exist_ok=True)
        shutil.rmtree(staging)
    return output


def _remove_stale(output: Path, best: Harness) -> None:
    """File by file, so that a repository that the user started in the folder stays."""
    for name in set(list_files(output)) - best.keys():
        (output / name).unlink()
        with suppress(OSError):
            os.removedirs((output / name).parent)


def _contents(folder: Path) -> str:
    try:
        files = {name: (folder / name).read_bytes().hex() for name in list_files(folder)}
    except OSError:
        return ""
    return digest(files) if folder.is_dir() else ""
