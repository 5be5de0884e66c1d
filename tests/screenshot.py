"""`make screenshot` runs this to remake the README's picture of the demo."""

from io import BytesIO

from PIL import Image
from playwright.sync_api import expect

from tests.support import ROOT
from tests.support.browser import chromium, serve

WIDTH = 1280


def photograph(page):
    expect(page.locator("#map figure > svg .place")).to_have_count(12)
    page.wait_for_timeout(15_000)  # until the throughput no longer counts the history
    totals = page.locator("#totals").bounding_box()
    clip = {"x": 0, "y": 0, "width": WIDTH, "height": totals["y"] + totals["height"] + 16}
    picture = Image.open(BytesIO(page.screenshot(clip=clip)))
    picture.quantize(kmeans=3).save(ROOT / "docs/dashboard.png", optimize=True)


if __name__ == "__main__":
    demo = serve("demo")
    try:
        with chromium() as browser:
            page = browser.new_page(viewport={"width": WIDTH, "height": 1400})
            page.goto(demo.url)
            photograph(page)
        demo.stop()
    finally:
        demo.clean_up()
