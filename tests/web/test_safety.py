"""Who is answered, what they are shown, and that nothing stored is ever run."""

import os
import re
import socket
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.support.commands import lakefuse
from tests.support.mounts import Mounts
from tests.support.web import serving

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>\"'{{7*7}}"
NAMES = [MARKUP.encode(), b"caf\xe9\xff", b"a\nb", b"%41 ?#&+\\", "\u202e日本".encode(), b"@x"]
VIEWS = ("files", "history", "commit", "blame", "lineage", "compare", "integrity", "provenance", "staged")
OUTSIDE = "kept outside the lake"


@pytest.fixture(scope="module")
def mount(tmp_path_factory):
    directory = tmp_path_factory.mktemp("safety")
    (directory / "private").mkdir()
    (directory / "private/p.csv").write_text(f"id\n{OUTSIDE}\n")
    with Mounts(directory) as mounts:
        mount = mounts()
        repo = mount.repo()
        files = {f"odd/{os.fsdecode(name)}": name for name in NAMES}
        script = "<script>alert(1)</script>"
        files |= {"page.html": script, "image.svg": f'<svg xmlns="http://www.w3.org/2000/svg">{script}</svg>'}
        repo.write("main", {**files, "t.csv": f"id,{script}\n1,old\n", "parts/a.csv": "id\n1\n"})
        (repo / "@main/dir").symlink_to(directory / "private")
        (repo / "@main/up.csv").symlink_to("../../../../private/p.csv")
        (repo / "@main/parts/b.csv").symlink_to(directory / "private/p.csv")
        (repo / "@main/near.csv").symlink_to("parts/a.csv")
        repo.commit("main")
        metadata = {
            MARKUP: MARKUP,
            "js": "javascript:alert(1)",
            "::lakefs::run::url[url:ui]": "data:text/html,x",
        }
        changed = {"t.csv": f"id,{script}\n1,{script}\n", "parts/a.csv": "id\n2\n"}
        repo.commit_files("main", changed, MARKUP, author=MARKUP, metadata=metadata)
        yield mount


@pytest.fixture(scope="module")
def site(mount):
    with serving(mount, LAKEFUSE_ANCHOR=f"file:{mount.state.parent}/anchors.jsonl") as site:
        yield site


def test_it_listens_on_loopback_alone(site):
    rows = [
        line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()
    ]
    listening = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{site.port:04X}")]
    assert listening == [f"0100007F:{site.port:04X}"]


def test_every_page_needs_the_token_and_no_refusal_gives_it_away(site):
    for path in (
        "/",
        "/pipelines",
        "/nothing",
        *(f"/{v}/hr/@main/t.csv" for v in (*VIEWS, "download", "canonical")),
    ):
        for query in ("", "?token=", "?token=%ff", f"?token={site.token[:-1]}"):
            refused = site.send(path + query)
            assert (refused.status, site.token.encode() in refused.body) == (403, False)


def test_only_a_loopback_host_is_answered(site):
    def status(host):
        return site.send(f"/?token={site.token}", Host=host).status

    assert {status(host) for host in ("localhost:9", f"127.0.0.1:{site.port}")} == {200}
    assert {status(host) for host in ("site.example", "localhost.example", "127.0.0.1.example:80", "")} == {
        403
    }


def test_nothing_can_be_written(site):
    assert {
        site.send(f"/files/hr?token={site.token}", verb).status for verb in ("POST", "PUT", "DELETE")
    } == {405}


def test_stored_pages_are_only_ever_text_or_downloads(page, site):
    for name in ("page.html", "image.svg"):
        headers = site.get(f"/download/hr/@main/{name}").headers
        assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == (
            "application/octet-stream",
            "nosniff",
        )
        assert headers["Content-Disposition"].startswith("attachment")
        policy = page.goto(site.address(f"/files/hr/@main/{name}")).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        expect(page.locator("pre")).to_contain_text("<script>alert(1)</script>")


def test_names_messages_metadata_and_cells_stay_text(page, site):
    for path in ("/", "/refs/hr", "/files/hr/@main/odd", *(f"/{view}/hr/@main/t.csv" for view in VIEWS[:6])):
        page.goto(site.address(path))
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main :is(img, script, a[href]:not([href^='/']))").count() == 0
    expect(page.locator("ins")).to_have_text("<script>alert(1)</script>")


