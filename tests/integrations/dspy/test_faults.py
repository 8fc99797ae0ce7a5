"""Outages, crashes and interrupted runs."""

import json
import subprocess
import sys
import threading
from itertools import count

import dspy
import help_desk
import pytest
from help_desk import (
    QUEUES,
    VALIDATION,
    Router,
    field,
    is_reflection,
    learnt,
    lm,
    metric,
    model,
    optimize,
    rules,
    slow_learner,
    story,
)
from projects import query
from scripted_server import Reply, ScriptedServer

from curricle import CurricleError, Paused


def failing(reply, when):
    numbers = count()
    return lambda request: reply if when(next(numbers), request) else model(request)


def assert_no_false_zeros(folder):
    """The model always routes a greeting rightly, and other tickets only ever fail with a complaint."""
    zeros = {feedback for (feedback,) in query(folder, "SELECT feedback FROM rollouts WHERE score = 0")}
    assert zeros <= set(help_desk.COMPLAINTS.values())
    assert query(folder, "SELECT 1 FROM rollouts WHERE score IS NULL")


@pytest.mark.parametrize("reply", [Reply(hang_up=True), Reply(status=429), Reply(status=503)])
def test_an_outage_is_retried_within_the_budget_and_never_scored(server, tmp_path, reply):
    server.script = failing(reply, lambda number, _: number % 9 == 4)
    program = optimize(server.url, log_dir=tmp_path)
    assert learnt(program) == list(QUEUES)
    assert_no_false_zeros(tmp_path)
    assert sum(not is_reflection(request) for request in server.requests) == program.detailed_results.total_metric_calls
    assert program.detailed_results.total_metric_calls <= 200


def test_a_refused_key_pauses_the_run_at_once_and_leaves_nothing_behind(server, tmp_path):
    server.script = lambda request: Reply(status=401)
    with pytest.raises(Paused, match="key"):
        optimize(server.url, log_dir=tmp_path)
    assert len(server.requests) <= 5 and not query(tmp_path, "SELECT 1 FROM rollouts")


def test_a_refused_connection_pauses_the_run_and_the_same_call_carries_on(server, tmp_path):
    with ScriptedServer() as closed:
        pass
    with pytest.raises(Paused, match="outages"):
        optimize(closed.url, log_dir=tmp_path)
    assert not query(tmp_path, "SELECT 1 FROM rollouts WHERE score IS NOT NULL")
    assert learnt(optimize(server.url, log_dir=tmp_path)) == list(QUEUES)


def test_an_outage_that_the_program_swallows_is_still_an_outage(server, tmp_path):
    class Careful(Router):
        def forward(self, ticket):
            try:
                return self.route(ticket=ticket)
            except Exception:
                return dspy.Prediction(queue="unknown")

    server.script = failing(Reply(status=503), lambda number, request: number % 9 == 4 and not is_reflection(request))
    optimize(server.url, Careful(), log_dir=tmp_path)
    assert_no_false_zeros(tmp_path)
    assert not query(tmp_path, "SELECT 1 FROM rollouts WHERE output LIKE '%unknown%'")


def test_an_outage_that_the_program_recovers_from_is_none(server, tmp_path):
    class Retrying(Router):
        def forward(self, ticket):
            try:
                return self.route(ticket=ticket)
            except Exception:
                return self.route(ticket=ticket)

    server.script = failing(Reply(status=503), lambda number, request: number % 9 == 4 and not is_reflection(request))
    optimize(server.url, Retrying(), log_dir=tmp_path, num_threads=1)
    assert not query(tmp_path, "SELECT 1 FROM rollouts WHERE score IS NULL")


@pytest.mark.parametrize("place", ["metric", "tool"])
def test_a_connection_error_outside_the_model_is_an_outage(server, tmp_path, place):
    numbers = count()

    def look_up():
        if next(numbers) % 9 == 4:
            raise ConnectionResetError("the service went away")

    def judged(gold, pred, trace=None, pred_name=None, pred_trace=None):
        if place == "metric":
            look_up()
        return metric(gold, pred)

    class WithTool(Router):
        def forward(self, ticket):
            try:
                dspy.Tool(look_up)() if place == "tool" else None
            except ConnectionError:
                return dspy.Prediction(queue="unknown")
            return self.route(ticket=ticket)

    assert learnt(optimize(server.url, WithTool(), metric=judged, log_dir=tmp_path)) == list(QUEUES)
    assert_no_false_zeros(tmp_path)
    assert not query(tmp_path, "SELECT 1 FROM rollouts WHERE output LIKE '%unknown%'")


def test_a_crash_is_a_failure_of_its_own_example_and_reflection_sees_it(server, tmp_path):
    class Strict(Router):
        def forward(self, ticket):
            answer = self.route(ticket=ticket)
            if "parcel" in ticket and answer.queue == "general":
                raise LookupError("no van serves that queue")
            return answer

    assert learnt(optimize(server.url, Strict(), log_dir=tmp_path)) == list(QUEUES)
    crashed = query(tmp_path, "SELECT item, score FROM rollouts WHERE feedback LIKE '%no van%'")
    assert {(int(item.split("-")[1]) % 5, score) for item, score in crashed} == {(2, 0)}
    shown = [field(request, "examples_with_feedback") for request in filter(is_reflection, server.requests)]
    records = [record for examples in shown for record in json.loads(examples)]
    assert {record["Inputs"]["ticket"].split()[-1] for record in records if "no van" in record["Feedback"]} == {
        "parcel"
    }
    for record in records:
        if record["Feedback"] in help_desk.COMPLAINTS.values():
            assert record["Inputs"]["ticket"].split()[-1] in record["Feedback"]


