"""`dspy.GEPA`'s arguments, translated into those of `curricle.gepa.optimize`."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dspy
from dspy.teleprompt.gepa.gepa import AUTO_RUN_SETTINGS
from dspy.teleprompt.gepa.gepa_flex_utils import enumerate_flex_submodules
from dspy.teleprompt.gepa.gepa_utils import LoggerAdapter
from gepa.core.data_loader import DataLoader

from curricle.core.errors import InputError, suggest
from curricle.core.items import check_harness
from curricle.core.secrets import declare_key
from curricle.curriculum.settings import Settings
from curricle.dspy._adapter import ProgramAdapter
from curricle.dspy._results import detailed_results
from curricle.gepa import _arguments, optimize

# Under DSPy's logger, so that progress is shown or silenced as `dspy.GEPA`'s was.
_log = logging.getLogger("dspy.teleprompt.gepa.gepa")
_PASSED_ON = ("use_wandb", "wandb_api_key", "wandb_init_kwargs", "use_mlflow", "track_best_outputs", "perfect_score")
_SET_BY_DSPY = ("seed_candidate", "trainset", "valset", "adapter", "reflection_lm", "max_metric_calls", "run_dir")
# With the value of each that agrees with what curricle does.
_WITHOUT_EFFECT = {
    "use_merge": False,
    "max_merge_invocations": None,
    "skip_perfect_score": True,
    "warn_on_score_mismatch": False,
}


class GEPA(dspy.GEPA):
    """`dspy.GEPA` under curricle's curricula. Takes its arguments, and three more.

    Args:
        max_usd: A ceiling on dollars spent on rollouts, patches and judgments. It may be the only budget.
        settings: How to search.
        from_harness: Instructions edited by hand, by predictor name, which join the run as a candidate.
    """

    def __init__(
        self,
        metric: Callable[..., Any],
        *,
        max_usd: float | None = None,
        settings: Settings | None = None,
        from_harness: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        for name in kwargs.keys() & Settings.__dataclass_fields__.keys() - {"seed"}:
            raise InputError(f"{name} is a setting. Pass settings=curricle.Settings({name}=...).")
        budgets = [name for name in ("auto", "max_full_evals", "max_metric_calls") if kwargs.get(name) is not None]
        if len(budgets) > 1 or (not budgets and max_usd is None):
            raise InputError("Give one of auto, max_full_evals and max_metric_calls, or max_usd alone.")
        if kwargs.get("auto") not in (None, *AUTO_RUN_SETTINGS):
            raise InputError(f"auto is {kwargs['auto']!r}. Choose from: {', '.join(AUTO_RUN_SETTINGS)}.")
        if kwargs.get("reflection_lm") is None and kwargs.get("instruction_proposer") is None:
            raise InputError("Nothing would write the patches. Give reflection_lm, or instruction_proposer.")
        for name, agreeing in _WITHOUT_EFFECT.items():
            if kwargs.get(name, agreeing) != agreeing:
                _arguments.say_ignored(None, name)
        # DSPy insists on a count of calls.
        super().__init__(metric, **(kwargs if budgets else kwargs | {"max_metric_calls": 0}))
        self.max_metric_calls = kwargs.get("max_metric_calls")
        self.max_usd, self.settings, self.from_harness = max_usd, settings, from_harness

    def compile(self, student: Any, *, trainset: Any, teacher: Any = None, valset: Any = None) -> Any:
        """A copy of `student` with the instructions that curricle chose."""
        if teacher is not None:
            raise InputError("GEPA uses no teacher. Remove the argument.")
        seed = {name: predictor.signature.instructions for name, predictor in student.named_predictors()}
        seed |= {path: flex.module_src for path, flex in enumerate_flex_submodules(student).items()}
        if not seed:
            raise InputError("The program has no predictors to optimize. Is it already compiled, or frozen?")
        if self.from_harness is not None:
            check_harness(self.from_harness, "from_harness")
            for name in self.from_harness.keys() - seed.keys():
                raise InputError(f"from_harness names {name!r}, which is not a predictor. {suggest(name, list(seed))}")
        _check_examples("trainset", trainset)
        valset = valset if valset is not None and len(valset) else None
        if valset is not None:
            _check_examples("valset", valset)
        for model in (dspy.settings.lm, self.reflection_lm, *(predictor.lm for predictor in student.predictors())):
            declare_key("api_key", getattr(model, "kwargs", {}).get("api_key"))
        arguments = self._arguments()
        settings = self._settings(arguments)
        adapter = ProgramAdapter(student, self, settings, strict=arguments.get("raise_on_exception", True))
        result = optimize(
            seed,
            trainset,
            valset,
            adapter=adapter,
            reflection_lm=adapter,
            max_metric_calls=self._metric_calls(len(seed), trainset, valset),
            run_dir=None if self.log_dir is None else str(self.log_dir),
            max_usd=self.max_usd,
            settings=settings,
            chunk_size=None,
            from_harness=self.from_harness and seed | self.from_harness,
            **arguments,
        )
        program = adapter.build_program(result.best_candidate)
        if self.track_stats:
            program.detailed_results = detailed_results(result, adapter, settings.score_range[1])
        return program

    def _arguments(self) -> dict[str, Any]:
        """Merging is on by default in DSPy, so it is dropped rather than refused."""
        for name in self.gepa_kwargs.keys() & _SET_BY_DSPY:
            raise InputError(
                f"{name} cannot be in gepa_kwargs: it comes from the optimizer's own arguments. Remove it."
            )
        size = self.reflection_minibatch_size
        return {
            **{name: getattr(self, name) for name in _PASSED_ON},
            "candidate_selection_strategy": self.candidate_selection_strategy,
            "module_selector": self.component_selector,
            "logger": LoggerAdapter(_log),
            "display_progress_bar": True,
            # A default of DSPy's must not override the settings.
            **({"seed": self.seed} if self.seed else {}),
            **({} if size in (None, _arguments.USUAL_BATCH_SIZE) else {"reflection_minibatch_size": size}),
            **self.gepa_kwargs,
        }

    def _settings(self, arguments: dict[str, Any]) -> Settings:
        settings = _arguments.settings_from(arguments, self.settings)
        if self.settings is not None and self.settings.score_range != Settings().score_range:
            return settings
        low, high = min(self.failure_score, 0.0), max(self.perfect_score, 1.0)
        # A penalty for crashing must not turn a score of zero into a pass.
        mark = high / 2 if low < 0 and settings.pass_mark is None else settings.pass_mark
        return replace(settings, score_range=(low, high), pass_mark=mark)

    def _metric_calls(self, components: int, trainset: Any, valset: Any) -> int | None:
        """The same number that `dspy.GEPA` would aim at."""
        if self.auto is not None:
            return int(self.auto_budget(components, AUTO_RUN_SETTINGS[self.auto]["n"], len(valset or trainset)))
        if self.max_full_evals is not None:
            return int(self.max_full_evals * (len(trainset) + len(valset or ())))
        return self.max_metric_calls


def _check_examples(name: str, source: Any) -> None:
    examples = source.fetch(list(source.all_ids())) if isinstance(source, DataLoader) else source
    if not hasattr(examples, "__len__") or not len(examples):
        raise InputError(f"{name} is empty or not a list. Give a list of dspy.Example.")
    for position, example in enumerate(examples):
        try:
            example.inputs()
        except (AttributeError, ValueError):
            raise InputError(
                f"{name}[{position}] does not say which fields are inputs. Give dspy.Example(...).with_inputs(...)."
            ) from None
