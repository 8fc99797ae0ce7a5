"""Traces that are kept apart from their scores, joined to them by id."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Trial
from curricle.readers.fields import TASK, Fields, dig, entries, mapping, objects, strictly
from curricle.readers.messages import conversation, first_request
from curricle.readers.plain_trials import TRACE
from curricle.readers.reasons import is_providers_fault
from curricle.readers.records import json_records, looks_like_json
from curricle.readers.text import check_file, read_text, suffix_of
from curricle.readers.values import as_text, parse_id

log = logging.getLogger(__name__)

_TRAJECTORY = re.compile(r".*\.traj(\.json)?(\.gz)?")
_LIKELY_TRACE = re.compile("traj|trace|messages|transcript|conversation", re.IGNORECASE)
# The container did not start, or SWE-agent lost its model or its environment.
_OUTAGE_STATUS = re.compile("^CalledProcessError$|exit_api|exit_environment")
_ISSUE = re.compile(r"<pr_description>\s*(?:Consider the following PR description:)?(.*?)</pr_description>", re.DOTALL)


def trajectories_in(folder: Path) -> list[Path]:
    """mini-swe-agent's and SWE-agent's."""
    return [file for file in _files(folder) if _TRAJECTORY.fullmatch(file.name)]


def holds_only_trajectories(path: Path) -> bool:
    others = (file for file in _files(path) if not _TRAJECTORY.fullmatch(file.name) and file.name != "preds.json")
    return not any(suffix_of(file) in (".json", ".jsonl", ".csv") for file in others) and bool(trajectories_in(path))


def _files(path: Path) -> Iterator[Path]:
    if os.path.isfile(path):
        yield path
    for root, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(root, name) for name in sorted(names) if not name.startswith("."))


class Traces:
    """A trace is found by its file's name, its folder's name, or an id in it, in that order."""

    def __init__(self, paths: Sequence[Path]) -> None:
        for path in paths:
            if not os.path.isdir(path):
                check_file(path)
        self._files = [file.absolute() for path in paths for file in _files(path)]
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_folder: dict[str, list[Path]] = defaultdict(list)
        for file in self._files:
            for dot in re.finditer(r"\.(?=[A-Za-z.]*$)|$", file.name):
                for name in (file.name[: dot.start()], f"{file.parent.name}/{file.name[: dot.start()]}"):
                    self._by_name[parse_id(name)].append(file)
            self._by_folder[parse_id(file.parent.name)].append(file)
        self.joined = 0
        self.unjoined: list[str] = []

    def join(self, trial: Trial, scores: Path) -> Trial:
        """`scores` is the file that the trial was read from."""
        try:
            found = next(
                filter(None, (self._find(name, scores.absolute()) for name in (trial.id, trial.scenario))), None
            )
        except InputError as error:
            log.warning("%s The run is kept without its trace.", error)
            found = None
        if found is None:
            self.unjoined.append(trial.scenario)
            return trial
        self.joined += 1
        trace = (Fields(found).first([*TRACE, "history"]) if isinstance(found, dict) else None) or found
        request = ""
        if any("role" in message for message in objects(trace)):
            trace = conversation(trace)
            request = first_request(trace)
        issue, feedback, score = _ISSUE.search(request), trial.feedback, trial.score
        status, raised = (as_text(dig(found, "info", key)) for key in ("exit_status", "exception_str"))
        if status.lower() not in ("", "submitted") and score != 1:
            feedback = f"{f'The agent stopped with {status}. {raised}'.strip()}\n{feedback}".strip()
            # The agent submits an empty patch after any exception.
            score = None if _OUTAGE_STATUS.search(status) or is_providers_fault(f"{status}: {raised}") else score
        request = trial.input or (issue[1] if issue else request).strip()
        return replace(trial, score=score, trace=trace, input=request, feedback=feedback)

    def _find(self, name: str, scores: Path) -> Any:
        files = [file for file in self._by_name.get(name) or self._by_folder.get(name, []) if file != scores]
        if not files:
            held = [value for file, value in self._by_id.get(name, []) if file != scores]
            return held[0] if len(held) == 1 else None

        def fit(file: Path) -> tuple[bool, bool, int]:
            """Where a folder holds several runs, the trace nearest to the scores is theirs."""
            nearness = len(Path(os.path.commonpath([file, scores])).parts)
            return bool(_LIKELY_TRACE.search(file.name)), suffix_of(file).startswith(".json"), nearness

        best, *others = sorted(files, key=fit, reverse=True)
        return None if others and fit(others[0]) == fit(best) else _load(best)

    @cached_property
    def _by_id(self) -> dict[str, list[tuple[Path, Any]]]:
        found: dict[str, list[tuple[Path, Any]]] = defaultdict(list)
        for file in self._files:
            if _TRAJECTORY.fullmatch(file.name):  # These are named after their instance, and large.
                continue
            with suppress(InputError, ValueError):
                for value in entries(json_records(file)) if looks_like_json(file) else ():
                    for name in {parse_id(Fields(value).first(names)) for names in (["id"], TASK)} - {""}:
                        found[name].append((file, value))
        return found


def _load(file: Path) -> Any:
    if not looks_like_json(file):
        return read_text(file)
    values = [record.value for record in strictly(json_records(file))]
    return values[0] if len(values) == 1 and "role" not in mapping(values[0]) else values
