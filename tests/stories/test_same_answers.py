"""One seeded sequence of operations gives the same trees and errors in a mount, by URL and by S3."""

import errno
import json
import os
import random
from contextlib import suppress
from pathlib import PurePosixPath

import fsspec
import pytest
from botocore.exceptions import ClientError

from tests.support.gateway import Gateway

SETTINGS = """
protected = ["prod"]
protected_tags = ["model-*"]

[[table]]
paths = "t.csv"
key = ["id"]
merge = "rows"

[[check]]
paths = "t.csv"
not_null = ["v"]
"""
PATHS = ["a", "b c", "é+%", "d", "d/x", "d/y", "d/e/z", "a/x"]
BRANCHES = ["main", "one", "two"]
REFS = [*BRANCHES * 5, "prod", "v1", "main~1", "absent"]
S3_CODES = {
    "ENOENT": {"NoSuchKey"},
    "EROFS": {"AccessDenied"},
    "EEXIST": {"PreconditionFailed", "InvalidArgument"},
    # To S3, a directory or a path through a file is a key that does not exist, and cannot be made.
    "EISDIR": {"NoSuchKey", "InvalidArgument"},
    "ENOTDIR": {"NoSuchKey", "InvalidArgument"},
}


class Mounted:
    """Only a mount leaves missing directories to its caller, and only S3 removes those that are emptied."""

    def __init__(self, top):
        self.top = top

    def open(self, ref, path, mode):
        if mode != "rb":
            for parent in reversed(PurePosixPath(path).parents[:-1]):
                with suppress(FileExistsError):
                    os.mkdir(f"{self.top}/@{ref}/{parent}")
        return open(f"{self.top}/@{ref}/{path}", mode, buffering=0)

    unlink, rmdir = staticmethod(os.unlink), staticmethod(os.rmdir)

    def read(self, ref, path):
        with self.open(ref, path, "rb") as file:
            return file.read()

    def write(self, ref, path, data, mode="wb"):
        with self.open(ref, path, mode) as file:
            file.write(data)

    def remove(self, ref, path):
        self.unlink(f"{self.top}/@{ref}/{path}")
        with suppress(OSError):
            for parent in PurePosixPath(path).parents[:-1]:
                self.rmdir(f"{self.top}/@{ref}/{parent}")

    def act(self, ref, action, value):
        """The code of the refusal, if there is one."""
        with suppress(OSError):
            self.write(ref, f".lakefuse/{action}", json.dumps(value).encode() + b"\n")
        return json.loads(self.read(ref, ".lakefuse/result.json")).get("error")

    def was_refused_for_a_removed_directory(self, ref):
        """A mount lets no merge add to it. With shared changes it comes back, with only the new files."""
        conflicts = json.loads(self.read(ref, ".lakefuse/result.json"))["conflicts"]
        return any(
            os.path.isdir(f"{self.top}/@{ref}~0/{path}") and not os.path.exists(f"{self.top}/@{ref}/{path}")
            for path in conflicts
        )

    def paths(self, ref):
        top = f"{self.top}/@{ref}"
        return [f"{parent}/{name}"[len(top) + 1 :] for parent, _, names in os.walk(top) for name in names]


class Urls(Mounted):
    def __init__(self, repo):
        self.top, self.fs = repo, fsspec.filesystem("lakefuse")
        self.unlink, self.rmdir = self.fs.rm_file, self.fs.rmdir

    def open(self, ref, path, mode):
        return self.fs.open(f"lakefuse://{self.top}/@{ref}/{path}", mode)

    def paths(self, ref):
        return [path.split("/", 2)[2] for path in self.fs.find(f"{self.top}/@{ref}")]


class Objects:
    def __init__(self, s3, repo):
        self.s3, self.bucket = s3, repo

    def read(self, ref, path):
        return self.s3.get_object(Bucket=self.bucket, Key=f"{ref}/{path}")["Body"].read()

    def write(self, ref, path, data, mode="wb"):
        condition = {"IfNoneMatch": "*"} if mode == "xb" else {}
        self.s3.put_object(Bucket=self.bucket, Key=f"{ref}/{path}", Body=data, **condition)

    def remove(self, ref, path):
        self.s3.delete_object(Bucket=self.bucket, Key=f"{ref}/{path}")

    def act(self, ref, action, value):
        try:
            self.write(ref, f".lakefuse/{action}", json.dumps(value).encode())
        except ClientError as error:
            return error.response["ResponseMetadata"]["HTTPHeaders"]["x-lakefuse-error"]

    def paths(self, ref):
        found = self.s3.list_objects_v2(Bucket=self.bucket, Prefix=f"{ref}/").get("Contents", [])
        return [one["Key"].split("/", 1)[1] for one in found if not one["Key"].endswith("/")]


