"""An operator's questions, on one service whose claims do not change."""

import re
from urllib.parse import parse_qs

import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.service.car_parks import LONG
from tests.service.dashboard.using import download, names, tab_to
from tests.support.browser import firefox

FROZEN_WINDOW = "task=place-2&window=2025-01-01T10:50:00Z"
PAGES = {
    "": "#tasks a.row",
    "task=place-5": "#task td",
    FROZEN_WINDOW: "#task td .tag",
    "worker=roving": "#flags .tag",
    "page=rejects": "#rejects li",
}


def card(page, title):
    return page.locator("#attention section", has_text=title).locator("li")


def test_the_overview_starts_with_what_needs_attention(page, city):
    page.goto(city)
    full = card(page, "Nearly full")
    expect(full).to_have_text(
        [re.compile(r"north\)9\d% full, 9\d% in 30min"), re.compile("^place-4filled")]
    )
    expect(card(page, "Gone silent")).to_have_text(
        ["place-4since 2 Jan 2025, 23:30", "place-3since 2 Jan 2025, 22:00"]
    )
    expect(card(page, "flagged now")).to_have_text([re.compile("^loop-6stucksince 2 Jan")])
    expect(names(page, "tasks")).to_have_text(
        ["=1+1", *(f"place-{k}" for k in (2, 3, 4, 6, 7, 8, 9, 10, 11))]
    )

    dots = page.locator("#map [data-href]")
    expect(dots).to_have_count(12)
    north, south = (dots.filter(has_text=name).bounding_box() for name in ("place-12", "=1+1"))
    assert north["y"] < south["y"] and north["x"] > south["x"]
    dots.filter(has_text="place-7").click()
    expect(page.locator("#task h2")).to_have_text("place-7")
    expect(page.locator("#task .headline")).to_contain_text("% of its capacity of 100")


def test_a_value_that_is_not_fresh_looks_it_and_is_ranked_last(page, city):
    page.goto(f"{city}#sort=-truth")
    expect(names(page, "tasks").first).to_have_text(LONG)
    page.locator("#tasks").get_by_role("button", name="Next").click()
    expect(names(page, "tasks")).to_have_text(["place-4", "place-3"])
    rows = page.locator("#tasks li")
    expect(rows.locator(".tag")).to_have_text(["filled", "stale"])
    expect(rows.first.locator(".value")).to_have_css("font-style", "italic")


def test_search_sort_and_filter_are_trimmed_and_outlast_a_reload(page, city):
    page.goto(city)
    page.get_by_label("Search by name").fill("  RAILWAY ")
    expect(names(page, "tasks")).to_have_text([LONG])
    page.get_by_label("Search by name").fill("place-1 ")
    page.get_by_label("Order", exact=True).select_option("Lowest")
    page.get_by_label("Show workers").select_option("Flagged")
    expect(names(page, "workers")).to_have_text(["loop-6"])
    expect(page.locator("#tasks li")).to_have_count(4)
    before = names(page, "tasks").all_inner_texts()
    page.reload()
    expect(names(page, "tasks")).to_have_text(before)
    expect(names(page, "workers")).to_have_text(["loop-6"])
    expect(page.get_by_label("Search by name")).to_have_value("place-1")
    expect(page.get_by_label("Order", exact=True)).to_have_value("truth")
    assert len(download(page)) == 4
    assert "'=1+1" in download(page).name.tolist()


def test_a_worker_s_page_says_which_places_it_spoilt_and_when(page, city):
    page.goto(f"{city}#worker_search=rov")
    page.locator("#workers").get_by_role("link", name="roving").click()
    expect(page.locator("#worker .headline")).to_contain_text(
        re.compile("It (reads|counts) .* give or take")
    )
    expect(names(page, "reported")).to_have_text(["=1+1", "place-2"])
    flags = page.locator("#flags")
    expect(flags).to_contain_text(re.compile(r"stuck 1 Jan 2025, 08:\d\d to 1 Jan 2025, 13:20"))
    expect(flags).to_contain_text("same answer every time.At place-2")
    flags.get_by_role("link", name="1 Jan").click()
    expect(page.locator("#reported li").first).to_contain_text(re.compile(r"place-25\d flagged"))
    page.get_by_role("link", name="Chart only these").first.click()
    expect(page.locator("#worker .headline")).to_contain_text("Only at place-2")
    rows = download(page)
    expect(page.locator("#worker .chart .claim.flagged")).to_have_count(int(rows.flag.count()))
    expect(page.locator("#worker .chart .estimate")).to_have_count(len(rows))

    flags.get_by_role("link", name="place-2").click()
    expect(page.locator("#task tbody tr").last).to_contain_text(
        re.compile("rovingstuck5.*left out")
    )
    page.locator("#task").get_by_role("link", name="roving").click()
    expect(page.locator("#worker h2")).to_have_text("roving")


