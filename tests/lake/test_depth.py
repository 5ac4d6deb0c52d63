"""Nested directories: every command works up to the limit, and nothing hangs past it."""

import os
import stat

import pytest

from lakefuse.caller import Caller
from lakefuse.staging import posix
from tests.support.commands import lakefuse


def nest(lake, top, count, branch="main"):
    """Below the file layer's paths, which are limited in length. Returns the deepest directory."""
    workspace = lake.opened.branch(lake.opened.repo("hr"), branch)
    with workspace.lock:
        node = workspace.root
        for name in [top, *[b"d"] * (count - 1)]:
            node = workspace.child(node, name) or posix.create(node, name, stat.S_IFDIR | 0o755, 0, 0)
        workspace.save()
    return node


def move(node, name, into):
    with node.workspace.lock:
        posix.rename(node, name, into, name, posix.RenameMode(0))
        node.workspace.save()


def add(directory, name):
    with directory.workspace.lock:
        posix.write(posix.create(directory, name, stat.S_IFREG | 0o644, 0, 0), 0, name)
        directory.workspace.save()


@pytest.mark.parametrize(
    ("upper", "lower", "fits"), [(1096, 3000, True), (1097, 3000, False), (1, 4096, False)]
)
def test_moving_one_committed_tree_under_another_does_not_get_past_the_limit(
    lake, lake_repo, upper, lower, fits
):
    nest(lake, b"a", upper), nest(lake, b"b", lower)
    lake_repo.commit("main")
    bottom = nest(lake.reopen(), b"a", upper)
    move(bottom.workspace.root, b"b", bottom)
    result = lake_repo.attempt("main", "commit", "Move b")
    assert result["ok"] if fits else "nested over 4096 deep in a" in result["message"]


@pytest.mark.slow
def test_every_command_works_at_the_limit(lake, lake_repo):
    add(nest(lake, b"a", 4096), b"first")
    lake_repo.commit("main")
    (lake_repo / "@work").mkdir()
    for branch in ("work", "main"):
        add(nest(lake, b"a", 4096, branch), branch.encode())
        lake_repo.commit(branch)
    merged = lake_repo.merge("work")
    lake_repo.act("main", "revert", merged)
    lake_repo.act("main", "rollback", merged)
    changes = lake_repo.call("diff", "@main", repo="hr", ref="main~3")["changes"]
    assert changes == [{"path": "a/" + "d/" * 4095 + "work", "change": "added"}]
    assert lake_repo.call("fsck", read_data=True)["ok"] and lake_repo.call("gc", grace="0")["ok"]
    assert len(lake_repo.call("lineage", "@main/a")["versions"]) == 6
    stranger = lake.as_user(Caller.named("ann", []))
    assert len(stranger.call("lineage", "hr/@main/a")["versions"]) == 6


def test_a_branch_that_is_too_deep_to_commit_survives_its_deletion_elsewhere(lake, lake_repo, lakes):
    (lake_repo / "@x").mkdir()
    nest(lake, b"a", 5000, "x")
    lakes().repo().call("delete_branch", "@x")
    assert (lake.reopen() / "hr/@x").names() == ["a"]


@pytest.mark.slow
def test_twenty_thousand_levels_hang_nothing(mount, repo):
    (repo / "@deep").mkdir()
    fd = os.open(repo / "@deep", os.O_RDONLY)
    for _ in range(20_000):
        os.mkdir("d", dir_fd=fd)
        above, fd = fd, os.open("d", os.O_RDONLY, dir_fd=fd)
        os.close(above)
    os.close(fd)
    assert "nested over 4096 deep in d" in lakefuse("commit", repo / "@deep", "-m", "m", check=False).stderr
    lakefuse("branch", "--delete", "--force", repo / "@deep")
    assert sorted(os.listdir(repo.path)) == ["@main", "history"]
    assert not (repo / "@deep").exists()
