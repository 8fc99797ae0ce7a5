"""CSV as spreadsheets save it: any usual separator, titles above the header, blank rows."""

from __future__ import annotations

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path

from curricle.core.errors import InputError
from curricle.core.records import Unreadable
from curricle.readers import limits
from curricle.readers.fields import Record
from curricle.readers.text import open_file, place, read_lines
from curricle.readers.values import fold, quote

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # In a table of one column, a comma is part of the text.
_PADDING = " \t\u00a0\0"
_FENCE = "```"  # Left over when a table is copied from a chat.
_NAME = re.compile(r"([^\W\d][\w-]{0,30})?")
_OPEN_QUOTE = 'a quotation mark is not closed. Close it, and double any " inside a cell'

_Line = tuple[int, str | Unreadable]


@dataclass(frozen=True)
class _Header:
    number: int
    text: str
    separator: str
    names: list[str]


def table_records(path: Path, expected: Iterable[str], *, short_rows: bool = True) -> Iterator[Record | Unreadable]:
    """Each row as a dict. The `expected` column names tell the header from a title above it."""
    lines = read_lines(path)
    header, below = _find_header(path, lines, {fold(name) for name in expected})
    if header is None:
        return
    folded = [fold(name) for name in header.names]
    # Under a header that lines up its columns with spaces, an indent is only padding.
    indents = "  " not in header.text
    line_end = header.text[len(header.text.rstrip("\r\n")) :] or "\n"
    for row in _rows(path, chain(below, lines), header.separator):
        if isinstance(row, Unreadable):
            yield row
            continue
        cells = _split(row.value.replace(line_end, "\n"), header.separator, indents)
        if any(map(str.strip, cells)) and cells != [_FENCE] and not _repeats(cells, folded):
            yield _name_cells(row.where, cells, header, short_rows)


def count_rows(path: Path, expected: Iterable[str]) -> int:
    """The number of rows, without holding them in memory. Raises ValueError or csv.Error for a broken table."""
    header, _ = _find_header(path, read_lines(path), {fold(name) for name in expected})
    if header is None:
        return 0
    with open_file(path, "utf-8-sig") as file:
        rows = csv.reader(islice(file, header.number, None), delimiter=header.separator)
        return sum(any(cells) and cells != header.names for cells in rows)


