"""Harbor calls a reward valid after any error that it does not know."""

import json

import pytest

from curricle.core.outages import Fault, classify_text
from curricle.terminal_bench._rollout import RunTask, TerminalBenchOptions


def read(folder, name, message="", reward=0, failures=(), spent=None):
    result = {"task_name": "task", "trial_name": "trial", "reward_valid": True, "agent_result": spent}
    result["verifier_result"] = {"rewards": {"reward": reward}}
    result["exception_info"] = {"exception_type": name, "exception_message": message}
    (folder / "result.json").write_text(json.dumps(result))
    options = TerminalBenchOptions(model="m", train="a", validation="b", failures=list(failures))
    return RunTask(options, {}, folder)._read(folder / "result.json")


@pytest.mark.parametrize(
    ("name", "score", "doubted"),
    [
        ("BadGatewayError", None, False),
        ("Timeout", None, False),
        ("AgentTimeoutError", 0, False),
        ("UnheardOfError", 0, True),
    ],
)
def test_a_valid_reward_stands_only_if_the_error_was_the_agents(tmp_path, name, score, doubted):
    rollout = read(tmp_path, name)
    assert (rollout.score, getattr(rollout, "crashed", False)) == (score, doubted)


def test_an_empty_balance_is_named(tmp_path):
    rollout = read(tmp_path, "BadRequestError", "Your credit balance is too low.")
    assert rollout.score is None and classify_text(rollout.feedback) is Fault.ACCOUNT


def test_a_solved_task_and_the_users_word_stand(tmp_path):
    assert read(tmp_path, "BadGatewayError", reward=1).score == 1
    assert read(tmp_path, "BadGatewayError", failures=["BadGatewayError"]).score == 0


def test_a_rollout_has_the_tokens_and_price_that_harbor_counted(tmp_path):
    spent = {"n_input_tokens": 30, "n_cache_tokens": None, "n_output_tokens": 4, "cost_usd": 0.5}
    rollout = read(tmp_path, "", spent=spent)
    assert rollout.usd == 0.5
    assert rollout.output == {"usage": {"input_tokens": 30, "cached_tokens": 0, "output_tokens": 4}}
