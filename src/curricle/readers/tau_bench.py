"""tau-bench's and tau2-bench's results. They give no reason for a failure, so one is written from their checks."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from curricle.core.records import digest
from curricle.readers.fields import dig, mapping, objects
from curricle.readers.formats import Entry, Format, NoRollouts, Origin, has
from curricle.readers.messages import Message, conversation
from curricle.readers.reasons import is_agents_fault
from curricle.readers.records import parse_cell, read_json
from curricle.readers.values import as_text, parse_id, parse_score

Call = tuple[str, dict[str, Any]]

# The reward compares the database, which these tools leave alone.
_READ_ONLY = ("get_", "list_", "find_", "search_", "calculate", "think", "respond")
_TAU2_OUTAGES = ("infrastructure_error", "unexpected_error", "user_error")
_TAU2_ENDS = ("", "user_stop", "agent_stop")


def _tau_run(record: Entry, origin: Origin) -> Iterator[Entry]:
    info, messages = mapping(record.get("info")), conversation(record.get("traj"))
    if not (scenario := parse_id(record.get("task_id"))):
        raise ValueError("it has no task_id")
    # A run that raised is saved with a reward of 0 and the error.
    error = as_text(info.get("error"))
    is_outage = error and not is_agents_fault(as_text(info.get("traceback")) or error)
    score = None if is_outage else parse_score(record.get("reward"))
    yield record | {
        "id": f"{scenario}-{digest([record.get('trial'), score, error, messages], 10)}",
        "scenario": scenario,
        "reward": score,
        "model": origin.file.stem.rpartition("_range_")[0],  # Only the file's name tells the agent and its model.
        "input": dig(info, "task", "instruction"),
        "feedback": error or ("" if score in (None, 1) else "\n".join(_faults(info, messages))),
    }


TAU = Format("tau-bench", has("task_id reward traj info"), expand=_tau_run, scores=lambda runs: ["reward"])


def _simulation(simulation: Entry, origin: Origin) -> Iterator[Entry]:
    if "task_id" not in simulation:
        raise NoRollouts("it holds no simulations. If they are in a folder beside it, give the folder that holds both")
    # Each domain numbers its tasks from 0.
    domain = as_text(dig(origin.document, "info", "environment_info", "domain_name"))
    reward = dig(simulation, "reward_info", "reward")
    yield {
        **simulation,
        "scenario": "/".join(filter(None, [domain, parse_id(simulation["task_id"])])),
        "reward": reward,
        "model": dig(origin.document, "info", "agent_info", "llm"),
        "feedback": "" if reward == 1 else "\n".join(_tau2_faults(simulation)),
    }


def _results_beside(simulation: Path) -> Any:
    results = simulation.resolve().parent.with_name("results.json") if simulation.parent.name == "simulations" else None
    return read_json(results) if results and results.is_file() else None


def _tau2_faults(simulation: Entry) -> list[str]:
    checks, end = mapping(simulation.get("reward_info")), as_text(simulation.get("termination_reason"))
    if end not in _TAU2_ENDS:
        return [f"The conversation was cut off: {end}. {as_text(dig(simulation, 'info', 'error'))}".strip()]
    # Every check is recorded, but only those of the task's reward basis count.
    basis = as_text(checks.get("reward_basis")) or "DB ACTION COMMUNICATE NL_ASSERTION ENV_ASSERTION"
    faults = []
    wrong_state = "DB" in basis and dig(checks, "db_check", "db_match") is False
    unmet = [
        check for check in objects(checks.get("env_assertions")) if "ENV_ASSERTION" in basis and not check.get("met")
    ]
    if wrong_state or unmet or "ACTION" in basis:
        faults += _tau2_calls(simulation, objects(checks.get("action_checks")))
    faults += [f"A check of the environment failed: {dig(check, 'env_assertion', 'func_name')}." for check in unmet]
    if wrong_state and not faults:
        faults.append("The database did not end in the expected state.")
    for part, key, text, fault in (
        ("COMMUNICATE", "communicate_checks", "info", "The agent never told the user a required answer"),
        ("NL_ASSERTION", "nl_assertions", "nl_assertion", "A requirement was not met"),
    ):
        failed = [check for check in objects(checks.get(key)) if part in basis and not check.get("met")]
        for check in failed:
            why = as_text(check.get("justification")) if part == "NL_ASSERTION" else ""
            faults.append(f"{fault}: {as_text(check.get(text)).rstrip('.')}. {why}".strip())
    return faults


def _tau2_calls(simulation: Entry, checks: list[Entry]) -> list[str]:
    """In some domains the user has tools too. Their calls are compared only where the task expects them."""
    messages = objects(simulation.get("messages"))
    refused = [message.get("id") for message in messages if message.get("error")]
    actions = [mapping(check.get("action")) for check in checks if check.get("tool_type") != "read"]
    names = [action.get("name") for action in actions]
    made = [
        (as_text(call.get("name")), mapping(call.get("arguments")))
        for message in messages
        for call in objects(message.get("tool_calls"))
        if call.get("id") not in refused and (message.get("role") == "assistant" or call.get("name") in names)
    ]
    expected = [(as_text(action.get("name")), mapping(action.get("arguments"))) for action in actions]
    return _differences(expected, made)


TAU2 = Format(
    "tau2-bench",
    has("task_id termination_reason reward_info", "info.environment_info tasks"),
    lists=["simulations"],
    summary=_results_beside,
    expand=_simulation,
    scores=lambda simulations: ["reward"],
    is_outage=lambda simulation: simulation.get("termination_reason") in _TAU2_OUTAGES,
)


def _faults(info: dict[str, Any], messages: list[Message]) -> list[str]:
    if "reward_info" in info and info["reward_info"] is None:
        return ["The conversation reached the step limit before it ended."]
    outputs = mapping(dig(info, "reward_info", "info", "outputs"))
    faults = [f"The agent never told the user a required answer: {text}." for text, said in outputs.items() if not said]
    actions = dig(info, "task", "actions")
    if actions is not None:
        expected = [(as_text(action.get("name")), mapping(action.get("kwargs"))) for action in objects(actions)]
        faults += _differences(expected, _successful_calls(messages))
    return faults


def _successful_calls(messages: list[Message]) -> list[Call]:
    return [
        (call["function"]["name"], mapping(parse_cell(call["function"]["arguments"].lstrip())))
        for message, reply in zip(messages, [*messages[1:], {"content": ""}], strict=False)
        if not reply["content"].startswith("Error")
        for call in message.get("tool_calls", [])
    ]


def _differences(expected: list[Call], made: list[Call]) -> list[str]:
    expected, extra = ([call for call in calls if not call[0].startswith(_READ_ONLY)] for calls in (expected, made))
    missing = []
    for call in expected:
        if call in extra:
            extra.remove(call)
        else:
            missing.append(call)
    faults = []
    for name, wanted in missing:
        attempts = [arguments for other, arguments in extra if other == name]
        if not attempts:
            faults.append(f"A required call was never made: {name}.")
            continue
        mistakes = [[key for key in wanted | got if wanted.get(key) != got.get(key)] for got in attempts]
        wrong = min(mistakes, key=len)
        extra.remove((name, attempts[mistakes.index(wrong)]))
        if name != "transfer_to_human_agents":  # Its summary is free text.
            faults.append(f"Wrong arguments in {name}: {', '.join(wrong)}.")
    return faults + [f"A call was made that should not have been: {name}." for name, _ in extra]
