"""Outputs of programs that use URLs or the gateway are judged as a mount's are."""

import subprocess
import sys

import pytest

from tests.support.commands import environment, lakefuse
from tests.support.gateway import Gateway, write_keys
from tests.support.urls import WORK, command, command_json

pytestmark = pytest.mark.slow


def job(program, *arguments):
    opening = f"import fsspec, lakefuse\nwork, fs = lakefuse.ref({WORK!r}), fsspec.filesystem('lakefuse')\n"
    subprocess.run([sys.executable, "-c", opening + program, *arguments], check=True, env=environment())


def stale(place=WORK):
    return {
        one["path"]: (one["state"], *(f"{cause['path']} {cause['change']}" for cause in one["because"]))
        for one in command_json("stale", place)["outputs"]
    }


@pytest.fixture
def loaded(work, tmp_path):
    (raw := tmp_path / "raw/in").mkdir(parents=True)
    for name in ("x", "y"):
        (raw / name).write_text(name)
    (raw.parent / "latest").symlink_to("in/x")
    lakefuse("cp", "-r", raw.parent, WORK)
    work.commit("Load")
    return raw.parent


def put(path, text):
    job(f"(work / {path!r}).write_text({text!r})")


def test_files_listings_and_links(work, loaded):
    job("(work / 'all').write_bytes(b''.join(fs.cat(str(work / 'in/*')).values()))")
    job("(work / 'linked').write_text((work / 'latest').read_text())")
    job("(work / 'later').write_text((work / 'all').read_text())")
    assert stale() == {}
    work.commit("Derive")
    (loaded / "in/z").write_text("z")
    (loaded / "latest").unlink()
    (loaded / "latest").symlink_to("in/y")
    lakefuse("cp", "-r", loaded, WORK)
    assert stale() == {
        "all": ("stale", "in/z added"),
        "later": ("stale", "all stale"),
        "linked": ("stale", "latest modified"),
    }
    assert work.stale("linked") == command_json("stale", f"{WORK}/linked")
    command("stale", WORK, "--check", status=1)
    work.commit("Change")
    put("in/new", "1")
    assert set(stale()) == {"all", "later", "linked"}


def test_a_rebuild_to_the_same_bytes_is_committed_once(work, loaded):
    step = "(work / 'first').write_text((work / 'in/x').read_text()[0])"
    job(step)
    put("in/x", "xx")
    changed = work.commit("Change").commit
    assert stale() == {"first": ("stale", "in/x modified")}
    job(step)
    renewed = work.commit("Rebuild", if_changed=True).commit
    job(step)
    assert work.commit("Rebuild", if_changed=True).commit == renewed != changed
    assert stale(f"lakefuse://hr/@{renewed}") == {}


def test_overwriting_datasets_makes_none_of_them_stale(work, loaded):
    for _ in range(2):
        job(
            """
import uuid
text = (work / 'in/x').read_text()
for name in ('one', 'two'):
    for old in fs.find(str(work / name)):
        fs.rm(old)
    (work / f'{name}/part/{uuid.uuid4()}').write_text(text)
"""
        )
        work.commit("Build")
        assert stale() == {}


def test_an_input_that_was_never_committed(work, loaded):
    job("(work / 'middle').write_text((work / 'in/x').read_text())")
    job("(work / 'out').write_text((work / 'middle').read_text())")
    command("rm", f"{WORK}/middle")
    work.commit("Derive")
    lakefuse("stale", WORK, "--check")
    put("in/x", "changed")
    assert lakefuse("stale", WORK).stdout == "stale  out\n         in/x has changed\n"


def test_a_notebooks_earlier_cells_give_only_maybe(work, loaded):
    job("for name in 'xy': (work / name).write_text((work / 'in' / name).read_text())", "/kernel-1.json")
    put("in/x", "changed")
    assert stale() == {"x": ("stale", "in/x modified"), "y": ("maybe", "in/x modified")}


def test_the_gateway(work, loaded, tmp_path):
    with Gateway(
        tmp_path / "gateway", tmp_path / "store", "--keys", write_keys(tmp_path / "keys")
    ) as gateway:
        listings = {"all": {"Prefix": "work/in/"}, "some": {"Prefix": "work/in/x"}}
        for name, asked in {**listings, "probed": {"Prefix": "work/in/", "MaxKeys": 1}}.items():
            client = gateway.client(token=name)
            client.list_objects_v2(Bucket="hr", **asked)
            body = client.get_object(Bucket="hr", Key="work/latest")["Body"].read()
            client.put_object(Bucket="hr", Key=f"work/{name}", Body=body)
    work.commit("Derive")
    assert stale() == {}
    put("in/z", "z")
    assert stale() == {"all": ("stale", "in/z added")}
    put("in/x2", "x")
    assert set(stale()) == {"all", "some"}
    put("in/x", "changed")
    assert stale()["probed"] == ("stale", "in/x modified")
