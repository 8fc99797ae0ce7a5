"""What test runners report: JUnit XML, CTRF and pytest's own output."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from curricle.core.errors import InputError
from curricle.core.records import Trial
from curricle.readers.fields import Record, dig, objects
from curricle.readers.figures import check_figures
from curricle.readers.formats import Entry, Format, has
from curricle.readers.reasons import is_providers_fault
from curricle.readers.text import place, read_text
from curricle.readers.values import as_text

_ERROR_CHARACTERS = 600
_COLOURS_AND_CONTROLS = re.compile(r"(?:\x1b|#x1B|&#27;)\[[0-9;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f]")
_PYTEST_ERROR = re.compile(r"(?:^E(?: .*)?$\n?)+", re.MULTILINE)
_PYTEST_HEADING = re.compile(r"^_+ (?:ERROR at \w+ of |ERROR collecting )?(\S.*?) _+$", re.MULTILINE)
_PYTEST_SUMMARY = re.compile(r"^(FAILED|ERROR) (.*?)(?: - (.*))?$", re.MULTILINE)

JUNIT = Format("junit", has("testcase passed testsuite"))


def junit_records(path: Path) -> list[Record]:
    """A test that ended in an error has failed, unless the error is a provider's. One that was skipped is left out."""
    try:
        root = ElementTree.fromstring(_COLOURS_AND_CONTROLS.sub("", read_text(path)).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(
            f"{place(path, error.position[0])}: not valid XML ({error}). Check whether it was cut short."
        ) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag not in ("testsuites", "testsuite"):
        raise InputError(f"{path} begins with <{root.tag}>, not <testsuites>. Of XML, only JUnit's is read.")
    records = []
    for suite in root.iter():
        cases = [entry for case in suite.findall("testcase") if (entry := _junit_case(case, suite.get("name", "")))]
        if suite.tag == "testsuite" and suite.find("testsuite") is None:
            _check_suite(path, suite, cases)
        records += [Record(f"{path}, {entry['scenario']}", entry) for entry in cases]
    return records


def _check_suite(path: Path, suite: ElementTree.Element, cases: list[Entry]) -> None:
    counts = [suite.get("failures", ""), suite.get("errors", "0")]
    if not all(map(str.isdecimal, counts)):
        return
    # Some runners count each failed test, and others each fault in it, those of subtests and reruns too.
    failed = sum(not case["passed"] for case in cases)
    faults = sum(child.tag.lower().endswith(("failure", "error")) for case in suite for child in case)
    stated = failed if failed <= (counted := sum(map(int, counts))) <= faults else counted
    trials = (Trial("", "", case["passed"]) for case in cases)
    check_figures(f"{path}, in the suite {suite.get('name', '')!r},", trials, total=len(cases) - stated)


def _junit_case(case: ElementTree.Element, suite: str) -> Entry | None:
    faults = [child for child in case if child.tag in ("failure", "error")]
    if not faults and (case.find("skipped") is not None or case.get("status") in ("notrun", "disabled", "skipped")):
        return None
    texts = [(fault.text or "").strip() for fault in faults]
    reasons = []
    for fault, text in zip(faults, texts, strict=True):
        reason, kind = _error(fault.get("message", ""), text), fault.get("type", "")
        reasons.append(reason if kind in reason else f"{kind}: {reason}".removesuffix(": "))
    printed = [case.findtext(stream, "").strip() for stream in ("system-out", "system-err")]
    return {
        **{f"property.{entry.get('name')}": entry.get("value") for entry in case.iter("property")},
        "testsuite": suite,
        "testcase": case.get("name", ""),
        "scenario": "::".join(filter(None, [case.get("classname") or suite, case.get("name")])),
        "passed": None if faults and all(map(is_providers_fault, reasons)) else not faults,
        "feedback": "\n".join(reasons),
        "trace": "\n".join(filter(None, [*texts, *printed])),
    }


def ctrf_failures(report: Any) -> list[str]:
    failed = [test for test in objects(dig(report, "results", "tests")) if test.get("status") == "failed"]
    return [
        f"FAILED {as_text(test.get('name'))} - {_error(as_text(test.get('message')), as_text(test.get('trace')))}"
        for test in failed
    ]


def pytest_failures(output: str) -> list[str]:
    """The summary's lines, which pytest cuts to the terminal's width, completed from the tracebacks above them."""
    output = _COLOURS_AND_CONTROLS.sub("", output)
    parts = _PYTEST_HEADING.split(output)
    tracebacks = dict(zip(parts[1::2], parts[2::2], strict=True))
    failures = []
    for outcome, test, message in _PYTEST_SUMMARY.findall(output):
        traceback = tracebacks.get(".".join(test.split("::")[1:]) or test, "")
        error = _error(message, traceback if _PYTEST_ERROR.search(traceback) else "")
        failures.append(f"{outcome} {test} - {error}".removesuffix(" - "))
    return failures


def _error(message: str, traceback: str) -> str:
    """On one line. A runner's message is often cut short or generic, so pytest's last marked lines come first."""
    marked = _PYTEST_ERROR.findall(traceback)
    text = re.sub(r"(?m)^E", "", marked[-1]) if marked else message or traceback
    return " ".join(text.split())[:_ERROR_CHARACTERS]
