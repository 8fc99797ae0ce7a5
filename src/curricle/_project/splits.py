"""The train, validation and test items of a project."""

from __future__ import annotations

import logging
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, combinations
from pathlib import Path

from curricle._errors import InputError, StoreError, suggest
from curricle._project.config import TasksTable
from curricle._readers.tasks import read_tasks
from curricle._readers.values import fold
from curricle._records import Item, digest
from curricle.store.database import Database, storable
from curricle.store.splits import recorded_splits

SPLITS = ("train", "validation", "test")
_SPELLINGS = {"training": "train", "val": "validation", "valid": "validation", "dev": "validation"}
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})")
_BLOCK = 4
_SEEDS_TRIED = 200
_log = logging.getLogger(__name__)

Splits = dict[str, list[Item]]


def read_splits(table: TasksTable, folder: Path, run_dirs: Iterable[Path] = ()) -> Splits:
    """Rows that are split by shares keep the split in which the first run of `run_dirs` recorded them."""

    def read(name: str) -> list[Item]:
        columns = {key: getattr(table, key) for key in ("id_column", "input_column", "category_column")}
        return read_tasks(folder / name, **columns)

    if table.file is None:
        splits = {split: read(name) if (name := getattr(table, split)) else [] for split in SPLITS}
    else:
        items = read(table.file)
        column = table.split_column or ("split" if "split" in items[0].data else None)
        if column and "shares" not in table.model_fields_set:
            splits = _by_column(items, column, table.file)
        else:
            splits = _by_shares(items, table, _recorded(run_dirs))
    _check_overlap(splits)
    return splits


def _by_column(items: list[Item], column: str, file: str) -> Splits:
    splits: Splits = {split: [] for split in SPLITS}
    for item in items:
        if column not in item.data:
            raise InputError(f"Task {item.id!r} in {file} has no {column!r}. {suggest(column, item.data)}")
        name = fold(str(item.data[column]))
        if (split := _SPELLINGS.get(name, name)) not in splits:
            raise InputError(f"Task {item.id!r} in {file} is in the split {name!r}. {suggest(name, SPLITS)}")
        splits[split].append(item)
    for split in SPLITS[:2]:
        if not splits[split]:
            raise InputError(f"The {split} split of {file} is empty. Add tasks to it.")
    return splits


def _by_shares(items: list[Item], table: TasksTable, recorded: Mapping[str, str]) -> Splits:
    """A row's split depends on that row alone, or on where the run has it. Copies of one row stay on one side."""
    copies: dict[str, list[Item]] = defaultdict(list)
    for item in sorted(items, key=lambda item: item.id):
        copies[repr(sorted(item.data.items()))].append(item)
    groups = sorted(copies.values(), key=lambda group: digest([table.seed, group[0].id]))

    def place(name: str, seed: int) -> str:
        return recorded.get(storable(name)) or _draw_split(name, table.shares, seed)

    splits: Splits = {split: [] for split in SPLITS}
    for group in groups:
        splits[place(group[0].id, table.seed)] += group
    names = [group[0].id for group in groups]
    if kept := sum(place(name, table.seed) != _draw_split(name, table.shares, table.seed) for name in names):
        _log.warning(
            "%d of the rows in %s stay in the split that this run recorded. A new run would put them in another.",
            *(kept, table.file),
        )
    wanted = [split for split, share in zip(SPLITS, table.shares, strict=True) if share]
    if empty := [split for split in wanted if not splits[split]]:
        seeds = (seed for seed in range(_SEEDS_TRIED) if {place(name, seed) for name in names} >= set(wanted))
        seed = next(seeds, None)
        fix = "add rows, or a column called split" if seed is None else f"set seed = {seed} under [tasks], or add rows"
        problem = f"No row of {table.file} falls in the {empty[0]} split"
        if empty != ["test"]:
            raise InputError(f"{problem}. To fill it, {fix}.")
        _log.warning("%s, so there will be no test score. To fill it, %s.", problem, fix)
    return splits


def _draw_split(name: str, shares: Sequence[float], seed: int) -> str:
    """A seeded draw from the id. Numbered ids are stratified in blocks, which keeps small files near the shares."""
    quantile = int(digest([seed, name], 12), 16) / 16**12
    if numbered := _NUMBERED.fullmatch(name):
        block, slot = divmod(int(numbered[2]), _BLOCK)
        quantile = (_strata(seed, numbered[1], block)[slot] + quantile) / _BLOCK
    return SPLITS[bisect_left(list(accumulate(shares)), quantile * sum(shares))]


@lru_cache(maxsize=4096)
def _strata(seed: int, prefix: str, block: int) -> list[int]:
    return sorted(range(_BLOCK), key=lambda stratum: digest([seed, prefix, block, stratum]))


def _recorded(run_dirs: Iterable[Path]) -> dict[str, str]:
    for run_dir in run_dirs:
        # The run may not have begun. A damaged one is reported by whatever opens it next.
        with suppress(StoreError), Database.read(run_dir) as database:
            if recorded := recorded_splits(database):
                return recorded
    return {}


def _check_overlap(splits: Splits) -> None:
    for first, second in combinations(SPLITS, 2):
        ids, inputs = {item.id for item in splits[first]}, {item.input for item in splits[first]} - {""}
        if shared := [item for item in splits[second] if item.id in ids]:
            known_as = repr(shared[0].id) + (f" ({shared[0].input[:60]!r})" if shared[0].input else "")
            others = f", as are {len(shared) - 1} more" if len(shared) > 1 else ""
            raise InputError(
                f"Task {known_as} is in both {first} and {second}{others}. "
                "The splits must not overlap: remove it from one, or give different tasks different ids."
            )
        if alike := [item.id for item in splits[second] if item.input in inputs]:
            _log.warning(
                "%d %s tasks, such as %r, have the same input as a %s task, so their scores may be optimistic.",
                *(len(alike), second, alike[0], first),
            )
