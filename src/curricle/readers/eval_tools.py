"""The results of promptfoo, DeepEval, lm-evaluation-harness and OpenAI evals."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from curricle.core.records import Unreadable, digest
from curricle.readers.fields import INPUT, Fields, Record, dig, entries, mapping, objects
from curricle.readers.formats import Entry, Format, NoRollouts, Origin, Records, has
from curricle.readers.records import json_records, read_json
from curricle.readers.values import as_text, parse_id, sole_value

_PROMPTFOO_ERROR = 2
_LM_EVAL_FILE = re.compile(r"samples_(.+?)(_\d{4}-\d\d-\d\dT[\d.-]+)?\.jsonl?(\.gz)?", re.IGNORECASE)
_LM_EVAL_BOOKKEEPING = re.compile(r"doc|doc_id|target|arguments|(filtered_)?resps|filter|metrics|\w+_hash")


def _test_name(title: Any, content: Any) -> str:
    """Positions shift as tests are added, and titles need not be unique, so the test's content is in its name."""
    return "-".join(filter(None, [as_text(title)[:80], digest(content, 8)]))


def _counts(score: str, passes: Any, *others: Any) -> dict[str, Any]:
    """The figure of a tool that counts the runs that had `success`, and those that did not."""
    if score != "success" or not isinstance(passes, int):
        return {}
    counts = [passes, *others]
    return {"total": passes, "runs": sum(counts) if all(isinstance(count, int) for count in counts) else None}


def _promptfoo_result(result: Entry, origin: Origin) -> Iterator[Entry]:
    test = mapping(result.get("testCase"))
    given = mapping(test.get("vars") or result.get("vars"))
    variables = {name: value for name, value in given.items() if not name.startswith("_")}
    title = test.get("description") or result.get("description")
    checks = objects(dig(result, "gradingResult", "componentResults"))
    reasons = [as_text(check.get("reason")) for check in checks if not check.get("pass")]
    assertions = objects(test.get("assert")) or objects([check.get("assertion") for check in checks])
    provider = dig(result, "provider", "label") or dig(result, "provider", "id")
    prompt = as_text(result.get("promptId") or digest(dig(result, "prompt", "label")))[:8]
    yield {
        **mapping(result.get("namedScores")),
        **result,
        "scenario": _test_name(title, variables or title or assertions),
        "candidate": "-".join(filter(None, map(as_text, [result.get("promptIdx"), provider, prompt]))),
        "assertions": assertions,
        "input": sole_value(variables) or dig(result, "prompt", "raw"),
        "feedback": "" if result.get("success") else "\n".join(dict.fromkeys(reasons)) or result.get("error"),
        "expected": next((check.get("value") for check in assertions if check.get("type") == "equals"), None),
    }


def _promptfoo_outage(result: Entry) -> bool:
    """`error` is set on ordinary failures too. Before `failureReason`, only the lack of a grading told them apart."""
    checks = objects(dig(result, "gradingResult", "componentResults")) or objects([result.get("gradingResult")])
    # A set of assertions is listed beside its members.
    failed = [check for check in checks if not check.get("pass") and not check.get("componentResults")]
    if not result.get("success") and failed and all(dig(check, "metadata", "graderError") for check in failed):
        return True
    if "failureReason" in result:
        return bool(result["failureReason"] == _PROMPTFOO_ERROR)
    return bool(result.get("error")) and not result.get("gradingResult")


def _promptfoo_figure(first: Entry, score: str, origin: Origin) -> dict[str, Any]:
    stats = mapping(dig(origin.document, "results", "stats") or dig(origin.document, "stats"))
    return _counts(score, stats.get("successes"), stats.get("failures"), stats.get("errors", 0))


PROMPTFOO = Format(
    "promptfoo",
    has("success promptIdx testIdx", "success vars prompt.raw"),
    lists=["results.results", "results"],
    expand=_promptfoo_result,
    details=lambda result: [[[check.get("type"), check.get("value")] for check in result["assertions"]]],
    fields={"output": ["response.output"], "trace": ["response.output"]},
    scores=lambda results: ["success"],
    is_outage=_promptfoo_outage,
    stated=_promptfoo_figure,
)


