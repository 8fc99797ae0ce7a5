import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curricle.core.records import Item, Rollout, Setup
from curricle.curriculum.interface import Patch
from curricle.curriculum.loop import optimize
from curricle.curriculum.settings import Settings
from curricle.execution.pool import PoolRunner
from curricle.gaia2._harness import PLACEHOLDERS, PROMPT, TOOLS, build_harness, check_harness, tool_descriptions

STOCK = {"Emails__send_email": "Sends an email.", "Cabs__order_ride": "Orders a ride.\n## Notes\nAsk first."}
SEED = build_harness("Be useful.\n" + "\n".join(PLACEHOLDERS), STOCK)


@settings(deadline=None)
@given(st.dictionaries(st.sampled_from(sorted(STOCK)), st.text("ab #_\n{}<>é").map(str.strip), min_size=1))
def test_descriptions_survive_being_written_as_one_text(tools):
    tools = {name: text.replace("__", "_ _") for name, text in tools.items()}
    assert tool_descriptions(build_harness("", tools)) == tools


def test_headings_may_be_written_as_models_write_them():
    text = "Here you are.\r\n### `Emails__send_email`:\r\nCheck the address.\r\n"
    assert tool_descriptions({TOOLS: text}) == {"Emails__send_email": "Check the address."}
    assert check_harness(STOCK, {**SEED, TOOLS: text}) is None


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_a_dropped_placeholder_is_named(placeholder):
    assert placeholder in check_harness(STOCK, {**SEED, PROMPT: SEED[PROMPT].replace(placeholder, "")})


@pytest.mark.parametrize(
    ("harness", "reason"),
    [
        ({**SEED, TOOLS: "## Emails__send_mail\nSends."}, "Did you mean Emails__send_email?"),
        ({**SEED, TOOLS: "Always check twice."}, "describes no tool"),
        ({**SEED, "notes.md": ""}, "would not read notes.md"),
        ({TOOLS: SEED[TOOLS]}, f"no {PROMPT}"),
    ],
)
def test_an_edit_that_the_agent_would_never_see_is_refused(harness, reason):
    assert reason in check_harness(STOCK, harness)


def test_a_patch_that_corrects_ares_spelling_gets_no_rollout():
    run, events = [], []
    train, validation = ([Item(f"{split}{n}", [split, n]) for n in range(6)] for split in "tv")
    runner = PoolRunner(lambda harness, item: run.append(harness) or Rollout(0.0, "The email was not sent."))
    setup = Setup(SEED, train, validation, [], runner, check=lambda harness: check_harness(STOCK, harness))
    patch = Patch({**SEED, PROMPT: SEED[PROMPT].replace("curent", "current")})
    optimize(setup, lambda *_: patch, settings=Settings(embedder="text"), max_rollouts=40, on_event=events.append)
    assert any("<<curent_time_description>>" in event.data["reason"] for event in events if event.kind == "verdict")
    assert all(harness == SEED for harness in run)
