"""Reviewing a branch. The real merge is the judge of what the page predicts."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.commands import lakefuse, sh
from tests.support.mounts import Mounts
from tests.support.web import click, offered_command, serving

CHECKS = """
[[check]]
name = "one row each"
on = ["merge"]
paths = "*.csv"
unique = ["id"]

[[check]]
name = "has a ticket"
on = ["merge"]
metadata = ["ticket"]

[[check]]
name = "hook"
on = ["merge"]
command = "touch {}"

[[check]]
name = "elsewhere"
on = ["merge"]
paths = "other/**"
not_null = ["id"]
"""


def staff(ann=10, bo=20, cy=30, more=""):
    return f"id,name,pay\n1,Ann,{ann}\n2,Bo,{bo}\n3,Cy,{cy}\n{more}"


@pytest.fixture(scope="module")
def mount(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("review")) as mounts:
        yield mounts("--allow-hooks")


@pytest.fixture(scope="module")
def site(mount):
    with serving(mount) as site:
        yield site


def verdict(page):
    return page.get_by_role("status").get_by_role("heading")


def test_from_the_list_of_branches_to_a_merge(page, site, mount):
    repo = mount.repo("clean")
    repo.commit_files(
        "main", {"staff.csv": staff(), "notes.md": "One\nTwo\n", "p.yaml": "lr: 0.1\n", "old": "\0"}
    )
    repo.commit_files("fix", {"staff.csv": staff(bo=25, more="4,Di,40\n"), "old": None}, "Raise Bo")
    repo.commit_files("fix", {"notes.md": "One\nThree\n", "p.yaml": "lr: 0.2\n"}, "Explain")
    repo.commit_files("main", {"elsewhere.txt": "1"}, "Meanwhile")
    page.goto(site.address("/refs/clean"))
    expect(page.get_by_role("row", name="fix")).to_contain_text("2 ahead, 1 behind")
    click(page, "Review fix")
    expect(verdict(page)).to_have_text("Ready to merge")
    expect(page.locator(".pair .name")).to_have_text(["Explain", "Raise Bo", "Meanwhile"])
    expect(page.locator(".patch h3")).to_have_text(["notes.md", "old", "p.yaml", "staff.csv"])
    expect(page.locator(".diff :is(.removed, .added)")).to_have_text(["-Two", "+Three"])
    expect(page.locator(".patch td")).to_have_text(["lr", "0.1", "0.2", "2", "pay", "20", "25", "added", "4"])
    sh(offered_command(page))
    page.reload()
    expect(verdict(page)).to_have_text("Nothing to merge")


def test_conflicts_are_shown_by_the_cell_and_the_command_settles_them_as_chosen(page, site, mount):
    repo, odd = mount.repo("clash"), "it's; a=b.txt"
    repo.commit_files("main", {"staff.csv": staff(), odd: "base"})
    repo.commit_files("fix", {"staff.csv": staff(ann=11, bo=21), odd: "fix"})
    repo.commit_files("main", {"staff.csv": staff(bo=22, cy=33), odd: "main"})
    page.goto(site.address("/review/clash/@fix"))
    expect(verdict(page)).to_have_text("It has conflicts")
    expect(page.locator("#conflicts td")).to_have_text(["staff.csv id=2 pay", "20", "21", "22"])
    page.get_by_role("listitem").filter(has_text="staff.csv").get_by_role("link", name="Take fix").click()
    expect(page.get_by_text("fix wins")).to_be_visible()
    click(page, "Keep main")
    expect(verdict(page)).to_have_text("Ready to merge")
    sh(offered_command(page))
    assert repo.files() == {"staff.csv": staff(11, 21, 33).encode(), odd: b"main"}


def test_every_check_gets_a_verdict_on_the_merged_table_and_nothing_is_run_or_stored(
    page, site, mount, tmp_path
):
    repo = mount.repo("checked")
    repo.commit_files("main", {"staff.csv": staff()})
    repo.commit_files("fix", {"staff.csv": staff(more="4,Di,40\n")})
    repo.commit_files("main", {"staff.csv": staff(more="4,Ed,50\n")})
    mount.call("config", "checked", settings=CHECKS.format(tmp_path / "ran"))
    stored, result = set(mount.store.glob("repos/*/packs/**/*")), repo.query("main", "result")
    page.goto(site.address("/review/checked/@fix?key=name"))
    expect(verdict(page)).to_have_text("A check would refuse it")
    expect(page.locator("#checks .badge")).to_have_text(["failed", "not run", "not run", "not needed"])
    page.get_by_label("Key").fill("id")
    page.keyboard.press("Enter")
    click(page, "Take fix")
    expect(page.locator("#checks .badge")).to_have_text(["passed", "not run", "not run", "not needed"])
    assert stored and stored == set(mount.store.glob("repos/*/packs/**/*"))
    assert repo.query("main", "result") == result and not (tmp_path / "ran").exists()
    refused = lakefuse("merge", repo / "@fix", repo / "@main", "--key", "name", check=False)
    assert "'one row each' refused" in refused.stderr
    sh(offered_command(page))
    assert repo.files()["staff.csv"] == staff(more="4,Di,40\n").encode() and (tmp_path / "ran").exists()


def test_long_changes_are_cut_with_a_way_to_the_rest(page, site, mount):
    repo = mount.repo("long")
    for branch, mark in (("main", "a"), ("fix", "b")):
        table = "id,v\n" + "".join(f"{number},{mark}{number}\n" for number in range(70))
        repo.commit_files(branch, {"a.csv": table, **{f"f{number:02d}": mark for number in range(12)}})
    repo.write("fix", {"late": ""})
    page.goto(site.address("/review/long/@fix"))
    expect(page.get_by_role("status")).to_contain_text("staged changes, which this review leaves out")
    expect(page.get_by_text("Files 1 to 10 of 13")).to_be_visible()
    expect(page.get_by_text("And 60 more values")).to_be_visible()
    for name in ("Show more", "Next"):
        click(page, name)
    expect(page.locator("ins")).to_have_text([f"b{number}" for number in range(50, 70)])


def test_a_link_that_became_a_directory_is_not_followed(site, mount, tmp_path):
    (tmp_path / "a.txt").write_text("kept outside the lake\n")
    repo = mount.repo("linked")
    (repo / "@main/d").symlink_to(tmp_path)
    repo.commit("main")
    repo.write("fix", {"d": None})
    repo.commit_files("fix", {"d/a.txt": "new\n"})
    text = site.get_whole("/review/linked/@fix").text
    assert "added d/a.txt" in text and "kept outside" not in text


def test_a_reader_who_may_not_merge_can_review_what_they_may_read(page, public_mounts, users):
    mount = public_mounts("--allow-other")
    repo = mount.repo()
    for branch, pay in (("main", 1), ("fix", 2), ("main", 3)):
        files = {"secret.csv": staff(ann=f"secret{pay}"), "mine.csv": staff(ann=f"secret{pay}")}
        repo.write(branch, {**files, "open.csv": staff(bo=pay), "mine.json": f'{{"secret": {pay}}}'})
        for name in ("mine.csv", "mine.json"):
            (repo / f"@{branch}" / name).chmod(0o600)
        repo.commit(branch)
    rules = 'protected = ["main"]\nmergers = ["user:root"]\n'
    rules += '[[access]]\npaths = "secret.csv"\nread = ["user:root"]'
    mount.call("config", "hr", settings=rules)
    with serving(mount, users()) as site:
        page.goto(site.address("/review/hr/@fix?key=id"))
        expect(page.get_by_role("status")).to_contain_text(
            re.compile("1 more path.*not among the mergers", re.S)
        )
        expect(page.locator("#conflicts td")).to_have_text(["open.csv id=2 pay", "1", "2", "3"])
        assert "secret" not in page.content()
        for path in (
            "/review/hr/@fix",
            "/review/hr/@fix/mine.csv",
            "/metrics/hr/@main/mine.json",
            "/cell/hr/@fix/mine.csv?row=1",
        ):
            answer = site.get_whole(path)
            assert answer.status < 500 and "secret" not in answer.text, path