def outcome(door, method, *arguments):
    try:
        return "done", getattr(door, method)(*arguments)
    except OSError as error:
        return "refused", errno.errorcode[error.errno]
    except ClientError as error:
        return "refused", error.response["Error"]["Code"]


def state(door, ref):
    changes = json.loads(door.read(ref, ".lakefuse/status.json"))["changes"]
    log = json.loads(door.read(ref, ".lakefuse/log.json"))["commits"]
    return (
        {path: door.read(ref, path) for path in door.paths(ref)},
        [(one["path"], one["change"]) for one in changes],
        [one["message"] for one in log],
    )


def operation(chance, number, door):
    ref, branch, path = chance.choice(REFS), chance.choice(BRANCHES), chance.choice(PATHS)
    other, said = chance.choice(REFS), {"message": f"Step {number}"}
    settled = chance.choice([said, said, {**said, "strategy": "source"}, {**said, "dry_run": True}])
    # Always new bytes: whether the same ones are something to commit depends on what their writer has read.
    cells = chance.sample(["0", chance.choice(["0", "0", ""]), f"v{number}"], 3)
    table = "id,v\n" + "".join(f"{key},{cell}\n" for key, cell in enumerate(cells))
    weighted = [
        (9, "write", ref, path, b"%d" % number, chance.choice(["wb", "wb", "xb"])),
        (2, "write", branch, "t.csv", table.encode()),
        (2, "read", ref, path),
        (3, "remove", branch, chance.choice(sorted(door.paths(branch)) or ["never"])),
        (7, "act", chance.choice([branch] * 9 + ["prod"]), "commit", said),
        (4, "act", chance.choice([*BRANCHES, "prod"]), "merge", {"source": other, **settled}),
        (1, "act", branch, "merge", {"source": other, "squash": True, **settled}),
        (1, "act", branch, chance.choice(["revert", "cherry_pick"]), {"commit": other, **settled}),
        (1, "act", branch, "rollback", {"to": other, **said}),
        (1, "act", branch, "reset", {"path": chance.choice([".", path]), "shared": True}),
        (1, "act", chance.choice([branch, "prod"]), "tag", {"name": chance.choice(["v1", "model-1", "one"])}),
    ]
    return chance.choices(weighted, [one[0] for one in weighted])[0][1:]


@pytest.mark.slow
def test_a_mount_urls_and_the_gateway_agree(work, mount, tmp_path):
    for name in ("mounted", "urls", "objects"):
        repo = mount.repo(name)
        repo.commit_files("main", {"t.csv": "id,v\n0,0\n1,0\n2,0\n"})
        for branch in ("one", "two", "prod"):
            repo.act("main", "branch", branch)
        mount.call("config", name, settings=SETTINGS)
    chance, refusals = random.Random(0), set()
    with Gateway(tmp_path / "gateway", mount.store) as gateway:
        mounted, urls, objects = (
            Mounted(mount / "mounted"),
            Urls("urls"),
            Objects(gateway.client(), "objects"),
        )
        for number in range(150):
            step = operation(chance, number, mounted)
            method, ref = step[:2]
            kind, expected = outcome(mounted, *step)
            if expected == "staged_changes" and mounted.was_refused_for_a_removed_directory(ref):
                continue
            if method == "write" and ref not in BRANCHES and expected in ("EEXIST", "EISDIR", "ENOTDIR"):
                expected = "EROFS"  # Of two faults, the kernel meets the path's first.
            assert outcome(urls, *step) == (kind, expected), (number, step)
            by_s3 = outcome(objects, *step)
            if kind == "done":
                assert by_s3 == (kind, expected), (number, step)
            elif method == "remove":
                assert by_s3 == ("done", None)  # S3 deletes an absent key without complaint.
            else:
                assert by_s3[0] == kind and by_s3[1] in S3_CODES[expected], (number, step)
            if method == "act":
                assert state(mounted, ref) == state(urls, ref) == state(objects, ref), (number, step)
            if isinstance(expected, str):
                refusals.add(expected)
        for ref in (*BRANCHES, "prod"):
            assert state(mounted, ref) == state(urls, ref) == state(objects, ref)
    assert len(refusals) >= 6, refusals
