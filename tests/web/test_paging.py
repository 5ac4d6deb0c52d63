"""Long lists: each item is on exactly one page."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.mounts import Mounts
from tests.support.web import serving

pytestmark = pytest.mark.slow

NAMES = [f"f{number:04d}" for number in range(650)]
COMMITS = 60


def table(suffix):
    return "id,v\n" + "".join(f"{number:03d},v{number}{suffix}\n" for number in range(120))


@pytest.fixture(scope="module")
def mount(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("paging")) as mounts:
        mount = mounts()
        repo = mount.repo()
        repo.commit_files("main", {**{f"d/{name}": "" for name in NAMES}, "t.csv": table("a")}, "Fill")
        repo.commit_files("main", {"t.csv": table("b"), "bad.parquet": "not one", "raw": b"\0"})
        for number in range(COMMITS):
            repo.commit_files("main", {"n.txt": str(number)}, f"Step{number}")
        yield mount


@pytest.fixture(scope="module")
def site(mount):
    with serving(mount) as site:
        yield site


def on_every_page(site, path, pattern):
    found, answer = [], site.get(path)
    while True:
        found.append(re.findall(pattern, answer.text))
        following = re.search(r'rel="next" href="([^"]*)', answer.body.decode())
        if following is None:
            assert len(found) > 1
            return [one for page in found for one in page]
        answer = site.send(following[1].replace("&amp;", "&"))


def test_a_directory(site):
    assert on_every_page(site, "/files/hr/@main/d", r"\bf\d{4}\b") == NAMES
    assert re.findall(r"\bf\d{4}\b", site.get("/files/hr/@main/d?q=f064").text) == NAMES[640:]
    assert re.findall(r"\bf\d{4}\b", site.get("/files/hr/@main/d?q=f0007").text) == ["f0007"]
    assert re.findall(r"\bf\d{4}\b", site.get("/files/hr/@main/d?q=649+").text) == ["f0649"]
    assert on_every_page(site, "/files/hr/@main/d?q=F0", r"\bf\d{4}\b") == NAMES
    assert "past the end" in site.get("/files/hr/@main/d?offset=9000").text


def test_commits_their_changes_and_versions(site):
    steps = [f"Step{number}" for number in reversed(range(COMMITS))]
    for path in ("/history/hr", "/history/hr/@main", "/history/hr/@main/n.txt"):
        assert on_every_page(site, path, r"Step\d+") == steps
    assert on_every_page(site, f"/commit/hr/@main~{COMMITS + 1}", r"\bf\d{4}\b") == NAMES
    labels = on_every_page(site, "/lineage/hr/@main/n.txt", r"(A\.\d+) [0-9a-f]{8} Dataset")
    assert labels == [f"A.{number}" for number in range(COMMITS, 0, -1)]


def test_commits_are_counted_and_searched(page, site, mount):
    page.goto(site.address("/history/hr"))
    expect(page.get_by_text(f"{COMMITS + 3} commits")).to_be_visible()
    page.get_by_role("link", name="Last").click()
    expect(page.locator(".commits .name").last).to_have_text("Create the repo")
    page.get_by_role("searchbox").fill("step5 ")
    page.keyboard.press("Enter")
    expect(page.locator(".commits .name")).to_have_text([f"Step{n}" for n in (*range(59, 49, -1), 5)])
    assert "1 matching commit" in site.get(f"/history/hr?q={mount.repo().head()[:7]}").text
    assert f"{COMMITS} commits" in site.get("/history/hr/@main/n.txt?patient=1").text


def test_every_commit_has_a_dot_and_the_menu_says_where_it_stops(page, site, mount):
    repo = mount.repo("wide")
    for number in range(54):
        repo.commit_files(f"b{number:02d}", {"n": str(number)})
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(site.address("/history/wide"))
        inside = """dots => dots.map(dot => {
            const [own, row] = [dot, dot.parentNode].map(one => one.getBoundingClientRect());
            return own.width > 8 && own.left >= row.left - 2 && own.right <= row.right + 2 })"""
        assert page.locator(".lanes circle").evaluate_all(inside) == [True] * 50
    page.locator("summary").click()
    expect(page.get_by_text("And 5 more")).to_be_attached()


def test_on_a_phone_an_action_shows_its_result_and_keeps_the_focus(page, site):
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(site.address("/files/hr/@main/d"))
    page.get_by_role("link", name="Next").press("Enter")
    expect(page.get_by_role("link", name="f0100")).to_be_in_viewport()
    expect(page.get_by_role("link", name="Next")).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("0333\n")
    page.wait_for_url(re.compile("q=0333"))
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.goto(site.address("/lineage/hr/@main/n.txt"))
    page.get_by_role("link", name="Version A.58").click()
    expect(page.get_by_role("heading", name="History of A.58")).to_be_in_viewport()
    expect(page.get_by_role("link", name="Version A.58")).to_be_focused()
    page.goto(site.address("/compare/hr/@main/n.txt"))
    page.get_by_role("link", name="Version A.57").click()
    expect(page.get_by_label("New")).to_have_value("")
    expect(page.get_by_role("link", name="Version A.59")).to_be_in_viewport()
    page.get_by_role("link", name="Version A.59").click()
    expect(page.locator(".diff .added")).to_be_in_viewport()


def test_rows_and_changed_cells(site):
    assert on_every_page(site, "/files/hr/@main/t.csv", r"v\d+b") == [f"v{n}b" for n in range(120)]
    changed = on_every_page(site, "/compare/hr/@main/t.csv?key=id", r"v\d+a v\d+b")
    assert changed == [f"v{n}a v{n}b" for n in range(120)]


def test_keys_turn_pages(page, site):
    page.goto(site.address("/files/hr/@main/d"))
    page.keyboard.press("]")
    expect(page.get_by_text("Items 101 to 200 of 650")).to_be_visible()
    page.get_by_role("link", name="Last").click()
    expect(page.get_by_text("Items 601 to 650 of 650")).to_be_visible()


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/files/empty", "Nothing is committed here"),
        ("/refs/empty?kind=tag", "No tags yet"),
        ("/commit/empty", "the repo's first commit"),
        ("/provenance/empty", "No provenance is recorded"),
        ("/?q=zz", "No repo matches"),
        ("/files/hr/@main/raw", "No preview"),
        ("/files/hr/@main/bad.parquet", "not one"),
        ("/compare/hr/@main/raw", "Nothing to compare yet"),
        ("/compare/hr/@main/n.txt", "modified n.txt @@ -1 +1 @@ -58"),
        ("/history/hr?q=zz", "No commit matches"),
        ("/metrics/empty", "No metrics found"),
        ("/metrics/hr/@main/no.json", "No branch has this file"),
        ("/stale/empty", "Nothing is out of date"),
        ("/review/empty", "Nothing to merge"),
        ("/cell/hr/@main/t.csv?row=999", "has no such row"),
        ("/compare/hr/@main", "modified n.txt"),
        ("/compare/hr/@main/t.csv?old=A.1&new=A.1", "No differences"),
        ("/lineage/hr/@main/raw?q=zz", "No version matches"),
        ("/lineage/hr/@main/raw?version=Z.9", "has no version 'Z.9'"),
        ("/pipelines/hr", "there is no pipeline 'hr'"),
    ],
)
def test_a_page_with_little_to_show_says_why(site, mount, path, said):
    mount.repo("empty")
    assert said in site.get_whole(path).text


def test_staged_changes_are_pointed_out_until_they_are_committed(site, mount):
    repo = mount.repo("work")
    repo.write("main", {"new.txt": "1"})
    assert "see the staged changes" in site.get("/files/work").text
    assert "added new.txt" in site.get("/staged/work").text
    assert "it is only staged" in site.get("/files/work/@main/new.txt").text
    assert "Not committed yet" in site.get("/blame/work/@main/new.txt").text
    assert "No versions yet" in site.get("/lineage/work/@main/new.txt").text
    repo.commit("main")
    assert "staged" not in site.get("/files/work").text
