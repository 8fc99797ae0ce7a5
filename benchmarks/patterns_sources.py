"""Simulated failures in the styles of many kinds of source. A model wrote the sentences.

Each generator takes a random source and returns a task, its feedback and the true cause. `HELD_OUT` were not run
until the grouping's constants had been chosen.
"""

import json
import random

from curricle.core.records import Trial

THINGS = [
    *("invoice", "parcel", "ticket", "playlist", "recipe", "sensor", "lease", "voucher", "shipment", "booking"),
    *("patient", "course", "loan", "route", "device", "album", "warehouse", "survey", "contract", "vehicle"),
]
VERBS = ["find", "update", "cancel", "create", "list", "rate", "move", "price", "check", "export"]
FIELDS = ["city", "amount", "owner", "start_date", "colour", "weight", "status", "language", "currency", "title"]
VALUES = ["Oslo", "teal", "Maria", "weekly", "Peru", "copper", "large", "Kenji", "draft", "north", "French", "maple"]


def _call(rng):
    thing, verb = rng.choice(THINGS), rng.choice(VERBS)
    arguments = {name: rng.choice([rng.choice(VALUES), rng.randint(1, 900)]) for name in rng.sample(FIELDS, 3)}
    return f"Please {verb} the {thing} for {rng.choice(VALUES)}.", f"{thing}.{verb}", arguments


def _pick(rng, causes):
    """Earlier causes are commoner."""
    return rng.choices(list(causes), [1 / (rank + 3) for rank in range(len(causes))])[0]


def call_checker(rng):
    """Templates that share most of their words, then the call and the reference."""
    task, tool, arguments = _call(rng)
    name, value = rng.choice(list(arguments.items()))
    causes = {
        "value": f"Bad value for parameter {name!r}: {value!r}. Allowed are {rng.sample(VALUES, 2)}.",
        "required": f"Required parameter is missing: {name!r}.",
        "count": "The number of function calls is wrong.",
        "type": f"Parameter {name} has the wrong type. Wanted {rng.choice(['array', 'float'])}, found str.",
        "name": f"Function {tool!r} does not appear in the output.",
        "syntax": f"Syntax error: the output could not be decoded. {rng.choice(['bad token', 'unclosed bracket'])}",
        "optional": f"Parameter {name!r} was left out and has no default.",
        "unknown": f"Unknown parameter: {name!r}.",
    }
    cause = _pick(rng, causes)
    made = ", ".join(f"{key}={each!r}" for key, each in arguments.items())
    return task, f"{causes[cause]}\nModel: [{tool}({made})]\nAnswer key: {json.dumps([{tool: arguments}])}", cause


def constraint_checker(rng):
    """One line, then the whole reply in prose and under no heading."""
    thing = rng.choice(THINGS)
    causes = {
        "long": f"The reply has {rng.randint(120, 400)} words, over the limit of 100.",
        "keyword": f"The keyword '{rng.choice(VALUES)}' must appear and does not.",
        "bullets": f"Wrong number of bullet points: {rng.randint(1, 9)}.",
        "case": "The reply must be all in lower case.",
        "comma": "Commas are not allowed.",
        "ending": f'The reply does not end with "{rng.choice(VALUES)} awaits".',
    }
    cause = _pick(rng, causes)
    openings = ["Every {} needs care from {}.", "A good {} starts in {}.", "Do not leave your {} with {}."]
    lines = [rng.choice(openings).format(thing, rng.choice(VALUES)) for _ in range(rng.randint(2, 9))]
    return f"Write a note for a newsletter, topic {rng.randrange(99)}.", "\n".join([causes[cause], "", *lines]), cause


def extraction(rng):
    """An output beside its expected value, with no message."""
    task, _, wanted = _call(rng)
    wanted["tags"] = rng.sample(VALUES, 3)
    got, key = dict(wanted), rng.choice(list(wanted)[:3])
    cause = _pick(rng, ["missing", "type", "length", "syntax", "extra", "chatty"])
    if cause == "missing":
        del got[key]
    got |= {"type": {key: [wanted[key]]}, "length": {"tags": wanted["tags"][:2]}, "extra": {"n": 1}}.get(cause, {})
    text = json.dumps(got, indent=rng.choice([None, 2]))
    text = {"syntax": text[:-9], "chatty": f"Here you are: {text}"}.get(cause, text)
    return task, f"Output: {text}\nExpected: {json.dumps(wanted)}", cause


