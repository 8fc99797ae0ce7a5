"""A brief as the adapter's own reflective records, and shorter forms of them for a model that they overflow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

from curricle.core.awaiting import awaited
from curricle.core.errors import CurricleError
from curricle.core.writer_view import without_keys
from curricle.curriculum.interface import Brief, Example
from curricle.curriculum.settings import Settings
from curricle.gepa._rollouts import evaluation_batch

Dataset = dict[str, list[dict[str, Any]]]
CONTEXT_KEY = "Failure pattern"

_PASSED = "None. This example passed, and should go on passing."
_SHARED = "About this batch as a whole:"
_SHORTEST_FIELD = 300  # Characters: about three sentences, below which a record says too little to be worth showing.
_MEMBER = 200  # Characters that a shortened list or mapping leaves to each member that it keeps.


@dataclass(frozen=True)
class Records:
    own: Dataset
    further: Dataset
    """Those of the brief's examples."""
    context: str

    @property
    def dataset(self) -> Dataset:
        return self._with_context({name: [*own, *self.further.get(name, ())] for name, own in self.own.items()})

    def ever_shorter(self) -> Iterator[Dataset]:
        """Everything; then the batch alone; then with its long fields cut; then without its largest records."""
        yield self.dataset
        own = self.own
        if any(self.further.values()):
            yield self._with_context(own)
        limit = max((_size(field) for records in own.values() for one in records for field in one.values()), default=0)
        while (limit := limit // 3) >= _SHORTEST_FIELD:
            own = {
                name: [{key: _shortened(field, limit) for key, field in record.items()} for record in records]
                for name, records in self.own.items()
            }
            yield self._with_context(own)
        while any(len(records) > 1 for records in own.values()):
            own = {name: _without_largest(records) for name, records in own.items()}
            yield self._with_context(own)

    def _with_context(self, dataset: Dataset) -> Dataset:
        """What the records share is said once, on the first."""
        if not self.context:
            return dataset
        dataset = {name: [{**r, CONTEXT_KEY: r.get(CONTEXT_KEY, "")} for r in rows] for name, rows in dataset.items()}
        for first, *_ in filter(None, dataset.values()):
            first[CONTEXT_KEY] = f"{first[CONTEXT_KEY]}\n\n{_SHARED}\n{self.context}".strip()
        return dataset


def reflective_dataset(
    adapter: Any, brief: Brief, components: list[str], settings: Settings, *, metric_calls_paid: bool = False
) -> Records:
    """The adapter's own records, those of the batch with their failure pattern as one more key."""
    batch = [replace(one, label=one.label or _PASSED) for one in brief.batch] if brief.labels else brief.batch
    further = [Example(one.item, one.rollout) for one in brief.examples]
    make = adapter.make_reflective_dataset
    own, errors = _described(
        partial(make, ask_metric=True) if metric_calls_paid else make, brief, batch, components, settings
    )
    # An adapter may raise at a part of the batch that gives it nothing to say, but not at all of it.
    if errors and not any(own.values()):
        raise errors[0]
    return Records(own, _described(make, brief, further, components, settings)[0], without_keys(brief.context))


def _described(
    make: Any, brief: Brief, examples: Sequence[Example], components: list[str], settings: Settings
) -> tuple[Dataset, list[Exception]]:
    """Adapters skip and reorder records, so only examples with one label are handed over together."""
    dataset: Dataset = {}
    errors = []
    for (label, traced), members in groupby(examples, lambda one: (one.label, bool(getattr(one.rollout, "native", 0)))):
        group = list(members)
        try:
            if traced:
                batch = evaluation_batch([one.rollout for one in group], settings.score_range)
                described = awaited(make(dict(brief.parent), batch, components))
            else:
                described = {name: map(_bare, group) for name in components}
        except CurricleError:
            raise
        except Exception as error:
            errors.append(error)
            continue
        for name, records in described.items():
            labelled = ({**record, CONTEXT_KEY: label} if label else dict(record) for record in records)
            dataset.setdefault(name, []).extend(map(without_keys, labelled))
    return dataset, errors


def _bare(example: Example) -> dict[str, Any]:
    """A crash leaves no trajectory for the adapter to describe."""
    rollout = example.rollout
    return {"Inputs": example.item.input, "Generated Outputs": rollout.output, "Feedback": rollout.feedback}


def _size(value: Any) -> int:
    return len(str(value))


def _without_largest(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    largest = max(reversed(records), key=_size, default=None)
    return [record for record in records if record is not largest] or records


def _shortened(value: Any, limit: int) -> Any:
    """Both ends are kept, as the task is at one and the outcome at the other. Objects, such as images, stay whole."""
    if _size(value) <= limit:
        return value
    if isinstance(value, str):
        return f"{value[: limit // 2]}\n[... {len(value) - limit:,} characters left out ...]\n{value[-limit // 2 :]}"
    if isinstance(value, Mapping):
        return {key: _shortened(member, max(limit // len(value), _MEMBER)) for key, member in value.items()}
    if isinstance(value, list | tuple):
        each_end = max(limit // (2 * _MEMBER), 1)
        if (left_out := len(value) - 2 * each_end) > 0:
            value = [*value[:each_end], f"[... {left_out:,} items left out ...]", *value[-each_end:]]
        return [_shortened(member, max(limit // len(value), _MEMBER)) for member in value]
    return value
