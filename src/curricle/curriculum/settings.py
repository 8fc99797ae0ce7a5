"""Everything that shapes a search's decisions. Budgets are apart, since they may change when a run is resumed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Annotated, Any, get_type_hints

from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from curricle.bandit.arms import Explorer, Order, Priority
from curricle.core.arguments import check_number, is_number
from curricle.core.errors import InputError, suggest
from curricle.core.records import Model

METHODS = ("default", "activesaddler")
ARMS = ("pattern", "category", "scenario")
PRIORITIES = ("evidence", "model", "uniform", "ema")
EXPLORERS = ("evidence", "model", "schedule", "ucb-air")
ORDERS = ("shuffled", "category-accuracy", "scenario-accuracy")
PARTS = (
    *("thin-evidence", "retirement", "wide-briefs", "carry-over"),
    *("regression", "widening", "going-back", "validation"),
)

_PRESETS = {
    "default": {"priority": "evidence", "explorer": "evidence", "validation": "default"},
    "activesaddler": {"priority": "model", "explorer": "model", "validation": "full"},
}
_MAY_CHANGE = (
    *("usd_per_rollout", "usd_per_patch", "outage_retries", "outage_wait", "is_outage"),
    *("keep_placeholders", "max_component_chars"),
)


def _number(value: Any) -> Any:
    """NumPy's numbers become Python's. Left to itself, pydantic would take True or "3" for a number too."""
    if value is not None and not is_number(value):
        raise ValueError
    return value.item() if hasattr(value, "item") else value


def _texts(values: Any) -> tuple[str, ...]:
    if isinstance(values, str):
        raise InputError(f"{{setting}} is a list. Write [{values!r}].")
    if not isinstance(values, Iterable):
        raise ValueError
    return tuple(map(str, values))


def _model(value: Any) -> Any:
    return Model(value) if isinstance(value, str) and value.strip() else value


def _or_zero(value: Any) -> Any:
    return 0.0 if value is None else value


def _one_of(known: Sequence[str]) -> AfterValidator:
    def check(choice: Any) -> Any:
        for name in choice if isinstance(choice, tuple) else [choice]:
            if isinstance(name, str) and name not in known:
                raise InputError(f"Unknown {{setting}} {name!r}. {suggest(name, known)}")
        return choice

    return AfterValidator(check)


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError
    return ends


def _give(advice: str, **bounds: Any) -> Any:
    """A field's description ends the message that refuses a value."""
    return Field(description=advice, **bounds)