def classifier(rng):
    labels = ["billing", "refund", "lost_card", "delivery", "login", "upgrade"]
    cause = _pick(rng, labels)
    other = rng.choice([label for label in labels if label != cause])
    forms = ["The expected label is {0}.", "Expected label is {0}.", "Predicted '{1}' but the correct label is '{0}'."]
    return _call(rng)[0], rng.choice(forms).format(cause, other), cause


def code_review(rng):
    """Short notes in varied words."""
    causes = {
        "bounds": ["off by one in the {0} loop", "loop over {0} stops one element early", "index runs past the end"],
        "empty": ["does not handle an empty {0} list", "crashes on empty input", "no check for an empty {0}"],
        "import": ["forgot to import {1}", "{1} is used but never imported", "missing import"],
        "return": ["prints the {0} instead of returning it", "no return statement", "function returns nothing"],
        "slow": ["quadratic, too slow on a large {0}", "inefficient nested loops", "times out on big inputs"],
        "sort": ["sorts {0} in the wrong direction", "should be in descending order", "result is not sorted"],
    }
    cause, thing = _pick(rng, causes), rng.choice(THINGS)
    note = rng.choice(causes[cause]).format(thing, rng.choice(["math", "re", "itertools"]))
    return f"Write a function that ranks each {thing}.", note + rng.choice(["", "", ".", ", see tests"]), cause


def terminal(rng):
    thing, number = rng.choice(THINGS), rng.randint(1, 99)
    causes = {
        "module": f"Traceback (most recent call last):\nModuleNotFoundError: No module named '{thing}'",
        "command": f"bash: {rng.choice(['jq', 'make', 'cargo', 'psql'])}: command not found",
        "rights": f"cp: cannot create regular file '/etc/{thing}.conf': Permission denied",
        "compile": f"{thing}.c:{number}:5: error: '{rng.choice(FIELDS)}' undeclared\nmake: *** [all] Error 1",
        "network": f"curl: (7) Failed to connect to localhost port 80{number}: Connection refused",
        "disk": f"tar: {thing}.bin: Cannot write: No space left on device",
    }
    usual = [
        f"root@box:/app# cat {thing}.py",
        f"Collecting {rng.choice(THINGS)}",
        "Reading package lists... Done",
        f"drwxr-xr-x 2 root root 4096 Jan {number} {thing}",
        f"Loaded {number} {thing} records",
        f"root@box:/app# ./run_{thing}.sh",
        "Building wheels for collected packages",
    ]
    cause = _pick(rng, causes)
    lines = [*rng.choices(usual, k=rng.randint(5, 30)), causes[cause], *rng.choices(usual, k=rng.randint(0, 6))]
    return f"Set up the {thing} service.", "\n".join(lines), cause


def judge_prose(rng):
    """A judge's paragraph: praise about the topic, the fault, and a score."""
    thing = rng.choice(THINGS)
    causes = {
        "invented": ["it cites a figure that is not in the source", "it makes up details the documents do not support"],
        "partial": ["it leaves the second question unanswered", "only part of the question is answered"],
        "refusal": ["it refuses a harmless request", "the assistant declines to help for no good reason"],
        "tone": ["its tone is rude and dismissive", "it talks down to the customer in a rude way"],
        "language": ["it is written in the wrong language", "it answers in English though the user wrote Spanish"],
    }
    cause = _pick(rng, causes)
    praise = rng.choice([f"The reply is about the {thing}.", f"It describes the {thing} clearly.", "It reads well."])
    fault = f"{rng.choice(['However,', 'But', 'Unfortunately'])} {rng.choice(causes[cause])}."
    return f"Tell me about my {thing}.", f"{praise} {fault} Score: {rng.randint(1, 4)}/10.", cause


