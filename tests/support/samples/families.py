"""Family trees made by hand, for tests that need no store."""

import hashlib

from lakefuse.lineage.model import Activity, Evidence, FamilyTree, Version


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def version(label, *parents):
    return Version(
        label=label,
        commit=digest(f"commit {label}"),
        parents=parents,
        branch="main",
        author="alice",
        committer="alice@host",
        time="2026-01-02T03:04:05Z",
        activity=Activity.UPDATED if parents else Activity.REGISTERED,
        message=f"Make {label}",
        content_id=digest(f"content {label}"),
    )


def line(length):
    return [version("A.1"), *(version(f"A.{n}", f"A.{n - 1}") for n in range(2, length + 1))]


def evidence(versions, *, store="/lake", repo_id="one", entries=None, damage=None):
    journal = tuple(digest(f"{repo_id} entry {n}") for n in range(entries or len(versions)))
    return Evidence(store, FamilyTree("hr", repo_id, "pay.csv", tuple(versions)), journal, damage)
