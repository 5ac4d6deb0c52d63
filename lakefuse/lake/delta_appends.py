"""Merging a Delta table to which both sides only appended: the source's commits follow dest's."""

import json
import re
import time
from typing import Any

from msgspec.structs import replace

from lakefuse.history.splice import splice
from lakefuse.objects import trees
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Entry, Writer, tree_of
from lakefuse.objects.store import Objects

LOG = b"_delta_log"
_COMMIT = re.compile(rb"(\d{20})\.json")
_POSITIONAL = ("baseRowId", "defaultRowCommitVersion", "inCommitTimestamp")
"""Fields whose values are right only at the version that they were written for."""


def appended_log(writer: Writer, objects: Objects, base: Entry, dest: Entry, source: Entry) -> Entry | None:
    """The log that holds both sides' appends, or None if either did anything else.

    Commits are known by their bytes and not by their numbers, which an earlier merge may have changed.
    """
    logs = [trees.lookup(writer, tree_of(table), LOG) for table in (base, dest, source)]
    before, ours, theirs = (_commits(writer, log) for log in logs)
    if logs[1] is None or not before or not before.keys() <= ours.keys() & theirs.keys():
        return None
    # To revert a cleanup of the log would bring old commits back as new ones.
    if min(entry.name for entry in theirs.values()) < min(entry.name for entry in before.values()):
        return None
    if not all(_only_appends(objects, entry) for key, entry in (ours | theirs).items() if key not in before):
        return None
    first, now = max(int(entry.name[:20]) for entry in ours.values()) + 1, time.time_ns()
    arriving = enumerate((entry for key, entry in theirs.items() if key not in ours), first)
    # Readers take a version's time from its file, and expect those times to rise.
    edits = {
        b"%020d.json" % version: replace(entry, mtime_ns=now + (version - first) * 10**6)
        for version, entry in arriving
    }
    return splice(writer, logs[1], edits, None)


def _commits(writer: Writer, log: Entry | None) -> dict[bytes, Entry]:
    found = trees.entries(writer, tree_of(log))
    return {entry.fingerprint: entry for entry in found if _COMMIT.fullmatch(entry.name)}


def _only_appends(objects: Objects, commit: Entry) -> bool:
    if not isinstance(commit.data, Content):
        return False
    lines = b"".join(FileReader(objects, commit.data)).splitlines()
    try:
        return all(_is_append(*one) for line in lines if line.strip() for one in json.loads(line).items())
    except (ValueError, AttributeError, RecursionError):
        return False


def _is_append(kind: str, fields: dict[str, Any]) -> bool:
    """An upsert or an overwrite that met no row only adds files, but it would have met the other side's."""
    return (
        kind in ("add", "commitInfo")
        and fields.get("dataChange", True)
        and all(fields.get(name) is None for name in _POSITIONAL)
        and fields.get("isBlindAppend") is not False
        and fields.get("operation") not in ("MERGE", "RESTORE")
        and (fields.get("operationParameters") or {}).get("mode") != "Overwrite"
    )
