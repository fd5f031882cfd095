"""The docs list what the code has, and their links lead somewhere."""

import re

import pytest

from spotwake import Request
from spotwake_sandbox.conditions import Conditions
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def named_in(pattern, *files):
    return {name for file in files for name in re.findall(pattern, (ROOT / file).read_text())}


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("running", set(Request.model_fields) - {"format"}),
        ("watching", named_in(r'Phase\("([a-z-]+)"', *ROOT.glob("spotwake/client/*/*phases.py"))),
        ("sandbox", set(Conditions.model_fields)),
        (
            "troubleshooting",
            named_in(
                r'"([a-z]+(?:-[a-z]+)+)"',
                *("ops/spotwake_ops/checks/doctor.py", "ops/spotwake_ops/checks/node_doctor.py"),
            )
            - {"delete-instances"},
        ),
    ],
    ids=["request keys", "phases", "conditions", "findings"],
)
def test_each_name_is_on_its_page(page, names):
    assert len(names) > 5
    assert names - named_in(r"`([\w-]+)`", f"docs/{page}.md") == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file(page):
    links = re.findall(r"\]\(([^):#]+)[#)]", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_to_a_section_leads_to_a_heading(page):
    def sections(file):
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
        return {re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings}

    links = re.findall(r"\]\(([^):#]*)#([^)]+)\)", page.read_text())
    assert [
        link for link in links if link[1] not in sections(page.parent / (link[0] or page.name))
    ] == []
