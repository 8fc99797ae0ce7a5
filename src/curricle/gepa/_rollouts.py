"""A GEPA adapter as a runner of rollouts, and recorded rollouts as GEPA's evaluation batches."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from gepa.adapters.default_adapter.default_adapter import DefaultAdapter
from gepa.core.adapter import EvaluationBatch
from gepa.lm import LM

from curricle.core.awaiting import awaited
from curricle.core.errors import InputError
from curricle.core.items import as_text, plain_value
from curricle.core.records import Harness, Item, Rollout, Split
from curricle.curriculum.settings import Settings
from curricle.execution.answers import Crashed, lost_to
from curricle.execution.batches import while_allowed
from curricle.execution.pool import PoolRunner
from curricle.store.rollouts import Recorded

_NOT_TRACE = ("id", "input", "data", "score", "feedback", "usd")
_REASONS = ("feedback", "rationales", "rationale", "reasons", "reason", "explanation")


@dataclass(frozen=True)
class TracedCrash(Crashed, Recorded):
    """A crash that left something for the reflection to read."""

    @classmethod
    def of(cls, rollout: Rollout, *, certain: bool = False) -> Self:
        return cls(**{name: value for name, value in vars(rollout).items() if name != "crashed"}, certain=certain)


class TaskModel:
    """`LM.batch_complete` drops every reply, and its price, if one fails. So each gets a call of its own."""

    def __init__(self, model: LM) -> None:
        self.held: deque[Future[list[str]]] = deque()
        """The outcomes of a batch that failed, in order. They are then asked for one at a time."""
        self._model = model

    def batch_complete(self, conversations: list[Any], max_workers: int = 10, **options: Any) -> list[str]:
        if self.held:
            return self.held.popleft().result()
        with ThreadPoolExecutor(max_workers) as threads:
            calls = [threads.submit(self._model.batch_complete, [one], **options) for one in conversations]
        if len(calls) > 1 and any(call.exception() for call in calls):
            self.held.extend(calls)
        return [call.result()[0] for call in calls]


class AdapterRunner:
    """With `strict`, an exception that the candidate did not cause stops the run."""

    def __init__(self, adapter: Any, settings: Settings, *, strict: bool = True) -> None:
        self._adapter = adapter
        self._settings = settings
        self._strict = strict
        # GEPA's default adapter keeps the model that it makes from a name, and so its bill, in a private attribute.
        meters = (adapter, getattr(adapter, "_lm", None), getattr(adapter, "model", None))
        self._meter = next((meter for meter in meters if isinstance(getattr(meter, "total_cost", None), float)), None)
        self._model: TaskModel | None = None
        if type(adapter) is DefaultAdapter and isinstance(adapter._lm, LM):
            self._adapter = copy.copy(adapter)
            self._adapter._lm = self._model = TaskModel(adapter._lm)

    def __call__(self, harness: Harness, items: Sequence[Item], split: Split) -> Iterator[dict[int, Rollout]]:
        yield dict(enumerate(self.evaluate(harness, items, traced=split == "train")))

    def evaluate(self, harness: Harness, items: Sequence[Item], *, traced: bool) -> list[Rollout]:
        before = getattr(self._meter, "total_cost", 0.0)
        rollouts = self._evaluate(harness, items, traced)
        answered = [rollout.score is not None and not isinstance(rollout, Crashed) for rollout in rollouts]
        billed = answered if any(answered) else [True] * len(items)
        # A meter that stays at zero does not know the model's prices.
        if (each := (getattr(self._meter, "total_cost", 0.0) - before) / sum(billed)) > 0:
            return [replace(rollout, usd=each * pays) for rollout, pays in zip(rollouts, billed, strict=True)]
        return rollouts

    def _evaluate(self, harness: Harness, items: Sequence[Item], traced: bool) -> list[Rollout]:
        try:
            batch = awaited(self._adapter.evaluate([item.data for item in items], dict(harness), capture_traces=traced))
        except Exception as error:
            if self._model is not None and self._model.held and len(items) > 1:
                return [rollout for item in items for rollout in self._evaluate(harness, [item], traced)]
            return lost_to(error, len(items), self._settings, strict=self._strict)
        columns = [
            _column(batch, "scores", len(items), required=True),
            _column(batch, "outputs", len(items), required=False),
            _column(batch, "trajectories", len(items), required=True) if traced else [None] * len(items),
            _column(batch, "objective_scores", len(items), required=False),
        ]
        return [self._rollout(harness, *row) for row in zip(*columns, strict=True)]

    def _rollout(self, harness: Harness, score: Any, output: Any, trajectory: Any, objectives: Any) -> Recorded:
        trace, shown = plain_value(trajectory), plain_value(output)
        native = {"score": score, "output": output, "trajectory": trajectory, "objectives": objectives}
        feedback = _field(trace, "feedback")
        falls_short = isinstance(plain := plain_value(score), int | float) and plain < self._settings.score_range[1]
        if feedback is None and trajectory is not None and falls_short:
            feedback = self._reasons(harness, native, trace)
        prices = (_field(trace, "usd"), _field(shown, "usd"))
        usd = next((price for price in prices if isinstance(price, int | float) and price >= 0), None)
        if isinstance(trace, dict):
            rest = {name: value for name, value in trace.items() if name.lower() not in _NOT_TRACE}
            trace = _field(rest, "messages") or _field(rest, "trace") or rest or None
        return Recorded(score, as_text(feedback), shown, trace, usd, native=native)

    def _reasons(self, harness: Harness, native: dict[str, Any], trace: Any) -> Any:
        """Most adapters word their feedback only when they build a reflective dataset."""
        records: list[Any] = []
        for component in harness:
            # If this is broken, the same call for the first patch says so and stops the run.
            with suppress(Exception):
                made = awaited(self._adapter.make_reflective_dataset(dict(harness), _batch([native]), [component]))
                records += map(dict, made.get(component, ()))
            if any(_field(record, "feedback") for record in records):
                break
        said = next(filter(None, (_field(record, name) for name in _REASONS for record in (*records, trace))), None)
        if isinstance(said, Mapping) and all(isinstance(reason, str) for reason in said.values()):
            # One reason for each scorer. Those that gave full marks do not explain a failure.
            marks, top = native["objectives"] or {}, self._settings.score_range[1]
            said = "\n".join(f"{name}: {reason}" for name, reason in said.items() if marks.get(name) != top)
        return said or native["output"]


def one_by_one(run: Callable[[Item], Rollout], slots: int, items: Sequence[Item]) -> Iterator[dict[int, Rollout]]:
    """Each rollout as it finishes, for as long as the ledger lets more start, so that none is lost with a batch."""
    if slots == 1:
        # Code that asked for no parallelism may need the caller's thread, as signals and SQLite do.
        yield from ({position: run(item)} for position, item in enumerate(while_allowed(items)))
        return
    for finished in PoolRunner(lambda _, item: run(item), slots)({}, items, "train"):
        yield from ({position: rollout} for position, rollout in finished.items())


def evaluation_batch(rollouts: Sequence[Rollout], score_range: tuple[float, float]) -> EvaluationBatch[Any, Any]:
    """The adapter's own objects where they were kept. A crash has none, and gets a trajectory of None."""
    return _batch(
        [
            getattr(rollout, "native", None)
            or {"score": in_users_units(rollout.score or 0.0, score_range), "output": rollout.output}
            for rollout in rollouts
        ]
    )


def in_users_units(score: float, score_range: tuple[float, float]) -> float:
    low, high = score_range
    return low + score * (high - low)


def _batch(natives: Sequence[Mapping[str, Any]]) -> EvaluationBatch[Any, Any]:
    objectives = [native.get("objectives") for native in natives]
    return EvaluationBatch(
        outputs=[native["output"] for native in natives],
        scores=[native["score"] for native in natives],
        trajectories=[native.get("trajectory") for native in natives],
        objective_scores=None if all(one is None for one in objectives) else [one or {} for one in objectives],
    )


def _column(batch: Any, name: str, count: int, *, required: bool) -> list[Any]:
    values = getattr(batch, name, None)
    if not required and (values is None or len(values) == 0):
        return [None] * count
    if values is None or len(values) != count:
        got = "no" if values is None else len(values)
        raise InputError(
            f"The adapter's evaluate returned {got} {name} for {count} items. Return one for each, in order."
        )
    return list(values)


def _field(record: Any, name: str) -> Any:
    members = record.items() if isinstance(record, dict) else ()
    return next((value for key, value in members if str(key).lower() == name), None)
