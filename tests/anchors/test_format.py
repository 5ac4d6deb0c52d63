"""Anchors outlive releases, so a record must be exactly what docs/format.md describes."""

import hashlib
import json
import re

from lakefuse import integrity, session
from tests.support import forgery


def sha256(value):
    # For ASCII text, Python's compact JSON with sorted keys is the RFC 8785 form.
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def test_a_second_reader_can_follow_the_file(lake, lake_repo, file):
    place = (lake_repo / "@main/d/a").place
    for text in ("1", "2"):
        lake_repo.commit_files("main", {"d/a": text})
        integrity.anchor(place, file.address)
    tree = json.loads(session.call(place, "canonical")["canonical"])
    first, second = file.path.read_bytes().splitlines(keepends=True)
    record = json.loads(second)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", tree["versions"][0]["time"])
    assert second.startswith(b'{"format":1,') and record.pop("time")
    assert record == {
        "format": 1,
        "dataset": sha256(["lakefuse", "dataset", "hr", "d/a"]),
        "claim": {
            "tree": sha256(tree),
            "journal": forgery.slots(lake.store)[-1].read_bytes()[:32].hex(),
            "repo": sha256(["lakefuse", "repo", tree["repo_id"]]),
            "store": sha256(["lakefuse", "store", str(lake.store.resolve())]),
        },
        "marks": [hashlib.sha256(b"A.2").hexdigest()[:8] + sha256(tree["versions"][1])[:16]],
        "previous": hashlib.sha256(first).hexdigest(),
    }
