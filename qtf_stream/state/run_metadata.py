"""What a run carries from commit to commit, besides the engine."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.errors import InputError
from qtf_stream.engine.declarations import as_flag
from qtf_stream.engine.options import SPECS, Options


@dataclass
class Header:
    epoch: int = field(default_factory=lambda: time.time_ns() // 1_000_000)
    revision: int = 0
    compacted: int = 0  # the revision that the log was last rewritten at
    frontier: int | None = None  # the windows before this time are final
    watermark: int = NO_TIME  # the highest that has been trusted
    logged_since: int | None = None  # the log may lack claims of what was final at this frontier
    horizon: int = NO_TIME  # what has been silent since then is dropped once this moves
    unscrubbed: bool = False  # a deletion that is still owed names a forgotten worker
    settings: dict[str, Any] = field(default_factory=dict)  # that give the claims their meaning
    counts: dict[str, int] = field(default_factory=dict)  # of rows, as in the summary
    reasons: dict[str, int] = field(default_factory=dict)
    delivered: dict[str, int] = field(default_factory=dict)  # revisions, by destination

    def check_settings(self, settings: dict[str, Any], folder: Path) -> set[str]:
        """Record these settings, unless the state in this folder cannot take them.

        Returns the names of those that have changed.
        """
        if not self.settings:
            self.settings = dict(settings)
        # A state from before calendars has no daily profiles, so it can take one that fits it.
        if "calendar" not in self.settings and _has_plain_windows(settings):
            self.settings["calendar"] = settings["calendar"]
        # An option that is newer than the state has had its default all along.
        saved = settings | Options().settings | self.settings
        changed = {
            name for name in settings if as_flag(name, saved[name]) != as_flag(name, settings[name])
        }
        for name in (name for name in settings if name in changed):
            if name not in SPECS or not SPECS[name].adjustable:
                raise InputError(_refusal(folder, name, saved[name], settings[name]))
        self.settings = saved | settings
        return changed


def _has_plain_windows(settings: dict[str, Any]) -> bool:
    return Options(window=settings["window"], calendar=settings["calendar"]).grid.is_plain


def _refusal(folder: Path, name: str, saved: Any, wanted: Any) -> str:
    cause = (
        f"the state in {folder} was made with {as_flag(name, saved)}, and {as_flag(name, wanted)} "
        "would change its meaning. Run as before, or "
    )
    if name not in SPECS:
        return (
            f"{cause}start a new --state folder, as `qtf rebuild` changes only model options; "
            "`qtf export --claims` gives the claims that this one holds"
        )
    change = f"--without {name.replace('_', '-')}" if wanted is None else as_flag(name, wanted)
    return (
        f"{cause}change the state first with `qtf rebuild --state {folder} {change}`, "
        "or start a new --state folder"
    )