@pytest.mark.parametrize(("described", "words"), [(False, "could not be parsed"), (True, "Follow this structure")])
def test_a_reply_that_cannot_be_parsed_is_a_failure_to_learn_from(server, described, words):
    def garbled(_, request):
        return not is_reflection(request) and not rules(request["messages"][0]["content"])

    server.script = failing("Beats me.", garbled)
    assert learnt(optimize(server.url, add_format_failure_as_feedback=described))
    assert words in field(next(filter(is_reflection, server.requests)), "examples_with_feedback")


def test_an_overlong_prompt_is_the_candidates_fault(server, tmp_path):
    body = json.dumps({"error": {"message": "maximum context length exceeded", "code": "context_length_exceeded"}})
    too_long = Reply(status=400, body=body)
    server.script = failing(too_long, lambda _, r: not is_reflection(r) and len(rules(r["messages"][0]["content"])) > 2)
    assert len(learnt(optimize(server.url, log_dir=tmp_path))) <= 2
    assert set(query(tmp_path, "SELECT score FROM rollouts WHERE feedback LIKE '%ContextWindow%'")) == {(0,)}


def test_a_broken_metric_stops_the_run_and_leaves_no_zeros(server, tmp_path):
    with pytest.raises(CurricleError, match=r"crashed on all.*no attribute 'answer'"):
        optimize(server.url, metric=lambda gold, pred, *_: gold.answer == pred.answer, log_dir=tmp_path)
    assert len(server.requests) <= 16
    assert not query(tmp_path, "SELECT 1 FROM rollouts")
    assert learnt(optimize(server.url, log_dir=tmp_path)) == list(QUEUES)


def test_a_model_that_does_not_exist_stops_the_run(server, tmp_path):
    server.script = [Reply(status=404, body=json.dumps({"error": {"message": "No model", "code": "model_not_found"}}))]
    with pytest.raises(CurricleError, match="model cannot be used"):
        optimize(server.url, log_dir=tmp_path)
    assert not query(tmp_path, "SELECT 1 FROM rollouts")


def test_a_score_that_is_not_a_number_is_refused(server):
    with pytest.raises(CurricleError, match="NaN"):
        optimize(server.url, metric=lambda *_: float("nan"))


@pytest.mark.parametrize(("status", "error"), [(503, Paused), (400, dspy.LMError)])
def test_a_failing_reflection_model_does_not_burn_the_budget(server, tmp_path, status, error):
    server.script = failing(Reply(status=status), lambda _, request: is_reflection(request))
    with pytest.raises(error):
        optimize(server.url, log_dir=tmp_path)
    assert len(server.requests) < 50
    server.script = model
    assert story(optimize(server.url, log_dir=tmp_path)) == story(optimize(server.url))


def test_a_finished_run_is_free_and_a_larger_budget_continues_it(server, tmp_path):
    calls = []

    def counted(gold, pred, trace=None, pred_name=None, pred_trace=None):
        calls.append(pred_name)
        return metric(gold, pred)

    options = {"metric": counted, "log_dir": tmp_path}
    first = story(optimize(server.url, max_metric_calls=70, **options))
    paid = len(server.requests), len(calls)
    assert story(optimize(server.url, max_metric_calls=70, **options)) == first
    assert (len(server.requests), len(calls)) == paid
    second = story(optimize(server.url, max_metric_calls=200, **options))
    assert second["candidates"][: len(first["candidates"])] == first["candidates"]
    assert first["total_metric_calls"] < second["total_metric_calls"] == len(calls) <= 200


def test_changed_examples_or_instructions_are_refused_on_resume(server, tmp_path):
    optimize(server.url, log_dir=tmp_path, max_metric_calls=70)
    with pytest.raises(CurricleError, match="validation tasks have changed"):
        optimize(server.url, log_dir=tmp_path, validation=VALIDATION[::-1])
    changed = Router()
    changed.route.signature = changed.route.signature.with_instructions("Guess.")
    with pytest.raises(CurricleError, match="'route' edited"):
        optimize(server.url, changed, log_dir=tmp_path)


def test_the_log_dir_of_plain_gepa_is_refused(server, tmp_path):
    with dspy.context(lm=lm(server.url)):
        theirs = dspy.GEPA(metric, max_metric_calls=25, reflection_lm=lm(server.url), log_dir=str(tmp_path))
        theirs.compile(Router(), trainset=help_desk.TRAIN, valset=VALIDATION)
    with pytest.raises(CurricleError, match="plain GEPA"):
        optimize(server.url, log_dir=tmp_path)


def test_killed_runs_end_as_an_unbroken_one_and_pay_only_for_what_was_in_flight(server, tmp_path):
    server.script = slow_learner
    unbroken = story(optimize(server.url))
    needed, asked = len(server.requests), [request for request in server.requests if is_reflection(request)]
    server.requests.clear()
    command = [sys.executable, help_desk.__file__, server.url, tmp_path]
    rollouts, mutex = count(), threading.Lock()

    def script(request):
        with mutex:
            # Once among the seed's rollouts, and once while a patch is being written from recorded traces.
            second_patch = is_reflection(request) and sum(map(is_reflection, server.requests)) == 2
            if next(rollouts) == 6 or second_patch:
                process.kill()
                process.wait()
        return slow_learner(request)

    server.script = script
    for _ in range(2):
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        assert process.wait(120) == -9
    resumed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(resumed.stdout.splitlines()[-1]) == unbroken
    assert len(server.requests) <= needed + 4 + 1
    assert list(filter(is_reflection, server.requests)) == [*asked[:2], *asked[1:]]