_NUMBER = BeforeValidator(_number)
_Number = Annotated[float, _NUMBER]
_Count = Annotated[int, _give("a whole number of at least 1", ge=1), _NUMBER]
_OptionalCount = Annotated[int | None, _give("a whole number of at least 1", ge=1), _NUMBER]
_Whole = Annotated[int, _give("a whole number of at least 0", ge=0), _NUMBER]
_Share = Annotated[float, _give("a number above 0 and at most 1", gt=0, le=1), _NUMBER]
_Price = Annotated[float | None, _give("a number of at least 0", ge=0), _NUMBER]
_List = Annotated[Sequence[str], _give("a list"), BeforeValidator(_texts)]
_POLICY = _give("a name or a function")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to search. `method` is a preset; `priority`, `explorer` and `validation` replace one of its parts."""

    method: Annotated[str, _give("a name"), _one_of(METHODS)] = "default"
    arms: Annotated[str, _give("a name"), _one_of(ARMS)] = "pattern"
    priority: Annotated[str | Priority | None, _POLICY, _one_of(PRIORITIES)] = None
    explorer: Annotated[str | Explorer | None, _POLICY, _one_of(EXPLORERS)] = None
    order: Annotated[str | Order | None, _POLICY, _one_of(ORDERS)] = None
    """Go through the scenarios in a fixed order, with no draws or pulls."""
    validation: Annotated[str | None, _give("a name")] = None
    """A Validator method."""
    validation_fraction: _Share = 0.2
    without: Annotated[_List, _one_of(PARTS)] = ()
    """Parts of the default method to switch off, for ablations."""

    seed: _Whole = 0
    batch_size: _Count = 3
    proposals: _Count = 1
    """Patches asked for at each step, all from one parent."""
    round_size: _OptionalCount = None
    """Rollouts that can run at once. It defaults from the runner's slots, and is kept with the run."""
    pinned_scenarios: _List = ()
    """No patch that breaks one of these is admitted."""
    pinned_tasks: _List = ()
    """Part of every validation round."""
    noisy: Annotated[bool | None, _give("true or false")] = None
    """Whether a repeated rollout can score differently. None finds out."""
    pass_mark: Annotated[_Number | None, _give("a number within score_range")] = None
    """A lower score is a failure. In the units of `score_range`, whose middle is the default."""
    score_range: Annotated[
        tuple[_Number, _Number], _give("the lowest score, then the highest"), AfterValidator(_rising)
    ] = (0.0, 1.0)

    keep_placeholders: Annotated[bool, _give("true or false")] = True
    """Refuse a patch that drops one of the seed's placeholders, such as `{question}`."""
    max_component_chars: _OptionalCount = None
    """Refuse a patch that makes a component grow past this many characters."""

    judge: Annotated[InstanceOf[Model] | None, _give("a curricle.Model, or its name"), BeforeValidator(_model)] = None
    embedder: Annotated[str | InstanceOf[Model], _give("a name or a curricle.Model")] = "auto"

    temperature: Annotated[float, _give("a number above 0", gt=0), _NUMBER] = 0.15
    probability_floor: Annotated[float, _give("a number of at least 0 and at most 1", ge=0, le=1), _NUMBER] = 0.0
    ema_rate: _Share = 0.1
    ucb_exponent: _Share = 0.6
    draw_every: _Count = 5

    usd_per_rollout: _Price = None
    usd_per_patch: _Price = None
    """Prices for rollouts and patches that report none."""
    outage_retries: _Whole = 5
    outage_wait: Annotated[float, _give("a number of at least 0", ge=0), _NUMBER, BeforeValidator(_or_zero)] = 1.0
    """Seconds before the first retry. Each later one waits twice as long."""
    is_outage: Annotated[Callable[[BaseException], bool | None] | None, _give("a function of an exception")] = None
    """Says whether an exception is the infrastructure's fault. None leaves it to the built-in rule."""

    def __post_init__(self) -> None:
        for name, (adapter, advice) in _validators().items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, adapter.validate_python(value))
            except ValidationError as errors:
                cause = errors.errors()[0].get("ctx", {}).get("error")
                if isinstance(cause, InputError):
                    raise InputError(str(cause).replace("{setting}", name, 1)) from None
                raise InputError(f"{name} is {value!r:.80}. Give {advice}.") from None
        if self.pass_mark is not None:
            check_number("pass_mark", self.pass_mark, *self.score_range, above=True)

    @property
    def normal_pass_mark(self) -> float:
        low, high = self.score_range
        return 0.5 if self.pass_mark is None else (self.pass_mark - low) / (high - low)

    @property
    def samples_adaptively(self) -> bool:
        """Validation is the default's, and not a published method's fixed round."""
        return self.validation == "default"

    def resolved(self) -> Settings:
        """With the preset's choice for each part that was left open."""
        open_parts: dict[str, Any] = {k: v for k, v in _PRESETS[self.method].items() if getattr(self, k) is None}
        return replace(self, **open_parts)

    def deciding(self) -> dict[str, Any]:
        """The settings that a run must keep, as JSON."""
        names = [field.name for field in fields(self) if field.name not in _MAY_CHANGE]
        return {name: _as_json(getattr(self, name)) for name in names}


@cache
def _validators() -> dict[str, tuple[TypeAdapter[Any], str]]:
    return {
        name: (TypeAdapter(hint), FieldInfo.from_annotation(hint).description or "a value of another type")
        for name, hint in get_type_hints(Settings, include_extras=True).items()
    }


def _as_json(value: Any) -> Any:
    if isinstance(value, Model):
        return value.name
    if isinstance(value, tuple):
        return list(value)
    return getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else value
