"""What a run carries from commit to commit, besides the engine."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qtf_stream.claims.errors import InputError
from qtf_stream.engine.options import SPECS, Options


@dataclass
class Header:
    epoch: int = field(default_factory=lambda: time.time_ns() // 1_000_000)
    revision: int = 0
    compacted: int = 0  # the revision that the log was last rewritten at
    frontier: int | None = None  # the windows before this time are final
    unscrubbed: bool = False  # a deletion that is still owed names a forgotten worker
    settings: dict[str, Any] = field(default_factory=dict)  # that give the claims their meaning
    counts: dict[str, int] = field(default_factory=dict)  # of rows, as in the summary
    reasons: dict[str, int] = field(default_factory=dict)
    delivered: dict[str, int] = field(default_factory=dict)  # revisions, by destination

    def check_settings(self, settings: dict[str, Any], folder: Path) -> None:
        """Record these settings, unless the state in this folder was made with others."""
        if self.settings:  # an option that is newer than the state has had its default all along
            self.settings = Options().settings | self.settings
        self.settings |= {name: settings[name] for name, spec in SPECS.items() if spec.adjustable}
        for name, wanted in settings.items():
            saved, wanted = _flag(name, self.settings.setdefault(name, wanted)), _flag(name, wanted)
            if saved != wanted:
                raise InputError(
                    f"the state in {folder} was made with {saved}, and {wanted} would change its "
                    "meaning. Run as before, or start a new --state folder; "
                    "`qtf export --claims` gives the claims that this one holds"
                )


def _flag(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if name == "bounds" and value:
        value = ",".join(str(bound).removesuffix(".0") for bound in value)
    values = value if isinstance(value, list) else [] if value is None else [value]
    return " ".join(f"--{flag} {one}" for one in values) or f"no --{flag}"
