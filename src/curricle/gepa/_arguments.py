"""`gepa.optimize`'s arguments: which cannot work here, and what the rest mean for the search."""

from __future__ import annotations

import inspect
import logging
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gepa.api
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter
from gepa.core.data_loader import DataLoader

from curricle.core.awaiting import Blocking
from curricle.core.errors import InputError, suggest
from curricle.core.items import as_items, check_harness, fingerprint
from curricle.core.records import Item, Split
from curricle.core.secrets import declare_key
from curricle.curriculum.settings import Settings

_SIGNATURE = inspect.signature(gepa.api.optimize)
_OURS = ("max_usd", "settings", "chunk_size")
_NO_MERGES = "a merged candidate would skip curricle's checks"
_REFUSED = {
    "candidate_selection_strategy": "curricle chooses parents, as GEPA's selectors misread scores on differing tasks",
    "batch_sampler": "curricle chooses each batch. Settings(order=...) takes an order of your own",
    "sampling_strategy": "curricle chooses parents and batches. Settings(proposals=N) asks for several patches at once",
    "selection_strategy": "curricle decides which patches are kept",
    "acceptance_criterion": "curricle decides which patches are kept",
    "val_evaluation_policy": "curricle chooses the validation tasks. Settings(validation='full') runs them all",
    "use_merge": _NO_MERGES,
    "write_agent_state": "it runs validation behind curricle's record",
}
# These include the arguments of optimize_anything and dspy.GEPA.
_WITHOUT_EFFECT = {
    "frontier_type": "curricle chooses parents by their estimated score, and not from a Pareto front",
    "skip_perfect_score": "curricle chooses each batch for its failures",
    "max_merge_invocations": _NO_MERGES,
    "merge_val_overlap_floor": _NO_MERGES,
    "use_cloudpickle": "the run is kept in curricle's record, and not in GEPA's checkpoint",
    "use_merge": _NO_MERGES,
    "cache_evaluation_storage": "the run's record takes the place of the cache",
    "warn_on_score_mismatch": "scores come from the scoring call alone",
}
_NAMED = {
    "module_selector": ("round_robin", "all"),
    "frontier_type": ("instance", "objective", "hybrid", "cartesian"),
}
USUAL_BATCH_SIZE = 3
_VALIDATION_SHARE = 1 / 3
_FEWEST_TO_SPLIT = 15  # Fewer would leave under five tasks to validate on, and ten to learn from.