def _deepeval_case(case: Entry, origin: Origin) -> Iterator[Entry]:
    fields = Fields(case)
    metrics = objects(fields.first(["metricsData", "metricsMetadata"]))
    # A metric that is marked as flaky decides nothing.
    failed = [m for m in metrics if (m.get("error") or m.get("success") is False) and not m.get("flaky")]
    verdicts = {
        as_text(m.get("name") or m.get("metric")): None if m.get("error") else m.get("success") for m in metrics
    }
    reasons = [f"{m.get('name') or m.get('metric')}: {m.get('error') or m.get('reason') or 'failed'}" for m in failed]
    # A case whose judge raised is marked as failed, though nothing was found wrong with it.
    unjudged = failed and all(metric.get("error") for metric in failed)
    title = re.sub(r"^(conversational_)?test_case_\d+$", "", as_text(case.get("name")))
    opening = next((turn.get("content") for turn in objects(case.get("turns"))), None)
    request = case.get("input") or case.get("scenario") or opening
    yield {
        **verdicts,
        **case,
        "success": None if unjudged else case.get("success"),
        "scenario": _test_name(title, request),
        "input": request,
        "feedback": "\n".join(reasons),
    }


def _deepeval_figure(first: Entry, score: str, origin: Origin) -> dict[str, Any]:
    run = dig(origin.document, "testRunData") or origin.document
    return _counts(score, dig(run, "testPassed"), dig(run, "testFailed"))


DEEPEVAL = Format(
    "deepeval",
    has("name metricsData", "name metricsMetadata"),
    lists=[
        *(f"{run}{cases}" for run in ("", "testRunData.") for cases in ("testCases", "conversationalTestCases")),
        "test_results",
    ],
    expand=_deepeval_case,
    details=lambda case: [Fields(case).first([name]) for name in ("expectedOutput", "expectedOutcome", "context")],
    fields={"trace": ["turns", "actualOutput"], "expected": ["expectedOutput", "expectedOutcome"]},
    scores=lambda cases: ["success"],
    stated=_deepeval_figure,
)


def _lm_eval_sample(sample: Entry, origin: Origin) -> Iterator[Entry]:
    if "doc_id" not in sample:
        raise NoRollouts(
            "it holds only totals. Run lm_eval with --log_samples, and give the samples files or their folder"
        )
    task, about = _lm_eval_task(origin.file), origin.document
    requests = [_values(request) for request in _values(sample.get("arguments"))]
    answers = _values(sample.get("filtered_resps"))
    output, expected = answers[0] if len(answers) == 1 else answers, sample.get("target")
    if likelihoods := _likelihoods(answers):
        # Each request is one choice: a context and a continuation, of which the second usually differs.
        choices = [[as_text(part).strip() for part in request[:2]] for request in requests if len(request) > 1]
        texts = [choice[len({choice[1] for choice in choices}) > 1] for choice in choices]
        output = texts[likelihoods.index(max(likelihoods))] if len(texts) == len(likelihoods) > 1 else None
        if output is not None:
            expected = {str(index): text for index, text in enumerate(texts)}.get(as_text(expected), expected)
    yield {
        **sample,
        "scenario": f"{task}/{parse_id(sample['doc_id'])}" if task else sample["doc_id"],
        "model": dig(about, "model_name") or dig(about, "config", "model_args"),
        "higher_is_better": dig(about, "higher_is_better", task),
        "input": Fields(mapping(sample.get("doc"))).first(INPUT) or next((r[0] for r in requests if r), None),
        "output": output,
        "expected": expected,
        "trace": None
        if likelihoods
        else "\n".join(as_text(text) for r in _values(sample.get("resps")) for text in _values(r)),
    }


def _lm_eval_task(samples: Path) -> str:
    return found[1] if (found := _LM_EVAL_FILE.fullmatch(samples.name)) else ""


def _lm_eval_results(samples: Path) -> Any:
    """A run's files have the same date in their names."""
    found = _LM_EVAL_FILE.fullmatch(samples.name)
    results = samples.with_name(f"results{found[2] or ''}.json") if found else None
    return read_json(results) if results and results.is_file() else None


def _lm_eval_figure(first: Entry, metric: str, origin: Origin) -> dict[str, Any]:
    task = _lm_eval_task(origin.file)
    figures = mapping(dig(origin.document, "results", task))
    # Older samples do not name their filter.
    means = [mean for key, mean in figures.items() if key.startswith(f"{metric},")]
    mean = figures.get(f"{metric},{first.get('filter')}", means[0] if len(means) == 1 else None)
    return {"mean": mean, "runs": dig(origin.document, "n-samples", task, "effective") if "filter" in first else None}


