"""A purge as users meet it: the command, provenance, pipelines, other mounts, URLs and the gateway."""

import errno
import json

import pytest

from lakefuse.errors import LakeError
from tests.support.commands import lakefuse, lakefuse_json, sh
from tests.support.erasing import holding, paths
from tests.support.gateway import Gateway, refusal
from tests.support.mounts import eventually
from tests.support.pipelines import Lake
from tests.support.programs import require
from tests.support.urls import command, command_json

pytestmark = pytest.mark.slow


def test_a_customer_is_erased_from_two_mounts_and_the_anchor_holds(mounts, noise, tmp_path):
    one, other, secret = mounts(), mounts(), noise(20_000)
    hr, reports = one.repo(), one.repo("reports")
    (tmp_path / "secret").write_bytes(secret)
    sh(f"cp {tmp_path}/secret ann.bin; echo 1 > unrelated", cwd=hr / "@main")
    first = hr.commit("main")
    sh(f"head -c 9000 {hr}/@main/ann.bin > part", cwd=reports / "@main")
    sh("gzip -c part > part.gz", cwd=reports / "@main")
    sh(f"sort {hr}/@main/unrelated > sorted", cwd=reports / "@main")
    reports.commit("main")
    sh("cat part part > staged", cwd=reports / "@main")
    anchor = f"file:{tmp_path}/anchor"
    lakefuse("anchor", hr / "@main/ann.bin", "--to", anchor)
    old = other / f"hr/@{first}/ann.bin"
    with old.open("rb", buffering=0) as held:
        assert held.read() == secret and holding(secret, other.state)

        asked = lakefuse("purge", hr / "@main/ann.bin", "--reason=Request 7", input="n\n", check=False)
        assert asked.returncode == 1 and "reports/part.gz" in asked.stderr and hr.head() == first
        done = lakefuse_json("purge", hr / "@main/ann.bin", "--reason=Request 7", "--derived", input="y\n")

        assert paths(done["derived"]) == ["reports/part", "reports/part.gz", "reports/staged"]
        assert not holding(secret, one.store, one.state / "cache")
        eventually(lambda: not holding(secret, one.state, other.state))

        def fails():
            try:
                held.seek(0), held.read(10)
            except OSError as error:
                return error.errno == errno.EIO

        eventually(fails)
    with pytest.raises(OSError, match="Input/output error"):
        old.read_bytes()
    assert lakefuse_json("cp", old, tmp_path / "copy", check=False)["error"] == "content_purged"
    assert reports.files() == {"sorted": b"1\n"}
    verified = lakefuse_json("verify", hr / "@main/ann.bin", "--with", anchor)
    assert (verified["verdict"], verified["purged_versions"], verified["purged_bytes"]) == (
        "verified",
        1,
        20_000,
    )
    checked = lakefuse_json("fsck", hr, "--read-data")
    assert (
        checked["ok"]
        and checked["purged"] == [{"path": "ann.bin", "commit": first}]
        and not checked["collected"]
    )
    assert lakefuse("log", hr / "@main/ann.bin").stdout.splitlines()[1].endswith("(purged)")
    assert [one["removed"] for one in lakefuse_json("lineage", hr / "@main/ann.bin")["versions"]] == [
        "purged",
        None,
    ]

    [pack] = holding(
        b"\x001\n", one.store / "repos" / one.call("gc", "hr", dry_run=True)["repos"][0]["repo_id"] / "packs"
    )
    pack.unlink()
    assert not json.loads(lakefuse("fsck", hr, "--json", check=False).stdout)["ok"]


def test_a_row_is_followed_as_far_as_its_purged_versions(repo):
    table = repo / "@main/pay.csv"
    for number, rows in enumerate(["1,10 2,20", "1,11 2,20", "1,11", "1,12"]):
        if number == 2:
            lakefuse("purge", table, "--reason", "Row 2", "--yes")
        sh(f"printf '%s\\n' id,pay {rows} > {table}")
        lakefuse("commit", repo / "@main", "-m", rows)
    answer = lakefuse_json("log", table, "--row", "id=1")
    assert [one["message"] for one in answer["commits"]] == ["1,12", "1,11"]
    assert [note for note in answer["notes"] if "purged" in note] == answer["notes"][:1] != []


def test_another_target_of_one_make_is_listed_and_left(mounts):
    require("make")
    repo = mounts().repo()
    rules = "all: a.out b.out\n%.out: %.in\n\tsort -r $< > $@\n"
    repo.commit_files("main", {"a.in": "1\n2\n", "b.in": "3\n4\n", "Makefile": rules})
    sh("make", cwd=repo / "@main")
    repo.commit("main")
    done = lakefuse_json("purge", repo / "@main/a.in", "--reason=x", "--derived", "--yes")
    assert (paths(done["derived"]), paths(done["maybe_derived"])) == (["hr/a.out"], ["hr/b.out"])
    assert sorted(repo.files()) == ["Makefile", "b.in", "b.out"]


