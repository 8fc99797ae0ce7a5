"""The loop for people who own their optimizer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from curricle.core.arguments import check_number
from curricle.core.awaiting import awaited
from curricle.core.errors import InputError
from curricle.core.items import as_items, check_harness
from curricle.core.records import Harness, Item, Rollout, Setup, Split
from curricle.curriculum.candidates import Candidate, find_candidate, read_candidates
from curricle.curriculum.interface import Brief, Failure, Patch, Result, Verdict
from curricle.curriculum.loop import answer, next_brief
from curricle.curriculum.notices import Notices
from curricle.curriculum.search import Search
from curricle.curriculum.settings import Settings
from curricle.curriculum.steering import FINISHED_BY_HAND
from curricle.execution.answers import lost_to
from curricle.execution.budget import Limits

Answer = Rollout | float | None
Evaluate = Callable[[Harness, list[Any]], Sequence[Answer] | Awaitable[Sequence[Answer]]]


class Curriculum:
    """Says what to patch next, judges each patch, and names the winner. You write the patches.

    After an exception, such as Paused or Ctrl-C, the same call carries on, and nothing is paid for twice.

    Args:
        seed: The harness to improve, from component name to text.
        train: Your scenarios, as any objects. Fields called `id`, `input` and `category` are used if present.
        validation: The tasks that judge candidates. They never appear in a brief.
        evaluate: `evaluate(harness, items)` gives a Rollout or a score for each item. None is an outage.
            It may be async.
        test: Tasks on which `result` compares the winner with the seed.
        max_rollouts: A hard ceiling on the search's rollouts.
        max_usd: A ceiling on dollars.
        run_dir: Where the run is kept. The same call then carries on from where it stopped.
        chunk_size: The most items in one call of `evaluate`, and so the most that a kill can lose.
        from_harness: A harness edited by hand, which joins the run as a candidate.
    """

    def __init__(
        self,
        seed: Mapping[str, str],
        train: Iterable[Any],
        validation: Iterable[Any],
        evaluate: Evaluate,
        *,
        test: Iterable[Any] = (),
        max_rollouts: int | None = None,
        max_usd: float | None = None,
        run_dir: str | Path | None = None,
        settings: Settings | None = None,
        chunk_size: int = 16,
        from_harness: Mapping[str, str] | None = None,
    ) -> None:
        check_harness(seed, "The seed harness")
        if from_harness is not None:
            check_harness(from_harness, "from_harness")
        if not callable(evaluate):
            raise InputError("evaluate must be a function of a harness and a list of items.")
        self._evaluate = evaluate
        self._test = as_items(test, "test")
        setup = Setup(dict(seed), as_items(train, "train"), as_items(validation, "validation"), self._test, self._run)
        self._search = Search(
            setup, settings or Settings(), Limits(max_rollouts, max_usd), run_dir, Notices(), chunk_size
        )
        self._by_hand = None if from_harness is None else dict(from_harness)
        self._asked: Brief | None = None
        self._result: Result | None = None
        self._closed = self._interrupted = False

    def ask(self) -> Brief | None:
        """The next patch to write, or None when the search is over. It is the same brief until `tell` answers it."""
        if self._result is not None:
            return None
        with self._working():
            self._asked = next_brief(self._search)
        return self._asked

    def tell(
        self,
        harness: Mapping[str, str] | None,
        *,
        before: Sequence[Answer] | None = None,
        after: Sequence[Answer] | None = None,
        usd: float | None = None,
        note: str = "",
    ) -> Verdict:
        """Hand back the whole patched harness, or None if you have no patch, and learn whether it is kept.

        Args:
            before: If you ran the parent on the brief's scenarios yourself, those rollouts, as further evidence.
            after: If you ran the patch on them, those rollouts. They are then not run again.
            usd: What the patch cost.
            note: Anything to keep with it, such as your reason for having no patch.
        """
        if (brief := self._asked) is None:
            raise InputError("No brief is waiting for a patch. Call ask first.")
        if harness is not None:
            check_harness(harness, "The patched harness")
        if usd is not None:
            check_number("usd", usd, 0)
        before, after = (None if given is None else _rollouts(given, len(brief.scenarios)) for given in (before, after))
        patch = Patch(None if harness is None else dict(harness), usd, str(note), reran_parent=before is not None)
        with self._working():
            if not self._search.patches.is_recorded(brief):
                self._search.hand_in(brief, patch, before or (), after or ())
            verdict = answer(self._search, brief, patch)
        self._asked = None
        return verdict

    @property
    def briefs_left(self) -> int | None:
        """Roughly how many more briefs the budget buys. None if nothing bounds them."""
        return self._search.briefs_left

    def failures(self, pattern: str | None = None) -> list[Failure]:
        """Every recorded failure of the open brief's pattern, or of the one with this id. They then count as shown."""
        with self._working(), self._search.steering() as steering:
            return steering.show_failures(self._asked, pattern)

    def candidates(self) -> list[Candidate]:
        """The seed, and then every patch that was run, each with its verdict and measured results."""
        with self._working():
            return read_candidates(self._search.database)

    def harness(self, candidate: str | None = None) -> Harness:
        """Any candidate's, and by default that of the best so far."""
        with self._working():
            search = self._search
            return search.harness(search.winner if candidate is None else find_candidate(search.database, candidate))

    def keep(self, candidate: str, *, reason: str = "") -> None:
        """Build on a candidate whatever its verdict was. A brief on another parent is withdrawn."""
        with self._working(), self._search.steering(spends=True) as steering:
            steering.keep(candidate, reason)
        self._forget_withdrawn_brief()

    def drop(self, candidate: str, *, reason: str = "") -> None:
        """Take back a kept patch, with those built on it. A brief on any of them is withdrawn."""
        with self._working(), self._search.steering() as steering:
            steering.drop(candidate, reason)
        self._forget_withdrawn_brief()

    def pin(self, scenario: str, *, undo: bool = False) -> None:
        """From now on, refuse any patch that breaks the training scenario with this id."""
        with self._working(), self._search.steering() as steering:
            steering.pin(str(scenario), undo=undo)

    def result(self) -> Result:
        """End the search, if it has not ended, with a run-off among the contenders. Then run the test tasks."""
        return self._end("The result was asked for.", final=False)

    def finish(self) -> Result:
        """Like `result`, but the run folder then holds a finished search, until its budget is raised."""
        return self._end(FINISHED_BY_HAND, final=True)

    def close(self) -> None:
        """Release the run folder, as `result` does."""
        if not self._closed:
            self._closed = True
            self._search.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _forget_withdrawn_brief(self) -> None:
        if not self._search.open_briefs():
            self._asked = None

    def _end(self, reason: str, *, final: bool) -> Result:
        if self._result is None:
            with self._working():
                self._asked = None
                self._search.finish(reason, final=final)
                self._result = self._search.result()
            self.close()
        return self._result

    @contextmanager
    def _working(self) -> Iterator[None]:
        if self._closed:
            raise InputError("This Curriculum is closed. Make another on the same run_dir to carry on.")
        if self._interrupted:
            self._search.reload()
        self._interrupted = True
        self._search.start(self._by_hand)
        yield
        self._search.wait()
        self._interrupted = False

    def _run(self, harness: Harness, items: Sequence[Item], split: Split) -> Iterator[dict[int, Rollout]]:
        try:
            answers = awaited(self._evaluate(harness, [item.data for item in items]))
            answers = list(answers) if isinstance(answers, Iterator) else answers
        except Exception as error:
            answers = lost_to(error, len(items), self._search.settings)
        yield dict(enumerate(_rollouts(answers, len(items))))


def _rollouts(answers: Any, count: int) -> list[Rollout]:
    listed = list(answers) if isinstance(answers, Iterable) and not isinstance(answers, str | Mapping) else None
    if listed is None or len(listed) != count:
        raise InputError(f"Expected {count} rollouts or scores, one for each item in order, but got {answers!r:.80}.")
    return [one if isinstance(one, Rollout) else Rollout(one) for one in listed]
