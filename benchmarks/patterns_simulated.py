"""Simulated failures whose cause is known. A model wrote the sentences; causes and topics vary independently."""

import random

from curricle.core.records import Trial

TOPICS = [
    ("Book a flight from Lisbon to Oslo for Maria", "flight", "booking the flight to Oslo"),
    ("Refund the damaged blender in Tom's order", "refund", "refunding the blender order"),
    ("Move the dentist appointment in my calendar", "calendar", "moving the dentist appointment"),
    ("Send the quarterly invoice to Acme", "invoice", "sending the Acme invoice"),
    ("Add three jazz albums to my playlist", "playlist", "adding jazz albums to the playlist"),
    ("Reserve a hotel room in Kyoto", "hotel", "reserving the Kyoto hotel"),
    ("Restart the staging database server", "database", "restarting the staging database"),
    ("Renew Priya's pharmacy prescription", "pharmacy", "renewing the prescription"),
]
CAUSES = {
    "timeout": ["the {tool} tool timed out after {n} seconds", "the {tool} request took too long and hit the timeout"],
    "json": ["the reply was not valid JSON", "the {tool} output could not be parsed as JSON at character {n}"],
    "permission": ["permission was denied for the {tool} API", "the agent was not authorized to access {tool} data"],
    "invented": ["the agent made up a {tool} id that does not exist", "it used a fabricated {tool} identifier"],
    "confirm": ["it went ahead without the user's confirmation", "the agent never asked the user to confirm"],
    "currency": ["the {tool} price was in the wrong currency", "it gave {n} dollars without converting to euros"],
    "loop": ["it looped on the same {tool} search {n} times", "the agent kept repeating one {tool} query in a loop"],
    "gave up": ["the agent gave up after one attempt", "it quit early and said that the task was impossible"],
}
FRAMES = ["While {doing}, {cause}.", "{Cause} when {doing}.", "{Tool} task failed: {cause}.", "{Cause}."]


def simulated_failures(count: int, seed: int = 0, causes: int = len(CAUSES)) -> tuple[list[Trial], list[str]]:
    rng = random.Random(seed)
    names = rng.sample(list(CAUSES), causes)
    labels = rng.choices(names, [1 / rank for rank in range(2, causes + 2)], k=count)
    failures = []
    for number, label in enumerate(labels):
        task, tool, doing = rng.choice(TOPICS)
        cause = rng.choice(CAUSES[label]).format(tool=tool, n=rng.randint(3, 90))
        frame = rng.choice(FRAMES)
        feedback = frame.format(doing=doing, cause=cause, Cause=cause[0].upper() + cause[1:], Tool=tool.title())
        failures.append(Trial(str(number), f"s{number}", 0.0, task, feedback))
    return failures, labels
