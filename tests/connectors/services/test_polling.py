"""URLs as sources."""

import gzip
from contextlib import closing
from itertools import pairwise

import pytest

from tests.support import summary_of
from tests.support.processes import Run, assign, qtf_command
from tests.support.servers import Website

HEAD = "task,worker,value,time\n"
FIRST, SECOND = "a,cam,1,2024-05-14 09:00\n", "b,cam,2,2024-05-14 09:00\n"
KEY = {"CITY_KEY": "test-only-key"}


def follow(url, folder, *flags, **options):
    flags = ["--follow", "--poll", "100ms", "--repeats", "all", "--state", "state", *flags]
    return Run("run", url, *flags, "--out", "out", cwd=folder, **options)


def until_fetched(run, website, status, times=2):
    before = len(website.requests)
    run.until(lambda: [r[1] for r in website.requests[before:]].count(status) >= times)


def test_an_unchanged_reading_counts_once_however_it_comes_again(website, tmp_path):
    website.pages["/a"] = 200, HEAD + FIRST + SECOND, {"ETag": '"1"'}
    until_fetched(run := follow(f"{website.url}/a", tmp_path), website, 304)
    website.pages["/a"] = 200, HEAD + SECOND.replace("09:00", "09:05") + FIRST
    until_fetched(run, website, 200)
    run.kill()
    website.pages["/a"] = 200, HEAD + FIRST + SECOND.replace("09:00", "09:05")
    until_fetched(run := follow(f"{website.url}/a", tmp_path), website, 200)
    run.stop()
    assert summary_of(tmp_path / "out")["accepted"] == 3


def test_a_server_in_trouble_is_asked_less_often_and_then_read(website, tmp_path):
    website.pages["/a"] = 200, HEAD + FIRST
    until_fetched(run := follow(f"{website.url}/a", tmp_path), website, 200)
    website.pages["/a"] = 500, ""
    until_fetched(run, website, 500, times=4)
    gaps = [b[3] - a[3] for a, b in pairwise(r for r in website.requests if r[1] == 500)]
    assert gaps[2] >= 0.4  # 0.1, 0.2 and 0.4 at least
    for trouble in ((200, "<html>Back soon</html>"), (200, HEAD + SECOND)):
        website.pages["/a"] = trouble
        until_fetched(run, website, 200, times=1)
    website.pages["/a"] = 429, "", {"Retry-After": "1"}
    until_fetched(run, website, 429)
    assert website.requests[-1][3] - website.requests[-2][3] >= 1
    assert "is back" in run.stop().stderr
    assert summary_of(tmp_path / "out")["accepted"] == 2


def test_keys_reach_their_own_server_and_nothing_else(website, tmp_path):
    with closing(Website({"/b": (200, HEAD + FIRST + "a,cam,x,\n")})) as other:
        website.pages["/a"] = 302, "", {"Location": f"{other.url}/b"}
        url = website.url.replace("//", "//user:test-only-login@") + "/a?key=test-only-query"
        flags = ["--header", "X-Key=CITY_KEY", "--state", "state", "--out", "out"]
        run = qtf_command("run", url, *flags, cwd=tmp_path, env=KEY)
    assert website.requests[0][2]["X-Key"] == KEY["CITY_KEY"]
    assert (
        "test-only" not in str(other.requests[0][2]) and not other.requests[0][2]["Authorization"]
    )
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"test-only" in text for text in [run.stderr.encode(), *files])


def test_the_declared_character_set_is_used(website):
    body = (HEAD + "Łódź,cam,1,\n").encode("iso-8859-2")
    website.pages["/a"] = 200, body, {"Content-Type": "text/csv; charset=ISO-8859-2"}
    assert "Łódź" in qtf_command("claims", f"{website.url}/a").stdout


@pytest.mark.parametrize(
    ("page", "flags", "code", "message"),
    [
        ((404, ""), [], 2, "it answers 404"),
        ((200, "<!DOCTYPE html><p>Sign in"), [], 2, "HTML"),
        ((200, "", {"Content-Length": 10**10}), [], 2, "is over"),
        ((200, gzip.compress(bytes(3 << 20)), {"Content-Encoding": "gzip"}), [], 2, "is over"),
        ((503, ""), ["--timeout", 3], 1, "unreachable for 3 s"),
        ((200, HEAD), ["--header", "X-Key: test-only"], 2, "NAME=VARIABLE"),
        ((200, HEAD), ["--header", "X-Key=UNSET"], 2, "no usable value"),
        ((200, HEAD), ["http://localhost:1/", "--header", "X-Key=CITY_KEY"], 2, "which host"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_fetched_is_explained(page, flags, code, message, website):
    website.pages["/a"], rig = page, (assign, {"qtf_connectors.polling.LARGEST_BODY": 1 << 20})
    run = qtf_command("claims", f"{website.url}/a", *flags, code=code, rig=rig, env=KEY)
    assert message in run.stderr and "test-only" not in run.stderr
