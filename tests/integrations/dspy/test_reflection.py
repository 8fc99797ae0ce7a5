"""Branches, async code, and reflections that overflow or are cut off, on a scripted server."""

import subprocess
import sys

import dspy
import pytest
from help_desk import QUEUES, Router, is_reflection, learnt, metric, model, optimize, story
from scripted_server import Reply


def test_only_the_branch_that_failed_is_patched_even_if_all_have_one_signature(server):
    class Branches(dspy.Module):
        def __init__(self):
            self.desks = {topic: Router().route for topic in ["unused", "greeting", *QUEUES]}

        def forward(self, ticket):
            return self.desks[ticket.split()[-1]](ticket=ticket)

    def propose(candidate, reflective_dataset, components_to_update):
        [name] = components_to_update
        aimed.append(topic := name.split("'")[1])
        return {name: f"{candidate[name]}\n{topic} => {QUEUES.get(topic)}"}

    aimed = []
    optimize(server.url, Branches(), instruction_proposer=propose, max_metric_calls=300)
    assert set(aimed) == set(QUEUES)


def test_an_async_metric_and_an_async_program_are_awaited(server):
    class Later(dspy.Module):
        def __init__(self):
            self.route = Router().route

        async def aforward(self, ticket):
            return await self.route.acall(ticket=ticket)

    async def judged(gold, pred, trace=None, pred_name=None, pred_trace=None):
        return metric(gold, pred)

    program = optimize(server.url, Later(), metric=judged, max_metric_calls=80)
    assert learnt(program) and story(program) == story(optimize(server.url, max_metric_calls=80))


@pytest.mark.parametrize("text", ['{"new_instruction": "refund => billing, and', "<think>Let me"])
@pytest.mark.parametrize("reason", ["length", "insufficient_system_resource"])
def test_a_cut_off_reflection_is_no_patch(server, caplog, text, reason):
    server.script = lambda request: Reply(text, finish_reason=reason) if is_reflection(request) else model(request)
    assert len(optimize(server.url, max_metric_calls=60).detailed_results.candidates) == 1
    assert "reply was cut off" in caplog.text


def test_a_saved_program_loads_with_its_results_where_curricle_is_missing(server, tmp_path):
    program = optimize(server.url, dspy.Predict("ticket -> queue"), max_metric_calls=60)
    program.save(tmp_path, save_program=True)
    script = (
        "import sys; sys.modules['curricle'] = None; import dspy;"
        "print(dspy.load(sys.argv[1], allow_pickle=True).detailed_results.best_idx)"
    )
    said = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True).stdout
    assert int(said) == program.detailed_results.best_idx > 0


def test_a_batch_that_overflows_the_reflection_model_is_cut_down(server):
    def script(request):
        if is_reflection(request) and request["messages"][-1]["content"].count("Ticket ") > 1:
            return Reply("This model's maximum context length is 4096 tokens. (context_length_exceeded)", status=400)
        return model(request)

    server.script = script
    assert learnt(optimize(server.url, max_metric_calls=100))
