"""The manual's references are current, its examples are valid, and its links lead somewhere."""

import json
import re
import shlex
import subprocess
from typing import get_args

import pytest
import typer
import yaml

from spotwake import Request
from spotwake.client.watching.phase_names import PhaseName
from spotwake.model.codes import EndingCode, WarningCode
from spotwake_components.settings.load import parse_settings
from spotwake_ops import cli
from spotwake_ops.checks.finding_names import FindingName
from support import ROOT
from support.manual import blocks

PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(f"docs/{each.name}" for each in ROOT.glob("docs/*.md")),
]


def in_all_pages(language):
    return [block for page in PAGES for block in blocks(page, language)]


def test_the_references_are_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    from references import PAGES

    stale = [name for name, page in PAGES.items() if (ROOT / "docs" / name).read_text() != page()]
    assert stale == [], "run `make docs`"


def test_the_reference_has_every_code():
    names = {*map(str, sum(map(get_args, (PhaseName, EndingCode, WarningCode, FindingName)), ()))}
    rows = re.findall(r"(?m)^\| (`.*?`) \|", (ROOT / "docs/codes.md").read_text())
    assert set(re.findall("`(.*?)`", " ".join(rows))) == names


def test_the_command_accepts_each_line_that_calls_it():
    lines = re.findall(r"(?m)(?:^|\| )spotwake (.*)", "".join(in_all_pages("sh")))
    commands = typer.main.get_command(cli.app).commands
    assert len(lines) > 30
    for line in lines:
        name, *arguments = shlex.split(line.partition(" | ")[0], comments=True)
        commands[name].make_context(name, arguments)


def test_make_knows_each_target_that_is_named():
    text = "".join((ROOT / page).read_text() for page in PAGES)
    targets = set(re.findall(r"(?m)(?:^|`)make ([a-z-]+)(?:[ `]|$)", text))
    assert {"demo", "test"} < targets
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


def test_each_request_is_valid():
    requests = [each for each in map(yaml.safe_load, in_all_pages("yaml")) if "command" in each]
    assert len(requests) > 8
    for request in requests:
        Request(**request)


def test_the_readmes_stack_and_each_example_of_settings_are_valid():
    examples = list(map(yaml.safe_load, in_all_pages("yaml")))
    (readmes,) = [
        each["config"] for each in examples if "config" in each and len(each["config"]) > 1
    ]
    parts = [each for each in examples if all(key.startswith("spotwake:") for key in each)]
    assert len(parts) > 3
    for part in [{}, *parts]:
        config = {
            k: v if isinstance(v, str) else json.dumps(v) for k, v in (readmes | part).items()
        }
        assert parse_settings(config, "dev", lambda _: True).pools


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_to_a_file_and_a_heading(page):
    def sections(file):
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
        return {re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings}

    def is_broken(path, section):
        file = (ROOT / page).parent / path if path else ROOT / page
        return not file.exists() or (section and section not in sections(file))

    links = re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", (ROOT / page).read_text())
    assert [link for link in links if is_broken(*link)] == []


def test_each_page_that_the_code_names_exists():
    folders = ("spotwake", "components", "controller", "trainer", "ops", "sandbox", "examples")
    sources = [file for name in folders for file in (ROOT / name).rglob("*.py")]
    text = "".join(file.read_text() for file in (*sources, *ROOT.glob("Pulumi*.yaml")))
    assert {*re.findall(r"docs/[\w-]+\.md", text)} <= {*PAGES}
