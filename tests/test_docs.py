"""The manual's examples run, its names are real, and it leaves nothing public out."""

import ast
import dataclasses
import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import typing
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
import typer.main
from markdown_it import MarkdownIt

import curricle
from curricle.cli import main
from curricle.cli.commands.compare import EXIT_CODES
from curricle.project.config import Config, read_settings
from curricle.readers.config_tables import known_keys

ROOT = Path(__file__).parents[1]
PACKAGE = Path(curricle.__file__).parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
TUTORIAL = DOCS / "tutorial.md"
EXAMPLE = Path("examples", "command_agent")
NOT_RUN = re.compile(r"<!-- not run: \S.* -->")
SHELL = ("sh", "bash", "shell", "console")
LANGUAGES = (*SHELL, "python", "toml", "json", "yaml", "csv", "diff", "text", "")
# Where the reference describes records that these return too.
SHARED_RECORDS = {"setup": ("curricle.gaia2.setup", "curricle.Curriculum"), "alternate": ("curricle.compare",)}


class Block(NamedTuple):
    language: str
    text: str
    line: int
    runs: bool


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    before = ["", *(token.content.strip() for token in tokens(page))]
    found = [
        Block(token.info.strip(), token.content, token.map[0] + 1, not NOT_RUN.fullmatch(previous))
        for token, previous in zip(tokens(page), before, strict=False)
        if token.type == "fence"
    ]
    return [block for block in found if not languages or block.language in languages]


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def code_spans(text):
    return re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.S))


