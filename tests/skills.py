"""A simulated agent that passes a task once its prompt names the task's skill, with a GEPA adapter that keeps count."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

from gepa import EvaluationBatch

import curricle
import curricle.gepa

MISTAKES = {
    "dates": "used the wrong time zone for the appointment",
    "paging": "read only the first page of search results",
    "units": "mixed up metres and feet in a distance",
    "quoting": "left a shell argument unquoted",
    "retries": "gave up after one refused connection",
    "rounding": "rounded the invoice total too early",
}
SEED = {"prompt": "Do the task. Mind dates."}


def tasks(split, count):
    skills = list(MISTAKES)
    return [{"id": f"{split}-{n}", "input": f"Request {n} of {split}", "skill": skills[n % 6]} for n in range(count)]


TRAIN, VALIDATION, TEST = tasks("train", 36), tasks("held", 18), tasks("final", 12)


def settings(**changes):
    return curricle.Settings(**{"embedder": "text", "outage_wait": 0, **changes})


def skills_in(harness):
    return {skill for skill in MISTAKES if skill in " ".join(harness.values())}


class Agent:
    """`luck` is the share of rollouts that fail anyway, and `duds` of patches that cure nothing.

    Both are fixed by the harness and the tasks, so that the agent is deterministic.
    """

    def __init__(self, luck=0.0, duds=0.0, usd=None):
        self.luck, self.duds, self.usd = luck, duds, usd
        self.batches, self.datasets = [], []

    @property
    def rollouts(self):
        return sum(len(ids) for _, ids in self.batches)

    def attempt(self, harness, task):
        if task["skill"] not in skills_in(harness):
            return 0.0, f"The agent {MISTAKES[task['skill']]}."
        if random.Random(f"{harness}{task['id']}").random() < self.luck:
            return 0.0, "The final state differs."
        return 1.0, "Passed."

    def edit(self, text, ids, feedback):
        wanted = [skill for words in feedback for skill, mistake in MISTAKES.items() if mistake in words]
        chance = random.Random(f"{text}{ids}")
        if not wanted or chance.random() < self.duds:
            return f"{text} Be careful ({chance.randrange(10**6)})."
        return f"{text} Mind {wanted[0]}."

    def paying_for(self, what):
        """Called before each batch of rollouts and each patch. Tests inject faults here."""

    # For Curriculum.

    def run(self, harness, batch):
        self.paying_for("rollouts")
        self.batches.append((dict(harness), [task["id"] for task in batch]))
        return [curricle.Rollout(*self.attempt(harness, task), usd=self.usd) for task in batch]

    def patch(self, brief):
        self.paying_for("patch")
        self.datasets.append(brief)
        ids, feedback = [item.id for item in brief.scenarios], [rollout.feedback for rollout in brief.rollouts]
        return {"prompt": self.edit(brief.parent["prompt"], ids, feedback)}

    # For GEPA.

    def evaluate(self, batch, candidate, capture_traces=False):
        rollouts = self.run(candidate, batch)
        traces = [self.trajectory(task, rollout) for task, rollout in zip(batch, rollouts, strict=True)]
        outputs = [{"said": f"Answer to {task['id']}", "usd": self.usd} for task in batch]
        return EvaluationBatch(outputs, [rollout.score for rollout in rollouts], traces if capture_traces else None)

    def trajectory(self, task, rollout):
        return {"id": task["id"], "feedback": rollout.feedback}

    def make_reflective_dataset(self, candidate, evaluation, components):
        records = [{"id": trace["id"], "Feedback": trace["feedback"]} for trace in evaluation.trajectories]
        return dict.fromkeys(components, records)

    def propose_new_texts(self, candidate, dataset, components):
        self.paying_for("patch")
        self.datasets.append(dataset)
        records = dataset[components[0]]
        ids, feedback = [record.get("id") for record in records], [record["Feedback"] for record in records]
        return {name: self.edit(candidate[name], ids, feedback) for name in components}


class Killed(BaseException):
    """Stands for the end of the process: nothing may catch it."""


def failing(agent, error, calls, what=("rollouts", "patch")):
    """Makes the agent raise on the given paid calls, counted from 0. `error` makes the exception."""
    made = iter(range(10**9))

    def paying_for(kind):
        if kind in what and next(made) in calls:
            raise error()

    agent.paying_for = paying_for
    return agent


class Lines(list):
    log = list.append


def on_gepa(adapter, **changes):
    arguments = {"seed_candidate": SEED, "trainset": TRAIN, "valset": VALIDATION, "max_metric_calls": 150}
    return curricle.gepa.optimize(
        **{**arguments, "adapter": adapter, "settings": settings(), "logger": Lines(), **changes}
    )


def curriculum(agent, **changes):
    arguments = {"seed": SEED, "train": TRAIN, "validation": VALIDATION, "evaluate": agent.run, "max_rollouts": 150}
    return curricle.Curriculum(**{**arguments, "settings": settings(), **changes})


def ask_and_tell(agent, patch_usd=None, **changes):
    with curriculum(agent, **changes) as search:
        while brief := search.ask():
            search.tell(agent.patch(brief), usd=patch_usd)
        return search.result()


def rows(run_dir, sql, *parameters):
    with closing(sqlite3.connect(Path(run_dir, "run.sqlite"))) as connection, connection:
        return connection.execute(sql, parameters).fetchall()


def account(run_dir):
    """Every decision, with what had been spent by then."""
    sql = "SELECT step, kind, data, rollouts, round(usd, 6) FROM events WHERE NOT superseded"
    return rows(run_dir, f"{sql} AND kind NOT IN ('paused', 'waiting') ORDER BY id")


def recorded(run_dir):
    return rows(run_dir, "SELECT count(*) FROM rollouts WHERE split != 'test'")[0][0]
