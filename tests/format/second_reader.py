"""A reader written from docs/format.md alone, with no lakefuse code. It asserts what the page promises."""

import json
import struct
import zlib

import zstandard
from blake3 import blake3
from msgspec.msgpack import decode, encode


def keyed(purpose, data):
    return blake3(data, key=blake3(b"lakefuse " + purpose.encode()).digest()).digest()


def padded(items, *defaults, required):
    return [*items, *defaults[len(items) - required :]]


def entry_fields(entry):
    return padded(entry, 0, 0, 0, [], b"", required=3)


def journal(store, prefix):
    """Each entry's stored bytes and its body."""
    previous, time_ns, sequence = prefix.encode(), 0, 1
    while (path := store / f"{prefix}journal/{sequence:012d}").exists():
        stored = path.read_bytes()
        body = decode(stored[32:])
        assert stored[:32] == keyed("journal entry", stored[32:])
        assert (body["sequence"], body["previous"]) == (sequence, previous) and body["time_ns"] > time_ns
        yield stored, body
        previous, time_ns, sequence = stored[:32], body["time_ns"], sequence + 1


class Lake:
    def __init__(self, store):
        assert json.loads((store / "lakefuse.json").read_text())["version"] == 1
        self.seen = set()
        """Every kind of event and object that has been met."""
        names = {}
        for _, body in journal(store, ""):
            for event in body["events"]:
                self.seen.add(event["type"])
                if event["type"] == "repo":
                    names[event["repo"]] = event["name"]
                elif event["type"] == "drop":
                    del names[event["repo"]]
        self.repos = {name: Repo(store, f"repos/{repo}/", self.seen) for repo, name in names.items()}


class Repo:
    def __init__(self, store, prefix, seen):
        self.directory = store / prefix
        self.seen = seen
        self.refs, self.commits, self.packs, removed = {}, {}, [], set()
        entries = list(journal(store, prefix))
        for event in (event for _, body in entries for event in body["events"]):
            seen.add(event["type"])
            if event["type"] == "packs":
                self.packs += event["packs"]
            elif event["type"] == "collect":
                removed.update(event["packs"])
            elif event["type"] == "commit":
                self.refs[event["branch"]] = keyed("commit", event["commit"])
                self.commits[self.refs[event["branch"]]] = decode(event["commit"])
            elif event["type"] == "create":
                self.refs[event["name"]] = event["commit"]
            elif event["type"] == "delete":
                del self.refs[event["name"]]
        self.objects = {0: {}, 1: {}, 2: {}}
        self.holders = {}
        for position, pack in enumerate(self.packs):
            if pack[0] not in removed:
                self.holders[position] = self._read_pack(*pack)
        self._check_bundles([stored for stored, _ in entries])
        self._check_segments()

    def _read_pack(self, pack_id, kind, size, count):
        data = (self.directory / "packs" / pack_id.hex()).read_bytes()
        records, checksum, trailer = data[-41 - 36 * count : -41], data[-41:-9], data[-9:]
        assert len(data) == size and struct.unpack(">IB4s", trailer) == (count, kind, b"LFP1")
        assert checksum == keyed("pack index", pack_id + records + trailer)
        self.seen.add(f"pack of kind {kind}")
        offset, ids = 0, []
        for object_id, length in struct.iter_unpack(">32sI", records):
            stored, offset = data[offset : offset + length], offset + length
            content = zstandard.decompress(stored[1:]) if stored[:1] == b"\1" else stored[1:]
            if kind != 2:
                self.seen.add("compressed object" if stored[0] else "plain object")
                assert object_id == (keyed("meta", content) if kind else blake3(content).digest())
            self.objects[kind][object_id] = content
            ids.append(object_id)
        return ids

    def _check_bundles(self, entries):
        for path in self.directory.glob("bundles/*"):
            first, count = map(int, path.name.split("-"))
            assert decode(path.read_bytes()) == entries[first - 1 : first - 1 + count]
            self.seen.add("bundle")

    def _check_segments(self):
        for path in self.directory.glob("segments/*"):
            (first, end, bits), data = map(int, path.name.split("-")), path.read_bytes()
            records, start, found = data[8 << bits :], 0, set()
            for bucket, (stop, checksum) in enumerate(struct.iter_unpack(">II", data[: 8 << bits])):
                assert zlib.crc32(records[12 * start : 12 * stop]) == checksum
                for prefix, position in struct.iter_unpack(">8sI", records[12 * start : 12 * stop]):
                    assert int.from_bytes(prefix) >> (64 - bits) == bucket
                    found.add((prefix, position))
                start = stop
            assert found >= {(one[:8], at) for at in range(first, end) for one in self.holders.get(at, ())}
            self.seen.add("segment")

    def entries(self, tree):
        _, node_id, digest, count, _ = tree
        if not count:
            assert node_id == digest == bytes(32)
            return []
        level, entries, children = decode(self.objects[1][node_id])
        self.seen.add(f"node of level {level}")
        if level:
            summary = [child[2] for _, child in children]
            entries = [entry for _, child in children for entry in self.entries(child)]
            assert all(blake3(name).digest()[0] < 2 for name, _ in children[:-1])
        else:
            entries = [entry_fields(entry) for entry in entries]
            summary = [
                [name, mode, _fingerprint(data), xattrs] for name, mode, data, *_, xattrs, _ in entries
            ]
        assert digest == keyed("digest", encode([level, summary])) and count == len(entries)
        return entries

    def walk(self, ref):
        """Each path of a ref, with its entry."""
        waiting = [(b"", entry_fields(self.commits[self.refs[ref]]["root"]))]
        while waiting:
            path, entry = waiting.pop()
            yield path, entry
            if isinstance(entry[2], list) and entry[2][0] == 1:
                waiting += [((path + b"/" + one[0]).lstrip(b"/"), one) for one in self.entries(entry[2])]

    def chunks(self, data):
        _, object_id, size, height, source = padded(data[:5], 0, None, required=3)
        self.seen.add("imported file" if source else f"file of height {height}")
        if source:
            assert object_id == keyed("source", encode([source, size]))
        elif height:
            for item in decode(self.objects[1][object_id]):
                yield from self.chunks([0, *item, height - 1])
        elif size:
            assert len(self.objects[0][object_id]) == size
            yield self.objects[0][object_id]


def _fingerprint(data):
    return data if isinstance(data, bytes) else data[2] if data[0] else data[1]