def _find_header(path: Path, lines: Iterator[_Line], expected: set[str]) -> tuple[_Header | None, list[_Line]]:
    """The header, if the file is not empty, and the lines below it that were read in the search."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_SIZE))
    first = next((line for line in lines if not isinstance(line[1], str) or line[1].strip(f"{_SEPARATORS} \r\n")), None)
    if first is None:
        return None, []
    if isinstance(first[1], Unreadable):
        raise InputError(f"{first[1].where}: {first[1].problem}.")
    top = [first, *islice(lines, limits.LINES_ABOVE_HEADER)]
    texts = [(number, text) for number, text in top if isinstance(text, str)]
    layouts = [
        [_Header(n, text, mark, [name.strip() for name in _split(text[: limits.MB], mark)]) for n, text in texts]
        for mark in _SEPARATORS
    ]
    # A first line with two known names is no title, whatever the cells below it quote.
    candidates = [layout[0] for layout in layouts if _known(layout[0], expected) > 1]
    candidates = candidates or [header for layout in layouts if (header := _header_in(layout, expected))]
    if not candidates:
        raise InputError(f"{path} has no header. Put the column names in its first row.")
    best = max(candidates, key=lambda header: (_known(header, expected), _width(header), len(header.names)))
    _check_header(place(path, best.number), best, expected)
    below = [line for line in top if line[0] > best.number]
    return best if len(best.names) > 1 else replace(best, separator=_NO_SEPARATOR), below


def _check_header(where: str, header: _Header, expected: set[str]) -> None:
    if len(header.text) > limits.MB:
        raise InputError(f"{where}: the header is {limits.too_large(limits.MB)}. Check that it is the right file.")
    if "\0" in header.text:
        raise InputError(f"{where} holds zero bytes. Save it as UTF-8 text, and a spreadsheet as CSV UTF-8.")
    if not _known(header, expected) and any(len(name.split()) > 4 or name.endswith("?") for name in header.names):
        raise InputError(f"{where} does not look like a header. Put the column names in a row above the data.")
    for name, count in Counter(fold(name) if fold(name) in expected else name for name in header.names).items():
        if name and count > 1:
            raise InputError(f"{where}: {count} columns are called {quote(name)}. Rename or remove all but one.")


def _header_in(layout: list[_Header], expected: set[str]) -> _Header | None:
    """The first row that looks like column names, if cells are split this way."""
    filled = [row for row in layout if _width(row) and not re.fullmatch(r'"?sep=."?\s*', row.text)]
    rows = [row for row in filled if _known(row, expected) > 1 or not row.names[0].startswith(("# ", _FENCE))]
    if not rows:
        return None
    usual = Counter(_width(row) for row in reversed(rows)).most_common(1)[0][0]
    # A title or a line of export details is narrower than the table. Data below the header may hold an expected word.
    wide = next(row for row in rows if _width(row) >= usual)
    above = {row.number + 1: row for row in layout}
    near = [row for row in rows if row.number <= wide.number or _surely_header(row, above.get(row.number), expected)]
    return max(near, key=lambda row: (_known(row, expected), _width(row) >= usual))


def _surely_header(row: _Header, above: _Header | None, expected: set[str]) -> bool:
    known = _known(row, expected)
    return known > 1 or (known == 1 and (not (above and _width(above)) or all(map(_NAME.fullmatch, row.names))))


def _known(header: _Header, expected: set[str]) -> int:
    return len(expected.intersection(fold(name) for name in header.names if len(name) < 200))


def _width(header: _Header) -> int:
    return sum(map(bool, header.names))


def _repeats(cells: list[str], folded_header: list[str]) -> bool:
    """Files joined end to end repeat their header."""
    return len(cells) == len(folded_header) > 1 and all(
        len(cell) < 200 and fold(cell) == name for cell, name in zip(cells, folded_header, strict=True)
    )


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    mark = re.escape(separator)
    return re.compile(rf'{mark}(?: *+("(?:[^"]++|"")*+") *+(?={mark}|\Z)|([^{mark}]*))')


def _split(row: str, separator: str, indents: bool = False) -> list[str]:
    """The csv module does not say which cells were quoted, and only those keep all of their spaces.

    Most programs do not quote a cell for its indent alone, so `indents` keeps that too.
    """
    cells = []
    for quoted, bare in _cell_pattern(separator).findall(separator + row.rstrip("\r\n")):
        if quoted:
            cells.append(quoted[1:-1].replace('""', '"'))
        else:
            cells.append(bare if indents and bare.startswith(("  ", "\t")) and bare.strip() else bare.strip(_PADDING))
    return cells


def _rows(path: Path, lines: Iterator[_Line], separator: str) -> Iterator[Record | Unreadable]:
    """Each row's text, of one line or several. An open quote swallows the lines after it, so those are read again."""
    again: deque[_Line] = deque()
    taken: list[_Line] = []
    allowance = 4 * limits.RECORD_SIZE

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, None)):
            taken.append(line)
            yield line[1] if isinstance(line[1], str) else ""

    while True:
        try:
            for _ in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
                problem = next((text for _, text in taken if isinstance(text, Unreadable)), None)
                yield problem or Record(place(path, taken[0][0]), "".join(str(text) for _, text in taken))
                taken.clear()
            return
        except csv.Error as error:
            (number, first), *swallowed = taken
            taken.clear()
            where = place(path, number)
            allowance -= sum(len(str(text)) + 200 for _, text in swallowed)
            if allowance < 0:
                raise InputError(f"{where}: {_OPEN_QUOTE}. Too many rows are like it to read on.") from None
            again.extendleft(reversed(swallowed))
            if "field limit" in str(error):
                yield Unreadable(where, f"a cell is {limits.too_large(limits.RECORD_SIZE)}. Check its quotation marks")
            else:  # Text after a closing quote is not strict CSV, but can be read.
                yield Unreadable(where, _OPEN_QUOTE) if str(first).count('"') % 2 else Record(where, first)


def _name_cells(where: str, cells: list[str], header: _Header, short_rows: bool) -> Record | Unreadable:
    names = header.names
    last_named = max(index for index, name in enumerate(names) if name) + 1
    counts = f"the row has {len(cells)} cells and the header {last_named}"
    if any(cells[len(names) :]):
        commas = ", and write decimals with a point" if header.separator == "," else ""
        return Unreadable(where, f"{counts}. Put quotes around cells that hold {header.separator!r}{commas}")
    if len(cells) < last_named and not short_rows:
        return Unreadable(where, f"{counts}. Complete the row or remove it")
    return Record(where, {name: cell for name, cell in zip(names, cells, strict=False) if name})