def test_a_name_may_be_any_bytes(page, site):
    page.goto(site.address("/files/hr/@main/odd"))
    expect(page.locator("tbody .name")).to_contain_text(["a\\nb", "caf\\xe9\\xff", "\\u202e日本"])
    links = page.locator("tbody .name").evaluate_all("links => links.map(link => link.href)")
    for link, name in zip(links, sorted(NAMES), strict=True):
        target = link.removeprefix(site.origin)
        assert site.send(target.replace("/files/", "/download/")).body == name
        for view in (*VIEWS, "canonical"):
            assert site.send(target.replace("/files/", f"/{view}/") + "&check=1").status == 200, (view, name)


def test_no_symlink_leads_outside_the_lake(site):
    for path in ("dir", "dir/p.csv", "up.csv", "parts", "parts/b.csv"):
        for view in ("files", "download", "compare", "lineage"):
            for query in ("", "?as=table", "?as=text", "?old=A.1&new=A.1"):
                assert OUTSIDE not in site.get(f"/{view}/hr/@main/{path}{query}").text
    assert "so it is not followed" in site.get("/files/hr/@main/up.csv").text
    assert site.get("/download/hr/@main/dir/p.csv").status == 404
    assert any("/@main/parts/a.csv" in link for link in site.get("/files/hr/@main/near.csv").links)


@pytest.mark.parametrize(
    "path",
    [
        "hr/@main/../../../../private/p.csv", "hr/@main/%2e%2e/x", "../state/log", ".lakefuse/call",
        "hr/history/main", "hr/@main/.lakefuse/status", "hr/@main/a%00", "hr/@a%00", "hr/@", "hr/@%ff",
        "hr/@no", "no/@main", "hr/@main~9", f"hr/@main/{'x' * 300}", f"hr/@{quote(MARKUP)}",
    ],
)  # fmt: skip
def test_a_bad_address_gets_a_page_that_says_so(site, path):
    for view in ("files", "download", "lineage"):
        answer = site.get(f"/{view}/{path}")
        assert answer.status in (400, 404) and "All repos" in answer.text


def test_a_key_in_the_address_of_an_anchor_is_not_shown(mount):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        node = f"127.0.0.1:{deaf.getsockname()[1]}"
        anchor = f"ethereum:http://me:hunter2@{node}/v3/hunter2#0x{'1' * 40}"
        with serving(mount, LAKEFUSE_ANCHOR=anchor) as site:
            text = site.get("/integrity/hr/@main/t.csv?check=1").text
    assert "Could not check" in text and node in text and "hunter2" not in text


def test_an_offset_is_a_whole_number(site):
    assert {site.get(f"/files/hr?offset={text}").status for text in ("-1", "%C2%B2", "9" * 30)} == {400}


def test_the_command_explains_a_busy_port_and_a_wrong_path(site, mount, tmp_path):
    assert "cannot listen on port" in lakefuse("ui", mount, "--port", site.port, check=False).stderr
    assert "is not in a mounted lake" in lakefuse("ui", tmp_path, check=False).stderr


def test_it_shows_only_what_its_user_may_read(public_mounts, users, tmp_path):
    mount = public_mounts("--allow-other")
    repo = mount.repo()
    for version in "12":
        repo.write(
            "main", {"t/open.csv": f"id,v\n1,open{version}\n", "t/ruled.csv": f"id,v\n2,secret{version}\n"}
        )
        repo.write("main", {"shut/secret.txt": version, "mine.txt": f"secret{version}"})
        (repo / "@main/shut").chmod(0o700)
        (repo / "@main/mine.txt").chmod(0o600)
        repo.commit("main")
    repo.commit_files("draft", {"secret.txt": "1"}, "A secret plan")
    (repo / "@draft").chmod(0o700)
    (tmp_path / "settings.toml").write_text('[[access]]\npaths = "t/ruled.csv"\nread = ["group:62001"]\n')
    lakefuse("config", repo, tmp_path / "settings.toml")
    with serving(mount, users()) as site:
        assert "open2" in site.get("/files/hr/@main/t?as=table").text
        for path in ("@main/t/ruled.csv", "@main/shut", "@main/mine.txt", "@draft"):
            assert site.get(f"/files/hr/{path}").status == site.get(f"/download/hr/{path}").status == 403
        seen, waiting = set(), [site.url.removeprefix(site.origin)]
        for link in waiting:
            kind = re.sub(r"@[0-9a-f]{64}|=[A-Z]\.\d", "", link)
            if kind not in seen and not link.startswith("/canonical"):
                seen.add(kind)
                answer = site.whole(site.send(link))
                assert answer.status < 500 and not re.search(rb"secret|ruled", answer.body), link
                waiting += answer.links
        assert len(seen) > 40
