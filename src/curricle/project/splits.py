"""The train, validation and test items of a project."""

from __future__ import annotations

import logging
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, combinations
from pathlib import Path

from curricle.core.errors import InputError, StoreError, suggest
from curricle.core.items import admit_ids
from curricle.core.records import Item, Split, digest
from curricle.project.config import TasksTable
from curricle.readers.tasks import read_tasks
from curricle.readers.values import as_text, fold
from curricle.store.database import Database, storable
from curricle.store.splits import SPLITS, input_key, leave_out_seen, recorded_splits

_SPELLINGS: dict[str, Split] = {
    **{split: split for split in SPLITS},
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
}
_NAMED_AFTER_CONTENT = re.compile(r"[0-9a-f]{12}(-[0-9]+)?")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})")
_NAME_INPUT = "set input_column under [tasks] to the column that tells tasks apart"
_BLOCK = 4
_SEEDS_TRIED = 200
_log = logging.getLogger(__name__)

Splits = dict[Split, list[Item]]


def read_splits(table: TasksTable, folder: Path, run_dirs: Iterable[Path] = ()) -> Splits:
    """Rows keep the splits recorded by the first run of `run_dirs` that has begun, so none leaks into a later one."""

    def read(name: str) -> list[Item]:
        columns = {key: getattr(table, key) for key in ("id_column", "input_column", "category_column")}
        admit_ids(items := read_tasks(folder / name, **columns))
        return items

    recorded = _recorded(run_dirs)
    if table.file is None:
        splits = {split: read(name) if (name := getattr(table, split)) else [] for split in SPLITS}
    else:
        items = read(table.file)
        column = table.split_column or ("split" if "split" in items[0].data else None)
        if "shares" in table.model_fields_set:
            if column and any(fold(str(item.data.get(column))) in _SPELLINGS for item in items):
                raise InputError(f"The split column of {table.file} and shares both decide the split. Remove one.")
            column = None
        splits = _by_column(items, column, table.file) if column else _by_shares(items, table, recorded)
    _check_overlap(splits)
    splits |= {split: leave_out_seen(split, splits, recorded) for split in SPLITS[1:]}
    if not splits["validation"]:
        raise InputError(f"Every validation task has the input of a training scenario. Add others, or {_NAME_INPUT}.")
    return splits


def _by_column(items: list[Item], column: str, file: str) -> Splits:
    splits: Splits = {split: [] for split in SPLITS}
    for item in items:
        if column not in item.data:
            raise InputError(f"Task {item.id!r} in {file} has no {column!r}. {suggest(column, item.data)}")
        name = fold(str(item.data[column]))
        if (split := _SPELLINGS.get(name)) is None:
            raise InputError(f"Task {item.id!r} in {file} is in the split {name!r}. {suggest(name, SPLITS)}")
        splits[split].append(item)
    for split in SPLITS[:2]:
        if not splits[split]:
            raise InputError(f"The {split} split of {file} is empty. Add tasks to it.")
    return splits


def _by_shares(items: list[Item], table: TasksTable, recorded: Splits) -> Splits:
    """Rows with the same input share a split: the one that the run recorded, or else the one drawn for the first."""
    text_of, groups = _identifying_text(items), defaultdict(list)
    for item in sorted(items, key=lambda item: (not _has_id(item), len(item.id), item.id)):
        groups[text_of(item) or item.id].append(item)
    names = {item.id: rows[0].id if _has_id(rows[0]) else key for key, rows in groups.items() for item in rows}
    was = _recorded_places(groups, recorded, table)

    def place(item: Item, seed: int) -> Split:
        return was.get(item.id) or _draw_split(names[item.id], table.shares, seed)

    splits: Splits = {split: [] for split in SPLITS}
    for item in sorted(items, key=lambda item: (digest([table.seed, names[item.id]]), item.id)):
        splits[place(item, table.seed)].append(item)
    if kept := sum(split != _draw_split(names[name], table.shares, table.seed) for name, split in was.items()):
        _log.warning(
            "%d of the rows in %s stay in the split that this run recorded. A new run would put them in another.",
            *(kept, table.file),
        )
    wanted = [split for split, share in zip(SPLITS, table.shares, strict=True) if share]
    if empty := [split for split in wanted if not splits[split]]:
        seeds = (seed for seed in range(_SEEDS_TRIED) if {place(item, seed) for item in items} >= set(wanted))
        seed = next(seeds, None)
        fix = "add rows, or a column called split" if seed is None else f"set seed = {seed} under [tasks], or add rows"
        if len(groups) < len(items):
            fix += f". Its rows have only {len(groups)} different inputs; if that is wrong, {_NAME_INPUT}"
        problem = f"No row of {table.file} falls in the {empty[0]} split"
        if empty != ["test"]:
            raise InputError(f"{problem}. To fill it, {fix}.")
        _log.warning("%s, so there will be no test score. To fill it, %s.", problem, fix)
    return splits


