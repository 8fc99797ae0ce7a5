"""Our `gepa.optimize`: a search assembled around GEPA's adapter, reflection, stoppers and callbacks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from gepa.core.result import GEPAResult
from gepa.utils import FileStopper, MaxMetricCallsStopper

from curricle.core.errors import InputError
from curricle.core.items import check_harness
from curricle.core.records import Setup
from curricle.curriculum.search import Search
from curricle.curriculum.settings import Settings
from curricle.execution.budget import Limits
from curricle.gepa import _arguments
from curricle.gepa._iterations import Iterations, flatten, may_end_early, rollout_ceiling
from curricle.gepa._log import Log
from curricle.gepa._mlflow import MlflowRunner, is_mlflows, report_to_mlflow
from curricle.gepa._observers import Observers
from curricle.gepa._reflection import Reflection
from curricle.gepa._rollouts import AdapterRunner
from curricle.gepa._state import Result, SearchState
from curricle.store.database import FILE_NAME


def optimize(
    *args: Any,
    max_usd: float | None = None,
    settings: Settings | None = None,
    chunk_size: int | None = 16,
    from_harness: dict[str, str] | None = None,
    _split_overlap: bool = False,
    **kwargs: Any,
) -> Result:
    """Optimize with GEPA's reflection under curricle's curricula. Takes `gepa.optimize`'s arguments, and four more.

    Args:
        max_usd: A ceiling on dollars spent on rollouts, patches and judgments.
        settings: How to search, including `score_range` and `pass_mark`.
        chunk_size: The most items that the adapter is given at once, and so the most that a kill can lose.
        from_harness: A candidate edited by hand, which joins the run.

    Returns:
        GEPA's result. `best_candidate` is curricle's winner, and every score in it was measured.
    """
    if from_harness is not None:
        check_harness(from_harness, "from_harness")
    given = _arguments.bind(args, kwargs)
    settings, adapter = _arguments.settings_from(given, settings), _arguments.adapter_from(given)
    reflection = Reflection(adapter, given, settings)
    run_dir, stoppers = given.get("run_dir"), flatten(given.get("stop_callbacks"))
    limits = Limits(rollout_ceiling(given.get("max_metric_calls"), stoppers), max_usd)
    ending = {"open_ended": limits == Limits() and bool(stoppers), "may_end_early": may_end_early(stoppers)}
    if run_dir is not None:
        if Path(run_dir, "gepa_state.bin").exists() and not Path(run_dir, FILE_NAME).exists():
            raise InputError(
                f"{Path(run_dir)} holds a run of plain GEPA, which curricle cannot continue. "
                "Choose another run_dir, and pass that run's best candidate as the seed."
            )
        stoppers.append(FileStopper(str(Path(run_dir, "gepa.stop"))))
    if limits == Limits() and not stoppers and given.get("max_reflection_cost") is None:
        raise InputError("Nothing would stop the run. Give max_metric_calls, max_usd or stop_callbacks.")
    data = _arguments.data_from(given, settings, split_overlap=_split_overlap)
    # Our adapters for DSPy and optimize_anything can answer an item at a time, so they bring their own runner.
    kind = MlflowRunner if is_mlflows(adapter) else AdapterRunner
    runner = getattr(adapter, "curricle_runner", None)
    runner = runner or kind(adapter, settings, strict=given.get("raise_on_exception", True))
    setup = Setup(given["seed_candidate"], data.train, data.validation, (), runner, overlapping=data.overlapping)
    log = Log(given.get("logger"), run_dir)
    with Search(setup, settings, limits, run_dir, log.event, chunk_size, **ending) as search:
        track_outputs = given.get("track_best_outputs", True)
        state = SearchState(setup.seed, data.validation_ids, settings, track_outputs=track_outputs)
        observers = Observers(state, data, log, given, settings, limits.rollouts)
        stopping = [stopper for stopper in stoppers if not isinstance(stopper, MaxMetricCallsStopper)]
        with observers.run():
            Iterations(search, state, adapter, reflection, stopping, observers, given).run(from_harness)
        log.log(f"curricle: {search.result().stopped}")
    theirs = GEPAResult.from_state(state, run_dir=run_dir and str(run_dir), seed=settings.seed)
    result = Result(**vars(theirs), winner=state.best_index)
    if is_mlflows(adapter):
        rows = {data.validation_ids[item.id]: item.data for item in data.validation}
        return report_to_mlflow(adapter, state, rows, result)
    return result


@contextmanager
def swapped_in(**overrides: Any) -> Iterator[None]:
    """Within the block, `gepa.optimize` is `curricle.gepa.optimize`, in every thread.

    This is for tools that call it for their users, such as MLflow, ADK and Opik.

    Args:
        overrides: Arguments of `optimize`, such as `max_usd`, `settings` or `run_dir`. They replace the tool's own.
    """

    def hosted(*args: Any, **kwargs: Any) -> Any:
        given = _arguments.by_name(args, kwargs)
        # Tools pass this default whether or not the user chose it.
        if given.get("reflection_minibatch_size") == _arguments.USUAL_BATCH_SIZE:
            del given["reflection_minibatch_size"]
        return optimize(**given | overrides, _split_overlap=True)

    with patch("gepa.optimize", side_effect=hosted) as entry, patch("gepa.api.optimize", entry):
        yield
    if not entry.called:
        _arguments.warn(None, "Nothing called gepa.optimize within swapped_in(), so curricle was not used.")
