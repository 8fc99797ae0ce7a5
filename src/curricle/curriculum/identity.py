"""What is checked before anything is spent: that a search can run, and that its folder holds no other search.

Items may come and go, but the seed, the settings and what an id means may not change.
"""

from __future__ import annotations

import json
import logging
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

from curricle.core.errors import InputError
from curricle.core.items import check_setup, fingerprint, some, splits
from curricle.core.records import Model, Setup, digest, texts
from curricle.curriculum.allocation import check_budget
from curricle.curriculum.recheck import note_evaluator
from curricle.curriculum.settings import Settings
from curricle.execution.budget import Limits
from curricle.store import inputs
from curricle.store.database import Database, storable, to_json
from curricle.store.splits import leave_out_seen, recorded_splits

_ADVICE = "Undo the change to carry on, or use another run folder."
_ITEMS = "items"  # In meta, a digest of the stored items.


def check_search(setup: Setup, settings: Settings, limits: Limits) -> None:
    check_setup(setup)
    for name, items in (("pinned_scenarios", setup.train), ("pinned_tasks", setup.validation)):
        known = {item.id for item in items}
        if unknown := [pinned for pinned in getattr(settings, name) if pinned not in known]:
            raise InputError(f"{name} names {some(unknown)}, not in that set. Its ids look like {items[0].id!r}.")
    needs_categories = settings.arms == "category" or settings.order == "category-accuracy"
    if needs_categories and not any(item.category for item in setup.train):
        raise InputError("These settings group scenarios by category, and none has one. Add a category field.")
    check_budget(setup, settings, limits.rollouts, limits.usd)


def warn_of_unpriced_models(settings: Settings, limits: Limits) -> None:
    models = [model for model in (settings.judge, settings.embedder) if isinstance(model, Model)]
    unpriced = [model.name for model in models if not (model.usd_per_million_input or model.usd_per_million_output)]
    if limits.usd is not None and unpriced:
        logging.getLogger("curricle").warning(
            "The dollar ceiling counts calls to %s as free. Give usd_per_million_input and usd_per_million_output.",
            some(dict.fromkeys(unpriced)),
        )


def open_run(run_dir: str | Path | None, setup: Setup, settings: Settings) -> tuple[Database, Setup, Settings]:
    """Record a new run's identity, or refuse a changed one before anything is written.

    The setup comes back with only those test tasks that are held out, and the settings with the run's round size.
    """
    database = Database.write(run_dir, "search", lambda run: _check(run, setup, settings))
    try:
        settings = _with_round_size(database, setup, settings)
        with database.transaction():
            if not _has_begun(database):  # A mistake in the first attempt can be corrected in place.
                inputs.start_again(database, keep_items=False)
                database.set_meta(_ITEMS, None)
                database.set_meta("seed", _seed(setup))
                database.set_meta("settings", settings.deciding())
                note_evaluator(database, setup)
            elif tuple(was := database.meta("settings")["score_range"]) != settings.score_range:
                inputs.rescale(database, was, settings.score_range)
                database.set_meta("settings", settings.deciding())
        return database, _held_out(database, setup), settings
    except BaseException:
        database.close()
        raise


def _has_begun(database: Database) -> bool:
    return database.meta("settings") is not None and inputs.has_scores(database)


def _with_round_size(database: Database, setup: Setup, settings: Settings) -> Settings:
    kept = database.meta("settings") or {"round_size": getattr(setup.runner, "slots", 1)}
    return replace(settings, round_size=settings.round_size or kept["round_size"])


def _seed(setup: Setup) -> dict[str, str]:
    return {storable(name): digest(text) for name, text in texts(setup.seed).items()}


def _held_out(database: Database, setup: Setup) -> Setup:
    if setup.overlapping or not setup.test:
        return setup
    return replace(setup, test=leave_out_seen("test", splits(setup), recorded_splits(database)))


def _check(database: Database, setup: Setup, settings: Settings) -> None:
    if not _has_begun(database):
        return
    _check_seed(database.meta("seed"), _seed(setup))
    if database.meta(_ITEMS) != digest(rows := _rows(setup)):
        _check_items(database, rows, setup.overlapping)
    kept, now = database.meta("settings"), json.loads(to_json(_with_round_size(database, setup, settings).deciding()))
    # A setting that a later release adds is absent from older runs. Another embedder changes no past grouping.
    changed = {name: was for name, was in kept.items() if now.get(name, was) != was and name != "embedder"}
    # A range is often declared only once a score has been refused, by when a few that fitted are on record.
    if changed and (changed.keys() - {"pass_mark"} != {"score_range"} or inputs.has_patches(database)):
        said = "; ".join(f"{name} was {was!r}" for name, was in changed.items())
        raise InputError(f"The settings have changed since this run began: {said}. {_ADVICE}")


def item_changes(database: Database, setup: Setup) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The ids that were added, and those that were removed, by split. A split with none is left out."""
    added, removed = dict[str, list[str]](), dict[str, list[str]]()
    if database.meta(_ITEMS) == digest(_rows(setup)):
        return added, removed
    before = inputs.fingerprints(database, with_removed=False)
    now = {(split, storable(item.id)): item.id for split, items in splits(setup).items() for item in items}
    for key, name in now.items():
        if key not in before:
            added.setdefault(key[0], []).append(name)
    for split, name in (key for key in before if key not in now):
        removed.setdefault(split, []).append(name)
    return added, removed


def note_inputs(database: Database, setup: Setup, limits: Limits) -> None:
    with database.transaction():
        if database.meta(_ITEMS) != digest(rows := _rows(setup)):
            inputs.set_items(
                database,
                [
                    (split, storable(name), position, content, storable(text), storable(category))
                    for split, name, position, content, text, category in rows
                ],
            )
            database.set_meta(_ITEMS, digest(rows))
        database.set_meta("limits", asdict(limits))


def _rows(setup: Setup) -> list[inputs.ItemRow]:
    """Not yet redacted, which is slow."""
    return [
        (split, item.id, position, fingerprint(item), item.input, item.category)
        for split, members in splits(setup).items()
        for position, item in enumerate(members)
    ]


def _check_seed(before: dict[str, str], now: dict[str, str]) -> None:
    changes = {
        "added": [name for name in now if name not in before],
        "removed": [name for name in before if name not in now],
        "edited": [name for name in now if before.get(name, now[name]) != now[name]],
    }
    if found := [f"{some(names)} {change}" for change, names in changes.items() if names]:
        raise InputError(
            f"The seed harness has changed since this run began: {'; '.join(found)}. Undo the change and enter the "
            "edited harness as a candidate (`curricle run --from`, or `from_harness=`), or use another run folder."
        )


def _check_items(database: Database, rows: list[inputs.ItemRow], may_overlap: bool) -> None:
    """An item that has been a scenario can never be held out, nor the other way round."""
    recorded = inputs.fingerprints(database, with_removed=True)
    contents = {(name, content): split for (split, name), content in recorded.items()}
    for split, members in groupby(rows, key=lambda row: row[0]):
        now = {storable(name): content for _, name, _, content, _, _ in members}
        if edited := [name for name, content in now.items() if recorded.get((split, name), content) != content]:
            raise InputError(
                f"The {split} tasks have changed since this run began: {some(edited)} edited. "
                "Give the new content a new id, undo the change, or use another run folder."
            )
        moved = [name for name in now if (split, name) not in recorded and (name, now[name]) in contents]
        if moved and not may_overlap:
            was = contents[moved[0], now[moved[0]]]
            raise InputError(f"{some(moved)} moved to the {split} tasks from another split, such as {was}. {_ADVICE}")
