import itertools
import json
from urllib.parse import urlsplit

import pytest

from tests.service.car_parks import FLAGS, car_parks
from tests.support import serving
from tests.support.browser import PATIENCE, chromium, serve
from tests.support.processes import RUNNING


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Open a page that fails its test if it logs an error or contacts another origin."""
    page = browser.new_page(viewport={"width": 1280, "height": 900}, timezone_id="UTC")
    page.set_default_timeout(PATIENCE)
    page.asked, page.excused, errors = [], [], []
    page.on("request", lambda request: page.asked.append(urlsplit(request.url)))
    page.on("console", lambda line: errors.append(line.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    yield page
    origin = urlsplit(page.url).netloc
    page.close()
    excused = [*page.excused, "status of 503"]  # a slow engine is busy, and the page asks again
    assert [error for error in errors if not any(text in error for text in excused)] == []
    assert {url.netloc for url in page.asked} == {origin}


@pytest.fixture
def send(tmp_path):
    """Return a function that drops claims, as (task, worker, value[, time]), for `follow`."""
    (inbox := tmp_path / "inbox").mkdir()
    numbers = itertools.count()

    def send(*claims):
        rows = (dict(zip(("task", "worker", "value", "time"), c, strict=False)) for c in claims)
        (draft := tmp_path / "draft").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        draft.rename(inbox / f"{next(numbers)}.jsonl")

    return send


@pytest.fixture
def follow(tmp_path, send):
    command = "run", "inbox", "--follow", "--method", "robust-a", "--state", "state", "--out", "out"
    return lambda *flags, **options: serve(*command, *flags, cwd=tmp_path, **options)


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    """The address of a service with `car_parks`, which the tests that only read it share."""
    serving.drop(folder := tmp_path_factory.mktemp("city"), claims := car_parks(folder))
    client = serving.serve(folder, *FLAGS)
    RUNNING.remove(client.run)
    try:
        yield f"http://127.0.0.1:{client.until_read(len(claims)).port}/"
    finally:
        client.run.clean_up()
