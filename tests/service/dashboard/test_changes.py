"""The page while claims come, brokers and folders go, and the service restarts."""

import re
import shutil
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import expect

from tests.service.dashboard.using import download, names, polls
from tests.support.browser import serve
from tests.support.processes import at_call
from tests.support.topics import new_topic, produce

FLAGS = "--window", "5min", "--grace", "1s"


def minute(k):
    return (datetime(2025, 3, 1, tzinfo=UTC) + timedelta(minutes=k)).isoformat()


def test_a_crowd_s_progress_and_its_newest_tasks_outlast_a_restart(page, follow, send):
    flags = "--target-width", "6", "--shared-error", "0"
    page.goto(f"{(run := follow(*flags)).url}#sort=-recent")
    for task, answers in (("b", 2), ("c", 30), ("a", 4), ("b", 3)):
        send(*((task, f"{task}{answers}-{k}", 50 + k % 5 * 3) for k in range(answers)))
        expect(names(page, "tasks").first).to_have_text(task)
    before = names(page, "tasks").all_inner_texts()
    page.excused = ["net::ERR_"]
    run.kill()
    expect(page.locator("#state")).to_have_text("Offline")
    follow(*flags, port=urlsplit(run.url).port)
    expect(page.locator("#state")).to_have_text("Live")
    page.reload()
    expect(names(page, "tasks")).to_have_text(before)

    page.get_by_label("Order", exact=True).select_option("Widest interval")
    expect(names(page, "tasks").last).to_have_text("c")
    rows = download(page)
    assert (rows.upper - rows.lower).is_monotonic_decreasing and rows.needed.sum() > 0
    expect(page.locator("#progress")).to_contain_text(
        f"{rows.done.sum()} of 3 tasks done.About {rows.needed.sum()} more answers needed."
    )


def test_all_the_weight_is_accounted_for_within_the_bounds(page, follow, send, tmp_path):
    (tmp_path / "known.csv").write_text(f"task,window_start,truth\nlot,{minute(5)},50\n")
    levels, rng = [50] * 30 + [100], np.random.default_rng(0)
    send(
        *(
            ("lot", f"w{k}", min(level + 2 * (k - 7) + rng.normal(0, 3), 100), minute(5 * t))
            for t, level in enumerate([*levels, 100])
            for k in range(15)
        )
    )
    url = follow(*FLAGS, "--bounds", "0,100", "--known", "known.csv").url
    rest = page.locator("#task .rest")
    page.goto(f"{url}#task=lot&window=2025-03-01T00:05:00Z")
    expect(rest.locator("p")).to_have_text(
        "These are 10 of the 15 claims. Its answer is known, so none counts."
    )
    page.goto(f"{url}#task=lot&window=2025-03-01T02:00:00Z")
    expect(rest.locator("p")).to_contain_text(
        re.compile("others have .* remaining .* from earlier windows")
    )
    shares = [int(share) for share in re.findall(r"(\d+)%", rest.inner_text())]
    assert len(shares) == 12 and abs(sum(shares) - 100) <= 4
    page.goto(f"{url}#task=lot&window=2025-03-01T02:30:00Z")
    expect(rest).to_contain_text("02:30?")
    assert (
        max(
            row["corrected"] for row in page.request.get(f"{url}api/claims?task=lot").json()["rows"]
        )
        == 100
    )


def test_a_link_shows_the_same_evidence_after_a_restart_on_a_cluster(
    page, follow, send, two_shards
):
    claims = (
        (f"p{p}", f"w{k}", 10 * p + k + t % 3, minute(5 * t))
        for t in range(30)
        for p in range(4)
        for k in range(3)
    )
    send(*claims, ("p0", "w0", "lots", minute(0)))
    run, page.excused, texts = follow(*FLAGS, *two_shards), ["net::ERR_"], []
    for _ in range(2):
        page.goto("about:blank")
        page.goto(f"{run.url}#task=p2&window=2025-03-01T01:00:00Z")
        expect(page.locator("#task .headline")).to_contain_text("final")
        expect(page.locator("#task tbody tr")).to_have_count(3)
        texts.append(page.locator("#task").inner_text())
        page.get_by_role("link", name="w1").click()
        expect(names(page, "reported")).to_have_count(4)
        expect(page.locator("#worker .chart .claim")).to_have_count(120)
        page.get_by_role("link", name="Rejects").click()
        expect(page.locator("#rejects code")).to_contain_text("lots")
        run.kill()
        run = texts[1:] or follow(*FLAGS, *two_shards, port=urlsplit(run.url).port)
    assert texts[0] == texts[1]


def test_rejects_can_be_paged_filtered_and_read_whole_on_a_phone(page, follow, send):
    send(*(("a", "ann", f"word-{k}") for k in range(25)), ("", "=" + "long " * 400 + "END", 1))
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(f"{follow().url}#page=rejects")
    rows = page.locator("#rejects li")
    expect(rows).to_have_count(20)
    rows.first.locator("summary").press("Enter")
    polls(page)
    expect(rows.first.get_by_text("END")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("Reason").select_option("value is not a number (25)")
    expect(page.locator("#rejects .pager")).to_contain_text("of 25")
    page.get_by_role("button", name="Next").click()
    page.reload()
    expect(rows).to_have_text([re.compile(f'"word-{k}"') for k in range(4, -1, -1)])
    assert len(download(page)) == 25


def test_on_a_phone_nothing_moves_as_claims_come_or_the_folder_goes(page, follow, send, tmp_path):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(follow(*FLAGS, "--bounds", "0,100").url)
    panels, tops = page.locator("#overview .panel"), "all => all.map(one => one.offsetTop)"
    expect(page.locator("#tasks")).to_contain_text("No claims yet")
    before = panels.evaluate_all(tops)
    send(
        *(
            (f"{'long ' * p}{p}", f"w{p}", 95, minute(5 * t))
            for p in range(14)
            for t in range(10 - p % 7)
        )
    )
    expect(page.locator("#attention")).to_contain_text("See all")
    expect(page.locator("#tasks .tag", has_text="stale").first).to_be_visible()
    assert panels.evaluate_all(tops) == before
    shutil.rmtree(tmp_path / "inbox")
    expect(page.locator("#notice")).to_contain_text("the folder inbox has gone")
    expect(page.locator("#state")).to_have_text("Not ready")
    assert panels.evaluate_all(tops) == before
    (tmp_path / "inbox").mkdir()
    expect(page.locator("#state")).to_have_text("Live")


def test_it_says_when_it_is_behind_kafka_and_when_the_broker_is_down(page, broker, tmp_path):
    topic = new_topic(broker)
    produce(broker, topic, [{"task": "a", "worker": "ann", "value": 1}])
    hang = at_call, "qtf_stream.pipeline.feed.receive", 2, "before", "hang"
    run = serve(
        "run", broker.url(topic), "--follow", "--timeout", 3, "--out", "out", cwd=tmp_path, rig=hang
    )
    page.goto(run.url)
    expect(names(page, "tasks")).to_have_text(["a"])
    produce(broker, topic, [{"task": "b", "worker": "ann", "value": k} for k in range(1500)])
    expect(page.locator("#notice")).to_contain_text("1,500 messages in Kafka are unread")
    with broker.paused():
        expect(page.locator("#notice")).to_contain_text("has been unreachable")
    expect(page.locator("#state")).to_have_text("Behind")
