"""A file's name shows its format, whether it is temporary, and its Hive partition."""

import re
from pathlib import Path
from urllib.parse import unquote

from qtf_stream.claims.records.mapping import Mapping

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (*JSON_LINES_SUFFIXES, ".json")
SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", *JSON_SUFFIXES, ".xlsx")
TEMPORARY = (".tmp", ".part", ".partial", ".crdownload", ".inprogress", ".crc", "~")
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().removesuffix(".gz").endswith(suffixes)


def is_temporary(name: str) -> bool:
    return name.startswith((".", "_", "~$")) or name.lower().endswith(TEMPORARY)


def fields_of(name: str, mapping: Mapping) -> dict[str, str | None]:
    """Return the fields that a file's path gives its records. A rotation's number is no part."""
    stem = Path(re.sub(r"(?i)(?<=[a-z])([.-]\d[\d-]*)?(\.gz)?$", "", name)).stem
    return _partition_of(name) | ({"$file": stem} if mapping.uses("$file") else {})


def _partition_of(name: str) -> dict[str, str | None]:
    """Return the fields that a file has from Hive's `key=value` folders, always as text."""
    pairs = (part.partition("=") for part in Path(name).parent.parts)
    return {
        unquote(key): None if value == NO_PARTITION else unquote(value, errors="backslashreplace")
        for key, sign, value in pairs
        if key and sign
    }
