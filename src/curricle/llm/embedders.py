"""Text to unit vectors: ONNX, sentence-transformers, an OpenAI-compatible endpoint, or plain text features."""

from __future__ import annotations

import logging
import os
import threading
from base64 import b64decode, b64encode
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from curricle.core.errors import InputError, Paused, suggest
from curricle.core.records import Journal, Model, digest
from curricle.core.secrets import redact
from curricle.llm.connection import (
    Connection,
    ErrorReply,
    ModelFailure,
    ModelUnavailable,
    charge,
    error_inside,
    reported_tokens,
)

Vectors = NDArray[np.float32]
Encode = Callable[[list[str]], Any]

ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
_SENTENCE_TRANSFORMERS = "sentence-transformers:"
_MAX_TOKENS = 256
_TOKENS_PER_BATCH = 1024
_TEXTS_PER_REQUEST = 32  # The most that Text Embeddings Inference takes by default.
_REMEMBERED = 20_000

_log = logging.getLogger(__name__)


class Embedder:
    """Remembers the latest texts. Safe to use from several threads."""

    def __init__(self, name: str, encode: Encode) -> None:
        self.name = name
        self._encode = encode
        self._remembered: OrderedDict[str, Vectors] = OrderedDict()
        self._mutex = threading.Lock()

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One unit row per text."""
        if not texts:
            return np.zeros((0, 0), dtype=np.float32)
        with self._mutex:
            if new := [text for text in dict.fromkeys(texts) if text not in self._remembered]:
                encodable = [text.encode("utf-8", "replace").decode().strip() or "none" for text in new]
                rows = np.asarray(self._encode(encodable), dtype=np.float32)
                rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
                # Half precision is what the store keeps, so a stored vector equals a fresh one.
                self._remembered.update(zip(new, rows.astype(np.float16).astype(np.float32), strict=True))
            vectors = np.array([self._remembered[text] for text in texts])
            while len(self._remembered) > _REMEMBERED:
                self._remembered.popitem(last=False)
            return vectors


def load_embedder(choice: str | Model = "auto", journal: Journal | None = None) -> Embedder:
    """`choice` is "auto", "onnx", "text", "sentence-transformers:MODEL" or an endpoint's model."""
    if isinstance(choice, Model):
        return Embedder(f"endpoint:{choice.name}", partial(_from_endpoint, choice, Connection(choice), journal))
    return _local_embedder(choice)


@cache
def _local_embedder(name: str) -> Embedder:
    if name == "auto":
        try:
            return _local_embedder("onnx")
        except InputError as error:
            _log.warning("%s Using scikit-learn text features instead, which miss most paraphrases.", error)
            return _local_embedder("text")
    if name == "onnx":
        return Embedder(name, _load_onnx())
    if name == "text":
        return Embedder(name, _load_text_features())
    if name.startswith(_SENTENCE_TRANSFORMERS):
        return Embedder(name, _load_sentence_transformer(name.removeprefix(_SENTENCE_TRANSFORMERS)))
    if "/" in name:
        return _local_embedder(_SENTENCE_TRANSFORMERS + name)
    known = ["auto", "onnx", "text", f"{_SENTENCE_TRANSFORMERS}MODEL"]
    raise InputError(f"There is no embedder called {name!r}. {suggest(name, known)}")


