"""A label is a claim about a group of failures: it is made from their own words, and checked against them."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

from curricle.patterns.features import Features, Observed, Passes
from curricle.patterns.symptoms import Symptoms, bears_out, fits
from curricle.patterns.vocabulary import FUNCTION_WORDS, MIXED, NO_CAUSE, REWORDED, WORD, says_why

_REMEDY = (
    "These records do not say why they failed, or say only what passing runs do too. "
    "Give them feedback that names the fault, or tags, or have a language model read them."
)
_LENGTH = 90
_SAMPLE = 40
_TRIED = 4
_NEARLY_ALL = 0.8
_LEAST_KEPT = 0.6
_USUAL_WORDING = 0.2


class Name(NamedTuple):
    label: str
    description: str
    claim: str
    """What the label says, as `bears_out` checks it. An ellipsis stands for any words."""


def name_group(
    members: Sequence[Observed], features: Features, passes: Passes, taken: Collection[str], *, is_tight: bool = False
) -> Name:
    """A name whose label is not taken. `members` come most typical first; with `is_tight` they mean the same."""
    scores = _scores(members, features)
    telling = (claim for claim in _claims(members, scores) if is_telling(claim, members, features, passes))
    if claim := next(telling, ""):
        whole = claim.removesuffix(" …")
        label = _as_label(whole if claim.startswith("… ") and share(members, whole) > 0.5 else claim)
    elif not (claim := max(scores, key=scores.__getitem__, default="")) or share(members, claim) > 0.5:
        return Name(NO_CAUSE, _REMEDY, "")
    else:
        is_one_cause = is_tight and share(members, claim) >= _USUAL_WORDING
        label = f"{REWORDED if is_one_cause else f'{MIXED}, such as'}: {_as_label(claim)}"
    return Name(unused(label, taken), typical(members[0].symptoms), claim)


def unused(label: str, taken: Collection[str]) -> str:
    return next(each for each in chain([label], (f"{label} #{number}" for number in count(2))) if each not in taken)


def typical(symptoms: Symptoms) -> str:
    return f"Typical: {_shortened(summary, 300)}" if (summary := symptoms.summary()) else ""


def is_telling(claim: str, members: Sequence[Observed], features: Features, passes: Passes) -> bool:
    """Whether it holds for most of the members, and is rarer in passing runs than they are among the failures."""
    holding = share(members, claim)
    among_failures = holding * sum(each.count for each in members) / features.failures
    is_innocent = passes.show_as_often(
        sum(n for text, n in passes.showing.items() if fits(text, claim)), among_failures
    )
    return holding > 0.5 and not is_innocent


def share(members: Sequence[Observed], claim: str) -> float:
    return sum(each.count for each in members if bears_out(each.symptoms, claim)) / sum(m.count for m in members)


def _scores(members: Sequence[Observed], features: Features) -> dict[str, float]:
    """How much each statement does to hold the group together. Among equals, the more typical comes first."""
    scores: dict[str, float] = {}
    for each in members:
        for text, weight in features.evidence(each.symptoms).items():
            scores[text] = scores.get(text, 0) + each.count * weight
    return scores


def _claims(members: Sequence[Observed], scores: dict[str, float]) -> Iterator[str]:
    """What holds for most of the members, the best first."""
    found: dict[str, float] = {}
    for text in sorted(scores, key=scores.__getitem__, reverse=True)[:_TRIED]:
        saying = [each for each in members if text in each.symptoms.statements()]
        weight = scores[text] / sum(each.count for each in saying)
        # Particulars are named only if nearly all share them, so that "got X" is not said of many things.
        particulars = [each for each in _particulars(text, saying) if share(members, each) > _NEARLY_ALL]
        for claim in (*particulars, text):
            if (holding := share(members, claim)) > 0.5:
                found.setdefault(claim, weight * holding)
        if text not in found and text in saying[0].symptoms.messages and (template := _template(text, members)):
            found.setdefault(template, weight * share(members, template) * min(len(template) / len(text), 1) ** 0.5)
    yield from sorted(found, key=found.__getitem__, reverse=True)


def _particulars(text: str, saying: Sequence[Observed]) -> list[str]:
    """Fuller ways to put a statement, the fullest first."""
    example = saying[0].symptoms
    if example.quoted and (example.messages[0] == text or (text in example.messages and text in example.quoted)):
        shown, total = _word_counts(saying)
        shared = {word for word in _words(example.quoted) if shown[word] > _NEARLY_ALL * total}
        return [example.quoted, *([_blanked(example.quoted, shared)] if shared - _words(text) else [])]
    return next(([each for each in trait[::-1] if each] for trait in example.traits if text in trait), [])


def _template(text: str, members: Sequence[Observed]) -> str:
    """The sentence with its rarest words blanked, until it fits most of the members."""
    shown, total = _word_counts(members)
    content = _words(text) - FUNCTION_WORDS
    for least in sorted({shown[word] for word in _words(text) if 2 * shown[word] > total}):
        kept = {word for word, times in shown.items() if times >= least}
        if len(content & kept) < max(2, _LEAST_KEPT * min(len(content), 10)):
            break
        if says_why(template := _blanked(text, kept)) and share(members, template) > 0.5:
            return template
    return ""


def _word_counts(members: Sequence[Observed]) -> tuple[Counter[str], int]:
    """How many of a sample of the failures have each word, and the size of that sample."""
    sample = members[:: 1 + len(members) // _SAMPLE]
    shown: Counter[str] = Counter()
    for each in sample:
        said = " ".join([each.symptoms.quoted, *each.symptoms.messages])
        shown.update(dict.fromkeys(_words(said), each.count))
    return shown, sum(each.count for each in sample)


def _blanked(text: str, kept: Collection[str]) -> str:
    """The runs of kept words, each once, between ellipses. A lone function word says nothing."""
    pieces = WORD.sub(lambda word: word[0] if word[0].lower() in kept else "…", text).split("…")
    runs = dict.fromkeys(piece.strip(" ,.:;'\"`([{") for piece in pieces)
    return f"… {' … '.join(run for run in runs if WORD.search(run) and run.lower() not in FUNCTION_WORDS)} …"


def _words(text: str) -> set[str]:
    return set(WORD.findall(text.lower()))


def _as_label(claim: str) -> str:
    label = _shortened(claim.removeprefix("… "), _LENGTH)
    return label[0].upper() + label[1:] if label.split()[0].isalpha() else label


def _shortened(text: str, length: int) -> str:
    short = textwrap.shorten(text, length, placeholder="…")
    return short if len(short) > min(len(text), length) // 2 else text[: length - 1] + "…" * bool(text)
