"""The run's decisions, the latest step first, each with its reason."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from curricle.core.items import some
from curricle.core.records import Event
from curricle.core.wording import counted, percent, points
from curricle.report.account import NO_PATCH, Account
from curricle.report.text import budget, one_line, share_of

_TEXT_BYTES = 2_000_000


@dataclass
class Entry:
    step: int
    rollouts: int | None
    what: str
    reason: str
    arm: str | None = None
    candidate: str | None = None
    judge: str = ""
    run: int = 0
    failed: int = 0


def timeline(account: Account) -> list[Entry]:
    entries: list[Entry] = []
    for event in account.events:
        if event.kind != "batch":
            entries += filter(None, [_entry(event)])
            continue
        if not entries or entries[-1].step != event.step or entries[-1].what not in ("draw", "pull"):
            entries.append(Entry(event.step, event.rollouts, "draw", "the optimizer's next batch"))
        entries[-1].run += len(event.data["scenarios"])
        entries[-1].failed += event.data["failures"]
    entries += [_edit(kind, data) for _, kind, data in account.edits]
    room = share_of(_TEXT_BYTES, len(entries), 2_000)
    for entry in entries:
        entry.reason = one_line(entry.reason, room)
    return sorted(entries, key=lambda entry: -entry.step)


def _entry(event: Event) -> Entry | None:
    data, what, reason = event.data, event.kind, event.data.get("reason", "")
    if what == "step":
        what = data["action"]
    elif what == "verdict":
        what = "accepted" if data["accepted"] else "declined" if reason.startswith(NO_PATCH) else "rejected"
        if not data["candidate"] and (note := data.get("note")) and note not in reason:
            reason += f". The patch writer said: {note}"
    elif what == "overruled":
        what = "accepted" if data["accepted"] else "dropped"
    elif what in ("went_back", "voided"):
        what = "went back" if what == "went_back" else "scores voided"
    elif what == "shown":
        reason = f"{counted(len(data['scenarios']), 'failure')} shown on request"
    elif what in ("started", "budget"):
        limits = budget(data.get("max_rollouts"), data.get("max_usd"))
        reason = f"the budget is {'now ' * (what == 'budget')}{limits or 'open'}"
    elif what == "pass_mark":
        what, reason = "pass mark", f"raised to {percent(data['mark'])}: {reason}"
    elif what == "items":
        counts = ((change, split, n) for change in ("added", "removed") for split, n in data[change].items())
        what, reason = "tasks", "; ".join(f"{change}: {n:,} in {split}" for change, split, n in counts)
    elif what == "test":
        reason = f"{points(data['gain']['mean'])} points over the seed on {counted(data['scored'], 'task')}"
    elif not reason:
        return None
    candidate = data.get("candidate") or data.get("best")
    return Entry(event.step, event.rollouts, what, reason, data.get("arm"), candidate, data.get("judge", ""))


def _edit(kind: str, data: dict[str, Any]) -> Entry:
    name = "unmute" if data.get("muted") is False else kind
    said = [
        some(data["scenarios"]) if "scenarios" in data else None,
        *(data.get(key) for key in ("action", "label", "reason", "cause")),
        (data.get("rating") or {}).get("reason"),
    ]
    arm = next(iter(data.get("patterns") or ()), data.get("id"))
    return Entry(data.get("step", 0), None, "edit", ": ".join(filter(None, [name, *said])), arm, judge="manual")
