"""These tests drive the dashboard in a real browser, against a real run."""

import itertools
import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import PATIENCE, chromium, serve
from tests.support.processes import at_call


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Open a page that fails its test if it logs an error or contacts another origin."""
    page = browser.new_page(viewport={"width": 1200, "height": 900}, timezone_id="UTC")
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


def names(page, panel):
    return page.locator(f"#{panel} li bdi")


def tab_to(page, target, key="Tab"):
    for _ in range(40):
        page.keyboard.press(key)
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"{key} never reaches {target}")


def polls(page):
    """Wait for a whole round of refreshing."""
    for _ in range(2):
        page.wait_for_event("response", lambda answer: "api/status" in answer.url)


def test_a_new_claim_changes_the_page_which_outlives_a_restart(page, follow, send):
    run = follow("--target-width", "3", "--shared-error", "0")
    page.goto(run.url)
    expect(page.locator("#tasks")).to_contain_text("No claims yet")
    expect(page.locator("#state")).to_have_text("Live")
    expect(page.get_by_text("Simulated data")).to_be_hidden()

    send(("north", "ann", 40))
    row = page.locator("#tasks li")
    expect(row.locator(".value")).to_have_text("40")
    expect(row.locator(".tag")).to_have_text("needs more")
    send(*(("north", f"w{i}", 50 + i % 3 - 1) for i in range(30)))
    expect(row.locator(".value")).to_have_text(re.compile(r"^(49\.\d+|50\.[0-4]\d*)$"))
    expect(row.locator(".tag")).to_have_text("done")
    expect(page.locator("#detail")).to_contain_text("the 10 weightiest of 31")
    page.locator("#tasks").get_by_label("Show").select_option("Needs more")
    expect(row).to_have_text("Nothing matches.")

    page.excused = ["net::ERR_"]
    run.kill()
    expect(page.locator("#notice")).to_contain_text("The connection is lost")
    send(("south", "ann", 900))
    follow("--target-width", "0.001", port=urlsplit(run.url).port)
    expect(names(page, "tasks")).to_have_text(["north", "south"])
    expect(page.locator("#notice")).to_be_empty()
    assert [url.path for url in page.asked].count("/") == 1


def test_markup_in_the_data_is_shown_as_text(page, follow, send):
    task, worker = "<script>alert(1)</script>&task=#%", "<img src=x onerror=alert(2)>"
    send(("!first", "ann", 1), (task, worker, 5), (task, "bob", "<script>alert(3)</script>"))
    page.goto(follow().url)
    expect(names(page, "tasks")).to_have_text(["!first", task])
    page.get_by_role("link", name=task).click()
    for _ in range(2):  # the second time, the choice comes from the URL
        expect(page.locator("#detail bdi")).to_have_text([task, worker])
        expect(page.locator("#workers")).to_contain_text(worker)
        expect(page.locator("#rejects code")).to_contain_text("<script>alert(3)</script>")
        assert page.locator("main script, main img").count() == 0
        page.reload()
    page.goto(f"{page.url}<b>")
    expect(page.locator("#detail")).to_contain_text(f"There is no value for {task}<b>")


def test_the_keyboard_is_enough_and_updates_leave_it_alone(page, follow, send):
    send(*((f"t{i:02}", "ann", i) for i in range(25)))
    page.goto(follow().url)
    tasks = page.locator("#tasks")
    expect(tasks).to_contain_text("of 25")
    tab_to(page, tasks.get_by_role("button", name="Next"))
    for first in ("t10", "t20", "t20"):
        page.keyboard.press("Enter")
        expect(names(page, "tasks").first).to_have_text(first)
    tab_to(page, tasks.get_by_role("searchbox"), "Shift+Tab")
    page.keyboard.type("t1")
    expect(tasks).to_contain_text("of 10")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(names(page, "tasks").first).to_have_text("t19")
    tab_to(page, link := tasks.get_by_role("link", name="t17"))
    page.keyboard.press("Enter")
    expect(page.locator("#detail h2")).to_have_text("t17")

    for value, place in ((99, 0), (-99, 9)):
        send(("t17", "ann", value))
        expect(names(page, "tasks").nth(place)).to_have_text("t17")
        expect(link).to_be_focused()
    send(("t1-new", "ann", 500))  # which pushes the focused row off the page
    expect(tasks).to_contain_text("t1-new")
    expect(link).to_be_focused()
    expect(page.locator("#detail h2")).to_have_text("t17")
    page.keyboard.press("Shift+Tab")
    expect(link).to_have_count(0)


def test_a_place_s_history_on_a_phone(page, follow, send):
    place, start = "a-long-name-" * 20, datetime(2025, 3, 1, tzinfo=UTC)
    send(
        *(
            (place, f"{place}{w}", 123_456_789 + 1000 * i + 70 * w * (i % 3), time.isoformat())
            for i in range(100)
            for w in range(2)
            for time in [start + timedelta(minutes=5 * i + w)]
        ),
        (place, "ann", place, start.isoformat()),
    )
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(follow("--window", "5min", "--target-width", "1").url)
    detail = page.locator("#detail")
    expect(detail.locator("[role=img] .claim")).to_have_count(120)
    expect(detail).to_contain_text("1 Mar 2025, 08:15\u201308:20")
    expect(page.locator("#tasks li")).to_contain_text("days ago")
    expect(page.locator("#rejects code")).to_be_visible()
    expect(names(page, "workers")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#tasks a").click()
    expect(detail.locator("h2")).to_be_in_viewport()

    detail.locator(".target").first.click()
    expect(detail.locator(".headline")).to_contain_text("03:20\u201303:25, final")
    detail.get_by_role("link", name="Earlier").press("Enter")
    expect(detail.locator(".headline")).to_contain_text("03:15\u201303:20, final")
    expect(detail.locator("td:nth-child(2)")).to_have_text(["123,495,789"] * 2)
    expect(detail.get_by_role("link", name="Earlier")).to_be_focused()
    detail.get_by_role("link", name="Now").click()
    expect(detail.locator(".headline")).to_contain_text("08:15\u201308:20")


def test_it_asks_for_the_token_once(page, follow, send):
    send(("north", "ann", 40))
    page.excused = ["401"]
    page.goto(follow(env={"QTF_TOKEN": "test-only"}).url)
    for token, refused in (("wrong", False), ("test-only", True)):
        expect(page.locator("#token")).to_be_focused()
        expect(page.locator("#refused")).to_be_visible(visible=refused)
        page.keyboard.type(f"{token}\n")
    expect(names(page, "tasks")).to_have_text(["north"])
    page.reload()
    expect(names(page, "tasks")).to_have_text(["north"])
    assert not any("test-only" in url.geturl() for url in page.asked)


def test_a_quiet_service_is_asked_only_its_status_and_a_hidden_page_asks_nothing(
    page, follow, send
):
    send(("north", "ann", 40))
    page.goto(follow().url)
    expect(page.locator("#detail td bdi")).to_have_text("ann")

    def paths_in_a_round():
        before = len(page.asked)
        polls(page)
        return {url.path for url in page.asked[before:]}

    assert any(paths_in_a_round() == {"/api/status"} for _ in range(10))
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    before = len(page.asked)
    page.wait_for_timeout(2500)
    assert len(page.asked) <= before + 1  # one may have been on its way


def test_it_says_why_the_service_is_not_ready(page, follow):
    hang = at_call, "qtf_stream.state.journal.Journal.engine", 1, "before", "hang"
    page.goto(follow(rig=hang).url)
    expect(page.locator("#notice")).to_have_text("The service is not ready: loading the state.")


def test_the_demo_says_that_it_is_simulated_and_explains_its_flags(page):
    page.goto(serve("demo").url)
    expect(page.get_by_text("Simulated data")).to_be_visible()
    expect(page.locator("#workers li").first).to_contain_text("give or take")
    page.get_by_label("Show workers").select_option("Flagged")
    for words in ("same answer", "low for high", "far noisier"):
        expect(page.locator("#workers")).to_contain_text(words)


def test_numbers_and_workers_in_plain_words(page, follow):
    page.goto(follow().url)

    def check(module, function, cases):
        script = f"async all => all.map((m => a => m.{function}(...a))(await import('./{module}')))"
        said = page.evaluate(script, [list(arguments) for arguments in cases.values()])
        assert [text.replace("\N{MINUS SIGN}", "-") for text in said] == list(cases)

    numbers = {
        "62": (61.83, 7),
        "61.8": (61.83, 0.7),
        "0": (-0.2, 7),
        "-1,234,568": (-1234567.8, 900),
        "426M": (426_148_908, 8e6),
        "0.00123": (0.0012345, 0.0001),
        "1.23e-9": (1.2345e-9, 1e-10),
        "1.235e100": (1.23456e100, 5e97),
        "0.3": (0.1 + 0.2, 0),
    }
    check("lib/format.js", "number", numbers)
    habits = {
        "counts 12% high, give or take 8%": ("multiplicative", 0.113, 0.077),
        "counts 20% low, give or take 0.5%": ("multiplicative", -0.223, 0.005),
        "counts 10 times too low, give or take a factor of 2.7": ("multiplicative", -2.3, 1),
        "counts true, give or take 8%": ("multiplicative", 0.001, 0.077),
        "reads 6 high, give or take 9": ("additive", 6.2, 9.1),
        "reads 0.02 low, give or take 0.05": ("additive", -0.021, 0.05),
        "reads true, give or take 9": ("additive", -0.3, 9.1),
    }
    workers = {
        words: [{"scale": scale, "bias": bias, "precision": noise**-2}]
        for words, (scale, bias, noise) in habits.items()
    }
    check("lib/wording.js", "describeWorker", workers)


def test_a_flag_says_since_when_and_the_intervals_say_how_they_did(page, follow, send, tmp_path):
    (tmp_path / "known.csv").write_text("task,window_start,truth\nlot,2025-01-01 00:10,30\n")
    page.goto(follow("--window", "5min", "--known", "known.csv").url)
    expect(page.locator("#totals")).to_contain_text("Unchecked")
    start = datetime(2025, 1, 1, tzinfo=UTC)
    errors = {"a": (0, 1), "a-relay": (0, 1), "b": (-1, -2)}
    times = ((start + timedelta(minutes=5 * k)).isoformat() for k in range(20))
    send(
        *(("lot", w, 20 + 5 * k + errors[w][k % 2], t) for k, t in enumerate(times) for w in errors)
    )
    expect(page.locator("#workers")).to_contain_text(
        "repeats the values of a, since 1 Jan 2025 01:10"
    )
    expect(page.locator("#totals")).to_contain_text("100% heldof 1 known answer")
