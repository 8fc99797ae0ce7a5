"""The tables that LangSmith, DSPy and curricle itself export."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

from curricle.core.records import digest
from curricle.readers.fields import INPUT, SCORE, TASK, Fields, Record, mapping
from curricle.readers.formats import Entry, Format, Origin, Records, has
from curricle.readers.reasons import is_agents_fault
from curricle.readers.records import parse_cell
from curricle.readers.values import as_text, fold, names_a_summary, parse_id, parse_number, sole_value, unescaped

_LANGSMITH_DETAILS = re.compile(
    r"id|exampleid|inputs?|(reference)?outputs?|expected|scenario|run|status|error|repetition|latency"
    r"|session.*|.*tokens|.*cost|.*time"
)
DSPY_METRIC = re.compile(r"(.*_)?metric|answer_(exact|passage)_match|SemanticF1|CompleteAndGrounded", re.IGNORECASE)
_DSPY_VERDICT = re.compile(r"(Prediction|ScoreWithFeedback)\(")
_DSPY_PART = re.compile(r"""(\w+)=(?:\w+\.\w+\()?('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^,\s)]+)""")
_is_langsmith_download = has("id inputs reference_outputs outputs")


def _under(row: Entry, *prefixes: str) -> Entry:
    """The filled cells whose column has one of the prefixes, by the rest of its name."""
    return {
        name[len(prefix) :]: cell
        for name, cell in row.items()
        for prefix in prefixes
        if name.lower().startswith(prefix) and cell not in (None, "")
    }


def _is_langsmith(row: Entry) -> bool:
    groups = {fold(name.partition(".")[0]) for name in row if "." in name}
    is_frame = "feedback" in groups and bool(groups & {"inputs", "input"})
    return (is_frame or _is_langsmith_download(row)) and not Fields(row).present(["score"])


def _langsmith_row(row: Entry, origin: Origin) -> Iterator[Entry]:
    """The web page's download has JSON in its cells. The SDK's data frames have a column for each key."""
    fields, download = Fields(row), _is_langsmith_download(row)

    def part(column: str, *prefixes: str) -> Any:
        return sole_value(parse_cell(fields.first([column])) if download else _under(row, *prefixes))

    request = part("inputs", "inputs.", "input.")
    if not fields.first(["example_id", "id"]) and names_a_summary(as_text(request)):
        return
    # Evaluators have nothing to score when the program raised.
    if is_agents_fault(as_text(fields.first(["error"]))):
        row = {**row, **{name: 0 for name in _langsmith_scores([row]) if row[name] in (None, "")}}
    yield {
        **{name[len("feedback.") :]: cell for name, cell in row.items() if name.lower().startswith("feedback.")},
        **row,
        "scenario": fields.first(["example_id", "id"] if download else ["example_id"]) or digest(request, 12),
        "input": request,
        "output": part("outputs", "outputs."),
        "expected": part("reference_outputs", "reference."),
    }


def _langsmith_scores(rows: list[Entry]) -> list[str]:
    names = dict.fromkeys(name for row in rows for name in row)
    prefixed = [name for name in names if name.lower().startswith("feedback.")]
    return prefixed or [name for name in names if not _LANGSMITH_DETAILS.fullmatch(fold(name))]


LANGSMITH = Format(
    "langsmith",
    _is_langsmith,
    expand=_langsmith_row,
    fields={"feedback": ["error", "notes"]},
    scores=_langsmith_scores,
    headline=r"(feedback\.)?(correct|correctness|is_correct|accuracy|exact_match)",
    is_outage=lambda row: (error := as_text(Fields(row).first(["error"]))) and not is_agents_fault(error),
)


def _dspy_pairs(row: Entry) -> list[str]:
    """The fields that both the example and the prediction have, which DSPy tells apart by a prefix."""
    names = {fold(name) for name in row}
    return [name[8:] for name in row if fold(name[:8]) == "example" and fold(f"pred{name[8:]}") in names]


def _is_dspy(row: Entry) -> bool:
    return bool(_dspy_pairs(row)) or (
        bool(DSPY_METRIC.fullmatch(next(reversed(row), ""))) and not Fields(row).present(SCORE)
    )


def _dspy_rows(records: Records) -> Records:
    """A row has the example's fields, then the program's outputs, then the metric under its function's name.

    A CSV's columns are in the order in which rows first had them, so the metric is the first row's last score.
    """
    metric = None
    for record in records:
        if isinstance(record, Record) and isinstance(record.value, dict):
            row = record.value
            metric = metric or next((name for name in reversed(row) if _dspy_verdict(row[name])), "score")
            record = Record(record.where, _dspy_run(row, metric) | {"metric's name": metric})
        yield record


def _dspy_verdict(cell: Any) -> Entry:
    """The `score` in a cell, if any, and the `feedback` of a metric that gives that too."""
    parts = {"score": cell}
    if isinstance(cell, str) and _DSPY_VERDICT.match(cell):
        parts = {key: _literal(text) for key, text in _DSPY_PART.findall(cell)}
    with suppress(ValueError):
        return parts if parse_number(parts.get("score")) is not None else {}
    return {}


def _dspy_run(row: Entry, metric: str) -> Entry:
    fields, pairs, verdict = Fields(row), _dspy_pairs(row), _dspy_verdict(row.get(metric))
    # Where the program raised, nothing was predicted and the example's fields have no prefix.
    expected = {name: fields.first([f"example_{name}", name]) for name in pairs}
    output = {name: fields.first([f"pred_{name}"]) for name in pairs}
    surely_outputs = {fold(name) for name in (metric, "reasoning", "prediction", *(f"pred_{name}" for name in pairs))}
    leading = takewhile(lambda name: fold(name) not in surely_outputs, row)
    example = {name: expected.get(name.removeprefix("example_"), row[name]) for name in leading}
    unpaired = (cell for name, cell in example.items() if name.removeprefix("example_") not in pairs)
    request = fields.first(INPUT) or next(unpaired, None)
    name = parse_id(as_text(Fields(example).first([*TASK, "id"])))
    run = {
        "scenario": name or digest(parse_id(as_text(request)), 12),
        "input": request,
        "example's fields": [as_text(cell) for cell in example.values()],
        **({"feedback": verdict["feedback"]} if "feedback" in verdict else {}),
    }
    for field, cells in (("expected", expected), ("output", output)) if pairs else ():
        run[field] = sole_value({name: cell for name, cell in cells.items() if cell is not None})
    return row | run | ({metric: verdict["score"]} if verdict else {})


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


DSPY = Format(
    "dspy",
    _is_dspy,
    merge=_dspy_rows,
    details=lambda row: row["example's fields"],
    fields={"model": ()},
    scores=lambda rows: [rows[0]["metric's name"]],
)


def _without_retried_outages(records: Records) -> Records:
    waiting: dict[str, list[Record]] = {}
    for record in records:
        if isinstance(record, Record):
            fields = Fields(mapping(record.value))
            request = as_text(fields.present(["candidate", "split", "item", "purpose", "step"]))
            if fields.first(["outcome"]) == "outage":
                waiting[request] = (
                    [*waiting.get(request, []), record] if fields.first(["purpose"]) == "ingest" else [record]
                )
                continue
            if fields.first(["outcome"]) == "scored":
                waiting.pop(request, None)
        yield record
    yield from (record for outages in waiting.values() for record in outages)


def _exported_rollout(row: Entry, origin: Origin) -> Iterator[Entry]:
    fields = Fields(row)
    # Of ingested runs, only the failures keep their score.
    is_bare_pass = fields.first(["score"]) is None and fields.first(["outcome"]) == "passed"
    yield row | {"scenario": unescaped(as_text(fields.first(["item"])))} | ({"score": 1} if is_bare_pass else {})


CURRICLE = Format(
    "curricle",
    has("candidate split item purpose score outcome"),
    merge=_without_retried_outages,
    expand=_exported_rollout,
    scores=lambda rollouts: ["score"],
)
