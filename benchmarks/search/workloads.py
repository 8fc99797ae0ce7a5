"""Three optimization problems for real GEPA that need no hosted model.

`Intents` is real: human-written queries, classified by a frozen sentence encoder.
`Agent` is a simulation of a noisy agent with hidden weaknesses, at GAIA2's split sizes.
`Rules` is a simulation of a coding agent that mends a parser.

A candidate's text and a task's `id` are opaque to the code under test. It may read
`input`, scores, outputs and feedback, as it would with a user's adapter. A patch addresses
the first `reads` failures of its brief, and only ones that really happened: added context is ignored.
"""

from __future__ import annotations

import csv
import json
import random
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from gepa.core.adapter import EvaluationBatch

Candidate = dict[str, str]
Task = dict[str, Any]


class Workload:
    """A GEPA adapter that counts the rollouts and patches it is asked for."""

    seed_candidate: Candidate
    train: list[Task]
    val: list[Task]
    reads = 20

    def __init__(self) -> None:
        self.rollouts = 0
        self.patches = 0
        self._feedback: dict[Any, list[str]] = defaultdict(list)

    def run(self, task: Task, harness: Any) -> tuple[float, str]:
        raise NotImplementedError

    def patch(self, harness: Any, failures: list[Task]) -> Any:
        raise NotImplementedError

    def test_score(self, candidate: Candidate) -> float:
        raise NotImplementedError

    def evaluate(self, batch: list[Task], candidate: Candidate, capture_traces: bool = False) -> Any:
        self.rollouts += len(batch)
        harness = json.loads(candidate["harness"])
        results = [self.run(task, harness) for task in batch]
        traces = [
            {"id": task["id"], "input": task["input"], "score": score, "feedback": feedback}
            for task, (score, feedback) in zip(batch, results, strict=True)
        ]
        for trace in traces:
            if trace["score"] < 1:
                self._feedback[trace["id"]].append(trace["feedback"])
        return EvaluationBatch(
            outputs=[feedback for _, feedback in results],
            scores=[score for score, _ in results],
            trajectories=traces if capture_traces else None,
        )

    def make_reflective_dataset(self, candidate: Candidate, evaluation: Any, components: list[str]) -> Any:
        records = [
            {"id": t["id"], "Inputs": t["input"], "Score": t["score"], "Feedback": t["feedback"]}
            for t in evaluation.trajectories
        ]
        return {"harness": records}

    def propose_new_texts(self, candidate: Candidate, dataset: Any, components: list[str]) -> Candidate:
        self.patches += 1
        inputs, failures = {task["id"]: task["input"] for task in self.train}, []
        for record in dataset["harness"]:
            if record["id"] not in inputs:
                raise SystemExit(f"validation task {record['id']} reached the optimizer")
            real = [text for text in self._feedback[record["id"]] if text in record["Feedback"]]
            if real:
                failures.append({"id": record["id"], "Inputs": inputs[record["id"]], "Feedback": real[-1]})
        return {"harness": json.dumps(self.patch(json.loads(candidate["harness"]), failures[: self.reads]))}


@cache
def _encoder() -> tuple[Any, Any]:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    model = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    return tokenizer, onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"))


