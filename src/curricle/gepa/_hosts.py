"""curricle under the tools that call `gepa.optimize` for their users, such as MLflow, ADK and Opik."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from curricle.gepa._arguments import USUAL_BATCH_SIZE, by_name
from curricle.gepa._log import warn
from curricle.gepa._optimize import optimize


@contextmanager
def swapped_in(**overrides: Any) -> Iterator[None]:
    """Within the block, `gepa.optimize` is `curricle.gepa.optimize`, in every thread.

    Args:
        overrides: Arguments of `optimize`, such as `max_usd`, `settings` or `run_dir`. They replace the tool's own.
    """

    def hosted(*args: Any, **kwargs: Any) -> Any:
        given = by_name(args, kwargs)
        # Tools pass this default whether or not the user chose it.
        if given.get("reflection_minibatch_size") == USUAL_BATCH_SIZE:
            del given["reflection_minibatch_size"]
        return optimize(**given | overrides, _split_overlap=True)

    with patch("gepa.optimize", side_effect=hosted) as entry, patch("gepa.api.optimize", entry):
        yield
    if not entry.called:
        warn(None, "Nothing called gepa.optimize within swapped_in(), so curricle was not used.")
