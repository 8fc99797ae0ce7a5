"""Serves calls to one user function: pickled arguments in, a line of JSON out."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import json
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.core.outages import classify, labelled
from curricle.execution.loading import describe, load_callable


def serve(reference: str, *parameters: str) -> None:
    # The function may print or read input, so the conversation moves off the standard streams.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def reply(line: str) -> None:
        sys.stdout.flush()
        replies.write(line.encode() + b"\n")
        replies.flush()

    try:
        function = load_callable(reference, Path.cwd())
        _check_signature(function, reference, parameters)
    except InputError as error:
        reply(json.dumps({"problem": "crash", "detail": str(error)}))
        return
    reply("{}")
    loop = asyncio.Runner()  # All calls share a loop, since async clients are tied to the first that they use.
    while requests.peek(1):
        arguments = pickle.load(requests)
        try:
            if inspect.iscoroutine(value := function(*arguments)):
                value = loop.run(value)
            reply(json.dumps({"value": value}, default=_as_json, skipkeys=True))
        except (Exception, SystemExit) as error:
            fault = classify(error)
            problem = "outage" if fault.has_no_score else "crash"
            reply(json.dumps({"problem": problem, "detail": labelled(fault, describe(error))}))


def _check_signature(function: Callable[..., Any], reference: str, parameters: tuple[str, ...]) -> None:
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise InputError(f"{reference} must take these arguments: ({', '.join(parameters)}).") from None
    except ValueError:  # Compiled functions may have no signature to read.
        pass


def _as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    for method in ("tolist", "model_dump", "__float__"):  # numpy, pydantic, and Decimal or Fraction
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)


if __name__ == "__main__":
    try:
        serve(*sys.argv[1:])
    except BrokenPipeError:  # The run was killed, so nobody is left to answer.
        os._exit(1)
