import json

import pytest
from scripted_server import ScriptedServer, judge
from typer.testing import CliRunner

from curricle.cli.main import build_app
from curricle.core.errors import CurricleError, InputError
from curricle.core.records import Trial
from curricle.patterns import ingest as pattern_ingest
from curricle.patterns.book import PatternBook
from curricle.patterns.views import PatternViews
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

SLOW, JSON, MONEY = "The tool timed out.", "The reply was not valid JSON.", "The price was in the wrong currency."
NIGHT = {"a": SLOW, "b": SLOW, "c": "The request hit the timeout.", "d": JSON, "e": JSON, "f": MONEY, "g": None}
AXES = ["--severity", 1, "--fixability", 1, "--breadth", 0.5, "--side-effect", 0.5]


class Patterns:
    def __init__(self, folder):
        self.folder, self.run, self.app = folder, folder / "run", build_app()

    def text(self, *arguments):
        words = ["patterns", *map(str, arguments), "--run", str(self.run)]
        result = CliRunner().invoke(self.app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    def __call__(self, *arguments):
        return json.loads(self.text(*arguments, "--json").stdout)

    def ingest(self, feedback, *options):
        """Scenario to feedback; None is a pass."""
        rows = [{"id": s, "scenario": s, "score": int(not text), "feedback": text} for s, text in feedback.items()]
        (path := self.folder / "night.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return self("ingest", path, *options)

    def of(self, failure):
        return {each["id"]: each["patterns"] for each in self("export")["failures"]}[failure][0]


@pytest.fixture
def empty(tmp_path):
    return Patterns(tmp_path)


@pytest.fixture
def patterns(empty):
    empty.ingest(NIGHT)
    return empty


def test_ingest_counts_every_kind_of_record_and_names_the_bad_one(empty, tmp_path):
    rows = [{"id": n, "scenario": n, "score": score, "feedback": SLOW} for n, score in enumerate([1, None, 0])]
    (path := tmp_path / "runs.jsonl").write_text("\n".join([json.dumps(rows[0]), "{oops", *map(json.dumps, rows[1:])]))
    result = empty.text("ingest", path)
    assert "Read 1 pass, 1 failure, 1 outage, 1 unreadable record." in result.stdout
    assert "runs.jsonl" in result.stderr
    assert "line 2" in result.stderr
    assert [failure["id"] for failure in empty("export")["failures"]] == ["2"]


def test_columns_and_the_pass_mark_can_be_chosen(empty, tmp_path):
    (path := tmp_path / "runs.csv").write_text(f"case,grade,why\nx,0.7,{SLOW}\ny,0.9,fine\n")
    columns = ["--column", "scenario=case", "--column", "score=grade", "--column", "feedback=why"]
    assert empty("ingest", path, *columns)["new_failures"] == 0
    assert empty("ingest", path, *columns, "--pass-mark", 0.8)["new_failures"] == 1
    assert empty("list")[0]["label"] == "The tool timed out"


def test_an_export_through_a_link_does_not_overwrite_the_run(patterns, tmp_path):
    (tmp_path / "link").symlink_to(patterns.run / "run.sqlite")
    with pytest.raises(InputError, match="run's own file"):
        patterns.text("export", "--output", tmp_path / "link")
    patterns.text("export", "--output", tmp_path / "patterns.json")
    assert json.loads((tmp_path / "patterns.json").read_text()) == patterns("export")


def test_ingesting_twice_adds_nothing(patterns):
    before = patterns("export")
    again = patterns.ingest(NIGHT)
    assert (again["failures"], again["already_ingested"], again["new_failures"]) == (6, 7, 0)
    assert patterns("export") == before


def test_a_later_ingest_moves_nothing_and_may_reuse_ids(patterns):
    before = patterns("export")["failures"]
    assert patterns.ingest({"a": JSON, "h": "Timed out waiting.", "i": "It invented a customer."})["new_patterns"] == 1
    after = patterns("export")["failures"]
    assert all(failure in after for failure in before)
    assert len(after) == 9
    assert patterns.of("h") == patterns.of("a")
    assert [pair["id"] for pair in patterns("show", patterns.of("a"))["together"]] == [patterns.of("d")]


def test_the_order_within_an_ingest_does_not_matter(patterns, tmp_path):
    (other := tmp_path / "other").mkdir()
    Patterns(other).ingest(dict(reversed(NIGHT.items())))
    assert Patterns(other)("export") == patterns("export")


def test_another_embedder_can_carry_on(patterns):
    patterns.ingest({"h": "The tool timed out again."}, "--embedder", "text")
    assert patterns.of("h") == patterns.of("a")


def test_a_long_ingest_keeps_a_bounded_sample_and_carries_on_after_an_interruption(monkeypatch):
    monkeypatch.setattr(pattern_ingest, "_READ_AT_ONCE", 20)
    monkeypatch.setattr(pattern_ingest, "_GROUPED_AT_ONCE", 40)
    monkeypatch.setattr("curricle.patterns.offline.MAX_EXEMPLARS", 15)
    texts = [f"{(SLOW, JSON, MONEY)[n % 3]} {chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(120)]
    trials = [Trial(str(n), str(n), 0, "", text) for n, text in enumerate(texts)]

    def interrupted():
        yield from trials[:70]
        raise KeyboardInterrupt

    with Database.write(None, "ingest") as database:
        with pytest.raises(KeyboardInterrupt):
            pattern_ingest.Ingest(database, embedder="text").run(interrupted())
        progress = []
        tally = pattern_ingest.Ingest(database, embedder="text").run(trials, lambda t: progress.append(t.failures))
        assert (tally.already_ingested, tally.new_failures) == (40, 80)
        assert progress == [20, 40, 60, 80, 100, 120]
        assert [pattern["failures"] for pattern in PatternViews(database).summaries()] == [40, 40, 40]
        assert len(database.query("SELECT 1 FROM exemplars")) == 15


def test_among_many_failures_the_odd_ones_share_one_pattern():
    trials = [Trial(str(n), str(n), 0, "", text) for n, text in enumerate([SLOW, JSON] * 200 + [MONEY, "Rude tone."])]
    with Database.write(None, "ingest") as database:
        pattern_ingest.Ingest(database, embedder="text").run(trials)
        *_, rare = found = PatternViews(database).summaries()
    assert [pattern["failures"] for pattern in found] == [200, 200, 2]
    assert rare["label"].startswith("Rare failures")


def test_a_pattern_is_resolved_regresses_and_gets_stuck(patterns):
    pattern, statuses = patterns.of("d"), []
    nights = [{"d": None}, {"e": None}, {"x": None}, {"d": JSON}, {"d": JSON}, {"d": JSON}, {"d": None}]
    for number, night in enumerate(nights):
        patterns.ingest(night, "--candidate", f"v{number}")
        statuses.append(patterns("show", pattern)["status"])
    assert statuses == ["active", "resolved", "resolved", "regressed", "regressed", "stuck", "resolved"]
    assert [each["id"] for each in patterns("list", "--status", "resolved")] == [pattern]
    assert [each["failing"] for each in patterns("scenarios", pattern)] == [False, False]
    assert patterns("score")[-1]["id"] == pattern
    assert "Became resolved at step 3, regressed at step 5" in patterns.text("show", pattern).stdout


def night(path, *scores):
    """One run of the same task for each score."""
    rows = [{"id": n, "scenario": "t", "score": s, "feedback": "" if s else SLOW} for n, s in enumerate(scores)]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize("kept", ["a file each", "one file, overwritten", "a growing folder"])
def test_a_failure_that_comes_back_word_for_word_is_a_regression(empty, tmp_path, kept):
    (folder := tmp_path / "nights").mkdir()
    seen = []
    for number, score in enumerate([0, 1, 0, 1, 0]):
        path = night(folder / f"{0 if 'overwritten' in kept else number}.jsonl", score)
        for _ in range(2):
            empty("ingest", folder if "folder" in kept else path, "--embedder", "text")
            path.touch()
        seen += [(each["status"], each["failures"]) for each in empty("list")]
    assert seen == [("active", 1), ("resolved", 1), ("regressed", 2), ("resolved", 2), ("regressed", 3)]


def test_an_old_file_given_again_is_no_regression(empty, tmp_path):
    for path in [night(tmp_path / "0.jsonl", 0), night(tmp_path / "1.jsonl", 1), tmp_path / "0.jsonl"]:
        empty("ingest", path, "--embedder", "text")
    assert [(each["status"], each["failures"]) for each in empty("list")] == [("resolved", 1)]


def test_a_repeat_that_fails_as_it_did_last_night_keeps_its_pattern_alive(empty, tmp_path):
    for path in [night(tmp_path / "0.jsonl", 0, 0), night(tmp_path / "1.jsonl", 0, 1)]:
        empty("ingest", path, "--embedder", "text")
    assert [each["status"] for each in empty("list")] == ["active"]


def test_one_relapse_among_many_cures_is_no_regression(empty):
    nights = ["abcde", "de", "ae"]
    for number, failing in enumerate(nights):
        empty.ingest({name: SLOW * (name in failing) for name in "abcde"}, "--candidate", number)
    assert [each["status"] for each in empty("list")] == ["active"]


def test_a_rows_tags_are_its_patterns(empty, tmp_path):
    rows = [{"id": n, "score": 0, "feedback": SLOW, "tags": tags} for n, tags in enumerate([["dns"], ["dns"], []])]
    (path := tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    empty("ingest", path, "--embedder", "text")
    assert [(each["label"], each["failures"]) for each in empty("list")] == [("dns", 2), (SLOW[:-1], 1)]


def test_failures_with_no_cause_get_the_remedy_once(empty):
    empty.ingest({"a": "Wrong.", "b": "Incorrect", "c": SLOW})
    assert empty.text("list").stdout.count("Give them feedback") == 1


def test_rename_mute_and_merge_survive_later_ingests(patterns):
    slow, parsing, money = map(patterns.of, "adf")
    patterns("rename", slow[:6], "Slow tools")
    patterns("mute", slow)
    assert patterns("merge", parsing, money)[0]["failures"] == 3
    patterns.ingest({"h": SLOW, "i": "The total was in another currency."})
    assert (patterns.of("h"), patterns.of("i")) == (slow, parsing)
    assert [each["id"] for each in patterns("list")] == [parsing]
    assert patterns("show", money)["id"] == parsing
    assert patterns("mute", slow, "--undo")[0]["label"] == "Slow tools"
    assert len(patterns("list")) == 2


def test_a_split_survives_and_attracts_its_like(patterns):
    kept, new = patterns("split", patterns.of("a"), "--scenario", "c", "--label", "Requests")
    assert (kept["failures"], new["failures"]) == (2, 1)
    patterns.ingest({"h": "The request hit the timeout again.", "i": SLOW})
    assert [patterns.of(failure) for failure in "chi"] == [new["id"], new["id"], kept["id"]]


def test_a_split_with_no_choice_finds_the_seam(patterns):
    patterns("merge", patterns.of("a"), patterns.of("d"))
    _, new = patterns("split", patterns.of("a"))
    assert new["label"] == "The reply was not valid JSON"
    assert [each["scenario"] for each in patterns("scenarios", new["id"])] == ["d", "e"]


def test_a_registered_pattern_can_be_tagged_and_rated(patterns):
    mine = patterns.text("register", "Ignores the locale").stdout.strip()
    assert patterns("register", "ignores the  locale")["id"] == mine
    money = patterns.of("f")
    patterns("tag", mine, "--failure", "f", "--scenario", "g", "--root-cause", "No locale in the prompt")
    patterns("rate", mine, *AXES, "--rationale", "cheap")
    patterns.ingest({"h": SLOW})
    shown = patterns("show", mine)
    assert [(e["scenario"], e["patterns"]) for e in shown["evidence"]] == [("f", [mine, money]), ("g", [mine])]
    assert {each["cause"] for each in shown["evidence"]} == {"No locale in the prompt"}
    assert [each["rating"]["priority"] for each in shown["ratings"]] == [0.75]
    assert [each["id"] for each in patterns("score", "--top-k", 1)] == [mine]
    assert patterns("rate", mine, "--clear")[0]["rating"] is None
    patterns("tag", mine, "--failure", "f", "--replace")
    assert patterns("show", money)["failures"] == 0


def test_a_search_can_be_read_and_steered_while_it_writes(empty):
    with Database.write(empty.run, "search") as database:
        book = PatternBook(database, StoredJournal(database), embedder="text")
        book.add([Trial("f", "s", 0, "", SLOW, None, "c0", "post_patch")], 1)
        (pattern,) = book.patterns_of("f")
        for step in (2, 3):
            book.record_pull(pattern, step, ["s"], f"c{step}", "rejected", "no gain")
        book.save()
        with database.transaction():
            book.add([Trial("g", "t", 0, "", JSON)], 4)
            book.save()
            assert len(empty("list")) == 1
        assert [pull["step"] for pull in empty("history", pattern, "--last-k", 1)] == [3]
        assert "no gain" in empty.text("history").stdout
        assert empty("show", pattern)["evidence"][0]["source"] == "post_patch"
        assert empty.text("decide", "pull", pattern[:7]).stdout == f"The run's next step will pull {pattern}.\n"
        assert book.apply_edits(None)[0].pattern == pattern
        with pytest.raises(InputError, match="no training scenario"):
            empty("tag", pattern, "--scenario", "a-validation-task")


def test_chances_add_up_to_one_and_a_pull_of_a_resolved_pattern_warns(empty):
    with Database.write(empty.run, "search") as database:
        book = PatternBook(database, StoredJournal(database), embedder="text")
        book.add([Trial(text, text, 0, "", text) for text in (SLOW, JSON, MONEY)], 1)
        slow, parsing, money = (book.patterns_of(text)[0] for text in (SLOW, JSON, MONEY))
        for pattern, step, chance in [(slow, 1, 1.0), (parsing, 2, 0.25), (money, 2, 0.75)]:
            book.rate(pattern, step, None, "offline", chance)
        book.set_status(slow, 2, "resolved")
        book.save()
    assert {each["id"]: each["probability"] for each in empty("score")} == {slow: 0, parsing: 0.25, money: 0.75}
    assert "is resolved" in empty.text("decide", "pull", slow).stderr
    assert not empty.text("decide", "pull", money).stderr


def test_ingest_can_use_a_model_and_an_embedding_endpoint(empty):
    with ScriptedServer(judge) as server:
        model = ["--model", "m", "--base-url", server.url, "--usd-per-million", 1, 1, "--max-usd", 1]
        assert empty.ingest({"a": "slow: x", "b": "slow: y", "c": "rude: z"}, *model)["usd"] > 0
        assert [(each["label"], each["failures"]) for each in empty("list")] == [("Slow", 2), ("rude: z", 1)]
        empty.ingest({"d": "rude: z z"}, "--embedder", "e", "--embedder-url", server.url)
    assert server.embedding_requests
    assert empty.of("d") == empty.of("c")


def test_text_stays_text_and_keys_stay_out(empty, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "hunter-two-hunter")
    empty.ingest({f"'; DROP TABLE evidence;-- {key}": f"[bold]\x1b]0;title\x07 \ud800 refused {key}"})
    shown = empty.text("show", empty("list")[0]["id"]).stdout
    assert "[bold]" in shown
    assert "\x1b" not in shown
    assert key.encode() not in (empty.run / "run.sqlite").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "zzz"], "No pattern's id starts"),
        (["show", ""], "No pattern's id starts"),
        (["show", "p"], "Give more of the id"),
        (["merge", "A", "A"], "two or more different"),
        (["rename", "A", " "], "A label has 1 to"),
        (["rate", "A", "--severity", 1], "Give all of"),
        (["rate", "A", *AXES[:-1], "nan"], "from 0 to 1"),
        (["decide", "wait"], "Choose draw or pull"),
        (["decide", "draw", "A"], "takes no pattern"),
        (["split", "A"], "all alike"),
        (["split", "A", "--failure", "a"], "is not part of"),
        (["split", "A", "--failure", "d", "--failure", "e"], "empty"),
        (["tag", "A"], "Say what to tag"),
        (["tag", "A", "--scenario", "nope"], "no scenario 'nope'"),
        (["list", "--status", "done"], "no status"),
    ],
)
def test_a_bad_command_is_explained_and_changes_nothing(patterns, arguments, message):
    before, pattern = patterns("export"), patterns.of("d")
    with pytest.raises(InputError, match=message):
        patterns(*(pattern if word == "A" else word for word in arguments))
    assert patterns("export") == before


@pytest.mark.parametrize(
    "options", [["--column", "score"], ["--embedder", "nope"], ["--pass-mark", "nan"], ["--max-usd", 1], ["missing"]]
)
def test_a_bad_ingest_leaves_no_run_folder(empty, options):
    with pytest.raises(CurricleError):
        empty.ingest(NIGHT, *options)
    assert not empty.run.exists()