def test_any_time_and_range_can_be_shown_and_downloaded(page, city):
    page.goto(f"{city}#task=place-7")
    task, chart = page.locator("#task"), page.locator("#task .chart")
    expect(task.locator(".headline")).to_contain_text(
        re.compile(r"Forecast \d+ \(\d+ to \d+\) for 30min")
    )
    heard, ahead = (chart.locator(f".band.{kind}").bounding_box() for kind in ("heard", "forecast"))
    assert ahead["x"] + ahead["width"] > heard["x"] + heard["width"] + 20 and ahead["height"] > 5

    task.get_by_label("Around").fill("2025-01-01T03:17")
    task.get_by_label("Range").select_option("An hour")
    expect(task.locator(".headline")).to_contain_text("1 Jan 2025, 03:15\u201303:20, final")
    expect(chart.locator(".claim")).to_have_count(36)  # and none of the later ones, at the edge
    expect(chart.locator(".time", has_text="1 Jan")).to_have_count(1)
    rows = download(page)
    assert list(pd.to_datetime(rows.window_start)) == list(
        pd.date_range("2025-01-01 02:50Z", periods=12, freq="5min")
    )
    tab_to(page, earlier := task.get_by_role("link", name="Earlier"))
    page.keyboard.press("Enter")
    expect(task.locator(".headline")).to_contain_text("03:10\u201303:15, final")
    expect(earlier).to_be_focused()
    chart.locator(".target").first.click()
    expect(task.locator(".headline")).to_contain_text("02:45\u201302:50, final")

    task.get_by_label("Range").select_option("A month")
    expect(chart).to_have_attribute("aria-label", re.compile("^576 windows"))
    assert chart.locator(".time").all_text_contents()[0].endswith("Dec")
    task.get_by_role("link", name="Now").click()
    expect(task.locator(".headline")).to_contain_text("23:55\u201300:00, still open")


def test_each_page_is_drawn_from_one_answer(page, city):
    for address, part in PAGES.items():
        page.goto("about:blank")
        page.asked.clear()
        page.goto(f"{city}#{address}")
        expect(page.locator(part).first).to_be_visible()
        asked = {(url.path, url.query) for url in page.asked if url.path.startswith("/api/")}
        assert len(asked - {("/api/status", "")}) == 1
        assert parse_qs(address).get("task", [""])[0] in max(query for _, query in asked)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_every_page_fits_and_passes_axe(page, city, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 700})
    for address, part in PAGES.items():
        page.goto(f"{city}#{address}")
        expect(page.locator(part).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert [one["id"] for one in Axe().run(page).response["violations"]] == []
    page.goto(f"{city}#search=railway")
    expect(names(page, "tasks")).to_have_text([LONG])
    expect(names(page, "tasks")).to_have_attribute("title", LONG)
    names(page, "tasks").click()
    expect(heading := page.locator("#task h2 bdi")).to_have_text(LONG)
    box = heading.bounding_box()
    assert box["x"] + box["width"] <= width and box["height"] > 40


def test_every_page_works_in_firefox(city, tmp_path):
    with firefox(tmp_path) as evaluate:
        for address, part in PAGES.items():
            shown = f"""new Promise((done) => setInterval(() => {{
                if (document.querySelector({part!r})?.offsetHeight) done(document.body.innerText);
            }}, 50))"""
            assert "Live" in evaluate(f"{city}#{address}", shown)
