"""Gets new rollouts from a runner: under the ceilings, through outages, and without mistaking one for a failure."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from subprocess import TimeoutExpired

from curricle.core.errors import InputError, Outage, Paused
from curricle.core.outages import classify, classify_text, labelled, refusal
from curricle.core.records import SEED, Harness, Item, Rollout, Runner, Split
from curricle.core.retries import retried
from curricle.core.secrets import redact
from curricle.execution.answers import Unfinished, checked
from curricle.execution.batches import Batch
from curricle.execution.budget import Terms
from curricle.execution.tally import Tally, probe_slot
from curricle.store.database import storable
from curricle.store.rollouts import PROBE, Recorded, Request

_CALM_PER_ITEM = 4  # After a batch is lost to an outage, batches grow by one item for this many rollouts that work.
_IN_A_ROW = 3  # Crashes or outages after which a runner starts no more until they have been looked into.


class Buyer:
    """A crash is held back until a later rollout works, or else a probe does: a repeat of the last good rollout."""

    def __init__(
        self, runner: Runner, harnesses: Mapping[str, Harness], tally: Tally, settings: Terms, chunk_size: int | None
    ) -> None:
        self._runner, self._harnesses, self._settings, self._chunk_size = runner, harnesses, settings, chunk_size
        self._tally, self._budget = tally, tally.budget
        self._items: dict[tuple[Split, str], Item] = {}
        self._calm = math.inf
        self._stoppable = self._probed = self._stalled = False
        self._on_progress: Callable[[Request], None] = lambda request: None

    def know(self, split: Split, items: Sequence[Item]) -> None:
        """Requests name items by id, and a probe names its item by the id as it was stored."""
        self._items.update(((split, storable(item.id)), item) for item in items)
        self._items.update(((split, item.id), item) for item in items)

    def checked(self, request: Request, rollout: Rollout) -> Rollout:
        needs_price, usual = self._budget.limits.usd is not None, self._budget.rollout_price.mean
        return checked(rollout, request.item, self._settings, needs_price=needs_price, usual_price=usual)

    def buy(
        self, pending: list[Request], on_progress: Callable[[Request], None], *, probed: bool
    ) -> dict[str, Recorded]:
        """Run until every request has a score or is given up. While nothing works, only one is risked at a time."""
        self._on_progress, self._probed = on_progress, probed
        self._stalled = self._stoppable = False  # Reset, so that a resumed run sizes its batches alike.
        pending, done = list(pending), dict[str, Recorded]()
        buy_some, settings = partial(self._buy_some, pending, done), self._settings
        while pending:
            try:
                retried(buy_some, "Outage on every rollout", retries=settings.outage_retries, wait=settings.outage_wait)
                continue
            except Outage as outage:
                cause = str(outage)
            self._pause_unless_others_work(pending[0], cause)
            buy_some(others_work=True)  # The outage may have ended by the time of the probe.
        return done

    def _buy_some(self, pending: list[Request], done: dict[str, Recorded], *, others_work: bool = False) -> None:
        """Moves a batch of requests from `pending` to `done`. Raises Outage if that is all that came of it."""
        attempt = pending[: 1 if self._stalled else self._batch_size(pending)]
        attempt = attempt[: self._budget.room_for_new(len(attempt), stoppable=self._stoppable)]
        done |= (answers := self._attempt(attempt))
        unscored = [request for request in attempt if request.slot in answers and answers[request.slot].score is None]
        for request in unscored:
            if not answers[request.slot].crashed:
                self._give_up_if_alone(request, others_work)
        retries = [request for request in unscored if request.slot not in self._tally.given_up]
        pending[:] = [request for request in pending if request.slot not in answers] + retries
        outages = [answers[request.slot] for request in retries if not answers[request.slot].crashed]
        self._stalled = len(outages) == len(answers)
        self._calm = 0 if self._stalled else self._calm + len(answers)
        if outages:
            cause = _ends(outages[0].feedback) or "no score came back"
            if self._stalled:
                raise Outage(cause)
            logging.getLogger("curricle").warning(
                "Outage on %d of %d rollouts (%s). Retrying.", len(outages), len(answers), cause
            )
            time.sleep(self._settings.outage_wait)

    def _batch_size(self, pending: Sequence[Request]) -> int:
        """One error takes its whole batch with it, so batches are small while errors are likely."""
        crashes = self._tally.crashes[pending[0].candidate]
        if self._chunk_size is None:
            return 1 if 0 in crashes.values() and not self._stoppable else len(pending)
        if crashes and not self._stoppable:
            return 1
        return int(min(self._chunk_size, max(self._calm / _CALM_PER_ITEM, 1)))

    def _give_up_if_alone(self, request: Request, others_work: bool) -> None:
        """One item that never runs must not hold up the search for ever."""
        if others_work:
            logging.getLogger("curricle").warning(
                "%r cannot be run, though other items can. Going on without it.", request.item
            )
        if others_work or (request.split, request.item) in self._tally.unavailable:
            self._tally.give_up(request)

    def _pause_unless_others_work(self, stuck: Request, cause: str) -> None:
        witness = self._last_good(stuck)
        if witness is not None:
            self._budget.room_for_new(1)
        if witness is None or not self._works(witness, stuck):
            raise Paused(
                f"Rollouts keep ending in outages ({cause}). Fix the cause, then run the same command to carry on."
            )

    def _attempt(self, requests: Sequence[Request]) -> dict[str, Recorded]:
        """One call of the runner. What it never started is not charged, and has no answer."""
        answers: dict[str, Recorded] = {}
        doubted: dict[int, Rollout] = {}
        outages = 0
        # A candidate that has really crashed often is allowed more crashes in a row before a probe.
        patience = max(_IN_A_ROW, self._tally.crashes[requests[0].candidate].total())

        def may_start(started: int) -> bool:
            if outages >= _IN_A_ROW or len(doubted) >= (1 if any(map(_is_refusal, doubted.values())) else patience):
                return False
            return self._budget.fits(started - len(answers) + 1)

        for finished in self._stream(requests, may_start):
            worked = max((at for at, rollout in finished.items() if _worked(rollout)), default=-1)
            ready, doubted = doubted | finished, {}
            for at, rollout in sorted(ready.items()):
                if self._is_doubtful(requests[at], rollout) and at > worked:
                    doubted[at] = ready.pop(at)
            outages = 0 if worked >= 0 else outages + sum(rollout.score is None for rollout in ready.values())
            answers |= self._record([(requests[at], ready[at]) for at in sorted(ready)])
        if doubted:
            answers |= self._look_into([(requests[at], doubted[at]) for at in sorted(doubted)], requests[-1])
        return answers

    def _is_doubtful(self, request: Request, rollout: Rollout) -> bool:
        """Whether a probe must tell this from an outage. The seed's own errors, timeouts aside, are raised as bugs."""
        if not isinstance(rollout, Unfinished):
            return _is_refusal(rollout)
        if rollout.certain:
            return False
        has_worked = self._last_good(request) is not None
        slow = isinstance(rollout.error, TimeoutError | TimeoutExpired) and (has_worked or rollout.score is None)
        if rollout.error and request.candidate == SEED and not slow:
            raise rollout.error
        return has_worked and not self._tally.crashes[request.candidate][request.split, request.item]

    def _look_into(self, held: list[tuple[Request, Rollout]], spare: Request) -> dict[str, Recorded]:
        """Record crashes and refusals as they are if other rollouts work. If not, none of them is a score."""
        occasion = held[0][0]
        if self._probed and sum(rollout.score is not None for _, rollout in held) < _IN_A_ROW:
            return self._record(held)
        witness = self._last_good(occasion) or (spare if spare != occasion else None)
        if witness is not None and self._budget.fits(len(held) + 1) and self._works(witness, occasion):
            return self._record(held)
        if refused := next((rollout for _, rollout in held if _is_refusal(rollout)), None):
            # What cost nothing is left out, so that the run goes on as if it had never been refused.
            self._record([(request, _as_outage(rollout)) for request, rollout in held if rollout.usd])
            raise refusal(classify_text(refused.feedback), _ends(redact(refused.feedback)))
        return self._record([(request, _as_outage(self.checked(request, rollout))) for request, rollout in held])

    def _last_good(self, occasion: Request) -> Request | None:
        """The rollout to repeat as a probe. The search never repeats a test task, which would leak it."""
        good = self._tally.last_good.get(occasion.split == "test") or self._tally.last_good.get(False)
        if good is None or good.candidate not in self._harnesses or (good.split, good.item) not in self._items:
            return None
        return replace(occasion, candidate=good.candidate, split=good.split, item=good.item)

    def _works(self, witness: Request, occasion: Request) -> bool:
        """Run `witness` as a probe. It is charged to the test if `occasion` is a test, and otherwise to the search."""
        [rollout] = [one for finished in self._stream([witness], lambda _: True) for one in finished.values()]
        if isinstance(rollout, Unfinished) and rollout.error and not rollout.certain:
            raise rollout.error
        split = "test" if occasion.split == "test" else witness.split
        probe = replace(witness, split=split, slot=probe_slot(occasion.slot), purpose=PROBE, step=occasion.step)
        if rollout.usd or not _is_refusal(rollout):
            self._record([(probe, rollout if _worked(rollout) else _as_outage(self.checked(probe, rollout)))])
        self._probed = _worked(rollout)
        return self._probed

    def _record(self, answers: Sequence[tuple[Request, Rollout]]) -> dict[str, Recorded]:
        """A bad answer is refused only after the good ones beside it are safe."""
        good, problem = [], None
        for request, rollout in answers:
            try:
                good.append((request, self.checked(request, rollout)))
            except InputError as error:
                problem = problem or error
        recorded = {rollout.slot: rollout for rollout in self._tally.record(good)}
        for slot in recorded:
            self._tally.use(slot)
        if problem is not None:
            raise problem
        if answers:
            self._on_progress(answers[0][0])
        return recorded

    def _stream(self, requests: Sequence[Request], may_start: Callable[[int], bool]) -> Iterator[dict[int, Rollout]]:
        first, answered = requests[0], set[int]()
        batch = Batch((self._items[request.split, request.item] for request in requests), may_start)
        try:
            for finished in self._runner(dict(self._harnesses[first.candidate]), batch, first.split):
                answered.update(finished)
                yield finished
        except Exception as error:
            if not (fault := classify(error, self._settings.is_outage)).has_no_score:
                raise
            if lost := set(range(len(requests))) - answered:
                yield dict.fromkeys(lost, Rollout(None, labelled(fault, f"{type(error).__name__}: {error}")))
        else:
            if not answered:
                raise InputError("The runner gave no rollouts. Return one for each item.")
        self._stoppable = batch.stoppable


def _worked(rollout: Rollout) -> bool:
    return rollout.score is not None and not getattr(rollout, "crashed", False)


def _is_refusal(rollout: Rollout) -> bool:
    unscored = rollout.score is None and not isinstance(rollout, Unfinished)
    return unscored and classify_text(str(rollout.feedback)).is_refusal


def _as_outage(rollout: Rollout) -> Rollout:
    return Rollout(None, rollout.feedback, usd=rollout.usd)


def _ends(feedback: str) -> str:
    """A message starts with its cause, and a traceback ends with it."""
    text = " ".join(feedback.split())
    return text if len(text) <= 400 else f"{text[:120]} [...] {text[-270:]}"
