"""Changing a local test store behind lakefuse's back, as someone with its credentials could."""

import shutil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from lakefuse.history import events
from lakefuse.history.journal import encode_entry


def repo_directory(store):
    (directory,) = Path(store, "repos").iterdir()
    return directory


def slots(store):
    return sorted((repo_directory(store) / "journal").iterdir())


def overwrite(path, data):
    path.unlink()
    path.write_bytes(data)


def replace_bytes(files, old, new):
    """Edit in place, recomputing nothing."""
    holders = [path for path in files if old in path.read_bytes()]
    assert holders and len(old) == len(new)
    for path in holders:
        overwrite(path, path.read_bytes().replace(old, new))


def slot_holding(store, text):
    return next(slot for slot in slots(store) if text.encode() in slot.read_bytes())


def roll_back(store, before):
    """Remove the journal's entries from the first that holds the text `before`."""
    first = slot_holding(store, before)
    for slot in slots(store):
        if slot >= first:
            slot.unlink()


def rewrite(store, target, drop=False, event=None, **fields):
    """Change or drop the commit whose message is `target`, and recompute every id and hash after it."""
    ids, entries = {}, []
    for slot in slots(store):
        entry, kept = msgspec.msgpack.decode(slot.read_bytes()[32:], type=events.JournalEntry), []
        slot.unlink()
        for one in entry.events:
            if isinstance(one, events.RefCreated):
                one = replace(one, commit=ids[one.commit])
            elif isinstance(one, events.Committed):
                was, commit = (
                    events.commit_id(one.commit),
                    msgspec.msgpack.decode(one.commit, type=events.Commit),
                )
                commit = replace(commit, parents=tuple(ids[parent] for parent in commit.parents))
                if commit.message == target:
                    if drop:
                        ids[was] = commit.parents[0]
                        continue
                    commit, one = replace(commit, **fields), replace(one, **event or {})
                one = replace(one, commit=msgspec.msgpack.encode(commit))
                ids[was] = events.commit_id(one.commit)
            kept.append(one)
        entries.append((slot, replace(entry, events=tuple(kept))))
    previous = entries[0][1].previous
    for slot, entry in entries:
        stored = encode_entry(replace(entry, previous=previous))
        slot.write_bytes(stored)
        previous = stored[:32]
    shutil.rmtree(repo_directory(store) / "bundles", ignore_errors=True)
