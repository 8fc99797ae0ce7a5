"""`curricle compare`: the gate on two sets of scores."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from curricle.cli import options
from curricle.cli.changes import as_code, markdown_changes, print_changes
from curricle.cli.terminal import plain, print_json, say
from curricle.core.errors import InputError

if TYPE_CHECKING:
    from curricle.evaluation.gate.comparison import Comparison, Rule

EXIT_CODES = {"accept": 0, "reject": 1, "undecided": 3}
_TASKS_SHOWN = 20
_NAME_CHARACTERS = 200


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The incumbent's scores, or a run folder or its export.")],
    new: Annotated[
        Path | None,
        typer.Argument(metavar="[NEW]", help="The candidate's. Leave out for OLD's winner against its seed."),
    ] = None,
    final: Annotated[
        bool, typer.Option("--final", help="No tasks will be added after this look. Finds smaller gains.")
    ] = False,
    max_broken: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Reject if more than N tasks broke.")
    ] = None,
    pass_mark: Annotated[
        float | None,
        typer.Option(metavar="X", help="A task breaks if it falls below X. By default, if it falls at all."),
    ] = None,
    lower_is_better: Annotated[
        bool, typer.Option("--lower-is-better", help="For scores such as an error rate.")
    ] = False,
    alpha: Annotated[float, typer.Option(help="The highest chance of a false accept, and of a false reject.")] = 0.05,
    allow_undecided: Annotated[
        bool, typer.Option("--allow-undecided", help="Exit with 0 when undecided, unless blanks could hide a reject.")
    ] = False,
    as_json: options.AsJson = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, as for a pull request.")] = False,
    format: options.Format = None,
    column: options.Column = None,
    old_column: options.OldColumn = None,
    new_column: options.NewColumn = None,
    records: options.Records = None,
    where: options.Where = None,
    old_where: options.OldWhere = None,
    new_where: options.NewWhere = None,
) -> None:
    """Say whether NEW is really better than OLD, and which tasks broke or were fixed.

    Exit codes: 0 accept (shown better), 1 reject (shown worse, or too many broke), 3 undecided, 2 bad input.

    Example: curricle compare main.csv branch.csv --final --max-broken 0
    """
    from curricle.evaluation.gate import comparison as gate
    from curricle.evaluation.gate.sources import read_sides

    if as_json and markdown:
        raise InputError("Give --json or --markdown, not both.")
    old_options, new_options = (
        options.reading(format, [*(column or ()), *(columns or ())], records, [*(where or ()), *(wanted or ())])
        for columns, wanted in ((old_column, old_where), (new_column, new_where))
    )
    one_sided = options.reading(None, [*(old_column or ()), *(new_column or ())], None, None)
    same_measure = "score" in (one_sided["columns"] or ())
    sides = read_sides(old, new, (old_options, new_options), lower_is_better=lower_is_better, same_measure=same_measure)
    rule = gate.Rule(alpha, final, max_broken, pass_mark, lower_is_better)
    comparison = gate.compare(sides.old.scores, sides.new.scores, **asdict(rule))
    if as_json:
        of_run = {"split": sides.split, "optimistic": sides.optimistic, "note": sides.note} if sides.split else {}
        print_json(asdict(comparison) | of_run)
    elif markdown:
        say(f"### {comparison.verdict.capitalize()}\n\n{comparison.reason}\n")
        for label, text in _facts(comparison, rule, as_code):
            say(f"- **{label}** {text}")
        if sides.note:
            say(f"\n{as_code(sides.note)}")
        for line in markdown_changes(comparison, sides):
            say(line)
    else:
        say(f"{comparison.verdict}: {comparison.reason}")
        for label, text in _facts(comparison, rule, str):
            say(f"{label:12}{text}")
        if sides.note:
            say(sides.note)
        if comparison.verdict == "undecided" and not final:
            say("This test allows for looking again as tasks are added. If this is your only look, use --final.")
        print_changes(comparison, sides)
    # A run that lost its scores must not pass for one without a regression.
    if allow_undecided and comparison.verdict == "undecided":
        if not gate.could_hide_a_loss(sides.old.scores, sides.new.scores, rule):
            return
        print("Not allowed through: the missing scores could hide a regression.", file=sys.stderr)
    raise typer.Exit(EXIT_CODES[comparison.verdict])


def _facts(result: "Comparison", rule: "Rule", as_name: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    def listing(tasks: list[str]) -> str:
        rest = f", and {len(tasks) - _TASKS_SHOWN:,} more (--json lists all)" if len(tasks) > _TASKS_SHOWN else ""
        names = (as_name(plain(task)[:_NAME_CHARACTERS]) for task in tasks[:_TASKS_SHOWN])
        return f"{len(tasks):,}: {', '.join(names)}{rest}" if tasks else "none"

    if result.difference is not None:
        notes = ", on the tasks that both scored" * (result.coverage < 1) + "; lower is better" * rule.lower_is_better
        yield "Difference", f"{result.difference:+.3f} (old {result.old_mean:.3f}, new {result.new_mean:.3f}{notes})"
    yield "Interval", f"{result.low:+.3f} to {result.high:+.3f} (each end {100 * (1 - result.alpha):g}% sure)"
    complete = round(result.coverage * result.tasks)
    yield "Coverage", f"{complete} of {result.tasks} tasks have all their scores, from {result.rollouts} rollouts"
    if result.coverage < 1:
        ends = f"{result.worst_case:+.3f}, best case {result.best_case:+.3f}"
        yield "Worst case", f"{ends}, whatever the missing scores are"
    yield "Broken", listing(result.broken)
    yield "Fixed", listing(result.fixed)
    if result.unchecked:
        yield "Unchecked", listing(result.unchecked)
