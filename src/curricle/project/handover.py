"""A search whose patches are written at the shell: `ask` leaves a copy of the parent, and `tell` judges that copy."""

from __future__ import annotations

import json
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from curricle.core.arguments import check_number
from curricle.core.errors import InputError
from curricle.core.records import Harness
from curricle.core.writer_view import masked, unmasked
from curricle.curriculum.interface import Brief, Patch, Verdict
from curricle.curriculum.loop import answer, next_brief
from curricle.curriculum.patches import PatchFailed
from curricle.curriculum.search import Search
from curricle.curriculum.steering import FINISHED_BY_HAND, Steering
from curricle.execution.folders import write_harness
from curricle.project.config import read_config
from curricle.project.project import read_harness_folder
from curricle.project.proposers import brief_as_json, example_as_json, forbidden_change, read_edits
from curricle.project.run import Finished, OnEvent, OpenRun, has_begun, open_run, project_run_folder
from curricle.store.database import Database

_ASKED = "asked"
_NO_BRIEF = "No brief is open. Get one with `curricle ask`."
_NO_RUN = "This project has no run yet. Start one with `curricle ask` or `curricle run`."
_log = logging.getLogger(__name__)

Json = dict[str, Any]


def ask(
    path: Path, on_event: OnEvent, rollouts: int | None, usd: float | None, by_hand: Path | None
) -> Json | Finished:
    """Run the search to its next brief. If there is none, test the winner and write it.

    `by_hand` is the folder of a harness that first joins the run as a candidate.
    """
    edited = read_harness_folder(by_hand) if by_hand else None
    with open_run(path, on_event, rollouts, usd, patches=False) as run:
        with run.search() as search:
            search.start(edited)
            if brief := next_brief(search):
                folder = _hand_over(brief, search.database, run)
                search.wait()
                return _asked(brief, folder, search, run)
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


def steer(path: Path, on_event: OnEvent, act: Callable[[Steering], None], *, spends: bool) -> None:
    with _reopened(path, on_event, _NO_RUN) as (_, search):
        with search.steering(spends=spends) as steering:
            act(steering)
        search.wait()


def failures(path: Path, on_event: OnEvent, pattern: str | None) -> list[Json]:
    with _reopened(path, on_event, _NO_BRIEF) as (_, search):
        with search.steering() as steering:
            found = steering.show_failures(_open_brief(search), pattern)
        search.wait()
    return [_without_nan(example_as_json(one)) | {"still_failing": one.still_failing} for one in found]


@contextmanager
def _reopened(
    path: Path, on_event: OnEvent, if_new: str, rollouts: int | None = None, usd: float | None = None
) -> Iterator[tuple[OpenRun, Search]]:
    """The search that an earlier command began. If none did, `if_new` is the error."""
    if not has_begun(project_run_folder(path, read_config(path))):
        raise InputError(if_new)
    with open_run(path, on_event, rollouts, usd, patches=False) as run, run.search() as search:
        search.start()
        yield run, search


def _asked(brief: Brief, folder: Path, search: Search, run: OpenRun) -> Json:
    terms = run.config.patch
    more = {"parent": brief.parent_id, "pattern_id": brief.pattern_id, "files": terms.files, "rules": terms.rules}
    return {
        "done": False,
        "folder": str(folder),
        "run": str(run.run_dir),
        "rollouts": search.spent,
        "max_rollouts": run.limits.rollouts,
        "briefs_left": search.briefs_left,
        "brief": _without_nan(brief_as_json(brief) | more),
    }


def _without_nan(value: Json) -> Json:
    """An output may hold NaN, which is not JSON."""
    return dict(json.loads(json.dumps(value), parse_constant=lambda name: None))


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
