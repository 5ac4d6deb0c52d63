"""Clicking through the demo's lake in Chromium."""

import hashlib
import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support import forgery
from tests.support.commands import lakefuse, sh
from tests.support.demo import demo_lake
from tests.support.mounts import Repo
from tests.support.pipelines import Lake
from tests.support.web import click, serving

SALARIES = "hr/@main/Salaries.csv"
METADATA = {
    "::lakefs::codeVersion::url[url:ui]": "https://example.org/code/1",
    "ticket": "http://example.org/9",
    "source": "payroll",
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """Salaries.csv gains A.3, on the branch review, and B.1, on the branch trim."""
    with demo_lake(tmp_path_factory.mktemp("web") / "demo") as (mountpoint, _):
        hr = Repo(mountpoint / "hr")
        rows = (mountpoint / SALARIES).read_text().splitlines()
        reviewed = [
            "id,salary,bonus",
            "101,99000,1",
            *(f"{row},0" for row in rows[2:-1]),
            "200,5,0",
            "201,6,0",
        ]
        hr.commit_files("review", {"Salaries.csv": "\n".join(reviewed)}, "Review pay", metadata=METADATA)
        hr.commit_files("trim", {"Salaries.csv": "\n".join(rows[:-3])}, "Remove leavers", author="tom")
        hr.act("main", "tag", "v1")
        yield mountpoint


@pytest.fixture(scope="module")
def site(lake):
    with serving(lake, LAKEFUSE_ANCHOR=f"file:{lake.parent}/anchors.jsonl") as site:
        yield site


def cells(page, column):
    return page.locator(f"tbody tr > :nth-child({column})")


def check(page):
    page.get_by_role("button", name="Canonicalize & Hash").click()
    return page.get_by_role("status").get_by_role("heading")


def test_from_a_partition_to_the_data_before_it(page, site):
    page.goto(site.url)
    expect(page.locator(".cards h2")).to_have_text(["hr", "margin", "pets", "revenue", "sales"])
    click(page, "hr")
    click(page, "partitioned_data")
    page.get_by_role("row", name="department=Engineering").get_by_role("link", name="Blame").click()
    expect(page.get_by_role("heading", name="Repartitioned by departments")).to_be_visible()
    click(page, "Open the commit")
    expect(cells(page, 1)).to_have_text(["added"] * 5)
    click(page, "Data in the parent")
    expect(cells(page, 1)).to_have_text(["Employees.csv", "Salaries.csv"])
    click(page, "Salaries.csv")
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(["101", "60000"])


def test_branches_tags_the_graph_and_metadata(page, site, lake):
    page.goto(site.address("/refs/hr"))
    branches = [
        "main",
        "birthday",
        "ingest1",
        "ingest2",
        "raise",
        "review",
        "transfer",
        "transformation",
        "trim",
    ]
    expect(cells(page, 1).locator(".name")).to_have_text(branches)
    click(page, "Tags")
    expect(cells(page, 1).locator(".name")).to_have_text(["v1"])
    click(page, "Commits")
    commits = {one["commit"] for ref in branches for one in Repo(lake / "hr").query(ref, "log")["commits"]}
    expect(page.locator(".lanes circle")).to_have_count(len(commits))
    click(page, "Review pay")
    expect(page.locator("a.button", has_text="codeVersion")).to_have_attribute(
        "href", "https://example.org/code/1"
    )
    expect(page.get_by_role("link", name="example.org/9")).to_have_attribute("href", "http://example.org/9")
    expect(page.get_by_text("payroll")).to_be_visible()
    expect(page.get_by_role("link", name="payroll")).to_have_count(0)


def test_a_node_selects_its_history_which_can_be_searched(page, site):
    page.goto(site.address(f"/files/{SALARIES}"))
    click(page, "Lineage")
    expect(page.locator(".version text")).to_have_text(["A.1", "A.2", "A.3", "B.1"])
    click(page, "Version B.1")
    expect(cells(page, 1).locator(".name")).to_have_text(["B.1", "A.2", "A.1"])
    expect(page.locator("tr[aria-current]")).to_contain_text(re.compile("Updated.*3 rows removed.*tom", re.S))
    page.get_by_role("searchbox").fill("registered")
    page.keyboard.press("Enter")
    expect(cells(page, 1).locator(".name")).to_have_text(["A.1"])


def test_two_nodes_are_compared_by_a_key_that_can_be_changed(page, site):
    page.goto(site.address(f"/lineage/{SALARIES}"))
    click(page, "Compare versions")
    click(page, "Version A.2")
    click(page, "Version A.3")
    expect(page.locator(".figures dt")).to_have_text(
        ["Cols +", "Cols \u2212", "Cols Δ", "Rows +", "Rows \u2212", "Values Δ"]
    )
    expect(page.locator(".figures dd")).to_have_text(["1", "0", "0", "2", "1", "1"])
    expect(page.locator("tbody td")).to_have_text(["101", "salary", "61000", "99000"])
    click(page, "Added and removed rows")
    expect(page.locator("tbody td")).to_have_text(["added", "200", "added", "201", "removed", "140"])
    page.get_by_text("Key: id").click()
    page.get_by_label("id", exact=True).check()
    page.get_by_label("salary").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".figures dd")).to_have_text(["1", "0", "0", "3", "2", "0"])
    assert "has no column 'nope'" in site.get(f"/compare/{SALARIES}?key=nope").text


