"""A DSPy program, and a scripted model that knows a topic only once the instructions name its queue.

As a script it optimizes the program against the server at argv[1], with the log_dir argv[2].
"""

import json
import re
import sys

import dspy

import curricle

QUEUES = {"refund": "billing", "password": "accounts", "parcel": "shipping", "crash": "engineering"}
COMPLAINTS = {
    "refund": "Money matters such as a refund belong to billing.",
    "password": "Sign-in trouble with a password is for accounts.",
    "parcel": "A lost or late parcel should reach shipping.",
    "crash": "Software defects like a crash need engineering.",
}
KEY = "key-of-the-help-desk"


def tickets(start, count):
    topics = [*QUEUES, "greeting"]
    return [
        dspy.Example(
            ticket=f"Ticket {n} about a {topics[n % 5]}", queue=QUEUES.get(topics[n % 5], "general")
        ).with_inputs("ticket")
        for n in range(start, start + count)
    ]


TRAIN, VALIDATION = tickets(0, 20), tickets(100, 20)


class Router(dspy.Module):
    def __init__(self):
        self.route = dspy.Predict(dspy.Signature("ticket -> queue", "Route the ticket."))

    def forward(self, ticket):
        return self.route(ticket=ticket)


def metric(gold, pred, trace=None, pred_name=None, pred_trace=None):
    right = pred.queue == gold.queue
    return dspy.Prediction(score=float(right), feedback="Right." if right else COMPLAINTS[gold.ticket.split()[-1]])


def is_reflection(request):
    return "new_instruction" in request["messages"][0]["content"]


def field(request, name):
    """An input, as the default adapter tags it or as the JSON adapter heads it."""
    pattern = rf"(?:<{name}>|\[\[ ## {name} ## \]\])\n(.*?)\n(?:</{name}>|\n\[\[|\nRespond)"
    return re.search(pattern, request["messages"][-1]["content"], re.S)[1]


def answer(**fields):
    return "\n".join(f"<{name}>\n{value}\n</{name}>" for name, value in fields.items())


def rules(text):
    return [topic for topic, queue in QUEUES.items() if f"{topic} => {queue}" in text]


def model(request, rules_per_patch=None):
    if is_reflection(request):
        current, shown = field(request, "current_instruction"), field(request, "examples_with_feedback")
        new = [topic for topic in QUEUES if f"about a {topic}" in shown and topic not in rules(current)]
        new = new[:rules_per_patch]
        return {"new_instruction": current + "".join(f"\n{topic} => {QUEUES[topic]}" for topic in new)}
    topic = field(request, "ticket").split()[-1]
    queue = QUEUES[topic] if topic in rules(request["messages"][0]["content"]) else "general"
    return answer(queue=queue)


def slow_learner(request):
    """For tests that need several patches, since one brief can show every topic."""
    return model(request, rules_per_patch=1)


def lm(url, name="scripted", **options):
    options = {"cache": False, "num_retries": 0, "model_type": "chat", **options}
    return dspy.LM(f"openai/{name}", api_base=url, api_key=KEY, **options)


def optimize(
    url, program=None, *, metric=metric, task_lm=None, train=TRAIN, validation=VALIDATION, settings=None, **options
):
    options = {"max_metric_calls": 200, "num_threads": 4, "track_stats": True, "reflection_lm": lm(url), **options}
    settings = curricle.Settings(**{"embedder": "text", "outage_wait": 0, **(settings or {})})
    with dspy.context(lm=task_lm or lm(url)):
        optimizer = curricle.dspy.GEPA(metric, settings=settings, **options)
        return optimizer.compile(program or Router(), trainset=train, valset=validation)


def learnt(program):
    return rules(program.predictors()[0].signature.instructions)


def story(program):
    results = program.detailed_results
    return {name: results.to_dict()[name] for name in ("candidates", "parents", "best_idx", "total_metric_calls")}


if __name__ == "__main__":
    print(json.dumps(story(optimize(sys.argv[1], log_dir=sys.argv[2]))))
