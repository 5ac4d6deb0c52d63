"""Whatever is written to an action, it succeeds or is refused cleanly, and the mount logs no error."""

import json
import random
import subprocess
import sys

import pytest

from tests.support.spellings import act

FIELDS = {
    "commit": ["message", "metadata", "author", "allow_empty", "if_changed", "expect"],
    "merge": ["source", "message", "strategy", "resolve", "expect", "squash", "rows", "key", "dry_run"],
    "cherry_pick": ["commit", "parent", "resolve", "key"],
    "reset": ["path", "shared"],
    "revert": ["commit", "parent", "paths", "strategy"],
    "rollback": ["to", "author"],
    "branch": ["name", "with_staged"],
    "tag": ["name"],
}
TEXTS = [
    "",
    " ",
    ".",
    "..",
    "/",
    "a",
    "a/b",
    "main",
    "work",
    "@work",
    "main~1",
    "main^2",
    "main@2020-01-01",
    "{}",
]
TEXTS += [
    "source",
    "dest",
    "\0",
    "\0ff",
    "\ud800",
    "\udcff",
    "\n",
    "\x1b[2J",
    "é" * 128,
    "~" * 9999,
    "a/" * 9999,
]
OTHERS = [None, True, False, 0, -1, 2, 10**30, 1e308, float("nan"), [], ["a"]]


def random_value(chance, action):
    def field():
        pairs = {chance.choice(TEXTS): chance.choice([*TEXTS, "source", "dest", "source", "dest", 1])}
        return chance.choice([chance.choice(TEXTS)] * 3 + [chance.choice(OTHERS), pairs, True])

    names = {FIELDS[action][0], *chance.choices(FIELDS[action], k=chance.randrange(3))}
    whole = json.dumps({name: field() for name in sorted(names)}).encode()
    at = chance.randrange(len(whole))
    return chance.choice(
        [
            *[whole] * 5,
            whole[:at],
            whole[:at] + chance.randbytes(1) + whole[at + 1 :],
            chance.choice(TEXTS).encode(errors="surrogatepass"),
            chance.choice(
                [b'{"a":' * 12_000, b'{"a":' + b"[" * 60_000, b'{"parent":' + b"9" * 60_000 + b"}"]
            ),
        ]
    )


@pytest.mark.slow
def test_random_values(mount, repo):
    repo.commit_files("work", {"a/b": "1"})
    repo.commit_files("main", {"a": "2"})
    chance, outcomes = random.Random(1), set()
    for _ in range(1200):
        action = chance.choice(list(FIELDS))
        value = random_value(chance, action)
        before = mount.call("refs", "hr")
        result = act(
            "xattr" if len(value) < 65_536 and chance.random() < 0.5 else "file", repo, "main", action, value
        )
        outcomes.add(result["errno"])
        assert result["ok"] or (result["hint"] and mount.call("refs", "hr") == before), (value[:200], result)
        assert len(result["message"]) < 2000, value[:200]
        assert (repo / "@main/.lakefuse/result").read_text().replace("\n", "").isprintable()
    assert outcomes == {None, "EINVAL", "ENOENT", "EEXIST", "ENODATA", "EBUSY"}


@pytest.mark.slow
def test_deep_json_is_refused_at_each_door_even_once_web3_is_loaded(tmp_path):
    program = """
import sys, lakefuse
from lakefuse.anchors.address import _ethereum
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from lakefuse.operations.runner import Runner
from lakefuse.caller import Caller
from lakefuse.session.documents import flat_values

runner, deep = Runner(Lake(Options(sys.argv[1]))), '{"a":' * 10**5 + "1" + "}" * 10**5
_ethereum()
request = '{"operation":"commit","repo":"","ref":"","path":"","plain":false,"arguments":%s}'
for attempt in (
    lambda: runner.answer((request % deep).encode(), Caller.named("ann", []), lambda *_: None),
    lambda: runner.operations["commit"].parse_value(b'{"metadata":' + b"[" * 60_000),
    lambda: flat_values("a.json", deep),
):
    try:
        attempt()
    except lakefuse.LakeError as error:
        print(error.code)
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "store"], capture_output=True, text=True)
    assert done.stdout.split() == ["invalid_value"] * 3, done.stderr
