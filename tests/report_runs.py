"""Real searches and ingests on a toy problem, for tests of what is shown about them."""

import json
from itertools import cycle

from projects import SKILLS, curricle

from curricle.core.records import Item, Rollout, Setup
from curricle.curriculum.interface import Patch
from curricle.curriculum.loop import optimize
from curricle.curriculum.settings import Settings

MARKUP = (
    '</pre></script></title>"\'><script>document.title="ran"</script><img class=planted src=planted.png>'
    "<b class=planted>{{ 7*7 }} $\\frac$ \x1b[31m[bold]\u202e\ud800\x00 é中"
)
INCURABLE = "quoting"
FEEDBACK = {
    "dates": "Dates were written month first.",
    "paging": "Stopped paging after ten results, missing later ones.",
    "units": "Wrong units: gave miles for kilometres.",
    "quoting": "Shell syntax error from bad quoting.",
}


def items(split, count, planted=""):
    # A test task with a training scenario's input would not be held out.
    request = "Test request" if split == "test" else "Request"
    return [
        Item(f"{split}-{n}{planted[:100]}", (split, n, skill), f"{request} {n}{planted}", f"{skill}{planted}")
        for n, skill in zip(range(count), cycle(SKILLS))
    ]


def search(run_dir, *, rollouts=200, test=40, planted="", before_rollout=None, propose=None, usd=None, **options):
    """A task passes once the harness names its skill, except for one skill that nothing cures.

    The skill named by the option `brittle` fails its test tasks after any patch.
    """
    component, brittle = f"prompt{planted}", options.pop("brittle", None)

    def runner(harness, tasks, split):
        for position, task in enumerate(tasks):
            if before_rollout:
                before_rollout(split)
            skill = task.data[2]
            passed = skill != INCURABLE and skill in harness[component]
            passed &= (skill, split) != (brittle, "test") or harness == setup.seed
            feedback = "Passed." if passed else FEEDBACK[skill] + planted
            trace = [{"role": "user", "content": task.input}, {"role": "assistant", "content": f"I tried.{planted}"}]
            yield {position: Rollout(float(passed), feedback, {"answer": planted, "odds": float("nan")}, trace, usd)}

    def mind_the_skill(brief, journal):
        text = f"{brief.parent[component]}Mind {brief.scenarios[0].data[2]} ({brief.step}).{planted}\n"
        return Patch({component: text}, usd and 10 * usd, f"A reminder.{planted}")

    tests = items("train", test) if options.get("overlapping") else items("test", test)
    splits = items("train", 24, planted), items("validation", 12, planted), tests
    setup = Setup({component: "Mind dates.\n"}, *splits, runner, overlapping=options.pop("overlapping", False))
    on_event = options.pop("on_event", None)
    settings = Settings(embedder="text", outage_wait=0, outage_retries=1, **options)
    return optimize(
        setup, propose or mind_the_skill, settings=settings, max_rollouts=rollouts, run_dir=run_dir, on_event=on_event
    )


def ingest(run_dir, *, planted="", candidate="v1", failing=("paging", "units")):
    """Twenty runs, five for each skill."""
    records = [
        {
            "id": f"run-{n}",
            "scenario": f"case-{n}",
            "score": int(skill not in failing),
            "input": f"Request {n}{planted}",
            "feedback": FEEDBACK[skill] + planted if skill in failing else "",
        }
        for n, skill in enumerate(SKILLS * 5)
    ]
    file = run_dir.with_suffix(".jsonl")
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    curricle("patterns", "ingest", file, "--run", run_dir, "--embedder", "text", "--candidate", candidate)


def report(run_dir, *options):
    page = run_dir.with_suffix(".html")
    curricle("report", "--run", run_dir, "--output", page, *options)
    return page


def status(run_dir):
    return json.loads(curricle("status", "--run", run_dir, "--json"))
