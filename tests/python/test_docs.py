"""The manual against the product."""

import re

import pytest
from cli_support import ROOT, qmill

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), (path, anchor)


@pytest.mark.parametrize(
    "topic", ["passes", "formats", "backends", "devices", "pipelines"]
)
def test_everything_listed_and_each_of_its_options_is_documented(topic):
    text = "\n".join(page.read_text() for page in PAGES)
    code = re.findall(r"```.*?```|`[^`]+`", text, re.S) + re.findall("^#.*", text, re.M)
    documented = set(re.findall(r"[\w-]+", " ".join(code)))
    listed = {line.split()[0] for line in qmill("list", topic).splitlines() if line}
    assert listed
    assert listed - documented == set()