def unit_tests(rng):
    thing, name = rng.choice(THINGS), rng.choice(FIELDS)
    causes = {
        "key": f"KeyError: '{name}'",
        "none": f"AttributeError: 'NoneType' object has no attribute '{name}'",
        "assert": f"AssertionError: assert {rng.randint(1, 50)} == {rng.randint(51, 99)}",
        "arguments": f"TypeError: {thing}() takes 2 positional arguments but 3 were given",
        "operand": "TypeError: unsupported operand type(s) for +: 'int' and 'str'",
        "recursion": "RecursionError: maximum recursion depth exceeded",
    }
    cause = _pick(rng, causes)
    test = f"test_{rng.choice(VERBS)}_{thing}"
    log = (
        f"===== test session starts =====\ncollected {rng.randint(3, 40)} items\n\n===== FAILURES =====\n"
        f"_____ {test} _____\n    def {test}():\n>       check({thing}.{name})\nE       {causes[cause]}\n"
        f"FAILED tests/test_{thing}.py::{test}\n===== 1 failed in 0.{rng.randint(1, 99)}s ====="
    )
    return f"Fix the {thing} module.", log, cause


def arithmetic(rng):
    wanted = rng.randint(1001, 99999) / 100 + 0.003
    answers = {
        "scale": f"{wanted * 100:.1f}",
        "rounded": f"{wanted:.0f}",
        "sentence": f"The total is {wanted:.3f} euros",
        "other": f"{wanted + rng.randint(2, 50):.3f}",
        "sign": f"{-wanted:.3f}",
        "blank": "",
    }
    cause = _pick(rng, answers)
    return _call(rng)[0], f"Prediction: {answers[cause]}\nGold: {wanted:.3f}", cause


def database_errors(rng):
    thing, name = rng.choice(THINGS), rng.choice(FIELDS)
    causes = {
        "column": f"no such column: {name}",
        "table": f"no such table: {thing}s",
        "ambiguous": f"ambiguous column name: {name}",
        "syntax": f'near "{rng.choice(["FROM", "GROUP", "TOP"])}": syntax error',
        "rows": f"the query returned {rng.randint(2, 90)} rows and the reference 1",
    }
    cause = _pick(rng, causes)
    query = f"SELECT {name}, count(*) FROM {thing}s\nWHERE {rng.choice(FIELDS)} = '{rng.choice(VALUES)}'\nGROUP BY 1"
    return f"How many are there for {rng.choice(VALUES)}?", f"Execution failed: {causes[cause]}\nSQL: {query}", cause


def service_replies(rng):
    """Feedback that is a JSON record."""
    thing = rng.choice(THINGS)
    causes = {
        "rate": (429, "Too many requests, slow down"),
        "auth": (401, "The token has expired"),
        "absent": (404, f"No {thing} with that id"),
        "schema": (422, f"Field {rng.choice(FIELDS)} is required"),
        "conflict": (409, f"The {thing} was changed by someone else"),
    }
    cause = _pick(rng, causes)
    status, text = causes[cause]
    record = {"url": f"/v2/{thing}/{rng.randrange(999)}", "status": status, "detail": text, "body": _call(rng)[2]}
    return f"Sync the {thing}.", json.dumps(record), cause


def browser_tests(rng):
    thing, button = rng.choice(THINGS), rng.choice(VERBS).title()
    causes = {
        "wait": f'TimeoutError: waiting for selector "#{thing}" exceeded {rng.randint(5, 30)}000ms',
        "covered": f"Error: the {button} button is covered by another element",
        "address": f"Error: the page is at https://shop.test/{thing} and should be at https://shop.test/done",
        "several": f"Error: the locator '{button}' matches {rng.randint(2, 9)} elements",
        "closed": "Error: the browser was closed before the step ended",
    }
    cause = _pick(rng, causes)
    steps = [f"[{n}] {rng.choice(['click', 'type', 'scroll'])} {rng.choice(FIELDS)}" for n in range(rng.randint(2, 12))]
    return f"{button} a {thing} on the site.", "\n".join([f"Running scenario {thing}", *steps, causes[cause]]), cause


TUNED_ON = [call_checker, constraint_checker, extraction, classifier, code_review, terminal, judge_prose]
HELD_OUT = [unit_tests, arithmetic, database_errors, service_replies, browser_tests]


def generated(source, count, seed=0):
    rng = random.Random(seed)
    records = [source(rng) for _ in range(count)]
    failures = [Trial(str(n), f"s{n}", 0.0, task, feedback) for n, (task, feedback, _) in enumerate(records)]
    return failures, [cause for _, _, cause in records]
