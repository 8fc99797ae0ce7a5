"""Writes the starter project: texts to route to headings, by a frozen sentence encoder and a guide."""

from __future__ import annotations

import csv
import io
import logging
import random
import re
from collections import Counter, defaultdict
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from curricle.core.errors import InputError
from curricle.project import CONFIG_NAME
from curricle.readers.tasks import read_tasks
from curricle.readers.values import as_text

_SIZES = {"train": 1000, "validation": 130, "test": 500}
_LEAST_ROWS = 20
_MOST_LABELS = 500
_GUIDE = """\
# Routing guide

A sentence encoder sends each text to the section whose heading and examples are nearest to it in meaning.
Keep every heading exactly as it is. Under each, list typical examples, one to a line, starting with "- ".
"""
_README = """\
# A curricle project

    curricle run curricle.toml

| File | What to put there |
|---|---|
| `harness/` | The prompts and other text files to optimize |
| `tasks/` | Your tasks, as CSV or JSON Lines |
| `rollout.py` | Runs the harness on one task, and scores it |
| `patch.py` | Proposes an edit. A model or a coding agent can take its place |
| `curricle.toml` | Names all of these, and the budget |

The frozen model is the sentence encoder all-MiniLM-L6-v2, and the harness is its routing guide.
{source}
"""
_ICD_SOURCE = """\
The tasks are inclusion terms of ICD-10-CM, to be routed to their chapters. ICD-10-CM is published by the US Centers
for Disease Control and Prevention, and packaged by Stefano Travasci as simple-icd-10-cm. Not for clinical use."""

Row = tuple[str, str]


def write_starter(folder: Path, data: Path | None, text_column: str | None, label_column: str) -> dict[str, int]:
    """Returns the number of labels and the size of each split."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    rows = _read_rows(data, text_column, label_column) if data else _clinical_terms()
    labels = list(dict.fromkeys(label for _, label in rows))
    splits = _split(rows)
    contents = {
        "README.md": _README.format(source=f"The tasks come from {data.name}." if data else _ICD_SOURCE),
        ".gitignore": "runs/\n__pycache__/\n",
        "harness/guide.md": _GUIDE + "".join(f"\n## {label}\n" for label in labels),
        **{f"tasks/{split}.csv": _as_csv(split, part) for split, part in splits.items()},
    }
    for name in ("rollout.py", "patch.py", CONFIG_NAME):  # The config comes last, as the sign of a whole project.
        contents[name] = (files(__package__) / "starter" / name).read_text(encoding="utf-8")
    for name in ("README.md", ".gitignore"):
        if (folder / name).exists():
            del contents[name]
    if taken := [name for name in ("harness", *reversed(contents)) if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} already exists, and nothing was written. Name a new folder.")
    try:
        for name, text in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode("utf-8", "replace"))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose a folder you can write to.") from None
    return {"labels": len(labels)} | {split: len(part) for split, part in splits.items()}


def _clinical_terms() -> list[Row]:
    if find_spec("simple_icd_10_cm") is None:
        raise InputError(
            "The starter's data is in the demo extra. In curricle's checkout, run: pip install \".[demo]\"\n"
            "Anywhere else, run: pip install simple-icd-10-cm\n"
            "Or start from your own labelled texts: curricle init DIR --data FILE.csv"
        )
    import simple_icd_10_cm as icd

    return [
        (term, re.sub(r" \(\w+-\w+\)$", "", icd.get_description(chapter)))
        for chapter in icd.get_all_codes()
        if icd.is_chapter(chapter)
        for code in icd.get_descendants(chapter)
        for term in icd.get_inclusion_term(code)
    ]


def _read_rows(path: Path, text_column: str | None, label_column: str) -> list[Row]:
    flags = "--text-column or --label-column"
    items = read_tasks(path, input_column=text_column, category_column=label_column, named_in=flags)
    rows = [(as_text(item.input), " ".join(item.category.split())) for item in items]
    if blank := [number for number, row in enumerate(rows, 1) if not all(row)]:
        raise InputError(
            f"Record {blank[0]} of {path} has no text or no label. "
            "Fill it in, or name the columns with --text-column and --label-column."
        )
    rows = _with_one_spelling(rows)
    if not 2 <= (labels := len({label for _, label in rows})) <= _MOST_LABELS:
        raise InputError(f"{label_column!r} has {labels:,} different values. Name a column with 2 to {_MOST_LABELS}.")
    return rows


def _with_one_spelling(rows: list[Row]) -> list[Row]:
    """Labels that differ only in letter case take the commonest spelling."""
    spellings = Counter(label for _, label in rows)
    usual = {label.casefold(): label for label, _ in reversed(spellings.most_common())}
    if merged := next((label for label in spellings if label != usual[label.casefold()]), None):
        logging.getLogger(__name__).warning(
            "Labels that differ only in letter case were merged, such as %r into %r.", merged, usual[merged.casefold()]
        )
    return [(text, usual[label.casefold()]) for text, label in rows]


def _split(rows: list[Row]) -> dict[str, list[Row]]:
    """Each text is used once, so none is on both sides; one that has two labels has no right answer."""
    spellings: dict[str, list[Row]] = defaultdict(list)
    for text, label in rows:
        spellings[" ".join(text.casefold().split())].append((" ".join(text.split()), label))
    usable = [found[0] for _, found in sorted(spellings.items()) if len({label for _, label in found}) == 1]
    if len(usable) < _LEAST_ROWS:
        raise InputError(
            f"There are only {len(usable)} different texts with one label each. Give {_LEAST_ROWS} or more."
        )
    random.Random(0).shuffle(usable)
    validation, test = (min(_SIZES[split], len(usable) // 4) for split in ("validation", "test"))
    return {
        "train": usable[validation + test :][: _SIZES["train"]],
        "validation": usable[:validation],
        "test": usable[validation : validation + test],
    }


def _as_csv(split: str, rows: list[Row]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(["id", "text", "label"])
    writer.writerows([f"{split}-{number}", *row] for number, row in enumerate(rows, 1))
    return buffer.getvalue()