def _values(value: Any) -> list[Any]:
    """Lists are saved as objects with numbered keys since 0.4.3."""
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]


def _likelihoods(answers: list[Any]) -> list[float]:
    """The log-likelihoods, if each answer is one of them with a flag."""
    try:
        pairs = [answer for answer in answers if isinstance(answer, list)]
        return [float(likelihood) for likelihood, flag in pairs if str(flag) in ("True", "False")]
    except (ValueError, TypeError, OverflowError):
        return []


def _lm_eval_metrics(samples: list[Entry]) -> list[str]:
    named = samples[0].get("metrics")
    added = ("scenario", "input", "output", "expected", "trace", "model", "higher_is_better")
    others = [name for name in samples[0] if name not in added and not _LM_EVAL_BOOKKEEPING.fullmatch(name)]
    return [as_text(name) for name in named] if isinstance(named, list) else others


LM_EVAL = Format(
    "lm-eval",
    has("doc_id filtered_resps", "results configs n-shot"),
    summary=_lm_eval_results,
    expand=_lm_eval_sample,
    scores=_lm_eval_metrics,
    headline=".*",
    scored_by="filter",
    stated=_lm_eval_figure,
    is_lower_better=lambda sample, metric: dig(sample, "higher_is_better", metric) is False,
)


def _evals_summary(log: Path) -> Entry:
    events = list(entries(json_records(log)))
    summary: Entry = {key: event[key] for event in events for key in ("spec", "final_report") if key in event}
    matches = [as_text(event.get("sample_id")) for event in events if event.get("type") == "match"]
    # Its accuracy is the share of the checks, which is not that of the samples if one has several.
    return summary if len(matches) == len(set(matches)) else {"spec": summary.get("spec")}


def _evals_samples(events: Records) -> Records:
    """Samples run in threads, so their events are interleaved."""
    samples: dict[str, Record] = {}
    for event in events:
        if isinstance(event, Unreadable):
            yield event
        elif (name := dig(event.value, "sample_id")) is not None:
            key = as_text([event.value.get("run_id"), name])
            sample = samples.setdefault(key, Record(event.where, {"sample_id": name}))
            sample.value.setdefault(f"{event.value.get('type')} events", []).append(mapping(event.value.get("data")))
    yield from samples.values()


def _evals_sample(sample: Entry, origin: Origin) -> Iterator[Entry]:
    samplings, matches, metrics, errors = (
        sample.get(f"{kind} events", []) for kind in ("sampling", "match", "metrics", "error")
    )
    asked, *later = samplings or [{}]
    match: Entry = next((match for match in matches if not match.get("correct")), matches[0] if matches else {})
    graded = {name: value for event in metrics for name, value in event.items() if value is not None}
    if matches or not graded:
        graded["correct"] = match.get("correct")
    reasons = [f"{error.get('type')}: {error.get('message')}" for error in errors]
    if graded.get("choice") == "__invalid__":  # It gives the lowest score where it cannot read its grader's reply.
        graded["score"] = None
    if "choice" in graded:  # A model graded the answer, and the last sampling is its reasoning.
        reasons += [as_text(_only(later[-1].get("sampled"))) if later else f"The grader chose {graded['choice']}."]
    yield {
        "scenario": sample["sample_id"],
        **graded,
        "model": ", ".join(map(as_text, _values(dig(origin.document, "spec", "completion_fns")))),
        "input": asked.get("prompt"),
        "output": _only(match.get("sampled") or asked.get("sampled")),
        "expected": match.get("expected"),
        "feedback": "\n".join(reasons),
    }


def _evals_scores(samples: list[Entry]) -> list[str]:
    """A sample with no verdict has an empty `correct`, whatever the others have."""
    return sorted(["correct", "score", "accuracy"], key=lambda name: all(each.get(name) is None for each in samples))


def _only(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


OPENAI_EVALS = Format(
    "openai-evals",
    has("event_id sample_id type data", "spec.eval_name"),
    summary=_evals_summary,
    merge=_evals_samples,
    expand=_evals_sample,
    scores=_evals_scores,
    stated=lambda first, score, origin: {
        "mean": dig(origin.document, "final_report", "accuracy" if score == "correct" else score)
    },
)
