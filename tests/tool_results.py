"""Records as evaluation tools write them."""

import csv

from recorded_runs import REQUEST

from curricle.readers.scores import read_results


def promptfoo(city, failure=0, prompt=0, position=0):
    checks = [{"pass": True, "reason": "Fine"}, {"pass": not failure, "reason": "Too long"}]
    return {
        "promptIdx": prompt,
        "testIdx": position,
        "promptId": f"p{prompt}",
        "provider": {"id": "echo"},
        "prompt": {"raw": f"Where is {city}?", "label": "Where is {{city}}?"},
        "testCase": {"vars": {"city": city}, "assert": [{"type": "equals", "value": "Peru"}]},
        "vars": {"city": city, "__repeatIndex": position},
        "response": {"output": "Chile"},
        "success": not failure,
        "score": 0.5 if failure else 1,
        "failureReason": failure,
        "error": [None, "Too long", "429"][failure],
        "gradingResult": None if failure == 2 else {"componentResults": checks},
        "namedScores": {"brevity": 0.25},
    }


def lm_sample(number, **fields):
    asked = {"gen_args_0": {"arg_0": "Q: Capital?", "arg_1": {"until": []}}}
    return {
        "doc_id": number,
        "doc": {},
        "target": "Oslo",
        "arguments": asked,
        "resps": [["It is Bergen"]],
        "filtered_resps": ["Bergen"],
        **fields,
    }


def simulation(name, end="user_stop", **checks):
    call = {"id": "c", "name": "pay", "arguments": {"sum": 2}}
    messages = [REQUEST, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "id": "c", "error": False}]
    return {"id": name, "task_id": name, "termination_reason": end, "reward_info": checks or None, "messages": messages}


def table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_scores(path, options=None):
    return read_results(path, options).scores