def test_an_image_is_previewed(page, site, lake):
    Repo(lake / "sales").commit_files("art", {"a.png": page.screenshot()})
    page.goto(site.address("/files/sales/@art/a.png"))
    expect(page.get_by_alt_text("a.png")).to_have_js_property("naturalWidth", page.viewport_size["width"])


def test_an_anchored_dataset_is_verified_and_another_is_not_anchored(page, site):
    page.goto(site.address(f"/lineage/{SALARIES}"))
    click(page, "Data integrity")
    expect(check(page)).to_have_text("Verified")
    anchored, computed = page.locator("code.hash").all_inner_texts()
    assert anchored == computed
    page.goto(site.address("/integrity/hr/@main/Employees.csv"))
    expect(check(page)).to_have_text("Not anchored")
    with page.expect_download() as download:
        click(page, "Download")
    form = download.value.path().read_bytes()
    assert json.loads(form)["path"] == "Employees.csv"
    expect(page.locator("code.hash")).to_have_text(hashlib.sha256(form).hexdigest())


def test_a_tampered_store_and_an_anchor_that_cannot_be_read(page, mount, repo, tmp_path):
    anchors = tmp_path / "anchors.jsonl"
    for message in ("First", "Second"):
        repo.commit_files("main", {"pay.csv": f"id\n{message}\n"}, message)
    lakefuse("anchor", repo / "@main/pay.csv", env={"LAKEFUSE_ANCHOR": f"file:{anchors}"})
    mount.unmount()
    forgery.rewrite(mount.store, "Second", author="someone else")
    mount.remount(empty_state=True)
    with serving(mount, LAKEFUSE_ANCHOR=f"file:{anchors}") as site:
        page.goto(site.address("/integrity/hr/@main/pay.csv"))
        expect(check(page)).to_have_text("Tampered")
        expect(page.get_by_role("status")).to_contain_text("the first version that differs is A.2")
        assert len(set(page.locator("code.hash").all_inner_texts())) == 2

        mount.unmount()
        gone = site.get("/")
        assert gone.status == 503 and "lakefuse mount" in gone.text and "allow-other" not in gone.text
        forgery.replace_bytes(forgery.slots(mount.store), b"First", b"Forst")
        shutil.rmtree(mount.state)
        mount.expects_errors = True
        mount.start()
        assert "Check its integrity" in site.get("/files/hr/@main/pay.csv").text
        assert "Tampered" in site.get("/integrity/hr/@main/pay.csv?check=1").text

        anchors.unlink()
        anchors.mkdir()
        expect(check(page)).to_have_text("Could not check")


def test_provenance_marks_stale_outputs_and_crosses_repos(page, site):
    page.goto(site.address(f"/lineage/{SALARIES}"))
    click(page, "Provenance")
    expect(page.locator(".node.command", has_text="repartition.py")).to_have_count(1)
    expect(page.locator(".node.stale", has_text="part-0.csv")).to_have_count(5)
    page.goto(site.address("/provenance/hr/@main/partitioned_data"))
    expect(page.locator(".node.stale")).to_contain_text(["part-0.csv"] * 5)
    page.goto(site.address("/provenance/sales/@main/2026-10.csv"))
    page.locator(".node", has_text="margin: margin.csv").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("margin.csv")
    for repo in ("sales", "revenue"):
        expect(page.locator(".node.data", has_text=f"{repo}: 2026-")).to_have_count(3)


def test_a_partitioned_directory_is_one_table_and_one_node(page, repo, mount):
    """On a mount of its own, since whatever this process has read counts as an input of its children."""
    fill = "for n in {1..60}; do mkdir -p raw/d=$n; printf 'id\\n%s\\n' $n > raw/d=$n/p.csv; done"
    for job in (fill, "rm -r raw/d=[12]", "cat raw/*/* > all.txt"):
        sh(job, cwd=repo / "@main")
        repo.commit("main")
    with serving(mount) as site:
        page.goto(site.address("/provenance/hr/@main/all.txt"))
        expect(page.locator(".node.data > text")).to_contain_text(["raw/", "58 files", "all.txt"])
        expect(page.locator(".node.data")).to_have_count(2)
        page.locator(".node.data", has_text="raw/").click()
        click(page, "Preview as one table")
        expect(page.locator("thead th")).to_have_text(["#", "id", "d"])
        click(page, "Lineage")
        click(page, "Compare versions")
        expect(page.locator(".figures dd")).to_have_text(["0", "0", "0", "0", "2", "0"])


