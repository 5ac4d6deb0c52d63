"""Pages about what was made from what, and whether it still holds."""

import pytest
from playwright.sync_api import expect

from tests.support.commands import sh
from tests.support.mounts import Mounts
from tests.support.web import click, offered_command, serving

SORT, COUNT = "sed s/a/b/ in > sorted", "wc -l < sorted > count"


@pytest.fixture(scope="module")
def mount(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("stale")) as mounts:
        yield mounts()


@pytest.fixture(scope="module")
def site(mount):
    with serving(mount) as site:
        yield site


def run(repo, *jobs, branch="main"):
    (repo / f"@{branch}").mkdir(exist_ok=True)
    for job in jobs:
        sh(job, cwd=repo / f"@{branch}")
        repo.commit(branch)


def built(mount, name):
    repo = mount.repo(name)
    run(repo, "echo a > in", SORT, COUNT)
    return repo


def test_a_review_names_what_a_merge_makes_stale_and_refresh_does_what_is_drawn(page, site, mount):
    repo = built(mount, "chain")
    run(repo, "echo 1 > other", "cp other copy", "echo 2 > other")
    run(repo, "echo a >> in", branch="fix")
    page.goto(site.address("/review/chain/@fix"))
    expect(page.locator("#stale .name")).to_have_text(["count", "sorted"])
    sh(offered_command(page))
    click(page, "Out of date")
    expect(page.locator("#outputs li")).to_have_text(
        ["stale copy other has changed.", "stale count sorted is stale.", "stale sorted in has changed."]
    )
    page.goto(site.address("/stale/chain/@main/count"))
    expect(page.locator("#plan li code")).to_contain_text(["sed s/a/b/ in", "wc -l"])
    expect(page.locator(".node.data > text:not(.detail)")).to_have_text(["in", "sorted", "count"])
    expect(page.locator(".arrow")).to_have_count(4)
    sh(offered_command(page) + " --yes")
    assert (repo / "@main/count").read_text() == "2\n"
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("Nothing is out of date")


def test_provenance_follows_a_rebuild(page, site, mount):
    repo = built(mount, "rebuilt")
    run(repo, "echo a >> in")
    sh(SORT, cwd=repo / "@main")
    page.goto(site.address("/provenance/rebuilt/@main/sorted"))
    expect(page.locator(".notice[role=status]")).to_contain_text(
        "As it was committed, it is stale. A new version is staged, and is up to date."
    )
    expect(page.locator(".node.command").first).to_contain_text("$ sed s/a/b/ in")
    repo.commit("main")
    run(repo, COUNT)
    repo.commit("main", allow_empty=True)
    for path in ("rebuilt/@main/in", "rebuilt"):
        page.goto(site.address(f"/provenance/{path}"))
        feeds = page.locator(".pair .card").last
        expect(feeds.locator("td.wrap")).to_have_text(["rebuilt / sorted", "rebuilt / count"])
        expect(page.locator(".stale")).to_have_count(0)
    click(page, "Show 2 replaced versions")
    expect(feeds.get_by_text("replaced", exact=True)).to_have_count(2)


def test_a_protected_branch_is_judged_itself_and_refreshed_on_another(page, site, mount):
    repo = mount.repo("guarded")
    run(repo, "echo a > in", SORT, branch="work")
    repo.merge("work")
    run(repo, "echo aa > in")
    mount.call("config", "guarded", settings='protected = ["main"]')
    assert "guarded / sorted stale" in site.get_whole("/provenance/guarded").text
    page.goto(site.address("/stale/guarded"))
    expect(page.get_by_role("status")).to_contain_text("is protected")
    sh("; ".join(page.locator(".command-line code").all_text_contents()) + " --yes")
    assert (repo / "@refreshed/sorted").read_text() == "ba\n"


@pytest.mark.slow
def test_a_second_user_is_not_told_of_a_cause_that_rules_hide(public_mounts, users):
    mount = public_mounts("--allow-other")
    repo = mount.repo()
    run(repo, "echo 1 > secret", "cp secret open")
    run(repo, "echo 2 > secret", branch="fix")
    mount.call("config", "hr", settings='[[access]]\npaths = "secret"\nread = ["user:root"]')
    with serving(mount, users()) as site:
        for path in ("/review/hr/@fix", "/stale/hr/@fix"):
            text = site.get_whole(path).text
            assert "stale open Something that you may not see has changed" in text and "secret" not in text
