"""`REPO/@/`, which leads to the ref in the calling process's $LAKEFUSE_REF."""

import os

import pytest

from tests.support.commands import lakefuse, lakefuse_json, sh
from tests.support.mounts import Mounts
from tests.support.systems import NO_LINUX, python


@pytest.fixture(scope="module")
def mount(tmp_path_factory):
    with Mounts(tmp_path_factory.mktemp("chosen")) as made:
        yield made("--allow-hooks")


@pytest.fixture
def repo(mount, request):
    repo = mount.repo(f"r{abs(hash(request.node.name))}")
    repo.commit_files("main", {"which": "main"})
    repo.commit_files("dev", {"which": "dev"})
    return repo


@pytest.mark.slow
def test_each_process_gets_its_own_ref(repo):
    script = """
        for turn in 1 2; do
            cat @/which; LAKEFUSE_REF=dev cat @/which; LAKEFUSE_REF=@dev~1 cat @/which; env -i cat @/which
        done
        LAKEFUSE_REF=dev readlink @; ls -A
    """
    assert sh(script, cwd=repo).stdout.split() == ["maindevmainmain" * 2 + "@dev", "@dev", "@main", "history"]
    assert lakefuse_json("head", repo / "@", env={"LAKEFUSE_REF": "dev"})["head"] == repo.head("dev")


@pytest.mark.parametrize("name", ["typo", "", "@", "dev/..", "../other"])
def test_an_unknown_ref_is_never_main(repo, name):
    done = sh("mkdir -p @/d; touch @/new", cwd=repo, env={"LAKEFUSE_REF": name}, check=False)
    assert (
        done.returncode
        and "No such file" in sh("cat @/which", cwd=repo, env={"LAKEFUSE_REF": name}, check=False).stderr
    )
    assert repo.status() == {} and sorted(os.listdir(repo)) == ["@dev", "@main", "history"]


def test_an_environment_that_was_overwritten_is_never_main(repo):
    """Programs that set their own title, as Ray's workers do, write it over their environment."""
    program = """if True:
        import ctypes, os, sys
        path = sys.argv[1]
        os.environ["LAKEFUSE_REF"] = "main"
        print(open(path).read())
        start, end = map(int, open("/proc/self/stat").read().split()[49:51])
        ctypes.memset(start, 0, end - start)
        try:
            open(path)
        except PermissionError:
            print("refused")
    """
    assert python(program, repo / "@/which", env={"LAKEFUSE_REF": "dev"}).stdout == "dev\nrefused\n"


def test_a_hook_sees_what_it_is_checking(mount, repo):
    check = f'[[check]]\nname = "new"\ncommand = "grep -q proposed {repo}/@/which"'
    mount.call("config", repo.path.name, settings=check)
    repo.commit_files("dev", {"which": "proposed"})
    repo.merge("dev")
    assert repo.files() == {"which": b"proposed"}


@pytest.mark.slow
@pytest.mark.parametrize("system", [{}, NO_LINUX], ids=["linux", "no linux"])
def test_a_url_follows_the_variable_too(mount, repo, system):
    variables = {"LAKEFUSE_REF": "dev", "LAKEFUSE_STORE": str(mount.store), **system}
    assert lakefuse("cat", f"lakefuse://{repo.path.name}/@/which", env=variables).stdout == "dev"


ICEBERG = """
import sys, pyarrow
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable

step, root = sys.argv[1:3]
rows = pyarrow.table({"id": pyarrow.array(map(int, sys.argv[3:]), pyarrow.int64())})
catalog = SqlCatalog("lake", uri=f"sqlite:///{root}/catalog.db", warehouse=f"file://{root}")
if step == "create":
    catalog.create_namespace("db")
    catalog.create_table("db.t", rows.schema)
table = catalog.load_table("db.t")
if step != "read":
    table.append(rows)
print(sorted(table.scan().to_arrow()["id"].to_pylist()))
"""


@pytest.mark.slow
def test_an_iceberg_table_branches_merges_and_reads_at_a_tag(repo):
    def iceberg(ref, step, *ids):
        return python(ICEBERG, step, repo / "@", *ids, env={"LAKEFUSE_REF": ref}).stdout.strip()

    iceberg("main", "create", 1)
    assert "warnings" not in lakefuse_json("commit", repo / "@main", "-m", "Create")
    repo.act("main", "tag", "v1")
    (repo / "@load").mkdir()
    assert iceberg("load", "append", 2) == "[1, 2]"
    assert repo.status("main") == {}
    repo.commit("load")
    repo.merge("load")
    assert (iceberg("main", "read"), iceberg("v1", "read")) == ("[1, 2]", "[1]")
    assert repo.status("main") == repo.status("load") == {}


@pytest.mark.slow
def test_the_first_commit_of_an_iceberg_table_that_names_its_branch_warns(repo):
    python(ICEBERG, "create", repo / "@main", 1)
    said = lakefuse("commit", repo / "@main", "-m", "Create").stdout
    assert "warning: the Iceberg table db/t stores paths in @main" in said
    assert f"create it as file://{repo}/@/db/t " in said
    (repo / "@main/db/t/metadata/next.metadata.json").write_bytes(
        next((repo / "@main/db/t/metadata").glob("*.metadata.json")).read_bytes()
    )
    assert "warnings" not in lakefuse_json("commit", repo / "@main", "-m", "Append")
