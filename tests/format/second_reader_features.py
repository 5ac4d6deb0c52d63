"""The second reader, for what release 0.2.0 added. It too is written from docs/format.md alone."""

import base64
import json
import stat

import zstandard
from blake3 import blake3
from msgspec.msgpack import decode

from tests.format.second_reader import Repo, entry_fields, journal, keyed, padded


def checked(purpose, stored):
    assert stored[:32] == keyed(purpose, stored[32:])
    return decode(stored[32:])


def open_repo(store, name):
    events = (event for _, body in journal(store, "") for event in body["events"])
    *_, repo_id = (event["repo"] for event in events if event["type"] == "repo" and event["name"] == name)
    return FeatureRepo(store, f"repos/{repo_id}/")


class FeatureRepo(Repo):
    def __init__(self, store, prefix):
        super().__init__(store, prefix, set())
        self.store = store
        self.events = [event for _, body in journal(store, prefix) for event in body["events"]]

    def required(self, purpose):
        return {
            name for event in self.events if event["type"] == "require" for name in event.get(purpose, ())
        }

    def notes(self, topic):
        return [event["body"] for event in self.events if event["type"] == "note" and event["topic"] == topic]

    def meta(self, object_id):
        return decode(self.objects[1][object_id])

    def files(self, root):
        """The entry of each file and symlink below a root's entry, by path."""
        found, waiting = {}, [(b"", entry_fields(root))]
        for path, entry in waiting:
            if stat.S_ISDIR(entry[1]):
                waiting += [((path + b"/" + one[0]).lstrip(b"/"), one) for one in self.entries(entry[2])]
            else:
                found[path] = entry
        return found

    def head(self, ref):
        return self.files(self.commits[self.refs[ref]]["root"])

    def read(self, entry):
        return b"".join(self.chunks(entry[2]))

    def etag(self, entry):
        return padded(entry[2], 0, None, "", required=3)[5]

    def fate(self, entry):
        """What became of a file of one chunk."""
        chunk = entry[2][1]
        if chunk in self.objects[0]:
            return "present"
        assert chunk in self.objects[2]
        purged = {data[1] for body in self.notes("purge") for data in decode(body)["files"]}
        return "purged" if chunk in purged and self.notes("erasure") else "expired"

    def copied_metadata(self):
        frames = (path.read_bytes() for path in self.directory.glob("metadata/*"))
        return {keyed("meta", one) for frame in frames for one in decode(zstandard.decompress(frame))}

    def batch(self, path):
        body = checked("batch", path.read_bytes())
        assert body["key"] == str(path.relative_to(self.store))
        for object_id, kind, stored in body.get("objects", ()):
            content = zstandard.decompress(stored[1:]) if stored[0] else stored[1:]
            assert object_id == (keyed("meta", content) if kind else blake3(content).digest())
            self.objects[kind][object_id] = content
        for pack in body.get("packs", ()):
            self._read_pack(*pack)
        return body["changes"]

    def with_shared_changes(self, branch):
        *_, summary = (one for one in map(decode, self.notes("shared")) if one["branch"] == branch)
        assert summary["base"] == self.refs[branch], "this reader does not merge"
        head = self.head(branch)
        files = self.files(summary["root"]) if summary.get("root") else dict(head)
        number = summary["position"] + 1
        while (path := self.directory / f"shared/{summary['log'].hex()}/{number:012d}").exists():
            self.seen.add("batch")
            self._apply(self.batch(path), files, head)
            number += 1
        return files

    def open_transactions(self):
        """The branch of each, and the files that it has written. It handles one writer."""
        for marker in self.directory.glob("transactions/*/open"):
            files = {}
            for part in sorted(marker.parent.glob("parts/*")):
                self._apply(self.batch(part), files, {})
            yield checked("transaction", marker.read_bytes())["branch"], files

    def made_from(self, entry):
        """The paths that reached a file's writer: read, followed as a symlink, and listed."""
        record = self.meta(entry[7])
        table, found = self.meta(record["sheet"]), {"read": set(), "followed": set(), "listed": set()}

        def items(lists, spans):
            for number, start, stop in spans:
                yield from [one for block in lists[number] for one in self.meta(block)][start:stop]

        for _, spans, _, _, (sources, _), lookups, *_ in record["making"][0]:
            for read in items(table["lists"], spans):
                if set(read[9]) & set(sources):
                    found["read"].add(read[2])
            for _, _, path, _, scopes, target, *_ in items(table["lookups"], lookups):
                if set(scopes) & set(sources):
                    found["followed" if target else "listed"].add(path)
        return found

    def _apply(self, changes, files, head):
        for action, path, _, entry in (padded(change, None, required=3) for change in changes):
            below = [one for one in (*files, *head) if one == path or one.startswith(path + b"/") or not path]
            for one in [path] if action == "mkdir" else below:
                files.pop(one, None)
            if action == "reset":
                files.update({one: head[one] for one in below if one in head})
            elif action == "put":
                files.update({(path + b"/" + at).rstrip(b"/"): one for at, one in self.files(entry).items()})


def subjects(proof):
    """The SHA-256 of each file that a proof is about."""
    envelope = json.loads(proof)
    assert list(envelope) == ["payloadType", "payload", "signatures"]
    statement = json.loads(base64.b64decode(envelope["payload"]))
    assert statement["predicateType"] == "urn:lakefuse:proof:v1"
    return {one["name"]: one["digest"]["sha256"] for one in statement["subject"]}
