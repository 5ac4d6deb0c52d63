"""`protected_tags` and `separate_merger`."""

import errno

import pytest

from lakefuse.caller import Caller
from lakefuse.errors import LakeError, UnsupportedFormat
from lakefuse.history import state
from tests.support.lakes import LakeRepo
from tests.support.urls import WORK, command, command_json

TAGS = 'protected = ["main"]\nmergers = ["user:ann"]\nprotected_tags = ["model-*"]\n'
SEPARATE = 'protected = ["main", "release-*"]\nseparate_merger = true\n'


@pytest.fixture
def people(lake, lake_repo):
    """The repo as each of three users sees it. All of them may write anywhere."""
    for path in ("", "@main"):
        (lake_repo / path).chmod(0o777)
    for name in ("a", "b"):
        (lake_repo / f"@{name}").mkdir(0o777)
    return [LakeRepo(lake.as_user(Caller.named(name)) / "hr") for name in ("ann", "bob", "cy")]


def refusal(attempt, *arguments, **fields):
    with pytest.raises(LakeError) as failure:
        attempt(*arguments, **fields)
    return failure.value


def test_a_protected_tag_is_made_by_a_merger_where_a_protected_branch_has_been(lake_repo, people):
    ann, bob, _ = people
    lake_repo.configure(TAGS)
    draft = bob.commit_files("b", {"m": "1"})
    first = ann.merge("b")
    bob.commit_files("b", {"m": "2"})
    ann.merge("b")
    assert bob.attempt("main", "tag", "model-1")["error"] == "access_denied"
    assert lake_repo.attempt("main", "tag", "model-1")["error"] == "access_denied"
    # It is an ancestor of main, but main itself was never there.
    assert ann.attempt(draft, "tag", "model-1")["error"] == "protected_tag"
    assert ann.act(first, "tag", "model-1") == first
    assert bob.act(draft, "tag", "draft") == draft
    bob.call("delete_tag", "@draft")
    for who in (ann, lake_repo):
        assert refusal(who.call, "delete_tag", "@model-1").code == "protected_tag"
    assert refusal(lake_repo.call, "delete_tag", "@model-1", force=True).errno == errno.EROFS
    assert lake_repo.files("model-1") == {"m": b"1"}


def test_no_branch_can_pass_for_a_protected_tag(lake_repo):
    (lake_repo / "@model-0").mkdir()
    assert any("model-0" in one for one in lake_repo.configure(TAGS)["warnings"])
    lake_repo.write("work", {"a": "1"})
    assert refusal((lake_repo / "@model-1").mkdir).code == "protected_tag"
    for value in ("model-1", {"name": "model-1", "with_staged": True}):
        assert lake_repo.attempt("work", "branch", value)["error"] == "protected_tag"
    (lake_repo / "@model-0").rmdir()


def test_a_machine_that_has_not_heard_of_the_rule_is_bound_by_it(lakes, lake_repo):
    lake_repo.act("main", "tag", "model-1")
    other = lakes().repo()
    other.head()
    lake_repo.configure(TAGS)
    assert refusal(other.call, "delete_tag", "@model-1").code == "protected_tag"


def test_a_version_that_knows_no_protected_tags_is_kept_out(lakes, lake_repo, monkeypatch):
    lake_repo.act("main", "tag", "model-1")
    assert any("cannot write" in one for one in lake_repo.configure(TAGS)["warnings"])
    assert not any("cannot write" in one for one in lake_repo.configure(TAGS + "# again")["warnings"])
    monkeypatch.setattr(state, "FEATURES", frozenset())
    with pytest.raises(UnsupportedFormat, match="protected_tags"):
        lakes().repo().call("delete_tag", "@model-1")


@pytest.mark.parametrize("fields", [{}, {"squash": True}, {"dry_run": True}, {"author": "cy"}], ids=str)
def test_a_merge_needs_someone_who_committed_none_of_it(lake_repo, people, fields):
    ann, bob, _ = people
    ann.commit_files("main", {"old": "1"})
    lake_repo.configure(SEPARATE)
    bob.merge("main", "b")
    own = bob.commit_files("b", {"b": "1"}, author="ann")
    refused = bob.attempt("main", "merge", {"source": "b", **fields})
    assert (refused["errno"], f"bob committed {own[:8]}" in refused["message"]) == ("EACCES", True)
    assert ann.attempt("main", "merge", {"source": "b", **fields})["ok"]


@pytest.mark.parametrize("detour", ["merge", "squash", "cherry_pick"])
def test_work_stays_ones_own_when_another_carries_it(lake_repo, people, detour):
    ann, bob, cy = people
    lake_repo.configure(SEPARATE)
    own = ann.commit_files("a", {"a": "1"})
    if detour == "cherry_pick":
        bob.act("b", "cherry_pick", own)
    else:
        bob.merge("a", "b", squash=detour == "squash")
    assert [one.attempt("main", "merge", "b")["ok"] for one in (ann, bob, cy)] == [False, False, True]


def test_every_other_way_into_a_protected_branch_is_judged_too(lake_repo, people):
    ann, bob, _ = people
    lake_repo.configure(SEPARATE)
    added = ann.commit_files("a", {"a": "1"})
    removed = ann.commit_files("a", {"a": None})
    ways = [("main", "cherry_pick", added), ("main", "revert", removed), (added, "branch", "release-1")]
    assert [ann.attempt(*way)["error"] for way in ways] == ["access_denied"] * 3
    picked = bob.act(*ways[0])
    bob.act(*ways[2])
    # Anyone may take back what the branch already has.
    bob.act("main", "revert", picked)
    assert lake_repo.files() == {}


def test_who_wrote_a_shared_file_cannot_merge_it_after_another_commits(work, lakes):
    (work / "a").write_text("1")
    owner = lakes().repo()
    owner.configure(SEPARATE)
    (owner / "@work").chmod(0o777)
    LakeRepo(owner.path.lake.as_user(Caller.named("bob")) / "hr").commit("work")
    assert "wrote files of" in command_json("merge", WORK, "lakefuse://hr/@main", status=1)["message"]


@pytest.mark.parametrize(
    "text",
    [
        'separate_merger = "true"',
        'protected_tags = ["@v*"]',
        "[[check]]\nunique = 'a'\nseparate_merger = true",
    ],
)
def test_a_mistake_in_either_setting_is_refused(lake_repo, text):
    assert refusal(lake_repo.configure, text).code == "invalid_settings"


@pytest.mark.slow
def test_a_typed_author_is_never_shown_alone(work):
    for author in (None, "Somebody Else"):
        (work / "t.csv").write_text(f"id,by\n1,{author}\n")
        work.commit("Change", author=author)
        shown = f"(committed by {work.blame('t.csv').committer})"
        for words in (["blame"], ["blame", "--row", "id=1"], ["log", "-n", "1"], ["lineage"]):
            assert (shown in command(*words, f"{WORK}/t.csv").stdout) == bool(author), words
