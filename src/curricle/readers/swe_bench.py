"""SWE-bench's reports, of a whole run or of one instance. The agent's trajectories are joined to them by id."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from curricle.core.records import Trial
from curricle.readers.fields import SCORE, TASK, Fields, dig, mapping
from curricle.readers.figures import check_figures
from curricle.readers.formats import Entry, Format, NoRollouts, Origin, has
from curricle.readers.values import as_text

_TESTS_NAMED = 5
# Later lists overrule earlier ones. Instances that were never submitted are left out.
_OUTCOMES = {
    "pending_ids": (None, "The evaluation had not finished."),
    "failed_ids": (None, "The evaluation ended in an error."),
    "error_ids": (None, "The evaluation ended in an error."),
    "unresolved_ids": (False, "The patch did not resolve the issue."),
    "empty_patch_ids": (False, "The patch was empty."),
    "ambiguous_failure_ids": (False, "The patch did not resolve the issue."),
    "infra_failure_ids": (None, "The test environment failed."),
    "resolved_ids": (True, ""),
}
_PATCH_FAULTS = {b"Patch Apply Failed": "The patch did not apply.", b"Test timed out after": "The tests timed out."}
_is_run_report = has("resolved_ids unresolved_ids")
_is_instance_report = has("resolved patch_successfully_applied")


def _is_swe_bench(entry: Entry) -> bool:
    if Fields(entry).present(SCORE):
        return _is_instance_report(entry)
    first = mapping(next(iter(entry.values()), None))
    return _is_run_report(entry) or _is_instance_report(first) or "trajectory_format" in entry or "model_patch" in first


def _instances(entry: Entry, origin: Origin) -> Iterator[Entry]:
    if _is_run_report(entry):
        yield from _run_report(entry, origin)
        return
    reports = {as_text(Fields(entry).first([*TASK, "id"])) or origin.file.resolve().parent.name: entry}
    for name, report in (reports if _is_instance_report(entry) else entry).items():
        if "resolved" not in mapping(report):
            raise NoRollouts("it holds an agent's work, with no score. Give SWE-bench's report as well")
        resolved = None if report.get("infra_failure") else report["resolved"]
        about = {"feedback": "" if resolved else _faults(report), "model": _model(_run_of(origin.file.resolve()))}
        yield {**about, **report, "instance_id": name, "resolved": resolved}


def _run_report(report: Entry, origin: Origin) -> Iterator[Entry]:
    outcomes = {as_text(name): outcome for key, outcome in _OUTCOMES.items() for name in _listed(report.get(key))}
    logs = {
        path.parent.name: path
        for path in origin.file.parent.glob("logs/run_evaluation/*/*/*/run_instance.log")
        if _run_of(path) == origin.file.stem
    }
    for name in map(as_text, _listed(report.get("error_ids"))):
        if outcomes[name] == _OUTCOMES["error_ids"]:
            outcomes[name] = _error(logs.get(name), flags_outages="infra_failure_ids" in report)
    trials = (Trial("", "", resolved) for resolved, _ in outcomes.values())
    check_figures(origin.file, trials, total=report.get("resolved_instances"))
    # An instance's own report says more, and is read with the rest of the folder.
    for path in origin.root.rglob("report.json") if origin.root.is_dir() else ():
        if _run_of(path) in ("", origin.file.stem):
            outcomes.pop(path.parent.name, None)
    for name, (resolved, feedback) in sorted(outcomes.items()):
        feedback = f"{feedback} {as_text(dig(report, 'failure_reasons', name))}".strip()
        yield {"instance_id": name, "resolved": resolved, "feedback": feedback, "model": _model(origin.file.stem)}


def _error(log: Path | None, flags_outages: bool) -> tuple[bool | None, str]:
    """A patch that does not apply, or that hangs the tests, is listed as an error too."""
    if log is None and flags_outages:
        return False, "The patch did not apply, or the tests did not end."
    text = log.read_bytes() if log else b""
    return next(((False, fault) for sign, fault in _PATCH_FAULTS.items() if sign in text), _OUTCOMES["error_ids"])


def _run_of(file: Path) -> str:
    """`MODEL.RUN`, as a run's report is named, for a file in `run_evaluation/RUN/MODEL/INSTANCE`."""
    return f"{file.parts[-3]}.{file.parts[-4]}" if file.parts[-5:-4] == ("run_evaluation",) else ""


def _model(run: str) -> str:
    return run.rpartition(".")[0]


def _faults(report: Entry) -> str:
    if report.get("patch_is_None") or report.get("patch_exists") is False:
        return "The patch was empty."
    if report.get("patch_successfully_applied") is False:
        return (
            f"The patch did not apply, or the tests did not run. {as_text(report.get('infra_failure_reason'))}".strip()
        )
    meanings = {"FAIL_TO_PASS": "The issue's tests still fail", "PASS_TO_PASS": "The patch broke tests that passed"}
    failed = {meaning: _listed(dig(report, "tests_status", key, "failure")) for key, meaning in meanings.items()}
    faults = [
        f"{meaning}: {', '.join(map(as_text, tests[:_TESTS_NAMED]))}" for meaning, tests in failed.items() if tests
    ]
    return "\n".join(faults) or "The patch did not resolve the issue."


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


SWE_BENCH = Format("swe-bench", _is_swe_bench, expand=_instances, scores=lambda instances: ["resolved"])
