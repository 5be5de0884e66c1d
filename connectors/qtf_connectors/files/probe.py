"""Checks that a followed folder or file is still there."""

import os
from itertools import takewhile
from pathlib import Path


class PathProbe:
    """One that has never been there may be yet to be made, and is not missed."""

    def __init__(self, place: str) -> None:
        self.name, path = place, Path(place).expanduser()
        fixed = takewhile(lambda part: not set(part) & set("*?["), path.parts)
        self._path = path if path.exists() else Path(*fixed)
        self._was_folder = self._path.is_dir() if self._path.exists() else None

    def lag(self) -> None:
        if os.access(self._path, os.R_OK):
            self._was_folder = self._path.is_dir()
        elif self._was_folder:
            raise FileNotFoundError(f"the folder {self._path} has gone, or cannot be read")
        elif self._was_folder is not None:
            raise OSError  # it may be in the middle of a rotation, so it is given time

    def close(self) -> None:
        """It holds nothing open."""
