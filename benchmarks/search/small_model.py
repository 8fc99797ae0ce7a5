"""SmolLM3-3B on one CPU core, fast enough to run whole searches with. It needs torch, safetensors and diskcache.

Weights and activations are small integers, text that begins like a recent one is read from where they differ, and
searches that run side by side have their patches written in one batch. Replies are cached on disk.
"""

from __future__ import annotations

import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from diskcache import Cache
from huggingface_hub import snapshot_download
from safetensors import safe_open
from scipy.linalg import hadamard
from tokenizers import Tokenizer

NAME = "HuggingFaceTB/SmolLM3-3B"
HEADS, KV_HEADS, HEAD = 16, 4, 128
CHUNK = 256  # Tokens at a time, so that activations stay in the processor's cache.
# Rotating blocks of channels spreads out the few huge activations that would swamp 8 bits.
ROTATION = torch.tensor(hadamard(32), dtype=torch.float32) / 32**0.5


def _system(text: str) -> str:
    metadata = "## Metadata\n\nReasoning Mode: /no_think"
    return f"<|im_start|>system\n{metadata}\n\n## Custom Instructions\n\n{text}\n\n<|im_start|>user\n"


def _user(text: str) -> str:
    return f"{text}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n"


def _rotated(x: torch.Tensor, top: int = 127) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows rotated and scaled to ±top, and their scales."""
    x = (x.reshape(-1, len(ROTATION)) @ ROTATION).view(x.shape)
    scale = x.abs().amax(-1, keepdim=True).clamp_min_(1e-8) / top
    return x.div_(scale), scale


class Linear:
    def __init__(self, weight: torch.Tensor, gain: torch.Tensor | float = 1.0) -> None:
        # Seven bits, because a processor without VNNI adds pairs of products in 16 bits.
        parts = [
            (x.round_().to(torch.int8), s) for x, s in (_rotated(rows.float() * gain, 63) for rows in weight.split(256))
        ]
        self._weight = torch.ops.onednn.qlinear_prepack(torch.cat([x for x, _ in parts]), None)
        self._scales, self._zeros = torch.cat([s for _, s in parts]).flatten(), torch.zeros(len(weight)).long()

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        x, scale = _rotated(x)
        given = x.add_(128).round_().to(torch.uint8), 1.0, 128, self._weight, self._scales, self._zeros
        return torch.ops.onednn.qlinear_pointwise(*given, None, 1.0, 0, torch.float32, "none", [], "").mul_(scale)


def _normalized(x: torch.Tensor) -> torch.Tensor:
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt_()


def _attention(q: torch.Tensor, kv: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """`q` is tokens x heads, and `kv` is (keys, values) x heads x tokens."""
    out = F.scaled_dot_product_attention(q.transpose(0, 1)[None], kv[:1], kv[1:], mask, enable_gqa=True)
    return out[0].transpose(0, 1)


@dataclass(eq=False)
class Draft:
    """A reply that is being written."""

    memory: torch.Tensor
    length: int
    most: int
    random: torch.Generator
    tokens: list[int] = field(default_factory=list)
    text: str | None = None


class SmallModel:
    def __init__(self, cache: Path) -> None:
        torch.set_num_threads(1)
        folder = Path(snapshot_download(NAME, allow_patterns=["*.json", "model*.safetensors"]))
        config, files = (
            json.loads((folder / "config.json").read_text()),
            [safe_open(f, "pt") for f in folder.glob("*.safetensors")],
        )
        homes = {name: file for file in files for name in file.keys()}  # noqa: SIM118

        def weight(*names: str) -> torch.Tensor:
            return torch.cat([homes[f"model.{name}.weight"].get_tensor(f"model.{name}.weight") for name in names])

        def layer(at: str) -> tuple[Linear, ...]:
            return (
                Linear(weight(*(f"{at}.self_attn.{x}_proj" for x in "qkv")), weight(f"{at}.input_layernorm")),
                Linear(weight(f"{at}.self_attn.o_proj")),
                Linear(weight(f"{at}.mlp.gate_proj", f"{at}.mlp.up_proj"), weight(f"{at}.post_attention_layernorm")),
                Linear(weight(f"{at}.mlp.down_proj")),
            )

        self._has_rope, self._end = config["no_rope_layers"], config["eos_token_id"]
        self._layers = [layer(f"layers.{n}") for n in range(len(self._has_rope))]
        self._embedding, self._gain = weight("embed_tokens"), weight("norm").float()
        self._head = Linear(self._embedding, self._gain)
        self._frequencies = config["rope_theta"] ** -(torch.arange(0, HEAD, 2) / HEAD)
        self._tokenizer, self._cache = Tokenizer.from_file(str(folder / "tokenizer.json")), Cache(str(cache))
        self._turn, self._drafts, self._searches = threading.Condition(), [], 1
        self._recent: deque[tuple[list[int], torch.Tensor]] = deque(maxlen=16)
        self._prefix = lru_cache(32)(lambda system: self._read(self._encode(_system(system))))

    def choose(self, system: str, users: Sequence[str], options: Sequence[str]) -> list[str]:
        """The likeliest option for each message, as structured output would give it."""
        firsts = [self._encode(option)[0] for option in options]
        assert len(set(firsts)) == len(options), "options must start with different tokens"

        def key(user: str) -> str:
            return json.dumps([system, user, list(options)])

        with self._turn:
            wanted = [user for user in dict.fromkeys(users) if key(user) not in self._cache]
            for start in range(0, len(wanted), 10):
                some = wanted[start : start + 10]
                logits = self._answer(system, some) @ (self._embedding[firsts].float() * self._gain).T
                for user, best in zip(some, logits.argmax(1), strict=True):
                    self._cache[key(user)] = options[best]
        return [self._cache[key(user)] for user in users]

    def write(self, system: str, user: str, seed: int, most: int) -> str:
        """The inside of a fenced block, of at most `most` tokens."""
        if (key := json.dumps([system, user, seed, most])) in self._cache:
            return self._cache[key]
        *tokens, last = self._encode(_system(system) + _user(user) + "```\n")
        with self._turn:
            draft = Draft(
                self._read(tokens, room=most + 1), len(tokens), most, torch.Generator().manual_seed(seed), [last]
            )
            self._drafts.append(draft)
            while draft.text is None:
                if len(self._drafts) < self._searches:
                    self._turn.wait()
                else:
                    self._next_tokens()
        self._cache[key] = draft.text
        return draft.text

    def side_by_side(self, work: Callable[[Any], Any], jobs: Iterable[Any], at_once: int = 12) -> list[Any]:
        """`work` on each job. A token costs far less in a batch of drafts than it does alone."""
        left = len(jobs := list(jobs))
        self._searches = min(left, at_once)

        def one(job: Any) -> Any:
            nonlocal left
            torch.set_num_threads(1)
            try:
                return work(job)
            finally:
                with self._turn:
                    left -= 1
                    self._searches = max(min(left, at_once), 1)
                    self._turn.notify_all()

        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(one, jobs))

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def _forward(self, tokens: list[int], positions: torch.Tensor, attend: Callable[..., torch.Tensor]) -> torch.Tensor:
        """The last hidden states, normalized."""
        count = len(tokens)
        x, angles = self._embedding[tokens].float(), positions[:, None, None] * self._frequencies
        cos, sin = angles.cos(), angles.sin()
        for n, (qkv, out, gate_up, down) in enumerate(self._layers):
            heads = qkv(_normalized(x)).view(count, -1, HEAD)
            if self._has_rope[n]:
                a, b = heads[:, :-KV_HEADS].chunk(2, -1)
                heads[:, :-KV_HEADS] = torch.cat([a * cos - b * sin, b * cos + a * sin], -1)
            mixed = attend(n, heads[:, :HEADS], heads[:, HEADS:].view(count, 2, KV_HEADS, HEAD).permute(1, 2, 0, 3))
            x += out(mixed.reshape(count, -1))
            gate, up = gate_up(_normalized(x)).chunk(2, -1)
            x += down(F.silu(gate).mul_(up))
        return _normalized(x)

    def _read(self, tokens: list[int], room: int = 0) -> torch.Tensor:
        """Every layer's keys and values for a text."""
        memory = torch.empty(len(self._layers), 2, KV_HEADS, len(tokens) + room, HEAD)
        matches = ((sum(takewhile(bool, map(eq, tokens, text))), known) for text, known in self._recent)
        shared, known = max(matches, key=lambda match: match[0], default=(0, memory))
        memory[:, :, :, :shared] = known[:, :, :, :shared]
        for start in range(shared, len(tokens), CHUNK):
            end = min(start + CHUNK, len(tokens))
            positions = torch.arange(start, end)
            mask = torch.arange(end) <= positions[:, None]

            def attend(n: int, q: torch.Tensor, kv: torch.Tensor, start=start, end=end, mask=mask) -> torch.Tensor:
                memory[n, :, :, start:end] = kv
                return _attention(q, memory[n, :, :, :end], mask)

            self._forward(tokens[start:end], positions, attend)
        self._recent.append((tokens, memory))
        return memory

    def _answer(self, system: str, users: Sequence[str]) -> torch.Tensor:
        """The state after each message. Each sees the prompt and itself alone."""
        memory, texts = self._prefix(system), [self._encode(_user(user)) for user in users]
        owner = torch.tensor([n for n, text in enumerate(texts) for _ in text])
        place = torch.cat([torch.arange(len(text)) for text in texts])
        mask = F.pad((owner == owner[:, None]) & (place <= place[:, None]), (memory.shape[3], 0), value=True)

        def attend(n: int, q: torch.Tensor, kv: torch.Tensor) -> torch.Tensor:
            return _attention(q, torch.cat([memory[n], kv], 2), mask)

        states = self._forward([token for text in texts for token in text], place + memory.shape[3], attend)
        return states[torch.tensor([len(text) for text in texts]).cumsum(0) - 1]

    def _next_tokens(self) -> None:
        drafts = list(self._drafts)

        def attend(n: int, q: torch.Tensor, kv: torch.Tensor) -> torch.Tensor:
            rows = []
            for row, draft in enumerate(drafts):
                draft.memory[n, :, :, draft.length] = kv[:, :, row]
                seen = draft.memory[n, :, :, : draft.length + 1]
                rows.append(F.scaled_dot_product_attention(q[row].view(1, KV_HEADS, -1, HEAD), seen[:1], seen[1:]))
            return torch.cat(rows)

        states = self._forward(
            [draft.tokens[-1] for draft in drafts], torch.tensor([draft.length for draft in drafts]), attend
        )
        best = self._head(states).topk(40)
        for draft, logits, tokens in zip(drafts, best.values, best.indices, strict=True):
            token = int(tokens[torch.multinomial((logits / 0.7).softmax(0), 1, generator=draft.random)])
            draft.tokens.append(token)
            draft.length += 1
            text, fence, _ = self._tokenizer.decode(draft.tokens[1:]).partition("```")
            if fence or token == self._end or len(draft.tokens) > draft.most:
                draft.text = text.strip()
                self._drafts.remove(draft)
                self._turn.notify_all()
