"""Asking the optimizer for a patch, once."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from curricle.core.arguments import check_number, is_number
from curricle.core.items import check_harness
from curricle.core.line_diff import changed_lines
from curricle.core.records import SEED, Harness, Journal, digest
from curricle.core.retries import retrying
from curricle.core.secrets import redact
from curricle.curriculum.interface import Brief, Patch
from curricle.curriculum.patch_checks import new_key
from curricle.curriculum.settings import Settings
from curricle.execution.ledger import Ledger
from curricle.store.journal import StoredJournal

Propose = Callable[[Brief, Journal], Patch]
E = TypeVar("E", bound=Exception)

_log = logging.getLogger("curricle")
_DIFF_CHARACTERS = 1500
_NOTE_CHARACTERS = 1000


class PatchFailed(Exception):
    """The proposer broke, as opposed to having nothing to offer. That costs one attempt, and the search goes on."""


def priced(error: E, usd: float | None) -> E:
    """Mark a proposer's error with what the failed call cost, so that it is charged."""
    vars(error)["usd"] = usd
    return error


class _Itemised:
    """Notes the paid calls behind a patch, so that a step taken again counts them without running the proposer."""

    def __init__(self, journal: StoredJournal) -> None:
        self.prices: dict[tuple[str, str], float] = {}
        self._journal = journal

    def once(self, kind: str, key: str, call: Callable[[], tuple[Any, float]], *, at_most_usd: float = 0.0) -> Any:
        value = self._journal.once(kind, key, call, at_most_usd=at_most_usd)
        self.prices[kind, key] = self._journal.price(kind, key)
        return value


class Patches:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger = ledger
        self._settings = settings
        self._warned = self._itemises = False

    def is_recorded(self, brief: Brief) -> bool:
        return self._ledger.journal.has("patch", _key(brief))

    def get(self, brief: Brief, propose: Propose) -> Patch:
        """The recorded patch for this brief, or else a new one. Safe to call from several threads."""
        # Reserving for a proposer that itemises its calls would count them twice, and those are reserved already.
        at_most = 0.0 if self._itemises else self._ledger.budget.patch_price.at_most
        stored = self._ledger.journal.once("patch", _key(brief), lambda: self._buy(brief, propose), at_most_usd=at_most)
        return self._restored(brief, stored)

    def record(self, brief: Brief, patch: Patch) -> Patch:
        """Like `get`, for a patch that has been written already. Its price is spent, so no ceiling can refuse it."""
        stored = self._ledger.journal.once("patch", _key(brief), lambda: self._entry(brief, _checked(patch), {}))
        return self._restored(brief, stored)

    def _buy(self, brief: Brief, propose: Propose) -> tuple[dict[str, Any], float]:
        self._ledger.budget.require(len(brief.scenarios))  # Under a budget lowered since, it could never be run.
        itemised, settings = _Itemised(self._ledger.journal), self._settings
        patch = retrying(
            lambda: self._attempt(brief, propose, itemised),
            "The optimizer",
            retries=settings.outage_retries,
            wait=settings.outage_wait,
            override=settings.is_outage,
        )
        return self._entry(brief, patch, itemised.prices)

    def _attempt(self, brief: Brief, propose: Propose, itemised: _Itemised) -> Patch:
        patch = Patch(None)
        try:
            return _checked(patch := propose(brief, itemised))
        except PatchFailed as failure:
            _log.warning("A patch failed: %s", redact(str(failure)))
            usd, usual = _price_of(failure), self._ledger.budget.patch_price
            if usd is None and not itemised.prices and usual.known:
                usd = usual.mean
            return Patch(None, usd, f"The patch failed: {failure}")
        except Exception as error:
            if is_number(usd := _price_of(error) or patch.usd) and usd and usd > 0:
                journal, keys = self._ledger.journal, (f"{_key(brief)}-{number}" for number in count())
                unused = next(key for key in keys if not journal.has("failed patch", key))
                journal.once("failed patch", unused, lambda: (None, float(usd)))
            raise

    def _entry(self, brief: Brief, patch: Patch, calls: dict[tuple[str, str], float]) -> tuple[dict[str, Any], float]:
        """What the journal keeps of a patch, and the part of its price that is still to be charged."""
        if patch.harness and (reason := new_key(patch.harness, brief.parent, self._ledger.harnesses[SEED])):
            patch = replace(patch, harness=None, note=f"What it wrote was dropped: {reason}")
        texts = None
        if (harness := patch.harness) is not None:
            changed = [name for name in {**brief.parent, **harness} if harness.get(name) != brief.parent.get(name)]
            add = self._ledger.candidates.add_text
            texts = {name: add(harness[name]) if name in harness else None for name in changed}
        # Calls made through the journal are charged already. They only inform the price of later patches.
        charged = sum(calls.values())
        own = patch.usd if patch.usd is not None or charged else self._settings.usd_per_patch
        usd = None if own is None and not charged else float(own or 0.0) + charged
        if usd is None and patch.harness and self._ledger.budget.limits.usd is not None and not self._warned:
            self._warned = True
            _log.warning("Patches report no price, so the dollar ceiling counts them as free. Set usd_per_patch.")
        stored = {
            "texts": texts,
            "usd": usd,
            "note": _shortened(redact(patch.note), _NOTE_CHARACTERS),
            "reran_parent": patch.reran_parent,
            "components": list(patch.components),
            "untried": list(patch.untried),
            "calls": list(calls),
        }
        return stored, float(own or 0.0)

    def _restored(self, brief: Brief, stored: dict[str, Any]) -> Patch:
        self._itemises |= bool(stored["calls"])
        for kind, key in stored["calls"]:
            self._ledger.journal.once(kind, key, lambda: (None, 0.0))
        table = self._ledger.candidates
        changes, read = (stored["texts"], table.text) if "texts" in stored else (stored["changed"], table.from_format_1)
        harness = None
        if changes is not None:
            harness = {**brief.parent, **{name: read(kept) for name, kept in changes.items() if kept is not None}}
            harness = {name: text for name, text in harness.items() if changes.get(name, text) is not None}
        aims = {name: tuple(stored.get(name, ())) for name in ("components", "untried")}
        return Patch(harness, stored["usd"], stored["note"], stored["reran_parent"], **aims)


def _checked(patch: Patch) -> Patch:
    if patch.harness is not None:
        check_harness(patch.harness, "The patched harness")
    if patch.usd is not None:
        check_number("The price of the patch", patch.usd, 0)
    return patch


def _price_of(error: BaseException | None) -> float | None:
    usd: float | None = getattr(error, "usd", None)
    return usd if usd is not None or error is None else _price_of(error.__cause__)


def candidate_id(harness: Harness) -> str:
    return f"c-{digest(harness, 10)}"


def _key(brief: Brief) -> str:
    return digest([brief.step, brief.index, brief.parent_id, [item.id for item in brief.scenarios]], 20)


def short_diff(before: Harness, after: Harness) -> str:
    lines: list[str] = []
    for name in dict.fromkeys([*before, *after]):
        if before.get(name) != after.get(name):
            old, new = (redact(harness.get(name, "")).splitlines() for harness in (before, after))
            lines.append(f"{name}:")
            for removed, added in changed_lines(old, new):
                lines += [*(f"-{line:.400}" for line in old[removed]), *(f"+{line:.400}" for line in new[added])]
    return _shortened("\n".join(lines), _DIFF_CHARACTERS)


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]} [...]"