def _model_file(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    kept = try_to_load_from_cache(ONNX_MODEL, name)  # Asking the hub first would stall a machine that is offline.
    return kept if isinstance(kept, str) else str(hf_hub_download(ONNX_MODEL, name))


def _load_onnx() -> Encode:
    try:
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            options.intra_op_num_threads = int(threads)
        tokenizer = Tokenizer.from_file(_model_file("tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.enable_truncation(_MAX_TOKENS)
        session = onnxruntime.InferenceSession(_model_file("onnx/model.onnx"), options, ["CPUExecutionProvider"])
    except Exception as error:  # The hub, its HTTP client and the runtime share no base class.
        raise InputError(
            f"The embedding model {ONNX_MODEL} could not be downloaded or loaded ({type(error).__name__}). "
            "Connect once to fetch it, or choose the embedder 'text'."
        ) from error

    def encode(texts: list[str]) -> list[Vectors]:
        tokens = [list(tokenizer.encode(text).ids) for text in texts]
        by_length = defaultdict(list)  # Texts of one length need no padding, and do not affect each other.
        for position, ids in enumerate(tokens):
            by_length[len(ids)].append(position)
        rows: dict[int, Vectors] = {}
        for length, positions in by_length.items():
            size = _TOKENS_PER_BATCH // length
            for batch in (positions[start : start + size] for start in range(0, len(positions), size)):
                grid = np.array([tokens[position] for position in batch], dtype=np.int64)
                feed = {"input_ids": grid, "attention_mask": np.ones_like(grid), "token_type_ids": np.zeros_like(grid)}
                rows.update(zip(batch, session.run(None, feed)[0].mean(axis=1), strict=True))
        return [rows[position] for position in range(len(texts))]

    return encode


def _load_text_features() -> Encode:
    from sklearn.feature_extraction.text import HashingVectorizer

    words = HashingVectorizer(n_features=1024, stop_words="english", token_pattern=r"[^\W_]{2,}")
    letters = HashingVectorizer(n_features=1024, analyzer="char_wb", ngram_range=(3, 5))
    return lambda texts: (words.transform(texts) + letters.transform(texts)).toarray()


def _load_sentence_transformer(model: str) -> Encode:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(
            f"The embedder {model!r} needs sentence-transformers. Install curricle's extra: "
            'pip install ".[sentence-transformers]"'
        ) from None
    try:
        return partial(SentenceTransformer(model).encode, show_progress_bar=False)
    except Exception as error:
        raise InputError(
            f"sentence-transformers could not load {model!r} ({type(error).__name__}). Check its name or folder."
        ) from error


def _from_endpoint(model: Model, connection: Connection, journal: Journal | None, texts: list[str]) -> list[Vectors]:
    def paid(batch: list[str]) -> Any:
        ask = partial(_ask_endpoint, model, connection, journal, batch)
        at_most = sum(len(text.encode()) for text in batch) * model.usd_per_million_input / 1e6
        key = digest([model.name, batch], 32)
        return journal.once("embedding", key, ask, at_most_usd=at_most) if journal else ask()[0]

    name = f"The embedder {model.name!r}"
    rows: list[Vectors] = []
    size = _TEXTS_PER_REQUEST
    while batch := [redact(text) for text in texts[len(rows) : len(rows) + size]]:
        try:
            packed = connection.retried(partial(paid, batch))
        except ModelUnavailable as error:
            raise Paused(f"{name} does not answer: {error}. Check its URL, and run this again.") from None
        except ModelFailure as error:
            if len(batch) == 1:
                raise InputError(f"{name} failed: {error}. Check its name and URL.") from None
            size = len(batch) // 2  # Servers limit the texts and the tokens in a request, and word that freely.
        else:
            rows.extend(np.frombuffer(b64decode(packed), "<f2").astype(np.float32).reshape(len(batch), -1))
    return rows


def _ask_endpoint(model: Model, connection: Connection, journal: Journal | None, texts: list[str]) -> tuple[str, float]:
    """Unit vectors, packed for the journal, and their price."""
    try:
        body = connection.post("/embeddings", {"model": model.name, "input": texts, "encoding_format": "float"})
    except ErrorReply as error:
        raise connection.explain(error) from None
    price = model.usd_per_million_input / 1e6
    usd = reported_tokens(body, "prompt_tokens") * price
    try:
        rows = np.array([row["embedding"] for row in sorted(body["data"], key=lambda r: r.get("index") or 0)], float)
        if rows.ndim != 2 or len(rows) != len(texts) or not rows.size or not np.isfinite(rows).all():
            raise ValueError
    except (LookupError, AttributeError, TypeError, ValueError):
        if journal:
            charge(journal, "embedding", usd)
        if inside := error_inside(body):
            raise connection.explain(inside) from None
        raise InputError(
            f"The embedder {model.name!r} did not answer with one vector a text. Check its name and URL."
        ) from None
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return b64encode(rows.astype("<f2").tobytes()).decode(), usd or sum(map(len, texts)) / 4 * price
