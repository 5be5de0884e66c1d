"""What a reader does with the page."""

import pandas as pd
import pytest


def names(page, panel):
    return page.locator(f"#{panel} li bdi")


def tab_to(page, target, key="Tab"):
    for _ in range(80):
        page.keyboard.press(key)
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"{key} never reaches {target}")


def polls(page):
    """Wait for a whole round of refreshing."""
    for _ in range(2):
        page.wait_for_event("response", lambda answer: "api/status" in answer.url)


def download(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download").press("Enter")
    return pd.read_csv(started.value.path(), encoding="utf-8-sig")