def test_it_says_why_a_file_that_a_script_wrote_itself_is_derived(repo):
    repo.commit_files("main", {"ann": "2\n1\n"})
    sh("sort ann > sorted; echo done > note", cwd=repo / "@main")
    repo.commit("main")
    found = lakefuse_json("purge", repo / "@main/ann", "--reason=x", "--dry-run")
    assert paths(found["derived"]) == ["hr/note", "hr/sorted"]
    [warning] = found["warnings"]
    assert warning.startswith("hr/note ") and "the script that wrote it" in warning


def test_an_imported_copy_of_a_derived_file_goes_with_what_was_made_from_it(repo, tmp_path):
    repo.commit_files("main", {"ann": "2\n1\n"})
    (source := tmp_path / "source").mkdir()
    for name, text in {"sorted": "1\n2\n", "joined": "1,2\n\n", "other": "3\n4\n"}.items():
        (source / name).write_text(text)
    lakefuse("import", source, repo / "@main/in")
    for line in ("sort ann > sorted", "paste -sd, in/sorted /dev/null > joined"):
        sh(line, cwd=repo / "@main")
    repo.commit("main")
    found = lakefuse_json("purge", repo / "@main/ann", "--reason=x", "--derived", "--yes")
    assert paths(found["derived"]) == ["hr/joined", "hr/sorted"]
    assert paths(found["copies"]) == ["hr/in/joined", "hr/in/sorted"]
    assert repo.files() == {"in/other": b"3\n4\n"}


def test_a_pipeline_makes_a_purged_output_again(mounts, tmp_path):
    mount = mounts()
    raw = mount.repo("raw")
    raw.commit_files("main", {"a": "ann\n", "b": "bob\n"})
    with Lake(mount, tmp_path / "pipelines") as pipelines:
        script = 'for f in "$LAKEFUSE_IN"/raw/*; do tr a-z A-Z < "$f" > "$LAKEFUSE_OUT/${f##*/}"; done'
        pipelines.apply("loud", script, {"raw": {"repo": "raw", "glob": "/*"}})
        pipelines.run("raw/@main")
        done = mount.call("purge", "raw/@main/a", reason="x", derived=True)
        assert paths(done["derived"]) == ["loud/a"]
        mount.call("purge", "loud/@main/b", reason="x")
        assert mount.repo("loud").files() == {}
        pipelines.run("raw/@main")
        assert mount.repo("loud").files() == {"b": b"BOB\n"}
        assert mount.call("fsck", "loud")["ok"]


def test_what_a_failed_job_stored_is_found(mounts, tmp_path, noise):
    mount, secret = mounts(), noise()
    mount.repo("raw").commit_files("main", {"a": secret})
    with Lake(mount, tmp_path / "pipelines") as pipelines:
        script = 'cd "$LAKEFUSE_IN/raw"; cp a "$LAKEFUSE_OUT/copy" && head -c 900 a > "$LAKEFUSE_OUT/part"'
        mount.repo("raw").commit_files("main", {"fails": "1"})
        pipelines.apply("out", f"{script} || exit 1", {"raw": {"repo": "raw", "glob": "/*"}})
        pipelines.run("raw/@main", check=False)
        assert pipelines.states("out") == ["failed"]
    done = mount.call("purge", "raw/@main/a", reason="x", derived=True)
    assert not holding(secret, mount.store)
    assert (paths(done["copies"]), paths(done["derived"])) == (["out/copy"], ["out/part"])


def test_urls_and_the_gateway_give_the_code_and_an_upload_in_parts_leaves_nothing(work, tmp_path, noise):
    secret, part = noise(6 << 20), 5 << 20
    with Gateway(tmp_path / "gateway", tmp_path / "store") as gateway:
        s3, key = gateway.client(), {"Bucket": "hr", "Key": "work/a"}
        upload = {**key, "UploadId": s3.create_multipart_upload(**key)["UploadId"]}
        parts = [
            {"PartNumber": number, "ETag": s3.upload_part(**upload, PartNumber=number, Body=body)["ETag"]}
            for number, body in enumerate((secret[:part], secret[part:]), 1)
        ]
        s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        first = work.commit("Add").commit
        assert (work / "a").read_bytes() == secret
        assert command_json("purge", work / "a", "--reason=x", "--yes")["remaining"] == []
        for stretch in (secret, secret[:part], secret[part:]):
            assert not holding(stretch, tmp_path / "store", tmp_path / "xdg-cache")
        eventually(lambda: not holding(secret, tmp_path / "gateway"))
        code, message = refusal(s3.get_object, Bucket="hr", Key=f"{first}/a")
        assert code == "InvalidObjectState" and "purged" in message
    old = f"lakefuse://hr/@{first}/a"
    assert command_json("cp", old, tmp_path / "copy", status=1)["error"] == "content_purged"
    with pytest.raises(LakeError) as raised:
        (work.pin().path.parent / f"@{first}/a").read_bytes()
    assert (raised.value.code, raised.value.errno) == ("content_purged", errno.EIO)
    assert "stores" in command("usage", "lakefuse://hr").stdout
