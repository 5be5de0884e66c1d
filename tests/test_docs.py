"""The examples in the README and the manual work, and their links lead somewhere.

A page's `sh` blocks run in order, in one folder. A `text` block straight after one is what it
prints, in which `...` stands for any part of a line. A block that ends in a command with `--follow`
keeps running until the page says "Press Ctrl-C", and the `text` block after that is its log.
"""

import doctest
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from tests.broker import HOST, free_port
from tests.support import QTF, ROOT
from tests.support.processes import Run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

STEP = re.compile(
    r"```sh\n(?P<script>.*?)```\n(?:\n```text\n(?P<shown>.*?)```)?"
    r"|^Press Ctrl-C.*?```text\n(?P<log>.*?)```",
    re.S | re.M,
)
SERVICE = re.compile(r"^qtf (.* --follow\b.*)\n\Z", re.M)


def shell(script):
    return subprocess.run(["bash", "-eo", "pipefail", "-c", script], capture_output=True, text=True)


def fits(printed, shown):
    return re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed)


def check(script, shown=None):
    done = shell(script)
    assert done.returncode == 0, done.stderr
    printed = done.stdout or done.stderr  # a command with no data to print shows its summary
    assert not shown or fits(printed, shown), printed


def wait_for(service, script, shown):
    """The service takes a moment to start, and to notice a new file."""
    try:
        service.until(lambda: fits(shell(script).stdout, shown))
    except AssertionError:
        check(script, shown)  # to show the difference


@pages
def test_examples(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(QTF).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("no_proxy", HOST)
    text = page.read_text().replace("127.0.0.1:8000", f"{HOST}:{free_port()}")
    if any("localhost:9092" in script for script, _, _ in STEP.findall(text)):
        text = text.replace("localhost:9092", request.getfixturevalue("broker").address)
    service = None
    for script, shown, log in STEP.findall(text):
        if log:
            assert fits(service.stop(signal.SIGINT).stderr, log), service.stderr
        elif script.startswith("make "):  # these are what runs the tests
            targets = re.findall(r"^make (\S+)", script, re.M)
            subprocess.run(["make", "-nsC", ROOT, *targets], check=True, capture_output=True)
        elif command := SERVICE.search(script):
            check(script[: command.start()])
            service = Run(*shlex.split(command[1]), cwd=tmp_path)
        elif script.startswith("curl "):
            wait_for(service, script, shown)
        else:
            check(script, shown)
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


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES[0].read_text(), re.M)
    assert sorted(ROOT / target for target in listed) == PAGES[1:]


@pages
def test_the_source_files_that_a_page_names_exist(page):
    for path in re.findall(r"`((?:qtf_stream|qtf_connectors|tests)/[\w/.]+)`", page.read_text()):
        assert (ROOT / path).exists() or (ROOT / "connectors" / path).exists(), path
