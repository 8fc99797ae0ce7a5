"""The tasks that a comparison found broken or fixed, with old and new side by side."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from curricle.cli.terminal import plain, print_table, say

if TYPE_CHECKING:
    from curricle.evaluation.gate.comparison import Comparison
    from curricle.evaluation.gate.sources import Sides

# With these, the Markdown fits in a pull request's comment, which holds 65,536 characters.
_TASKS_SHOWN = 10
_CHARACTERS = 300
_LINES = 8

_Cell = list[tuple[str, str]]
"""Labels of ours, each with a user's text."""


def print_changes(result: Comparison, sides: Sides) -> None:
    if not (sides.old.examples or sides.new.examples):
        return
    for title, rows in _sections(result, sides):
        say(f"\n{title}")
        texts = (["\n".join(f"{label} {text}".strip() for label, text in cell) for cell in row] for row in rows)
        print_table(["Task", "Old", "New"], ([f"{text}\n" for text in row] for row in texts))


def markdown_changes(result: Comparison, sides: Sides) -> Iterator[str]:
    for title, rows in _sections(result, sides):
        yield f"\n#### {title}\n\n| Task | Old | New |\n|---|---|---|"
        for row in rows:
            cells = ("<br>".join(f"{label} {as_code(text)}".strip() for label, text in cell) for cell in row)
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def as_code(text: str) -> str:
    """Only in a code span are links, mentions and HTML all left as text."""
    spans = []
    for line in filter(str.strip, plain(text).splitlines()):
        fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
        pad = " " * (line[0] in "` " or line[-1] in "` \\")
        spans.append(f"{fence}{pad}{line}{pad}{fence}")
    return "<br>".join(spans)


def _sections(result: Comparison, sides: Sides) -> Iterator[tuple[str, list[Sequence[_Cell]]]]:
    for title, tasks in (("Broken", result.broken), ("Fixed", result.fixed)):
        if tasks:
            shown = f": the {_TASKS_SHOWN} largest changes of {len(tasks):,}" if len(tasks) > _TASKS_SHOWN else ""
            yield title + shown, [_row(task, sides) for task in tasks[:_TASKS_SHOWN]]


def _row(task: str, sides: Sides) -> Sequence[_Cell]:
    examples = [side.examples.get(task) for side in (sides.old, sides.new)]
    request = next((example.input for example in examples if example and example.input), "")
    outputs = [plain(example.output) if example else "" for example in examples]
    # Long outputs are shown from just before they part.
    if outputs[0] != outputs[1] and _clip(outputs[0]) == _clip(outputs[1]):
        shared = next(at for at, (one, other) in enumerate(zip_longest(*outputs)) if one != other)
        start = max(shared - _CHARACTERS // 4, outputs[0].rfind("\n", 0, shared) + 1)
        outputs = [f"…{output[start:]}" for output in outputs]
    cells = [[("", task), ("Input:", request)]]
    for side, example, output in zip((sides.old, sides.new), examples, outputs, strict=True):
        scores = [score for score in side.scores[task] if score is not None]
        feedback = example.feedback if example else ""
        cells.append([("Score:", f"{sum(scores) / len(scores):.3g}"), ("Output:", output), ("Feedback:", feedback)])
    return [[(label, _clip(plain(text))) for label, text in cell if text.strip()] for cell in cells]


def _clip(text: str) -> str:
    kept = "\n".join(text[:_CHARACTERS].split("\n")[:_LINES])
    return kept if kept == text else f"{kept}…"