def each_page(*languages):
    pages = [page for page in PAGES if not languages or blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


# Examples


@each_page()
def test_no_block_escapes_under_another_language(page):
    assert {block.language for block in blocks(page)} <= {*LANGUAGES}


@each_page("python")
def test_python_blocks_run(page, tmp_path):
    lines = []
    for block in blocks(page, "python"):
        ast.parse(block.text)
        if block.runs:  # Padded, so that a traceback gives the page's line numbers.
            lines += [""] * (block.line - len(lines)) + block.text.splitlines()
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text("\n".join(lines), encoding="utf-8")
    finished = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr


@each_page("toml")
def test_toml_blocks_hold_real_keys(page):
    for block in blocks(page, "toml"):
        config = known_keys(tomllib.loads(block.text), Config.model_fields)
        read_settings(config.pop("search", {}), ROOT, page.name)
        for name, table in config.items():
            annotation = Config.model_fields[name].annotation
            for kind in (annotation, *typing.get_args(annotation)):
                if hasattr(kind, "model_fields"):
                    kind.parse(table, page.name)


@each_page("json")
def test_json_blocks_parse(page):
    for block in blocks(page, "json"):
        assert isinstance(json.loads(block.text), dict)


def test_the_tutorials_project_is_the_example():
    (shown,) = blocks(TUTORIAL, "toml")
    assert tomllib.loads(shown.text) == tomllib.loads((ROOT / EXAMPLE / "curricle.toml").read_text())


def test_the_tutorial_runs_as_written(tmp_path):
    shutil.copytree(ROOT / EXAMPLE, tmp_path / EXAMPLE, ignore=shutil.ignore_patterns("runs", "*.best"))
    project = tmp_path / "mine"

    def shell(script, folder):
        program = f'curricle() {{ {shlex.quote(sys.executable)} -m curricle "$@"; }}'
        return subprocess.run(["bash", "-ec", f"{program}\n{script}"], cwd=folder, capture_output=True, text=True)

    script = "".join(block.text for block in blocks(TUTORIAL, *SHELL) if block.runs)
    finished = shell(script, tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert float(re.search(r"\n  gain +([+-][\d.]+) points", finished.stdout)[1]) >= 30
    assert "still broken" in (project / "report.html").read_text(encoding="utf-8")
    assert "edited by hand" in finished.stdout
    assert "Saturday 6" in (project / "harness.best" / "days.txt").read_text()
    assert "accept:" in finished.stdout
    swapped = shell(script.splitlines()[-1].replace("old.csv new.csv", "new.csv old.csv"), project)
    assert (swapped.returncode, swapped.stdout.partition(":")[0]) == (1, "reject")


# The command line


def commands(command=None, path=()):
    command = command or typer.main.get_command(main.build_app())
    found = {path: command}
    for name, child in getattr(command, "commands", {}).items():
        found |= commands(child, (*path, name))
    return found


COMMANDS = commands()


def flags(command):
    return {name for parameter in command.params for name in parameter.opts if name.startswith("-")}


def command_lines(page):
    for block in blocks(page, *SHELL):
        for line in block.text.replace("\\\n", " ").splitlines():
            if block.language == "console" and not line.startswith("$ "):
                continue
            for part in re.split(r"&&|\|\|?|;|# or:", line.removeprefix("$ ")):
                if match := re.match(r"\s*(?:\w+=\S+\s+)*(?:\S*/)?curricle\s(.*)", part):
                    yield shlex.split(match[1].partition(" >")[0], comments=True)


def split_command(words):
    """The deepest command that the words name, and the words after it."""
    path = max((path for path in COMMANDS if tuple(words[: len(path)]) == path), key=len)
    return COMMANDS[path], words[len(path) :]


def check_command(words, *, complete):
    command, rest = split_command(words)
    if hasattr(command, "commands"):
        assert all(word.startswith("--") for word in rest[:1]), f"No such command: {words}"
    given = {word.partition("=")[0] for word in rest if word.startswith("--")}
    assert given <= {*flags(command), "--help"}, f"No such flag: {words}"
    if complete and not given & {"--help", "--version"}:
        command.make_context("curricle", [*rest])  # Parses the arguments, and runs nothing.


@each_page()
def test_commands_and_flags_are_real(page):
    for words in command_lines(page):
        check_command(words, complete=True)
    for span in inline(page):
        if span.type == "code_inline" and span.content.startswith("curricle "):
            check_command(span.content.split()[1:], complete=False)


@pytest.mark.parametrize("line", ["reprot --run x", "patterns lst", "status --run x --jsn", "report", "compare"])
def test_a_wrong_command_line_would_be_noticed(line, tmp_path, monkeypatch):
    monkeypatch.delenv("CURRICLE_RUN", raising=False)
    (page := tmp_path / "page.md").write_text(f"```sh\ncd here && curricle {line}  # a remark\n```\n")
    with pytest.raises(Exception, match=r"No such|Missing"):
        test_commands_and_flags_are_real(page)


def test_the_reference_gives_each_command_exactly_its_flags():
    text = (DOCS / "cli.md").read_text(encoding="utf-8")
    assert flags(COMMANDS[()]) <= {*re.findall(r"--[\w-]+", text)}
    documented = {}
    for section in text.split("\n## ")[1:]:
        lead, _, rows = section.partition("| Command |")
        for usage, rest in re.findall(r"^\| `(.+?)` \|(.*)", rows, re.M):
            documented[split_command(usage.split())[0]] = {*re.findall(r"`(--[\w-]+)", lead + rest)}
    leaves = {path: command for path, command in COMMANDS.items() if not hasattr(command, "commands")}
    assert {path: documented.pop(command, None) for path, command in leaves.items()} == {
        path: flags(command) for path, command in leaves.items()
    }
    assert not documented


def test_the_reference_has_every_exit_code():
    table = (DOCS / "cli.md").read_text(encoding="utf-8").partition("## Exit codes")[2]
    documented = {int(code) for code in re.findall(r"^\| (\d+)", table, re.M)}
    assert {main.EXIT_BAD_INPUT, main.EXIT_PAUSED, *EXIT_CODES.values()} <= documented


# The Python interface


def public_names():
    """Read from the source, since some integrations cannot be imported without their extra."""
    for path in [PACKAGE / "__init__.py", *sorted(PACKAGE.glob("[!_]*/__init__.py"))]:
        if match := re.search(r"^__all__ = (\[.*?\])", path.read_text(encoding="utf-8"), re.M | re.S):
            module = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
            yield from (f"{module}.{name}" for name in ast.literal_eval(match[1]))


def api_sections():
    text = (DOCS / "api.md").read_text(encoding="utf-8")
    return dict(re.findall(r"^### `(.+?)`\n(.*?)(?=^##|\Z)", text, re.M | re.S))


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    # `unknown` only catches misspelt arguments.
    public = [each for each in parameters if each.name not in ("self", "unknown") and not each.name.startswith("_")]
    bare = [each.replace(annotation=each.empty) for each in public]
    return str(inspect.Signature(bare))


def members(kind):
    own = {name: member for name, member in vars(kind).items() if not name.startswith("_")}
    methods = {name: member for name, member in own.items() if inspect.isfunction(member)}
    return methods, {name for name, member in own.items() if isinstance(member, property)}


def records_in(hint):
    """The records of ours that a value of this type is or holds."""
    kind = typing.get_origin(hint) or hint
    inner = [*typing.get_args(hint)]
    if dataclasses.is_dataclass(kind) and kind.__name__ not in curricle.__all__:
        yield kind
        inner += typing.get_type_hints(kind).values()
    for each in inner:
        if not isinstance(each, list):
            yield from records_in(each)


def returned_by(function):
    annotation = inspect.signature(function).return_annotation
    return eval(annotation, function.__globals__) if isinstance(annotation, str) else annotation


def test_the_reference_has_the_public_names_and_no_others():
    assert sorted(api_sections()) == sorted(public_names())


def test_importing_the_package_is_enough():
    modules = {name.split(".")[1] for name in public_names() if name.count(".") == 2} - {"dspy"}
    assert modules and all(curricle.__getattr__(name).__all__ for name in modules)


# Settings has a page of its own, and DSPy needs its extra.
@pytest.mark.parametrize("name", [name for name in public_names() if not re.search(r"\.Settings|\.dspy\.", name)])
def test_the_reference_has_true_signatures_and_every_returned_field(name):
    module, _, short = name.rpartition(".")
    thing, sections = getattr(import_module(module), short), api_sections()
    if inspect.isclass(thing) and issubclass(thing, Exception):
        assert issubclass(thing, curricle.CurricleError)
        return
    methods, expected = members(thing) if inspect.isclass(thing) else ({}, set())
    shown = " ".join(sections[name].split())
    assert f"{short}{signature(thing)}" in shown
    for method, function in methods.items():
        assert f".{method}{signature(function)}" in shown
    if ".gepa." in name:
        return  # The result is gepa's own.
    for function in methods.values() if inspect.isclass(thing) else [thing]:
        for record in records_in(returned_by(function)):
            expected |= {field.name for field in dataclasses.fields(record)} | members(record)[1]
    text = "".join(sections[each] for each in (name, *SHARED_RECORDS.get(short, ())))
    assert expected - {*code_spans(text)} == set()


def test_every_setting_is_in_the_configuration_page():
    section = (DOCS / "configuration.md").read_text(encoding="utf-8").partition("## `[search]`")[2]
    keys = {key for cell in re.findall(r"^\| (`.+?) \|", section, re.M) for key in code_spans(cell)}
    assert keys == {field.name for field in dataclasses.fields(curricle.Settings)}


# Links


def anchors(page):
    """As GitHub makes them."""
    names = []
    for opening, title in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            words = "".join(child.content for child in title.children).lower()
            names.append(re.sub(r"[^\w\- ]", "", words).replace(" ", "-"))
    return {f"{name}-{count}" if (count := names[:n].count(name)) else name for n, name in enumerate(names)}


def links(page):
    for token in inline(page):
        address = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "")
        if any(address) and not address.scheme:
            yield (page.parent / unquote(address.path)).resolve() if address.path else page, address.fragment


@each_page()
def test_links_and_anchors_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@each_page()
def test_named_examples_benchmarks_and_tests_exist(page):
    named = re.findall(r"(?<![\w/.-])(?:examples|benchmarks|tests)/[\w/.-]*\w", page.read_text(encoding="utf-8"))
    assert [path for path in named if "NAME" not in path and not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in links(PAGES[0])}


def test_pages_named_in_the_code_and_examples_exist():
    folders = (PACKAGE, ROOT / "examples", ROOT / "skills", ROOT / "benchmarks")
    files = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".toml", ".yml", ".md")]
    named = {name for path in files for name in re.findall(r"(?<![\w/])docs/[\w-]+\.md", path.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
