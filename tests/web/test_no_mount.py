"""`lakefuse ui lakefuse://`."""

import re

import pytest
from playwright.sync_api import expect

from lakefuse.anchors.address import deploy_anchor
from tests.anchors.conftest import chain, deployer  # noqa: F401
from tests.support.commands import lakefuse, sh
from tests.support.mounts import eventually
from tests.support.urls import command
from tests.support.web import click, offered_command, serving


def test_every_page_is_served_and_its_commands_name_the_store(page, work, tmp_path, monkeypatch):
    main = "lakefuse://hr/@main"
    (work / "t/p=1/a.csv").write_text("id,v\n1,old\n2,same\n")
    (work / "metrics.json").write_text('{"acc": 0.5}')
    work.commit("Load")
    command("merge", work, main)
    (work / "t/p=1/a.csv").write_text("id,v\n1,new\n2,same\n")
    with serving("lakefuse://") as site:
        monkeypatch.delenv("LAKEFUSE_STORE")
        page.goto(site.address("/files/hr/@work"))
        click(page, "see the staged changes")
        expect(page.locator("tbody tr")).to_contain_text("t/p=1/a.csv shared")
        sh(offered_command(page))
        page.goto(site.address("/review/hr/@work"))
        expect(page.get_by_role("status")).to_contain_text("Ready to merge")
        expect(page.locator("del, ins")).to_have_text(["old", "new"])
        seen, waiting = set(), [page.url.removeprefix(site.origin)]
        for link in waiting:
            kind = re.sub(r"[0-9a-f]{64}|work|main|=[A-Z]?\.?\d", "", link)
            if kind not in seen:
                seen.add(kind)
                answer = site.whole(site.send(link))
                assert answer.status in (200, 404), (link, answer.text)
                waiting += answer.links
        views = {kind.split("?")[0].split("/")[1] for kind in seen}
        assert views >= {"cell", "compare", "download", "lineage", "metrics", "provenance", "space", "stale"}
        sh(offered_command(page))
        eventually(lambda: "new" in site.get("/files/hr/@main/t?as=table").text)


def test_the_integrity_tab_reads_a_contract(page, work, chain, deployer):  # noqa: F811
    anchor = deploy_anchor(chain.url).address
    (work / "pay.csv").write_text("id\n1\n")
    work.commit("Load")
    with serving("lakefuse://", LAKEFUSE_ANCHOR=anchor) as site:
        page.goto(site.address("/integrity/hr/@work/pay.csv?check=1"))
        expect(page.get_by_role("status").get_by_role("heading")).to_have_text("Not anchored")
        sh(offered_command(page), env={"LAKEFUSE_ANCHOR": anchor})
        page.get_by_role("button", name="Canonicalize & Hash").click()
        expect(page.get_by_role("status").get_by_role("heading")).to_have_text("Verified")
        expect(page.locator(".pair")).to_contain_text(anchor.rpartition("#")[2])


@pytest.mark.slow
def test_a_store_that_is_no_lake_is_refused(tmp_path):
    assert "is not a lake" in lakefuse("ui", "lakefuse://", "--store", tmp_path, check=False).stderr
