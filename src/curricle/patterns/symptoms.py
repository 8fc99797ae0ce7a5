"""Reduces a run to what points at the cause of its failure: messages without the scenario's details, and traits."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

from curricle.core.records import Trial
from curricle.core.secrets import redact
from curricle.patterns.calls import call_traits, calls_in_messages, calls_in_text
from curricle.patterns.differences import Trait, as_text, differences, parsed
from curricle.patterns.feedback import SHORT_MESSAGE, Feedback, read_feedback
from curricle.patterns.masking import SLOT, cut_echo, cut_values, ends, restore_values, without_details
from curricle.patterns.vocabulary import ERROR_LINE, FAULT, GRADING, WORD, names_a_field, says_why
from curricle.store.database import storable

_READ_CHARACTERS = 20_000
_STATEMENT_CHARACTERS = 240
_LINE_CHARACTERS = 2400
_VALUE_CHARACTERS = 40
_STATEMENTS = 4
_TRAITS = 4
_IDENTIFIER = re.compile(r"(?<![\w.])(?=[\w.]*_)[A-Za-z_][\w.]*\w")
_SENTENCE = re.compile(r"[A-Z]\S*(?: \S+){3,}(?<!\.)\.\s*$")
_CODE = re.compile(r"^[+-]?(?: {2}|\t)\s*[^\s*•-]|=|[;{}]\s*$|^(?:def|class|import|from|#include|@@) ")
_LISTING = re.compile(rf"(?:(?:failed|unmet|violated)[\w ]{{0,30}}: )?({SLOT.pattern})\.?", re.IGNORECASE)
_FENCED = re.compile(r"```\w*([^`]*)```")
_NOISE = re.compile(
    r"\x1b\[[\d;?]*[A-Za-z]"  # colour codes
    r'|^Traceback \(most recent call last\):|^[ \t]+File ".*(?:\n {4}.*)*|^[ \t]+at \S+ ?\(.*\)$',  # stack frames
    re.MULTILINE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z\ue000])")
_TURN = re.compile(r"^(?:However|But|Yet|Unfortunately|Nevertheless|That said)\b,? ")


class Symptoms(NamedTuple):
    messages: tuple[str, ...] = ()
    """Sentences with their values blanked, the weightiest first."""
    traits: tuple[Trait, ...] = ()
    is_explained: bool = False
    """The messages say what went wrong. Otherwise they are a bare verdict or the agent's own talk."""
    quoted: str = ""
    """The first message with its quoted values and the task's words, for labels. Grouping does not go by it."""

    def statements(self) -> list[str]:
        """Everything that a label could say of this run."""
        return [text for text in (*self.messages, self.quoted, *(t for trait in self.traits for t in trait)) if text]

    def summary(self) -> str:
        traits = [trait.particulars or trait.subtype or trait.kind for trait in self.traits]
        later = (text for text in self.messages[1:] if text not in self.quoted)
        said = [*([self.quoted] if self.quoted else self.messages[:1]), *later]
        return ". ".join(said) if self.is_explained or not traits else "; ".join(traits)

    def to_json(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_json(cls, stored: str) -> Symptoms:
        match json.loads(stored):
            case [str(text), facts, reliance]:  # Format 1, in which facts weighed 0.7 beside the agent's talk.
                sentences = tuple(filter(None, map(without_details, _SENTENCE_END.split(text))))
                return cls(sentences[:_STATEMENTS], tuple(map(Trait, facts)), reliance < 0.7)
            case [messages, traits, is_explained, quoted]:
                return cls(tuple(messages), tuple(Trait(*trait) for trait in traits), is_explained, quoted)
        return cls()


def read_symptoms(run: Trial) -> Symptoms:
    feedback = read_feedback(_excerpt([run.feedback]))
    chat, is_chat = _messages(run.trace)
    traits, talk = _traits(run, feedback, chat, is_chat)
    is_compared = feedback.expected is not None or run.expected is not None
    printed = [] if is_compared or traits else _errors("\n".join(feedback.outputs).splitlines())
    # A scorer that only matches may give the answer itself as its explanation.
    answered = set("\n".join([*feedback.outputs, *_texts(chat, "assistant")[-1:] * is_chat]).casefold().splitlines())
    lines = _weightiest(
        [*(line for line in feedback.lines if not is_compared or line.casefold() not in answered), *printed]
    )
    replies = _texts(chat, "tool", "function") if is_chat or not is_compared else []
    lines += _errors(_excerpt(replies).splitlines())[::-1][: 1 if lines else 2]

    task, said = run.input[:_READ_CHARACTERS], "\n".join(dict.fromkeys(lines))
    kept = tuple(Trait(*(text and storable(text) for text in trait)) for trait in list(dict.fromkeys(traits))[:_TRAITS])
    statements = _statements(said, task)
    if reasons := [message for message in statements if says_why(message)][:_STATEMENTS]:
        messages = _with_names_apart(reasons)
        return Symptoms(messages, kept, True, statements[reasons[0]] or reasons[0] * (reasons[0] != messages[0]))
    if is_compared and kept:
        return Symptoms((), kept)
    words = without_details(cut_echo(ends(talk, 2 * _STATEMENT_CHARACTERS), task, []))
    verdicts = [message for message in statements if names_a_field(message)]
    return Symptoms((words,) if WORD.search(words) else tuple(verdicts[:1]), kept)


def _traits(run: Trial, feedback: Feedback, chat: list[dict[str, Any]], is_chat: bool) -> tuple[list[Trait], str]:
    """What the calls and the output show, and what the agent said."""
    expected = feedback.expected if run.expected is None else run.expected
    wanted, _ = calls_in_text(as_text(expected)[:_READ_CHARACTERS]) if expected is not None else ([], "")
    quoted, talk = calls_in_text("\n".join(feedback.outputs))
    quoted = quoted or calls_in_text("\n".join(feedback.lines))[0]
    if wanted:  # A report lists both sides in one notation. A call in another is only something that the agent wrote.
        quoted = [call for call in quoted if call.is_json == wanted[0].is_json]
    written, prose = calls_in_text(_excerpt(_texts(chat, "assistant")))
    if not wanted:  # With no call expected, `name(...)` is likelier to be code than a use of a tool.
        quoted, written = ([call for call in calls if call.is_json] for calls in (quoted, written))
    traced = calls_in_messages(chat) or written
    if wanted and not (traced or quoted) and run.output is not None:
        quoted, _ = calls_in_text(as_text(run.output)[:_READ_CHARACTERS])

    traits = []
    if expected is not None and not wanted and not (quoted and feedback.outputs):
        traits = differences(_output(run, feedback), expected)
    whole = bool(traced or (is_chat and not quoted)) and not traits
    traits += call_traits(traced or quoted, wanted, whole=whole)
    return traits, talk.strip() or ("" if feedback.lines else prose[-2 * _STATEMENT_CHARACTERS :])


def _output(run: Trial, feedback: Feedback) -> Any:
    if run.expected is not None and run.output is not None:
        return run.output
    if feedback.outputs:
        return feedback.outputs[-1]
    # A grader that quotes the expected value may have compared it with only a part of the output.
    is_alike = type(parsed(run.output)) is type(parsed(feedback.expected))
    return run.output if is_alike and run.output != run.feedback else None


def _weightiest(lines: list[str]) -> list[str]:
    """A checker's message outranks the payload after it, and a log's errors outrank the rest of it."""
    text, values = cut_values(_unwrapped("\n".join(lines)))
    if "\n" not in text:
        return [ends(restore_values(text, values), _LINE_CHARACTERS)] if text.strip() else []
    worded = [line for line in text.splitlines() if re.search(r"[^\W\d]{2}", line)]
    errors = [line for line in worded if ERROR_LINE.search(line)]
    worded = [line for line in worded if not _is_code(line)] or worded
    first = [line for line in worded[:1] if FAULT.search(line) or _SENTENCE.match(line) or not errors]
    rest = worded if len(worded) <= SHORT_MESSAGE else [] if errors else [*filter(FAULT.search, worded), *worded[-2:]]
    worded = [*first, *errors, *rest]
    distinct = {re.sub(r"\d+", "", line): line for line in worded}  # A repeated error must not crowd out the rest.
    chosen = list(distinct.values())[: 2 * _STATEMENTS] or text.splitlines()[:1]
    return [ends(restore_values(line, values), _LINE_CHARACTERS) for line in chosen]


def _is_code(line: str) -> bool:
    return bool(_CODE.search(line)) and not (line[0].isalpha() and FAULT.search(line)) and not _SENTENCE.match(line)


def _unwrapped(said: str) -> str:
    """Frees messages from a code fence, a list of checks, and a quotation or record that is all that a line says."""
    said = _FENCED.sub(lambda fence: fence[1] if ERROR_LINE.search(fence[1]) else fence[0], said)
    text, values = cut_values(said)
    if not values:
        return text
    lines = []
    for line in text.splitlines():
        inside = [] if says_why(SLOT.sub("", line)) else SLOT.findall(line)
        strings = (each for slot in inside for each in _strings(parsed(restore_values(slot, values))))
        reasons = [
            each for each in strings if _SENTENCE.match(each) or (" " in each and FAULT.search(cut_values(each)[0]))
        ]
        listed = parsed(restore_values(found[1], values)) if (found := _LISTING.fullmatch(line)) else None
        if isinstance(listed, list) and listed and all(isinstance(each, str) for each in listed):
            reasons = reasons or listed
        lines += reasons or [restore_values(line, values)]
    return "\n".join(lines)


def _strings(value: Any, depth: int = 3) -> list[str]:
    if isinstance(value, dict | list) and depth:
        items = value.values() if isinstance(value, dict) else value
        return [text for each in items for text in _strings(each, depth - 1)]
    return [value] if isinstance(value, str) else []


def _errors(lines: list[str]) -> list[str]:
    return list(dict.fromkeys(line[: 2 * _STATEMENT_CHARACTERS] for line in lines if ERROR_LINE.search(line)))


def _statements(said: str, task: str) -> dict[str, str]:
    """Each sentence as a template, and as it was said if that differs."""
    text, values = cut_values(said)
    text = cut_echo(text, task, values)
    short = [value if len(value) <= _VALUE_CHARACTERS else "…" for value in values]
    statements: dict[str, str] = {}
    for line in text.splitlines():
        for sentence in map(_without_lead_in, _complaints(_SENTENCE_END.split(line))):
            template, quoted = (
                ends(without_details(each), _STATEMENT_CHARACTERS)
                for each in (sentence, restore_values(sentence, short))
            )
            if WORD.search(template):
                statements.setdefault(template, quoted if quoted != template else "")
    return statements


def _without_lead_in(sentence: str) -> str:
    """What comes before a colon may only say who is speaking, or of which task."""
    lead_in, _, rest = sentence.partition(": ")
    return rest if rest and GRADING.issuperset(WORD.findall(without_details(lead_in).lower())) else sentence


def _with_names_apart(messages: list[str]) -> tuple[str, ...]:
    """The name of a tool or a check comes after the templates, so it decides only where they are all the same."""
    templates = [_IDENTIFIER.sub("…", message) for message in messages]
    kept = [template if says_why(template) else message for template, message in zip(templates, messages, strict=True)]
    return tuple(dict.fromkeys([*kept, *_IDENTIFIER.findall(messages[0])[: kept[0] != messages[0]]]))


def _complaints(sentences: list[str]) -> list[str]:
    """A judge's paragraph often praises or describes before it finds fault."""
    turn = next((place for place, sentence in enumerate(sentences) if _TURN.match(sentence)), 0)
    if any(FAULT.search(sentence) and says_why(sentence) for sentence in sentences[:turn]):
        turn = 0
    kept = [_TURN.sub("", sentence) for sentence in sentences[turn:]]
    return kept if turn else sorted(kept, key=lambda sentence: not _is_complaint(sentence))


@lru_cache(maxsize=1024)
def _is_complaint(sentence: str) -> bool:
    return bool(FAULT.search(sentence))


def _excerpt(texts: list[str]) -> str:
    text = "\n".join(texts)
    return _NOISE.sub("", ends(redact(text), _READ_CHARACTERS)) if text else ""


def _messages(trace: Any) -> tuple[list[dict[str, Any]], bool]:
    """Any trace as chat messages, and whether it came that way."""
    if trace is None:
        return [], False
    if isinstance(trace, dict) and isinstance(trace.get("messages"), list):
        trace = trace["messages"]
    if isinstance(trace, list) and all(isinstance(message, dict) and "role" in message for message in trace):
        return trace, bool(trace)
    # The errors in other JSON are read from its strings: as one line, it would be a single masked value.
    text = as_text(trace)
    log = text if isinstance(trace, str) else re.sub(r'\\n|", "|": "', "\n", text)
    return [{"role": "assistant", "content": text}, {"role": "tool", "content": log}], False


def _texts(messages: list[dict[str, Any]], *roles: str) -> list[str]:
    texts = []
    for content in (message.get("content") for message in messages if message.get("role") in roles):
        parts = content if isinstance(content, list) else [content or ""]
        texts.append("\n".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in parts))
    return texts


def bears_out(symptoms: Symptoms, claim: str) -> bool:
    """Whether what a label claims is true of this run."""
    return any(fits(statement, claim) for statement in symptoms.statements())


def fits(statement: str, claim: str) -> bool:
    """An ellipsis in the claim stands for any words."""
    return statement == claim or bool(_matcher(claim).fullmatch(statement))


@lru_cache(maxsize=1024)
def _matcher(claim: str) -> re.Pattern[str]:
    first, *rest = (rf"(?<![a-z]){re.escape(p)}(?![a-z])" if (p := part.strip()) else "" for part in claim.split("…"))
    later = [*(f"(?>.*?{part})" for part in rest[:-1]), *(f".*{part}" for part in rest[-1:])]
    return re.compile("".join([first, *later]), re.IGNORECASE | re.DOTALL)
