"""The user's way of writing patches, whichever of GEPA's four it is, behind one interface."""

from __future__ import annotations

import logging
import random
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gepa.lm import LM
from gepa.proposer.reflective_mutation.reflection_lm import ReflectionProposal, StatelessReflectionLM
from gepa.strategies.instruction_proposal import InstructionProposalSignature

from curricle.core.awaiting import awaited
from curricle.core.errors import CurricleError, InputError
from curricle.core.items import check_harness, some
from curricle.core.outages import Fault, classify, is_outage
from curricle.core.secrets import declare_key, redact
from curricle.core.writer_view import for_prompt, masked, unmasked
from curricle.curriculum.interface import Brief, Patch
from curricle.curriculum.settings import Settings
from curricle.gepa._arguments import say_ignored
from curricle.gepa._records import Dataset, Records
from curricle.llm import edits
from curricle.llm.replies import finish, without_reasoning

CUT_OFF = "the reflection model's reply was cut off; ask for a shorter text, or raise its max_tokens"
_FENCE = "```"
_log = logging.getLogger("curricle")
_FAILURES_IN_A_ROW = 3


class UnusableReply(Exception):
    """The reflection model answered and was paid, but its answer is no patch."""


def is_cut_off(choice: Any) -> bool:
    """LiteLLM and DSPy turn a finish reason that they do not know into "stop", so the provider's own is read too."""
    reasons = [getattr(choice, "finish_reason", "stop")]
    match getattr(choice, "provider_specific_fields", None) or getattr(choice, "provider_data", None):
        case {"native_finish_reason": own} | {"choices": [{"finish_reason": own}, *_]}:
            reasons.append(own)
    return any(finish(reason) != "whole" for reason in reasons)