@cache
def embed(text: str) -> np.ndarray:
    """Unit-length all-MiniLM-L6-v2 embedding."""
    tokenizer, session = _encoder()
    ids = np.array([tokenizer.encode(text).ids])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    vector = session.run(None, feed)[0][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


class Intents(Workload):
    """The harness is a short guide per intent; a patch adds misread queries to it."""

    MAX_EXAMPLES = 4

    def __init__(self, seed: int, folder: Path) -> None:
        super().__init__()
        rng = random.Random(seed)
        pool, test = self._read(folder / "train.csv"), self._read(folder / "test.csv")
        intents = rng.sample(sorted({intent for _, intent in test}), 25)
        pool = rng.sample([row for row in pool if row[1] in intents], 400)
        tasks = [{"id": f"q{i}", "input": text} for i, (text, _) in enumerate(pool)]
        self._intent = {f"q{i}": intent for i, (_, intent) in enumerate(pool)}
        self._test = [row for row in test if row[1] in intents]
        self.train, self.val = tasks[:300], tasks[300:]
        self.seed_candidate = {"harness": json.dumps({i: [i.replace("_", " ")] for i in intents})}

    @staticmethod
    def _read(path: Path) -> list[tuple[str, str]]:
        with path.open(encoding="utf-8", newline="") as file:
            return [(row["text"], row["category"]) for row in csv.DictReader(file)]

    @staticmethod
    @cache
    def _centre(lines: tuple[str, ...]) -> np.ndarray:
        centre = np.mean([embed(line) for line in lines], axis=0)
        return centre / np.linalg.norm(centre)

    def _classify(self, text: str, guide: dict[str, list[str]]) -> str:
        return max(guide, key=lambda intent: self._centre(tuple(guide[intent])) @ embed(text))

    def run(self, task: Task, harness: Any) -> tuple[float, str]:
        expected, answer = self._intent[task["id"]], self._classify(task["input"], harness)
        if answer == expected:
            return 1.0, f"Correct: {answer}."
        return 0.0, f"Answered {answer}, expected {expected}."

    def patch(self, harness: Any, failures: list[Task]) -> Any:
        for failure in failures:
            lines = harness[self._intent[failure["id"]]]
            lines[1:] = [*lines[1:], failure["Inputs"]][-self.MAX_EXAMPLES :]
        return harness

    def test_score(self, candidate: Candidate) -> float:
        guide = json.loads(candidate["harness"])
        return float(np.mean([self._classify(text, guide) == intent for text, intent in self._test]))


APPS = ["calendar", "email", "contacts", "shopping", "files", "cab", "chat", "rentals"]
WEAKNESSES = [
    ("used UTC instead of the user's time zone", "the time is off by the time zone offset"),
    ("read only the first page of results", "missed records beyond the first page"),
    ("wrote the same record twice", "a duplicate record was created on retry"),
    ("acted on an ambiguous request without asking", "guessed rather than ask about the ambiguity"),
    ("stopped before the reply arrived", "ended the turn without waiting for the reply"),
    ("the final answer has extra words", "the final answer is too verbose to match"),
    ("passed a name where an id is required", "the tool needs an id but was given a name"),
    ("ignored the error the tool returned", "carried on after a tool error as if it succeeded"),
    ("summed the amounts wrongly", "arithmetic mistake in the total amount"),
    ("missed the deadline for the action", "the action came after its deadline"),
    ("left out one of the requested steps", "skipped a step of the request"),
    ("kept the old plan after a notification changed it", "did not adapt the plan to a new notification"),
]


class Agent(Workload):
    """Simulated: tasks carry hidden weaknesses, some of which a patch can repair.

    A repair is likelier to generalize when the batch shows the weakness in several tasks;
    otherwise it only special-cases them. Any patch may break tasks that used to pass.
    """

    def __init__(self, seed: int, fixable: float = 0.65, side_effects: float = 0.3, flaky: float = 0.1) -> None:
        super().__init__()
        self._rng = rng = random.Random(seed)
        self._side_effects = side_effects
        ranks = rng.sample(range(len(WEAKNESSES)), len(WEAKNESSES))
        prevalence = [0.2 / (1 + rank) ** 0.8 for rank in ranks]
        self._repair_rate = [rng.uniform(0.4, 0.9) if rng.random() < fixable else 0.0 for _ in ranks]
        self._severity = [rng.uniform(0.6, 1.0) for _ in ranks]
        self._carried = [[w for w, p in enumerate(prevalence) if rng.random() < p] for _ in range(1140)]
        self._flaky = [rng.betavariate(0.5, 0.5 / flaky - 0.5) for _ in self._carried]
        tasks = [{"id": i, "input": f"Request {i} in the {rng.choice(APPS)} app"} for i in range(1140)]
        self.train, self.val, self._test = tasks[:75], tasks[75:140], tasks[140:]
        self.seed_candidate = {"harness": json.dumps({"edit": 0, "repaired": [], "special": [], "broken": []})}

    def _live(self, task: int, harness: Any) -> list[int]:
        return [w for w in self._carried[task] if w not in harness["repaired"] and [w, task] not in harness["special"]]

    @staticmethod
    @cache
    def _victims(edit: int) -> frozenset[int]:
        return frozenset(random.Random(edit).sample(range(1140), 45))

    def _is_broken(self, task: int, harness: Any) -> bool:
        return any(task in self._victims(edit) for edit in harness["broken"])

    def run(self, task: Task, harness: Any) -> tuple[float, str]:
        where = f"{task['input']}, step {self._rng.randint(2, 30)}"
        for weakness in self._live(task["id"], harness):
            if self._rng.random() < self._severity[weakness]:
                return 0.0, f"{where}: {self._rng.choice(WEAKNESSES[weakness])}."
        if self._is_broken(task["id"], harness) or self._rng.random() < self._flaky[task["id"]]:
            return 0.0, f"{where}: the final state differs from the expected one."
        return 1.0, "Passed."

    def patch(self, harness: Any, failures: list[Task]) -> Any:
        harness["edit"] = self._rng.getrandbits(40)
        shown = {
            (w, f["id"])
            for f in failures
            for w, texts in enumerate(WEAKNESSES)
            if any(t in f["Feedback"] for t in texts)
        }
        for weakness, support in Counter(w for w, _ in sorted(shown)).most_common(1):
            if self._rng.random() < self._repair_rate[weakness]:
                if self._rng.random() < 1 - 0.6**support:
                    harness["repaired"].append(weakness)
                else:
                    harness["special"] += [[w, task] for w, task in sorted(shown) if w == weakness]
        if self._rng.random() < self._side_effects:
            harness["broken"].append(harness["edit"])
        return harness

    def test_score(self, candidate: Candidate) -> float:
        """Exact expected pass rate on 1,000 tasks that the search never sees."""
        harness = json.loads(candidate["harness"])

        def chance(task: int) -> float:
            survives = np.prod([1 - self._severity[w] for w in self._live(task, harness)])
            return 0.0 if self._is_broken(task, harness) else float(survives * (1 - self._flaky[task]))

        return float(np.mean([chance(task["id"]) for task in self._test]))


class Rules(Workload):
    """Simulated: code with a long tail of small causes, and scores that repeat. Feedback names a family of causes.

    A patch adds a rule for most of the failures that it reads. Now and then a rule is too broad, and breaks other
    kinds of task until one of them is mended.
    """

    KINDS = 150

    def __init__(self, seed: int, mends: float = 0.7, overreach: float = 0.04) -> None:
        super().__init__()
        self._rng = rng = random.Random(seed)
        self._mends, self._overreach = mends, overreach
        self._kind = rng.choices(range(self.KINDS), [1 / (8 + kind) for kind in range(self.KINDS)], k=2450)
        tasks = [{"id": i, "input": f"Record {i}"} for i in range(450)]
        self.train, self.val = tasks[:300], tasks[300:]
        self.seed_candidate = {"harness": json.dumps({"rules": list(range(0, self.KINDS, 3)), "too broad": []})}

    def _passes(self, task: int, harness: Any) -> bool:
        return self._kind[task] in harness["rules"] and not any(
            self._kind[task] in victims for victims in harness["too broad"]
        )

    def run(self, task: Task, harness: Any) -> tuple[float, str]:
        if self._passes(task["id"], harness):
            return 1.0, "Passed."
        return 0.0, f"Wrong: {WEAKNESSES[self._kind[task['id']] % 5][0]}."

    def patch(self, harness: Any, failures: list[Task]) -> Any:
        rng = self._rng
        mended = [
            kind for kind in sorted({self._kind[failure["id"]] for failure in failures}) if rng.random() < self._mends
        ]
        harness["too broad"] = [victims for victims in harness["too broad"] if not set(victims) & set(mended)]
        harness["rules"] = sorted({*harness["rules"], *mended})
        others = [kind for kind in range(self.KINDS) if kind not in mended]
        harness["too broad"] += [
            sorted(rng.sample(others, rng.randint(10, 45))) for _ in mended if rng.random() < self._overreach
        ]
        return harness

    def test_score(self, candidate: Candidate) -> float:
        harness = json.loads(candidate["harness"])
        return float(np.mean([self._passes(task, harness) for task in range(450, len(self._kind))]))
