import html
import pickle
import re
import shutil
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import curricle, query
from report_runs import report, status

from curricle.report.diffs import diff
from curricle.report.tasks import classify
from curricle.report.text import clip, page_bytes
from curricle.store.database import Database
from curricle.store.events import read_events


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


@pytest.fixture(scope="module")
def page(finished):
    return report(finished[0]).read_text()


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


def section(page, name):
    return html.unescape(page.partition(f'<section id="{name}"')[2].partition("</section>")[0])


def test_every_decision_is_listed_with_its_reason(finished, page):
    with Database.read(finished[0]) as database:
        events = [event for event in read_events(database) if event.kind in ("step", "verdict")]
    decisions = section(page, "decisions")
    assert len(re.findall('<tr class="[dpv]"', decisions)) == len(events) > 10
    assert all(event.data["reason"] in decisions for event in events)


def test_every_candidate_is_shown_with_what_it_added(finished, page):
    lineage = section(page, "lineage")
    candidates = query(finished[0], "SELECT id, step FROM candidates WHERE parent IS NOT NULL")
    assert len(candidates) > 2
    for name, step in candidates:
        entry = lineage.partition(f'id="{name}"')[2].partition("</details>")[0]
        assert re.search(rf"<ins>Mind \w+ \({step}\)\.</ins>", entry)


def test_patterns_have_examples_traces_and_fixes(page):
    patterns = section(page, "patterns")
    for expected in ("Shell syntax error from bad quoting.", "assistant: I tried.", "tag accepted", "tag rejected"):
        assert expected in patterns


def test_every_link_leads_somewhere_in_the_page(page):
    tags = [attributes for _, attributes in Tags(page).found]
    ids = [tag["id"] for tag in tags if "id" in tag]
    links = {tag[name] for tag in tags for name in ("href", "xlink:href", "src") if name in tag} - {"#", "data:,"}
    assert len(links) > 10
    assert links <= {f"#{name}" for name in ids}
    assert len(ids) == len(set(ids))


def test_markup_stays_text(planted):
    text = report(planted, "--title", "<i class=planted>").read_text()
    assert not [tag for tag, found in Tags(text).found if tag in ("script", "img") or found.get("class") == "planted"]
    assert "&lt;script&gt;" in text
    assert "{{ 7*7 }}" in text
    assert not re.search("[\x00\x1b\u202e]", text)


def test_merged_and_muted_patterns_show_at_once(copy):
    first, second, *others = (pattern["id"] for pattern in status(copy)["patterns"])
    curricle("patterns", "merge", first, second, "--run", copy)
    curricle("patterns", "mute", first, "--run", copy)
    text = report(copy).read_text()
    assert [pattern["id"] for pattern in status(copy)["patterns"]] == [*others, first]
    assert "tag muted" in section(text, "patterns")
    assert section(text, "decisions").count("tag edit") == 2


def test_stored_objects_are_never_unpickled(copy, monkeypatch):
    with Database.write(copy, "search") as database:
        database.query("UPDATE rollouts SET native = ?", [pickle.dumps(print)])
    monkeypatch.setattr("curricle.store.native.unpack", lambda packed: pytest.fail("unpickled"))
    assert "Yes: +50.0 points" in report(copy).read_text()
    assert "native" not in curricle("export", "rollouts", "--traces", "--run", copy)


def test_a_key_that_reached_the_store_is_not_passed_on(copy, monkeypatch):
    with Database.write(copy, "search") as database:
        for table in ("rollouts", "failures"):
            database.query(f"UPDATE {table} SET feedback = 'Refused: correct-horse-battery'")
    monkeypatch.setenv("SERVICE_KEY", "correct-horse-battery")
    exports = [curricle("export", "rollouts", "--run", copy, "--format", name) for name in ("csv", "jsonl")]
    for text in (report(copy).read_text(), *exports):
        assert "Refused: [secret:SERVICE_KEY]" in text
        assert "horse" not in text


@pytest.mark.parametrize("command", [["report"], ["export", "rollouts", "--format", "csv"]])
def test_bad_paths_are_explained_and_the_run_is_untouched(copy, tmp_path, command):
    def refusal(run, output):
        return curricle(*command, "--run", run, "--output", output, refused=True)

    before = (copy / "run.sqlite").read_bytes()
    (tmp_path / "link").symlink_to(copy / "run.sqlite")
    assert "no run in" in refusal(tmp_path / "absent", tmp_path / "out")
    assert "is a folder" in refusal(copy, tmp_path)
    assert "run's own file" in refusal(copy, copy / "run.sqlite")
    assert "run's own file" in refusal(copy, tmp_path / "link")
    assert "Cannot write" in refusal(copy, copy / "run.sqlite" / "out")
    curricle(*command, "--run", copy, "--output", tmp_path / "new" / "folder" / "out")
    assert (copy / "run.sqlite").read_bytes() == before


def test_a_damaged_store_leaves_the_last_report_in_place(copy):
    earlier = report(copy)
    before, whole = earlier.read_bytes(), (copy / "run.sqlite").read_bytes()
    (copy / "run.sqlite").write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\xff"))
    assert "damaged" in curricle("report", "--run", copy, "--output", earlier, refused=True)
    assert earlier.read_bytes() == before
    assert not list(copy.parent.glob(".curricle*"))


@pytest.mark.parametrize(
    ("runs", "group"),
    [
        ([], "unknown"),
        ([[0, 1]], "unknown"),
        ([[0], [1]], "telling"),
        ([[0.6], [0.7]], "telling"),
        ([[0, 0], [1, 1]], "telling"),
        ([[0, 1, 0], [1, 0, 1]], "noisy"),
        ([[0, 1], [1, 0]], "noisy"),
        ([[0.9], [0.95]], "passed"),
        ([[0], [0]], "failed"),
        ([[0], *[[1]] * 6], "passed"),
    ],
)
def test_which_tasks_tell_candidates_apart(runs, group):
    assert classify(runs, 0.5)[0] == group


def test_a_change_deep_in_a_long_line_is_what_the_diff_shows():
    words = "Be careful. " * 2_000
    _, removed, added = diff([("prompt", f"{words}Use yards. {words}", f"{words}Use metres. {words}")], 2_000).lines
    assert (removed.text, added.text) == ("yard", "metre")
    assert added.lead.endswith("careful. Use ")


_TEXTS = st.lists(st.text("ab<é", min_size=1, max_size=3), max_size=12)


@settings(deadline=None)
@given(_TEXTS, _TEXTS)
def test_a_diff_accounts_for_every_line(old, new):
    lines = diff([("prompt", "\n".join(old), "\n".join(new))], 10**6).lines
    removed, added = ([n.lead + n.text + n.trail for n in lines if n.kind == kind] for kind in ("removed", "added"))
    assert sorted(old + added) == sorted(new + removed)


@settings(deadline=None)
@given(st.text('a<"中\n', max_size=60), st.integers(1, 300), st.integers(10, 3_000))
def test_texts_and_diffs_keep_to_their_room(piece, times, room):
    text = piece * times
    assert page_bytes(clip(text, room)) <= room
    assert page_bytes(text) > room or clip(text, room) == text
    assert sum(page_bytes(n.lead + n.text + n.trail) for n in diff([("prompt", piece, text)], room).lines) <= room