def by_name(positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    for name in keywords:
        if name in Settings.__dataclass_fields__ and name not in _SIGNATURE.parameters:
            raise InputError(f"{name} is a setting. Pass settings=curricle.Settings({name}=...).")
        if name not in _SIGNATURE.parameters:
            raise InputError(f"Unknown argument {name!r}. {suggest(name, [*_SIGNATURE.parameters, *_OURS])}")
    return dict(_SIGNATURE.bind_partial(*positional, **keywords).arguments)


def bind(positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that were given, by name, without those that only restate a default that we replace."""
    given = by_name(positional, keywords)
    for name, why in _REFUSED.items():
        if name in given and given.pop(name) not in (None, _SIGNATURE.parameters[name].default):
            raise InputError(f"{name} cannot be used: {why}. Remove the argument.")
    for name, known in _NAMED.items():
        if isinstance(choice := given.get(name), str) and choice not in known:
            raise InputError(f"Unknown {name} {choice!r}. {suggest(choice, known)}")
    for name in ("seed_candidate", "trainset"):
        if name not in given:
            raise InputError(f"{name} is missing. Give it as you would to gepa.optimize.")
    check_harness(given["seed_candidate"], "seed_candidate")
    declare_key("wandb_api_key", given.get("wandb_api_key"))
    for name in _WITHOUT_EFFECT:
        if name in given and given.pop(name) != _SIGNATURE.parameters[name].default:
            say_ignored(given.get("logger"), name)
    if (given.get("perfect_score") or 1) < 1:
        say_ignored(given.get("logger"), "A perfect_score below 1", "Settings(pass_mark=...) says what passes")
    return given


def warn(logger: Any, message: str) -> None:
    logging.getLogger("curricle").warning(message)
    if logger is not None:
        logger.log(f"curricle: {message}")


def say_ignored(logger: Any, name: str, why: str = "") -> None:
    warn(logger, f"{name} has no effect: {why or _WITHOUT_EFFECT[name]}.")


def settings_from(given: Mapping[str, Any], settings: Settings | None) -> Settings:
    if settings is not None and not isinstance(settings, Settings):
        raise InputError(f"settings is a {type(settings).__name__}. Give a curricle.Settings.")
    settings = settings or Settings()
    changes = {"seed": given.get("seed"), "batch_size": given.get("reflection_minibatch_size")}
    if given.get("cache_evaluation") and settings.noisy is None:
        changes["noisy"] = False
    if (given.get("perfect_score") or 0) > 1 and settings.score_range == Settings().score_range:
        changes["score_range"] = (0.0, given["perfect_score"])
    return replace(settings, **{name: value for name, value in changes.items() if value is not None})


def adapter_from(given: Mapping[str, Any]) -> Any:
    adapter, model, evaluator = (given.get(name) for name in ("adapter", "task_lm", "evaluator"))
    if adapter is not None and (model is not None or evaluator is not None):
        raise InputError(
            "An adapter runs the task itself, so task_lm and evaluator have no effect. Give one or the other."
        )
    if adapter is not None:
        if missing := [name for name in ("evaluate", "make_reflective_dataset") if not hasattr(adapter, name)]:
            raise InputError(f"The adapter has no {missing[0]} method. Give a GEPA adapter.")
        return adapter
    if model is None:
        raise InputError("Nothing would run the tasks. Give an adapter, or task_lm.")
    return DefaultAdapter(model if isinstance(model, str) else Blocking(model), evaluator and Blocking(evaluator))


class Loader(dict[Any, Any]):
    """Items under the ids that GEPA's callbacks and results know them by."""

    def all_ids(self) -> list[Any]:
        return list(self)

    def fetch(self, ids: Sequence[Any]) -> list[Any]:
        return [self[name] for name in ids]


@dataclass(frozen=True)
class Data:
    train: Sequence[Item]
    validation: Sequence[Item]
    train_ids: Mapping[str, Any]
    validation_ids: Mapping[str, Any]
    """From our ids to GEPA's."""
    overlapping: bool = False


def data_from(given: Mapping[str, Any], settings: Settings, *, split_overlap: bool = False) -> Data:
    """With no valset, every item counts as being in both sets."""
    valset, logger = given.get("valset"), given.get("logger")
    if valset is given["trainset"] is not None and not split_overlap:
        raise InputError("valset is trainset, and that overlap would flatter the scores. Leave it out for a split.")
    train, train_ids = _load(given["trainset"], "train")
    validation, validation_ids = (train, train_ids) if valset is None else _load(valset, "validation")
    data = Data(train, validation, train_ids, validation_ids)
    if valset is not None and not split_overlap:
        return data
    # By content, so that copies of one item stay on the same side.
    scenarios, tasks = ({item.id: fingerprint(item) for item in items} for items in (train, validation))
    shared, distinct = {*scenarios.values()} & {*tasks.values()}, {*scenarios.values(), *tasks.values()}
    cause = "No valset was given" if valset is None else "The valset overlaps the trainset"
    if not shared:
        return data
    if len(distinct) < 2:
        raise InputError("trainset has only one distinct item, too few to split. Add more, or give a valset.")
    if len(distinct) < _FEWEST_TO_SPLIT:
        warn(
            logger,
            f"{cause}, and {len(distinct)} items are too few to hold any back. They serve for both training and "
            "validation, so the scores do not show how the winner does on new items.",
        )
        return replace(data, overlapping=True)
    apart, pinned = {*tasks.values()} - shared, {tasks.get(name) for name in settings.pinned_tasks}
    fixed = pinned | {scenarios.get(name) for name in settings.pinned_scenarios}
    free = [content for content in dict.fromkeys(tasks.values()) if content in shared and content not in fixed]
    wanted = max(round(len(distinct - fixed) * _VALIDATION_SHARE), 1) - len(apart)
    held = {*apart, *pinned, *random.Random(settings.seed).sample(free, min(max(wanted, 0), len(free)))}
    train = [item for item in train if scenarios[item.id] not in held]
    validation = [item for item in validation if tasks[item.id] in held]
    warn(
        logger,
        f"{cause}, so curricle made a seeded split (seed {settings.seed}): "
        f"{len(train)} items for training and {len(validation)} for validation.",
    )
    return Data(train, validation, train_ids, {item.id: validation_ids[item.id] for item in validation})


def _load(source: Any, split: Split) -> tuple[list[Item], dict[str, Any]]:
    ids: Iterable[Any] = list(source.all_ids()) if isinstance(source, DataLoader) else ()
    items = as_items(source.fetch(list(ids)) if isinstance(source, DataLoader) else source, split)
    return items, {item.id: theirs for item, theirs in zip(items, ids or range(len(items)), strict=True)}
