"""Blaming a cell from a preview, and metrics across branches."""

import io
import json

import pyarrow.parquet
import pytest
from playwright.sync_api import expect

from tests.support.commands import sh
from tests.support.mounts import Mounts
from tests.support.web import click, offered_command, serving


def parquet(**columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def mount(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("cells")) as mounts:
        mount = mounts()
        repo = mount.repo()
        for branch, message, pay, city in (
            ("main", "Load", 20.5, "Lima"),
            ("fix", "Raise Bo", 25.0, "Lima"),
            ("fix", "Move Bo", 25.0, None),
        ):
            table = parquet(
                team=["a", "a", "b"],
                name=["Ann", "Bo's", "Cy"],
                pay=[10.0, pay, 30.0],
                city=["Oslo", city, "Rome"],
            )
            repo.commit_files(
                branch, {"staff.parquet": table, "parts/y=1/p.csv": f"id,pay\n1,{pay}\n2,3\n"}, message
            )
        repo.merge("fix")
        yield mount


@pytest.fixture(scope="module")
def site(mount):
    with serving(mount) as site:
        yield site


def test_a_cell_of_a_preview_leads_to_its_blame(page, site, mount):
    page.goto(site.address("/files/hr/@main/staff.parquet"))
    mount.repo().commit_files("main", {"staff.parquet": parquet(name=["Dee"])}, "After the preview")
    click(page, "25.0")
    expect(page.locator("summary")).to_contain_text("Key: name (guessed)")
    expect(page.locator(".change")).to_contain_text("Raise Bo")
    expect(page.locator(".change :is(del, ins)")).to_have_text(["20.5", "25.0"])
    expect(page.locator(".change footer")).to_contain_text("Merged by")
    assert "Raise Bo" in sh(offered_command(page)).stdout
    click(page, "Earlier changes")
    expect(page.locator(".change .grow")).to_have_text(["Raise Bo", "Load"])
    click(page, "Blame city")
    expect(page.locator(".change .grow")).to_have_text(["Move Bo", "Load"])


def test_a_row_of_a_directory_and_a_key_that_is_not_unique(site):
    assert "Raise Bo" in site.get("/cell/hr/@fix/parts?row=1").text
    refused = site.get("/cell/hr/@fix/staff.parquet?row=2&column=3&key=team")
    assert refused.status == 422 and "Use this key" in refused.text


def test_metrics_of_every_branch_are_sorted_and_measured_against_main(page, site, mount):
    repo = mount.repo("ml")
    (repo / "@without").mkdir()
    for branch, accuracy in (("main", 0.9), ("deep", 0.95), ("small", 0.125), ("tiny", 1e-05)):
        repo.commit_files(branch, {"metrics.json": json.dumps({"val": {"acc": accuracy}, "opt": "adam"})})
    repo.commit_files("broken", {"metrics.json": "{"})
    (repo / "@unchanged").mkdir()
    repo.write("deep", {"metrics.json": "{}"})
    page.goto(site.address("/files/ml"))
    for name in ("Metrics", "metrics.json", "val.acc"):
        click(page, name)
    expect(page.locator("tbody th")).to_have_text(["deep", "main", "small", "tiny", "broken"])
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(["0.95 +0.05", "adam"])
    expect(page.locator("tbody tr").last).to_contain_text("cannot read metrics.json")
    expect(page.locator("footer")).to_contain_text("1 branch that lacks the file")
    click(page, "val.acc ↓")
    expect(page.locator("tbody th").first).to_have_text("tiny")
    click(page, "Show 1 with the same values")
    expect(page.locator("tbody th")).to_contain_text(["tiny", "small", "main", "unchanged", "deep"])
