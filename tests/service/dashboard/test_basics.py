"""Live updates, the connection, access and plain words."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.service.dashboard.using import names, polls, tab_to
from tests.support.browser import serve
from tests.support.processes import at_call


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
    for link, shown, text in (
        (task, "#task bdi", [task, worker]),
        (worker, "#worker bdi", [worker, task, task]),
        ("Rejects", "#rejects code", re.compile(re.escape("<script>alert(3)</script>"))),
    ):
        page.get_by_role("link", name=link).click()
        for _ in range(2):  # the second time, the choice comes from the URL
            expect(page.locator(shown)).to_have_text(text)
            assert page.locator("main script, main img").count() == 0
            page.reload()
    page.goto(page.url.replace("page=rejects", "task=<b>"))
    expect(page.locator("#task")).to_contain_text("There is no value for <b>")


def test_the_keyboard_is_enough_and_its_row_stays_up_to_date(page, follow, send):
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
    tab_to(page, tasks.get_by_label("Order"))
    page.keyboard.press("ArrowDown")
    expect(names(page, "tasks").first).to_have_text("t19")
    tab_to(page, link := tasks.get_by_role("link", name="t17"))

    for value, place in ((99, 0), (-99, 9)):
        send(("t17", "ann", value))
        expect(names(page, "tasks").nth(place)).to_have_text("t17")
        expect(link).to_be_focused()
    send(("t1-new", "ann", 500))  # which pushes the focused row off the page
    expect(tasks).to_contain_text("t1-new")
    send(("t17", "ann", -7000))
    expect(link.locator(".value")).to_contain_text("7,000")
    expect(link).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#task h2")).to_have_text("t17")
    tab_to(page, page.locator("#task").get_by_role("link", name="ann"))
    page.keyboard.press("Enter")
    expect(page.locator("#worker h2")).to_have_text("ann")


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
    expect(names(page, "tasks")).to_have_text("north")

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
        "repeats the values of a, since 1 Jan 2025, 01:10"
    )
    expect(page.locator("#totals")).to_contain_text("100% heldof 1 known answer")