class ReflectionModel:
    """Gives GEPA only whole answers, without reasoning. GEPA would take a cut-off reply for the new text."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._call = threading.local()
        if isinstance(model, LM):
            # Only this hook is told why a reply ended. It is set in place, as the caller reads this LM's total_cost.
            model._check_truncation = self._note_ending  # type: ignore[method-assign]

    def __call__(self, prompt: Any) -> str:
        self._call.cut_off = False
        answer = without_reasoning(awaited(self._model(prompt)) or "").strip()
        left_open = answer.count(_FENCE) % 2 and not answer.endswith(_FENCE)
        if self._call.cut_off or left_open:
            raise UnusableReply(CUT_OFF)
        if not answer:
            raise UnusableReply("the reflection model's reply ended before any answer; raise its max_tokens")
        return answer

    def _note_ending(self, choices: list[Any]) -> None:
        LM._check_truncation(self._model, choices)
        self._call.cut_off = any(map(is_cut_off, choices))


class Reflection:
    def __init__(self, adapter: Any, arguments: Mapping[str, Any], settings: Settings) -> None:
        self._written: dict[tuple[int, int], ReflectionProposal] = {}
        """With their prompts and raw replies, for GEPA's callbacks."""
        self._settings = settings
        own, custom = getattr(adapter, "propose_new_texts", None), arguments.get("custom_candidate_proposer")
        self._function = own or custom
        self._strategy: Any = arguments.get("reflection_strategy")
        template = arguments.get("reflection_prompt_template")
        model: Any = arguments.get("reflection_lm")
        _check_one_writer(own, custom, self._strategy, model, template)
        options, logger = arguments.get("reflection_lm_kwargs"), arguments.get("logger")
        for name, value in (options or {}).items():
            declare_key(name, value)
        bound = _bind(self._strategy, options, template, logger, settings.seed)
        if options and not isinstance(model, str) and "lm_kwargs" not in bound:
            say_ignored(logger, "reflection_lm_kwargs", "it applies to a reflection_lm that is given by name")
        if template and (custom or self._strategy) and "reflection_prompt_template" not in bound:
            say_ignored(logger, "reflection_prompt_template", "your own proposer or strategy writes the patches")
        if isinstance(model, str):
            model = LM(model, **(options or {}))
        self._meter = self._strategy or model
        is_unmetered = self._strategy is not None and not hasattr(self._meter, "total_cost")
        if is_unmetered and arguments.get("max_reflection_cost"):
            raise InputError(
                "max_reflection_cost needs a reflection_strategy with total_cost. Add it, or drop the limit."
            )
        self._asks_for_edits = self._function is None and self._strategy is None and template is None
        if self._function is None and self._strategy is None:
            for one in template.values() if isinstance(template, dict) else [template]:
                InstructionProposalSignature.validate_prompt_template(one)
            self._strategy = StatelessReflectionLM(ReflectionModel(model), template, logger)
        self._metered = getattr(self._meter, "total_cost", 0.0)
        self._mutex = threading.Lock()
        self._failures = _FAILURES_IN_A_ROW - 1 if arguments.get("raise_on_exception", True) else 0

    def forgive_a_first_failure(self) -> None:
        """In a resumed run, the reflection has been seen to work."""
        self._failures = 0

    def proposal(self, brief: Brief, patch: Patch) -> ReflectionProposal:
        """What was written for the brief. A patch from the record has only its new texts."""
        written = self._written.pop((brief.step, brief.index), ReflectionProposal({}))
        changed = {name: text for name, text in (patch.harness or {}).items() if text != brief.parent.get(name)}
        return replace(written, new_texts=changed)

    def patch(self, brief: Brief, records: Records, components: list[str]) -> Patch:
        """A stray failure costs one attempt, as in GEPA. One on the first call, or several in a row, stop the run."""
        shown = masked(brief.parent)
        try:
            proposal = self._reflect_on_what_fits(dict(shown), records, components)
        except UnusableReply as reason:
            _log.warning("Going on without this patch: %s.", reason)
            return Patch(None, self._price(), str(reason))
        except Exception as error:
            passed_on = is_outage(error, self._settings.is_outage) or isinstance(error, CurricleError)
            self._failures += not passed_on
            if passed_on or self._failures >= _FAILURES_IN_A_ROW:
                vars(error)["usd"] = self._price()  # Replies for other components may have been paid for.
                raise
            said = redact(f"{type(error).__name__}: {error}")
            _log.warning("The reflection failed (%s). Going on without this patch.", said)
            return Patch(None, self._price(), said)
        self._failures = 0
        self._written[brief.step, brief.index] = proposal
        if not isinstance(proposal.new_texts or {}, Mapping):
            raise InputError(f"The patch is {proposal.new_texts!r:.60}. Return a dict from component name to new text.")
        if unknown := [name for name in proposal.new_texts or {} if name not in brief.parent]:
            raise InputError(
                f"The patch names components that the candidate lacks: {some(unknown)}. Use its own names."
            )
        if not proposal.new_texts:
            return Patch(None, self._price())
        check_harness(edited := {**shown, **proposal.new_texts}, "The patch")
        return Patch(unmasked(edited, brief.parent), self._price())

    def _reflect_on_what_fits(self, parent: dict[str, str], records: Records, names: list[str]) -> ReflectionProposal:
        for dataset in records.ever_shorter():
            try:
                return self._reflect(dict(parent), dataset, names)
            except Exception as error:
                if classify(error) is not Fault.TOO_LONG:
                    raise
        raise UnusableReply("even one shortened record is too long for the reflection model; choose a larger one")

    def _reflect(self, parent: dict[str, str], dataset: Dataset, components: list[str]) -> ReflectionProposal:
        if self._function is not None:
            return ReflectionProposal(awaited(self._function(parent, dataset, components)))
        if isinstance(self._strategy, StatelessReflectionLM):
            dataset = for_prompt(dataset)
        if self._asks_for_edits:
            return self._ask_for_edits(parent, dataset, components)
        answer: tuple[ReflectionProposal, Any] = awaited(self._strategy.reflect(parent, dataset, components))
        proposal, self._strategy = answer
        return proposal

    def _ask_for_edits(self, parent: dict[str, str], dataset: Dataset, components: list[str]) -> ReflectionProposal:
        templates = {name: edits.template(name, text) for name, text in parent.items()}
        strategy = StatelessReflectionLM(self._strategy.lm, templates, self._strategy.logger)
        proposal, _ = strategy.reflect(parent, dataset, components)
        proposal.new_texts = {name: edits.edited(name, parent[name], new) for name, new in proposal.new_texts.items()}
        return proposal

    def _price(self) -> float | None:
        with self._mutex:
            before, self._metered = self._metered, getattr(self._meter, "total_cost", 0.0)
            return float(self._metered - before) or None


def _bind(strategy: Any, options: Any, template: Any, logger: Any, seed: int) -> list[str]:
    """After 0.1.4, GEPA hands these to a strategy that has a method for them. Returns those that it took."""
    given = {"rng": random.Random(seed), "logger": logger, "lm_kwargs": options, "reflection_prompt_template": template}
    taken = [name for name in given if hasattr(strategy, f"bind_{name}")]
    for name in taken:
        getattr(strategy, f"bind_{name}")(given[name])
    return taken


def _check_one_writer(own: Any, custom: Any, strategy: Any, model: Any, template: Any) -> None:
    writers = {"adapter.propose_new_texts": own, "custom_candidate_proposer": custom, "reflection_strategy": strategy}
    if len(given := [name for name, writer in writers.items() if writer is not None]) > 1:
        raise InputError(f"Both {given[0]} and {given[1]} would write the patches. Give one of them.")
    if not given and model is None:
        raise InputError("Nothing would write the patches. Give reflection_lm, or an adapter with propose_new_texts.")
    if own is not None and template is not None:
        raise InputError("The adapter writes its own patches, so reflection_prompt_template has no effect. Remove it.")
