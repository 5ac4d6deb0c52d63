"""The docs' `sh` examples run as written, their links lead somewhere, and the reference is complete."""

import re
import shutil

import click
import pytest

from tests.interface.test_surface import commands
from tests.support.commands import lakefuse, sh
from tests.support.demo import demo_lake
from tests.support.mounts import Mounts
from tests.support.programs import CHECKOUT, require

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def examples(page):
    """Those that call `./dev` are what runs these tests."""
    blocks = re.findall(r"^```sh\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    return "".join(block for block in blocks if "./dev " not in block)


def anchors(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def demo_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    with demo_lake(directory):
        pass
    return directory / "store"


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, demo_store, tmp_path):
    require("setfattr")
    if "aws --" in examples(page):
        require("aws")
    shutil.copytree(demo_store, tmp_path / "store")
    (tmp_path / "scratch").mkdir()
    with Mounts(tmp_path) as mounts:
        mount = mounts()
        script = re.sub(r"(?<![\w.])/mnt\b", str(mount), examples(page))
        script = script.replace(" lakefuse/demo/", f" {CHECKOUT}/lakefuse/demo/")
        done = sh(f"set +u +o pipefail -x\n{script}", cwd=tmp_path / "scratch", check=False, timeout=240)
        assert done.returncode == 0, done.stderr[-3000:]
        assert lakefuse("fsck", mount / "hr").returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_reference_lists_every_command_flag_and_error_code():
    names = set()
    for name, command in commands():
        names.add(name.removeprefix("lakefuse "))
        options = (one for one in command.params if isinstance(one, click.Option) and not one.hidden)
        names.update(flag for option in options for flag in option.opts)
    for module in (CHECKOUT / "lakefuse").rglob("*.py"):
        names.update(re.findall(r'^    code = "([a-z_]+)"$', module.read_text(), re.MULTILINE))
    assert {"pipeline logs", "--since-base", "merge_conflict"} <= names

    quoted = " ".join(
        re.findall(r"`([^`]+)`", (CHECKOUT / "docs/reference.md").read_text().replace("```", ""))
    )
    assert [name for name in sorted(names) if not re.search(rf"(?<![\w-]){name}(?![\w-])", quoted)] == []
