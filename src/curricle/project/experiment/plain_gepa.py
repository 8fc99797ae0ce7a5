"""The baseline: GEPA's own search with its defaults, recorded in our store so that it resumes and keeps its budget."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import gepa.api
from gepa.core.adapter import EvaluationBatch

from curricle.core.errors import InputError, OverBudget
from curricle.core.records import SEED, Event, Harness, Item, Setup, Split
from curricle.curriculum import identity
from curricle.curriculum.interface import Brief
from curricle.curriculum.patches import Patches, candidate_id
from curricle.curriculum.settings import Settings
from curricle.execution.budget import Limits
from curricle.execution.ledger import Ledger
from curricle.project.experiment.problem import Problem
from curricle.project.run import OnEvent
from curricle.store.database import Database
from curricle.store.events import add_event, supersede_events
from curricle.store.inputs import has_scores

# GEPA sees a harness as one component that holds its id, so that a patch may change, add or remove any file.
_COMPONENT = "harness"
_Entry = tuple[Split, Item]


class _Halt(BaseException):
    """Carries an error past GEPA, which would log an Exception and go on spending."""


def check_budget(setup: Setup, settings: Settings, rollouts: int) -> None:
    if rollouts < (least := 2 * (len(setup.validation) + settings.batch_size)):
        raise InputError(
            f"A budget of {rollouts} rollouts is too small for one candidate. Raise it to at least {least}."
        )


def expected_patches(setup: Setup, settings: Settings, rollouts: float) -> int:
    """If half of them reach validation."""
    return max(round((rollouts - len(setup.validation)) / (2 * settings.batch_size + len(setup.validation) / 2)), 1)


def search(problem: Problem, settings: Settings, limits: Limits, run_dir: Path, on_event: OnEvent) -> Harness:
    database, setup, settings = identity.open_run(run_dir, problem.setup, settings)
    with database:
        if has_scores(database) and database.meta("optimizer") != "gepa":
            raise InputError(f"{run_dir} holds a run of another optimizer. Give the method a new name.")
        database.set_meta("optimizer", "gepa")
        adapter: Any = _Adapter(database, problem, settings, limits, on_event)
        try:
            gepa.api.optimize(
                seed_candidate={_COMPONENT: SEED},
                trainset=[("train", item) for item in setup.train],
                valset=[("validation", item) for item in setup.validation],
                adapter=adapter,
                reflection_minibatch_size=settings.batch_size,
                stop_callbacks=adapter.cannot_afford_candidate,
                seed=settings.seed,
                logger=Silent(),
            )
        except _Halt as halt:
            if not isinstance(error := halt.args[0], OverBudget):
                raise error from None
        adapter.tell("finished", best=adapter.best, reason=adapter.ledger.budget.describe_end(), estimates={})
        return dict(adapter.ledger.harnesses[adapter.best])


class Silent:
    def log(self, message: str) -> None:
        pass


@contextmanager
def _halting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Halt(error) from error


class _Adapter:
    def __init__(
        self, database: Database, problem: Problem, settings: Settings, limits: Limits, on_event: OnEvent
    ) -> None:
        setup, propose = problem.setup, problem.propose
        self.ledger = Ledger(database, setup.runner, settings, limits, problem.chunk_size)
        self.ledger.register(SEED, setup.seed)
        self.ledger.on_progress = lambda request: on_event(self._event("progress", {"purpose": request.purpose}))
        self._setup, self._propose, self._settings = setup, propose, settings
        self._patches = Patches(self.ledger, settings)
        self._database = database
        identity.note_inputs(database, setup, limits)
        supersede_events(database)  # GEPA's engine cannot be resumed, so it is run again over the recorded rollouts.
        self._validated: dict[str, float] = {}
        self._brief: Brief | None = None
        self._patched = False

    @property
    def best(self) -> str:
        """As in GEPA: the highest validation mean, and the earliest of equals."""
        return max(self._validated, key=self._validated.__getitem__, default=SEED)

    def cannot_afford_candidate(self, state: Any) -> bool:
        budget = self.ledger.budget
        needed = 2 * self._settings.batch_size + len(self._setup.validation)
        return budget.left_after(budget.patch_price.at_most) < needed

    def evaluate(self, batch: list[_Entry], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        name, split, items = candidate[_COMPONENT], batch[0][0], [item for _, item in batch]
        with _halting():
            if split == "validation":
                scores = self._validate(name, items)
            else:
                scores = self._try_patch(name, items) if self._patched else self._try_parent(name, items)
        # GEPA cannot take a missing score. A task that cannot be run at all weighs the same on every candidate.
        return EvaluationBatch([None] * len(batch), [score or 0.0 for score in scores], [None] * len(batch))

    def make_reflective_dataset(self, candidate: dict[str, str], evaluation: Any, components: list[str]) -> Any:
        return {_COMPONENT: []}

    def propose_new_texts(self, candidate: dict[str, str], dataset: Any, components: list[str]) -> dict[str, str]:
        assert self._brief is not None
        if not self._brief.scenarios:
            return {}
        with _halting():
            patch = self._patches.get(self._brief, self._propose)
            if patch.harness is None or (self._setup.check and self._setup.check(patch.harness)):
                self._tell_verdict(None, {})
                return {}
            name = SEED if patch.harness == self._setup.seed else candidate_id(patch.harness)
            self.ledger.register(name, patch.harness, self._brief.parent_id)
        self._patched = True
        return {_COMPONENT: name}

    def tell(self, kind: str, **data: Any) -> None:
        add_event(self._database, self._event(kind, data))

    def _try_parent(self, name: str, items: Sequence[Item]) -> list[float | None]:
        self.ledger.step += 1
        rollouts = self.ledger.run(name, items, "train", "draw")
        scored = [(item, one) for item, one in zip(items, rollouts, strict=True) if one.score is not None]
        scenarios, kept = [item for item, _ in scored], [one for _, one in scored]
        parent = dict(self.ledger.harnesses[name])
        self._brief = Brief(self.ledger.step, name, parent, scenarios, kept, "GEPA's next minibatch")
        ids, scores = [item.id for item in scenarios], [one.score for one in kept]
        self.tell("batch", purpose="order", scenarios=ids, scores=scores, failures=sum(map(self._failed, scores)))
        return [one.score for one in rollouts]

    def _try_patch(self, name: str, items: Sequence[Item]) -> list[float | None]:
        self._patched = False
        scores = [one.score for one in self.ledger.run(name, items, "train", "patch")]
        self._tell_verdict(name, {item.id: s for item, s in zip(items, scores, strict=True) if s is not None})
        return scores

    def _validate(self, name: str, items: Sequence[Item]) -> list[float | None]:
        scores = [one.score for one in self.ledger.run(name, items, "validation", "validation")]
        mean = fmean(score or 0.0 for score in scores)
        self._validated[name] = max(mean, self._validated.get(name, mean))
        self.tell("standing", best=self.best, mean=round(self._validated[self.best], 6))
        return scores

    def _tell_verdict(self, name: str | None, after: Mapping[str, float]) -> None:
        brief = self._brief
        assert brief is not None
        before = {item.id: one.score or 0.0 for item, one in zip(brief.scenarios, brief.rollouts, strict=True)}
        failed = [scenario for scenario, score in before.items() if self._failed(score)]
        self.tell(
            "verdict",
            candidate=name,
            parent=brief.parent_id,
            arm=None,
            accepted=sum(after.values()) > sum(before.values()),
            reason="GEPA keeps a patch whose minibatch scores higher" if name else "no usable patch was offered",
            scenarios=list(before),
            before=round(fmean(before.values()), 6),
            after=round(fmean(after.values()), 6) if after else None,
            failures=len(failed),
            converted=sum(scenario in after and not self._failed(after[scenario]) for scenario in failed),
        )

    def _failed(self, score: float | None) -> bool:
        return score is not None and score < self._settings.normal_pass_mark

    def _event(self, kind: str, data: dict[str, Any]) -> Event:
        return Event(self.ledger.step, kind, data, self.ledger.budget.spent, self.ledger.budget.usd)
