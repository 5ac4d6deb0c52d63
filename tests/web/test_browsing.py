"""What the pages about files, commits and versions say, against what was done to the repo."""

import re
import socket

import pytest
from playwright.sync_api import expect

from tests.support.commands import lakefuse_json, sh
from tests.support.mounts import Mounts
from tests.support.web import click, offered_command, serving


@pytest.fixture(scope="module")
def mount(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("browsing")) as mounts:
        yield mounts()


@pytest.fixture(scope="module")
def site(mount):
    with serving(mount) as site:
        yield site


def test_staged_changes_at_one_path_say_so_and_their_command_commits_no_others(page, site, mount):
    repo, name = mount.repo("staged"), "it's $(here).txt"
    repo.commit_files("main", {name: "1"})
    repo.write("main", {name: "2", **{f"other{number}": "" for number in range(6)}})
    page.goto(site.address("/files/staged"))
    page.get_by_role("row", name=name).get_by_role("link", name="Blame").click()
    click(page, "staged changes")
    expect(page.get_by_text("6 more staged changes elsewhere")).to_be_visible()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == offered_command(page)
    sh(offered_command(page))
    assert sorted(repo.status()) == [f"other{number}" for number in range(6)]


def test_a_touched_file_is_no_staged_change(site, mount):
    repo = mount.repo("touched")
    repo.commit_files("main", {"a": "1"})
    (repo / "@main/a").touch()
    repo.write("main", {"a": "1"})
    assert "staged" not in site.get("/files/touched").text


def test_a_directory_is_dated_by_the_last_change_inside_it(site, mount):
    repo = mount.repo("dated")
    repo.commit_files("main", {"d/e/a": "1", "still/a": "1"})
    repo.commit_files("side", {"d/e/a": "2"})
    repo.merge("side")
    repo.commit_files("main", {"top": "1"})
    times = [commit["time"] for commit in repo.query("main", "log")["commits"]]
    rows = site.get("/files/dated").body.decode().partition("<tbody>")[2]
    assert re.findall('datetime="([^"]*)', rows)[:2] == [times[1], times[3]]


def test_a_download_is_the_version_that_was_previewed(site, mount):
    repo = mount.repo("moving")
    repo.commit_files("main", {"a.txt": "seen"})
    (link,) = (one for one in site.get("/files/moving/@main/a.txt").links if one.startswith("/download"))
    repo.commit_files("main", {"a.txt": "newer"})
    assert site.send(link).body == b"seen"


def test_prose_with_commas_is_compared_as_text(page, site, mount):
    repo = mount.repo("prose")
    for last in ("Yours, Ann", "Yours, truly, Bo"):
        repo.commit_files(
            "main", {"note.txt": f"Dear all,\nwell, well, well\n{last}\n", "t": f"id,v\n1,{len(last)}\n"}
        )
    assert page.goto(site.address("/compare/prose/@main/note.txt")).status == 200
    expect(page.locator(".diff :is(.removed, .added)")).to_have_text(["-Yours, Ann", "+Yours, truly, Bo"])
    page.goto(site.address("/compare/prose/@main/t"))
    click(page, "As a table")
    expect(page.locator("tbody td")).to_have_text(["1", "v", "10", "16"])


def test_a_search_finds_each_column_and_waits_for_every_description(page, site, mount):
    repo = mount.repo("columns")
    repo.commit_files("main", {"t.csv": "id,a,b,c,d,e,salary\n1,1,2,3,4,5,6\n"})
    repo.commit_files("main", {"t.csv": "id\n1\n"})
    for number in range(2, 8):
        repo.commit_files("main", {"t.csv": f"id\n{number}\n"})
    assert mount.call("lineage", "columns/@main/t.csv", search="salary", wait=0)["undescribed"] == 8
    address = "/lineage/columns/@main/t.csv?q=dropped+column+salary"
    assert "No version matches" not in site.get(address).text
    page.goto(site.address(address))
    expect(page.locator("tbody .name")).to_have_text(["A.2"])
    expect(page.locator("tbody")).to_contain_text(re.compile("and 3 more.*dropped column salary", re.S))
    for text in ("salary", "dropped column b"):
        found = lakefuse_json("lineage", repo / "@main/t.csv", "--search", text)["versions"]
        assert [version["label"] for version in found] == ["A.2"]


@pytest.mark.slow
def test_a_committer_is_named_wherever_the_author_is_someone_else(site, mount):
    repo = mount.repo("signed")
    repo.commit_files("main", {"t.csv": "id,v\n1,a\n2,b\n"})
    assert "committed by" not in site.get("/history/signed").text
    repo.commit_files("fix", {"t.csv": "id,v\n1,c\n2,b\n"}, author="The Boss")
    views = ("files", "history", "commit", "blame", "lineage")
    paths = ["/refs/signed", "/review/signed/@fix", "/cell/signed/@fix/t.csv?row=1&column=2"]
    both = rf"The Boss \(?committed by \S+@{re.escape(socket.gethostname())}"
    for path in (*paths, *(f"/{view}/signed/@fix/t.csv" for view in views)):
        assert re.search(both, site.get_whole(path).text), path
    repo.commit_files("main", {"a": "1"}, author="The Boss")
    assert re.search(both, site.get("/?q=signed").text)
