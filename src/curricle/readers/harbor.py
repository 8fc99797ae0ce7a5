"""Harbor's trial folders, with their ATIF trajectories. A job's own result holds only totals."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.core.outages import classify_named
from curricle.core.records import Trial, digest
from curricle.readers.fields import blame, dig, listing, mapping, objects
from curricle.readers.figures import check_figures
from curricle.readers.formats import Format, Result
from curricle.readers.messages import Message, content_text, conversation, first_request, tool_call
from curricle.readers.records import read_json
from curricle.readers.runner_reports import ctrf_failures, pytest_failures
from curricle.readers.text import mentions
from curricle.readers.values import as_text, parse_id, parse_score

log = logging.getLogger(__name__)

JOB_FILES = ("result.json", "config.json", "lock.json")

# These errors are the agent's own, so the reward counts. Newer results say so in `reward_valid`.
_GRADED_EXCEPTIONS = ("AgentTimeoutError", "NonZeroAgentExitCodeError")
_TASK_IN_PROMPT = re.compile(r"Task Description:\s*(.*?)(?:\nCurrent terminal state:|\Z)", re.DOTALL)
_VERIFIER_BYTES = 200_000
_FEEDBACK_CHARACTERS = 2000

RESULTS = Format(
    "harbor",
    lambda entry: {"task_name", "trial_name", "verifier_result"} <= entry.keys(),
    lambda record, origin: [_trial(record.value, origin.score)],
)


def is_trial_folder(folder: Path) -> bool:
    """True as well of a trial that never finished."""
    return mentions(folder / "config.json", '"trial_name"') or (
        mentions(folder / "result.json", '"trial_name"') and not is_job_folder(folder)
    )


def is_job_folder(folder: Path) -> bool:
    return mentions(folder / "result.json", '"n_total_trials"') or mentions(folder / "config.json", '"job_name"')


def check_job(folder: Path, reward: str | None) -> None:
    """A job states a mean for each agent, model and dataset, unless there are several rewards or it is running."""
    job = mapping(read_json(path)) if (path := folder / "result.json").is_file() else {}
    if not (evals := mapping(dig(job, "stats", "evals"))) or not job.get("finished_at", True):
        return
    trials: dict[str, list[Trial]] = defaultdict(list)
    for file in folder.glob("*/result.json"):
        try:
            result = read_json(file)
            group = "__".join([*_agent(result), as_text(dig(result, "source")) or "adhoc"])
            trials[group if len(evals) > 1 else next(iter(evals))].append(_trial(result, reward))
        except ValueError:
            return  # Reading the trial will name what is wrong with it.
    for group, stated in evals.items():
        mean = next((metric["mean"] for metric in objects(dig(stated, "metrics")) if "mean" in metric), None)
        check_figures(f"{path}, for {group},", trials[group], dig(stated, "n_trials"), mean=mean)


def _agent(result: Any) -> list[str]:
    names = dig(result, "agent_info", "name"), dig(result, "agent_info", "model_info", "name")
    return [as_text(name) for name in names if name]


def read_harbor_trial(folder: Path, reward: str | None = None) -> Trial:
    """`reward` names the reward to use, if the verifier wrote several. Raises InputError."""
    path = folder / "result.json"
    if not path.exists():
        raise InputError(f"{folder} has no result.json: the trial did not finish. Resume the job.")
    result = read_json(path)
    with blame(path):
        return _trial(result, reward, folder)


def _trial(result: Any, reward: str | None, folder: Path | None = None) -> Trial:
    """A trial's result, with the trajectory and the verifier's output if its folder is known. Raises ValueError."""
    scenario = parse_id(dig(result, "task_name"))
    if not scenario:
        raise ValueError("it has no task_name, so it is not a Harbor trial's result")
    # A trial of several steps keeps each error with its step.
    errors = objects([part.get("exception_info") for part in [result, *objects(result.get("step_results"))]])
    raised = [(as_text(error.get("exception_type")), as_text(error.get("exception_message"))) for error in errors]
    valid = result.get("reward_valid")
    if valid is None:
        valid = all(map(_leaves_reward_valid, errors))
    rewards = mapping(dig(result, "verifier_result", "rewards"))
    reward = reward or (next(iter(rewards)) if len(rewards) == 1 else "reward")
    if valid and rewards and reward not in rewards:
        raise ValueError(f"the rewards are {listing(rewards)}. Choose one with --column score=NAME")
    score = parse_score(rewards.get(reward)) if valid else None
    # Harbor keeps the reward after an error that it does not recognise, even a provider's 502, which is an outage.
    if score != 1 and any(
        name not in _GRADED_EXCEPTIONS and classify_named(name, said).has_no_score for name, said in raised
    ):
        score = None
    reasons = [f"{name}: {said}" for name, said in raised]
    if folder and score is not None and score < 1:
        reasons += map(_verifier_output, [folder, *sorted(folder.glob("steps/*"))])
    messages = _trajectory(folder) if folder else []
    request = first_request(messages)
    return Result(
        id=parse_id(result.get("trial_name")) or digest(result),
        scenario=scenario,
        score=score,
        input=(found[1] if (found := _TASK_IN_PROMPT.search(request)) else request).strip(),
        feedback="\n".join(filter(None, reasons)),
        trace=messages or None,
        model="/".join(_agent(result)),
        variant=as_text(result.get("source")),
        measure=reward,
    )


def _leaves_reward_valid(error: dict[str, Any]) -> bool:
    policy = dig(error, "policy", "has_valid_reward")
    return error.get("exception_type") in _GRADED_EXCEPTIONS if policy is None else bool(policy)


def _verifier_output(folder: Path) -> str:
    """Each failed test with its error, or else the end of the output: its start is mostly installation."""
    failures: list[str] = []
    with suppress(InputError):  # Not every verifier writes one.
        failures = ctrf_failures(read_json(folder / "verifier" / "ctrf.json"))
    path, text = folder / "verifier" / "test-stdout.txt", ""
    if not failures and path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _VERIFIER_BYTES))
            text = file.read(_VERIFIER_BYTES).decode(errors="replace").replace("\r\n", "\n")
    return "\n".join(failures or pytest_failures(text))[:_FEEDBACK_CHARACTERS] or text.strip()[-_FEEDBACK_CHARACTERS:]


def _trajectory(folder: Path) -> list[Message]:
    usual = folder / "agent" / "trajectory.json"
    path = usual if usual.is_file() else min(folder.rglob("trajectory.json"), default=None)
    if path is None:
        return []
    try:
        steps = objects(dig(read_json(path), "steps"))
    except InputError as error:
        log.warning("%s The trial is kept without its trajectory.", error)
        return []
    return conversation([message for step in steps for message in _step_messages(step)])


def _step_messages(step: dict[str, Any]) -> list[Message]:
    calls = [
        tool_call(call.get("function_name"), call.get("arguments"), call.get("tool_call_id"))
        for call in objects(step.get("tool_calls"))
    ]
    messages = [{"role": step.get("source"), "content": _squeeze(step.get("message")), "tool_calls": calls}]
    for result in objects(dig(step, "observation", "results")):
        content = _squeeze(result.get("content"))
        messages.append({"role": "tool", "content": content, "tool_call_id": result.get("source_call_id")})
    return messages


def _squeeze(content: Any) -> str:
    """A captured terminal is mostly empty lines."""
    return re.sub(r"\n{3,}", "\n\n", content_text(content)).strip()
