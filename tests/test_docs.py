"""The examples in the README and the manual work, and their links lead somewhere."""

import doctest
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import QTF, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pages
def test_examples(page, tmp_path, monkeypatch, request):
    """A `text` block straight after an `sh` block is what that prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(QTF).parent}{os.pathsep}{os.environ['PATH']}")
    text = page.read_text()
    if "localhost:9092" in text:
        text = text.replace("localhost:9092", request.getfixturevalue("broker").address)
    for script, shown in re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.S):
        if script.startswith("make "):  # these are what runs the tests
            targets = re.findall(r"^make (\S+)", script, re.M)
            subprocess.run(["make", "-nsC", ROOT, *targets], check=True, capture_output=True)
            continue
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        assert not shown or done.stdout.decode() == shown
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner().run(examples).failed == 0


@pages
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text(errors="replace")  # or a picture
        headings = re.findall(r"^#+ (.*)", text, re.M)
        anchors = [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        ]
        assert not anchor or anchor in anchors, f"{target}#{anchor}"
