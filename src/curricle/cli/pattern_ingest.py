"""`curricle patterns ingest`."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from curricle.cli import options
from curricle.cli.pattern_tables import print_patterns
from curricle.cli.terminal import console, plain, print_json, say
from curricle.core.errors import InputError
from curricle.core.records import Model, Trial, Unreadable, digest
from curricle.core.wording import counted
from curricle.patterns.views import PatternViews
from curricle.store.database import Database

if TYPE_CHECKING:
    from curricle.patterns.ingest import Tally
    from curricle.readers.options import ReadOptions

_SHOWN = 20
_WORTH_A_LINE = 32
_SECONDS_BETWEEN_LINES = 5


def ingest(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Files or folders of recorded runs.")],
    run: options.Run,
    format: options.Format = None,
    column: options.Column = None,
    inside: options.Records = None,
    where: options.Where = None,
    traces: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A folder or file of traces, joined by id. Repeatable.")
    ] = None,
    pass_mark: Annotated[float, Option(help="A lower score is a failure.")] = 0.5,
    candidate: Annotated[str | None, Option(help="The harness version that made these runs.")] = None,
    embedder: Annotated[
        str, Option(help="auto, onnx, text, sentence-transformers:MODEL, or the model at --embedder-url.")
    ] = "auto",
    embedder_url: Annotated[str | None, Option(help="An OpenAI-compatible endpoint for embeddings.")] = None,
    model: Annotated[str | None, Option(help="Have this language model find the causes.")] = None,
    base_url: Annotated[str | None, Option(help="The model's OpenAI-compatible endpoint.")] = None,
    api_key_env: Annotated[str, Option(help="The environment variable that holds the key.")] = "OPENAI_API_KEY",
    usd_per_million: Annotated[
        tuple[float, float], Option(metavar="IN OUT", help="The model's prices for input and output tokens.")
    ] = (0.0, 0.0),
    max_usd: Annotated[float | None, Option(help="Past this spending in the run folder, group offline.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Group the failures among recorded runs into patterns.

    Reads JSON Lines, CSV, JUnit XML, OpenAI chat messages with a reward, and the results of promptfoo, DeepEval,
    lm-evaluation-harness, OpenAI evals, LangSmith, DSPy, Inspect, SWE-bench, tau-bench, tau2-bench, ARE/GAIA2, Harbor
    and AutoSaddler.
    """
    from curricle.llm.connection import check_model
    from curricle.llm.embedders import load_embedder
    from curricle.patterns.ingest import Ingest

    if not 0 < pass_mark <= 1:
        raise InputError(f"--pass-mark is {pass_mark:g}. Give a number above 0 and at most 1.")
    if model is None and (base_url or max_usd is not None or any(usd_per_million)):
        raise InputError("--base-url, --usd-per-million and --max-usd describe a language model. Name it with --model.")
    if max_usd is not None and not (0 <= max_usd < math.inf and any(usd_per_million)):
        raise InputError("--max-usd takes a number of dollars, and needs the prices in --usd-per-million IN OUT.")
    if embedder_url and embedder == "auto":
        raise InputError("--embedder-url needs the name of that endpoint's model in --embedder.")
    judge = None if model is None else Model(model, base_url, api_key_env, *usd_per_million)
    if judge:
        check_model(judge)
    records = _read(paths, options.reading(format, column, inside, where), traces or [], candidate)
    choice = Model(embedder, embedder_url, api_key_env) if embedder_url else embedder
    if choice != "auto":
        load_embedder(choice)  # A wrong name should leave no run folder behind.

    with Database.write(run, "ingest") as database:
        with _progress() as progress:
            job = Ingest(database, pass_mark=pass_mark, embedder=choice, model=judge, max_usd=max_usd)
            tally = job.run(records, progress, files=digest([candidate, pass_mark, _stamps(paths)], 16))
        patterns = [pattern for pattern in PatternViews(database).summaries() if not pattern["muted"]]
    for problem in tally.problems[:_SHOWN]:
        print(plain(f"Skipped {problem.where}: {problem.problem}"), file=sys.stderr)
    if tally.unreadable > _SHOWN:
        print(f"Skipped {tally.unreadable - _SHOWN:,} more. --json names the first thousand.", file=sys.stderr)
    if as_json:
        print_json({**asdict(tally), "patterns": len(patterns)})
        return
    say(f"Read {_seen(tally)}.")
    again = f" Left out {counted(tally.already_ingested, 'record')} ingested already." * bool(tally.already_ingested)
    say(f"Added {counted(tally.new_failures, 'failure')} and {counted(tally.new_patterns, 'pattern')}.{again}")
    if judge:
        say(f"The model cost ${tally.usd:.2f}, and left {counted(tally.model_fallbacks, 'failure')} to offline rules.")
    if patterns:
        say()
        print_patterns(patterns[:_SHOWN])
    if len(patterns) > _SHOWN:
        say(f"`curricle patterns list` shows all {len(patterns):,}.")


def _read(
    paths: list[Path], how: ReadOptions, traces: list[Path], candidate: str | None
) -> Iterator[Trial | Unreadable]:
    from curricle.readers.joins import holds_only_trajectories
    from curricle.readers.traces import read_traces

    scored = [path for path in paths if not holds_only_trajectories(path)] or paths
    how["traces"] = [*traces, *(path for path in paths if path not in scored)]
    streams = [read_traces(path, **how) for path in scored]
    firsts = [next(stream) for stream in streams]  # An unusable path is refused before anything is written.
    records = chain.from_iterable(chain([first], rest) for first, rest in zip(firsts, streams, strict=True))
    return (replace(each, candidate=candidate) if candidate and isinstance(each, Trial) else each for each in records)


def _seen(tally: Tally) -> str:
    counts = (tally.passes, tally.failures, tally.outages, tally.unreadable)
    return ", ".join(map(counted, counts, ("pass", "failure", "outage", "unreadable record")))


def _stamps(paths: list[Path]) -> list[tuple[str, int]]:
    """Tells an old file that is given again from a new one that says the same."""
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return sorted((ascii(file.resolve()), file.stat().st_mtime_ns) for file in files)


@contextmanager
def _progress() -> Iterator[Callable[[Tally], None]]:
    """A live line on a terminal; in a log, a line now and then."""
    if sys.stderr.isatty():
        with console(stderr=True).status("Reading") as status:
            yield lambda tally: status.update(f"So far: {_seen(tally)}")
        return
    due = 0.0

    def log(tally: Tally) -> None:
        nonlocal due
        if time.monotonic() >= due and tally.passes + tally.failures >= _WORTH_A_LINE:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            print(f"So far: {_seen(tally)}", file=sys.stderr, flush=True)

    yield log
