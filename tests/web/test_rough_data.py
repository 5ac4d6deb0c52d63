"""Pages about data that is deleted, collected, oddly written or hard to tell apart."""

import pytest
from playwright.sync_api import expect

from tests.support.commands import lakefuse
from tests.support.mounts import Mounts
from tests.support.web import serving

AUTHOR = "someone.with.a.very.long.name@a-department.example.org"
LONG = "x" * 3000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("rough")) as mounts:
        mount = mounts()
        repo = mount.repo()
        first = {
            "t.csv": f"id,v\n1,Bob\n2,a b\n3,{LONG}old{LONG}\n",
            "gone.csv": "id\n1\n",
            "tables/staff.csv": "id,name\n1,Ann\n",
            "tables/pay.csv": "id,pay\n1,5\n",
            "tables/README.md": "Draft",
            "wide.txt": "Grüße\r\n".encode("utf-16"),
        }
        repo.commit_files("main", first)
        second = {"t.csv": f"id,v\n1,Bob \n2,a\xa0b\n3,{LONG}new{LONG}\n", "tables/README.md": "Final"}
        repo.commit_files("main", {**second, "gone.csv": None}, "Tidy " * 40, author=AUTHOR)
        for branch in ("a", "b", "c", "d", "doomed"):
            repo.commit_files(branch, {"t.csv": f"id,v\n1,{branch}\n"})
        doomed = repo.head("doomed")
        lakefuse("branch", "--delete", "--force", repo / "@doomed")
        lakefuse("gc", repo, "--grace", "0s")
        with serving(mount) as site:
            site.doomed = doomed
            yield site


def test_compare_opens_on_the_refs_change_and_its_values_never_look_alike(page, site):
    page.goto(site.address("/compare/hr/@main/t.csv"))
    old, new = (page.locator(side).all_text_contents() for side in ("del", "ins"))
    assert (old[:2], new[:2]) == (["Bob", "a b"], ['"Bob "', r'"a\xa0b"'])
    assert "xoldx" in old[2] and "xnewx" in new[2]
    assert "Old value (A.2) New value (C.1)" in site.get("/compare/hr/@c/t.csv").text


def test_a_directory_of_several_tables_is_compared_by_its_files(site):
    assert "modified tables/README.md" in site.get("/compare/hr/@main/tables").text
    assert "Rows + 0" in site.get("/compare/hr/@main/tables?as=table").text


def test_a_deleted_file_leads_to_its_last_version(page, site):
    page.goto(site.address("/lineage/hr/@main/gone.csv"))
    for name in ("View the data", "As it was before"):
        page.get_by_role("link", name=name).click()
    expect(page.locator("tbody td")).to_have_text(["1"])
    blame = site.get("/blame/hr/@main/gone.csv")
    assert "gone.csv was deleted, by the commit below" in blame.text
    for link in (*blame.links, *site.get("/history/hr/@main/gone.csv").links):
        assert "Not found" not in site.send(link).text, link
    gone = site.get("/files/hr/@main/gone.csv")
    assert gone.status == 410 and "gone.csv was deleted" in gone.text and AUTHOR in gone.text
    assert "Its versions" not in site.get("/files/hr/@main/never.csv").text


@pytest.mark.parametrize("view", ["files", "download"])
def test_collected_content_is_not_called_damage(site, view):
    answer = site.get(f"/{view}/hr/@{site.doomed}/t.csv")
    assert answer.status == 410
    assert "was collected" in answer.text and "integrity" not in answer.text


def test_utf_16_is_text(site):
    assert "Grüße" in site.get("/files/hr/@main/wide.txt").text


def test_long_names_and_wide_trees_hide_nothing(page, site):
    def overflows(selector):
        return page.locator(selector).evaluate("box => box.scrollWidth > box.clientWidth")

    page.goto(site.address("/lineage/hr/@main/t.csv"))
    assert not overflows(".canvas") and not overflows(".versions")
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(site.address("/files/hr/@main"))
    assert not overflows("html")
    page.goto(site.address("/history/hr/@main"))
    expect(page.locator(".commits .badge")).to_be_in_viewport()
