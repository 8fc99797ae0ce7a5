"""A simulated lookup that needs a rule for each of 24 codes. Four messages hide the causes, so each cure is small."""

import re
from statistics import fmean

from skills import settings

import curricle

COMPLAINTS = ("The postcode is unknown", "No tariff was found", "The carrier was misspelt", "A weight is missing")
CODES = [f"code{number}" for number in range(24)]


def parcels(split, count):
    return [{"id": f"{split}-{n}", "input": f"Parcel {n} of {split}", "code": n % len(CODES)} for n in range(count)]


def knowing(count):
    return {"rules": " ".join(CODES[:count])}


SEED = knowing(12)
TRAIN, VALIDATION = parcels("train", 120), parcels("held", 48)


class Lookup:
    """A parcel passes if the rules name its code, or its own id."""

    def __init__(self):
        self.runs = []

    def attempt(self, harness, parcel):
        if {CODES[parcel["code"]], parcel["id"]} & set(harness["rules"].split()):
            return curricle.Rollout(1.0, "Delivered.")
        return curricle.Rollout(0.0, COMPLAINTS[parcel["code"] % len(COMPLAINTS)])

    def run(self, harness, batch):
        self.runs += [(harness, parcel) for parcel in batch]
        return [self.attempt(harness, parcel) for parcel in batch]

    def ran(self, harness):
        return [parcel for one, parcel in self.runs if one == harness]


def truth(harness):
    return fmean(code in harness["rules"].split() for code in CODES)


def edited(harness, add=(), drop=()):
    return {"rules": " ".join(word for word in [*harness["rules"].split(), *add] if word not in drop)}


def cure(brief, drop=()):
    """Adds the rule that each scenario of the batch needs."""
    return edited(brief.parent, dict.fromkeys(CODES[item.data["code"]] for item in brief.scenarios), drop)


def shown(brief):
    return [one.item.id for one in (*brief.batch, *brief.examples)]


def memorise(brief, drop=()):
    return edited(brief.parent, shown(brief), drop)


def lookup(agent=None, budget=200, harness=SEED, train=TRAIN, validation=VALIDATION, run_dir=None, **chosen):
    evaluate = (agent or Lookup()).run
    return curricle.Curriculum(
        harness, train, validation, evaluate, max_rollouts=budget, run_dir=run_dir, settings=settings(**chosen)
    )


def play(search, write, patches=None):
    """Each brief with its patch and verdict, until the search ends or that many have been written."""
    told = []
    while len(told) != patches and (brief := search.ask()):
        told.append((brief, patch := write(brief), search.tell(patch)))
    return told


def broke(verdict):
    """How many earlier passes it says were broken, and of how many."""
    return tuple(map(int, re.search(r"it broke (\d+) of (\d+) earlier pass", verdict.reason).groups()))