def test_pipelines_show_each_job_and_its_log(page, mount, tmp_path):
    mount.repo("raw").commit_files("main", {"a": "1"})
    with Lake(mount, tmp_path / "work") as lake, serving(mount) as site:
        assert "No pipelines yet" in site.get("/pipelines").text
        lake.apply("good", "echo fine", {"in": "raw"})
        lake.apply("bad", "seq 60000; echo '<b>no luck</b>'; exit 3", {"in": "good"}, retries=0)
        lake.apply("late", "true", {"in": "bad"})
        assert "no worker is running" in site.get("/pipelines").text
        lake.run("raw/@main", check=False)
        page.goto(site.url)
        click(page, "Pipelines")
        states = {" ".join(text.split()) for text in page.locator(".node").all_text_contents()}
        assert states == {"rawsource repo", "gooddone", "badfailed", "lateskipped"}
        expect(page.locator(".arrow")).to_have_count(3)
        page.get_by_role("row", name="failed").first.get_by_role("link", name="Log").click()
        expect(page.locator("#log pre")).to_contain_text("<b>no luck</b>")
        expect(page.locator("#log")).to_contain_text("Only the end of a log is kept")
        log, window = (page.locator(one).bounding_box() for one in (".log pre", ".log"))
        assert log["y"] < 0 and log["y"] + log["height"] == pytest.approx(
            window["y"] + window["height"], abs=2
        )
        lakefuse("repo", "delete", mount / "raw", "--yes")
        assert "raw/@main deleted" in site.get("/pipelines/good").text
        assert not any("/raw" in link for link in site.get("/pipelines/good").links)
        assert "The repo raw was deleted" in site.get("/files/raw/@main/a").text


def test_a_skipped_job_leads_to_the_failure_and_a_refusal_gives_its_reason(page, mount, tmp_path):
    raw = mount.repo("raw")
    with Lake(mount, tmp_path / "work") as lake, serving(mount) as site:
        raw.commit_files("main", {"t.csv": "id\n1\n"})
        lake.apply(
            "clean", 'cp "$LAKEFUSE_IN/in/t.csv" "$LAKEFUSE_OUT" && echo copied', {"in": "raw"}, retries=0
        )
        lake.apply("report", "echo all is well", {"in": "clean"})
        mount.call("config", "clean", settings='[[check]]\nname = "ids"\nunique = ["id"]')
        lake.run("raw/@main")
        raw.commit_files("main", {"t.csv": "id\n1\n1\n"})
        lake.run("raw/@main", check=False)
        page.goto(site.address("/pipelines/report"))
        expect(page.locator("#log")).not_to_contain_text("all is well")
        page.locator("#log").get_by_role("link", name="job 2 of clean").click()
        expect(page.locator("#log")).to_contain_text(re.compile("check 'ids' refused.*copied", re.S))
        assert mount.call("pipeline_logs", name="report")["job"]["state"] == "skipped"


def test_the_keyboard_is_enough(page, site):
    page.goto(site.address(f"/lineage/{SALARIES}"))
    for key in ("Tab", "Enter", *["Tab"] * 9):
        page.keyboard.press(key)
    expect(page.get_by_role("link", name="Version A.2")).to_be_focused()
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("version=A.2"))
    expect(page.get_by_role("link", name="Version A.2")).to_be_focused()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.goto(site.address("/files/hr/@main"))
    page.locator("summary").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.type("main~1\n")
    page.wait_for_url(re.compile("/files/hr/@main~1"))


def test_dark_follows_the_system_until_it_is_switched(page, site):
    def is_dark():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]) < 64

    page.goto(site.url)
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert not is_dark()


def test_no_page_is_wider_than_a_phone(page, site):
    page.set_viewport_size({"width": 380, "height": 700})
    views = ("files", "history", "commit", "blame", "lineage", "compare", "integrity", "provenance")
    others = "/", "/refs/hr", "/pipelines", "/pipelines/margin", "/review/hr/@review", "/metrics/hr"
    others += "/stale/hr", "/space/hr"
    for path in (*others, f"/cell/{SALARIES}?row=1&column=2", *(f"/{v}/{SALARIES}" for v in views)):
        assert page.goto(site.address(path)).status == 200
        expect(page.locator(".empty [data-more]")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 380, path
