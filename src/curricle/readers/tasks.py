"""Scenarios and tasks, from a table or JSON."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Item, digest
from curricle.readers.fields import INPUT, TASK, Fields, Record, Row, blame
from curricle.readers.records import read_records
from curricle.readers.values import as_text, fold, names_a_summary, numbered, parse_id, quote

log = logging.getLogger(__name__)

# A column called `task` or `scenario` often holds the text, or a kind of task, rather than an id.
_ID = ("id", *(name for name in TASK if name.endswith("_id")))
_INPUT = (*INPUT, "task", "scenario")
_CATEGORY = ("category",)
_ALSO_USUAL = ("answer", "expected", "label", "target", "output")


def read_tasks(
    path: str | Path,
    *,
    id_column: str | None = None,
    input_column: str | None = None,
    category_column: str | None = None,
    named_in: str = "the configuration",
) -> list[Item]:
    """The file's items. A column that is not named is guessed; a row with no id is named after its content."""
    path = Path(path)
    named = [name for name in (id_column, input_column, category_column) if name]
    ids = [id_column] if id_column else _ID
    inputs = [input_column] if input_column else _INPUT
    categories = [category_column] if category_column else _CATEGORY
    records = read_records(path, [*named, *_ID, *_INPUT, *_CATEGORY, *_ALSO_USUAL])
    if _is_summary(records[-1], inputs):
        log.warning("%s was left out: it looks like a row of totals.", records.pop().where)
    if not records:
        raise InputError(f"{path} has no rows but its totals. Add at least one.")
    items: list[Item] = []
    places: dict[str, str] = {}
    copies: Counter[str] = Counter()
    for record in records:
        row = {input_column or "input": record.value} if isinstance(record.value, str) else record.value
        with blame(record.where):
            fields = Fields(row)
            for column in named:
                found = fields.require([column], f"Add that column, or name another in {named_in}")
                if column != category_column and found in (None, ""):
                    raise ValueError(f"{column!r} is empty. Fill it in, or remove the row")
            name = parse_id(fields.first(ids)) or numbered(_content(row), copies)
            if name in places:
                raise ValueError(f"the id {quote(name)} is also at {places[name]}. Make ids unique")
        places[name] = record.where
        items.append(Item(name, Row(row), as_text(fields.first(inputs)), as_text(fields.first(categories)).strip()))
    return items


def _content(row: dict[str, Any]) -> str:
    return digest({fold(key): as_text(cell) for key, cell in row.items()}, 12)


def _is_summary(record: Record, inputs: Sequence[str]) -> bool:
    """Whether the row is a word such as Total, followed only by blanks and numbers, with no input to run."""
    if not isinstance(record.value, dict) or len(record.value) < 2:
        return False
    label, *others = map(as_text, record.value.values())
    has_input = as_text(Fields(record.value).first(inputs)) not in ("", label)
    return names_a_summary(label) and "" in others and not has_input and not any(map(str.isalpha, "".join(others)))
