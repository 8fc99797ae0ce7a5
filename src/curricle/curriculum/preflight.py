"""What can be found wrong with a search before anything is spent."""

from __future__ import annotations

import logging

from curricle.core.errors import InputError
from curricle.core.items import check_setup, some
from curricle.core.records import Model, Setup
from curricle.curriculum.allocation import check_budget
from curricle.curriculum.settings import Settings
from curricle.execution.budget import Limits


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
