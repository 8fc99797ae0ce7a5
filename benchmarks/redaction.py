"""The CPU that keeping keys out of the store takes, on made-up feedback and traces.

python benchmarks/redaction.py
"""

import json
import os
import random
import time
import uuid
from collections.abc import Callable
from typing import Any

from curricle.core.secrets import guarded_json, redact, redact_bytes

WORDS = ["the", "agent", "called", "tool", "with", "a", "wrong", "order", "total", "and", "expected", "refund"]


def trace(turns: int) -> list[dict[str, Any]]:
    """Chat messages with the ids, links and mentions of keys and tokens that a real one has."""
    draw = random.Random(0)
    return [
        {
            "role": "tool",
            "id": str(uuid.UUID(int=draw.getrandbits(128))),
            "content": " ".join(draw.choices(WORDS, k=120)) + f" KeyError: 'total' at http://127.0.0.1/orders?page={n}",
            "usage": {"prompt_tokens": n},
        }
        for n in range(turns)
    ]


def microseconds(function: Callable[[Any], Any], value: Any, calls: int) -> float:
    def once() -> float:
        start = time.process_time()
        for _ in range(calls):
            function(value)
        return (time.process_time() - start) / calls * 1e6

    return min(once() for _ in range(5))


def main() -> None:
    os.environ["BENCHMARK_API_KEY"] = "madeup12" * 3
    messages = trace(100)
    text = json.dumps(messages)
    for name, function, value, calls in [
        ("a line of feedback", redact, "Expected a refund of 12.50, but the agent gave 15.00.", 2000),
        ("a small output as JSON", guarded_json, {"answer": "15.00"}, 2000),
        (f"{len(text) // 1000} kB of text", redact, text, 20),
        ("the same as JSON", guarded_json, messages, 20),
        ("the same as bytes", redact_bytes, text.encode(), 20),
    ]:
        print(f"{name:24}{microseconds(function, value, calls):8.0f} µs")


if __name__ == "__main__":
    main()
