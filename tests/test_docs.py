"""Every example in the manual runs.

A fenced block with a `title` is written to that file. Each `$ ` line of a console block is then run, and must exit 0,
or as its `# exits N` says.
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^(`{3,})(\w*)(?: title="([^"]+)")?\n(.*?)^\1$', re.MULTILINE | re.DOTALL)


def commands(console):
    return re.findall(r"^\$ ((?:.*\\\n)*.*)", console, re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_run(page, project):
    project.run("sh", "-c", "git init -q . && git commit -q --allow-empty -m start")
    for _, language, title, text in BLOCK.findall(page.read_text()):
        if title:
            project.write(title, text, executable=text.startswith("#!"))
        for command in commands(text) if language == "console" else ():
            code = re.search(r"# exits (\d+)$", command)
            project.run("sh", "-c", command, code=int(code[1]) if code else 0)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []
