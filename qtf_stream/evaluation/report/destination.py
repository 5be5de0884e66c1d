"""The report's path is checked here, apart from the code that needs matplotlib to load."""

from pathlib import Path

from qtf_stream.claims.errors import InputError


def check_writable(path: Path) -> None:
    """Fail before the fitting if the path cannot be written. An earlier report is left alone."""
    try:
        existed = path.exists()
        path.open("a").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise InputError(
            f"cannot write the report to {path}: {error.strerror}; "
            "name a file in a folder that exists and that you can write to"
        ) from error
