"""One rollout: route a text to a heading of the guide. Replace `run` with a call to your own agent."""

import json
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
HEADING_WEIGHT = 3  # A heading counts as this many examples.


def run(harness, task):
    """`harness` maps each file's name to its text. `task` is one row of a task file."""
    guide = read_guide(harness["guide.md"])
    answer = max(guide, key=lambda heading: centre(heading, guide[heading]) @ embed(task["text"]))
    if answer == task["label"]:
        return {"score": 1, "output": answer, "feedback": "Correct."}
    return {"score": 0, "output": answer, "feedback": f"Belongs under: {task['label']}. Was routed to: {answer}."}


@lru_cache(maxsize=16)
def read_guide(text):
    guide, heading = {}, None
    for line in text.splitlines():
        if line.startswith("## "):
            heading = line[3:].strip()
            guide.setdefault(heading, ())
        elif line.startswith("- ") and heading:
            guide[heading] += (line[2:],)
    return guide


@lru_cache(maxsize=4096)
def centre(heading, examples):
    vector = HEADING_WEIGHT * embed(heading) + sum(map(embed, examples))
    return vector / np.linalg.norm(vector)


@cache
def embed(text):
    ids = np.array([TOKENIZER.encode(text).ids[:256]], dtype=np.int64)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    vector = ENCODER.run(None, feed)[0][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


def download(name):
    kept = try_to_load_from_cache(MODEL, name)
    return kept if isinstance(kept, str) else hf_hub_download(MODEL, name)


def load_model():
    settings = json.loads(Path(download("tokenizer.json")).read_text(encoding="utf-8"))
    tokenizer = Tokenizer.from_str(json.dumps({**settings, "padding": None, "truncation": None}))
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # curricle runs several rollouts at once.
    encoder = onnxruntime.InferenceSession(download("onnx/model.onnx"), options)
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer, encoder


# Loaded on import, so that a failed download stops the run before it starts instead of failing a rollout.
TOKENIZER, ENCODER = load_model()