def _has_id(item: Item) -> bool:
    return not _NAMED_AFTER_CONTENT.fullmatch(item.id) or item.id in str(item.data)


def _identifying_text(items: Sequence[Item]) -> Callable[[Item], str]:
    """The input. Rows with no id and no input of their own go by the column that holds the most different text."""
    if len({item.input for item in items}) > 1:
        return lambda item: input_key(item.input)
    columns = defaultdict(set)
    for item in items:
        for name, cell in item.data.items():
            columns[name].add(as_text(cell))
    fullest = max(sorted(columns), key=lambda name: sum(map(len, columns[name])), default="")
    return lambda item: "" if _has_id(item) else input_key(as_text(item.data.get(fullest)))


def _recorded_places(groups: Mapping[str, Sequence[Item]], recorded: Splits, table: TasksTable) -> dict[str, Split]:
    """By id: the split of the same row, or else the earliest that has had the same input, or else the same id."""
    before = [(split, item) for split in reversed(SPLITS) for item in recorded.get(split, ())]
    by_id = {item.id: (split, item.input) for split, item in before}
    by_input = {input_key(item.input): split for split, item in before if item.input}
    places: dict[str, Split] = {}
    for rows in groups.values() if before else ():
        found = {item.id: by_id[storable(item.id)] for item in rows if storable(item.id) in by_id}
        same = {item.id: found[item.id][0] for item in rows if item.id in found and found[item.id][1] == item.input}
        if len(same) < len(rows):
            shared = by_input.get(input_key(storable(rows[0].input))) if len(by_input) > 1 else None
            if split := shared or min((split for split, _ in found.values()), key=SPLITS.index, default=None):
                places |= dict.fromkeys((item.id for item in rows), split)
        places |= same
    if before and not places and len(by_input) < 2 and not any(_has_id(rows[0]) for rows in groups.values()):
        raise InputError(
            f"Every row of {table.file} has changed since this run began, and with no ids or inputs there is no "
            f"telling which were trained on. Undo the change, or use another run folder and {_NAME_INPUT}."
        )
    return places


def _draw_split(name: str, shares: Sequence[float], seed: int) -> Split:
    """A seeded draw from the name. Numbered names are stratified in blocks, which keeps small files near the shares."""
    quantile = int(digest([seed, name], 12), 16) / 16**12
    if numbered := _NUMBERED.fullmatch(name):
        block, slot = divmod(int(numbered[2]), _BLOCK)
        quantile = (_strata(seed, numbered[1], block)[slot] + quantile) / _BLOCK
    return SPLITS[bisect_left(list(accumulate(shares)), quantile * sum(shares))]


@lru_cache(maxsize=4096)
def _strata(seed: int, prefix: str, block: int) -> list[int]:
    return sorted(range(_BLOCK), key=lambda stratum: digest([seed, prefix, block, stratum]))


def _recorded(run_dirs: Iterable[Path]) -> Splits:
    for run_dir in run_dirs:
        # The run may not have begun. A damaged one is reported by whatever opens it next.
        with suppress(StoreError), Database.read(run_dir) as database:
            if recorded := recorded_splits(database):
                return recorded
    return {}


def _check_overlap(splits: Splits) -> None:
    for first, second in combinations(SPLITS, 2):
        ids = {item.id for item in splits[first]}
        if shared := [item for item in splits[second] if item.id in ids]:
            known_as = repr(shared[0].id) + (f" ({shared[0].input[:60]!r})" if shared[0].input else "")
            others = f", as are {len(shared) - 1} more" if len(shared) > 1 else ""
            raise InputError(
                f"Task {known_as} is in both {first} and {second}{others}. "
                "The splits must not overlap: remove it from one, or give different tasks different ids."
            )
