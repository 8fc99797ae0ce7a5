"""Inspect's logs, as JSON or `.eval`. Each epoch of a sample is a trial."""

from __future__ import annotations

import copy
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any

import zstandard

from curricle.core.errors import InputError
from curricle.core.records import Trial, digest
from curricle.readers import limits
from curricle.readers.fields import Record, blame, convert, dig, listing, mapping, objects, strictly
from curricle.readers.figures import check_figures
from curricle.readers.formats import Format, Origin, Result, Trials
from curricle.readers.messages import content_text, conversation, request_text
from curricle.readers.reasons import is_providers_fault
from curricle.readers.records import parse_json
from curricle.readers.text import check_file
from curricle.readers.values import as_text, parse_id, parse_score

INDEX_FILES = ("logs.json", "listing.json", "eval-set.json")

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_ZSTANDARD = 93
_CHUNKED_PART = re.compile(r"samples/.*_epoch_\d+/(metadata|skeleton|(messages|events|calls|attachments)/\w+)\.json")
_ATTACHMENT = re.compile(r"attachment://(\w+)")
_DAMAGE = (zipfile.BadZipFile, zstandard.ZstdError, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


@dataclass(frozen=True)
class _Scoring:
    """Which of a log's scores is read. `metrics` are Inspect's own figures for it."""

    scorer: str
    part: str
    reducer: str
    metrics: dict[str, Any]
    is_chosen: bool


def _read_json_log(record: Record, origin: Origin) -> Trials:
    log = record.value
    if not (samples := log.get("samples")) or not isinstance(samples, list):
        raise ValueError("the log holds no samples. Run the evaluation with sample logging on")
    records = [Record(f"{record.where}, samples[{index}]", sample) for index, sample in enumerate(samples)]
    return _read_log(record.where, log, records, lambda sample: sample, origin)


JSON_LOG = Format("inspect", lambda entry: "task" in mapping(entry.get("eval")) and "version" in entry, _read_json_log)


def read_eval_log(origin: Origin) -> Trials:
    check_file(path := origin.file)
    try:
        archive = zipfile.ZipFile(path)
    except (*_DAMAGE, ValueError) as error:
        raise InputError(f"{path} is not a whole Inspect log ({error}). Wait for it, or copy it again.") from None
    names = dict.fromkeys(archive.namelist())  # A retried sample is there twice, and zipfile reads its last entry.
    samples = [
        Record(f"{path}, {name}", name)
        for name in names
        if name.startswith("samples/") and name.endswith(".json") and not _CHUNKED_PART.fullmatch(name)
    ]

    def part(*choices: str) -> Any:
        try:
            return next((_read_member(archive, name) for name in choices if name in names), None)
        except ValueError as error:
            raise InputError(f"{path}, {choices[0]}: {error}. Copy the log again.") from None

    with archive:
        # A log that is still being written has only the second.
        header = mapping(part("header.json", "_journal/start.json")) | {"reductions": part("reductions.json")}
        yield from _read_log(str(path), header, samples, lambda name: _read_sample(archive, names, name), origin)


def _read_log(
    where: str, log: dict[str, Any], samples: list[Record], load: Callable[[Any], Any], origin: Origin
) -> Trials:
    """For a verdict, a sample whose epochs the task does not average is one trial, with Inspect's score."""
    scoring, results = _scoring(log, origin.score), mapping(log.get("results"))

    def epochs() -> Trials:
        return convert(samples, lambda sample: [_trial(load(sample.value), log, scoring)])

    runs = None if results.get("early_stopping") else results.get("logged_samples") or results.get("total_samples")
    mean = dig(scoring.metrics, "accuracy" if "accuracy" in scoring.metrics else "mean", "value")
    if scoring.reducer in ("", "mean"):
        check_figures(where, epochs(), runs, mean=mean)
    elif origin.for_verdict:
        trials = _reduced(where, epochs(), log, scoring)
        check_figures(where, trials, mean=mean)
        return iter(trials)
    return epochs()


def _scoring(log: dict[str, Any], chosen: str | None) -> _Scoring:
    scores = objects(dig(log, "results", "scores"))
    headline = mapping(dig(log, "results", "headline") or dig(log, "eval", "headline_metric"))
    scorer, part = as_text(headline.get("scorer")), as_text(headline.get("score"))
    if chosen:
        is_whole_name = any(chosen == score.get("scorer") for score in scores)  # A scorer's name may have a dot.
        scorer, _, part = (chosen, "", "") if is_whole_name else chosen.partition(".")
    wanted = {"scorer": scorer, "name": part or (scorer if chosen else ""), "reducer": headline.get("reducer")}
    found = next((score for score in scores if all(score.get(key) == name for key, name in wanted.items() if name)), {})
    declared = next(iter(objects(dig(log, "eval", "scorers"))), {})
    reducers = dig(log, "eval", "config", "epochs_reducer")
    reducer = found.get("reducer") if found else reducers[0] if isinstance(reducers, list) and reducers else ""
    scorer = scorer or as_text(found.get("scorer") or declared.get("name")).rpartition("/")[2]
    return _Scoring(
        scorer, part or as_text(found.get("name")), as_text(reducer), mapping(found.get("metrics")), bool(chosen)
    )


def _reduced(where: str, epochs: Trials, log: dict[str, Any], scoring: _Scoring) -> list[Trial]:
    values = {
        _scenario(log, parse_id(as_text(sample.get("sample_id")))): sample.get("value")
        for reduction in objects(log.get("reductions"))
        if (reduction.get("scorer"), reduction.get("reducer")) == (scoring.scorer, scoring.reducer)
        for sample in objects(reduction.get("samples"))
    }
    if not values:
        raise InputError(
            f"{where} combines its epochs with the reducer {scoring.reducer!r}, but holds no reduced scores. "
            "Let the evaluation finish, or run `inspect score` on the log."
        )
    worst: dict[str, Trial] = {}
    trials = [replace(trial, trace=None) for trial in strictly(epochs)]
    for trial in sorted(trials, key=lambda trial: -1 if trial.score is None else trial.score):
        worst.setdefault(trial.scenario, trial)
    with blame(f"{where}, under the reducer {scoring.reducer!r}"):
        # An epoch that was lost could have changed the reduced score.
        return [
            t if t.score is None else replace(t, score=_score(values.get(name), scoring)) for name, t in worst.items()
        ]


def _read_sample(archive: zipfile.ZipFile, names: Container[str], name: str) -> Any:
    """A chunked sample refers by index to messages and attachments, kept in entries named after their first index."""
    sample = _read_member(archive, name)
    if "message_refs" not in mapping(sample):
        return sample

    def sequence(kind: str) -> list[Any]:
        entries: list[Any] = []
        while (member := f"{name.removesuffix('sample.json')}{kind}/{len(entries)}.json") in names:
            if not isinstance(chunk := _read_member(archive, member), list) or not chunk:
                break
            entries += chunk
        return entries

    pool = sequence("messages")
    try:
        messages = [message for start, end in sample["message_refs"] for message in pool[start:end]]
    except TypeError:
        raise ValueError("its references to messages are damaged") from None
    attachments = {str(index): text for index, text in enumerate(sequence("attachments"))}
    return {**sample, "messages": messages, "attachments": attachments}


def _read_member(archive: zipfile.ZipFile, name: str) -> Any:
    member = archive.getinfo(name)
    if member.file_size > limits.FILE_SIZE:
        raise ValueError(f"it is {limits.too_large(limits.FILE_SIZE)}")
    try:
        if member.compress_type == _ZSTANDARD:
            data = _unpack_zstandard(archive, member)
        else:
            with archive.open(member) as file:
                data = file.read(member.file_size)
    except _DAMAGE as error:
        raise ValueError(f"it is damaged ({error})") from None
    return parse_json(data.decode())


def _unpack_zstandard(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """zipfile lacks this method before Python 3.14, so it is asked for the packed bytes as if they were stored."""
    packed = copy.copy(member)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
    del packed.CRC  # That is the checksum of the unpacked bytes.
    with archive.open(packed) as file:
        data = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read(member.file_size)
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile("wrong checksum")
    return data


def _scenario(log: dict[str, Any], name: str) -> str:
    """Ids are unique only within a task, and most tasks count from 1."""
    return "/".join(filter(None, [as_text(dig(log, "eval", "task")), name]))


def _trial(sample: Any, header: dict[str, Any], scoring: _Scoring) -> Trial:
    name = parse_id(dig(sample, "id"))
    if not name:
        raise ValueError("the sample has no id")
    attachments = mapping(sample.get("attachments"))

    def resolve(text: str) -> str:
        return _ATTACHMENT.sub(lambda found: as_text(attachments.get(found[1], found[0])), text)

    messages = [{**message, "content": resolve(message["content"])} for message in conversation(sample.get("messages"))]
    scores = mapping(sample.get("scores")) or ({"score": sample["score"]} if sample.get("score") else {})
    scorer = scoring.scorer if scoring.scorer and not sample.get("score") else next(iter(scores), "")
    if scoring.is_chosen and scores and scorer not in scores and not scoring.metrics:
        raise ValueError(f"there is no scorer {scorer!r} among {listing(scores)}")
    score, feedback = _verdict(sample, scores, scorer, scoring)
    answer = dig(scores, scorer, "answer") or dig(sample, "output", "completion")
    part = scoring.part if isinstance(dig(scores, scorer, "value"), dict) else ""
    reducer = f" by {scoring.reducer}" * (scoring.reducer not in ("", "mean"))
    scenario, arguments = _scenario(header, name), mapping(dig(header, "eval", "task_args"))
    run = sample.get("uuid") or [dig(header, "eval", "run_id"), dig(header, "eval", "task_id"), sample.get("epoch")]
    return Result(
        id=f"{scenario}-{digest(run, 10)}",
        scenario=scenario,
        score=score,
        input=resolve(request_text(sample.get("input"))),
        feedback=resolve(feedback),
        trace=messages or None,
        output=resolve(as_text(answer)) or None,
        expected=sample.get("target") or None,
        model=as_text(dig(header, "eval", "model")),
        variant=",".join(f"{key}={as_text(value)}" for key, value in arguments.items()) or "default",
        measure=f"{scorer}.{part}".rstrip(".") + reducer,
    )


def _verdict(
    sample: dict[str, Any], scores: dict[str, Any], scorer: str, scoring: _Scoring
) -> tuple[float | None, str]:
    """Under `score_on_error` a sample that raised has a score, which stands unless the error was a provider's."""
    verdict, error = mapping(scores.get(scorer)), as_text(dig(sample, "error", "message"))
    score, explanation = _score(verdict.get("value"), scoring), as_text(verdict.get("explanation"))
    if score is None or (score < 1 and (is_providers_fault(error) or explanation.startswith("Grade not found"))):
        return None, error or explanation or "The sample was not scored."
    notes = {
        "Raised": error,
        "Stopped at the limit on": dig(sample, "limit", "type"),
        "Expected:": sample.get("target"),
        "Answered:": verdict.get("answer"),
        "Scorer:": explanation,
    }
    for name, other in scores.items():
        if name != scorer and dig(other, "value") in ("I", "P", 0) and dig(other, "explanation") != explanation:
            notes[f"{name}:"] = other.get("explanation")
    return score, "\n".join(f"{label} {content_text(note)}" for label, note in notes.items() if note)


def _score(value: Any, scoring: _Scoring) -> float | None:
    if isinstance(value, dict):
        if scoring.part not in value and len(value) != 1:
            raise ValueError(f"the score has the parts {listing(value)}. Choose one with --column score=SCORER.PART")
        value = value[scoring.part] if scoring.part in value else next(iter(value.values()))
    return parse_score(_GRADES.get(value, value) if isinstance(value, str) else value)
