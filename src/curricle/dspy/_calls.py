"""What the model calls within a block cost, and which of them failed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback

from curricle.gepa._models import is_cut_off


class Calls(BaseCallback):
    """Sees the errors that a module catches, as `BestOfN` does a model's and `ReAct` does a tool's."""

    def __init__(self) -> None:
        self._last_errors: dict[str | None, BaseException | None] = {}
        self._tools: dict[str, str] = {}
        self._caller = dspy.Module()

    @contextmanager
    def watching(self) -> Iterator[None]:
        # DSPy writes each call, with its price, into the history of every calling module.
        callers = [*(dspy.settings.caller_modules or ()), self._caller]
        with dspy.context(callbacks=[*dspy.settings.callbacks, self], caller_modules=callers):
            yield

    @property
    def usd(self) -> float | None:
        """None if DSPy does not know a model's price, or keeps no history."""
        prices = [entry.get("cost") for entry in self._caller.history]
        return None if not prices or None in prices else float(sum(prices))

    @property
    def cut_off(self) -> bool:
        """The last reply did not end by itself. DSPy's JSON adapter would mend it into a shorter text."""
        replies = [entry.get("response") for entry in self._caller.history[-1:]]
        return any(is_cut_off(choice) for reply in replies for choice in getattr(reply, "choices", [reply]))

    @property
    def unrecovered(self) -> list[BaseException]:
        """Errors after which no model, or not the same tool, answered."""
        return [error for error in self._last_errors.values() if error is not None]

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        self._last_errors[None] = exception

    def on_tool_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self._tools[call_id] = str(instance.name)

    def on_tool_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        self._last_errors[self._tools.pop(call_id)] = exception
