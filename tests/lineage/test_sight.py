"""Other users of a shared mount, who are bound by its rules and modes and cannot read its store."""

import pytest

from tests.support import forgery
from tests.support.commands import lakefuse, sh


@pytest.fixture
def shared(public_mounts, tmp_path):
    return public_mounts("--allow-other", store=tmp_path / "private-store")


@pytest.mark.slow
def test_descriptions_tell_only_what_the_caller_may_read(shared, users, tmp_path):
    repo, guest = shared.repo(), users()
    main = repo / "@main"
    repo.commit_files("main", {"secret/pay.csv": "id,bonus\n1,2\n", "t/k=1/a.csv": "id,diagnosis\n1,x\n"})
    sh("cp secret/pay.csv open.csv; chmod 600 t/k=1/a.csv", cwd=main)
    repo.commit("main")
    (repo / "@private").mkdir()
    (repo / "@private").chmod(0o700)
    repo.commit_files("private", {"open.csv": "id\n1\n"}, "Plan the layoffs")
    (tmp_path / "settings").write_text('[[access]]\npaths = "secret/**"\nread = ["user:root"]\n')
    lakefuse("config", repo, tmp_path / "settings")

    def seen(path):
        return guest.lakefuse_json("lineage", main / path)["versions"]

    # The owner's answer is cached first, and must not be what the guest gets.
    own = shared.call("lineage", "hr/@main/open.csv")["versions"]
    assert len(own) == 2 and own[0]["description"] == "copied from secret/pay.csv; 2 columns, 1 row"
    assert [version["description"] for version in seen("open.csv")] == ["copied; 2 columns, 1 row"]
    hidden = seen("t")[-1]
    assert (hidden["description"], hidden["content_id"]) == (
        "not described: you may not read all of it",
        None,
    )
    for command in (["lineage", "secret/pay.csv"], ["lineage", "--canonical", "open.csv"], ["anchor", "t"]):
        assert "may not read" in guest.lakefuse(*command, cwd=main, check=False).stderr
    assert guest.lakefuse("verify", main / "secret/pay.csv", check=False).returncode == 4


@pytest.mark.slow
def test_a_user_with_no_access_to_the_store_verifies_through_the_mount(shared, users):
    repo, auditor = shared.repo(), users()
    path = repo / "@main/a"
    for message in ("First", "Second"):
        repo.commit_files("main", {"a": message}, message)
    assert auditor.lakefuse_json("anchor", path)["anchor"].startswith(f"file:{auditor.home}/")
    report = auditor.lakefuse_json("verify", path)
    assert (report["verdict"], report["read_by"]) == ("verified", "mount")

    forgery.rewrite(shared.store, "Second", author="mallory")
    report = auditor.lakefuse_json("verify", path, check=False)
    assert (report["verdict"], report["first_difference"]) == ("tampered", "A.2")

    forgery.replace_bytes(forgery.slots(shared.store), b"First", b"Fixed")
    shared.expects_errors = True
    shared.remount()
    assert auditor.lakefuse_json("verify", path, check=False)["verdict"] == "tampered"


@pytest.mark.slow
def test_credentials_go_to_no_server_that_another_user_chose(public_mounts, users, minio_store):
    repo, auditor = (
        public_mounts("--allow-other", "--endpoint-url", minio_store.endpoint, store=minio_store).repo(),
        users(),
    )
    report = auditor.lakefuse_json("verify", repo, env=minio_store.env, check=False)
    assert (report["verdict"], report["read_by"]) == ("not_anchored", "mount")
