"""Actions and queries by a second user of one mount."""

import json

import pytest


@pytest.mark.slow
def test_a_private_branch_refuses_every_spelling_and_keeps_its_messages(public_mounts, users):
    repo, bob = public_mounts("--allow-other").repo(), users()
    repo.commit_files("private", {"a": "1"}, "A secret")
    (repo / "@private").chmod(0o700)
    repo.commit_files("main", {"a": "1"}, "In the open")
    repo.write("main", {"b": "1"})
    for script in (
        f"echo m > {repo}/@main/.lakefuse/commit",
        f"setfattr -n user.lakefuse.commit -v m {repo}/@main",
    ):
        assert "Permission denied" in bob.sh(script, check=False).stderr
    result = json.loads(bob.sh(f"cat {repo}/@main/.lakefuse/result.json").stdout)
    assert result == bob.lakefuse_json("commit", repo / "@main", "-m", "m", check=False)
    assert result["error"] == "access_denied" and "no write permission on @main" in result["message"]
    assert repo.query("main", "result")["ok"] and repo.status() == {"b": "added"}

    assert bob.lakefuse_json("head", repo / "@private", check=False)["error"] == "access_denied"
    told = bob.lakefuse("audit", repo).stdout
    assert "In the open" in told and "on private" in told and "A secret" not in told
