"""Where the space goes, and versions whose content has gone."""

import os
import re

from playwright.sync_api import expect

from tests.support.commands import lakefuse
from tests.support.web import click, serving

MIB = 1 << 20


def test_old_versions_take_space_until_they_expire_or_are_purged(page, mount, repo):
    for size in (2, 1):
        repo.commit_files("main", {"daily.bin": os.urandom(size * MIB), "pay.csv": f"id,v\n1,{size}\n2,0\n"})
    with serving(mount) as site:
        page.goto(site.address("/files/hr"))
        click(page, "Space")
        expect(page.get_by_role("row", name=re.compile("^Heads"))).to_contain_text("1.0 MiB")
        expect(page.get_by_role("row", name=re.compile("^History"))).to_contain_text(
            re.compile("2.0 MiB.*67%")
        )
        mount.call("config", "hr", settings='[[retain]]\npaths = "daily.bin"\nversions = 1')
        lakefuse("gc", repo, "--grace", "0s")
        page.reload()
        expect(page.get_by_role("heading", level=2)).to_have_text("hr stores 1.0 MiB")
        before = repo.head()
        repo.commit_files("fix", {"pay.csv": "id,v\n1,3\n2,0\n"})
        lakefuse("purge", repo / "@main/pay.csv", "--reason", "On request", "--yes")
        for path, word, count in (("daily.bin", "expired", 1), ("pay.csv", "purged", 2)):
            page.goto(site.address(f"/history/hr/@main/{path}"))
            expect(page.locator(f".badge.{word}")).to_have_count(count)
            page.goto(site.address(f"/lineage/hr/@main/{path}"))
            expect(page.locator("tbody tr").last.locator(f".badge.{word}")).to_have_text(word)
            for view in (f"files/hr/@{before}~1/{path}", f"download/hr/@{before}~1/{path}"):
                answer = site.get(f"/{view}")
                assert answer.status == 410 and re.search(f"This version (was|has) {word}", answer.text)
            compared = site.get(f"/compare/hr/@main/{path}?old=A.1&new=A.2").text
            assert re.search(f"version A.1 of {path} (was|has) {word}", compared)
        assert "This version was purged" in site.get(f"/cell/hr/@{before}/pay.csv?row=1").text
        assert "was purged" in site.get_whole("/review/hr/@fix~1").text
