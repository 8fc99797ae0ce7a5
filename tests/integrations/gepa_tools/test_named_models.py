"""Models that GEPA calls by name, through LiteLLM, on a scripted server."""

import pytest
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter
from gepa.lm import LM
from scripted_server import Reply

from curricle import Settings
from curricle.core.items import as_items
from curricle.gepa._reflection import ReflectionModel, UnusableReply
from curricle.gepa._rollouts import AdapterRunner


def named(server):
    return LM("openai/gpt-4.1-mini", api_base=server.url, api_key="scripted", num_retries=0, max_retries=0)


@pytest.mark.parametrize("reason", ["length", "error", "insufficient_system_resource", "model_length"])
def test_gepas_own_model_says_when_it_was_cut_off_and_is_still_billed(server, reason):
    server.script = [Reply("Mind the", finish_reason=reason), "Whole."]
    checked = ReflectionModel(paid := named(server))
    with pytest.raises(UnusableReply, match="cut off"):
        checked("Rewrite it.")
    assert paid.total_cost > 0 and checked("Rewrite it.") == "Whole."


def test_one_refused_request_loses_neither_the_batchs_other_replies_nor_their_price(server):
    server.script = lambda request: Reply(status=429) if request["messages"][-1]["content"] == "2" else "yes"
    adapter = DefaultAdapter("openai/gpt-4.1-mini")
    adapter._lm = paid = named(server)
    items = as_items([{"input": str(n), "answer": "yes", "additional_context": {}} for n in range(4)], "train")
    rollouts = AdapterRunner(adapter, Settings()).evaluate({"prompt": "Agree."}, items, traced=True)
    assert [rollout.score for rollout in rollouts] == [1, 1, None, 1] and len(server.requests) == 4
    assert [rollout.usd for rollout in rollouts] == pytest.approx([paid.total_cost / 3 * n for n in (1, 1, 0, 1)])
    assert paid.total_cost > 0
