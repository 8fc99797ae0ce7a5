"""What a patch mends and breaks, seen by running it on failures, shown and unshown, and on earlier passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from math import copysign
from statistics import fmean

from curricle.core.records import Split
from curricle.core.wording import counted
from curricle.curriculum.evidence import SAME, Key
from curricle.curriculum.run import Part

NOT_RUN = "could not be run"
_REPEATED_CURES = 2
_RECENT = 300  # The sample is of the latest results, so that its cost does not grow with the run.


@dataclass
class Check:
    """Counts of the items that got a score. The failures are those that the writer was not shown."""

    failures: int = 0
    mended: int = 0
    passes: int = 0
    broken: int = 0
    were_shown: bool = False
    """There are too few items to hold any back."""
    has_fallen: bool = False
    """Some score fell, if only within the passes or the failures."""
    is_lost: bool = False
    """Outages or the budget took most of the passes."""

    def __str__(self) -> str:
        mended = (
            f"it mended {self.mended} of {counted(self.failures, 'other failure' if self.were_shown else 'failure')}"
        )
        mended += " that it was not shown" * (not self.were_shown)
        broken = f"it broke {self.broken} of {counted(self.passes, 'earlier pass')}" if self.passes else ""
        return "; ".join(
            filter(None, [mended * bool(self.failures), f"its check {NOT_RUN}" if self.is_lost else broken])
        )


class Checks(Part):
    @property
    def room(self) -> int:
        """For further looks. A first sample, of earlier passes or of the winner's tasks, is kept back."""
        return max(self._allocation.room_to_check - self._allocation.check_size, 0)

    def cures(self, candidate: str, parent: str, scenarios: Sequence[str]) -> int:
        """Of scenarios that both have just run, on how many the score rose. If it may be noise, it must repeat.

        The parent is run again too, since a failure that was picked for its low score often goes by itself.
        """
        before, after = (self._state.history.by_candidate[name] for name in (parent, candidate))
        cured: list[Key] = [("train", name) for name in scenarios if after[name].score > before[name].score + SAME]
        again = cured[: min(_REPEATED_CURES, self.room // 2) * self._state.is_noisy(self._settings.noisy)]
        old, new = (self._score(name, again, "check") for name in (parent, candidate))
        rises = [new[key] - old[key] for key in old if key in new]
        return len(cured) if not rises or sum(rises) > SAME else 0

    def check(self, candidate: str, parent: str, *, needs_support: bool) -> Check:
        """A random sample of earlier passes and, if a score falls, twice as many more with some failures.

        Failures cannot turn a patch down, so they join the first sample only if it `needs_support` to beat the seed.
        """
        evidence, size, without = self._state.evidence, self._allocation.check_size, self._settings.without
        has_fallen = min(evidence.changes(candidate, parent), default=0) < -SAME
        check = Check(were_shown=evidence.trusts_shown, has_fallen=has_fallen)
        before, passes, failures = self._earlier_results(candidate, parent)
        for is_wide in (False, True):
            count = size * (1 + is_wide) * ("regression" not in without)
            wanted = round(size / 2) * (is_wide or needs_support) * ("carry-over" not in without)
            sampled, keys = passes[:count], [*passes[:count], *failures[:wanted]]
            del passes[:count], failures[:wanted]
            keys += self._unrun(candidate, keys, count + wanted - len(keys)) if count else []
            after = self._score(candidate, keys[: self.room] if is_wide else keys, "regression")
            self._count(check, candidate, parent, before, after)
            check.is_lost = not is_wide and 2 * len(after.keys() & sampled) < len(sampled)
            if check.is_lost or not check.has_fallen or "widening" in without:
                break
        return check

    def broken_pin(self, candidate: str, parent: str) -> str | None:
        """A check that could not run has not passed. A failure is run twice, unless scores are known to repeat."""
        state, history = self._state, self._state.history
        pinned = [name for name in state.pinned if name in state.items["train"]]
        results = {scored.item: scored for scored in self._run.train(candidate, pinned, "pinned")}
        for name in pinned:
            if name in results and not history.failed(results[name]):
                continue
            if name in results and name not in history.by_candidate[parent]:
                self._run.train(parent, [name], "pinned")
            if name not in results or name not in history.by_candidate[parent]:
                return f"the pinned scenario {name!r} {NOT_RUN}"
            if not history.failed(history.by_candidate[parent][name]):
                again = self._run.score(candidate, "train", [name] * (self._settings.noisy is not False), "pinned")
                if all(score is None or score < history.pass_mark for score in again):
                    return f"it broke the pinned scenario {name!r}"
        return None

    def _earlier_results(self, candidate: str, parent: str) -> tuple[dict[Key, float], list[Key], list[Key]]:
        """The latest score in the parent's line for each item, and the passes and the fair failures in random order.

        The parent's own come first, since they need no rollout of the parent.
        """
        state, evidence, before = self._state, self._state.evidence, dict[Key, float]()
        results = chain.from_iterable(
            reversed(evidence.scores[one].items()) for one in state.lineage.line(parent)[::-1]
        )
        for key, scores in islice(results, _RECENT):
            is_allowed = key[0] == "train" or "validation" not in self._settings.without
            if is_allowed and key[1] in state.items[key[0]] and key not in evidence.scores[candidate]:
                before.setdefault(key, fmean(scores))
        keys = self._run.random("check").sample(list(before), len(before))
        keys.sort(key=lambda key: (not evidence.is_fair(candidate, key), key not in evidence.scores[parent]))
        mark = state.history.pass_mark
        failures = [key for key in keys if before[key] < mark and evidence.is_fair(candidate, key)]
        passes = [key for key in keys if before[key] >= mark]
        # If every pass has met an outage lately, they are tried again: the patch cannot go unchecked.
        return before, list(filter(state.is_usable, passes)) or passes, list(filter(state.is_usable, failures))

    def _unrun(self, candidate: str, taken: Sequence[Key], count: int) -> list[Key]:
        """To fill a sample. A new scenario tests this patch, and may then teach the next."""
        state = self._state
        tasks = () if "validation" in self._settings.without else state.task_order
        keys: chain[Key] = chain((("train", name) for name in state.unseen), (("validation", name) for name in tasks))
        unrun = (key for key in keys if key not in taken and key not in state.evidence.scores[candidate])
        return list(islice(filter(state.is_usable, unrun), max(count, 0)))

    def _count(
        self, check: Check, candidate: str, parent: str, before: dict[Key, float], after: dict[Key, float]
    ) -> None:
        """A change counts if it is still there once the parent itself has run the item, and under noise both again."""
        state, paired = self._state, [key for key in after if key in before]
        mark, is_noisy = state.history.pass_mark, state.is_noisy(self._settings.noisy)
        signs = {key: copysign(1, after[key] - before[key]) for key in paired if abs(after[key] - before[key]) > SAME}
        for name, scores in ((parent, before), (candidate, after)):
            again = [key for key in signs if is_noisy or key not in state.evidence.scores[name]]
            scores |= self._score(name, again, "regression")
            signs = {key: sign for key, sign in signs.items() if sign * (after[key] - before[key]) > SAME}
        check.has_fallen |= -1 in signs.values()
        for key in paired:
            if before[key] >= mark:
                check.passes, check.broken = check.passes + 1, check.broken + (key in signs and after[key] < mark)
            else:
                check.failures, check.mended = check.failures + 1, check.mended + (signs.get(key) == 1)

    def _score(self, candidate: str, keys: Sequence[Key], purpose: str) -> dict[Key, float]:
        """As many as the budget allows. An outage leaves its item out."""
        keys, found = keys[: self._allocation.room_to_check], dict[Key, float]()
        splits: tuple[Split, ...] = ("train", "validation")
        for split in splits:
            items = [item for of, item in keys if of == split]
            scores = zip(items, self._run.score(candidate, split, items, purpose), strict=True)
            found |= {(split, item): score for item, score in scores if score is not None}
        return found
