"""The search, a step at a time: choose batches, take patches, judge them, and name a winner.

Each choice goes on record before it is acted on, and policies are asked only about the next one. So a search that is
opened again finishes a half-done step from its recorded batch, whatever code or settings made it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import NoReturn, Self

from curricle.core.arguments import check_number
from curricle.core.errors import InputError, OverBudget, Paused, StoreError
from curricle.core.records import SEED, Event, Harness, Rollout, Setup
from curricle.curriculum import facts, identity, recheck
from curricle.curriculum.acceptance import Acceptance
from curricle.curriculum.allocation import expected_patches
from curricle.curriculum.briefs import Briefs
from curricle.curriculum.held_out import held_out
from curricle.curriculum.interface import Brief, Kept, Patch, Result, Verdict
from curricle.curriculum.methods.default import DefaultPlanner
from curricle.curriculum.methods.published import OrderedPlanner, PublishedPlanner
from curricle.curriculum.methods.published_selection import ByPreset
from curricle.curriculum.patches import Patches, candidate_id
from curricle.curriculum.planner import NothingLeft
from curricle.curriculum.results import Results
from curricle.curriculum.run import Run
from curricle.curriculum.selection import ByEvidence, Selection
from curricle.curriculum.settings import Settings
from curricle.curriculum.steering import Steering
from curricle.execution.budget import Limits
from curricle.execution.ledger import Ledger
from curricle.store.events import add_aside
from curricle.store.exclusions import excluded


class Search:
    def __init__(
        self,
        setup: Setup,
        settings: Settings,
        limits: Limits,
        run_dir: str | Path | None = None,
        on_event: Callable[[Event], None] | None = None,
        chunk_size: int | None = None,
        *,
        open_ended: bool = False,
        may_end_early: bool = False,
    ) -> None:
        """An `open_ended` search has no ceiling, and goes on looking for failures until its caller stops it.

        One that `may_end_early` has a caller who could stop it well short of its budget, so it patches from the start.
        """
        if chunk_size is not None:
            check_number("chunk_size", chunk_size, 1, whole=True)
        if not isinstance(settings, Settings):
            raise InputError(f"settings is a {type(settings).__name__}. Give a curricle.Settings.")
        identity.check_search(setup, settings := settings.resolved(), limits)
        identity.warn_of_unpriced_models(settings, limits)
        self._limits, self._open_ended = limits, open_ended
        self._on_event, self._chunk_size = on_event or (lambda event: None), chunk_size
        self._may_end_early, self._has_begun = may_end_early, False
        self.database, self._setup, self.settings = identity.open_run(run_dir, setup, settings)
        try:
            self.reload()
            self._had_ended = bool(self._state.ending and self._state.ending.final)
            self._has_rechecked = False
        except BaseException:
            self.database.close()
            raise

    def step(self) -> list[Brief]:
        """Take a step, or finish one that is half done. It asks for no patch if it only drew, or ended the search."""
        with self._ending_when_spent():
            if not self._state.briefs:
                self._recheck_scores()
            if self._state.ending:
                self._run.add(facts.Reopened())
            if self._state.briefs:  # With no commit, so that what was paid to judge one still waits for it.
                return self.open_briefs()
            if not self._state.plans:
                self._plan()
                self._run.commit()
            # All are run first, so that a ceiling cannot leave a plan open that has its brief already.
            for plan, results in [(plan, self._planner.run_parent(plan)) for plan in self._state.plans]:
                if batch := self._planner.batch(plan, results):
                    self._planner.ask_for_patch(plan, batch)
                elif plan.arm or self.settings.method != "default":
                    self._planner.go_without_patch(plan, results)
            self._run.add(facts.Drawn())
            self._run.commit()
            return self.open_briefs()
        return []

    def conclude(self, briefs: Sequence[Brief], patches: Sequence[Patch]) -> list[Verdict]:
        """Judge patches for some of the open briefs."""
        verdicts: list[Verdict] = []
        with self._ending_when_spent():
            self._recheck_scores()
            for brief, patch in zip(briefs, patches, strict=True):
                if fact := self._state.briefs.get(brief.index):
                    verdict = self._acceptance.judge(fact, patch)
                else:
                    shown = [one.item.id for one in (*brief.batch, *brief.examples)]
                    verdict = self._acceptance.judge_without_batch(patch, brief.parent_id, shown)
                if not self._state.briefs:
                    if self._may_end_early:
                        self._selection.validate_winner()
                    self._tell_standing()
                self._run.commit()
                verdicts.append(verdict)
        unpaid = Verdict(None, False, "the budget ran out before it could be judged")
        return verdicts + [unpaid] * (len(briefs) - len(verdicts))

    def stop(self, reason: str, *, run_off: bool = True, final: bool = True, spend_rest: bool = False) -> None:
        """Name the winner. Unless the end is `final`, the search goes on when it is next asked for a step."""
        if self._state.ending and not final:
            return
        if final and (self._state.plans or self._state.briefs):
            self._triage.take_edits()  # No step can begin to take them, and they would reopen the search for ever.
        if run_off:
            with self.pausing():
                self._recheck_scores()
            self._run.claim_the_rest(asked_only=True)  # The others are from a run-off that was killed.
            with self.pausing():
                self._selection.run_off(spend_rest=spend_rest)
        self._run.claim_the_rest()
        winner = self.winner
        self._triage.note_statuses(winner)
        self._run.add(facts.Ended(winner, reason, final, self._limits.rollouts, self._limits.usd))
        self._run.tell("finished", reason=reason, **self._results.standing(winner))
        self._run.commit()

    def reload(self) -> None:
        """Build everything from the record. After an error in mid-step, nothing else can be trusted."""
        setup, settings = self._setup, self.settings
        ledger = Ledger(self.database, setup.runner, settings, self._limits, self._chunk_size)
        self._run = run = Run(ledger, setup, settings, self._on_event, self._may_end_early)
        self._ledger, self._state, self._triage = ledger, run.state, run.triage
        self._selection: Selection = ByEvidence(run) if settings.samples_adaptively else ByPreset(run)
        planning = DefaultPlanner if settings.method == "default" else PublishedPlanner
        self._planner = OrderedPlanner(run) if settings.order else planning(run)
        self._acceptance = Acceptance(run, self._selection)
        self._results = Results(run, self._selection)
        self._steering = Steering(run, self._selection, self._acceptance)
        self.patches = Patches(ledger, settings)

    def start(self, by_hand: Harness | None = None) -> None:
        """Score a new run's seed, or take up what has changed in an old one. `by_hand` joins it as a candidate."""
        newcomer = by_hand if by_hand is not None and self._steering.is_new(by_hand) else None
        if not self._has_begun:
            self._open()
        if newcomer is not None:
            if problem := self._acceptance.fault(newcomer, newcomer):
                raise InputError(f"The harness cannot join the run: {problem}.")
            with self.steering(spends=True) as steering:
                steering.enter(newcomer)
        self._has_begun = True

    def _open(self) -> None:
        setup, limits, run = self._setup, self._limits, self._run
        sizes = {name: len(getattr(setup, name)) for name in ("train", "validation", "test")}
        ceilings = {"max_rollouts": limits.rollouts, "max_usd": limits.usd}
        expected = expected_patches(setup, self.settings, limits.rollouts, limits.usd)
        opening = {"method": self.settings.method, "expected_patches": expected, **sizes, **ceilings}
        opening["holds_back"] = not (self._state.evidence.trusts_shown or setup.overlapping)
        if self._state.started:
            self._on_event(run.event("resumed", {**opening, "patches": self._state.patches}))
            if self.database.meta("limits") != asdict(limits) and not self.finished:
                run.tell("budget", **ceilings)
            added, removed = identity.item_changes(self.database, setup)
            if any(split != "test" for split in (*added, *removed)):
                run.add(facts.ItemsChanged(added.get("train", ())))
            if added or removed:
                run.tell("items", added=_counts(added), removed=_counts(removed))
            run.commit_with(lambda: identity.note_inputs(self.database, setup, limits), settle=False)
        else:
            self._score_seed(run.event("started", opening))

    @contextmanager
    def steering(self, *, spends: bool = False) -> Iterator[Steering]:
        """What is done inside is recorded together. A patch that was told before a kill is judged first."""
        self._judge_recorded_patches()
        with self.pausing():
            if spends:
                self._recheck_scores()
            yield self._steering
        if not self._state.ending:
            self._tell_standing()
        self._run.commit()

    def finish(self, reason: str, *, final: bool = True) -> None:
        """End the search now, unless it has ended. If that is `final`, only a higher ceiling or an edit reopens it."""
        self._judge_recorded_patches()
        if not self.finished:
            if final:
                self._triage.take_edits()
            self.stop(reason, final=final)

    def wait(self) -> None:
        """Note that the next move is the caller's, so that the run is not taken for an interrupted one."""
        if not self._state.ending:
            self._tell_aside("waiting", for_patch=bool(self._state.briefs))

    def _judge_recorded_patches(self) -> None:
        if not self._state.ending and (briefs := list(filter(self.patches.is_recorded, self.open_briefs()))):
            self.conclude(briefs, [self.patches.record(brief, Patch(None)) for brief in briefs])

    def open_briefs(self) -> list[Brief]:
        return [Briefs(self._run).write(fact) for fact in self._state.briefs.values()]

    def hand_in(self, brief: Brief, patch: Patch, before: Sequence[Rollout], after: Sequence[Rollout]) -> None:
        """Record rollouts that the optimizer ran itself, where judging its patch will find them."""
        batches = [(brief.parent_id, before, "pull")]
        if patch.harness is not None and not self._acceptance.refusal(self._state.briefs[brief.index], patch):
            batches.append((candidate_id(patch.harness), after, "patch"))
        self._ledger.hand_in(brief.scenarios, [batch for batch in batches if batch[1]])

    def charge(self, brief: Brief, calls: int) -> bool:
        """Count calls that writing this brief's patch takes as rollouts, once. False if its batch would not fit too."""
        return self._ledger.charge(f"{brief.step}/{brief.index}", calls, beside=len(brief.scenarios))

    @property
    def finished(self) -> bool:
        """A search that has ended goes on if a ceiling has been raised since, or a person has edited it."""
        ending = self._state.ending
        if ending is None or not ending.final or self.database.last_edit() > self._triage.book.registry.last_edit:
            return False
        pairs = ((ending.max_rollouts, self._limits.rollouts), (ending.max_usd, self._limits.usd))
        return not any(was is not None and (now is None or now > was) for was, now in pairs)

    @property
    def has_stopped(self) -> bool:
        return self._state.ending is not None

    @property
    def has_run_dry(self) -> bool:
        """An open-ended search has at some point found nothing left to fix."""
        return self._state.dry_at is not None

    @property
    def spent(self) -> int:
        """Rollouts, and the calls charged like them."""
        return self._ledger.budget.spent

    @property
    def patches_tried(self) -> int:
        return self._state.patches

    @property
    def briefs_left(self) -> int | None:
        """Roughly how many more the budget buys, beside those that are open. None if nothing bounds them."""
        return 0 if self.finished else self._steering.briefs_left()

    @property
    def patch_usd(self) -> float:
        return self._state.patch_usd

    @property
    def winner(self) -> str:
        return self._state.settled_winner or self._selection.winner()

    def confirm_winner(self) -> bool:
        """Run the winner on every validation task, as a few lucky ones can sway its estimate. False if none ran."""
        spent, tasks, tried = self.spent, len(self._setup.validation), set()
        while (winner := self.winner) not in tried and len(self._state.validation[winner]) < tasks:
            if self._state.plans or self._state.briefs or self._ledger.budget.left < tasks:
                break
            tried.add(winner)
            with suppress(OverBudget), self.pausing():
                self._selection.score_fully(winner)
            self._run.commit()
        return self.spent > spent

    def harness(self, candidate: str) -> Harness:
        return dict(self._ledger.harnesses[candidate])

    def kept(self) -> list[Kept]:
        """The seed first, then the others in the order that they were kept."""
        return self._results.kept()

    def result(self) -> Result:
        """The winner and the seed are run on the test tasks, as far as that has not been done."""
        result = self._results.result(best := self.winner)
        with self.pausing():
            test = held_out(self._ledger, best, self._setup)
        if test:
            self._tell_aside("test", candidate=best, **asdict(test))
        return replace(result, test=test)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.database.close()

    def _plan(self) -> None:
        if (out := set(excluded(self.database))) != self._state.excluded:
            self._run.add(facts.Excluded(sorted(out)))
            self._run.commit()
            self.reload()
        self._run.begin_step()
        manual = self._triage.take_edits()
        parent = self._state.parent if self._state.has_parent_by_hand else self._selection.parent()
        self._triage.note_statuses(parent)
        arms = self._triage.arms(parent)
        try:
            self._planner.plan(parent, arms, manual)
        except NothingLeft:
            if not self._open_ended or self._state.dry_at == self.spent:
                raise
            self.confirm_winner()  # No new candidate may come, so only this can move a score that a stopper waits for.
            self._run.add(facts.Refilled(list(self._state.items["train"]), dry_at=self.spent))
            self._run.add(facts.Pardoned([arm.id for arm in arms]))

    def _recheck_scores(self) -> None:
        """Once in a sitting, before anything new is compared with the scores of an earlier one."""
        if self._has_rechecked:
            return
        if reason := recheck.why_scores_fell(self._ledger, self._setup, reopened=self._had_ended):
            best, was_started = self.winner, self._state.started
            self._run.add(facts.ScoresVoided(reason))
            self._run.tell("voided", reason=reason)
            self._run.commit_with(lambda: recheck.void_scores(self._ledger, self._setup))
            self.reload()
            if was_started:
                with suppress(OverBudget):
                    self._selection.score_seed()
                    if best != SEED:
                        self._selection.admit(best, SEED)
                self._run.add(facts.Started())
                self._tell_standing()
                self._run.commit()
        self._has_rechecked = True

    def _score_seed(self, started: Event) -> None:
        identity.note_inputs(self.database, self._setup, self._limits)
        add_aside(self.database, started)
        self._on_event(started)
        self._ledger.register(SEED, self._setup.seed)
        try:
            with self.pausing():
                self._recheck_scores()
                self._selection.score_seed()
        except OverBudget:
            self._give_up_on_seed()
        self._run.claim_the_rest()
        if not self._state.validation[SEED]:
            self._give_up_on_seed()
        self._run.add(facts.Started())
        self._tell_standing()
        self._run.commit()

    def _give_up_on_seed(self) -> NoReturn:
        budget = self._ledger.budget
        if budget.limits.usd is not None and budget.usd > 0 and budget.spent != budget.limits.rollouts:
            raise InputError(
                f"A ceiling of ${budget.limits.usd:g} is too small for one candidate, since a rollout costs "
                f"${budget.rollout_price.mean:g}. Raise it."
            )
        with self.pausing():
            raise Paused("Outages used up the budget before the seed had a score. Fix the cause, and raise the budget.")

    def _tell_standing(self) -> None:
        self._run.tell("standing", **self._results.standing(self.winner))

    def _tell_aside(self, kind: str, **data: object) -> None:
        add_aside(self.database, event := self._run.event(kind, data))
        self._on_event(event)

    @contextmanager
    def pausing(self) -> Iterator[None]:
        """A pause inside goes on record."""
        try:
            yield
        except Paused as pause:
            with suppress(StoreError):
                self._tell_aside("paused", reason=str(pause))
            raise

    @contextmanager
    def _ending_when_spent(self) -> Iterator[None]:
        try:
            with self.pausing():
                yield
        except (OverBudget, NothingLeft) as end:
            self.stop(self._ledger.budget.describe_end() if isinstance(end, OverBudget) else str(end), spend_rest=True)


def _counts(ids: dict[str, list[str]]) -> dict[str, int]:
    return {split: len(names) for split, names in ids.items()}
