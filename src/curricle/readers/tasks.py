"""Scenarios and tasks, from a table or JSON."""

from __future__ import annotations

import logging
from collections import Counter
from pathlib import Path

from curricle.core.errors import InputError
from curricle.core.records import Item, digest
from curricle.readers.fields import INPUT, TASK, Fields, Record, Row
from curricle.readers.records import read_records
from curricle.readers.values import as_text, fold, names_a_summary, parse_id, quote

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
    records = read_records(path, [*named, *_ID, *_INPUT, *_CATEGORY, *_ALSO_USUAL])
    items: list[Item] = []
    places: dict[str, str] = {}
    copies: Counter[str] = Counter()
    for record in records:
        try:
            if record is records[-1] and _is_summary(record, input_column):
                log.warning("%s was left out: it looks like a row of totals.", record.where)
                continue
            item = _item(record, id_column, input_column, category_column, copies, named_in)
        except ValueError as error:
            raise InputError(f"{record.where}: {error}.") from None
        if item.id in places:
            raise InputError(f"{record.where}: the id {quote(item.id)} is also at {places[item.id]}. Make ids unique.")
        places[item.id] = record.where
        items.append(item)
    if not items:
        raise InputError(f"{path} has no rows but its totals. Add at least one.")
    return items


def _item(
    record: Record,
    id_column: str | None,
    input_column: str | None,
    category_column: str | None,
    copies: Counter[str],
    named_in: str,
) -> Item:
    value = {input_column or "input": record.value} if isinstance(record.value, str) else record.value
    fields = Fields(value)
    for column in (id_column, input_column, category_column):
        if column:
            found = fields.require([column], f"Add that column, or name another in {named_in}")
            if column != category_column and found in (None, ""):
                raise ValueError(f"{column!r} is empty. Fill it in, or remove the row")
    name = parse_id(fields.first([id_column] if id_column else _ID))
    if not name:
        name = digest({fold(key): as_text(cell) for key, cell in value.items()}, 12)
        copies[name] += 1
        name += f"-{copies[name]}" if copies[name] > 1 else ""
    return Item(
        id=name,
        data=Row(value),
        input=as_text(fields.first([input_column] if input_column else _INPUT)),
        category=as_text(fields.first([category_column] if category_column else _CATEGORY)).strip(),
    )


def _is_summary(record: Record, input_column: str | None) -> bool:
    """Whether the row is a word such as Total, followed only by blanks and numbers, with no input to run."""
    if not isinstance(record.value, dict) or len(record.value) < 2:
        return False
    label, *others = map(as_text, record.value.values())
    has_input = as_text(Fields(record.value).first([input_column] if input_column else _INPUT)) not in ("", label)
    return names_a_summary(label) and "" in others and not has_input and not any(map(str.isalpha, "".join(others)))
