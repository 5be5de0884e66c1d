"""Windows on a calendar, against a plain walk along the local clock."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.claims.grid import Grid
from tests.support import frame

MINUTE = 60_000_000
CHANGES = {  # a day on which each zone's clock changed
    "Europe/London": ["2025-03-30", "2025-10-26"],
    "America/Sao_Paulo": ["2017-10-15", "2018-02-18"],  # at midnight
    "America/Havana": ["2024-03-10", "2024-11-03"],  # midnight comes twice
    "Australia/Lord_Howe": ["2025-04-06", "2025-10-05"],  # by half an hour
    "Pacific/Apia": ["2011-12-30"],  # a whole day was skipped
    "Asia/Kathmandu": ["2025-01-01"],
}


def walk(zone, day, length):
    """Each minute of six days, and whether a window starts at it."""
    first, step = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(3), timedelta(0, 60)
    times = [first + k * step for k in range(6 * 1440)]
    clock = [
        int(t.timestamp() + t.astimezone(ZoneInfo(zone)).utcoffset().total_seconds()) // 60
        for t in times
    ]
    back, starts, latest = max(1 - min(np.diff(clock)), 0), [], clock[0]
    for reading in clock[1:]:
        starts.append(
            reading // length > latest // length or (length <= back and not reading % length)
        )
        latest = reading if length <= back else max(latest, reading)
    return np.array([int(t.timestamp()) * 10**6 for t in times]), np.array(starts)


@pytest.mark.parametrize("zone", CHANGES)
@pytest.mark.parametrize("minutes", [5, 7, 40, 60, 90, 360, 1440])
def test_windows_start_when_the_clock_reaches_a_multiple(zone, minutes):
    grid = Grid(minutes * MINUTE, zone)
    for day in CHANGES[zone]:
        times, starts = walk(zone, day, minutes)
        numbers = grid.numbers(times)
        assert np.array_equal(np.diff(numbers), starts)
        assert np.array_equal(grid.starts(numbers[1:][starts]), times[1:][starts])


@pytest.mark.parametrize(("day", "hours"), [("2025-03-30", 23), ("2025-10-26", 25)])
@pytest.mark.parametrize("method", ["auto", "qtf-a", "median"])
def test_a_day_over_a_clock_change_has_all_its_hours(day, hours, method):
    midnight = pd.Timestamp(day, tz="Europe/London")
    times = pd.date_range(midnight - pd.Timedelta("24h"), periods=48 + hours, freq="1h")
    claims = frame([("lot", f"w{k}", 5, time) for k, time in enumerate(times)], "time")
    rows = qtf.fit(claims, method, window="1d", calendar="Europe/London").truths
    assert list(rows.claims) == [24, hours, 24] and rows.window_start[1] == midnight
    assert list((rows.window_end - rows.window_start) / pd.Timedelta("1h")) == [24, hours, 24]


def test_a_local_week_starts_on_monday_and_an_answer_finds_its_local_day():
    claims = frame([("lot", "a", 5, "2025-06-04T23:30:00Z")], "time")
    week = qtf.fit(claims, window="1w", calendar=ZoneInfo("Europe/Oslo")).truths.window_start[0]
    assert week == pd.Timestamp("2025-06-02", tz="Europe/Oslo")
    known = pd.DataFrame({"task": ["lot"], "truth": 9, "time": "2025-06-05T12:00:00Z"})
    assert qtf.fit(claims, window="1d", calendar="Europe/Oslo", known=known).truths.truth[0] == 9
    assert qtf.Engine(window="1d", known=known).update(claims).truths.truth[0] == 5
