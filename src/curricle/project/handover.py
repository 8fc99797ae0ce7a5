"""A search whose patches are written at the shell: `ask` leaves a copy of the parent, and `tell` judges that copy."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from curricle.core.arguments import check_number
from curricle.core.errors import InputError
from curricle.core.records import Event, Harness
from curricle.core.writer_view import masked, unmasked
from curricle.curriculum.interface import Brief, Failure, Patch, Verdict
from curricle.curriculum.loop import answer, next_brief
from curricle.curriculum.patches import PatchFailed
from curricle.curriculum.search import Search
from curricle.curriculum.steering import FINISHED_BY_HAND, Steering
from curricle.execution.folders import write_harness
from curricle.project.config import PatchTable, read_config
from curricle.project.project import read_harness_folder
from curricle.project.proposers import forbidden_change, read_edits
from curricle.project.run import Finished, OpenRun, Start, has_begun, open_run, project_run_folder
from curricle.store.database import Database

_ASKED = "asked"
_NO_BRIEF = "No brief is open. Get one with `curricle ask`."
_NO_RUN = "This project has no run yet. Start one with `curricle ask` or `curricle run`."
_log = logging.getLogger(__name__)

OnEvent = Callable[[Event], None]


@dataclass(frozen=True)
class Asked:
    brief: Brief
    folder: Path
    terms: PatchTable
    """Which files may change, and by what rules."""
    run_dir: Path
    rollouts: int
    max_rollouts: int | None
    briefs_left: int | None


def ask(
    path: Path,
    on_start: Callable[[Start], None],
    on_event: OnEvent,
    by_hand: Path | None = None,
    rollouts: int | None = None,
    usd: float | None = None,
) -> Asked | Finished:
    """Run the search to its next brief. If there is none, test the winner and write it.

    `by_hand` is the folder of a harness that first joins the run as a candidate.
    """
    edited = read_harness_folder(by_hand) if by_hand else None
    with open_run(path, rollouts, usd, on_start, on_event, patches=False) as run:
        with run.search() as search:
            search.start(edited)
            if brief := next_brief(search):
                folder = _hand_over(brief, search.database, run)
                search.wait()
                spending = search.spent, run.limits.rollouts, search.briefs_left
                return Asked(brief, folder, run.config.patch, run.run_dir, *spending)
            search.database.set_meta(_ASKED, None)
            result = search.result()
        return run.finish(result)


def tell(path: Path, on_event: OnEvent, *, decline: bool, note: str, usd: float | None) -> Verdict:
    """Judge the open brief's folder. A mistake that can be corrected there is an error, and leaves the brief open."""
    if usd is not None:
        check_number("--usd", usd, 0)
    with _reopened(path, on_event, _NO_BRIEF) as (run, search):
        brief = _open_brief(search)
        patch = Patch(None if decline else _edited(brief, run), usd, note)
        if search.patches.is_recorded(brief) and patch.harness != search.patches.record(brief, patch).harness:
            _log.warning("An earlier `tell` was cut short. This verdict is on the folder as it was then.")
        verdict = answer(search, brief, patch)
        search.database.set_meta(_ASKED, None)
        search.wait()
    return verdict


def finish(path: Path, on_event: OnEvent, rollouts: int | None, usd: float | None) -> Finished:
    """End the search now, test the winner and write it."""
    with _reopened(path, on_event, _NO_RUN, rollouts, usd) as (run, search):
        search.finish(FINISHED_BY_HAND)
        for brief in search.open_briefs():
            if _identity(brief) == search.database.meta(_ASKED) and _was_edited(brief, run):
                _log.warning("The edit in %s was never told, so it is not in the winner.", _folder(run))
        search.database.set_meta(_ASKED, None)
        result = search.result()
    return run.finish(result)


@contextmanager
def steering(path: Path, on_event: OnEvent, *, spends: bool = False) -> Iterator[Steering]:
    with _reopened(path, on_event, _NO_RUN) as (_, search):
        with search.steering(spends=spends) as steer:
            yield steer
        search.wait()


def failures(path: Path, on_event: OnEvent, pattern: str | None) -> list[Failure]:
    with _reopened(path, on_event, _NO_BRIEF) as (_, search):
        with search.steering() as steer:
            found = steer.show_failures(_open_brief(search), pattern)
        search.wait()
    return found


@contextmanager
def _reopened(
    path: Path, on_event: OnEvent, if_new: str, rollouts: int | None = None, usd: float | None = None
) -> Iterator[tuple[OpenRun, Search]]:
    """The search that an earlier command began. If none did, `if_new` is the error."""
    if not has_begun(project_run_folder(path, read_config(path))):
        raise InputError(if_new)
    with open_run(path, rollouts, usd, lambda start: None, on_event, patches=False) as run, run.search() as search:
        search.start()
        yield run, search


def _open_brief(search: Search) -> Brief:
    if (asked := search.database.meta(_ASKED)) is None:
        raise InputError(_NO_BRIEF)
    if (brief := next((one for one in search.open_briefs() if _identity(one) == asked), None)) is None:
        raise InputError("The search has moved on since that brief was given. Get the next with `curricle ask`.")
    return brief


def _identity(brief: Brief) -> list[Any]:
    return [brief.step, brief.index, brief.parent_id]


def _folder(run: OpenRun) -> Path:
    return run.run_dir / "ask" / "harness"


def _hand_over(brief: Brief, database: Database, run: OpenRun) -> Path:
    """The folder keeps its path from brief to brief. What it held for the last one is kept beside it."""
    folder = _folder(run)
    if database.meta(_ASKED) == _identity(brief) and folder.is_dir():
        return folder
    database.set_meta(_ASKED, None)
    if folder.is_dir():
        previous = folder.with_name("previous")
        shutil.rmtree(previous, ignore_errors=True)
        previous.mkdir()
        for entry in list(folder.iterdir()):  # Not the folder itself, which a shell or an editor may have open.
            entry.rename(previous / entry.name)
    write_harness(masked(brief.parent), folder)
    database.set_meta(_ASKED, _identity(brief))
    return folder


def _was_edited(brief: Brief, run: OpenRun) -> bool:
    try:
        return _folder(run).is_dir() and _edited(brief, run) != brief.parent
    except InputError:
        return True


def _edited(brief: Brief, run: OpenRun) -> Harness:
    folder = _folder(run)
    if not folder.is_dir():
        raise InputError(f"{folder} is gone. `curricle ask` makes a new copy for the same brief.")
    try:
        harness = unmasked(read_edits(folder, masked(brief.parent)), brief.parent)
        problem = forbidden_change(harness, brief.parent, run.config.patch.files)
        problem = problem or (run.setup.check(harness) if run.setup.check else None)
    except PatchFailed as failure:
        problem = str(failure).rstrip(".")
    if problem:
        raise InputError(f"{folder} cannot be judged: {problem}. The brief is still open: correct it, and tell again.")
    return harness
